"""Draw the pictures in this folder: `python docs/images/draw.py`. Needs scikit-image.

The photographs come with scikit-image, and are CC0: the cat by Stefan van der Walt, and the cup
of coffee by Rachel Michetti.
"""

import io
import re
from pathlib import Path
from typing import Any

import keras
import matplotlib.pyplot as plt
import numpy as np
import skimage
from PIL import Image

import keras_gpu_sources as kgs
from keras_gpu_sources import layers

HERE = Path(__file__).parent
SIZE, DRAWS, ALWAYS = 96, 4, (1, 1)


def photo(name: str) -> np.ndarray:
    image = getattr(skimage.data, name)()
    start = (image.shape[1] - image.shape[0]) // 2
    square = image[:, start : start + image.shape[0]]
    return np.float32(255 * skimage.transform.resize(square, (SIZE, SIZE), anti_aliasing=True))


def save(figure: Any, name: str) -> None:
    """As a PNG with five bits a channel, for a small file. A palette would show bands."""
    buffer = io.BytesIO()
    figure.savefig(buffer, dpi=72)
    image = Image.open(buffer).convert("RGB").point(lambda level: min(255, (level + 4) & ~7))
    image.save(HERE / f"{name}.png", optimize=True)


def strip(ax: Any, original: np.ndarray, draws: np.ndarray, title: str) -> None:
    def tile(image: np.ndarray, gap: int) -> np.ndarray:
        margins = ((0, SIZE - len(image)), (0, SIZE - len(image) + gap), (0, 0))
        return np.pad(image, margins, constant_values=255)

    ax.imshow(np.hstack([tile(original, 12), *(tile(x, 2) for x in draws)]).clip(0, 255) / 255)
    ax.text(0, -6, "original", fontsize=9, color="0.35")
    ax.text(SIZE + 12, -6, title, fontsize=11)
    ax.axis("off")


def readme() -> None:
    """Runs the README's own pipeline."""
    blocks = re.findall(r"```python\n(.*?)```", (HERE.parents[1] / "README.md").read_text(), re.S)
    names = {"keras": keras, "kgs": kgs}
    keras.utils.set_random_seed(1)
    exec(blocks[1], names)
    cat = photo("chelsea")
    figure, ax = plt.subplots(figsize=(9.6, 1.85), layout="constrained")
    strip(ax, cat, keras.ops.convert_to_numpy(names["augment"](np.stack([cat] * 5))), "augmented")
    save(figure, "readme")


