"""`python -m keras_gpu_sources` and `kgs.check` on a GPU."""

import pytest

import keras_gpu_sources as kgs
from keras_gpu_sources.__main__ import main
from tests.gpu import routines
from tests.gpu.routines import source_of

pytestmark = pytest.mark.gpu


@pytest.mark.framework_kernels
def test_the_self_test_passes(framework, capsys):
    assert main([]) == 0
    assert "PASSED on cuda:0" in capsys.readouterr().out


def test_check_reads_a_gpu_source(framework):
    assert "cuda:0" in str(kgs.check(source_of(routines.pooled(1))))
    with pytest.raises(kgs.CheckError, match="never written"):
        kgs.check(source_of(lambda batch: batch.empty((batch.size, 2))))
