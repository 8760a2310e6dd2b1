"""A physics-informed network that gets new collocation points at every step.

It solves u''(x) = -(2 pi)^2 sin(2 pi x) on [0, 1] with u(0) = 0 and u(1) = 1, whose solution is
sin(2 pi x) + x. `fit` trains on the two boundary values. The equation is a second loss, at points
that are neither inputs nor targets, so they live in a variable that `FillVariables` refills.
"""

import os

import keras
import numpy as np
from keras import ops

import keras_gpu_sources as kgs

STEPS, EPOCHS = (300, 2) if os.environ.get("KGS_EXAMPLE_SIZE") == "small" else (1000, 4)
POINTS, SPACING, WAVE = 128, 0.01, 2 * np.pi
keras.utils.set_random_seed(0)


class Solver(keras.Model):
    def __init__(self):
        super().__init__()
        hidden = [keras.layers.Dense(32, activation="tanh") for _ in range(2)]
        self.u = keras.Sequential(
            [keras.Input((1,)), keras.layers.Rescaling(6, -3), *hidden, keras.layers.Dense(1)]
        )
        self.points = self.add_weight((POINTS, 1), "zeros", trainable=False, name="points")

    def call(self, x):
        # A finite difference reads the same on every backend.
        left, middle, right = (self.u(self.points + shift) for shift in (-SPACING, 0, SPACING))
        curvature = (left - 2 * middle + right) / SPACING**2
        self.add_loss(ops.mean(ops.square(curvature / WAVE**2 + ops.sin(WAVE * self.points))))
        return self.u(x)


model = Solver()
model.compile(
    keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(1e-2, STEPS * EPOCHS)), "mse"
)

ends = np.float32([[0], [1]])
boundary = kgs.ArraySource((ends, ends), batch_size=2, shuffle=False, prefetch=0)
collocation = kgs.DeviceSource(lambda batch: batch.uniform((batch.size, 1)), batch_size=POINTS)
refill = kgs.callbacks.FillVariables(collocation, model.points)
model.fit(boundary, steps_per_epoch=STEPS, epochs=EPOCHS, callbacks=[refill], verbose=2)

x = np.linspace(0, 1, 201, dtype="float32")[:, None]
error = np.abs(model.u.predict(x, verbose=0) - (np.sin(WAVE * x) + x)).max()
print(f"Largest error against the exact solution: {error:.4f}")
