"""Decodes the files that both decoders get wrong.

OpenCV multiplies a TIFF's colours by its alpha, fails on some tiled ones, and drops the alpha of
grey images. nvImageCodec reads no GIF and no TIFF of one bit, and adds no alpha.
"""

import io

import numpy as np
from PIL import Image

from keras_gpu_sources.sources.images.files import BadFile, ImageFile

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_BITS, _PHOTOMETRIC, _WHITE_IS_ZERO = 258, 262, 0  # of a TIFF's tags


def is_needed(file: ImageFile, channels: int) -> bool:
    return file.format in ("TIFF", "GIF") or (channels == 4 and file.format != "JPEG")


def decode(file: ImageFile, channels: int) -> np.ndarray:
    """Grey, RGB or RGBA, of shape `(file.height, file.width, channels)`."""
    try:
        # A JPEG's header was read without Pillow.
        image = Image.open(io.BytesIO(file.data)) if file.format == "JPEG" else file.header
        if image.mode.startswith("I;16"):  # `convert` would clip them to 255
            tags = getattr(image, "tag_v2", {})
            grey = (np.asarray(image) >> (tags.get(_BITS, (16,))[0] - 8)).astype(np.uint8)
            image = Image.fromarray(~grey if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO else grey)
        elif "transparency" in image.info:
            image = image.convert("RGBA")  # or Pillow warns that it is lost
        pixels = np.atleast_3d(np.asarray(image.convert(_MODES[channels])))
    except MemoryError:
        raise
    except Image.DecompressionBombError as error:
        raise BadFile("it has more pixels than `PIL.Image.MAX_IMAGE_PIXELS` allows") from error
    except Exception as error:  # Pillow's decoders fail in many ways
        raise BadFile(f"{file.undecodable()} ({error})") from error
    if pixels.shape[:2] != (file.height, file.width):
        raise file.undecodable()
    return pixels
