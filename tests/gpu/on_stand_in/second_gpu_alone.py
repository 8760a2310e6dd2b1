"""Trains as one process of several does, whose framework has the second GPU and no other."""

import jax

jax.config.update("jax_cuda_visible_devices", "1")

import keras_gpu_sources as kgs  # noqa: E402
from tests.gpu import regression  # noqa: E402
from tests.stand_in import driver  # noqa: E402

for options in ({}, {"compiled": True}):
    source = regression.source_of(device="cuda:1", **options)
    kgs.check(source)
    regression.dense().fit(source, epochs=2, verbose=0)
regression.dense().fit(regression.source_of("sample", device="cuda:1"), verbose=0)
print("contexts:", [call.device for call in driver.take_log() if call.kind == "context"])
