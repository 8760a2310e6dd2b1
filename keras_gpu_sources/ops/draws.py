"""Random numbers for each sample, from a counter-based hash.

The frameworks' own generators would do for one backend, but they differ from each other and with
XLA, torch's reads its seed on the host at each call, and TensorFlow's beta has no XLA kernel.
"""

import math
import numbers
from typing import Any

from keras import ops

from keras_gpu_sources import arguments
from keras_gpu_sources.ops import clips, expressions, tensors
from keras_gpu_sources.ops.expressions import BITS, MIX, ODD, Expression
from keras_gpu_sources.ops.native import native
from keras_gpu_sources.ops.tensors import Scalar, Tensor

_GOLDEN = 0x9E3779B9
_FRAMES = 0x5BD1E995  # sets the salts of frames apart from those of their clips
# Single numbers are made this many at a time, which is all that most layers need.
_BLOCK = 8


class Draws:
    """The random numbers of one call of one layer. Each method gives new ones.

    A method returns one number for each sample, `(batch,)`, or with `shape=` a tensor of
    `(batch, *shape)`. Each of its other arguments is a number, or one for each sample.

    Args:
        state: Two integers, the layer's seed and its call count.
        salt: Tells kinds of layer apart, so that layers given one seed are independent.
        count: The number of samples.
        frames: For clips, how many frames each has. A sample's numbers are repeated for each.
    """

    def __init__(self, state: Tensor, salt: int, count: Scalar, frames: Scalar = None) -> None:
        self._state = state
        self._salt = salt
        self._count = count
        self._frames = frames
        self._columns: list[Tensor] = []

    @property
    def frames(self) -> Scalar:
        """How many frames each clip has. None for images."""
        return self._frames

    def uniform(self, low: Scalar = 0.0, high: Scalar = 1.0, *, shape: Any = ()) -> Tensor:
        """float32 numbers from `low` to `high`."""
        sizes = _sizes(shape)
        if not sizes:
            if not self._columns:
                self._columns = self._block()
            unit = self._columns.pop(0)
        else:
            unit = self._unit(sizes)
        low, high = _parameter("low", low, unit), _parameter("high", high, unit)
        if tensors.is_known(low) and tensors.is_known(high) and (low, high) == (0, 1):
            return unit
        return low + (high - low) * unit

    def normal(self, *, shape: Any = ()) -> Tensor:
        """float32 numbers with a mean of 0 and a standard deviation of 1."""
        unit = self._unit(_sizes(shape))
        unit *= 2  # on torch these work in place, which saves a large allocation each
        unit -= 1
        normal = ops.erfinv(unit)
        normal *= math.sqrt(2)
        return normal

    def integers(self, low: Scalar, high: Scalar, *, shape: Any = ()) -> Tensor:
        """int32 numbers from `low` up to, but not including, `high`."""
        for name, bound in (("low", low), ("high", high)):
            if isinstance(bound, numbers.Real):  # float32 holds every integer up to here
                arguments.integer(name, bound, -(2**BITS), 2**BITS)
        unit = self.uniform(shape=shape)
        low, high = _parameter("low", low, unit), _parameter("high", high, unit)
        if tensors.is_known(low) and tensors.is_known(high) and not 0 < high - low <= 2**BITS:
            arguments.refuse("high", f"above low={low:g}, by at most 2**{BITS}", high)
        return native.cast(low + ops.floor(unit * (high - low)), "int32")

    def chance(self, p: Scalar, *, shape: Any = ()) -> Tensor:
        """Booleans, each true with the probability `p`."""
        unit = self.uniform(shape=shape)
        p = _parameter("p", p, unit)
        return unit < (arguments.number("p", p, 0.0, 1.0) if tensors.is_known(p) else p)

    def key(self) -> "KeyTensor":
        """A key for `kgs.random`, to pass to a kernel through `kgs.ops.launch`."""
        return KeyTensor(_key(self._state, *self._next_salts()))

    def for_each_frame(self) -> "Draws":
        """Draws that differ between the frames of a clip, as noise does. For images, these."""
        if self._frames is None:
            return self
        return Draws(self._state, self._next_salt() ^ _FRAMES, self._count * self._frames)

    def _next_salt(self) -> int:
        self._salt = (self._salt + _GOLDEN) % 2**32
        return self._salt

    def _next_salts(self) -> tuple[Any, Any]:
        return native.to_words(self._next_salt()), native.to_words(native.replica())

    def _block(self) -> list[Tensor]:
        return list(ops.unstack(native.materialize(self._unit((_BLOCK,))), axis=1))

    def _unit(self, sizes: tuple) -> Tensor:
        """`(batch, *sizes)` numbers, uniform in the open interval from 0 to 1."""
        known = [size for size in (self._count, *sizes) if isinstance(size, int)]
        if math.prod(known) > arguments.MAX_DRAWS:
            expected = f"small enough for at most {arguments.MAX_DRAWS} numbers in the whole batch"
            arguments.refuse("shape", expected, sizes)
        if expressions.can_draw_from(self._state):
            unit = expressions.uniform(self._state, self._next_salt(), (self._count, *sizes))
        else:
            unit = _uniform(self._state, *self._next_salts(), shape=(self._count, *sizes))
        return clips.repeat(unit, self._frames)


