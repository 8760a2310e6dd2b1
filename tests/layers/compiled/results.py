"""Holds what a graph or an executable gives to what torch gives."""

import keras
import numpy as np

from tests.layers.compiled import reference
from tests.layers.helpers import ALL_RANDOM, CROPS, POLICIES, numpy

BOUND = 0.02  # the manual's for a warp, on a scale of 0 to 255
TARGET_BOUND = 1e-3


def loops_in(name):
    """An elastic warp finds where boxes and keypoints go by iteration, for all samples at once."""
    return 2 if name == "RandomElasticTransform" else 0


def assert_as_on_torch(name, call, data, spoil=True):
    """Two calls show new draws and moved targets, and a third the samples that `p` skips."""
    *inputs, spoiled = reference.calls(data) if spoil else (data, data, None)
    *expected, of_spoiled = reference.on_torch()[name]
    for x, theirs in zip(inputs, expected, strict=True):
        assert_close(name, numpy(call(x)), theirs)
    if not spoil:
        return

    result = numpy(call(spoiled))
    skipped = _unchanged(of_spoiled, spoiled)
    assert _unchanged(result, spoiled)[skipped].all()
    if name in ALL_RANDOM and name not in CROPS:
        assert skipped[np.isnan(spoiled["images"]).reshape(len(skipped), -1).any(axis=1)].any()

    # No sample's NaN reaches one that takes no share of it.
    images = of_spoiled["images"].reshape(len(skipped), -1)
    clean = np.isfinite(images).all(axis=1) & (np.arange(len(images)) % 4 == 3)
    assert_close(name, *({"images": x["images"][clean]} for x in (result, of_spoiled)))


def assert_empty(name, result):
    keras.tree.map_structure(
        lambda x, full: np.testing.assert_equal(tuple(x.shape), (0, *full.shape[1:])),
        result,
        reference.on_torch()[name][0],
    )


def assert_close(name, result, expected):
    keras.tree.assert_same_structure(result, expected)
    pairs = zip(keras.tree.flatten_with_path(result), keras.tree.flatten(expected), strict=True)
    for (path, ours), theirs in pairs:
        assert (ours.shape, ours.dtype.kind) == (theirs.shape, theirs.dtype.kind), path
        bound = BOUND if path[0] in ("images", "pixel_targets") else TARGET_BOUND
        if name in POLICIES and path == ("images",):
            # A compiler may round differently, which can tip a pixel over a threshold.
            assert np.sum(~np.isclose(ours, theirs, rtol=0, atol=bound)) <= 0.01 * ours.size
        else:
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound, err_msg=str(path))


def _unchanged(result, data):
    """The samples that keep every bit of each entry. Some layers make room for more boxes."""
    same = np.full(len(data["images"]), result["images"].shape == data["images"].shape)
    for ours, given in zip(*map(keras.tree.flatten, (result, data)), strict=True):
        ours = ours[tuple(map(slice, given.shape))].astype(given.dtype)
        same &= [a.tobytes() == b.tobytes() for a, b in zip(ours, given, strict=True)]
    return same
