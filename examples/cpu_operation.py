# %% [markdown]
# # A CPU operation that cannot batch
#
# Some data can only be made one sample at a time, on the CPU. Here an adaptive ODE solver swings a
# pendulum, and a network learns to read the length and the damping from the motion. If the model
# waits while the solver runs, and the solver while the model runs, both are idle half the time.
# `SampleSource` runs the solver on several workers while the model trains.

# %%
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

PACKAGE = ""  # a git URL or a path. If empty: a clone or a wheel nearby, or in Colab an upload
NEEDS = {"matplotlib": "matplotlib", "scipy": "scipy"}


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
import keras
import matplotlib.pyplot as plt
import numpy as np
from scipy.integrate import solve_ivp

import keras_gpu_sources as kgs

device = kgs.DeviceSource(lambda batch: None, batch_size=1, seed=0).device
print(f"Device: {device}, with Keras {keras.__version__} on {backend}.")
if device == "cpu" and "google.colab" in sys.modules:
    print("For a GPU, choose Runtime > Change runtime type, and run all again.")

SMALL = os.environ.get("KGS_EXAMPLE_SIZE") == "small"
NUM_BATCHES, EPOCHS = (4, 2) if SMALL else (50, 5)

# %% [markdown]
# ## One sample
#
# The function gets an item, here just the sample's number, and a generator. Take all randomness
# from that generator: then the batches are the same however many workers make them.

# %%
TIMES = np.linspace(0, 6, 96)


def swing(item, rng):
    length, damping, start = rng.uniform([0.5, 0.1, 0.5], [2.0, 1.0, 2.5])

    def motion(t, state):
        angle, speed = state
        return speed, -9.81 / length * np.sin(angle) - damping * speed

    angles = solve_ivp(motion, TIMES[[0, -1]], (start, 0), t_eval=TIMES).y[0]
    measured = angles + rng.normal(0, 0.02, angles.shape)
    return np.float32(measured[:, None]), np.float32([length, damping])


for number in range(3):
    angles, (length, damping) = swing(number, np.random.default_rng(number))
    plt.plot(TIMES, angles, label=f"length {length:.2f}, damping {damping:.2f}")
plt.xlabel("seconds")
plt.ylabel("angle")
plt.legend()
plt.show()

# %% [markdown]
# ## Before and after
#
# With one worker and no prefetching, the model waits while the solver runs, as it does with a plain
# generator. Then the solver gets every core. It is Python code, which holds the interpreter's
# lock, so the workers are processes. For a function that spends its time in NumPy, OpenCV or I/O,
# the default, threads, is enough.
#
# `SourceStats` reports `data_wait`: the share of each epoch that the model spent waiting for data.


# %%
def train(**options):
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((len(TIMES), 1)),
            *(keras.layers.Conv1D(96, 7, strides=s, activation="relu") for s in (1, 1, 2, 2)),
            keras.layers.Flatten(),
            keras.layers.Dense(2),
        ]
    )
    model.compile("adam", "mse")
    source = kgs.SampleSource(swing, batch_size=32, num_batches=NUM_BATCHES, seed=0, **options)
    stats = kgs.callbacks.SourceStats(source)
    return model.fit(source, epochs=EPOCHS, callbacks=[stats], verbose=0).history


runs = {"before": train(workers=1, prefetch=0), "after": train(use_multiprocessing=True)}
for name, history in runs.items():
    print(
        f"{name}: data_wait {history['data_wait'][-1]:.0%}, "
        f"{history['samples_per_second'][-1]:.0f} samples a second, loss {history['loss'][-1]:.4f}"
    )

# %% [markdown]
# The two runs trained on the same batches, so their losses agree. Only the time differs. The first
# epoch includes compiling the model and starting the workers. If `data_wait` stays high, the
# solver needs more cores than this machine has.

# %%
figure, axes = plt.subplots(1, 3, figsize=(11, 3), layout="constrained")
for ax, key in zip(axes, ("data_wait", "samples_per_second", "loss"), strict=True):
    for (name, history), style in zip(runs.items(), ("o-", "x--"), strict=True):
        ax.plot(range(1, EPOCHS + 1), history[key], style, label=name)
    ax.set(title=key, xlabel="epoch", ylim=0, xticks=range(1, EPOCHS + 1))
axes[0].legend()
plt.show()
