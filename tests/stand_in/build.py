"""Compiles native/ into a folder that looks like a CUDA toolkit. It is kept under build/."""

import fcntl
import hashlib
import importlib.util
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = HERE.parents[1] / "build" / "stand_in"
CORE = "libstandin.so"

# Each is an empty library that needs the core, which is where `dlsym` then looks.
LIBRARIES = [
    *("libcuda.so.1", "libcudart.so.12", "libcublas.so.12", "libcublasLt.so.12", "libcudnn.so.9"),
    *("libcufft.so.11", "libcusolver.so.11", "libcusparse.so.12", "libnccl.so.2"),
    "libnvidia-ml.so.1",
]
# What torch's wheel, which is for CUDA 13, links to besides.
TORCH_LIBRARIES = [
    *("libcudart.so.13", "libcublas.so.13", "libcublasLt.so.13", "libcufft.so.12"),
    *("libcufile.so.0", "libcupti.so.13", "libcurand.so.10", "libcusparseLt.so.0"),
    *("libnvrtc.so.13", "libnvshmem_host.so.3"),
]
_FLAGS = [
    *("-std=c++20", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wno-sign-compare"),
    *("-fwrapv", "-frounding-math", "-ffp-contract=off"),  # PTX says how to wrap, round and fuse
]


def nvidia_folder(part):
    """Where one of NVIDIA's wheels is, which the cu12 extra brings."""
    return Path(importlib.util.find_spec(f"nvidia.{part}").submodule_search_locations[0])


def toolkit():
    """The folder, built if this version of the source has not been."""
    sources = [Path(__file__), HERE / "assembler.sh", *sorted(HERE.glob("native/**/*.*"))]
    digest = _digest(*(path.read_bytes() for path in sources), bytes(nvidia_folder("cuda_nvcc")))
    folder = CACHE / f"toolkit-{digest}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # suites run side by side
        if not (folder / "done").exists():
            print("Building the stand-in driver.", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            (folder / "bin").mkdir(parents=True)
            _build_libraries(folder)
            for tool in ("ptxas", "nvlink"):
                shutil.copy(HERE / "assembler.sh", folder / "bin" / tool)
            (folder / "nvvm").symlink_to(nvidia_folder("cuda_nvcc") / "nvvm")  # for libdevice
            (folder / "done").touch()
    return folder


def _build_libraries(folder):
    missing = folder / "missing.cc"
    missing.write_text(_failing_definitions())
    with ThreadPoolExecutor(4) as pool:
        objects = list(pool.map(_compile, [*sorted(HERE.glob("native/**/*.cc")), missing]))
    _run("c++", "-shared", f"-Wl,-Bsymbolic,-soname,{CORE}", *objects, "-o", folder / CORE)
    for name in LIBRARIES + TORCH_LIBRARIES:
        # torch compiles some kernels as it runs, for which NVRTC 12 will do.
        real = nvidia_folder("cuda_nvrtc") / "lib/libnvrtc.so.12" if "nvrtc" in name else None
        options = f"-Wl,--no-as-needed,-soname,{name},-rpath,$ORIGIN"
        _run("cc", "-shared", options, real or folder / CORE, "-o", folder / name)


def _compile(source):
    # Only what runs for each thread or each cell is worth the time that optimising takes.
    is_hot = source.parent.name == "ptx" or source.stem in ("cublas", "images", "memory")
    flags = [*_FLAGS, "-O2" if is_hot else "-O0", *_includes()]
    whole_text = _run("c++", *flags, "-E", "-P", source)
    target = CACHE / f"{source.stem}-{_digest(whole_text.encode(), str(flags[:-2]).encode())}.o"
    if not target.exists():
        _run("c++", *flags, "-c", source, "-o", target)
    return target


def _failing_definitions():
    """A weak one for each function in CUDA's headers. `cuda.core` refuses a driver with gaps."""
    headers = "#include <cuda.h>\n#include <cuda_runtime_api.h>\n"
    declared = _run("cc", "-E", *_includes(), "-", input=headers)
    names = sorted(set(re.findall(r"(?:CUresult|cudaError_t)\s+(cu\w+)\(", declared)))
    return 'extern "C" int standInMissing(const char*);\n' + "".join(
        f'extern "C" [[gnu::weak, gnu::visibility("default")]] int {name}() '
        f'{{ return standInMissing("{name}"); }}\n'
        for name in names
    )


def _includes():
    return [f"-isystem{nvidia_folder(part) / 'include'}" for part in ("cuda_runtime", "cuda_nvcc")]


def _digest(*contents):
    return hashlib.sha1(b"\0".join(contents)).hexdigest()[:12]


def _run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout
