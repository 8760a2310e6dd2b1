"""Seeded cases that run once by a vector routine and once by the portable code.

A case takes a NumPy generator and what spoils its parameters. It returns what to compute, and which
samples are sound. The others may come out as anything, but must not reach beyond an array.
"""

import functools
from unittest import mock

import keras
import numpy as np

from keras_gpu_sources.ops import color, filters, resizing, warping
from keras_gpu_sources.ops.cpu import calling, codes
from keras_gpu_sources.ops.homography import Homography
from tests.layers.helpers import BACKEND, numpy, portable

tensor = keras.ops.convert_to_tensor
SIDES = (1, 1, 2, 3, 5, 8, 15, 16, 17, 31, 33, 50, 70)
WILD = (np.nan, np.inf, -np.inf, 3e38, -1e20, 2.0**31)


def pick(rng, *options):
    return options[rng.integers(len(options))]


def size(rng):
    return pick(rng, *SIDES), pick(rng, *SIDES)


def images(rng, dtypes=("uint8", "float32"), channels=(1, 2, 3, 3, 3, 4, 5, 9)):
    shape = pick(rng, 1, 2, 3, 5), *size(rng), pick(rng, *channels)
    x = tensor(rng.integers(0, 256, shape).astype(pick(rng, *dtypes)))
    if BACKEND == "torch" and pick(rng, True, False):  # stored as planes
        x = x.permute(0, 3, 1, 2).contiguous().permute(0, 2, 3, 1)
    return x


def fill(rng):
    return {"fill_mode": pick(rng, *codes.MODES), "fill_value": pick(rng, 0.0, 7.0)}


def coins(rng, batch):
    return pick(rng, None, tensor(rng.random(batch) < 0.6))


def spoiled(rng, values):
    """`values`, which has a row for each sample, as a tensor; and the rows that are still sound."""
    values, sound = np.array(values, "float32"), rng.random(len(values)) < 0.8
    for row in np.flatnonzero(~sound):
        values[row : row + 1].flat[rng.integers(values[0].size, size=2)] = pick(rng, *WILD)
    return tensor(values), sound


def blur(rng, spoil):
    x, options = images(rng), fill(rng)
    batch, taps, sound = len(x), [], True
    for _ in range(2):
        half = rng.random((pick(rng, 1, batch), pick(rng, 1, 2, 5, 12, 40)))
        whole = np.concatenate([half, half[:, -2::-1]], 1)
        values, is_sound = spoil(whole / whole.sum(1, keepdims=True))
        taps, sound = [*taps, values], sound & np.broadcast_to(is_sound, batch)
    chosen = coins(rng, batch)
    return lambda: filters.correlate_separable(x, *taps, chosen=chosen, **options), sound


def _matrices(rng, spoil, x, bends):
    """In eighths, so that both paths find the very same positions, and the same nearest pixels."""
    batch, _, width, _ = x.shape
    entries = rng.integers(-16, 17, (batch, 9)) / 8
    entries[:, [2, 5]] *= 20
    entries[:, 6:] = 0, 0, 1
    if bends:
        entries[:, 6:8] = rng.uniform(0, 0.01, (batch, 2))
    elif pick(rng, True, False):  # as a crop or a flip has them
        entries[:, [0, 1, 3, 4]] = pick(rng, 1, -1), 0, 0, 1
        entries[:, [2, 5]] = rng.integers(-2, 6, (batch, 2))
        entries[:, 2] += np.where(entries[:, 0] < 0, width - 3, 0)
    values, sound = spoil(entries)
    return Homography(tuple(keras.ops.unstack(values, axis=1))), sound


def warp(rng, spoil):
    x, interpolation = images(rng), pick(rng, "bilinear", "bilinear", "nearest")
    bends = interpolation == "bilinear" and pick(rng, True, False)
    (matrix, sound), changed = _matrices(rng, spoil, x, bends), coins(rng, len(x))
    out = size(rng) if changed is None else tuple(x.shape[1:3])
    samples = warping.Samples(None, changed, None if changed is None else x)
    options = {"interpolation": interpolation, **fill(rng)}
    return lambda: warping.warp_images(x, matrix, out, samples, **options), sound


def masks(rng, spoil):
    x = images(rng, ("uint8", "int16", "int32", "float32", "bool"))
    (matrix, sound), out, options = _matrices(rng, spoil, x, False), size(rng), fill(rng)
    return lambda: warping.warp(x, matrix, out, interpolation="nearest", **options), sound


def resize(rng, spoil):
    x, out, spans = images(rng), size(rng), []
    sound, is_shared = np.ones(len(x), bool), pick(rng, True, False)
    for side in x.shape[1:3]:
        if is_shared:
            spans.append(resizing.Span(pick(rng, 0.0, -1.0), side + 2.0))
            continue
        length = rng.integers(1, side + 1, len(x))
        start, is_sound = spoil(rng.integers(0, side - length + 1))
        spans.append(resizing.Span(start, tensor(length.astype("float32"))))
        sound &= is_sound
    options = {
        "interpolation": pick(rng, *resizing.INTERPOLATIONS[1:]),
        "antialias": pick(rng, True, False),
        **fill(rng),
    }
    return lambda: resizing.resize(x, tuple(spans), out, **options), sound


def colors(rng, spoil):
    x = images(rng, channels=(1, 2, 3, 3, 3, 3, 4, 7))
    batch, run, sound = len(x), [], np.ones(len(x), bool)
    smooth = [codes.BRIGHTNESS, codes.CONTRAST, codes.INVERT]
    smooth += range(codes.SATURATION, codes.DESATURATE + 1) if x.shape[3] == 3 else []
    # These jump, so they come first, where both paths see the same values.
    jumps = codes.POSTERIZE, codes.SOLARIZE, codes.AUTO_CONTRAST
    for kind in [pick(rng, *jumps, *smooth), *(pick(rng, *smooth) for _ in range(rng.integers(4)))]:
        amounts = rng.integers(1, 9, batch) if kind == codes.POSTERIZE else rng.random(batch) / 2
        first, is_sound = spoil(amounts)
        second = tensor(rng.uniform(0.2, 0.7, batch).astype("float32"))
        run.append(([color.Adjustment(kind, (0, 255), first, second)], coins(rng, batch)))
        sound &= is_sound
    return lambda: color.adjust(x, run), sound


CASES = {case.__name__: case for case in (blur, warp, masks, resize, colors)}


def compare(name, seed):
    spoil = functools.partial(spoiled, np.random.default_rng([seed, 1]))
    compute, sound = CASES[name](np.random.default_rng(seed), spoil)
    with mock.patch.object(calling, "run", wraps=calling.run) as run:
        found = numpy(compute())
    assert run.called, (name, seed)
    compute, _ = CASES[name](np.random.default_rng(seed), lambda x: (tensor(np.float32(x)), True))
    with portable():  # whose gathers may refuse a NaN
        expected = numpy(compute())
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), (name, seed)
    # A position near 300 has a rounding error of 3e-5 pixels, and neighbours differ by up to 255.
    bound = {"masks": 0, "warp": 0.03}.get(name, 0.005)
    found, expected = (x[sound].astype(float) for x in (found, expected))
    np.testing.assert_allclose(found, expected, rtol=0, atol=bound, err_msg=f"{name}, {seed}")
