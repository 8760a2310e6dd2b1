# %% [markdown]
# # A classifier from a folder of images
#
# This is the standard recipe: a resized crop from the full image, a flip, TrivialAugment, MixUp or
# CutMix, and erasing. Worker threads decode and crop, and the rest runs inside the model. The last
# part times it beside the same recipe in `ds.map`, so the notebook runs Keras on TensorFlow.

# %%
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

PACKAGE = ""  # a git URL or a path. If empty: a clone or a wheel nearby, or in Colab an upload
NEEDS = {"matplotlib": "matplotlib", "cv2": "opencv-python-headless", "PIL": "pillow"}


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
import tempfile
import time

import cv2
import keras
import matplotlib.pyplot as plt
import numpy as np
import tensorflow as tf

import keras_gpu_sources as kgs

device = kgs.DeviceSource(lambda batch: None, batch_size=1, seed=0).device
print(f"Device: {device}, with Keras {keras.__version__} on {backend}.")
if device == "cpu" and "google.colab" in sys.modules:
    print("For a GPU, choose Runtime > Change runtime type, and run all again.")

SMALL = os.environ.get("KGS_EXAMPLE_SIZE") == "small"
SIZE, BATCH, EPOCHS, FILES = (32, 8, 1, 10) if SMALL else (64, 32, 10, 400)
keras.utils.set_random_seed(0)

# %% [markdown]
# ## The folder
#
# Set `FOLDER` to your own, with a subfolder for each class. If it is empty, this cell draws
# pictures of three kinds, in random colours.

# %%
FOLDER = ""


def draw(kind, rng):
    image = np.full((375, 500, 3), rng.integers(0, 100, 3), np.uint8)
    for x, y in rng.integers(0, (500, 375), (30, 2)).tolist():
        colour, r = rng.integers(130, 256, 3).tolist(), int(rng.integers(15, 35))
        if kind == "discs":
            cv2.circle(image, (x, y), r, colour, -1)
        elif kind == "dots":
            cv2.circle(image, (x, y), r // 3, colour, -1)
        else:
            dx, dy = rng.integers(-150, 150, 2).tolist()
            cv2.line(image, (x - dx, y - dy), (x + dx, y + dy), colour, 7)
    return image


if not FOLDER:
    drawn, rng = tempfile.TemporaryDirectory(), np.random.default_rng(0)
    FOLDER = drawn.name
    for kind in ("discs", "dots", "lines"):
        Path(FOLDER, kind).mkdir()
        for number in range(FILES):
            cv2.imwrite(f"{FOLDER}/{kind}/{number}.jpg", draw(kind, rng))

# %% [markdown]
# ## The source and the recipe
#
# The crop goes to the source, which draws its window on the full-size image. Validation takes the
# centre, and never shares a file with training.

# %%
training, validation = kgs.ImageSource(
    FOLDER,
    image_size=SIZE,
    batch_size=BATCH,
    label_mode="categorical",
    crop=kgs.layers.RandomResizedCrop(SIZE, SIZE, scale=(0.3, 1.0)),
    validation_split=0.2,
    subset="both",
    seed=0,
)


def recipe():
    return [
        kgs.layers.RandomFlip("horizontal"),
        kgs.layers.TrivialAugment(),
        kgs.layers.RandomChoice([kgs.layers.MixUp(), kgs.layers.CutMix()]),
        kgs.layers.RandomErasing(p=0.25),
    ]


kgs.preview(training, kgs.layers.Pipeline(recipe()), targets="labels")
plt.show()

# %% [markdown]
# ## Training
#
# `Augmented` mixes the labels along with the images. It leaves validation alone, and the trained
# `network` holds no augmentation, so it is served as it is.


# %%
def make_network():
    blocks = [keras.layers.Conv2D(width, 3, strides=2, activation="relu") for width in (16, 32, 64)]
    return keras.Sequential(
        [
            keras.Input((SIZE, SIZE, 3)),
            keras.layers.Rescaling(1 / 127.5, offset=-1),
            *blocks,
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.Dense(len(training.class_names), activation="softmax"),
        ]
    )


def compiled(model):
    model.compile(keras.optimizers.Adam(3e-3), "categorical_crossentropy", metrics=["accuracy"])
    return model


network = make_network()
model = compiled(kgs.Augmented(network, recipe(), targets="labels"))
history = model.fit(training, validation_data=validation, epochs=EPOCHS, verbose=2).history
print(f"Validation accuracy: {history['val_accuracy'][-1]:.3f}")

# %% [markdown]
# ## Beside `ds.map`
#
# The same layers, in the map stage behind Keras's loader. That loader cannot crop from the full
# image, so it resizes first, a little larger than the crop. On a GPU this stage stays on the CPU.
# With no GPU both ways share the same cores, so expect less of a difference.

# %%
crop = kgs.layers.RandomResizedCrop(SIZE, SIZE, scale=(0.3, 1.0))
in_map = kgs.layers.Pipeline([crop, *recipe()])


def augment(images, labels):
    batch = in_map({"images": images, "labels": labels}, training=True)
    return batch["images"], batch["labels"]


loaded = keras.utils.image_dataset_from_directory(
    FOLDER,
    image_size=(SIZE * 8 // 7,) * 2,
    batch_size=BATCH,
    label_mode="categorical",
    validation_split=0.2,
    subset="training",
    seed=0,
)
mapped = loaded.map(augment, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)


def images_a_second(model, data):
    """The best of a few epochs. The first may compile."""
    times = []
    for _ in range(2 if SMALL else 4):
        start = time.perf_counter()
        model.fit(data, shuffle=False, verbose=0)
        times.append(time.perf_counter() - start)
    return len(training.file_paths) / min(times)


rates = {
    "recipe in ds.map": images_a_second(compiled(make_network()), mapped),
    "ImageSource and Augmented": images_a_second(model, training),
}
print(f"Images a second on {device}:", {name: round(rate) for name, rate in rates.items()})
plt.figure(figsize=(7, 1.8), layout="constrained")
plt.bar_label(plt.barh(list(rates), list(rates.values())), fmt="%.0f", padding=3)
plt.xlabel(f"training images a second on {device}")
plt.margins(x=0.1)
plt.gca().invert_yaxis()
plt.show()
