"""Decodes with NVIDIA's nvImageCodec on the source's device, where a kernel crops and resizes."""

import functools
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from nvidia import nvimgcodec

from keras_gpu_sources.devices.base import Array, Device, DeviceName
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.kernels.c.source import CudaKernel
from keras_gpu_sources.sources.images import decoding, on_host
from keras_gpu_sources.sources.images.files import BadFile, ImageFile
from keras_gpu_sources.sources.images.loading import Rows
from keras_gpu_sources.sources.images.windows import Window

_CPU_ONLY = -99999  # NVIMGCODEC_DEVICE_CPU_ONLY, which has no name in Python
_PIXELS_AT_ONCE = 2**27  # at full size they take 400 MB
_BLOCK = 256
_FAILED = (
    "nvImageCodec failed on a sound image, for lack of memory on {} or since it does not know the "
    "file's kind. Such images are decoded on the host, which is slower. To make room, lower "
    "`batch_size` or `prefetch`."
)
_AXIS = [("start", "f4"), ("step", "f4"), ("length", "i4"), ("first", "i4"), ("end", "i4")]
# The same as `Job` in crop_resize.cu.
_JOB = np.dtype(
    [
        *(("pixels", "u8"), ("pitch", "i8"), ("y", _AXIS), ("x", _AXIS)),
        *(("channels", "i4"), ("is_transposed", "i4"), ("row", "i8")),
    ]
)

Loaded = dict[int, tuple[ImageFile, Window]]  # by row


@functools.cache
def _kernel() -> CudaKernel:
    return CudaKernel(Path(__file__).with_name("crop_resize.cu").read_text(), "crop_resize")


class NvImageCodec:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._decoders: dict[DeviceName, Any] = {}

    def fill(self, images: Array, rows: Rows, batch: Batch, device: Device) -> None:
        loaded: Loaded = {}
        pending = list(range(batch.size))
        while pending:
            loaded.clear()
            rows.each(pending, lambda row: loaded.update({row: rows.read(row)}))
            bad: dict[int, BadFile] = {}
            for group in _groups(loaded):
                own = {row: file for row, (file, _) in group.items() if _suits(file, rows)}
                decoded = self._decode(own, rows.options.pixels.channels, device)
                _resize(images, decoded, group, rows, batch, device)
                others = {row: group[row] for row in sorted(group.keys() - decoded.keys())}
                del decoded  # before the next group takes as much again
                # nvImageCodec fails in the same way on a bad file and for lack of memory.
                bad |= _load_on_host(images, others, rows, device)
                if own.keys() & others.keys() - bad.keys():
                    warnings.warn(_FAILED.format(device.name), stacklevel=1)
            pending = sorted(bad)
            for row in pending:
                rows.replace(row, bad[row])

    def _decode(self, files: dict[int, ImageFile], channels: int, device: Device) -> dict[int, Any]:
        """Those that nvImageCodec has decoded, on the device and as they are stored."""
        if not files:
            return {}
        colours = nvimgcodec.ColorSpec.GRAY if channels == 1 else nvimgcodec.ColorSpec.SRGB
        results = self._decoder_on(device).decode(
            [nvimgcodec.CodeStream(file.data) for file in files.values()],
            params=nvimgcodec.DecodeParams(apply_exif_orientation=False, color_spec=colours),
            cuda_stream=device.stream.ptr if device.stream else 0,
        )
        return {
            row: image
            for (row, file), image in zip(files.items(), results, strict=True)
            # The kernel trusts the header's size.
            if image is not None
            and tuple(image.shape) == (file.height, file.width, min(channels, 3))
        }

    def _decoder_on(self, device: Device) -> Any:
        if device.name not in self._decoders:
            cpu = [nvimgcodec.Backend(nvimgcodec.BackendKind.CPU_ONLY)]
            is_gpu = device.name.kind == "cuda"
            self._decoders[device.name] = nvimgcodec.Decoder(
                device_id=device.name.number if is_gpu else _CPU_ONLY,
                # It keeps a core for its caller, and prints a warning if asked for that one too.
                max_num_cpu_threads=max(min(self._threads, (os.cpu_count() or 1) - 1), 1),
                backends=None if is_gpu else cpu,
                options=":fancy_upsampling=1",  # of a JPEG's colours, as other decoders have it
            )
        return self._decoders[device.name]


def _suits(file: ImageFile, rows: Rows) -> bool:
    """nvImageCodec would paint in the rest of a JPEG that stops early."""
    wanted, has_end = rows.options.pixels, file.format != "JPEG" or file.header.has_end
    is_usual = wanted.dtype == "uint8" and wanted.color_mode != "all"
    return is_usual and has_end and decoding.is_plain(file)


def _load_on_host(images: Array, group: Loaded, rows: Rows, device: Device) -> dict[int, BadFile]:
    """Returns the rows that fail."""
    done: dict[int, np.ndarray] = {}
    bad: dict[int, BadFile] = {}

    def load(row: int) -> None:
        try:
            done[row] = np.ascontiguousarray(on_host.load(*group[row], rows.options))
        except BadFile as reason:
            bad[row] = reason

    if group:
        rows.run(load, group)
    for row, image in done.items():
        device.copy(images[row], image)
    return bad


def _groups(loaded: Loaded) -> Iterator[Loaded]:
    """A whole batch of photographs at full size would take the model's memory."""
    group: Loaded = {}
    pixels = 0
    for row, (file, window) in sorted(loaded.items()):
        pixels += file.height * file.width
        if group and pixels > _PIXELS_AT_ONCE:
            yield group
            group, pixels = {}, file.height * file.width
        group[row] = (file, window)
    yield group


def _resize(
    images: Array, decoded: dict[int, Any], group: Loaded, rows: Rows, batch: Batch, device: Device
) -> None:
    if not decoded:
        return
    jobs = np.empty(len(decoded), _JOB)
    for place, (row, image) in enumerate(decoded.items()):
        layout = image.__cuda_array_interface__ if device.stream else image.__array_interface__
        (height, width, channels), (y, x, is_transposed) = layout["shape"], group[row][1]
        pitch = (layout.get("strides") or (width * channels,))[0]
        axes = [(a.start, a.step, n, *a.padded(n)) for a, n in ((y, height), (x, width))]
        jobs[place] = (layout["data"][0], pitch, *axes, channels, is_transposed, row)
    table = batch.empty(jobs.nbytes, "uint8")
    device.copy(table, jobs.view("uint8"))
    options, size = rows.options, rows.options.cropping
    shape = (len(jobs), size.height, size.width, options.pixels.channels)
    flags = (options.is_channels_first, size.is_nearest, float(size.fill_value))
    blocks = -(-len(jobs) * size.height * size.width // _BLOCK)
    batch.launch(_kernel(), images, table, *shape, *flags, grid=blocks, block=_BLOCK)
    # nvImageCodec frees an image as it is dropped, and does not say that it does so in the order of
    # this stream. Without this wait the kernel could read memory that has another use by then.
    device.finish().wait()
