"""Decodes with OpenCV and resizes, on worker threads, into the batch's own host memory."""

import cv2
import numpy as np

from keras_gpu_sources.devices.base import Array, Device
from keras_gpu_sources.feed.batch import Batch
from keras_gpu_sources.sources.images import jpeg, with_pillow
from keras_gpu_sources.sources.images.files import BadFile, ImageFile
from keras_gpu_sources.sources.images.loading import Rows
from keras_gpu_sources.sources.images.resizing import resize

# A JPEG is decoded at a reduced size only while this many pixels remain for each of the output's.
# With fewer, the filter that follows could not take out the aliasing.
_MARGIN = 1.5
_REDUCED = {
    1: 0,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,  # each is one bit, which goes with any colour flag
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}
_FROM_RGB = {1: cv2.COLOR_RGB2GRAY, 4: cv2.COLOR_RGB2RGBA}


class OpenCV:
    def fill(self, images: Array, rows: Rows, batch: Batch, device: Device) -> None:
        def fill_on_host(host: np.ndarray) -> None:
            host = host.transpose(0, 2, 3, 1) if rows.options.is_channels_first else host
            rows.each(range(len(host)), lambda row: _load(rows, row, host[row]))

        device.write(images, fill_on_host)


def _load(rows: Rows, row: int, out: np.ndarray) -> None:
    file, window = rows.read(row)
    is_nearest, channels = rows.options.cropping.is_nearest, out.shape[2]
    factor = 1
    if file.format == "JPEG" and not is_nearest:
        while factor < 8 and min(abs(window.y.step), abs(window.x.step)) >= 2 * factor * _MARGIN:
            factor *= 2
    by_pillow = with_pillow.is_needed(file, channels)
    image = with_pillow.decode(file, channels) if by_pillow else _decode(file, channels, factor)
    small = resize(image, window, factor, is_nearest)
    if small.shape[2] != channels:
        small = cv2.cvtColor(small, _FROM_RGB[channels]).reshape(out.shape)
    out[...] = small


def _decode(file: ImageFile, channels: int, factor: int) -> np.ndarray:
    """RGB, or a JPEG's grey if that is wanted, as it is stored and at `1 / factor` of its size."""
    is_jpeg = file.format == "JPEG"
    data = jpeg.without_end(file.data) if is_jpeg and file.header.is_one_scan else file.data
    colour = cv2.IMREAD_GRAYSCALE if is_jpeg and channels == 1 else cv2.IMREAD_COLOR_RGB
    flags = colour | cv2.IMREAD_IGNORE_ORIENTATION | _REDUCED[factor]
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error as error:
        if error.code == cv2.Error.StsNoMem:
            raise MemoryError(f"OpenCV could not decode an image: {error.err}") from error
        raise BadFile(f"OpenCV refuses it ({error.err})") from error
    if image is None or image.shape[:2] != (-(-file.height // factor), -(-file.width // factor)):
        raise file.undecodable()
    return np.atleast_3d(image)
