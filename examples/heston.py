# %% [markdown]
# # Training on a CUDA kernel: a Heston pricer
#
# A network learns the price of a call option under Heston's model. It never sees a price: each
# label is the noisy average payoff of a few simulated paths. Least squares finds the mean of its
# labels, and that mean is the price.
#
# The paths come from a Numba CUDA kernel, which writes each batch straight into device memory.
# With no GPU, the same kernel is compiled for the CPU.

# %%
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

PACKAGE = ""  # a git URL or a path. If empty: a clone or a wheel nearby, or in Colab an upload
NEEDS = {"matplotlib": "matplotlib"}


def lacks(module):
    found = importlib.util.find_spec(module)
    return found is None or found.origin is None  # a mere folder of that name will not do


def find_package():
    here = Path(globals().get("__file__", "notebook")).resolve().parent
    for folder in (here, here.parent, *sorted(here.glob("*/"))):
        if os.path.exists(folder / "pyproject.toml") and any(folder.glob("keras_gpu_sources/*.py")):
            return str(folder)
        if wheels := list(folder.glob("keras_gpu_sources-*.whl")):
            return str(max(wheels, key=os.path.getmtime))
    if "google.colab" in sys.modules:
        from google.colab import files

        print("Upload the package: its wheel, or a zip of its repository.")
        for name in files.upload():
            return str(Path(name).resolve())
    raise RuntimeError("Put a clone or a wheel of the package beside this file, or set PACKAGE.")


installed = [name for name in ("tensorflow", "jax", "torch") if not lacks(name)]
backend = os.environ.setdefault("KERAS_BACKEND", [*installed, "tensorflow"][0])
# Only what is missing, so that pip upgrades nothing which is there and will do.
wanted = [name for module, name in {**NEEDS, backend: backend}.items() if lacks(module)]
if lacks("keras_gpu_sources"):
    wanted.append(PACKAGE or find_package())
if wanted:
    subprocess.check_call([sys.executable, "-m", "pip", "install", "--quiet", *wanted])
    importlib.invalidate_caches()

# %%
import math
import time

import keras
import matplotlib.pyplot as plt
import numpy as np
from numba import cuda, float32

import keras_gpu_sources as kgs

device = kgs.DeviceSource(lambda batch: None, batch_size=1, seed=0).device
print(f"Device: {device}, with Keras {keras.__version__} on {backend}.")
if device == "cpu" and "google.colab" in sys.modules:
    print("For a GPU, choose Runtime > Change runtime type, and run all again.")

SMALL = os.environ.get("KGS_EXAMPLE_SIZE") == "small"
keras.utils.set_random_seed(0)

# %% [markdown]
# ## The kernel
#
# One thread makes one row: it draws a contract and a market, then averages the payoff over a few
# paths. `kgs.random` has no state to carry. A number is fixed by its key, its row and its place
# in the row, so a GPU and a CPU draw the same ones.

# %%
SPOT, RATE, DIVIDEND, KAPPA = 100.0, 0.01, 0.02, 4.0
PATHS, TIME_STEPS = 4, 64

# The network's inputs:  strike, years, v0, theta, vol of vol, rho
LOW = np.float32([60.0, 0.5, 0.01, 0.15, 0.5, -0.8])
HIGH = np.float32([140.0, 1.5, 0.10, 0.35, 1.5, -0.2])


@cuda.jit(device=True)
def advance(log_price, variance, z1, z2, dt, theta, xi, rho):
    """One Euler step. Where the variance has gone negative, it counts as zero."""
    v = max(variance, float32(0))
    shock = math.sqrt(v * dt)
    mixed = rho * z1 + math.sqrt(float32(1) - rho * rho) * z2
    log_price += (float32(RATE - DIVIDEND) - float32(0.5) * v) * dt + shock * z1
    variance += float32(KAPPA) * (theta - v) * dt + xi * shock * mixed
    return log_price, variance


