"""What each variant gives on torch, where the other tests hold it to SciPy, Pillow and Keras.

On TensorFlow and JAX that takes a process of its own. Its results are kept for the whole run.
"""

import functools
import hashlib
import os
import pickle
import sys
from pathlib import Path

import keras
import numpy as np

import keras_gpu_sources as kgs
from tests import processes
from tests.layers.helpers import VARIANTS, numpy


def calls(data):
    """The inputs of three calls. In the last, most samples hold what arithmetic would change."""
    spoiled = keras.tree.map_structure(np.copy, data)
    most = np.arange(len(data["images"])) % 4 != 3
    images = spoiled["images"]
    images[most] = images[most] / np.float32(0.7) - 50
    images[most, ..., 4, 5, :] = np.nan
    images[most, ..., 3, 7, 0], images[most, ..., 6, 4, -1] = np.inf, -0.0
    if "bounding_boxes" in data:
        spoiled["bounding_boxes"]["boxes"][most] = [[-3.3, 1.1, 40.7, 5.9], [np.nan, 7, 2, np.inf]]
    if "keypoints" in data:
        spoiled["keypoints"][most, ..., :2] = -0.0, np.inf
    return data, data, spoiled


@functools.cache
def on_torch():
    """For each variant, the results of its `calls`."""
    folders = Path(kgs.__file__).parent, Path(__file__).parents[1]
    code = [path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py"))]
    digest = hashlib.sha256(b"".join([sys.prefix.encode(), *code])).hexdigest()
    path = Path(os.environ["KGS_TEST_CACHE"], f"layers-on-torch-{digest}.pickle")
    if not path.exists():
        processes.run("-m", __name__, path, KERAS_BACKEND="torch")
    return pickle.loads(path.read_bytes())


def main(path):
    results = {}
    for name, build in VARIANTS.items():
        layer, data = build()
        results[name] = [numpy(layer(x, training=True)) for x in calls(data)]
    unfinished = Path(f"{path}.{os.getpid()}")  # another worker may be writing it too
    unfinished.write_bytes(pickle.dumps(results))
    unfinished.replace(path)


if __name__ == "__main__":
    main(sys.argv[1])
