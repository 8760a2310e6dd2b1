"""The workloads in other libraries, each in the layout and the form that suits it best.

Their parameters are drawn once, outside the timing, and their geometry is one warp.
"""

import copy
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np

from benchmarks import harness
from benchmarks import workloads as w
from benchmarks.harness import Contender
from benchmarks.workloads import Workload

# OpenCV rounds a warp's coordinates, and a GPU may convolve in TF32.
_TOLERANCE = 3e-3
_BYTE_TOLERANCE = 2 / 255


def contenders(work: Workload, images: np.ndarray) -> Iterator[Contender]:
    """Those that are installed, and that run on the active framework or on none."""
    backend = keras.config.backend()
    if backend == "tensorflow" and work.kind == "blur":
        yield from _tensorflow_blurs(work, images)
    if backend == "jax" and harness.installed("dm_pix"):
        yield Contender("dm_pix", _dm_pix(work, images), tolerance=_TOLERANCE)
    if backend == "torch" and harness.installed("kornia"):
        yield Contender("Kornia", _kornia(work, images), tolerance=_TOLERANCE)
    if backend == "torch" and harness.installed("torchvision"):
        # Its contrast and saturation blend with grey, so those results cannot be compared.
        tolerance = _TOLERANCE if work.kind in ("blur", "geometry") else None
        yield Contender("torchvision v2", _torchvision(work, images), tolerance=tolerance)
    if harness.installed("cv2"):
        yield from _on_all_cores("OpenCV", _opencv(work, images), len(images), _TOLERANCE)
    if harness.installed("albumentations"):
        # Its colours are torchvision's, and it draws its own coins.
        tolerance = _BYTE_TOLERANCE if work.kind == "blur" else None
        one = _albumentations(work, images)
        yield from _on_all_cores("AlbumentationsX on uint8", one, len(images), tolerance)


def _on_all_cores(name: str, one: Callable, count: int, tolerance: Any) -> Iterator[Contender]:
    """Image by image: on OpenCV's own threads, and on a worker for each core as in a loader."""
    import cv2

    pool = ThreadPoolExecutor(harness.cores())

    def runner(threads: int, each: Callable) -> Callable:
        def run() -> list:
            if cv2.getNumThreads() != threads:
                cv2.setNumThreads(threads)
            return each()

        return run

    def in_order(rows: Any) -> list:
        return [one(i) for i in rows]

    shares = np.array_split(np.arange(count), harness.cores())
    ways = {
        "its threads": runner(harness.cores(), lambda: in_order(range(count))),
        "workers": runner(1, lambda: [x for share in pool.map(in_order, shares) for x in share]),
    }
    for way, run in ways.items():
        yield Contender(f"{name} (CPU), {way}", run, tolerance=tolerance)


