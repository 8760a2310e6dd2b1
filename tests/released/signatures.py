"""Describes the public names and their arguments, and finds what would break a released program.

Each release's signatures.json is that description, less what its manual does not show. To record:

    PYTHONPATH=<a copy of the release> python tests/released/signatures.py <the release's folder>
"""

import argparse
import inspect
import json
import re
import sys
from pathlib import Path
from unittest import mock

import keras
import numpy as np

import keras_gpu_sources as kgs
from keras_gpu_sources.__main__ import main

BASES = (keras.Layer, keras.Model, keras.callbacks.Callback, keras.utils.PyDataset, Exception)
PROTOCOLS = ("__getitem__", "__iter__", "__len__", "__bool__")
BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")
# Keras calls these, and users do not.
CALLED_BY_KERAS = {
    *("get_tf_dataset", "get_jax_iterator", "get_torch_dataloader", "get_numpy_iterator"),
    "builtin_prefetch",
}
# A value for each argument that a released layer requires.
REQUIRED = {
    **dict.fromkeys(("factor", "height", "width", "sigma", "size", "max_number"), 1),
    **dict.fromkeys(("height_factor", "width_factor", "magnitude"), 0.1),
    "kernel": [[1.0]],
    "smoothness": 3,
    "layers": [kgs.layers.RandomFlip()],
}


def parameters_of(function):
    """Each as "KIND name" or "KIND name=default"."""
    described = []
    for p in inspect.signature(getattr(function, "py_func", function)).parameters.values():
        name = "" if p.kind.name in VARIADIC else p.name  # no caller can write those names
        default = "" if p.default is p.empty else f"={p.default!r}"
        described += [] if name == "self" else [f"{p.kind.name} {name}{default}".strip()]
    return described


def describe(value):
    if isinstance(value, property):
        return {"traits": ["settable"] if value.fset else []}
    if inspect.isclass(value):
        traits = [base.__name__ for base in BASES if issubclass(value, base)]
        if value in (kgs.Batch, kgs.CheckError):  # only the package makes these
            return {"traits": traits}
        return {"traits": traits, "parameters": parameters_of(value.__init__)}
    return {"parameters": parameters_of(value)} if callable(value) else {}


def _members(cls):
    """The public members that the package defines, less those that it overrides for Keras."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith(kgs.__name__)]
    names = {name for base in ours for name in vars(base)}
    if issubclass(cls, keras.Layer | keras.callbacks.Callback):
        names -= {*dir(keras.Model), *dir(keras.callbacks.Callback)} - {"call"}
    return {name for name in names - CALLED_BY_KERAS if name in PROTOCOLS or name[0] != "_"}


def _walk(path, value):
    yield path, describe(value)
    if inspect.ismodule(value):
        names = value.__all__
    else:
        names = _members(value) if inspect.isclass(value) else ()
    for name in names:
        yield from _walk(f"{path}.{name}", getattr(value, name))


def _attributes(layer_names):
    """The attributes of objects, since their classes do not show them."""
    batches = []

    def routine(batch):
        batches.append(batch)
        return batch.zeros(1) + batch.step

    source = kgs.DeviceSource(routine, batch_size=1, device="cpu")
    source.at(0)
    report = kgs.check(source)
    yield "batch", dir(batches[0])
    yield "report", dir(report)
    yield "report.outputs[0]", report.outputs[0]._fields
    yield "kernel", dir(kgs.CudaKernel("", "name"))
    model = keras.Sequential([keras.layers.Identity()])
    yield "augmented", {*dir(kgs.Augmented(model, REQUIRED["layers"]))} - {*dir(keras.Model())}
    for name in set(layer_names) - {"PixelLayer", "GeometricLayer"}:  # which need a subclass
        cls = getattr(kgs.layers, name)
        parameters = inspect.signature(cls.__init__).parameters.values()
        needed = [p.name for p in parameters if p.default is p.empty and p.name in REQUIRED]
        layer = cls(**{argument: REQUIRED[argument] for argument in needed})
        yield f"{name}()", {*dir(layer)} - {*dir(keras.layers.Identity())}


def _draws():
    """The object that a user's own layer is handed."""
    found = []

    class Keeps(kgs.layers.PixelLayer):
        def transform(self, images, draws):
            found.append(draws)
            return images

    Keeps()(np.zeros((1, 1, 1, 1), "float32"), training=True)
    for name in _members(type(found[0])):
        yield f"draws.{name}", describe(getattr(found[0], name))


def _flags():
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse:
        parse.side_effect = SystemExit
        try:
            main([])
        except SystemExit:
            actions = parse.call_args.args[0]._actions
    return [
        f"KEYWORD_ONLY {flag}" + ("" if action.required else f"={action.default!r}")
        for action in actions
        for flag in action.option_strings or [action.dest]
    ]


def surface(layer_names):
    """Every public name of the package as it is imported now, with its description."""
    names = dict([*_walk("kgs", kgs), *_draws(), ("kgs.__version__", describe(kgs.__version__))])
    for owner, attributes in _attributes(layer_names):
        names |= {f"{owner}.{name}": {} for name in attributes if not name.startswith("_")}
    return names | {"python -m keras_gpu_sources": {"parameters": _flags()}}


def breaks(released, now):
    """How `now`, the description of one name, would break a program written for `released`."""
    found = [f"no longer {t}" for t in released.get("traits", []) if t not in now.get("traits", [])]
    if "parameters" not in released:
        return found
    if "parameters" not in now:
        return [*found, "no longer callable"]
    old, new = (dict(p.partition("=")[::2] for p in d["parameters"]) for d in (released, now))
    if [p for p in old if p.startswith(BY_POSITION)] != [
        p for p in new if p.startswith(BY_POSITION)
    ]:
        found.append("the positional parameters have changed")
    for parameter, default in old.items():
        if parameter not in new:
            found.append(f"{parameter} is gone")
        elif default and new[parameter] != default:
            found.append(f"{parameter} had the default {default}")
    required = [p for p, default in new.items() if not default and p not in VARIADIC]
    return found + [f"{p} is new and required" for p in required if p not in old]


def _documented(names, root):
    """Members that the pages do not show are the package's own, with or without an underscore."""
    pages = "\n".join(page.read_text() for page in [root / "README.md", *root.glob("docs/*.md")])
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", pages, re.DOTALL))
    shown = {*re.findall(r"(?<=[.`])\w+|(?<=def )\w+", code), *PROTOCOLS}

    def is_documented(path):
        owner, _, member = path.rpartition(".")
        if owner.endswith("()"):  # a layer keeps its arguments under their names
            taken = names[f"kgs.layers.{owner[:-2]}"]["parameters"]
            return any(re.fullmatch(rf"\w+ {member}(=.*)?", parameter) for parameter in taken)
        if owner.startswith("kgs.layers."):
            return path.endswith(("PixelLayer.transform", "GeometricLayer.matrix"))
        return member in shown or ("traits" not in names.get(owner, {}) and owner != "augmented")

    return {path: described for path, described in names.items() if is_documented(path)}


if __name__ == "__main__":
    root = Path(kgs.__file__).parents[1]
    assert not root.samefile(Path(__file__).parents[2]), __doc__
    names = sorted(_documented(surface(kgs.layers.__all__), root).items())
    lines = [f"{json.dumps(name)}: {json.dumps(described)}" for name, described in names]
    with Path(sys.argv[1], "signatures.json").open("x") as file:
        file.write("{\n" + ",\n".join(lines) + "\n}\n")
