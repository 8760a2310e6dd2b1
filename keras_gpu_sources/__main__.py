"""`python -m keras_gpu_sources`: tells what is installed, and tests the hand-over here."""

import argparse
import importlib.metadata
import platform
import shutil
import subprocess
import sys

from keras_gpu_sources import __version__
from keras_gpu_sources.devices.base import DeviceName

_PACKAGES = (
    "keras",
    "tensorflow",
    "jax",
    "torch",
    "numpy",
    "numba",
    "numba-cuda",
    "cupy",
    "cupy-cuda12x",
    "cupy-cuda13x",
)


def _print_versions() -> None:
    print(f"{'keras_gpu_sources':20}{__version__}")
    print(f"{'python':20}{platform.python_version()} on {platform.system()} {platform.machine()}")
    for name in _PACKAGES:
        try:
            print(f"{name:20}{importlib.metadata.version(name)}")
        except importlib.metadata.PackageNotFoundError:
            continue


def _gpus() -> list[str]:
    """The cards that the driver knows, whether or not a framework can use them."""
    if shutil.which("nvidia-smi") is None:
        return []
    query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return answer.stdout.splitlines()


def _with_card(device: str) -> str:
    if not device.startswith("cuda"):
        return device
    import cupy  # a source has imported it already, or has said how to install it

    card = cupy.cuda.runtime.getDeviceProperties(DeviceName.parse(device).number)["name"]
    return f"{device} ({card.decode()})"


def _test(device: str, gpus: list[str]) -> bool:
    import keras

    from keras_gpu_sources.checking.races import races
    from keras_gpu_sources.kernels.numba import optional_cuda, versions
    from keras_gpu_sources.sources.device_source import DeviceSource

    print(f"{'backend':20}{keras.backend.backend()}")
    device = DeviceSource(lambda batch: None, batch_size=1, device=device).device
    print(f"{'device':20}{_with_card(device)}\n")
    if optional_cuda.import_error:
        print(f"{versions.import_advice()}\n")
    passed = True
    for description, wrong in races(device):
        print(f"{description}: {f'WRONG DATA at steps {wrong}' if wrong else 'right data'}")
        passed = passed and not wrong
    if not passed:
        print(
            f"\nFAILED: on {device} the model saw data that the routine had not written for that "
            'step. Do not train on this device: pass device="cpu" to the source for now, and '
            "report this output to the maintainers."
        )
    elif device.startswith("cuda"):
        print(f"\nPASSED on {device}.")
    elif gpus:
        print(
            "\nPASSED on the CPU only. This machine has a GPU, which was not tested. To use it, "
            "install the backend's CUDA build, and this package's cu12 or cu13 extra."
        )
    else:
        print("\nPASSED on the CPU. No GPU was found, so none was tested.")
    return passed


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m keras_gpu_sources", description=__doc__)
    parser.add_argument("--device", default="auto", help="auto (the default), cpu, cuda or cuda:N")
    device = parser.parse_args(argv).device
    _print_versions()
    gpus = _gpus()
    for gpu in gpus or ["none found"]:
        print(f"{'GPU':20}{gpu}")
    try:
        return 0 if _test(device, gpus) else 1
    except ImportError as error:
        advice = (
            "Install this package's tensorflow, jax or torch extra, and set KERAS_BACKEND to that "
            "backend."
        )
        print(f"\nFAILED: {error}. {advice}")
    except Exception as error:  # the package's own errors carry their remedies
        print(
            f"\nFAILED: {type(error).__name__}: {error}", *getattr(error, "__notes__", []), sep="\n"
        )
    return 1


if __name__ == "__main__":
    sys.exit(main())
