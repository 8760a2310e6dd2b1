"""Files of every kind give Pillow's pixels, under each crop and with either decoder."""

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy import stats

import keras_gpu_sources as kgs
from tests.sources.helpers import host
from tests.sources.images.pictures import (
    by_pillow,
    each_decoder,
    exif,
    loaded,
    noise,
    picture,
    saved,
)

pytestmark = pytest.mark.once
SIZE = (14, 22)
MODES = {"rgb": "RGB", "grayscale": "L", "rgba": "RGBA"}
KINDS = {
    "JPEG": ("RGB", "L", "CMYK"),
    "PNG": ("RGB", "L", "1", "P", "RGBA", "LA", "PA"),
    "BMP": ("RGB", "L", "1", "P", "RGBA"),
    "WEBP": ("RGB", "RGBA"),
    "TIFF": ("RGB", "L", "1", "P", "RGBA", "LA", "CMYK"),
    "GIF": ("P", "PA"),
    "PPM": ("RGB", "L", "1"),
    "AVIF": ("RGB", "RGBA"),
    "JPEG2000": ("RGB", "L", "RGBA"),
}


def in_mode(mode):
    image = picture().point(lambda value: 48 + value * 5 // 8)  # so that no JPEG's colour clips
    if mode.endswith("A"):
        image.putalpha(picture(seed=1).convert("L"))
    return image.quantize() if mode.startswith("P") else image.convert(mode)


def assert_as_pillow(paths, references=None, color_mode="rgb", **options):
    """Rounding twice may differ by 1, and so may a conversion of colours."""
    images = loaded(*paths, image_size=SIZE, color_mode=color_mode, **options)
    expected = [by_pillow(path, SIZE, MODES[color_mode]) for path in references or paths]
    errors = np.abs(images - expected).max(axis=(1, 2, 3))
    assert {path.name: error for path, error in zip(paths, errors, strict=True) if error > 2} == {}


@each_decoder
@pytest.mark.parametrize("color_mode", MODES)
def test_every_kind_of_file_whatever_its_extension(tmp_path, decoder, color_mode):
    paths = [
        saved(in_mode(mode), tmp_path / f"{format} {mode}.jpg", format)
        for format, modes in KINDS.items()
        for mode in modes
    ]
    image = in_mode("RGB")

    def with_more(name, *format, **options):
        more = {"save_all": True, "append_images": [picture(seed=2)]}
        return saved(image.copy(), tmp_path / name, *format, **more, **options)

    paths += [
        saved(image, tmp_path / "progressive.png", "JPEG", progressive=True),
        saved(image, tmp_path / "restarts.jpg", restart_marker_blocks=2, subsampling=0),
        with_more("two views.jpg", "MPO"),
        with_more("pages.tif", compression="tiff_lzw"),
        with_more("moving.gif"),
        with_more("moving.png"),
        with_more("moving.webp"),
        saved(in_mode("L"), tmp_path / "one clear grey.png", transparency=128),
        tmp_path / "with a video.jpg",
    ]
    paths[-1].write_bytes(paths[0].read_bytes() + np.random.default_rng(0).bytes(99_999))
    assert_as_pillow(paths, color_mode=color_mode, decoder=decoder)


@each_decoder
@pytest.mark.parametrize("color_mode", MODES)
def test_16_bits_give_what_8_do(tmp_path, decoder, color_mode):
    paths, references = [], []
    for mode, order in (("L", [0]), ("RGB", [2, 1, 0]), ("RGBA", [2, 1, 0, 3])):
        deep = np.atleast_3d(in_mode(mode))[..., order].astype("uint16") * 257
        for extension in ("png", "tif"):
            paths.append(tmp_path / f"deep {mode}.{extension}")
            references.append(saved(in_mode(mode), tmp_path / f"{mode}.png"))
            cv2.imwrite(str(paths[-1]), deep)
    assert_as_pillow(paths, references, color_mode, decoder=decoder)


def test_a_16_bit_tiff_in_which_zero_is_white(tmp_path):
    deep, path = np.asarray(in_mode("L")).astype("uint16") * 257, tmp_path / "scan.tif"
    pytest.importorskip("tifffile").imwrite(path, ~deep, photometric="miniswhite", tile=(16, 16))
    assert_as_pillow([path], [saved(in_mode("L"), tmp_path / "plain.png")])


@each_decoder
def test_each_exif_orientation(tmp_path, decoder):
    paths = [
        saved(picture(), tmp_path / f"{orientation}.{extension}", exif=exif(orientation))
        for orientation in range(1, 9)
        for extension in ("jpg", "png", "webp", "tif", "avif")
    ]
    # As a camera writes it: a thumbnail, which is a whole JPEG, inside the tags.
    thumbnail = saved(noise(8, 8), tmp_path / "thumbnail.jpg").read_bytes()
    paths.append(saved(picture(), tmp_path / "camera.jpg", exif=exif(6) + thumbnail))
    if decoder == "opencv":  # nvImageCodec refuses these
        paths.append(tmp_path / "stray bytes.jpg")
        paths[-1].write_bytes(paths[25].read_bytes().replace(b"\xff\xdb", b"\0\0\xff\xff\xdb", 1))
    paths.append(saved(picture(), tmp_path / "no such orientation.jpg", exif=exif(0)))
    assert_as_pillow(paths, decoder=decoder)


@each_decoder
@pytest.mark.parametrize("size", [(1, 1), (9, 14), (23, 37), (80, 11), (50, 91)], ids=str)
def test_the_filter_is_pillows_for_any_shape(tmp_path, decoder, size):
    shapes = [(37, 23), (1, 1), (300, 2), (3, 211)]
    paths = [saved(noise(*shape), tmp_path / f"{shape}.png") for shape in shapes]
    options = {"image_size": size, "decoder": decoder}
    images = loaded(*paths, **options)
    assert np.abs(images - [by_pillow(path, size) for path in paths]).max() <= 1
    first = loaded(*paths, data_format="channels_first", **options)
    np.testing.assert_array_equal(first, images.transpose(0, 3, 1, 2))


@each_decoder
@pytest.mark.parametrize("size", [(10, 16), (70, 64)], ids=str)  # no centre falls on an edge
def test_nearest(tmp_path, decoder, size):
    paths = [saved(noise(93, 61), tmp_path / f"{o}.jpg", exif=exif(o)) for o in (1, 7)]
    images = loaded(*paths, image_size=size, interpolation="nearest", decoder=decoder)
    expected = [by_pillow(path, size, resample=Image.NEAREST) for path in paths]
    np.testing.assert_array_equal(images, expected)


@each_decoder
def test_the_centre(tmp_path, decoder):
    wide, tall = (saved(noise(61, 40), tmp_path / f"{o}.png", exif=exif(o)) for o in (1, 6))
    expected = [
        by_pillow(wide, (16, 20), box=(5.5, 0, 55.5, 40)),
        by_pillow(tall, (16, 20), box=(0, 14.5, 40, 46.5)),
    ]
    options = {"image_size": (16, 20), "decoder": decoder}
    assert np.abs(loaded(wide, tall, crop="center", **options) - expected).max() <= 1
    never = kgs.layers.RandomResizedCrop(16, 20, p=0)
    assert np.abs(loaded(wide, tall, crop=never, **options) - expected).max() <= 1


@pytest.mark.parametrize(
    ("size", "decoded"), [((90, 90), 401), ((80, 40), 201), ((40, 40), 101), ((9, 9), 51)]
)
def test_a_large_jpeg_is_decoded_smaller(tmp_path, monkeypatch, size, decoded):
    widths, decode = [], cv2.imdecode
    monkeypatch.setattr(cv2, "imdecode", lambda *a: widths.append((x := decode(*a)).shape[1]) or x)
    grainy = Image.blend(picture(401, 259), noise(401, 259), 0.1)
    paths = [saved(grainy, tmp_path / f"{o}.jpg", quality=95, exif=exif(o)) for o in (1, 3)]
    errors = np.abs(loaded(*paths, image_size=size) - [by_pillow(path, size) for path in paths])
    assert widths == [decoded] * 2
    assert errors.mean() < 0.6 and errors.max() <= 5


def ramps(width, height):
    """Red is a pixel's column, and green its row."""
    x, y = np.meshgrid(np.arange(width), np.arange(height))
    return np.dstack([x, y, 0 * x]).astype("uint8")


def windows_of(images):
    """The left, top, width and height that were cut from `ramps`, for an output of 8 x 8."""
    near, far = images[:, 1, 1, :2].astype(float) + 0.5, images[:, 6, 6, :2].astype(float) + 0.5
    step = (far - near) / 5
    return np.hstack([near - 1.5 * step, 8 * step])


@each_decoder
def test_random_windows_follow_the_layers_law(tmp_path, decoder):
    image, count = ramps(250, 120), 600
    layer = kgs.layers.RandomResizedCrop(8, 8, scale=(0.1, 0.9), ratio=(0.5, 1.6), seed=0, p=0.8)
    turned = Image.fromarray(np.rot90(image))
    path = saved(turned, tmp_path / "a.png", exif=exif(6), compress_level=0)
    ours = loaded(*[path] * count, image_size=8, batch_size=200, crop=layer, decoder=decoder)
    batch = np.broadcast_to(image, (count // 6, *image.shape))
    theirs = np.concatenate([host(layer(batch, training=True)).round() for _ in range(6)])
    ours, theirs = windows_of(ours), windows_of(theirs)
    for measure in (*np.eye(4), [0, 0, 1, -1]):
        # Jittered, or the test would find that the centred windows round differently.
        jitter = np.random.default_rng(0).normal(0, 3, (2, count))
        assert (
            stats.ks_2samp(ours @ measure + jitter[0], theirs @ measure + jitter[1]).pvalue > 0.01
        )
    assert abs(np.mean(np.abs(ours - [65, 0, 120, 120]).max(axis=1) < 2) - 0.2) < 0.05


@each_decoder
def test_a_small_window_keeps_the_detail_of_the_full_image(tmp_path, decoder):
    stripes = np.tile(np.uint8([0, 0, 255, 255]), (320, 80))
    path = saved(Image.fromarray(stripes), tmp_path / "a.jpg", quality=100)
    crop = kgs.layers.RandomResizedCrop(16, 16, scale=(1 / 400,) * 2, ratio=(1, 1))
    assert loaded(path, image_size=16, crop=crop, decoder=decoder, seed=0).std() > 85
    assert loaded(path, image_size=16, decoder=decoder).std() < 3


def test_a_crop_that_would_not_be_honoured_is_refused():
    class Own(kgs.layers.RandomResizedCrop):
        def matrix(self, draws, height, width):
            return np.eye(3)

    for layer in (Own(2, 2), kgs.layers.RandomCrop(2, 2)):
        with pytest.raises(ValueError, match="`crop` must be"):
            loaded("a.png", crop=layer)
    with pytest.raises(ValueError, match=r"\(4, 2\), so `image_size` must be the same"):
        loaded("a.png", crop=kgs.layers.RandomResizedCrop(4, 2))


@pytest.mark.cuda_extra
def test_nvimgcodec_holds_only_so_many_pixels_at_once(tmp_path, monkeypatch):
    from keras_gpu_sources.sources.images import with_nvimgcodec

    counts, resize = [], with_nvimgcodec._resize
    monkeypatch.setattr(with_nvimgcodec, "_PIXELS_AT_ONCE", 5000)
    monkeypatch.setattr(
        with_nvimgcodec, "_resize", lambda *a: counts.append(len(a[1])) or resize(*a)
    )
    widths = (200, 60, 60, 60)
    paths = [saved(picture(w, seed=n), tmp_path / f"{n}.png") for n, w in enumerate(widths)]
    assert_as_pillow(paths, decoder="nvimgcodec")
    assert counts == [1, 2, 1]
