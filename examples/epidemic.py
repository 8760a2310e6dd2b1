"""Infers the rates of a stochastic epidemic from its daily cases, and checks the posterior.

A kernel draws an infection rate and a recovery rate from the prior, and simulates an SIR epidemic
with binomial draws. A network learns the posterior of the two rates given the reported cases. A
simulation costs more than a training step, so a replay buffer uses each one several times.

A posterior is right only if its intervals hold the truth as often as they claim. So the script ends
by counting that on new simulations, and fails if the network is too sure or too unsure.
"""

import math
import os

import keras
import numpy as np
from keras import ops
from numba import cuda

import keras_gpu_sources as kgs

STEPS, EPOCHS = (500, 3) if os.environ.get("KGS_EXAMPLE_SIZE") == "small" else (1000, 8)
PEOPLE, FIRST_CASES, REPORTED = 100_000, 20, 0.1
DAYS, TICKS_A_DAY = 64, 8
# The logarithm of each rate a day is normal, with these medians and this deviation.
INFECTION, RECOVERY, SPREAD = 0.4, 0.125, 0.3
keras.utils.set_random_seed(0)


@cuda.jit(cache=True)
def outbreak(cases, scores, key):
    """One thread runs one epidemic. `scores` are its two rates, in deviations of the prior."""
    row = cuda.grid(1)
    if row >= cases.shape[0]:
        return
    infection = INFECTION * math.exp(SPREAD * scores[row, 0]) / TICKS_A_DAY
    recovery = RECOVERY * math.exp(SPREAD * scores[row, 1]) / TICKS_A_DAY
    recovers = -math.expm1(-recovery)
    susceptible, infected = PEOPLE - FIRST_CASES, FIRST_CASES
    for day in range(DAYS):
        today = 0
        for tick in range(day * TICKS_A_DAY, (day + 1) * TICKS_A_DAY):
            falls_ill = -math.expm1(-infection * infected / PEOPLE)
            ill = kgs.random.binomial(key, row, 3 * tick, susceptible, falls_ill)
            well = kgs.random.binomial(key, row, 3 * tick + 1, infected, recovers)
            susceptible, infected, today = susceptible - ill, infected + ill - well, today + ill
        reported = kgs.random.binomial(key, row, 3 * tick + 2, today, REPORTED)
        cases[row, day] = math.log1p(reported)


def simulate(batch):
    scores, cases = batch.normal((batch.size, 2)), batch.empty((batch.size, DAYS))
    batch.launch(outbreak, cases, scores, batch.new_key())
    return cases, scores


def whitened(scores, posterior):
    """The truth in deviations of a normal posterior: two means, two log scales and a slope."""
    first, second = ops.unstack(scores - posterior[:, :2], axis=1)
    residuals = ops.stack([first, second - posterior[:, 4] * first], axis=1)
    return residuals * ops.exp(-posterior[:, 2:4])


def negative_log_density(scores, posterior):
    return ops.sum(0.5 * ops.square(whitened(scores, posterior)) + posterior[:, 2:4], axis=1)


hidden = [keras.layers.Dense(128, activation="silu") for _ in range(3)]
model = keras.Sequential(
    [keras.Input((DAYS,)), keras.layers.Rescaling(0.5, -1.5), *hidden, keras.layers.Dense(5)]
)
rate = keras.optimizers.schedules.CosineDecay(2e-3, STEPS * EPOCHS)
model.compile(keras.optimizers.Adam(rate, clipnorm=1.0), negative_log_density)

simulator = kgs.DeviceSource(simulate, batch_size=256, seed=1)
training = kgs.ReplaySource(simulator, capacity=16_384, reuse=8, num_batches=STEPS)
unseen = kgs.DeviceSource(simulate, batch_size=256, num_batches=16, seed=2).cache()
stats = kgs.callbacks.SourceStats(training)
model.fit(training, validation_data=unseen, epochs=EPOCHS, callbacks=[stats], verbose=2)

posterior = model.predict(unseen, verbose=0)
truth = np.concatenate([ops.convert_to_numpy(scores) for _, scores in unseen])
errors = SPREAD * np.sqrt(np.mean(np.square(truth - posterior[:, :2]), axis=0))
print(f"The prior's spread is {SPREAD:.0%}. The posterior mean's error is", end=" ")
print(f"{errors[0]:.1%} for the infection rate, and {errors[1]:.1%} for the recovery rate.")

# Under a right posterior this is chi-squared with two degrees of freedom.
distance = np.sum(np.square(ops.convert_to_numpy(whitened(truth, posterior))), axis=1)
for level in (0.5, 0.8, 0.95):
    coverage = np.mean(distance < -2 * math.log(1 - level))
    print(f"The {level:.0%} region holds the truth in {coverage:.1%} of {len(truth)} epidemics.")
    if abs(coverage - level) > 0.05:
        raise SystemExit("This posterior is not calibrated.")
