"""Whether XLA would put a compiled source's launches in the step's CUDA graph. Nothing runs."""

import functools
import re
import tempfile
import types
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import keras_gpu_sources as kgs
from benchmarks import compiled
from benchmarks.harness import Report
from keras_gpu_sources.compiled.call import gpu_entry, handlers, words
from keras_gpu_sources.kernels.gpu import offline
from keras_gpu_sources.sources.source import reader_of

TITLE = "compiled=True"
_COMMANDS = "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,WHILE"
_FLAGS = {
    "XLA's defaults": {},
    f"`--xla_gpu_enable_command_buffer={_COMMANDS}`": {"xla_gpu_enable_command_buffer": _COMMANDS},
}


def run(report: Report, device: Any) -> None:
    import jax

    from keras_gpu_sources.compiled.backends import jax as backend
    from keras_gpu_sources.compiled.step.tracing import Tracer

    model = compiled.mlp(1)
    model.train_on_batch(np.ones((2, compiled.WIDTH)), np.ones((2, 1)))  # to build it
    groups = model.trainable_variables, [], model.optimizer.variables, model.metrics_variables
    state = tuple([variable.value for variable in group] for group in groups)
    reader = reader_of(kgs.DeviceSource(compiled.simulate, batch_size=4096, compiled=True))
    tracer = Tracer(reader, reader.placement())
    tracer.begin(0)
    arguments = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=device),
        (state, tracer.tables(range(compiled.EACH))[0]),
    )

    @functools.cache
    def assemble(call: Any, gpu: int) -> Any:
        """In place of loading the kernel, which needs a driver."""
        entry, signature = gpu_entry.numba_entry(call.kernel, call.signature())
        cubin = offline.compile_typed(entry, signature, (9, 0))
        report.note(
            f"`{call.name}` with its entry: {cubin.registers} registers, {cubin.spill_bytes} bytes "
            "spilled."
        )
        return types.SimpleNamespace(ptr=0), words.for_numba(call.parameters)

    with (
        mock.patch.object(gpu_entry, "load", assemble),
        mock.patch.object(handlers, "driver_functions", lambda: (1, 1)),
        mock.patch.object(backend, "gpus", lambda: [0]),
        tracer.tracing(),
    ):
        lowered = jax.jit(backend.scan(model.train_step, tracer.program.make)).lower(*arguments, [])
    rows = [[name, *_in_graph(lowered, flags)] for name, flags in _FLAGS.items()]
    header = ["", "the launch is in a CUDA graph", "the loop is in one"]
    report.table(f"Compiled for an H100 and not run: 100 steps with {TITLE}", header, rows)


def _in_graph(lowered: Any, flags: dict[str, str]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        lowered.compile({"xla_dump_to": folder, "xla_gpu_autotune_level": 0, **flags})
        lines = max(Path(folder).glob("*thunk_sequence*.txt")).read_text().splitlines()
    # What is indented under a command buffer is in a CUDA graph.
    inside: dict[str, list[bool]] = {"kCustomCall": [], "kWhile": []}
    graph_depth = None
    for line in lines:
        if not (found := re.match(r"(\s*)\d*:? ?(k[A-Z]\w+)", line)):
            continue
        depth, kind = len(found[1]), found[2]
        if graph_depth is not None and depth <= graph_depth:
            graph_depth = None
        if kind == "kCommandBuffer" and graph_depth is None:
            graph_depth = depth
        inside.get(kind, []).append(graph_depth is not None)
    if not all(inside.values()):
        raise RuntimeError("XLA's list of thunks has a new form:\n" + "\n".join(lines))
    return ["yes" if all(places) else "no" for places in inside.values()]
