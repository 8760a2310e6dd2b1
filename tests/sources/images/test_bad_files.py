"""A file that cannot be used is named, or on request replaced."""

import re
import struct

import numpy as np
import pytest
from PIL import Image

from tests import processes
from tests.sources.helpers import host
from tests.sources.images.pictures import (
    each_decoder,
    exif,
    greys,
    loaded,
    noise,
    numbered,
    one_pass,
    saved,
    source_of,
)

pytestmark = pytest.mark.once


def is_refused(path, cause, **options):
    with pytest.raises(ValueError, match=f"{cause}.*on_error.*Received: '{path}'"):
        loaded(path, **options)


@each_decoder
@pytest.mark.parametrize(
    "name", ["a.jpg", "progressive.jpg", "a.png", "a.bmp", "a.webp", "a.tif", "a.gif"]
)
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")  # Pillow's word for a TIFF's tags
def test_a_truncated_file(tmp_path, decoder, name):
    path = saved(noise(40, 30), tmp_path / name, progressive="progressive" in name)
    data = path.read_bytes()
    for length in (14, len(data) // 2, len(data) - 40):
        path.write_bytes(data[:length])
        is_refused(path, "truncated", decoder=decoder)
    if name.endswith((".jpg", ".png")):  # a download into a file of its final size
        path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
        is_refused(path, "truncated", decoder=decoder)


@pytest.mark.parametrize("size", [2, 30], ids=["reduced", "full"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_jpeg_that_lacks_its_middle(tmp_path, size, mode):
    path = saved(noise(64, 64).convert(mode), tmp_path / "a.jpg")
    data = path.read_bytes()
    path.write_bytes(data[:-900] + data[-200:])
    is_refused(path, "JPEG data are corrupt", image_size=size)


def test_no_sound_jpeg_is_taken_for_one_that_runs_short(tmp_path):
    rng, paths = np.random.default_rng(0), []
    for number in range(200):
        image = noise(*rng.integers(1, 50, 2), seed=number).convert(
            ("RGB", "L", "CMYK")[number % 3]
        )
        image = image if number % 4 else image.point(lambda value: 9)
        options = {"quality": int(rng.integers(1, 101)), "optimize": bool(rng.integers(2))}
        options |= {"subsampling": int(rng.integers(3)), "restart_marker_rows": number % 5 // 4}
        paths.append(saved(image, tmp_path / f"{number}.jpg", **options))
    assert len(loaded(*paths, batch_size=200)) == 200


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.bmp", "a.webp", "a.tif", "a.gif"])
def test_damage_anywhere_gives_an_image_or_the_error(tmp_path, name):
    rng, path = np.random.default_rng(0), saved(noise(9, 7), tmp_path / name, exif=exif(6))
    data, refused = np.fromfile(path, "uint8"), 0
    source = source_of([path], labels=None, max_pixels=10_000)
    for _ in range(100):
        damaged = data.copy()
        damaged[rng.integers(len(data), size=8)] = rng.integers(256, size=8)
        damaged.tofile(path)
        try:
            source.at(0)
        except ValueError as error:
            assert str(error).startswith("An image cannot be used: ")
            refused += 1
    assert refused


@each_decoder
def test_other_bad_files(tmp_path, decoder):
    path = tmp_path / "a.jpg"
    is_refused(path, "cannot be read .No such file", decoder=decoder)
    path.write_bytes(b"")
    is_refused(path, "it is empty", decoder=decoder)
    path.write_bytes(b"<html>Not found</html>")
    is_refused(path, "not a JPEG.*<html>", decoder=decoder)
    data = bytearray(saved(noise(9, 9), path, "PNG").read_bytes())
    data[100] ^= 1
    path.write_bytes(data)
    is_refused(path, "PNG data are corrupt", decoder=decoder)
    frame = b"\xff\xc0\x00\x11"
    data = saved(noise(9, 9), path).read_bytes()
    path.write_bytes(data.replace(frame + b"\x08", frame + b"\x0c"))
    is_refused(path, "a JPEG of 12 bits", decoder=decoder)
    saved(Image.new("F", (2, 2), 0.5), path, "TIFF")
    is_refused(path, "floats", decoder=decoder)


@each_decoder
def test_the_pixel_limit(tmp_path, decoder):
    path = saved(noise(8, 5), tmp_path / "a.jpg")
    loaded(path, max_pixels=40, decoder=decoder)
    is_refused(path, "8 x 5 pixels are more than max_pixels=39", max_pixels=39, decoder=decoder)
    size = struct.Struct(">BHH").pack
    path.write_bytes(path.read_bytes().replace(size(8, 5, 8), size(8, 60_000, 60_000)))
    is_refused(path, f"60000 x 60000 pixels are more than max_pixels={2**28}", decoder=decoder)


def test_pillows_own_limit_holds_only_where_it_decodes(tmp_path, monkeypatch):
    jpeg, tiff = (
        saved(noise(8, 5).convert("CMYK"), tmp_path / name) for name in ("a.jpg", "a.tif")
    )
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    loaded(jpeg)
    is_refused(tiff, "more pixels than `PIL.Image.MAX_IMAGE_PIXELS`")


@pytest.fixture
def two_bad(tmp_path):
    """Of ten files, 2 fails as it is read, and 7 as it is decoded."""
    paths = numbered(tmp_path, [f"{number}.png" for number in range(10)])
    paths[2].unlink()
    paths[7].write_bytes(paths[7].read_bytes()[:-22])
    return paths


def test_the_first_bad_file_is_the_one_named_and_the_source_lives_on(two_bad):
    source = source_of(two_bad, labels=None, batch_size=8, workers=8)
    for _ in range(5):
        with pytest.raises(ValueError, match=r"2\.png"):
            source[0]
    assert greys(host(source[1])) == [8, 9]


@each_decoder
def test_another_image_and_its_label_take_a_bad_files_place(two_bad, decoder):
    def passes(**options):
        source = source_of(two_bad, labels=range(10), on_error="skip", seed=1, **options)
        found = []
        for source.epoch in range(6):
            x, y = one_pass(source)
            assert greys(x) == y.tolist()
            found.append(y)
        return np.array(found)

    with pytest.warns(UserWarning, match="takes the place of") as caught:
        found = passes(decoder=decoder, workers=3)
        np.testing.assert_array_equal(passes(workers=1), found)
    named = re.findall(r"(\d)\.png", " ".join(str(each.message) for each in caught))
    assert set(named) == {"2", "7"}
    good = [0, 1, 3, 4, 5, 6, 8, 9]
    assert (found[:, good] == good).all()
    assert len(set(found[:, [2, 7]].flat)) > 3 and set(found.flat) == set(good)


@each_decoder
@pytest.mark.filterwarnings("ignore:Another image")
def test_skipping_ends_when_every_file_is_bad(two_bad, decoder):
    with pytest.raises(ValueError, match=r"100 images in a row.*[27]\.png"):
        loaded(two_bad[2], two_bad[7], on_error="skip", decoder=decoder)


WITH_NO_EXTRAS = """
import sys
sys.modules.update(cv2=None, PIL=None)
import keras_gpu_sources as kgs
make = kgs.ImageSource
sys.modules.update(nvidia=None)
for decoder in ("opencv", "nvimgcodec"):
    try:
        make(["a.png"], labels=None, image_size=2, batch_size=1, decoder=decoder)
    except ImportError as error:
        print(error)
"""


@pytest.mark.slow
def test_a_missing_library_names_its_extra():
    printed = processes.run("-c", WITH_NO_EXTRAS, **processes.ANY_BACKEND)
    assert "`[images]`" in printed and "`[nvimgcodec-cu12]`" in printed
