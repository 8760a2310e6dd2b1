import re

import numpy as np
import pytest
from scipy import stats

from tests import processes


def test_the_page_on_slow_simulators_runs():
    page = (processes.ROOT / "docs" / "slow-simulators.md").read_text()
    names = {"__name__": "manual"}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    weights = np.hstack(list(map(np.ravel, names["model"].get_weights())))
    np.testing.assert_allclose(weights, [1, 2], atol=0.01)
    share = np.mean(names["history"].history["nonfinite_share"])
    assert share == pytest.approx(stats.norm.cdf(-2), abs=0.004)
