"""A 3-D U-Net that finds an organ and its lesion, in CT-like volumes that a kernel draws.

The lesion is as dark as the tissue around the organ, so only its surroundings tell it apart. The
kernel draws every organ upright. The augmentation turns and bends it, with its mask, inside the
training step, and the test volumes are turned and bent too.
"""

import os

import keras
import numpy as np
from numba import cuda

import keras_gpu_sources as kgs

SMALL = os.environ.get("KGS_EXAMPLE_SIZE") == "small"
STEPS, EPOCHS = (10, 2) if SMALL else (100, 4)
SIDE, BLOCK, BATCH = 32, 24, 4
CLASSES = ["tissue", "organ", "lesion"]
TISSUE, ORGAN, NOISE = 40, 140, 20  # in Hounsfield units
keras.utils.set_random_seed(0)


@cuda.jit
def draw(scans, masks, key):
    """One thread draws one row of voxels."""
    i, z, y = cuda.grid(3)
    if i >= scans.shape[0] or z >= SIDE or y >= SIDE:
        return
    place = kgs.random.uniform4(key, i, 0)
    lesion = kgs.random.uniform4(key, i, 1)
    radius = 8 + 2 * place[3]
    deep, down = z - 13 - 5 * place[0], y - 13 - 5 * place[1]
    for x in range(SIDE):
        across = x - 13 - 5 * place[2]
        label = 0
        if deep**2 + down**2 + (across / 1.3) ** 2 < radius**2:
            away = (deep + 1 - 2 * lesion[0]) ** 2 + (down + 1 - 2 * lesion[1]) ** 2
            away += (across + 3 - 6 * lesion[2]) ** 2
            label = 2 if away < (3.5 + 1.5 * lesion[3]) ** 2 else 1
        grain = NOISE * kgs.random.normal(key, i, 2, (z * SIDE + y) * SIDE + x)
        masks[i, z, y, x] = label
        scans[i, z, y, x, 0] = (ORGAN if label == 1 else TISSUE) + grain


def patients(batch):
    scans = batch.empty((batch.size, SIDE, SIDE, SIDE, 1), "int16")
    masks = batch.empty((batch.size, SIDE, SIDE, SIDE), "uint8")
    blocks = (batch.size, SIDE // 8, SIDE // 8)
    batch.launch(draw, scans, masks, batch.new_key(), grid=blocks, block=(1, 8, 8))
    return scans, masks


def geometry():
    """In a pipeline these four are one resample, of the block's voxels only."""
    return [
        kgs.layers.RandomFlip3D(),
        kgs.layers.RandomAffine3D(rotation=0.25, zoom=0.1),
        kgs.layers.RandomElasticTransform3D(magnitude=1.0, smoothness=5),
        kgs.layers.RandomCrop3D(BLOCK),
    ]


def u_net():
    def block(x, width, strides=1):
        x = keras.layers.Conv3D(width, 3, strides, padding="same", use_bias=False)(x)
        return keras.layers.ReLU()(keras.layers.BatchNormalization(momentum=0.9)(x))

    def join(coarse, fine):
        enlarged = keras.layers.UpSampling3D()(keras.layers.Dense(8)(coarse))
        return keras.layers.Dense(16, "relu")(keras.layers.Concatenate()([enlarged, fine]))

    scans = keras.Input((BLOCK, BLOCK, BLOCK, 1))
    fine = block(keras.layers.Rescaling(1 / 100, -1)(scans), 8)
    middle = block(fine, 8, strides=2)
    coarse = block(block(middle, 16, strides=2), 16)
    x = join(join(coarse, middle), fine)
    return keras.Model(scans, keras.layers.Dense(len(CLASSES))(x))


augment = [*geometry(), kgs.layers.RandomGaussianBlur3D(0.6, p=0.3)]
trainer = kgs.Augmented(u_net(), augment, targets="segmentation_masks")
trainer.compile(
    keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(1e-2, STEPS * EPOCHS)),
    keras.losses.SparseCategoricalCrossentropy(from_logits=True),
)
training = kgs.DeviceSource(patients, batch_size=BATCH, num_batches=STEPS, seed=0)
trainer.fit(training, epochs=EPOCHS, verbose=2)

scans, masks = kgs.DeviceSource(patients, batch_size=8 * BATCH, seed=1).at(0)
test = kgs.layers.Pipeline(geometry())({"images": scans, "segmentation_masks": masks})
true = keras.ops.convert_to_numpy(test["segmentation_masks"])
found = trainer.model.predict(test["images"], verbose=0).argmax(axis=-1)
for label, name in list(enumerate(CLASSES))[1:]:
    both = np.sum((true == label) & (found == label))
    print(f"Dice of the {name}: {2 * both / (np.sum(true == label) + np.sum(found == label)):.3f}")
