"""One of two processes that train together over the loopback interface.

Arguments: this process's rank, and two free ports.
"""

import contextlib
import json
import os
import sys

import keras
import numpy as np
import pytest

import keras_gpu_sources as kgs
from keras_gpu_sources.kernels.launch import launch
from keras_gpu_sources.kernels.random.keys import make_key
from keras_gpu_sources.sources.source import reader_of
from tests.distribution import cases
from tests.sources.helpers import BACKEND, assert_trained_on, linear, regression, rows_of

rank, addresses = int(sys.argv[1]), [f"127.0.0.1:{port}" for port in sys.argv[2:]]
local_replicas, scope = 1, contextlib.nullcontext

if BACKEND == "jax":
    import jax

    local_replicas = 2
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", local_replicas)
    jax.distributed.initialize(
        addresses[0],
        num_processes=2,
        process_id=rank,
        cluster_detection_method="deactivate",
        coordinator_bind_address=addresses[0],
    )
    keras.distribution.set_distribution(keras.distribution.DataParallel())
elif BACKEND == "tensorflow":
    import tensorflow as tf

    os.environ["TF_CONFIG"] = json.dumps(
        {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": rank}}
    )
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    scope = strategy.scope
else:
    import torch

    torch.distributed.init_process_group("gloo", f"tcp://{addresses[0]}", world_size=2, rank=rank)

shares = set()


def routine(batch):
    shares.add((batch.offset, batch.size))
    return regression(batch)


with scope():
    model = linear()
if BACKEND == "tensorflow":
    # Keras cannot reduce a step's scalar logs across workers, whatever the data come from.
    train_step = model.train_step
    model.train_step = lambda data: train_step(data) and {}
model.fit(kgs.DeviceSource(routine, batch_size=8, num_batches=3), epochs=2, verbose=0)
assert_trained_on(model, [rows_of(step)[:2] for step in range(6)])
size = 4 // local_replicas
assert shares == {(offset, size) for offset in range(4 * rank, 4 * rank + 4, size)}, shares

options = {"batch_size": 8, "num_batches": 3, "seed": 1}
model.fit(kgs.DeviceSource(cases.table_rows, compiled=True, **options), verbose=0)
batches = [rows_of(step)[:2] for step in range(6)]
for step in range(3):
    x, y = np.empty((8, 3), "float32"), np.empty((8, 1), "float32")
    launch(cases.look_up, (x, y, make_key(1, step, 0, 0), cases.TARGETS, 0), rows=8)
    batches.append((x, y))
assert_trained_on(model, batches)

# Each process draws its share from all the rows, and joins it with its share of the other source.
inner = kgs.DeviceSource(regression, batch_size=8, seed=1)
other = kgs.DeviceSource(regression, batch_size=8, seed=2)
mixed = kgs.MixedSource([kgs.ReplaySource(inner, capacity=16, reuse=2), other], num_batches=3)
model.fit(mixed, verbose=0)
reader = reader_of(mixed)
assert_trained_on(model, batches + [reader.make(step)[0].arrays for step in range(3)])

with pytest.raises(ValueError, match="same `seed`"):
    model.fit(kgs.ArraySource(rows_of(0), batch_size=8, shuffle=True), verbose=0)

if BACKEND == "torch":
    torch.distributed.destroy_process_group()
print("trained alike")
