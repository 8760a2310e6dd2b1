"""torch compiles nothing, so the operations are noted as a layer runs on the meta device.

Tensors there have no values, and cannot be mixed with those of the CPU. So a layer takes a GPU's
ways, and fails if it reads a value on the host.
"""

import keras
import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.layers.compiled import results
from tests.layers.helpers import VARIANTS, numpy, portable


def check(name):
    with keras.device("meta"):
        layer, data = VARIANTS[name]()
        call = warm_call(layer, data)
    assert all(x.is_meta for x in keras.tree.flatten(call.result))
    assert call.uploads == []  # each would make the host wait
    assert call.may_use_tf32 == []

    layer, data = VARIANTS[name]()
    small, large = (keras.tree.map_structure(resized(rows), data) for rows in (8, 11))
    with portable():  # no loop
        assert warm_call(layer, small).operations == warm_call(layer, large).operations
    _check_that_routines_agree(name)


def _check_that_routines_agree(name):
    def result():
        layer, data = VARIANTS[name]()
        return numpy(layer(data, training=True))

    with portable():
        expected = result()
    results.assert_close(name, result(), expected)


def resized(rows):
    return lambda x: np.resize(x, (rows, *x.shape[1:]))


def warm_call(layer, data):
    data = keras.tree.map_structure(keras.ops.convert_to_tensor, data)
    layer(data, training=True)
    with Call() as call, _Uploads(call.uploads):
        call.result = layer(data, training=True)
    return call


class Call(TorchDispatchMode):
    """From Ampere on, cuBLAS and cuDNN may round float32 factors to 10 bits, which is TF32."""

    def __init__(self):
        super().__init__()
        self.operations, self.uploads, self.may_use_tf32 = [], [], []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        self.operations.append(name)
        if name == "convolution":
            # torch has a kernel of its own for two or more channels that are stored as planes.
            layouts = map(torch._prims_common.suggest_memory_format, args[:2])
            if args[-1] == 1 or torch.channels_last in layouts:
                self.may_use_tf32.append(name)
        elif name.endswith(("mm", "mv", "matmul")):
            self.may_use_tf32.append(name)
        return function(*args, **(kwargs or {}))


class _Uploads(torch.overrides.TorchFunctionMode):
    """Notes each tensor that is made from data of the host."""

    def __init__(self, found):
        super().__init__()
        self.found = found

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.tensor, torch.as_tensor, torch.asarray, torch.Tensor.to):
            data = args[0]
            if not isinstance(data, torch.Tensor) or data.is_cpu:
                self.found.append(data)
        return function(*args, **(kwargs or {}))
