"""Scientific files keep their values, and transparency and odd files give what a viewer shows."""

import sys
import threading
import time

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from keras_gpu_sources.sources.images import decoding
from tests.sources.images.pictures import (
    by_pillow,
    each_decoder,
    exif,
    noise,
    one_pass,
    picture,
    resized,
    saved,
    source_of,
)

pytestmark = pytest.mark.once
VALUES = np.random.default_rng(0).integers(0, 2**16, (5, 7, 6)).astype("uint16")


def read(path, size=(5, 7), **options):
    return one_pass(source_of([path], labels=None, image_size=size, **options))[0]


def test_a_planar_tiff_of_16_bits(tmp_path):
    planes = np.uint16([[[0x1100, 0x2200]], [[0x3300, 0x4400]], [[0x5500, 0x6600]]])
    tifffile.imwrite(path := tmp_path / "a.tif", planes, photometric="rgb", planarconfig="separate")
    assert read(path, (1, 2)).tolist() == [[[17, 51, 85], [34, 68, 102]]]


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
def test_12_bits_in_16_ask_for_a_dtype(tmp_path, name):
    cv2.imwrite(str(path := tmp_path / name), np.uint16([[0, 255, 1000, 4095]]))
    options = {"size": (1, 4), "color_mode": "grayscale"}
    with pytest.raises(ValueError, match=rf'end at 4095.*dtype="uint16".*{name}'):
        read(path, **options)
    assert read(path, dtype="uint16", **options).ravel().tolist() == [0, 255, 1000, 4095]
    assert read(path, dtype="uint8", **options).ravel().tolist() == [0, 0, 3, 15]


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.ppm"])
@pytest.mark.parametrize("dtype", ["uint16", np.float32])
def test_colours_of_16_bits_are_kept(tmp_path, name, dtype):
    cv2.imwrite(str(path := tmp_path / name), VALUES[..., 2::-1])
    np.testing.assert_array_equal(
        read(path, dtype=dtype), VALUES[..., :3].astype(dtype), strict=True
    )


GREY = {"photometric": "minisblack", "planarconfig": "contig"}
TIFFS = {
    "RGB and infrared": (VALUES[..., :4], {"photometric": "rgb", "extrasamples": [0]}, "not those"),
    "six bands": (VALUES, {**GREY, "compression": "lzw", "tile": (16, 16)}, "its 6 bands"),
    "six planes": (VALUES, {**GREY, "planarconfig": "separate", "byteorder": ">"}, "its 6 bands"),
    "ImageJ": (VALUES[..., :3], {"imagej": True, "metadata": {"axes": "CYX"}}, "its 3 bands"),
    "OME": (VALUES[..., :2], {"ome": True, "metadata": {"axes": "CYX"}}, "its 2 bands"),
    "int8": (VALUES[..., :1].astype("int8"), {}, "signed integers"),
    "float": (np.where(VALUES > 9000, VALUES / 7, np.nan)[..., :1].astype("f4"), {}, "floats"),
}


@each_decoder
@pytest.mark.parametrize("kind", TIFFS)
def test_a_tiff_gives_its_values_or_says_how_to_get_them(tmp_path, kind, decoder):
    values, options, cause = TIFFS[kind]
    is_planar = options.get("planarconfig") == "separate" or "metadata" in options
    stored = np.moveaxis(values, 2, 0) if is_planar else values.squeeze()
    tifffile.imwrite(path := tmp_path / "a.tif", stored, **options)
    found = read(path, color_mode="all", dtype="float32", decoder=decoder)
    np.testing.assert_array_equal(found, values)
    with pytest.raises(ValueError, match=rf"{cause}.*dtype.*a\.tif"):
        read(path, decoder=decoder)


def test_what_would_lose_values_or_bands_is_refused(tmp_path):
    tifffile.imwrite(signed := tmp_path / "signed.tif", np.int16([[-1, 5]]))
    with pytest.raises(ValueError, match='from -1 to 5, do not all fit dtype="uint16"'):
        read(signed, dtype="uint16")
    tifffile.imwrite(pages := tmp_path / "pages.tif", VALUES)  # as 5 pages of 7 x 6
    with pytest.raises(ValueError, match=r"may or may not be bands.*planarconfig"):
        read(pages, color_mode="all")
    files = [saved(picture().convert(mode), tmp_path / f"{mode}.jpg") for mode in ("L", "RGB")]
    with pytest.raises(ValueError, match=r"3 bands, but the first file has 1.*RGB\.jpg"):
        one_pass(source_of(files, labels=None, color_mode="all"))


