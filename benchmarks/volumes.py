"""Affine, elastic and blur on volumes with masks, beside SciPy and MONAI."""

import concurrent.futures
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

import keras_gpu_sources as kgs
from benchmarks import harness, layers
from benchmarks.harness import Contender, Report

BATCH, SIDE = 2, 128
TURNS, ZOOM = 0.08, 0.2  # at most, each way
MAGNITUDE, SMOOTHNESS, SIGMA = 2.0, 10.0, (0.5, 1.0)  # in voxels
_IMAGES, _MASKS = "images", "segmentation_masks"
# The share of voxels in which a mask may differ from its blurred volume's threshold.
_TOLERANCE = 0.03


def run(report: Report) -> None:
    side = 32 if report.quick else SIDE
    if not harness.installed("monai"):
        report.note("Not installed, and so left out: monai.")
    title = f"Affine, elastic and blur: {BATCH} x {side} x {side} x {side} x 1, with a mask"
    if report.wants(title):
        data = volumes(side)
        contenders = [*_ours(data), *_scipy(data), *_monai(data)]
        report.race(title, contenders, _checker(data), unit="batch")

    title = "Time for a million voxels of the output"
    if report.wants(title):
        cases = [(side, side), (side // 2, side // 2), (side * 3 // 2,) * 2, (side * 3 // 2, side)]
        report.race(title, list(itertools.starmap(_per_voxel, cases)), unit="million voxels")


def pipeline(crop: int | None = None) -> Any:
    return kgs.layers.Pipeline(
        [
            kgs.layers.RandomAffine3D(TURNS, ZOOM),
            kgs.layers.RandomElasticTransform3D((MAGNITUDE, MAGNITUDE), SMOOTHNESS),
            *([kgs.layers.RandomCrop3D(crop)] if crop else []),
            kgs.layers.RandomGaussianBlur3D(SIGMA),
        ]
    )


def volumes(side: int) -> dict[str, np.ndarray]:
    """Smooth waves from -1 to 1, and as the mask where they are positive."""
    z, y, x = np.ogrid[:side, :side, :side]
    volume = (np.sin(x / 5 + z / 9) + np.cos(y / 6 - x / 11) + np.sin(z / 4)) / 3
    images = np.repeat(volume[None, ..., None], BATCH, axis=0).astype("float32")
    return {_IMAGES: images, _MASKS: (images[..., 0] > 0).astype("uint8")}


def _checker(data: dict) -> Callable[[dict], float]:
    """Each library draws its own warp. So the masks must have moved, and with their volumes."""

    def error(result: dict) -> float:
        images, masks = (np.reshape(result[key], data[_MASKS].shape) for key in (_IMAGES, _MASKS))
        moved = np.mean(masks != data[_MASKS]) > 2 * _TOLERANCE
        return float(np.mean((images > 0) != masks)) if moved else 1.0

    return error


def _ours(data: dict) -> Iterator[Contender]:
    for suffix, compiled in layers.modes():
        call = layers.caller(pipeline(), data, compiled)
        yield Contender(f"kgs{suffix}", call, tolerance=_TOLERANCE)


def _per_voxel(side: int, crop: int) -> Contender:
    call = layers.caller(
        pipeline(crop if crop < side else None), volumes(side), layers.modes()[0][1]
    )
    name = f"side {side}" + (f", cropped to {crop}" if crop < side else "")
    return Contender(name, call, units=BATCH * crop**3 / 1e6, tolerance=None)


def _scipy(data: dict) -> Iterator[Contender]:
    """As it is usually written: blurred noise for the displacement, and one resample."""
    size, seeds = data[_MASKS].shape[1:], itertools.count()
    center = (np.float32(size)[:, None, None, None] - 1) / 2
    grid = np.indices(size, "float32") - center

    def draw() -> np.ndarray:
        rng = np.random.default_rng(next(seeds))
        noise = rng.standard_normal(grid.shape, "float32")
        field = ndimage.gaussian_filter(noise, SMOOTHNESS, axes=(1, 2, 3))
        turn = Rotation.from_euler("xyz", 2 * np.pi * rng.uniform(-TURNS, TURNS, 3)).as_matrix()
        matrix = np.float32(turn * (1 + rng.uniform(-ZOOM, ZOOM)))
        return np.tensordot(matrix, grid + field * (MAGNITUDE / field.std()), 1) + center

    def warp(i: int, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        image = ndimage.map_coordinates(data[_IMAGES][i, ..., 0], points, order=1, mode="reflect")
        mask = ndimage.map_coordinates(data[_MASKS][i], points, order=0, mode="reflect")
        return ndimage.gaussian_filter(image, SIGMA[1]), mask

    def contender(name: str, each: Callable, points: Callable) -> Contender:
        def call() -> dict:
            images, masks = zip(*each(lambda i: warp(i, points()), range(BATCH)), strict=True)
            return {_IMAGES: images, _MASKS: masks}

        return Contender(name, call, tolerance=_TOLERANCE)

    threads, ready = concurrent.futures.ThreadPoolExecutor(BATCH), draw()
    yield contender("SciPy", map, draw)
    yield contender("SciPy, a thread a sample", threads.map, draw)
    yield contender("SciPy, a thread a sample, coordinates ready-made", threads.map, lambda: ready)


def _monai(data: dict) -> Iterator[Contender]:
    """`Rand3DElasticd` is MONAI's affine and elastic transform in one resample."""
    if not harness.installed("monai"):
        return
    import torch
    from monai import transforms

    # Its field is uniform noise from -1 to 1 under the blur, times this.
    strength = MAGNITUDE * np.sqrt(3 * (2 * np.sqrt(np.pi) * SMOOTHNESS) ** 3)
    chain = transforms.Compose(
        [
            transforms.Rand3DElasticd(
                [_IMAGES, _MASKS],
                sigma_range=(SMOOTHNESS, SMOOTHNESS),
                magnitude_range=(strength, strength),
                prob=1.0,
                rotate_range=(2 * np.pi * TURNS,) * 3,
                scale_range=(ZOOM,) * 3,
                mode=("bilinear", "nearest"),
            ),
            transforms.RandGaussianSmoothd(_IMAGES, SIGMA, SIGMA, SIGMA, prob=1.0),
        ]
    ).set_random_state(0)
    samples = [
        {_IMAGES: torch.tensor(image[None, ..., 0]), _MASKS: torch.tensor(mask[None])}
        for image, mask in zip(data[_IMAGES], data[_MASKS], strict=True)
    ]

    def call() -> dict:
        results = [chain(sample) for sample in samples]
        return {key: [result[key].numpy() for result in results] for key in data}

    yield Contender("MONAI (CPU)", call, tolerance=_TOLERANCE)