def _coins(work: Workload, batch: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    flips, signs = rng.choice((1, -1), (2, batch))
    return {
        "matrix": np.float32([work.matrix(f, s) for f, s in zip(flips, signs, strict=True)]),
        "hue": np.float32(signs * w.HUE_TURNS),
        "gray": rng.random(batch) < w.GRAY_CHANCE,
        "blur": rng.random(batch) < w.BLUR_CHANCE,
        "sigma": np.full(batch, work.sigma, "float32"),
    }


def _tensorflow_blurs(work: Workload, images: np.ndarray) -> Iterator[Contender]:
    """The two ways in which a blur with a sigma for each image is usually written by hand."""
    import tensorflow as tf

    def blur(image: Any) -> Any:
        distance = tf.range(work.taps, dtype="float32") - work.taps // 2
        taps = tf.nn.softmax(-0.5 * (distance / tf.random.uniform((), *w.pin(work.sigma))) ** 2)
        taps = tf.tile(taps[:, None, None, None], (1, 1, 3, 1))
        image = tf.nn.depthwise_conv2d(image[None], taps, (1, 1, 1, 1), "SAME")
        return tf.nn.depthwise_conv2d(
            image, tf.transpose(taps, (1, 0, 2, 3)), (1, 1, 1, 1), "SAME"
        )[0]

    # No `prefetch`, and a fresh pass for each call: work done ahead would be timed for a rival.
    passes = 4
    dataset = tf.data.Dataset.from_tensor_slices(images).repeat(passes)
    dataset = dataset.map(blur, num_parallel_calls=tf.data.AUTOTUNE).batch(len(images))
    yield Contender("ds.map(conv2d) (CPU)", lambda: list(dataset)[-1], passes, _TOLERANCE)
    x = tf.constant(images)
    mapped = tf.function(lambda x: tf.map_fn(blur, x))
    yield Contender("tf.map_fn(conv2d)", lambda: mapped(x), tolerance=_TOLERANCE)


def _dm_pix(work: Workload, images: np.ndarray) -> Callable:
    import dm_pix
    import jax
    import jax.numpy as jnp

    def one(image: Any, coins: dict) -> Any:
        if work.kind in ("geometry", "simclr"):
            (xx, xy, x), (yx, yy, y) = coins["matrix"][:2]
            matrix = jnp.array([[yy, yx, 0, y], [xy, xx, 0, x], [0, 0, 1, 0]])
            image = dm_pix.affine_transform(image, matrix, order=1, mode="nearest")
        if work.kind in ("jitter", "simclr"):
            image = jnp.clip(dm_pix.adjust_brightness(image, w.BRIGHTNESS), 0, 1)
            image = jnp.clip(dm_pix.adjust_contrast(image, w.CONTRAST_GAIN), 0, 1)
            image = dm_pix.adjust_hue(
                dm_pix.adjust_saturation(image, w.SATURATION_GAIN), coins["hue"]
            )
        if work.kind == "simclr":
            image = jnp.where(coins["gray"], dm_pix.rgb_to_grayscale(image, keep_dims=True), image)
        if work.taps:
            blurred = dm_pix.gaussian_blur(image, coins["sigma"], work.taps)
            image = blurred if work.kind == "blur" else jnp.where(coins["blur"], blurred, image)
        return image

    compiled, arguments = (
        jax.jit(jax.vmap(one)),
        jax.device_put((images, _coins(work, len(images)))),
    )
    return lambda: compiled(*arguments)


def _kornia(work: Workload, images: np.ndarray) -> Callable:
    import kornia
    import torch

    coins = _coins(work, len(images))
    coins["matrix"] = np.linalg.inv(coins["matrix"])[:, :2]
    coins = {name: keras.ops.convert_to_tensor(value) for name, value in coins.items()}
    planes = keras.ops.convert_to_tensor(images).permute(0, 3, 1, 2).contiguous()
    sigma = coins["sigma"][:, None].expand(-1, 2)

    def run() -> Any:
        x = planes
        if work.kind in ("geometry", "simclr"):
            x = kornia.geometry.warp_affine(
                x, coins["matrix"], x.shape[2:], padding_mode="reflection"
            )
        if work.kind in ("jitter", "simclr"):
            x = kornia.enhance.adjust_brightness(x, w.BRIGHTNESS)
            # Kornia's own contrast scales about the mean grey, not about each channel's mean.
            x = torch.lerp(x.mean((2, 3), keepdim=True), x, w.CONTRAST_GAIN).clamp_(0, 1)
            x = kornia.enhance.adjust_saturation(x, w.SATURATION_GAIN)
            x = kornia.enhance.adjust_hue(x, 2 * np.pi * coins["hue"])
        if work.kind == "simclr":
            x = torch.where(coins["gray"][:, None, None, None], kornia.color.rgb_to_grayscale(x), x)
            chosen = coins["blur"]
            x[chosen] = kornia.filters.gaussian_blur2d(x[chosen], work.taps, sigma[chosen])
        if work.kind == "blur":
            x = kornia.filters.gaussian_blur2d(x, work.taps, sigma)
        return x.permute(0, 2, 3, 1)

    return run


def _torchvision(work: Workload, images: np.ndarray) -> Callable:
    """Image by image, since its functions give a whole batch one set of parameters."""
    import torch
    from torchvision.transforms.v2 import functional

    coins = _coins(work, len(images))
    planes = keras.ops.convert_to_tensor(images).permute(0, 3, 1, 2).contiguous()
    to_centres = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 1]])
    warps = (
        (np.linalg.inv(to_centres) @ coins["matrix"] @ to_centres).reshape(-1, 9)[:, :8].tolist()
    )

    def one(i: int) -> Any:
        x = planes[i]
        if work.kind in ("geometry", "simclr"):
            x = functional.perspective(x, None, None, coefficients=warps[i])
        if work.kind in ("jitter", "simclr"):
            x = functional.adjust_brightness(x, 1 + w.BRIGHTNESS)
            x = functional.adjust_contrast(x, w.CONTRAST_GAIN)
            x = functional.adjust_saturation(x, w.SATURATION_GAIN)
            x = functional.adjust_hue(x, float(coins["hue"][i]))
        if work.kind == "simclr" and coins["gray"][i]:
            x = functional.rgb_to_grayscale(x, 3)
        if work.kind == "blur" or (work.kind == "simclr" and coins["blur"][i]):
            x = functional.gaussian_blur(x, [work.taps] * 2, [work.sigma] * 2)
        return x

    return lambda: torch.stack([one(i) for i in range(len(images))]).permute(0, 2, 3, 1)


