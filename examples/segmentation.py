# %% [markdown]
# # Segmentation from folders
#
# `kgs.ImageSource` reads images and masks of any size, and cuts the same random window from both.
# `kgs.Augmented` then turns both inside the training step. At the end, a model is exported that
# takes images at their full size.

# %%
import importlib.util
import os
import subprocess
import sys
import tempfile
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
from PIL import Image, ImageDraw

import keras_gpu_sources as kgs

device = kgs.DeviceSource(lambda batch: None, batch_size=1, seed=0).device
print(f"Device: {device}, with Keras {keras.__version__} on {backend}.")
if device == "cpu" and "google.colab" in sys.modules:
    print("For a GPU, choose Runtime > Change runtime type, and run all again.")

SMALL = os.environ.get("KGS_EXAMPLE_SIZE") == "small"
COUNT, EPOCHS = (120, 2) if SMALL else (1000, 12)
SIZE, CLASSES, IGNORED = 64, ["background", "disc", "square", "ring"], 255
keras.utils.set_random_seed(0)

# %% [markdown]
# ## The files
#
# For your own data, point `FOLDER` at a folder with `images` and `masks`, and skip the drawing. A
# mask has its image's name, and holds class ids as grey values or as a palette's indices.
#
# Here each picture has a size of its own, with a disc, a square and a ring. Colour says nothing
# about the class, so the network has to look at the outline.

# %%
FOLDER = Path(tempfile.mkdtemp())
(FOLDER / "images").mkdir()
(FOLDER / "masks").mkdir()
rng = np.random.default_rng(0)
for number in range(COUNT):
    width, height = rng.integers(120, 220, 2)
    mask = Image.new("L", (width, height))
    pen = ImageDraw.Draw(mask)
    for shape, quarter in zip((1, 2, 3), rng.permutation(4), strict=False):
        side = rng.uniform(0.32, 0.46) * min(width, height)
        left = quarter % 2 * width / 2 + rng.uniform(0, width / 2 - side)
        top = quarter // 2 * height / 2 + rng.uniform(0, height / 2 - side)
        draw = pen.rectangle if shape == 2 else pen.ellipse
        inside = None if shape == 3 else shape
        draw((left, top, left + side, top + side), inside, shape, round(side / 4))
    colors = np.vstack([[0, 0, 0], rng.integers(70, 195, (3, 3))])
    pixels = colors[np.asarray(mask)] + rng.integers(0, 60, (height, width, 3))
    Image.fromarray(pixels.astype("uint8")).save(FOLDER / "images" / f"{number}.jpg")
    mask.save(FOLDER / "masks" / f"{number}.png")

# %% [markdown]
# ## The source and the augmentation
#
# `RandomScaledCrop` scales each full-size image, and cuts or pads it to 64 x 64. Validation gets
# the whole image in a letterbox. Padding has the class 255, which the loss ignores. Always look
# before you train.

# %%
training, validation = kgs.ImageSource(
    FOLDER / "images",
    masks=FOLDER / "masks",
    image_size=SIZE,
    batch_size=16,
    crop=kgs.layers.RandomScaledCrop(SIZE, SIZE, scale=(0.8, 1.4), mask_fill_value=IGNORED),
    validation_split=0.1,
    subset="both",
)
augment = kgs.layers.Pipeline(
    [
        kgs.layers.RandomFlip(),
        kgs.layers.RandomRotation(0.5, p=0.5, fill_mode="constant"),
        kgs.layers.RandomColorJitter(brightness_factor=0.1, contrast_factor=0.2, hue_factor=0.5),
    ],
    mask_fill_value=IGNORED,
)
kgs.preview(training, augment)
plt.show()

# %% [markdown]
# ## Training
#
# The network is a small U-Net, a stock Keras model. `Augmented` wraps it, and `targets` says what
# `y` is. The loss and the metric see the augmented masks, and validation is not augmented.


# %%
def block(x, width, strides=1):
    x = keras.layers.Conv2D(width, 3, strides, padding="same", use_bias=False)(x)
    return keras.layers.ReLU()(keras.layers.BatchNormalization(momentum=0.9)(x))


images = keras.Input((SIZE, SIZE, 3))
fine = block(keras.layers.Rescaling(1 / 255)(images), 8)
middle = block(fine, 16, strides=2)
coarse = block(block(block(middle, 32, strides=2), 32), 32)
x = block(keras.layers.Concatenate()([keras.layers.UpSampling2D()(coarse), middle]), 16)
x = keras.layers.Concatenate()([keras.layers.UpSampling2D()(x), fine])
x = keras.layers.Conv2D(16, 1, activation="relu")(x)
model = keras.Model(images, keras.layers.Conv2D(len(CLASSES), 1)(x))

trainer = kgs.Augmented(model, augment, targets="segmentation_masks")
trainer.compile(
    keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(1e-2, len(training) * EPOCHS)),
    keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=IGNORED),
    metrics=[
        keras.metrics.MeanIoU(len(CLASSES), ignore_class=IGNORED, sparse_y_pred=False, name="iou")
    ],
)
history = trainer.fit(training, epochs=EPOCHS, validation_data=validation, verbose=2).history
print(f"Mean IoU on validation: {history['val_iou'][-1]:.3f}")

# %% [markdown]
# ## Serving
#
# `trainer.model` is the plain network. With `validation.resizing()` before it, it takes an image of
# any size, and sees what validation saw. On TensorFlow it is exported as a SavedModel.

# %%
served = keras.Sequential([keras.Input((None, None, 3)), validation.resizing(), trainer.model])
if backend == "tensorflow":
    import tensorflow as tf

    served.export(FOLDER / "served", verbose=False)
    loaded = tf.saved_model.load(FOLDER / "served")
    serve = loaded.serve
else:
    served.save(FOLDER / "served.keras")
    serve = keras.saving.load_model(FOLDER / "served.keras")

pictures = [np.asarray(Image.open(path).convert("RGB")) for path in validation.file_paths[:6]]
scores = [keras.ops.convert_to_numpy(serve(np.float32(x)[None]))[0] for x in pictures]
predicted, in_validation = np.argmax(scores, -1), trainer.predict(validation, verbose=0).argmax(-1)
print(
    f"Served and validation agree on {np.mean(predicted == in_validation[:6]):.1%} of the pixels."
)

_, axes = plt.subplots(2, 6, figsize=(11, 3.8), layout="constrained")
for picture, mask, (above, below) in zip(pictures, predicted, axes.T, strict=True):
    above.imshow(picture)
    below.imshow(mask, cmap="tab10", vmin=0, vmax=10)
plt.setp(axes, xticks=[], yticks=[])
plt.show()
