# %% [markdown]
# # Segmentation with `Augmented`
#
# A layer inside a model never sees `y`, so it cannot turn a mask along with its image.
# `kgs.Augmented` can: it augments both inside the training step. Here a CUDA kernel draws the
# images and the masks too, so on a GPU no pixel ever visits the host. With no GPU the same kernel
# is compiled for the CPU.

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
import keras
import matplotlib.pyplot as plt
import numpy as np
from numba import cuda

import keras_gpu_sources as kgs

device = kgs.DeviceSource(lambda batch: None, batch_size=1, seed=0).device
print(f"Device: {device}, with Keras {keras.__version__} on {backend}.")
if device == "cpu" and "google.colab" in sys.modules:
    print("For a GPU, choose Runtime > Change runtime type, and run all again.")

SMALL = os.environ.get("KGS_EXAMPLE_SIZE") == "small"
NUM_BATCHES, EPOCHS = (10, 2) if SMALL else (200, 4)
SIZE, CLASSES = 48, ["background", "disc", "square", "ring"]
keras.utils.set_random_seed(0)

# %% [markdown]
# ## A kernel that draws
#
# One thread paints one image: a disc, a square and a ring, each in a colour of its own, on a noisy
# ground. Colour says nothing about the class, so the network has to look at the outline. The
# squares are always upright. Only the augmentation will show the network a turned one.


# %%
@cuda.jit
def draw(images, masks, key):
    i = cuda.grid(1)
    if i >= images.shape[0]:
        return
    for y in range(SIZE):
        for x in range(SIZE):
            masks[i, y, x] = 0
            grain = kgs.random.uniform4(key, i, 0, y * SIZE + x)
            for channel in range(3):
                images[i, y, x, channel] = 60 * grain[channel]

    first = int(4 * kgs.random.uniform(key, i, 0))
    for shape in range(1, 4):
        # Each shape gets a quarter of the image.
        quarter = (first + shape) % 4
        place = kgs.random.uniform4(key, i, shape)
        color = kgs.random.uniform4(key, i, 3 + shape)
        centre_x = 9 + 24 * (quarter % 2) + 6 * place[0]
        centre_y = 9 + 24 * (quarter // 2) + 6 * place[1]
        radius = 6 + 3 * place[2]
        for y in range(SIZE):
            for x in range(SIZE):
                across, down = (x - centre_x) / radius, (y - centre_y) / radius
                squared = across * across + down * down
                if shape == 2:
                    inside = max(abs(across), abs(down)) < 0.85
                else:
                    inside = squared < 1 and (shape == 1 or squared > 0.25)
                if inside:
                    masks[i, y, x] = shape
                    for channel in range(3):
                        images[i, y, x, channel] += 70 + 125 * color[channel]


def scenes(batch):
    images = batch.empty((batch.size, SIZE, SIZE, 3))
    masks = batch.empty((batch.size, SIZE, SIZE), "uint8")
    batch.launch(draw, images, masks, batch.new_key())
    return images, masks


training = kgs.DeviceSource(scenes, batch_size=16, num_batches=NUM_BATCHES, seed=0)
validation = kgs.DeviceSource(scenes, batch_size=16, num_batches=2 if SMALL else 16, seed=1)

# %% [markdown]
# ## The augmentation
#
# The pipeline merges the three geometric layers into one resample. The masks follow by nearest
# neighbour, and the colour jitter leaves them alone. Always look before you train.

# %%
fill = {"fill_mode": "constant", "fill_value": 30}
augment = kgs.layers.Pipeline(
    [
        kgs.layers.RandomFlip(),
        kgs.layers.RandomRotation(0.5, p=0.7, **fill),
        kgs.layers.RandomZoom(0.1, **fill),
        kgs.layers.RandomColorJitter(brightness_factor=0.1, contrast_factor=0.2, hue_factor=0.5),
    ]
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
    keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(1e-2, NUM_BATCHES * EPOCHS)),
    keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    metrics=[keras.metrics.MeanIoU(len(CLASSES), sparse_y_pred=False, name="iou")],
)
history = trainer.fit(training, epochs=EPOCHS, validation_data=validation, verbose=2).history
print(f"Mean IoU on validation: {history['val_iou'][-1]:.3f}")

# %% [markdown]
# ## The result
#
# `trainer.model` is the plain network, the one to save and serve. These scenes are turned, which
# the kernel never draws. The lower row has the predicted masks.

# %%
x, y = validation[0]
turned = kgs.layers.RandomRotation((0.1, 0.1), **fill)({"images": x, "segmentation_masks": y})
predicted = keras.ops.argmax(trainer.model(turned["images"]), axis=-1)

_, axes = plt.subplots(2, 6, figsize=(11, 3.8), layout="constrained")
for i, (above, below) in enumerate(axes.T):
    above.imshow(np.clip(keras.ops.convert_to_numpy(turned["images"][i]) / 255, 0, 1))
    below.imshow(keras.ops.convert_to_numpy(predicted[i]), cmap="tab10", vmin=0, vmax=10)
plt.setp(axes, xticks=[], yticks=[])
plt.show()