@cuda.jit
def heston_payoffs(x, y, low, high, market_key, path_key):
    i = cuda.grid(1)
    if i >= x.shape[0]:
        return
    for j in range(x.shape[1]):
        x[i, j] = low[j] + (high[j] - low[j]) * kgs.random.uniform(market_key, i, j)
    strike, years, v0, theta, xi, rho = x[i, 0], x[i, 1], x[i, 2], x[i, 3], x[i, 4], x[i, 5]
    dt = years / float32(TIME_STEPS)
    total = float32(0)
    for path in range(PATHS):
        log_price, variance = float32(0), v0
        for draw in range(TIME_STEPS // 2):
            z = kgs.random.normal4(path_key, i, draw, path)
            log_price, variance = advance(log_price, variance, z[0], z[1], dt, theta, xi, rho)
            log_price, variance = advance(log_price, variance, z[2], z[3], dt, theta, xi, rho)
        total += max(float32(SPOT) * math.exp(log_price) - strike, float32(0))
    y[i, 0] = math.exp(float32(-RATE) * years) * total / float32(PATHS)


# %% [markdown]
# ## The source
#
# The routine asks `batch` for device memory, launches the kernel, and returns the arrays.
# `kgs.check` looks for unwritten cells, NaN and the like before any time goes into training.


# %%
def simulate(batch):
    x = batch.empty((batch.size, 6))
    y = batch.empty((batch.size, 1))
    low, high = batch.resident(LOW), batch.resident(HIGH)
    batch.launch(heston_payoffs, x, y, low, high, batch.new_key(), batch.new_key())
    return x, y


BATCH_SIZE, NUM_BATCHES, EPOCHS = (512, 200, 2) if SMALL else (1024, 1000, 14)
source = kgs.DeviceSource(simulate, batch_size=BATCH_SIZE, num_batches=NUM_BATCHES)
print(kgs.check(source))

# %% [markdown]
# ## Training
#
# This is a stock Keras model and a stock `fit`. No row is ever seen twice, so there is nothing to
# overfit. The loss stays high because it is mostly the noise in the labels.


# %%
def make_model(**options):
    model = keras.Sequential(
        [
            keras.Input((6,)),
            keras.layers.Normalization(mean=(LOW + HIGH) / 2, variance=(HIGH - LOW) ** 2 / 12),
            keras.layers.Dense(64, activation="silu"),
            keras.layers.Dense(64, activation="silu"),
            keras.layers.Dense(1),
            keras.layers.Rescaling(20.0),
        ]
    )
    rate = keras.optimizers.schedules.CosineDecay(1e-2, NUM_BATCHES * EPOCHS)
    model.compile(keras.optimizers.Adam(rate), "mse", **options)
    return model


model = make_model()
history = model.fit(source, epochs=EPOCHS, callbacks=[kgs.callbacks.SourceStats(source)], verbose=2)

# %% [markdown]
# ## Against published prices
#
# Alan Lewis published these prices for one year, v0 0.04, theta 0.25, vol of vol 1 and rho -0.5.

# %%
PUBLISHED = {80: 26.774758744, 100: 16.070154917, 120: 9.024913483}


def prices(strikes):
    contracts = np.float32([[strike, 1.0, 0.04, 0.25, 1.0, -0.5] for strike in strikes])
    return model.predict(contracts, verbose=0)[:, 0]


errors = prices(PUBLISHED) / list(PUBLISHED.values()) - 1
print("strike  published  network   error")
for (strike, published), error in zip(PUBLISHED.items(), errors, strict=True):
    print(f"{strike:6}  {published:9.3f}  {published * (1 + error):7.3f}  {error:+6.2%}")

strikes = np.linspace(65, 135, 71)
plt.plot(strikes, prices(strikes), label="network")
plt.plot(list(PUBLISHED), list(PUBLISHED.values()), "o", label="published")
plt.xlabel("strike")
plt.ylabel("price of the call")
plt.legend()
plt.show()

# %% [markdown]
# ## Three ways to feed it
#
# Without a source, the way to feed Keras is a `PyDataset` that copies each batch to the host, from
# where Keras copies it back. A source keeps the batch on the device, but Python still starts each
# step. With `compiled=True` the same routine is traced into the model's compiled step, and one call
# runs `steps_per_execution` steps. The batches are the same in all three.
#
# The last way gains most where a step is short, so small batches are timed too. On a machine with
# no GPU there is no bus to cross, and the kernel shares its cores with the model. torch has no
# compiled loop to enter, so there `compiled=True` gains nothing.


# %%
STEPS = 100 if SMALL else 500


class ThroughTheHost(keras.utils.PyDataset):
    num_batches = STEPS

    def __init__(self, source):
        super().__init__(workers=2)  # so that it works ahead, as a source does
        self.source = source

    def __getitem__(self, index):
        return tuple(np.array(keras.ops.convert_to_numpy(part)) for part in self.source.at(index))


def steps_per_second(data, **options):
    model = make_model(**options)
    model.fit(data, shuffle=False, verbose=0)  # compiles the step
    began = time.perf_counter()
    model.fit(data, shuffle=False, verbose=0)
    return STEPS / (time.perf_counter() - began)


XLA = {} if backend == "torch" else {"jit_compile": True}
LOOP = {} if backend == "torch" else {"steps_per_execution": 100}
rates = {}
for rows in (32,) if SMALL else (32, BATCH_SIZE):
    ordinary = kgs.DeviceSource(simulate, batch_size=rows, num_batches=STEPS)
    compiled = kgs.DeviceSource(simulate, batch_size=rows, num_batches=STEPS, compiled=True)
    rates[f"{rows} rows, through the host"] = steps_per_second(ThroughTheHost(ordinary), **XLA)
    rates[f"{rows} rows, source"] = steps_per_second(ordinary, **XLA)
    rates[f"{rows} rows, compiled source"] = steps_per_second(compiled, **XLA, **LOOP)
for name, rate in rates.items():
    print(f"{name}: {rate:.0f} steps a second on {source.device}")

plt.barh(list(rates), list(rates.values()))
plt.gca().invert_yaxis()
plt.xlabel(f"steps a second on {source.device}")
plt.tight_layout()
plt.show()
