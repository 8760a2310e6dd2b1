# %% [markdown]
# # Gaussian blur: from `ds.map` into the model
#
# A blur in `tf.data`'s map stage runs on the CPU, one image at a time, and can cost more than the
# model that it feeds. As a layer it runs where the model does, on the whole batch, as part of
# the step. This notebook makes that move and times it. It uses `tf.data`, so it runs Keras on
# TensorFlow.

# %%
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

PACKAGE = ""  # a git URL or a path. If empty: a clone or a wheel nearby, or in Colab an upload
NEEDS = {"matplotlib": "matplotlib", "scipy": "scipy", "skimage": "scikit-image"}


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


backend = os.environ["KERAS_BACKEND"] = "tensorflow"
# Only what is missing, so that pip upgrades nothing which is there and will do.
wanted = [name for module, name in {**NEEDS, backend: backend}.items() if lacks(module)]
if lacks("keras_gpu_sources"):
    wanted.append(PACKAGE or find_package())
if wanted:
    subprocess.check_call([sys.executable, "-m", "pip", "install", "--quiet", *wanted])
    importlib.invalidate_caches()

# %%
import time

import keras
import matplotlib.pyplot as plt
import numpy as np
import skimage.data
import tensorflow as tf
from scipy import ndimage

import keras_gpu_sources as kgs

device = kgs.DeviceSource(lambda batch: None, batch_size=1, seed=0).device
print(f"Device: {device}, with Keras {keras.__version__} on {backend}.")
if device == "cpu" and "google.colab" in sys.modules:
    print("For a GPU, choose Runtime > Change runtime type, and run all again.")

SMALL = os.environ.get("KGS_EXAMPLE_SIZE") == "small"
SIZE, BATCH, STEPS = (64, 8, 2) if SMALL else (224, 32, 12)
TAPS, SIGMA = 23, (0.1, 3.5)
keras.utils.set_random_seed(0)

# %% [markdown]
# ## The photographs
#
# These four come with scikit-image: the astronaut Eileen Collins (NASA, public domain), a cat
# (Stefan van der Walt, CC0), a cup of coffee (Rachel Michetti, CC0) and a rocket (SpaceX, public
# domain). The layer gives each image a sigma of its own. Its first argument is Keras's `factor`,
# the chance of a blur, and `(1, 1)` means always.

# %%
names = ["astronaut", "chelsea", "coffee", "rocket"]
resize = keras.layers.Resizing(SIZE, SIZE, crop_to_aspect_ratio=True, antialias=True)
photos = np.stack([resize(np.float32(getattr(skimage.data, name)())) for name in names]).clip(
    0, 255
)

kgs.preview(photos, kgs.layers.RandomGaussianBlur((1, 1), TAPS, SIGMA))
plt.show()

# %% [markdown]
# ## The borders
#
# A convolution with `padding="SAME"` takes everything outside the image to be black, so the edges
# go dark, and a model can learn to read the amount of blur from them. The layer reflects the
# image, as SciPy does.


# %%
def blur_by_conv2d(image, sigma):
    distance = tf.range(TAPS, dtype="float32") - TAPS // 2
    taps = tf.tile(tf.nn.softmax(-0.5 * (distance / sigma) ** 2)[:, None, None, None], (1, 1, 3, 1))
    image = tf.nn.depthwise_conv2d(image[None], taps, (1, 1, 1, 1), "SAME")
    return tf.nn.depthwise_conv2d(image, tf.transpose(taps, (1, 0, 2, 3)), (1, 1, 1, 1), "SAME")[0]


exact = ndimage.gaussian_filter(photos[1], 3.5, radius=TAPS // 2, axes=(0, 1))
blurs = {
    "conv2d": blur_by_conv2d(photos[1], 3.5).numpy(),
    "kgs": kgs.ops.gaussian_blur(photos[1], 3.5, TAPS).numpy(),
}
_, axes = plt.subplots(1, 2, figsize=(7, 3.8), layout="constrained")
for ax, (name, image) in zip(axes, blurs.items(), strict=True):
    ax.imshow(image.clip(0, 255) / 255)
    ax.set(
        title=f"{name}: up to {np.abs(image - exact).max():.4f} from SciPy", xticks=[], yticks=[]
    )
plt.show()

# %% [markdown]
# ## Three ways to train
#
# The same small network, with no blur, with the blur in `map`, and with the blur as its first
# layer. Each gets one epoch to compile, and the best of three more is timed.


# %%
def build(*front):
    model = keras.Sequential(
        [
            keras.Input((SIZE, SIZE, 3)),
            *front,
            keras.layers.Rescaling(1 / 255),
            *(
                keras.layers.Conv2D(width, 3, strides=2, activation="relu")
                for width in (16, 32, 64)
            ),
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.Dense(len(names), activation="softmax"),
        ]
    )
    # On a GPU, Keras turns XLA on by itself, and the layer leaves it on.
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def milliseconds_a_step(model, samples):
    batches = samples.batch(BATCH).prefetch(tf.data.AUTOTUNE)
    times = []
    for _ in range(2 if SMALL else 4):
        start = time.perf_counter()
        model.fit(batches, shuffle=False, verbose=0)
        times.append(time.perf_counter() - start)
    return 1e3 * min(times[1:]) / STEPS


samples = tf.data.Dataset.from_tensor_slices((photos, np.arange(len(names))))
samples = samples.repeat(BATCH * STEPS // len(names))
mapped = samples.map(
    lambda image, label: (blur_by_conv2d(image, tf.random.uniform((), *SIGMA)), label),
    num_parallel_calls=tf.data.AUTOTUNE,
)
model = build(kgs.layers.RandomGaussianBlur((1, 1), TAPS, SIGMA))

timings = {
    "no blur": milliseconds_a_step(build(), samples),
    "blur in ds.map": milliseconds_a_step(build(), mapped),
    "blur in the model": milliseconds_a_step(model, samples),
}
print(f"Milliseconds a step on {device}:", {name: round(t, 1) for name, t in timings.items()})
plt.figure(figsize=(7, 2), layout="constrained")
plt.bar_label(plt.barh(list(timings), list(timings.values())), fmt="%.1f", padding=3)
plt.xlabel(f"milliseconds a training step on {device}")
plt.margins(x=0.1)
plt.gca().invert_yaxis()
plt.show()

# %% [markdown]
# ## Nothing to take out afterwards
#
# The layer acts in `fit` only. `predict`, a plain call and an export see sharp images, so the
# trained model is served as it is.

# %%
without_blur = keras.Sequential(model.layers[1:])
print("Same predictions without the layer:", np.allclose(model(photos), without_blur(photos)))
