"""The augmentations that the contenders race at, and their right results by SciPy and NumPy.

Every range is pinned to one value, so that the run that is timed can also be checked. The coins
stay: a flip, the direction of a shear or of a hue turn. A result is right if each of its images
equals one of the possible outcomes.
"""

import colorsys
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

TURNS, ZOOM, SHIFT, SHEAR = 0.05, 0.1, 0.05, 0.05
BRIGHTNESS, SATURATION, HUE = 0.1, 0.6, 0.1  # as Keras's factors
SATURATION_GAIN, HUE_TURNS = SATURATION / (1 - SATURATION), HUE / 2
CONTRAST_GAIN = 1.3
# Keras has no resized crop, so in the SimCLR chain a zoom stands in for it: one such resample.
CROP_ZOOM, GRAY_CHANCE, BLUR_CHANCE = -0.3, 0.2, 0.5
LUMA = np.array([0.2989, 0.587, 0.114], "float32")


@dataclass(frozen=True)
class Workload:
    title: str
    kind: str  # "blur", "geometry", "jitter" or "simclr"
    size: int
    taps: int = 0

    @property
    def sigma(self) -> float:
        """Keras's blur refuses more than 1. The cost depends on the taps alone."""
        return 1.0

    def layers(self, library: Any) -> list:
        """The work as layers of `keras.layers` or of `kgs.layers`."""
        options = {"kernel_size": self.taps, "sigma": pin(self.sigma), "value_range": (0, 1)}
        if self.kind == "blur":
            return [library.RandomGaussianBlur((1, 1), **options)]
        if self.kind == "geometry":
            return [
                library.RandomFlip("horizontal"),
                library.RandomRotation(pin(TURNS)),
                library.RandomZoom(pin(ZOOM)),
                library.RandomTranslation(pin(SHIFT), pin(SHIFT)),
                library.RandomShear(pin(SHEAR), pin(SHEAR)),
            ]
        jitter = library.RandomColorJitter(
            (0, 1), pin(BRIGHTNESS), CONTRAST_GAIN - 1, pin(SATURATION), pin(HUE)
        )
        _pin_contrast(jitter)
        if self.kind == "jitter":
            return [jitter]
        return [
            library.RandomZoom(pin(CROP_ZOOM)),
            library.RandomFlip("horizontal"),
            jitter,
            library.RandomGrayscale(GRAY_CHANCE),
            library.RandomGaussianBlur((BLUR_CHANCE, BLUR_CHANCE), **options),
        ]

    def matrix(self, flip: int, sign: int = 1) -> np.ndarray:
        """From output to input `(x, y, 1)`, with the first pixel's centre at 0."""
        centre = np.full(2, (self.size - 1) / 2)

        def about(pivot: np.ndarray, linear: Any, shift: float = 0.0) -> np.ndarray:
            result = np.eye(3)
            result[:2, :2], result[:2, 2] = linear, pivot - np.dot(linear, pivot) + shift
            return result

        mirror = about(centre, np.diag([flip, 1]))
        if self.kind == "simclr":
            return about(centre, np.eye(2) * (1 + CROP_ZOOM)) @ mirror
        cos, sin = np.cos(2 * np.pi * TURNS), np.sin(2 * np.pi * TURNS)
        return (
            mirror
            @ about(centre, [[cos, -sin], [sin, cos]])
            @ about(centre, np.eye(2) * (1 + ZOOM))
            @ about(centre, np.eye(2), -SHIFT * self.size)
            @ about(np.zeros(2), [[1, sign * SHEAR], [sign * SHEAR, 1]])
        )

    def images(self, batch: int) -> np.ndarray:
        """Copies of one smooth picture from 0 to 1, so that five resamples stay close to one."""
        y, x = np.mgrid[: self.size, : self.size] / self.size
        waves = [np.sin(7 * x + 3 * y), np.cos(5 * y - 4 * x), np.sin(9 * x * y + 1)]
        image = 0.5 + 0.35 * np.stack(waves, axis=-1)
        if self.kind == "blur":  # a blur would hardly change a smooth picture
            image = np.random.default_rng(0).random(image.shape)
        return np.repeat(image[None], batch, axis=0).astype("float32")

    def checker(self) -> Callable[[np.ndarray], float]:
        """The largest error away from the borders, which the libraries fill in different ways."""
        margin = self.size // 3 if self.kind == "geometry" else self.taps // 2
        inner = (slice(None), *[slice(margin, self.size - margin)] * 2)
        outcomes = np.stack(self._outcomes(self.images(1)[0]))[inner]

        def error(result: Any) -> float:
            images = np.asarray(result)[inner]
            images = images / 255 if images.dtype == np.uint8 else images
            return max(np.abs(outcomes - image).max(axis=(1, 2, 3)).min() for image in images)

        return error

    def _outcomes(self, image: np.ndarray) -> list[np.ndarray]:
        def blur(x: np.ndarray) -> np.ndarray:
            return ndimage.gaussian_filter(x, self.sigma, radius=self.taps // 2, axes=(0, 1))

        coins = list(itertools.product((1, -1), repeat=2))
        if self.kind == "blur":
            return [blur(image)]
        if self.kind == "geometry":
            return [_warp(image, self.matrix(flip, sign)) for flip, sign in coins]
        if self.kind == "jitter":
            return [_jitter(image, sign) for sign in (1, -1)]
        found = [_jitter(_warp(image, self.matrix(flip)), sign) for flip, sign in coins]
        found += [np.repeat((x @ LUMA)[..., None], 3, axis=-1) for x in found]
        return found + [blur(x) for x in found]


def workloads(size: int) -> list[Workload]:
    return [
        Workload("Blur, 9 taps", "blur", size, 9),
        Workload("Blur, 23 taps", "blur", size, 23),
        Workload("Flip, rotation, zoom, translation and shear", "geometry", size),
        Workload("Colour jitter", "jitter", size),
        Workload("SimCLR chain", "simclr", size, size // 20 * 2 + 1),
    ]


def pin(value: float) -> tuple[float, float]:
    """A range too narrow to matter, but which a compiler cannot fold into a constant."""
    return value - 1e-6, value


def _pin_contrast(jitter: Any) -> None:
    """The gain is drawn from `1 - lower` to `1 + upper`. Constructors refuse `lower < 0`."""
    low, high = pin(CONTRAST_GAIN)
    if hasattr(jitter, "random_contrast"):  # Keras's
        jitter.random_contrast.factor = (1 - low, high - 1)
    else:
        jitter.contrast_factor = (1 - low, high - 1)


def _warp(image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    swap = matrix[np.ix_((1, 0, 2), (1, 0, 2))]
    planes = [
        ndimage.affine_transform(p, swap, order=1, mode="reflect") for p in image.transpose(2, 0, 1)
    ]
    return np.stack(planes, axis=-1)


def _jitter(image: np.ndarray, sign: int) -> np.ndarray:
    def pixel(rgb: np.ndarray) -> tuple:
        hue, saturation, value = colorsys.rgb_to_hsv(*rgb)
        return colorsys.hsv_to_rgb(
            (hue + sign * HUE_TURNS) % 1, min(saturation * SATURATION_GAIN, 1), value
        )

    bright = np.clip(image.astype(float) + BRIGHTNESS, 0, 1).reshape(-1, 3)
    mean = bright.mean(axis=0)
    pixels = np.clip(mean + CONTRAST_GAIN * (bright - mean), 0, 1).tolist()
    return np.array([pixel(rgb) for rgb in pixels]).reshape(image.shape)