class DeferredDraws(Draws):
    """The same numbers, but those of `uniform` and `chance` as expressions where that pays."""

    def _block(self) -> list[Tensor]:
        if self._frames is not None or not expressions.can_draw_from(self._state):
            return super()._block()
        salt = self._next_salt()
        return [expressions.draw(self._state, salt, i, _BLOCK) for i in range(_BLOCK)]


class KeyTensor:
    """A key for `kgs.random` that is on the device, as four 32-bit words."""

    def __init__(self, words: Tensor) -> None:
        self._words = words

    @property
    def words(self) -> Tensor:
        return self._words


def _parameter(name: str, value: Any, like: Tensor) -> Scalar:
    if tensors.is_known(value) or isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, Expression):
        return value
    shape = getattr(value, "shape", None)
    if shape is None or not (len(shape) == 0 or tensors.agree(shape, like.shape[:1])):
        arguments.refuse(name, "a number, or a tensor with one for each sample", value)
    return tensors.per_sample(native.cast(value, "float32"), like)


def _sizes(shape: Any) -> tuple:
    sizes = (shape,) if isinstance(shape, numbers.Integral) else tuple(shape)
    if any(size is None for size in sizes):
        arguments.refuse("shape", "known, so take it from `keras.ops.shape(images)`", shape)
    return tuple(
        arguments.integer("shape", size, 0) if isinstance(size, numbers.Real) else size
        for size in sizes
    )


@native.compiled
def _uniform(state: Tensor, salt: Any, replica: Any, *, shape: tuple) -> Tensor:
    key = _mix(native.to_words(state) * native.to_words(ODD) + salt)
    counter = native.to_words(native.indices(math.prod(shape)))
    words = _mix(_mix(counter + key[0]) ^ (key[1] + replica))
    unit = (native.cast(native.shift_right(words, 32 - BITS), "float32") + 0.5) * 2.0**-BITS
    return native.reshape(unit, shape)


@native.compiled
def _key(state: Tensor, salt: Any, replica: Any) -> Tensor:
    bits = _mix(native.to_words(state) * native.to_words(ODD) + salt)
    # The replica joins the seed's word. In the call count's, it could equal another call's key.
    first = (bits + replica)[:1]
    return native.concatenate([first, bits[1:], bits ^ bits], 0)  # and a row offset of 0


def _mix(words: Tensor) -> Tensor:
    """Chris Wellons's `lowbias32`: one-to-one, and each input bit flips half of the output."""
    # On torch these work in place, which saves a large allocation each. `words` is used up.
    for shift, factor in MIX:
        words ^= native.shift_right(words, shift)
        words *= native.to_words(factor)
    words ^= native.shift_right(words, 16)
    return words
