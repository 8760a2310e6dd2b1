"""A folder of JPEGs to batches of 224 pixels, beside Keras's loader and DALI's CPU pipeline."""

import json
import tempfile
import time
import tracemalloc
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import loky
import numpy as np

import keras_gpu_sources as kgs
from benchmarks.harness import Contender, Report, gpu_name, installed

SIDE, BATCH = 224, 32
# The mean error, of 255, beside Pillow's antialiased resize. Keras does not antialias.
TOLERANCE, ALIASED_TOLERANCE = 2.0, 20.0
_PAIRS = "500 x 375, each with a PNG mask, resized"
# Width, height, files, name, and how steeply the spectrum falls. A larger file spends more of its
# time in the entropy decoder, which is the same for all. Photographs at quality 90 take 1 to 2.5
# bits a pixel, as the usual sets do.
SETS = (
    (500, 375, 512, "usual", 1.65),
    (500, 375, 512, "heavy", 1.2),
    (2000, 1500, 128, "usual", 1.55),
    (2000, 1500, 128, "heavy", 1.2),
)


def run(report: Report) -> None:
    if not (installed("cv2") and installed("PIL")):
        report.note("This suite needs the `images` extra.")
        return
    for width, height, count, kind, slope in (
        ((250, 230, BATCH, "usual", 1.5),) if report.quick else SETS
    ):
        stretch, crop = (f"{width} x {height}, {kind}, {how}" for how in ("resized", "cropped"))
        if not (report.wants(stretch) or report.wants(crop)):
            continue
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            check = _write_photographs(folder, width, height, count, slope)
            kilobytes = sum(path.stat().st_size for path in folder.rglob("*.jpg")) / count / 1000
            report.note(f"{count} files of {width} x {height}, of {kilobytes:.0f} kB each.")
            for title, is_random in ((stretch, False), (crop, True)):
                if report.wants(title):
                    contenders = list(_contenders(folder, count, is_random))
                    report.race(title, contenders, None if is_random else check, "file")
    if report.wants(_PAIRS):
        _pairs(report, BATCH if report.quick else 512)
    if report.wants("memory"):
        _memory(report, (50, 500) if report.quick else (10_000, 100_000))


def _write_photographs(
    folder: Path, width: int, height: int, count: int, slope: float
) -> Callable[[Any], float]:
    """Noise with a photograph's spectrum. Returns the race's check."""
    from PIL import Image

    rng = np.random.default_rng(0)
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)) + 1 / width
    (folder / "class").mkdir()
    paths = [folder / "class" / f"{number:04}.jpg" for number in range(count)]
    for path in paths[:8]:
        spectrum = np.fft.rfft2(rng.normal(size=(4, height, width))) / frequency**slope
        light, *colours = np.fft.irfft2(spectrum, (height, width))
        pixels = 120 + (light[..., None] + 0.25 * np.stack(colours, -1)) * 50 / light.std()
        Image.fromarray(pixels.clip(0, 255).astype("uint8")).save(path, quality=90)
    for number, path in enumerate(paths[8:]):
        path.write_bytes(paths[number % 8].read_bytes())
    last = [Image.open(path).resize((SIDE, SIDE), Image.BILINEAR) for path in paths[-BATCH:]]
    return lambda images: float(np.abs(images - np.float32(last)).mean())


def _contenders(folder: Path, count: int, is_random: bool) -> Iterator[Contender]:
    """Each call is a whole pass, with nothing made ahead of it, and gives the last images."""
    crop = kgs.layers.RandomResizedCrop(SIDE, SIDE) if is_random else None
    options = {"image_size": (SIDE, SIDE), "batch_size": BATCH, "shuffle": False, "verbose": False}
    ours = kgs.ImageSource(folder, crop=crop, **options)
    yield Contender("ImageSource", lambda: _last_images(ours), count, TOLERANCE)
    if gpu_name() and _has("nvimgcodec"):
        on_gpu = kgs.ImageSource(folder, crop=crop, decoder="nvimgcodec", **options)
        yield Contender("ImageSource, nvimgcodec", lambda: _last_images(on_gpu), count, TOLERANCE)
    if installed("tensorflow") and not is_random:  # it cannot crop before it resizes
        stock = keras.utils.image_dataset_from_directory(str(folder), **options)
        # Dropping an iterator waits for tf.data's tuner to wake, which may double a short pass.
        kept = []

        def one_pass() -> Any:
            kept.append(iter(stock))
            return _last_images(kept[-1])

        yield Contender("image_dataset_from_directory", one_pass, count, ALIASED_TOLERANCE)
    if _has("dali"):
        yield Contender("DALI (CPU)", _dali(ours.file_paths, is_random), count, TOLERANCE)