def _opencv(work: Workload, images: np.ndarray) -> Callable:
    import cv2

    coins = _coins(work, len(images))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP

    def one(i: int) -> np.ndarray:
        x = images[i]
        if work.kind in ("geometry", "simclr"):
            x = cv2.warpAffine(
                x, coins["matrix"][i, :2], x.shape[:2], flags=flags, borderMode=cv2.BORDER_REFLECT
            )
        if work.kind in ("jitter", "simclr"):
            x = np.clip(x + np.float32(w.BRIGHTNESS), 0, 1)
            gain, mean = w.CONTRAST_GAIN, np.array(cv2.mean(x)[:3])
            x = np.clip(cv2.transform(x, np.c_[gain * np.eye(3), (1 - gain) * mean]), 0, 1)
            hue, saturation, value = cv2.split(cv2.cvtColor(x, cv2.COLOR_RGB2HSV))
            hue += 360 * (coins["hue"][i] % 1)  # OpenCV wraps it round
            saturation = np.minimum(saturation * np.float32(w.SATURATION_GAIN), 1)
            x = cv2.cvtColor(cv2.merge([hue, saturation, value]), cv2.COLOR_HSV2RGB)
        if work.kind == "simclr" and coins["gray"][i]:
            x = cv2.cvtColor(cv2.cvtColor(x, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        if work.kind == "blur" or (work.kind == "simclr" and coins["blur"][i]):
            x = cv2.GaussianBlur(
                x, (work.taps, work.taps), work.sigma, borderType=cv2.BORDER_REFLECT
            )
        return x

    return one


def _albumentations(work: Workload, images: np.ndarray) -> Callable:
    # Or importing it would ask the network for a newer version, and a call would be reported.
    os.environ.update(NO_ALBUMENTATIONS_UPDATE="1", ALBUMENTATIONS_NO_TELEMETRY="1")
    import albumentations as a
    import cv2

    def affine(zoom: float, **options: Any) -> Any:
        return a.Affine(scale=w.pin(1 / (1 + zoom)), border_mode=cv2.BORDER_REFLECT, p=1, **options)

    def blur(chance: float) -> Any:
        return a.GaussianBlur((work.taps, work.taps), w.pin(work.sigma), p=chance)

    gains = (1 + w.BRIGHTNESS, w.CONTRAST_GAIN, w.SATURATION_GAIN, w.HUE_TURNS)
    jitter = a.ColorJitter(*map(w.pin, gains), p=1)
    if work.kind == "blur":
        steps = [blur(1)]
    elif work.kind == "geometry":
        turn, shift, shear = map(w.pin, (360 * w.TURNS, w.SHIFT, np.degrees(w.SHEAR)))
        steps = [
            a.HorizontalFlip(),
            affine(w.ZOOM, rotate=turn, translate_percent=shift, shear=shear),
        ]
    elif work.kind == "jitter":
        steps = [jitter]
    else:
        gray = a.ToGray(p=w.GRAY_CHANCE)
        steps = [affine(w.CROP_ZOOM), a.HorizontalFlip(), jitter, gray, blur(w.BLUR_CHANCE)]
    local, pixels = threading.local(), np.uint8(np.round(255 * images))

    def one(i: int) -> np.ndarray:
        if not hasattr(local, "augment"):  # a pipeline serves one thread at a time
            local.augment = a.Compose(copy.deepcopy(steps), telemetry=False)
        return local.augment(image=pixels[i])["image"]

    return one
