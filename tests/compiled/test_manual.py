import re

import numpy as np
import pytest

from tests import processes
from tests.sources.helpers import BACKEND, host

# With no compiled loop, the page's thousands of steps take several seconds.
pytestmark = [pytest.mark.slow] if BACKEND == "torch" else []


def test_the_code_of_the_manual_runs():
    page, names = (processes.ROOT / "docs" / "compiled.md").read_text(), {"__name__": "manual"}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    np.testing.assert_allclose(
        np.hstack(list(map(np.ravel, names["model"].get_weights()))), [3, 0], atol=0.01
    )
    assert 0.095 < host(names["noisy"]).std() < 0.105
