import sys

import pytest

from tests.stand_in import install

if not install.is_installed:
    pytest.exit("Run these tests with `python -m tests.stand_in`.", returncode=4)

from keras_gpu_sources.handover import base as handover
from keras_gpu_sources.sources import source  # noqa: F401 (so that it is there to be patched)
from tests.stand_in.driver import DEVICES
from tests.stand_in.frameworks import FRAMEWORKS
from tests.stand_in.leftovers import free_old_sources


@pytest.fixture(autouse=True)
def driver():
    """Starts each test with idle streams that run late, and fails it on any fault."""
    driver = install.driver
    driver.scheduler.set_order(None)
    free_old_sources()
    driver.log.clear()
    yield driver
    with install.exclusive():
        for device in range(DEVICES):
            driver.scheduler.complete_device(device)
    faults, driver.faults = driver.faults, []
    assert not faults, "\n".join(faults)


@pytest.fixture
def use(monkeypatch):
    """`use(name)` makes that framework the one that sources hand their batches to."""
    real = handover.active_handover
    modules = [m for name, m in sys.modules.items() if name.startswith("keras_gpu_sources.")]
    users = [module for module in modules if vars(module).get("active_handover") is real]

    def switch(name):
        framework = FRAMEWORKS[name]()
        for module in users:
            monkeypatch.setattr(module, "active_handover", lambda: framework.handover)
        return framework

    return switch


@pytest.fixture(params=FRAMEWORKS)
def framework(request, use):
    return use(request.param)


@pytest.fixture(params=[None, 1, 2, 3], ids=lambda seed: f"seed {seed}" if seed else "late")
def model(request, framework, driver):
    driver.scheduler.set_order(request.param)
    return framework


@pytest.fixture
def gpu():
    """The cases in tests/gpu ask for this."""
