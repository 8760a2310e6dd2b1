"""Local, shared and constant arrays."""

import math
from collections.abc import Callable, Hashable
from typing import Any

from numba import types
from numba.core import cgutils, errors
from numba.core.typing.npydecl import parse_dtype
from numba.extending import intrinsic

from keras_gpu_sources.kernels.cpu import thread
from keras_gpu_sources.kernels.cpu.thread import I8, I64

_ALIGNMENT = 16
_MAX_LOCAL_BYTES = 512 * 1024  # CUDA's limit. Far more would overflow the CPU's stack.


def aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


class Layout:
    """Gives each place in the source that declares an array its own bytes, as CUDA does."""

    def __init__(self) -> None:
        self.size = 0
        self._offsets: dict[Hashable, int] = {}

    def offset(self, site: Hashable, size: int) -> int:
        if (site, size) not in self._offsets:
            self._offsets[site, size] = self.size
            self.size += aligned(size)
        return self._offsets[site, size]


def stack_array() -> Any:
    """`cuda.local.array`, in a function that runs to its end without a pause."""

    def allocate(builder: Any, size: int, item: Any) -> Any:
        with builder.goto_entry_block():
            data = builder.alloca(I8, size)
            data.align = _ALIGNMENT
            cgutils.memset(builder, data, I64(size), 0)
        return data

    return _declaration("cuda.local.array", allocate)


def frame_array(layout: Layout, site: Hashable) -> Any:
    """`cuda.local.array`, in a thread that gives up its stack at each barrier."""

    def allocate(builder: Any, size: int, item: Any) -> Any:
        base = builder.load(thread.address(builder, 4 * thread.LOCALS, I8.as_pointer()))
        return builder.gep(base, [I64(layout.offset((site, item), size))])

    return _declaration("cuda.local.array", allocate)


def shared_array(layout: Layout, site: Hashable) -> Any:
    """`cuda.shared.array`. Dynamic memory comes first, and the fixed arrays follow it."""

    def allocate(builder: Any, size: int, item: Any) -> Any:
        if size == 0:
            return thread.address(builder, thread.SHARED, I8)
        dynamic = builder.add(thread.read(builder, thread.DYNAMIC_BYTES), I64(_ALIGNMENT - 1))
        start = builder.and_(dynamic, I64(-_ALIGNMENT))
        start = builder.add(start, I64(thread.SHARED + layout.offset((site, item), size)))
        return thread.address(builder, start, I8)

    return _declaration("cuda.shared.array", allocate, may_be_dynamic=True)


def _declaration(
    name: str, allocate: Callable[[Any, int, Any], Any], may_be_dynamic: bool = False
) -> Any:
    @intrinsic(prefer_literal=True)
    def array(typing_context: Any, shape: Any, dtype: Any) -> Any:
        literals = list(shape) if isinstance(shape, types.BaseTuple) else [shape]
        if not all(isinstance(size, types.IntegerLiteral) for size in literals):
            raise errors.TypingError(f"The shape of a {name} must be constant. Received: {shape}")
        sizes = [size.literal_value for size in literals]
        dynamic = may_be_dynamic and sizes == [0]
        if min(sizes) < 1 and not dynamic:
            raise errors.TypingError(f"The shape of a {name} must be positive. Received: {sizes}")
        item = parse_dtype(dtype)
        if item is None:
            raise errors.TypingError(f"{name} needs a dtype such as float32. Received: {dtype}")
        array_type = types.Array(item, len(sizes), "C")

        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            itemsize = context.get_abi_sizeof(context.get_data_type(item))
            size = itemsize * math.prod(sizes)
            if size > _MAX_LOCAL_BYTES:
                raise errors.TypingError(
                    f"A {name} of {size} bytes is too large. Pass in a batch.empty array."
                )
            data = allocate(builder, size, item)
            extents = sizes
            if dynamic:
                extents = [builder.udiv(thread.read(builder, thread.DYNAMIC_BYTES), I64(itemsize))]
            return thread.make_array(context, builder, array_type, data, extents)

        return array_type(shape, dtype), codegen

    return array


@intrinsic
def check_flat_index(typing_context: Any, container: Any, index: Any) -> Any:
    """Numba's bounds checks leave out `array.flat[index]`."""
    if not (isinstance(container, types.NumpyFlatType) and isinstance(index, types.Integer)):
        return types.none(container, index), lambda context, *_: context.get_dummy_value()

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        size = context.get_function(len, types.intp(container))(builder, args[:1])
        cgutils.do_boundscheck(context, builder, args[1], size)
        return context.get_dummy_value()

    return types.none(container, types.intp), codegen


@intrinsic
def const_array_like(typing_context: Any, array: Any) -> Any:
    """Numba has already frozen a global array into the code."""
    if isinstance(array, types.Array):
        return array(array), lambda context, builder, signature, args: args[0]
    return None
