"""Decodes and resizes on worker threads, into the batch's own host memory."""

import cv2
import numpy as np

from keras_gpu_sources.devices.base import Array, Device
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.sources.images import decoding, pixels
from keras_gpu_sources.sources.images.files import ImageFile
from keras_gpu_sources.sources.images.loading import Options, Rows
from keras_gpu_sources.sources.images.pixels import PixelFormat
from keras_gpu_sources.sources.images.resizing import resize
from keras_gpu_sources.sources.images.windows import Cropping, Window

# A JPEG is decoded at a reduced size only while this many pixels remain for each of the output's.
# With fewer, the filter that follows could not take out the aliasing.
_MARGIN = 1.5


class OnHost:
    def fill(self, images: Array, rows: Rows, batch: Batch, device: Device) -> None:
        def fill_on_host(host: np.ndarray) -> None:
            def fill_row(row: int) -> None:
                host[row] = load(*rows.read(row), rows.options)

            rows.each(range(len(host)), fill_row)

        device.write(images, fill_on_host)


def load(file: ImageFile, window: Window, options: Options) -> np.ndarray:
    """One row of the batch."""
    wanted, cropping, factor = options.pixels, options.cropping, 1
    is_plain = decoding.is_plain(file) and wanted.color_mode != "all"
    if file.format == "JPEG" and is_plain and not cropping.is_nearest:
        while factor < 8 and min(abs(window.y.step), abs(window.x.step)) >= 2 * factor * _MARGIN:
            factor *= 2
    is_streamed = file.format == "JPEG" and file.header.is_one_scan
    with decoding.budget.holding(file.decoded_bytes // (factor**2 if is_streamed else 1)):
        if is_plain:
            image = decoding.plain(file, wanted.channels == 1, factor)
            small = resize(image.astype(wanted.dtype, copy=False), window, cropping, factor)
            white = 255.0
        else:
            image, white = whole(file, wanted)
            image = _grey(image) if wanted.color_mode == "grayscale" else image
            has_alpha = wanted.color_mode == "rgba" and image.shape[2] == 4
            small = (_with_alpha if has_alpha else resize)(image, window, cropping)
        del image
    if wanted.color_mode == "grayscale":
        small = _grey(small)
    elif small.shape[2] != wanted.channels:
        small = np.broadcast_to(small, (*small.shape[:2], 3))
    if small.shape[2] != wanted.channels:  # opaque, but for the padding
        opaque = np.broadcast_to(np.array(white, small.dtype), (file.height, file.width, 1))
        alpha = resize(opaque, window, cropping) if cropping.pads else opaque[0, 0]
        small = np.dstack([small, np.broadcast_to(alpha, (*small.shape[:2], 1))])
    return small.transpose(2, 0, 1) if options.is_channels_first else small


def whole(file: ImageFile, wanted: PixelFormat) -> tuple[np.ndarray, float]:
    """The full-size image as it is stored, and the value of white."""
    bands = decoding.bands(file, wanted.dtype != "uint8", wanted.color_mode == "all")
    return pixels.converted(bands, wanted)


def _grey(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None] if image.shape[2] == 3 else image


def _with_alpha(image: np.ndarray, window: Window, cropping: Cropping) -> np.ndarray:
    """Each pixel's colour counts by its alpha, or what cannot be seen would tint its neighbours."""
    alpha, fill = image[..., 3:].astype(np.float32), cropping.fill_value
    colors = resize(image[..., :3] * alpha, window, cropping._replace(fill_value=fill * fill))
    alpha = resize(alpha, window, cropping)
    return pixels.in_dtype(np.dstack([colors / np.maximum(alpha, 1e-9), alpha]), image.dtype)
