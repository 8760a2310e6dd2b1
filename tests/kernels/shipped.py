"""Finds the kernels that the project ships, and the arguments that each is launched with."""

import ast
import re
from pathlib import Path
from unittest import mock

import numpy as np

import keras_gpu_sources as kgs
from keras_gpu_sources.compiled.call import gpu_entry
from keras_gpu_sources.kernels.random import fills
from keras_gpu_sources.kernels.random.keys import make_key

ROOT = Path(__file__).parent.parent.parent
SCRIPTS = ("examples", "benchmarks")


def _files(pattern, folders=("keras_gpu_sources", *SCRIPTS)):
    return sorted(path for folder in folders for path in (ROOT / folder).rglob(pattern))


def _makes_kernel(node):
    text = ast.unparse(node)
    if ".py_func" in text:  # another kernel's code, which is found where it is written
        return False
    return re.match(r"[\w.]*(cuda\.jit|CudaKernel|RawKernel)\b", text) and "device=True" not in text


def declared():
    """Each kernel in the source, as `file:name`."""
    found = []
    for path in _files("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.FunctionDef) and any(map(_makes_kernel, node.decorator_list)):
                found.append((path, node.name))
            elif isinstance(node, ast.Assign) and _makes_kernel(node.value):
                found.append((path, ast.unparse(node.targets[0])))
    for path in _files("*.cu"):
        found += [(path, name) for name in re.findall(r"__global__ void (\w+)", path.read_text())]
    return [_label(path, name) for path, name in found]


def _label(path, name):
    return f"{Path(path).relative_to(ROOT).as_posix()}:{name}"


def launches():
    """Maps `file:name` to a list of (kernel, args)."""
    found = {_label(gpu_entry.__file__, "NOTHING"): [(gpu_entry.NOTHING, ())]}
    for kernel, args in _package_launches():
        label = _label(kernel.py_func.__code__.co_filename, kernel.py_func.__name__)
        found.setdefault(label, []).append((kernel, args))
    for path in _files("*.cu"):
        for name in re.findall(r"__global__ void (\w+)", path.read_text()):
            found[_label(path, name)] = [(kgs.CudaKernel(path.read_text(), name), ())]
    for path in _files("*.py", SCRIPTS):
        for label, kernel, args in _script_launches(path):
            found.setdefault(label, []).append((kernel, args))
    return found


def _package_launches():
    from benchmarks import compiled, distributions
    from keras_gpu_sources.checking.races import stamp_slowly
    from keras_gpu_sources.compiled.step.in_step import convert
    from keras_gpu_sources.feed import faults, finite_rows
    from keras_gpu_sources.fitting.class_weights import weigh
    from keras_gpu_sources.kernels.random.distributions import arrays, scaling
    from keras_gpu_sources.ops.expressions import on_gpu
    from keras_gpu_sources.sources.combined.replay_source import draw_places

    key, table = make_key(0, 0, 0, 0), np.zeros((2, 2), np.float32)
    counts, flags = np.zeros(2, np.int64), np.zeros(2, np.uint8)
    counter = np.zeros(2, np.int32)
    yield faults.flag_wrapped, (counter, counter, counts)
    yield fills._uniform_kernel, (table, key, 1)
    yield fills._normal_kernel, (table, key, 1)
    yield fills._states_kernel, (np.zeros(2, fills.RNG_STATE_DTYPE), key, 1)
    for law in (
        arrays.Distribution.BETA,
        arrays.Distribution.BINOMIAL,
        arrays.Distribution.CATEGORICAL,
    ):
        calls, out = [], table.astype("int32" if law in arrays._OF_INTEGERS else "float32")
        values = table if law.name == "CATEGORICAL" else np.zeros(2, "int64")
        given = [(values, arrays.strides((2,), (2, 2)))] * 2
        arrays.fill(
            law, out, key, given, counter, lambda *call, rows, calls=calls: calls.append(call), True
        )
        yield from calls
    one_value = arrays.strides((), (2,))
    spreads = (0.0,), one_value, table[0], one_value
    yield scaling.rescale_cells, (table[0], counter, 1, 8, *spreads, 1.0, 1.0, 1.0)
    yield compiled.label, (table, table)
    yield distributions.kernel_for("poisson"), (table, key, (1.0,))
    yield convert, (table[0], np.zeros(2))
    yield on_gpu.kernel, (table[0], np.zeros(5), counter, table[0], 0, 1)
    yield stamp_slowly, (table, 1, 1, key)
    yield draw_places, (counts, key, 0, 1, 1)
    yield finite_rows.count_groups, (counts, flags, 1)
    yield finite_rows.choose_rows, (counts, counter, counts, flags, 1, key)
    for word in (np.uint16, np.uint32, np.uint64):
        yield finite_rows.mark_rows, (flags, table.astype(word), word(1), 1)
    for word in (np.uint8, np.uint16, np.uint32):
        yield (
            finite_rows.copy_rows,
            (table.astype(word), table.astype(word), counts, table.astype(word), 1),
        )
    for targets in (table, table.astype(np.int32)):
        yield weigh, (table[0], targets, np.zeros(2, np.int64), table[0])


def _script_launches(path):
    """Runs each routine `f(batch)` of a script that launches a kernel, and notes the launches."""
    statements = ast.parse(path.read_text()).body
    for node in statements:
        if not isinstance(node, ast.FunctionDef) or "batch.launch(" not in ast.unparse(node):
            continue
        if [argument.arg for argument in node.args.args] != ["batch"]:
            continue
        scope = {"__name__": path.stem, "__file__": str(path)}
        # The script itself would train a model, so only what the routine needs is run.
        exec(compile(ast.Module(_needed(statements, node.name), []), path, "exec"), scope)
        with (
            mock.patch("keras_gpu_sources.feed.batch.launch") as launch,
            mock.patch("keras_gpu_sources.feed.stages.require_written"),
        ):
            kgs.DeviceSource(scope[node.name], batch_size=2, device="cpu").at(0)
        for kernel, args in (call.args for call in launch.call_args_list):
            for name in (name for name, value in scope.items() if value is kernel):
                yield _label(path, name), kernel, args


def _needed(statements, name):
    """The top-level statements that `name` depends on, in their order."""
    wanted, chosen = {name}, set()
    while new := [s for s in statements if s not in chosen and _bound_by(s) & wanted]:
        chosen.update(new)
        wanted.update(n.id for s in new for n in _globals_read(s))
    return [statement for statement in statements if statement in chosen]


def _globals_read(statement):
    nodes = list(ast.walk(statement))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    own = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    own |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    return [node for node in names if node.id not in own]


def _bound_by(statement):
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
    if isinstance(statement, ast.Assign):
        nodes = (node for target in statement.targets for node in ast.walk(target))
        return {node.id for node in nodes if isinstance(node, ast.Name)}
    return set()
