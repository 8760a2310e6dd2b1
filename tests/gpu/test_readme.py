"""The README's first script trains on the first GPU."""

import runpy

import numpy as np
import pytest

import keras_gpu_sources as kgs
from tests import readme
from tests.gpu.regression import assert_on_first_gpu
from tests.stand_in import driver

pytestmark = [pytest.mark.gpu, pytest.mark.framework_kernels]


@pytest.mark.parametrize("options", ["", ", compiled=True"], ids=["as it stands", "compiled"])
def test_the_readmes_first_script(framework, tmp_path, options):
    code, script = readme.first_script(), tmp_path / "readme.py"
    assert "num_batches=500" in code
    script.write_text(code.replace("num_batches=500", f"num_batches=500{options}"))
    names = runpy.run_path(str(script))
    model = names["model"]
    assert_on_first_gpu(model, kgs.DeviceSource(names["simulate"], batch_size=1))
    # Its target is the sum of the row.
    np.testing.assert_allclose(model.get_weights()[0], 1, atol=1e-3)
    assert model.history.history["loss"][-1] < 1e-6
    if driver.is_installed() and framework.name != "torch":
        # XLA may run the first of the 1,000 steps with no graph.
        assert sum(call.kind == "graph launch" for call in driver.take_log()) >= 999
