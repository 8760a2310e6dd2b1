"""What an `ImageSource` sends across the bus, and its one wait."""

import numpy as np
import pytest

from keras_gpu_sources.devices.cuda import _EventReady
from tests.sources.images.pictures import greys, numbered, source_of
from tests.stand_in import driver


@pytest.fixture
def paths(tmp_path):
    return numbered(tmp_path, [f"{number}.png" for number in range(8)])


def test_opencv_uploads_uint8_from_pinned_memory_and_no_more(framework, paths):
    source = source_of(paths, labels=None, image_size=5, device="cuda", prefetch=0)
    source.at(0)
    with driver.logged() as log:
        list(source)
    copies = [(call.kind, call.nbytes) for call in log if "load" in call.kind]
    assert copies == [("upload", 4 * 5 * 5 * 3)] * 2


@pytest.mark.once
def test_without_its_wait_the_kernel_reads_images_that_were_freed(framework, paths, monkeypatch):
    pytest.importorskip("nvidia.nvimgcodec")
    from tests.gpu.on_stand_in.host_decoder import HostDecoder

    def read():
        source = source_of(paths, labels=None, decoder="nvimgcodec", device="cuda", prefetch=0)
        return greys(np.concatenate(framework.to_numpy(list(source))))

    monkeypatch.setattr("nvidia.nvimgcodec.Decoder", HostDecoder)
    assert read() == list(range(8))
    monkeypatch.setattr(_EventReady, "wait", lambda self: None)
    assert read() != list(range(8))
