"""A user's project with a cached kernel, in which each number comes from another kind of place."""

FILES = {
    "settings.py": "SCALE = 101\nPASSED = 102\n",
    "helpers.py": """
import enum, numba, numpy as np
from numba import cuda, types
from numba.extending import intrinsic, overload, overload_method, register_jitable
from numba.cuda import extending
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

def overloaded():
    pass

@overload(overloaded)
def _():
    value = 108
    return lambda: value

@getattr(extending, "overload_method", overload_method)(types.Float, "tagged", target="cuda")
def _(x):
    return lambda x: 109

@intrinsic
def emitted(typing_context):
    return types.int64(), lambda context, *_: context.get_constant(types.int64, 110)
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
        out[7], out[8], out[9] = helpers.overloaded(), out[0].tagged(), helpers.emitted()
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
