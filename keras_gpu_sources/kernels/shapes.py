"""The shape of a launch, held to CUDA's limits on every device."""

import operator
from typing import Any, NamedTuple

Dim3 = tuple[int, int, int]

DEFAULT_BLOCK = 128
MAX_THREADS = 1024
MAX_SHARED_BYTES = 48 * 1024
_MAX_BLOCK = (1024, 1024, 64)
_MAX_GRID = (2**31 - 1, 65535, 65535)


class LaunchShape(NamedTuple):
    grid: Dim3
    block: Dim3
    shared_memory: int
    # How many threads are expected to have work. A default grid is rounded up to whole blocks.
    busy_threads: int

    @property
    def blocks(self) -> int:
        return self.grid[0] * self.grid[1] * self.grid[2]

    @property
    def threads_per_block(self) -> int:
        return self.block[0] * self.block[1] * self.block[2]


def launch_shape(
    rows: int, grid: Any, block: Any, shared_memory: Any, max_shared: int = MAX_SHARED_BYTES
) -> LaunchShape:
    """Fills in the defaults, which give at least one thread a row along x, and checks the rest."""
    block = (DEFAULT_BLOCK, 1, 1) if block is None else _dim3("block", block, _MAX_BLOCK)
    threads = block[0] * block[1] * block[2]
    if threads > MAX_THREADS:
        raise ValueError(
            f"A block holds at most {MAX_THREADS} threads; use a smaller block and a larger grid. "
            f"Received: block={block}"
        )

    if grid is None:
        grid = _dim3("grid", -(-rows // block[0]), _MAX_GRID)
        busy_threads = rows * block[1] * block[2]
    else:
        grid = _dim3("grid", grid, _MAX_GRID)
        busy_threads = grid[0] * grid[1] * grid[2] * threads

    if not hasattr(shared_memory, "__index__") or not 0 <= shared_memory <= max_shared:
        raise ValueError(
            f"`shared_memory` must be a whole number of bytes from 0 to {max_shared}. "
            f"Received: shared_memory={shared_memory!r}"
        )
    return LaunchShape(grid, block, operator.index(shared_memory), busy_threads)


def _dim3(name: str, value: Any, limits: Dim3) -> Dim3:
    sizes = value if isinstance(value, tuple | list) else (value,)
    try:
        x, y, z = *map(operator.index, sizes), *(1, 1)[len(sizes) - 1 :]
    except (TypeError, ValueError):
        raise TypeError(
            f"`{name}` must be an integer, or a tuple of one to three. Received: {name}={value!r}"
        ) from None
    if not (1 <= x <= limits[0] and 1 <= y <= limits[1] and 1 <= z <= limits[2]):
        raise ValueError(
            f"`{name}` must lie between (1, 1, 1) and CUDA's limit of {limits}. "
            f"Received: {name}={value!r}"
        )
    return x, y, z
