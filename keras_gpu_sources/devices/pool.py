"""Reuses a buffer only when nobody holds it and the framework has finished reading it.

A block of memory goes round these states:

    idle -> leased -> returned -> unfenced -> fenced -> idle

It is returned when the last reference to its lease is dropped. A block that no framework ever saw
is idle again at once, since its next user is on the same stream. One that was lent waits for a
fence, because a framework lets go of a tensor while kernels that read it are still queued.
"""

import collections
import contextlib
import dataclasses
import functools
import threading
import weakref
from collections.abc import Callable

from keras_gpu_sources.devices.finalisers import OnRelease

Allocator = Callable[[int], tuple[object, int]]
# Marks the end of the work that the framework has queued so far, and returns a call that blocks
# until that work is done. If it has had to block already, it returns None.
Fence = Callable[[], Callable[[], object] | None]

# A fence costs a little, so small batches share one.
_BATCHES_PER_FENCE = 8
_BYTES_PER_FENCE = 8 << 20
_IDLE_BYTES = 64 << 20


@dataclasses.dataclass(slots=True, eq=False)
class Block:
    memory: object
    address: int
    nbytes: int
    lent: bool = False


class _Returns:
    """Where a pool's blocks come back. It lives as long as the pool or any of its leases."""

    __slots__ = ("__weakref__", "blocks")

    def __init__(self) -> None:
        self.blocks: collections.deque[Block] = collections.deque()


# Blocks that outlive their pool wait here for the next pool's first allocation. Freeing them on
# the spot would call CUDA from a framework's own thread.
_orphans: collections.deque[tuple[weakref.ref[_Returns], collections.deque[Block]]]
_orphans = collections.deque()


def _free_orphans() -> None:
    with contextlib.suppress(IndexError):  # another thread has taken the last
        for _ in range(len(_orphans)):
            returns, blocks = _orphans.popleft()
            if returns() is not None:  # more are to come
                _orphans.append((returns, blocks))
            blocks.clear()


class Lease(OnRelease):
    """The right to use a block, for as long as anything refers to this object."""

    __slots__ = ("_returns", "block")

    def __init__(self, block: Block, returns: _Returns) -> None:
        # Any thread may drop it, holding any lock: so take none, and call no CUDA.
        OnRelease.__init__(self, returns.blocks.append, block)
        self.block = block
        self._returns = returns


@functools.lru_cache(maxsize=256)
def size_class(nbytes: int) -> int:
    """Rounds up by at most an eighth, so that shapes that vary still share blocks."""
    grain = max(512, 1 << max(nbytes.bit_length() - 4, 0))
    return max(-(-nbytes // grain), 1) * grain


class Pool:
    """The buffers of one source on one device. It grows rather than wait for a holder."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._returns = _Returns()
        self._returned = self._returns.blocks
        self._at_the_end = (
            OnRelease(self._returned.clear),
            OnRelease(_orphans.append, (weakref.ref(self._returns), self._returned)),
        )
        self._unfenced: list[Block] = []
        self._fenced: list[Block] = []
        self._fence_wait: Callable[[], object] | None = None
        self._idle: dict[int, list[Block]] = {}  # by size, least recently used size first
        self._idle_bytes = 0
        self._idle_limit = _IDLE_BYTES
        self._batches_since_fence = 0
        self._bytes_since_fence = 0

    def take(self, nbytes: int, allocate: Allocator) -> Lease:
        """Leases a block of at least `nbytes`."""
        nbytes = size_class(nbytes)
        with self._lock:
            self._sort_returned()
            if blocks := self._idle.get(nbytes):
                self._idle_bytes -= nbytes
                return Lease(blocks.pop(), self._returns)
        _free_orphans()
        try:
            memory, address = allocate(nbytes)
        except MemoryError:
            # Freeing is safe without a fence: CUDA waits for the device before it frees.
            with self._lock:
                self._idle, self._idle_bytes, self._unfenced, self._fenced = {}, 0, [], []
            memory, address = allocate(nbytes)
        return Lease(Block(memory, address, nbytes), self._returns)

    def allow_idle(self, nbytes: int) -> None:
        """Says how much may lie idle, beyond a small fixed allowance, before some is freed."""
        self._idle_limit = _IDLE_BYTES + nbytes

    def lend(self, leases: list[Lease], fence: Fence | None) -> None:
        """Notes that a batch goes to the framework, and reclaims what it has finished with.

        Call this on the thread that calls the model: a fence covers the work that this thread has
        queued. `fence=None` says that the framework never reads memory that it has let go of.
        """
        for lease in leases:
            lease.block.lent = fence is not None
            self._bytes_since_fence += lease.block.nbytes
        self._batches_since_fence += 1
        if fence is not None and (
            self._batches_since_fence >= _BATCHES_PER_FENCE
            or self._bytes_since_fence >= _BYTES_PER_FENCE
        ):
            self._batches_since_fence = self._bytes_since_fence = 0
            self._reclaim(fence)

    def _reclaim(self, fence: Fence) -> None:
        with self._lock:
            self._sort_returned()
            # Taken before the fence is placed: a block returned later may have later readers.
            blocks, self._unfenced = self._unfenced, []
            earlier, earlier_wait = self._fenced, self._fence_wait
            self._fenced, self._fence_wait = [], None
        wait = fence()
        if earlier_wait is not None:
            # Without this wait the routine would overwrite a batch that a queued step has yet to
            # read. It is for the fence before this one, so the device still has work meanwhile.
            earlier_wait()
        with self._lock:
            if wait is None:
                earlier += blocks
            else:
                self._fenced, self._fence_wait = blocks, wait
            for block in earlier:
                self._make_idle(block)

    def _sort_returned(self) -> None:
        while self._returned:
            block = self._returned.popleft()
            if block.lent:
                self._unfenced.append(block)
            else:
                self._make_idle(block)

    def _make_idle(self, block: Block) -> None:
        block.lent = False
        blocks = self._idle[block.nbytes] = self._idle.pop(block.nbytes, [])
        blocks.append(block)
        self._idle_bytes += block.nbytes
        while self._idle_bytes > self._idle_limit:
            nbytes, oldest = next(iter(self._idle.items()))
            if oldest:
                del oldest[0]
                self._idle_bytes -= nbytes
            else:
                del self._idle[nbytes]
