"""Wrote the files in this folder, with the package as of commit 768bf08. Never run it on another.

    KERAS_BACKEND=tensorflow PYTHONPATH=<that commit> python tests/released/v0_2_0/layers/record.py

It ran on Keras 3.13.2, so that the files open on every Keras that the package supports.
"""

import zipfile
from pathlib import Path

import cases
import keras
import numpy as np

import keras_gpu_sources as kgs

assert not Path(kgs.__file__).parents[1].samefile(cases.FOLDER.parents[3]), __doc__
assert (kgs.__version__, keras.__version__) == ("0.2.0", "3.13.2"), __doc__

keras.utils.set_random_seed(0)
arrays = {}
for name in cases.NAMES:
    arrays |= cases.flat(name, cases.two_calls(name))

# Each model is used before it is saved, so that its seeds and weights are not the first ones.
for name, (build, x) in cases.MODELS.items():
    model = build()
    if isinstance(model, kgs.Augmented):
        cases.fit(name, model)
    else:
        model(x(), training=True)
    model.save(cases.FOLDER / f"{name}.keras")
    if name in cases.SAVED_WEIGHTS:
        model.save_weights(cases.FOLDER / f"{name}.weights.h5")
    arrays |= cases.flat(name, cases.model_results(name, model))

for name, model, results in [
    ("every_layer", cases.every_layer(), cases.every_result),
    ("defaults", cases.with_defaults(), cases.default_results),
]:
    results(model)
    model.save(cases.FOLDER / f"{name}.keras")
    arrays |= cases.flat(name, results(model))
np.savez_compressed(cases.FOLDER / "results.npz", **arrays)

for path in cases.FOLDER.glob("*.keras"):  # Keras does not compress them, and reads either
    with zipfile.ZipFile(path) as file:
        members = {name: file.read(name) for name in file.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in members.items():
            file.writestr(name, content)
