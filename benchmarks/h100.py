"""What XLA's compiler makes of each layer, and of a compiled source, for an H100. Nothing runs.

Needs `jax-cuda12-plugin`, `jax-cuda12-pjrt` and `nvidia-cuda-nvcc-cu12`. Run it with
KERAS_BACKEND=jax, JAX_PLATFORMS=cpu and JAX_SKIP_CUDA_CONSTRAINTS_CHECK=1.
"""

import math
import re
from typing import Any

import keras
import numpy as np

import keras_gpu_sources as kgs
from benchmarks import h100_step, volumes
from benchmarks.harness import Report
from benchmarks.step import geometric_chain

# An H100 SXM5, in the fields of XLA's `GpuTargetConfigProto`.
_DEVICE = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 80 * 2**30,
    "memory_bandwidth": 3_350 * 10**9,
    "cuda_compute_capability": "{ major: 9 }",
    # With no version XLA keeps custom calls out of CUDA graphs.
    "driver_version": '"12.9.0"',
    "runtime_version": '"12.9.0"',
}
_SOFTWARE = (
    'platform_name: "CUDA" device_description_str: "NVIDIA H100" '
    "dnn_version_info { major: 9 minor: 10 } runtime_version { major: 12 minor: 9 }"
)
_VOLUMES = "Volumes with masks, compiled for an H100 and not run"
_ALWAYS = (1, 1)
_LAYERS: list[tuple[str, tuple]] = [
    ("RandomGaussianBlur", (_ALWAYS, 9)),
    ("RandomGaussianBlur", (_ALWAYS, 23)),
    ("GaussianBlur", (1.0,)),
    ("Filter2D", ([[1, 2, 1], [2, 4, 2], [1, 2, 1]],)),
    ("RandomSharpness", (1.0,)),
    ("RandomFlip", ()),
    ("RandomRotation", (0.1,)),
    ("RandomZoom", (0.2,)),
    ("RandomTranslation", (0.1, 0.1)),
    ("RandomShear", (0.1, 0.1)),
    ("RandomCrop", (192, 192)),
    ("RandomResizedCrop", (224, 224)),
    ("RandomPerspective", ()),
    ("RandomElasticTransform", ()),
    ("RandomBrightness", (0.2,)),
    ("RandomContrast", (0.2,)),
    ("RandomSaturation", (1.0,)),
    ("RandomHue", (0.1,)),
    ("RandomColorJitter", ((0, 255), 0.4, 0.4, (0.3, 0.7), 0.1)),
    ("RandomGrayscale", ()),
    ("RandomInvert", ()),
    ("RandomPosterization", ((2, 6),)),
    ("Solarization", (0.1, 0.5)),
    ("RandomErasing", ()),
    ("MixUp", ()),
    ("CutMix", ()),
    ("RandAugment", ()),
]


def run(report: Report) -> None:
    if keras.config.backend() != "jax":
        raise SystemExit("The h100 suite compiles with JAX. Set KERAS_BACKEND=jax.")
    import jax
    from jax.experimental import topologies

    fields = " ".join(f"{name}: {value}" for name, value in _DEVICE.items())
    target = f"gpu_device_info {{ {fields} }} {_SOFTWARE}"
    topology = topologies.get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1")
    device = jax.sharding.SingleDeviceSharding(topology.devices[0])

    def build(library: Any, name: str, arguments: tuple) -> Any:
        if name == "Pipeline":
            return library.Pipeline(geometric_chain(library))
        return getattr(library, name)(*arguments) if hasattr(library, name) else None

    if report.wants(h100_step.TITLE):
        h100_step.run(report, device)

    if report.wants(_VOLUMES):
        _volumes(report, device)

    rows = []
    for name, arguments in [("Pipeline", ()), *_LAYERS][: 2 if report.quick else None]:
        label = {"Pipeline": "the geometric chain"}.get(name, f"`{name}`")
        label += f", {arguments[1]} taps" if name == "RandomGaussianBlur" else ""
        if report.wants(label):
            layers = [build(library, name, arguments) for library in (kgs.layers, keras.layers)]
            rows.append(
                [label, *_compile(layers[0], device), *_compile(layers[1], device, peer=True)]
            )
    if not rows:
        return
    measures = ["kernels", "bytes moved", "scratch"]
    header = ["", *measures, *(f"Keras: {measure}" for measure in measures)]
    report.table("Compiled for an H100 and not run: 32 x 224 x 224 x 3", header, rows)
    report.note(
        "Kernels are fusions and library calls; one inside a loop counts once. Bytes moved are "
        "their operands and results, each counted whole and once. Bytes and scratch memory are in "
        "batches of 19.3 MB, so a copy moves 2."
    )


def _volumes(report: Report, device: Any) -> None:
    rows, side = [], volumes.SIDE
    cases = [(side, None), (side // 2, None), (2 * side, None), (2 * side, side)]
    for side, crop in cases[: 1 if report.quick else None]:
        shape = (volumes.BATCH, side, side, side, 1)
        label = " x ".join(map(str, shape)) + (f", cropped to {crop}" if crop else "")
        rows.append([label, *_compile(volumes.pipeline(crop), device, shape=shape, masks=True)])
    report.table(_VOLUMES, ["affine, elastic and blur", "kernels", "bytes moved", "scratch"], rows)
    report.note("Bytes and scratch memory are in batches of the float32 input, without its masks.")


def _compile(
    layer: Any,
    device: Any,
    peer: bool = False,
    shape: tuple = (32, 224, 224, 3),
    masks: bool = False,
) -> list[str]:
    import jax

    if layer is None:
        return ["no such layer", "", ""]
    images = jax.ShapeDtypeStruct(shape, "float32", sharding=device)
    layer(keras.Input(images.shape[1:]))
    seeds = [jax.ShapeDtypeStruct(v.shape, v.dtype, sharding=device) for v in layer.variables]
    step = jax.jit(lambda seeds, x: layer.stateless_call([], seeds, x, training=True))
    classes = jax.ShapeDtypeStruct(shape[:-1], "uint8", sharding=device)
    data = {"images": images, "segmentation_masks": classes} if masks else images
    try:
        lowered = step.lower(seeds, data)
    except (jax.errors.JAXTypeError, IndexError):
        if not peer:
            raise
        return ["cannot be traced", "", ""]
    try:
        compiled = lowered.compile()
    except jax.errors.JaxRuntimeError as error:
        if not peer:
            raise
        return [f"no offline compile ({str(error).split(':')[0]})", "", ""]

    batch = np.prod(images.shape) * 4
    kernels = _kernel_bytes(compiled.as_text())
    scratch = compiled.memory_analysis().temp_size_in_bytes
    return [str(len(kernels)), f"{sum(kernels) / batch:.1f}", f"{scratch / batch:.1f}"]


def _kernel_bytes(hlo: str) -> list[int]:
    """For each kernel in an optimised HLO module, the size of its operands and results."""
    sizes, kernels = {}, []
    for name, result, kind, operands in re.findall(r"(%\S+) = (.+?) ([a-z-]+)\(([^)]*)\)", hlo):
        arrays = re.findall(r"\b(pred|[a-z]+\d+)\[([\d,]*)\]", result)
        sizes[name] = sum(
            math.prod(map(int, filter(None, shape.split(","))))
            * int(re.sub(r"\D", "", dtype) or 8)
            // 8
            for dtype, shape in arrays
        )
        if kind in ("fusion", "custom-call", "sort"):
            kernels.append(
                sizes[name] + sum(sizes[x] for x in set(re.findall(r"%[\w.-]+", operands)))
            )
    return kernels
