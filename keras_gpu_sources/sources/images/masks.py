"""The class ids in a mask's file, through its image's window."""

import cv2
import numpy as np
from PIL import Image

from keras_gpu_sources.sources.images import decoding, files, windows
from keras_gpu_sources.sources.images.files import BadFile, ImageFile
from keras_gpu_sources.sources.images.windows import Window


def load(
    path: str, image: ImageFile, window: Window, fill: int, max_pixels: int, out: np.ndarray
) -> None:
    """`window` is that of the upright image. A mask is turned by its own EXIF, if it has any."""
    try:
        file = files.read(path, max_pixels)
        if file.upright_size != image.upright_size:
            raise BadFile(
                f"it has {_size(file)} pixels, and the image {_size(image)}"
                + (" once EXIF has turned it upright" if image.orientation >= 5 else "")
            )
        with decoding.budget.holding(file.decoded_bytes):
            ids = windows.upright(_ids(file), file.orientation)
            rows, columns = window.y.nearest(), window.x.nearest()
            height, width = ids.shape
            out[...] = ids.take(rows, 0, mode="clip").take(columns, 1, mode="clip")
    except BadFile as reason:
        raise BadFile(f"its mask {path!r} is at fault: {reason}") from reason.__cause__
    if rows[0] < 0 or rows[-1] >= height:
        out[(rows < 0) | (rows >= height)] = fill
    if columns[0] < 0 or columns[-1] >= width:
        out[:, (columns < 0) | (columns >= width)] = fill


def _size(file: ImageFile) -> str:
    return " x ".join(map(str, file.upright_size[::-1]))


def _ids(file: ImageFile) -> np.ndarray:
    if file.format == "JPEG":
        raise BadFile("it is a JPEG, which changes class ids at every edge. Save masks as PNG")
    mode = file.header.mode if isinstance(file.header, Image.Image) else None
    if mode == "L" and file.format == "PNG":  # OpenCV is a tenth faster
        return decoding.by_opencv(file, file.data, cv2.IMREAD_UNCHANGED)[..., 0]
    if mode in ("P", "1", "L"):
        return decoding.by_pillow(file)[..., 0]
    bands = decoding.bands(file, keeps_values=True, needs_all=True)
    ids, others = bands.values[..., :1], bands.values[..., 1 : -1 if bands.has_alpha else None]
    if (others != ids).any() or (bands.has_alpha and np.ptp(bands.values[..., -1])):
        raise BadFile(
            "it is in colours, or partly transparent. Save the class ids as grey values, or as the "
            "indices of a palette"
        )
    with np.errstate(invalid="ignore"):
        if not np.can_cast(ids.dtype, np.int32) and (ids.astype(np.int32) != ids).any():
            raise BadFile("its values are not all whole numbers of 32 bits, as class ids are")
    return ids[..., 0]
