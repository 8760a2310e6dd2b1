"""Wrote the files in this folder, with the package as of commit 7509595. Never run it on another.

    KERAS_BACKEND=tensorflow PYTHONPATH=<that commit> python tests/released/v0_1_0/layers/record.py

It ran on Keras 3.13.2, so that the files open on every Keras that the package supports.
`every_layer.keras` is older: an `Augmented` around a `Pipeline` of all layers, after one call.
"""

import json

import cases
import keras
import numpy as np

keras.utils.set_random_seed(0)
arrays = {}
for name in cases.NAMES:
    arrays |= cases.flat(name, cases.two_calls(name))

for name, build in cases.MODELS.items():
    model = build()
    cases.model_results(model)  # so that the saved seeds and weights are not the first ones
    model.save(cases.FOLDER / f"{name}.keras")
    model.save_weights(cases.FOLDER / f"{name}.weights.h5")
    arrays |= cases.flat(name, cases.model_results(model))

model = keras.saving.load_model(cases.FOLDER / "every_layer.keras")
arrays |= cases.flat("every_layer", cases.member_results(model))
np.savez_compressed(cases.FOLDER / "results.npz", **arrays)

configs = [json.dumps(layer.get_config()) for layer in model.augment.layers]
(cases.FOLDER / "configs.jsonl").write_text("\n".join(configs) + "\n")
