"""Trains a small detector from a COCO file, and draws its boxes on the original pictures.

    python examples/detection.py [IMAGES INSTANCES.json]

With no arguments it first draws a data set of discs and squares. It needs the extras `images` and
`plot`, and writes into build/detection.
"""

import json
import os
import sys
from pathlib import Path

import keras
import matplotlib.pyplot as plt
import numpy as np
from keras import ops
from PIL import Image, ImageDraw, ImageOps

import keras_gpu_sources as kgs

SMALL = os.environ.get("KGS_EXAMPLE_SIZE") == "small"
COUNT, EPOCHS = (240, 10) if SMALL else (1000, 20)
SIZE, STRIDE, OUT = 64, 8, Path("build/detection")
CELLS = SIZE // STRIDE
keras.utils.set_random_seed(0)


def draw_data_set():
    rng, images, annotations = np.random.default_rng(0), [], []
    (OUT / "images").mkdir(parents=True, exist_ok=True)
    for number in range(COUNT):
        width, height = map(int, rng.integers(160, 320, 2))
        image = Image.fromarray(rng.integers(0, 70, (height, width, 3), "uint8"))
        for half in range(2):
            side, category = int(rng.uniform(0.25, 0.45) * min(width, height)), rng.choice([3, 8])
            left = half * width // 2 + int(rng.integers(width // 2 - side))
            top, pen = int(rng.integers(height - side)), ImageDraw.Draw(image)
            color = tuple(rng.integers(120, 256, 3))
            shape = pen.ellipse if category == 3 else pen.rectangle
            shape((left, top, left + side - 1, top + side - 1), color)
            box = {
                "image_id": number,
                "category_id": int(category),
                "bbox": [left, top, side, side],
            }
            annotations.append({"id": len(annotations), **box})
        image.save(OUT / "images" / f"{number}.jpg")
        images.append(
            {"id": number, "file_name": f"{number}.jpg", "width": width, "height": height}
        )
    categories = [{"id": 3, "name": "disc"}, {"id": 8, "name": "square"}]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (OUT / "instances.json").write_text(json.dumps(content))
    return OUT / "images", OUT / "instances.json"


OUT.mkdir(parents=True, exist_ok=True)
folder, instances = sys.argv[1:] or draw_data_set()
training, validation = kgs.ImageSource(
    folder,
    boxes=instances,
    bounding_box_format="xyxy",
    image_size=SIZE,
    batch_size=16,
    crop=kgs.layers.RandomScaledCrop(SIZE, SIZE, scale=(0.8, 1.3)),  # validation gets a letterbox
    validation_split=0.1,
    subset="both",
)
CLASSES = len(training.class_names)
CENTERS = np.float32(np.indices((CELLS, CELLS))[::-1].reshape(2, -1).T + 0.5) * STRIDE


class Detector(keras.Model):
    """Each cell of a grid predicts a box, and a score for each class."""

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        boxes, labels = y["boxes"][:, None], y["labels"][:, None]  # (batch, 1, objects, ...)
        away = ops.abs((boxes[..., :2] + boxes[..., 2:]) / 2 - CENTERS[:, None])
        # A cell answers for the objects whose centres are near its own.
        answers = ops.cast((ops.max(away, -1) <= 0.75 * STRIDE) & (labels >= 0), "float32")
        wanted = ops.max(answers[..., None] * ops.one_hot(ops.maximum(labels, 0), CLASSES), 2)
        scores = ops.binary_crossentropy(wanted, y_pred["logits"], from_logits=True)
        places = answers * ops.mean(ops.abs(y_pred["boxes"][:, :, None] - boxes), -1) / STRIDE
        return (ops.sum(scores) + 2 * ops.sum(places)) / ops.maximum(ops.sum(answers), 1)


