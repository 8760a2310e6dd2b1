"""A layer of JAX or torch as one operation of a TensorFlow graph, which calls back into Python."""

import atexit
import contextlib
import dataclasses
import functools
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gpu_sources.layers.data_pipelines import example_shapes
from keras_gpu_sources.layers.data_pipelines.example_shapes import Path, Shapes
from keras_gpu_sources.layers.targets import data_dict
from keras_gpu_sources.ops import tensors
from keras_gpu_sources.ops.native import counter

Call = Callable[[Any], Any]

_MANY_SHAPES = 20
_PATIENCE_SECONDS = 10.0
_MOST_PROGRAMS = 128  # that are kept for one map


@dataclasses.dataclass
class _Output:
    """One leaf of a layer's result."""

    shape: tuple = ()
    dtype: str | None = None  # None if there is nothing to compute, and `value` is the leaf
    value: Any = None


class _Callbacks:
    """A thread of `tf.data` that calls back while Python shuts down aborts the process."""

    def __init__(self) -> None:
        self._running: list[None] = []
        self._has_run = self._is_closed = False

    @contextlib.contextmanager
    def running(self) -> Iterator[bool]:
        """Gives whether there is still work to be done."""
        self._running.append(None)
        try:
            yield not self._is_closed
        finally:
            self._has_run = True
            self._running.pop()

    def close(self) -> None:
        """Waits until the iterators that are still prefetching have come to rest."""
        self._is_closed, deadline = True, time.monotonic() + _PATIENCE_SECONDS
        while (self._running or self._has_run) and time.monotonic() < deadline:
            self._has_run = False
            time.sleep(0.2)


_callbacks = _Callbacks()
atexit.register(_callbacks.close)


def call(layer: Any, run: Call, inputs: Any) -> Any:
    tf = sys.modules["tensorflow"]
    leaves = dict(keras.tree.flatten_with_path(inputs))
    given = {path: x for path, x in leaves.items() if isinstance(x, tf.Tensor)}

    def call_on(values: Any) -> Any:
        filled = {**leaves, **dict(zip(given, values, strict=True))}
        return run(keras.tree.pack_sequence_as(inputs, list(filled.values())))

    structure, outputs = _foresee(layer, call_on, given)
    computed = {path: output for path, output in outputs.items() if output.dtype}

    def on_backend(values: list) -> list:
        result = dict(keras.tree.flatten_with_path(call_on(values)))
        return [result[path] for path in computed]

    function = _Compiled(layer, on_backend) if keras.config.backend() == "jax" else on_backend

    def compute(*arrays: np.ndarray) -> list[np.ndarray]:
        with _callbacks.running() as is_open:
            if is_open:
                return list(map(ops.convert_to_numpy, function([_copy(x) for x in arrays])))
        raise StopIteration("Python is exiting")  # the one exception that TensorFlow does not log

    if computed:
        dtypes = [tf.as_dtype(output.dtype) for output in computed.values()]
        results = tf.numpy_function(compute, list(given.values()), dtypes)
        for output, x in zip(computed.values(), tf.nest.flatten(results), strict=True):
            output.value = tf.ensure_shape(x, output.shape)
    return keras.tree.pack_sequence_as(structure, [output.value for output in outputs.values()])


def _copy(array: np.ndarray) -> Any:
    """TensorFlow reuses its memory, and a backend's tensor may share it."""
    return ops.convert_to_tensor(np.array(array))


def _foresee(layer: Any, call_on: Call, given: dict[Path, Any]) -> tuple[Any, dict[Path, _Output]]:
    """The result's structure, dtypes and static shapes, which the graph must be told."""
    shapes: Shapes = {path: _static_shape(layer, path, x) for path, x in given.items()}
    examples = example_shapes.examples(layer, shapes)
    trials = [_trial(call_on, given, example) for example in examples]
    structure, outputs = trials[0]
    for path, output in outputs.items():
        output.shape = example_shapes.common(
            [found[path].shape for _, found in trials],
            shapes.get(path, ()),
            [example.get(path, ()) for example in examples],
        )
    return structure, outputs


def _trial(call_on: Call, given: dict[Path, Any], shapes: Shapes) -> tuple[Any, dict]:
    found = []

    def note(values: list) -> None:
        result = call_on(values)
        # What the layer only hands on stays in the graph, and keeps even a 64-bit dtype.
        originals = {id(value): x for value, x in zip(values, given.values(), strict=True)}

        def output(x: Any) -> _Output:
            if id(x) in originals or not ops.is_tensor(x):
                return _Output(value=originals.get(id(x), x))
            return _Output(tuple(x.shape), tensors.dtype_of(x))

        outputs = {path: output(x) for path, x in keras.tree.flatten_with_path(result)}
        found.append((keras.tree.map_structure(lambda _: 0, result), outputs))

    # No draw is used up. Keras's own layers would switch to TensorFlow if they saw its graph.
    with sys.modules["tensorflow"].init_scope(), keras.StatelessScope():
        if keras.config.backend() == "jax":
            jax = sys.modules["jax"]
            specs = [jax.ShapeDtypeStruct(shapes[p], x.dtype.name) for p, x in given.items()]
            jax.eval_shape(note, specs)
        else:
            zeros = (np.zeros(shapes[path], x.dtype.as_numpy_dtype) for path, x in given.items())
            note(list(map(ops.convert_to_tensor, zeros)))
    return found[0]


def _static_shape(layer: Any, path: Path, x: Any) -> tuple:
    if x.shape.rank is None:
        name = "/".join(map(str, path)) or data_dict.IMAGES
        raise ValueError(
            f"`{layer.name}` needs the rank of each tensor. Give it with `tf.ensure_shape`, or "
            f'decode with `expand_animations=False`. Received: "{name}" of unknown rank'
        )
    return tuple(x.shape)


class _Compiled:
    """One XLA program for each shape. Eager JAX would compile each of a hundred operations."""

    def __init__(self, layer: Any, function: Callable[[list], list]) -> None:
        self._name, self._variables = layer.name, layer.variables
        self._state = layer.non_trainable_variables  # the seeds, above all
        self._function = function
        self._program = functools.lru_cache(_MOST_PROGRAMS)(self._compile)
        self._compiled = 0
        self._compiling = threading.Lock()  # or each of the map's threads would compile its own

    def __call__(self, given: list) -> list:
        with self._compiling:
            program = self._program(tuple((x.shape, x.dtype) for x in given))

        def step(variables: list) -> list:
            result, states = program([variable.value for variable in variables], given)
            for variable, state in zip(self._state, states, strict=True):
                variable.assign(state)
            return result

        return counter.advance(self._variables, step)

    def _compile(self, kinds: tuple) -> Any:
        def pure(values: list, inputs: list) -> tuple:
            with keras.StatelessScope(zip(self._variables, values, strict=True)) as scope:
                return self._function(inputs), list(map(scope.get_current_value, self._state))

        self._compiled += 1
        if self._compiled == _MANY_SHAPES:
            warnings.warn(
                f"`{self._name}` has been given {_MANY_SHAPES} different shapes in a `map`, and "
                "JAX compiles anew for each. Bring the images to one size first, with "
                "`tf.image.resize`, or read them with `kgs.ImageSource`.",
                stacklevel=2,
            )
        jax = sys.modules["jax"]
        values = [jax.ShapeDtypeStruct(v.shape, v.dtype) for v in self._variables]
        return jax.jit(pure).lower(values, [jax.ShapeDtypeStruct(*k) for k in kinds]).compile()
