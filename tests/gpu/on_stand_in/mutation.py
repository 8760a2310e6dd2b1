"""Finds the product's waits and fences in its source, and takes one out of the running code."""

import ast
import importlib
import inspect
import operator
import types
from pathlib import Path

import keras_gpu_sources

PACKAGE = Path(keras_gpu_sources.__file__).parent
_WAITS = {
    *("wait", "wait_event", "streamWaitEvent", "ordered", "earlier_wait", "fence"),
    *("synchronize", "deviceSynchronize", "streamSynchronize", "eventSynchronize"),
    *("SyncDevice", "block_until_ready", "wait_stream"),
}


def _functions(tree):
    for node in tree.body:
        if isinstance(node, ast.FunctionDef):
            yield node.name, node
        elif isinstance(node, ast.ClassDef):
            for name, method in _functions(node):
                yield f"{node.name}.{name}", method


def _uses(function):
    """Yields each attribute that `function` reads and each name that it calls, with its node."""
    for node in ast.walk(function):
        if isinstance(node, ast.Attribute):
            yield node.attr, node
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            yield node.func.id, node.func


def waits_in_product():
    """Each wait in the code that handles a GPU's memory, as `module:function:name`."""
    return [
        f"{path.parent.name}.{path.stem}:{name}:{word}"
        for path in sorted([*PACKAGE.glob("devices/*.py"), *PACKAGE.glob("handover/*.py")])
        for name, function in _functions(ast.parse(path.read_text()))
        for word, _ in _uses(function)
        if word in _WAITS
    ]


def remove(monkeypatch, site):
    """Makes what `module:function:name` calls do nothing, until the test ends."""
    module_name, function_name, word = site.split(":")
    module = importlib.import_module(f"keras_gpu_sources.{module_name}")
    tree = ast.parse(Path(module.__file__).read_text())
    function = dict(_functions(tree))[function_name]
    (target,) = (node for name, node in _uses(function) if name == word)
    # `with ready.ordered()` needs a context manager, and the pool takes None for "has waited".
    result = "__import__('contextlib').nullcontext()" if word == "ordered" else "None"
    nothing = ast.parse(f"lambda *args: {result}", mode="eval").body

    class Remover(ast.NodeTransformer):
        def visit(self, node):
            return nothing if node is target else self.generic_visit(node)

    code = compile(Remover().visit(tree), module.__file__, "exec")
    for name in function_name.split("."):
        (code,) = (c for c in code.co_consts if isinstance(c, types.CodeType) and c.co_name == name)
    running = inspect.unwrap(operator.attrgetter(function_name)(module))
    monkeypatch.setattr(running, "__code__", code)