images = keras.Input((SIZE, SIZE, 3))
x = keras.layers.Rescaling(1 / 255)(images)
for width, strides in ((16, 2), (32, 2), (48, 2), (48, 1)):
    x = keras.layers.Conv2D(width, 3, strides, "same", use_bias=False)(x)
    x = keras.layers.ReLU()(keras.layers.BatchNormalization(momentum=0.9)(x))
x = keras.layers.Reshape((CELLS * CELLS, -1))(x)
around = np.hstack([CENTERS - STRIDE, CENTERS + STRIDE])
outputs = {
    "boxes": keras.layers.Rescaling(STRIDE, around.tolist())(keras.layers.Dense(4)(x)),
    "logits": keras.layers.Dense(CLASSES, bias_initializer=keras.initializers.Constant(-3))(x),
}

augment = [kgs.layers.RandomFlip(), kgs.layers.RandomHue(0.5)]
trainer = kgs.Augmented(
    Detector(images, outputs), augment, targets="bounding_boxes", bounding_box_format="xyxy"
)
rate = keras.optimizers.schedules.CosineDecay(1e-2, EPOCHS * len(training))
trainer.compile(keras.optimizers.Adam(rate))
trainer.fit(training, validation_data=validation, epochs=EPOCHS, verbose=2)


def best(boxes, logits):
    """The cells that are sure of an object, less those whose box is centred in a surer one's."""
    kept = []
    for cell in np.argsort(-logits.max(1))[: np.sum(logits.max(1) > 0)]:
        center = (boxes[cell, :2] + boxes[cell, 2:]) / 2
        if not any(((boxes[k, :2] < center) & (center < boxes[k, 2:])).all() for k in kept):
            kept.append(cell)
    return kept


predicted = trainer.predict(validation, verbose=0)
in_files = validation.to_file_coordinates(predicted["boxes"])
pictures = [
    ImageOps.exif_transpose(Image.open(x)).convert("RGB") for x in validation.file_paths[:6]
]
figure, axes = plt.subplots(2, 3, figsize=(10, 6), layout="constrained")
for ax, picture, boxes, logits in zip(
    axes.flat, pictures, in_files, predicted["logits"], strict=False
):
    ax.imshow(picture, extent=(0, picture.width, picture.height, 0))
    for cell in best(boxes, logits):
        corner, size = boxes[cell, :2], boxes[cell, 2:] - boxes[cell, :2]
        ax.add_patch(plt.Rectangle(corner, *size, fill=False, color="yellow", linewidth=2))
        ax.text(*corner, validation.class_names[logits[cell].argmax()], backgroundcolor="yellow")
figure.savefig(OUT / "boxes.png")

errors, wanted = [], [y for _, y in validation]
for cells, logits, boxes, labels in zip(
    *(predicted[key] for key in ("boxes", "logits")),
    *(
        np.concatenate([ops.convert_to_numpy(y[key]) for y in wanted])
        for key in ("boxes", "labels")
    ),
    strict=True,
):
    found = cells[best(cells, logits)]
    errors += [np.abs(found - box).max(1).min(initial=SIZE) for box in boxes[labels >= 0]]
print(f"Found to within 4 pixels of {SIZE}: {np.mean(np.array(errors) < 4):.1%} of the objects")

# The served model takes a picture of any size, and letterboxes it as validation did.
full_size = keras.Input((None, None, 3))
served = keras.Model(full_size, keras.Model(images, outputs)(validation.resizing()(full_size)))
if keras.config.backend() == "tensorflow":
    import tensorflow as tf

    served.export(OUT / "served", verbose=False)
    loaded = tf.saved_model.load(OUT / "served")
    serve = loaded.serve
else:
    served.save(OUT / "served.keras")
    serve = keras.saving.load_model(OUT / "served.keras")
again = [ops.convert_to_numpy(serve(np.float32(x)[None])["boxes"])[0] for x in pictures]
print(f"Served boxes differ by {np.abs(again - predicted['boxes'][:6]).mean():.3f} pixels")