def gallery(name: str, members: list) -> None:
    """The original and each layer's draws side by side, two layers to a row."""
    coffee, cat = photo("coffee"), photo("chelsea")
    rows = (len(members) + 1) // 2
    figure, axes = plt.subplots(rows, 2, figsize=(13.2, 1.55 * rows), layout="constrained")
    for ax, layer in zip(axes.flat, members, strict=False):
        mixes = isinstance(layer, layers.MixUp | layers.CutMix | layers.Mosaic)
        images = np.stack([coffee, cat if mixes else coffee] * (DRAWS // 2))
        shown = keras.ops.convert_to_numpy(layer(images))
        strip(ax, coffee, shown, type(layer).__name__)
    for ax in axes.flat:
        ax.axis("off")
    save(figure, name)


def speed() -> None:
    """Reads the manual's tables, so that each figure stands once."""
    page, ratios = (HERE.parent / "performance.md").read_text(), {"Keras": {}, "OpenCV": {}}
    for backend in ("TensorFlow", "JAX", "torch"):
        table = page.split(f"### {backend}\n\n")[1].split("\n\n")[0]
        header, _, *rows = (list(map(str.strip, line.split("|"))) for line in table.splitlines())
        works = [f"{row[1]} px" for row in rows]

        def column(name: str, header: list = header, rows: list = rows) -> np.ndarray:
            return np.array([float(row[header.index(name)]) for row in rows])

        for peer, found in ratios.items():
            found[backend] = column(peer)
            if "ours, no XLA" in header:
                found[f"{backend}, no XLA"] = column(peer) / column("ours, no XLA")
    figure, axes = plt.subplots(1, 2, figsize=(10, 4.4), sharey=True, layout="constrained")
    places, ticks = np.arange(len(works)), ([1, 3, 10, 30, 100, 300, 1000], [0.2, 0.5, 1, 2, 5])
    for ax, (peer, found), marks in zip(axes, ratios.items(), ticks, strict=True):
        ax.axvline(1, color="0.3", linewidth=1)
        for at, (name, values) in enumerate(found.items()):  # staggered, so that ties show
            ax.plot(values, places + 0.15 * (at - 1.5), "oXs^"[at], label=name, markersize=7)
        ax.set_xscale("log")
        ax.set_xticks(marks, list(map(str, marks)))
        ax.minorticks_off()
        ax.set_xlabel(f"times as fast as {peer} at its best, on two CPU cores")
        ax.grid(color="0.9")
    ax.set_yticks(places, works)
    ax.invert_yaxis()
    handles = ax.get_legend_handles_labels()
    figure.legend(*handles, loc="outside upper center", ncols=4, frameon=False)
    save(figure, "speed")


def targets() -> None:
    y, x = np.indices((SIZE, SIZE)) + 0.5
    cup = ((x - 45) / 27) ** 2 + ((y - 27) / 23) ** 2 < 1
    sample = {
        "images": photo("coffee"),
        "segmentation_masks": np.uint8(cup) * 9,
        "bounding_boxes": {"boxes": np.float32([[54, 15, 79, 79]]), "labels": np.int32([2])},
        "keypoints": np.float32([[45, 34], [27, 66]]),
    }
    augment = layers.Pipeline(
        [
            layers.RandomElasticTransform(ALWAYS, 0.6, fill_mode="constant"),
            layers.RandomFlip("horizontal"),
            layers.RandomRotation(0.15, fill_mode="constant"),
            layers.RandomPerspective(ALWAYS, 0.5),
            layers.RandomResizedCrop(SIZE, SIZE, scale=(0.5, 1.0)),
        ],
        bounding_box_format="xyxy",
    )
    batch = keras.tree.map_structure(lambda leaf: np.stack([leaf] * 5), sample)
    save(kgs.preview(batch, augment), "targets")


keras.utils.set_random_seed(3)
gallery(
    "geometry",
    [
        layers.RandomFlip(seed=5),
        layers.RandomRotation(0.15),
        layers.RandomZoom(0.5),
        layers.RandomTranslation(0.3, 0.3),
        layers.RandomShear(0.4, 0.4),
        layers.RandomCrop(64, 64),
        layers.RandomResizedCrop(SIZE, SIZE),
        layers.RandomPerspective(ALWAYS),
        layers.RandomElasticTransform(ALWAYS, (0.5, 1.0)),
        layers.RandAugment(factor=0.4),
        layers.TrivialAugment(),
        layers.AugMix(),
    ],
)
gallery(
    "pixels",
    [
        layers.RandomGaussianBlur(ALWAYS, 19, 3.0),
        layers.RandomSharpness(1.0),
        layers.RandomBrightness(0.4),
        layers.RandomContrast(0.8),
        layers.RandomSaturation(0.8),
        layers.RandomHue(0.4),
        layers.RandomColorJitter((0, 255), 0.2, 0.4, (0.3, 0.7), 0.1),
        layers.RandomGrayscale(),
        layers.RandomInvert(),
        layers.RandomPosterization((1, 3)),
        layers.Solarization(0.1, (0.4, 1.0)),
        layers.RandomErasing(ALWAYS),
        layers.RandomColorDegeneration(1.0),
        layers.RandomGaussianNoise(0.2),
        layers.Equalization(),
        layers.MixUp(2.0),
        layers.CutMix(ALWAYS),
        layers.Mosaic(),
    ],
)
targets()
readme()
speed()
