"""The few image primitives that each framework does its own way.

`ops/` is written in `keras.ops` and these. They exist where `keras.ops` would narrow a dtype,
refuse an empty tensor, upload a number, add a pass over the pixels, or miss a fast kernel.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

Tensor = Any
Scalar = Any  # a Python number if it is known while tracing; else a tensor, maybe one a sample
Plain = Callable[[Tensor], Tensor]  # the same work in plain operations, for want of a kernel
Strips = Callable[[Tensor, int, int], list[Tensor]]  # (x, axis, radius) to the two borders
PairReader = Callable[[Tensor], tuple[Tensor, Tensor]]


class Result(NamedTuple):
    shape: tuple
    dtype: str


class Primitives(Protocol):
    """What the module of each backend holds."""

    # As in NumPy.
    amax: Callable
    amin: Callable
    clip: Callable
    concatenate: Callable
    flip: Callable
    reshape: Callable
    transpose: Callable
    where: Callable

    def minimum(self, a: Scalar, b: Scalar, /) -> Tensor: ...
    def maximum(self, a: Scalar, b: Scalar, /) -> Tensor: ...
    def cast(self, x: Scalar, dtype: Any) -> Tensor: ...
    def take(self, x: Tensor, index: Tensor, axis: int = 0) -> Tensor: ...
    def shift_right(self, words: Tensor, bits: int) -> Tensor: ...

    def entry_point(self, function: Callable) -> Callable:
        """Mark a function that user code calls."""

    def compiled(self, function: Callable) -> Callable:
        """Mark a pure function, whose keyword-only arguments are static."""

    def fuses(self) -> bool:
        """Whether a compiler merges element-wise operations."""

    def merged(self, function: Plain, images: Tensor) -> Tensor:
        """`function(images)`, compiled by itself if that pays. For code that runs in training."""

    def by_device(self, on_cpu: Plain, elsewhere: Plain, x: Tensor) -> Tensor:
        """One of two ways to the same result, picked by the device that computes it."""

    def may_use_routines(self, is_random: bool) -> bool:
        """False if it is already plain that this call needs the portable code."""

    def choose(
        self, routine: Callable, portable: Callable, tensors: list[Tensor], result: Result
    ) -> Tensor:
        """`routine(*tensors)` on one CPU. On any other device, and for a gradient, `portable`."""

    def calls_directly(self) -> bool:
        """Whether Python calls a routine now, rather than a compiled program later."""

    def on_host(self, x: Tensor) -> np.ndarray:
        """A CPU's tensor in C order, with no copy if it is in that order."""

    def from_host(self, array: np.ndarray) -> Tensor: ...

    def threads(self, cores: int) -> int:
        """How many of `cores` the framework has been told to use."""

    def eager_device(self, x: Tensor) -> str | None:
        """The kind of device of `x`, if no compiler will ever merge the operations on it."""

    def materialize(self, x: Tensor) -> Tensor:
        """Keep the compiler from computing `x` again for each element that reads it."""

    def after(self, earlier: Tensor, x: Tensor) -> Tensor:
        """`x`, with no gradient. A compiler finishes `earlier` before it starts on the result."""

    def is_concrete(self, x: Tensor) -> bool:
        """Whether the values of `x` can be read now."""

    def is_known_within(self, x: Tensor, low: float, high: float) -> bool:
        """Whether all of `x` is in a range. False unless looking saves passes, and is no wait."""

    def replica(self) -> Scalar:
        """The number of this copy of the program. All copies hold the same seed."""

    def advance(self, state: Any) -> Tensor:
        """Read a variable `[seed, calls]` and add 1 to `calls`, as one step among threads."""

    def at_each_call(self, make: Callable[[], Tensor]) -> Tensor | None:
        """Two int32 from `make`, called anew at each run of compiled code. None in its loops."""

    def lerp(self, a: Tensor, b: Tensor, share: Any, /) -> Tensor:
        """`a + (b - a) * share`, in one pass."""

    def constant(self, values: Any, like: Tensor) -> Tensor:
        """A number or a NumPy array, with the dtype and on the device of `like`."""

    def writable(self, x: Tensor) -> Tensor:
        """`x`, for code that may say `x += 1` and must not change the caller's."""

    def to_index(self, x: Scalar) -> Scalar:
        """`x` as the integers that `take` is fastest with."""

    def indices(self, count: Scalar) -> Tensor:
        """`0 .. count - 1`, as `to_index` gives them."""

    def to_words(self, x: Scalar) -> Scalar:
        """`x` as 32-bit integers whose sums and products wrap around."""

    def pair_reader(self, pixels: Tensor) -> PairReader | None:
        """What reads the rows at `index` and `index + 1` at once, if that beats two `take`s."""

    def count(self, index: Tensor, size: Scalar) -> Tensor:
        """How often each of `0 .. size - 1` occurs in the vector `index`, as float32."""

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """Products of small matrices, never in TF32 or half precision."""

    def correlate(self, padded: Tensor, weights: Tensor) -> Tensor:
        """Slide a `(height, width)` kernel over each channel of a padded batch."""

    def correlate_separable(
        self, images: Tensor, taps: tuple[Tensor, Tensor], strips: Strips, plain: Plain
    ) -> Tensor:
        """Filter each sample down and across with its own taps."""

    def sum_taps(
        self, images: Tensor, index: Tensor, weights: Tensor, axis: int, plain: Plain
    ) -> Tensor:
        """Weighted sums of rows (axis 1) or columns. Both are `(batch or 1, count, taps)`."""

    def warp_bilinear(
        self, images: Tensor, matrix: Any, size: tuple, mode: str, fill: float, plain: Plain
    ) -> Tensor:
        """Resample each sample through its `Homography`."""

    def sample_bilinear(
        self, images: Tensor, points: Any, mode: str, fill: float, plain: Plain
    ) -> Tensor:
        """Read each sample at its x, y and perhaps z, which are in pixel edges."""

    def sample_nearest(
        self, images: Tensor, points: Any, mode: str, fill: float, plain: Plain
    ) -> Tensor:
        """Likewise, for any dtype. A point on the edge between two pixels may take either."""
