"""Two processes train together, and each makes its own rows."""

import contextlib
import socket

import pytest

from tests import processes
from tests.sources.helpers import BACKEND, KERAS

pytestmark = pytest.mark.slow


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


@pytest.mark.skipif(BACKEND == "torch" and KERAS < (3, 16), reason="this Keras has no DDP")
def test_two_processes():
    ports, module = free_ports(2), "tests.distribution.one_of_two_processes"
    both = [processes.start("-m", module, rank, *ports, CUDA_VISIBLE_DEVICES="") for rank in (0, 1)]
    assert "trained alike" in processes.finish(*both, timeout=120)
