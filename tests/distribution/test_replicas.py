"""Each replica makes its own rows, on the frameworks' own engines."""

import pytest

from tests import processes
from tests.sources.helpers import only_on

pytestmark = pytest.mark.slow


@only_on("tensorflow", "jax")
def test_two_replicas_in_one_process():
    out = processes.run(
        "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/distribution/two_replicas.py"
    )
    assert " passed" in out