def _pairs(report: Report, count: int) -> None:
    from PIL import Image, ImageDraw

    with tempfile.TemporaryDirectory() as name:
        folder, rng = Path(name), np.random.default_rng(0)
        _write_photographs(folder, 500, 375, count, 1.65)
        (folder / "masks").mkdir()
        masks = [str(folder / "masks" / f"{number:04}.png") for number in range(count)]
        for path in masks:
            pen = ImageDraw.Draw(mask := Image.new("L", (500, 375)))
            for left, top, side, label in rng.integers((0, 0, 20, 1), (400, 300, 200, 21), (8, 4)):
                pen.ellipse((left, top, left + side, top + side), int(label))
            mask.save(path)
        last = [Image.open(path).resize((SIDE, SIDE), Image.NEAREST) for path in masks[-BATCH:]]
        options = {"image_size": SIDE, "batch_size": BATCH, "shuffle": False, "verbose": False}
        ours = kgs.ImageSource(folder / "class", masks=folder / "masks", **options)
        contenders = [Contender("ImageSource", lambda: deque(ours, 1)[0][1], count, 0.002)]
        if installed("tensorflow"):
            contenders.append(Contender("tf.data", _tf_pairs(ours.file_paths, masks), count, 0.002))
        report.race(_PAIRS, contenders, lambda y: float(np.mean(y != np.array(last))), "file")


def _tf_pairs(images: list[str], masks: list[str]) -> Callable[[], Any]:
    """With no antialiasing, which is its default and its fastest way."""
    import tensorflow as tf

    def load(image: Any, mask: Any) -> tuple[Any, Any]:
        image = tf.image.resize(tf.io.decode_jpeg(tf.io.read_file(image), 3), (SIDE, SIDE))
        mask = tf.image.resize(tf.io.decode_png(tf.io.read_file(mask), 1), (SIDE, SIDE), "nearest")
        return image, mask[..., 0]

    pairs = tf.data.Dataset.from_tensor_slices((images, masks)).map(load, loky.cpu_count())
    batches, kept = pairs.batch(BATCH).prefetch(2), []

    def one_pass() -> Any:
        kept.append(iter(batches))
        return deque(kept[-1], 1)[0][1]

    return one_pass


def _has(library: str) -> bool:
    return installed("nvidia") and installed(f"nvidia.{library}")


def _last_images(batches: Any) -> Any:
    for images, _ in batches:  # noqa: B007 (the last is returned)
        pass
    return images


def _dali(paths: list[str], is_random: bool) -> Callable[[], np.ndarray]:
    """With a thread for each core, and its decoder that skips what lies outside a crop."""
    from nvidia import dali
    from nvidia.dali import fn

    # Otherwise it would go on to make batches of the next pass, in a rival's time.
    in_step = {"exec_async": False, "exec_pipelined": False, "prefetch_queue_depth": 1}

    @dali.pipeline_def(batch_size=BATCH, num_threads=loky.cpu_count(), device_id=None, **in_step)
    def define() -> Any:
        data, labels = fn.readers.file(files=paths)
        if is_random:
            images = fn.decoders.image_random_crop(data, random_area=(0.08, 1.0))
        else:
            images = fn.decoders.image(data)
        return fn.resize(images, size=(SIDE, SIDE), antialias=True), labels

    pipeline, steps = define(), len(paths) // BATCH
    pipeline.build()

    def one_pass() -> np.ndarray:
        for _ in range(steps):
            images, _ = pipeline.run()
        return np.array(images.as_tensor())

    return one_pass


def _memory(report: Report, counts: tuple[int, int]) -> None:
    """Python's and NumPy's memory, once a shuffled source has given a batch."""
    from PIL import Image

    rows = []
    for count in counts:
        with tempfile.TemporaryDirectory() as name:
            first = Path(name, "first")
            Image.new("RGB", (8, 8)).save(first, "JPEG")
            for number in range(count):
                path = Path(name, f"class{number % 10}", f"{number:08}.jpg")
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(first.read_bytes())
            coco = Path(name, "boxes.json")
            coco.write_text(json.dumps(_coco(count)))
            for targets in ({}, {"boxes": coco}):
                options = {"image_size": 8, "batch_size": BATCH, "verbose": False, **targets}
                began = time.perf_counter()
                source = kgs.ImageSource(name, **options)
                seconds = time.perf_counter() - began
                source.at(0)  # which imports what a batch needs
                tracemalloc.start()
                source = kgs.ImageSource(name, **options)
                source.at(0)
                held = tracemalloc.get_traced_memory()[0]
                tracemalloc.stop()
                figures = f"{seconds:.2f}", f"{held / count:.0f}", len(source.file_paths[0])
                rows.append([f"{count}, with {'3 boxes' if targets else 'a class'} each", *figures])
    header = ["files", "seconds to scan", "bytes a file", "characters in a path"]
    report.table("Scanning and memory", header, rows)


def _coco(count: int) -> dict[str, list]:
    box = {"category_id": 1, "bbox": [1, 1, 4, 4]}
    return {
        "images": [{"id": n, "file_name": f"class{n % 10}/{n:08}.jpg"} for n in range(count)],
        "annotations": [{"id": n, "image_id": n // 3, **box} for n in range(3 * count)],
        "categories": [{"id": 1, "name": "thing"}],
    }