@pytest.mark.parametrize(("dtype", "bound"), [("uint16", 1.0), ("float32", 0.05)])
def test_every_band_is_resized_with_pillows_filter(tmp_path, dtype, bound):
    tifffile.imwrite(path := tmp_path / "a.tif", VALUES, **GREY)
    expected = np.dstack([resized(VALUES[..., band], (3, 9)) for band in range(6)])
    found = read(path, (3, 9), color_mode="all", dtype=dtype, data_format="channels_first")
    assert np.abs(found.transpose(1, 2, 0) - expected).max() <= bound


@each_decoder
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_transparent_pixels_lie_on_the_background_and_tint_nothing(tmp_path, name, decoder):
    def of(pixels, size, **options):
        path = saved(Image.fromarray(np.uint8([pixels])), tmp_path / name)
        return read(path, size, decoder=decoder, **options)[0].tolist()

    ink = [(0, 0, 0, 0), (0, 0, 0, 255)]
    assert of(ink, (1, 2)) == [[255, 255, 255], [0, 0, 0]]
    assert of(ink, (1, 2), background=(1, 2, 3)) == [[1, 2, 3], [0, 0, 0]]
    assert of([(0, 255, 0, 0), (200, 0, 0, 255)], 1, color_mode="rgba") == [[200, 0, 0, 128]]


def test_a_letterbox_is_transparent_in_rgba(tmp_path):
    path = saved(Image.new("RGB", (4, 2), "red"), tmp_path / "a.png")
    column = read(path, 4, crop="letterbox", color_mode="rgba")[:, 0]
    assert column.tolist() == [[0] * 4, [255, 0, 0, 255], [255, 0, 0, 255], [0] * 4]


@each_decoder
@pytest.mark.parametrize("progressive", [False, True])
def test_a_whole_jpeg_needs_no_end_mark(tmp_path, decoder, progressive):
    path = saved(noise(40, 30), tmp_path / "a.jpg", progressive=progressive)
    expected = read(path, (30, 40))
    path.write_bytes(path.read_bytes()[:-2])
    np.testing.assert_array_equal(read(path, (30, 40), decoder=decoder), expected)


@pytest.mark.parametrize("share", [0.06, 0.5])
def test_a_progressive_jpeg_that_lacks_scans_is_refused(tmp_path, share):
    data = (path := saved(noise(200, 150), tmp_path / "a.jpg", progressive=True)).read_bytes()
    path.write_bytes(data[: int(share * len(data))] + b"\xff\xd9")
    with pytest.raises(ValueError, match="corrupt or truncated"):
        read(path)


def test_a_pngs_exif_may_follow_its_pixels(tmp_path):
    data = (path := saved(picture(), tmp_path / "a.png", exif=exif(6))).read_bytes()
    expected, start = by_pillow(path, (5, 7)), data.index(b"eXIf") - 4
    end = start + 12 + int.from_bytes(data[start : start + 4])
    path.write_bytes(data[:start] + data[end:-12] + data[start:end] + data[-12:])
    assert np.abs(read(path).astype(int) - expected).max() <= 1


def test_a_folder_has_every_format_and_heic_needs_its_library(tmp_path, monkeypatch):
    heif, image = pytest.importorskip("pillow_heif"), Image.new("RGB", (64, 64), (90, 90, 90))
    for name in ("a.ppm", "b.pgm", "c.avif", "d.jp2", "e.mpo"):
        saved(image, tmp_path / name)
    heif.from_pillow(image).save(tmp_path / "f.HEIC")
    images = one_pass(source_of(tmp_path, labels=None))
    assert len(images) == 6 and np.abs(images - 90.0).max() <= 2
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ImportError, match=r"pillow-heif.*f\.HEIC"):
        source_of(tmp_path, labels=None)


def test_junk_is_refused_from_its_first_bytes(tmp_path):
    with (path := tmp_path / "a.jpg").open("wb") as stream:
        stream.truncate(2**40)  # which no memory holds
    with pytest.raises(ValueError, match="it is not a JPEG"):
        read(path)


def test_all_workers_together_keep_to_the_budget(tmp_path, monkeypatch):
    busy, most, decode = set(), [], decoding.plain

    def slowly(*args):
        busy.add(threading.get_ident())
        time.sleep(0.02)
        most.append(len(busy))
        busy.remove(threading.get_ident())
        return decode(*args)

    monkeypatch.setattr(decoding, "plain", slowly)
    paths = [saved(noise(10, 10), tmp_path / "a.png")] * 12
    for budget, at_once in ((2 * 400, 2), (100, 1)):
        most.clear()
        monkeypatch.setattr(decoding.budget, "most", budget)
        one_pass(source_of(paths, labels=None, batch_size=12, workers=6))
        assert max(most) == at_once


def test_max_pixels_also_bounds_the_bytes_of_many_bands(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", VALUES, **GREY)
    with pytest.raises(ValueError, match="take 420 bytes, more than 8 times max_pixels=40"):
        read(path, color_mode="all", max_pixels=40)
