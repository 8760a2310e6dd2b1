"""`ImageSource` on a GPU, with either decoder."""

import numpy as np
import pytest

pytest.importorskip("cv2", reason="needs the images extra")

from PIL import Image, ImageOps

import keras_gpu_sources as kgs
from tests.gpu.test_two_devices import joined_halves
from tests.sources.images.pictures import by_pillow, exif, picture, saved, source_of
from tests.stand_in import driver

pytestmark = pytest.mark.gpu
SIZE = (9, 12)


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder, kinds = tmp_path_factory.mktemp("pictures"), ("jpg", "jpg", "png", "tif")
    return [
        saved(picture(20 + n, 22, n), folder / f"{n}.{kinds[n % 4]}", exif=exif(n % 8 + 1))
        for n in range(12)
    ]


@pytest.fixture(params=["opencv", "nvimgcodec"])
def decoder(request, monkeypatch, gpu):
    if request.param == "nvimgcodec" and driver.is_installed():
        from tests.gpu.on_stand_in.host_decoder import HostDecoder

        monkeypatch.setattr("nvidia.nvimgcodec.Decoder", HostDecoder)
    elif request.param == "nvimgcodec":
        pytest.importorskip("nvidia.nvimgcodec", reason="needs an nvimgcodec extra")
    return request.param


def test_pillows_pixels_and_their_labels_reach_the_model(model, paths, decoder):
    options = {"image_size": SIZE, "shuffle": True, "seed": 0, "decoder": decoder}
    batches = list(source_of(paths, labels=range(12), device="cuda", **options))
    assert {model.gpu_of(tensor) for batch in batches for tensor in batch} == {0}
    x, y = (np.concatenate(model.to_numpy(list(part))) for part in zip(*batches, strict=True))
    assert sorted(y) == list(range(12))
    for image, number in zip(x.astype(int), y, strict=True):
        errors = np.abs(image - by_pillow(paths[number], SIZE))
        # A card's JPEG decoder is not libjpeg, and the standard leaves it some room.
        assert errors.mean() < 2 if paths[number].suffix == ".jpg" else errors.max() <= 1


def test_padded_windows_and_their_targets_are_the_cpus(framework, paths, decoder, tmp_path):
    files = [path for path in paths if path.suffix != ".jpg"]
    greys = [ImageOps.exif_transpose(Image.open(path)).convert("L") for path in files]
    options = {
        "masks": [saved(grey, tmp_path / f"{n}.png") for n, grey in enumerate(greys)],
        "boxes": [{"boxes": [[2, 3, 15, 17]], "labels": [1]}] * len(files),
        "crop": kgs.layers.RandomScaledCrop(*SIZE, fill_value=99, mask_fill_value=255),
        "image_size": SIZE,
        "seed": 0,
    }
    x, y = framework.to_numpy(source_of(files, device="cuda", decoder=decoder, **options)[0])
    expected = framework.to_numpy(source_of(files, **options)[0])
    assert np.abs(x.astype(int) - expected[0]).max() <= 1 and (x == 99).all(-1).any()
    np.testing.assert_equal(y, expected[1])


def test_a_sound_file_that_nvimgcodec_fails_on_is_not_skipped(framework, paths, monkeypatch):
    class OutOfMemory:
        def __init__(self, **options):
            pass

        def decode(self, streams, **options):
            return [None] * len(streams)

    pytest.importorskip("nvidia.nvimgcodec", reason="needs an nvimgcodec extra")
    monkeypatch.setattr("nvidia.nvimgcodec.Decoder", OutOfMemory)
    options = {"image_size": SIZE, "decoder": "nvimgcodec", "device": "cuda", "prefetch": 0}
    with pytest.warns(UserWarning, match="lack of memory on cuda:0"):
        x = framework.to_numpy(source_of(paths, labels=None, **options)[0])
    for image, path in zip(x.astype(int), paths, strict=False):
        assert np.abs(image - by_pillow(path, SIZE)).max() <= 1


def test_each_gpu_makes_its_rows(framework, scope, paths, decoder):
    crop = kgs.layers.RandomResizedCrop(*SIZE)
    options = {"image_size": SIZE, "crop": crop, "shuffle": True, "seed": 0, "decoder": decoder}
    source = source_of(paths, labels=None, device="auto", **options)
    whole = np.concatenate(framework.to_numpy(list(source)))
    np.testing.assert_array_equal(joined_halves(source, scope), whole)
