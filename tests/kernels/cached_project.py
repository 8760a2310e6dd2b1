"""A user's project with a cached kernel, in which each number comes from another kind of place."""

import types

from keras_gpu_sources.kernels.cache import fingerprint
from keras_gpu_sources.kernels.numba import extensions

FILES = {
    "settings.py": "SCALE = 101\nPASSED = 102\n",
    "helpers.py": """
import collections, enum, numba, numpy as np
from numba import cuda
from numba.extending import overload, register_jitable
import settings

CONSTANT, TABLE = 103, np.array([0, 104])

class Kind(enum.IntEnum):
    A = 105

@numba.njit
def deepest():
    return 106

@cuda.jit(device=True)
def helper(default=107):
    return deepest(), default, CONSTANT, settings.SCALE

@register_jitable
def read(module):
    return module.PASSED

Pair = collections.namedtuple("Pair", "a b")
PARTS = 0.5, (Kind.A, 109)
PAIR, RATE = Pair(0, 108), np.float32(110)

def unused():
    pass

overload(unused)(lambda: lambda: 0)
""",
    "project.py": """
from numba import cuda
import helpers, settings
from helpers import TABLE, Kind

def make(closed):
    @cuda.jit(cache=True)
    def kernel(out):
        out[5], out[6], out[2], out[0] = helpers.helper()
        out[1], out[3], out[4] = helpers.read(settings), TABLE[1], Kind.A.value
        out[7], out[8], out[9] = helpers.PAIR.b, helpers.PARTS[1][1], helpers.RATE
        out[10], out[11] = closed, 112

    return kernel

kernel = make(111)
""",
}
NUMBERS = list(range(101, 113))


def write(folder, edited=None):
    """With the number `edited` made 900."""
    for name, text in FILES.items():
        (folder / name).write_text(text.replace(str(edited), "900") if edited else text)
    return [900 if number == edited else number for number in NUMBERS]


def hide_extensions(monkeypatch):
    """Other tests extend operators and methods, after which no kernel of the process is cached."""
    earlier = {part for extension in extensions.registered() for part in extension.parts}
    later = types.SimpleNamespace(**vars(extensions))
    later.registered = lambda: [e for e in extensions.registered() if set(e.parts) - earlier]
    monkeypatch.setattr(fingerprint, "extensions", later)
