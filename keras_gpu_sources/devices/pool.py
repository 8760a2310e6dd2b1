"""Reuses a buffer only when nobody holds it and the framework has finished reading it.

A block of memory goes round these states:

    idle -> leased -> returned -> unfenced -> fenced -> idle

It is returned when the last reference to its lease is dropped. A block that no framework ever saw
is idle again at once, since its next user is on the same stream. One that was lent waits for a
fence, because a framework lets go of a tensor while kernels that read it are still queued.

Freeing a GPU's memory waits for the device and its peers, which between the halves of a collective
can deadlock. So blocks are freed only between passes or when memory runs out, with no lock held.
"""

import bisect
import collections
import contextlib
import dataclasses
import functools
import itertools
import threading
import weakref
from collections.abc import Callable

from keras_gpu_sources.devices.finalisers import OnRelease

Allocator = Callable[[int], tuple[object, int]]
# Marks the end of the work that the framework has queued so far, and returns a call that blocks
# until that work is done. If it has had to block already, it returns None.
Fence = Callable[[], Callable[[], object] | None]

# A fence costs a little, so small batches share one.
BATCHES_PER_FENCE = 8
_BYTES_PER_FENCE = 8 << 20
_IDLE_BYTES = 64 << 20
# An array whose shape varies gets blocks of its largest size, so that each can serve every step.
_WIDEST_RANGE = 6
# Where outgrown blocks cannot be freed, an array gets room to grow on. They then add up to no more
# than twice what it uses.
_GROWTH = 1.5
_MOST_WASTE = 2  # when a block passes from one array to another


@dataclasses.dataclass(slots=True, eq=False)
class Block:
    memory: object
    address: int
    nbytes: int
    slot: int
    lent: bool = False


class _Returns:
    """Where a pool's blocks come back. It lives as long as the pool or any of its leases."""

    __slots__ = ("__weakref__", "blocks")

    def __init__(self) -> None:
        self.blocks: collections.deque[Block] = collections.deque()


# Blocks that outlive their pool wait here for any source's next pass. Freeing them on the
# spot would call CUDA from a framework's own thread.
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
    """The buffers of one source on one device. It grows rather than wait for a holder.

    A slot is an array's place among those that a step asks for. Each keeps to its own blocks where
    it can, so that an input of the model has few addresses: XLA records a graph for each.
    """

    def __init__(self, frees_within_pass: bool = False) -> None:
        self._frees_within_pass = frees_within_pass  # as host memory may
        self.batches_per_fence = BATCHES_PER_FENCE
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
        self._sizes: dict[int, list[int]] = collections.defaultdict(list)  # of blocks, by slot
        # By slot and size, least recently used first.
        self._idle: dict[tuple[int, int], list[Block]] = {}
        self._counts: collections.Counter[tuple[int, int]] = collections.Counter()  # idle or not
        self._bytes_needed = 0  # since the last trim
        self._batches_since_fence = 0
        self._bytes_since_fence = 0

    def take(self, nbytes: int, allocate: Allocator, slot: int = 0) -> Lease:
        """Leases a block of at least `nbytes`."""
        with self._lock:
            self._sort_returned()
            nbytes = self._block_size(slot, size_class(nbytes))
            if blocks := self._idle.get((slot, nbytes)):
                return Lease(blocks.pop(), self._returns)
            if block := self._take_from_other_slot(slot, nbytes):
                return Lease(block, self._returns)
        if self._frees_within_pass:
            self.trim()
        try:
            return Lease(self._new_block(slot, nbytes, allocate), self._returns)
        except MemoryError:
            self._free_all()
        return Lease(self._new_block(slot, nbytes, allocate), self._returns)

    def fill(self, leases: list[Lease], in_flight: int, allocate: Allocator) -> None:
        """Allocates now all that later batches like this one will need, if there is room."""
        nbytes = sum(lease.block.nbytes for lease in leases)
        per_fence = min(self.batches_per_fence, -(-_BYTES_PER_FENCE // nbytes))
        # Between two fences each, blocks are held by queued steps, unfenced, and fenced.
        count = in_flight + 3 * per_fence
        with contextlib.suppress(MemoryError):
            for slot, size in [(lease.block.slot, lease.block.nbytes) for lease in leases]:
                for _ in range(count - self._counts[slot, size]):
                    self._returned.append(self._new_block(slot, size, allocate))

    def allow_idle(self, nbytes: int) -> None:
        """Says how much the next `trim` should spare, beyond a small fixed allowance."""
        self._bytes_needed = max(self._bytes_needed, nbytes)

    def trim(self) -> None:
        """Frees what the last pass has shown to be in excess. Call this between passes."""
        _free_orphans()
        with self._lock:
            if not self._bytes_needed:  # nothing was made
                return
            self._sort_returned()
            idle = [block for blocks in self._idle.values() for block in blocks]
            excess = sum(block.nbytes for block in idle) - _IDLE_BYTES - self._bytes_needed
            self._bytes_needed = 0
            for block in idle:  # which keeps them alive until the lock is released
                if excess > 0:
                    excess -= block.nbytes
                    self._idle[block.slot, block.nbytes].remove(block)
                    self._counts[block.slot, block.nbytes] -= 1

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
            self._batches_since_fence >= self.batches_per_fence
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
        block.lent, key = False, (block.slot, block.nbytes)
        blocks = self._idle[key] = self._idle.pop(key, [])
        blocks.append(block)

    def _block_size(self, slot: int, nbytes: int) -> int:
        sizes = self._sizes[slot]  # in ascending order
        end = bisect.bisect(sizes, nbytes * _WIDEST_RANGE)
        largest = sizes[end - 1] if end else 0
        if largest < nbytes:
            room = 0 if self._frees_within_pass else size_class(int(largest * _GROWTH))
            largest = max(nbytes, room)
            bisect.insort(sizes, largest)
        return largest

    def _take_from_other_slot(self, slot: int, nbytes: int) -> Block | None:
        fitting = [
            (size, other)
            for (other, size), blocks in self._idle.items()
            if blocks and nbytes <= size <= nbytes * _MOST_WASTE
        ]
        if not fitting:
            return None
        size, other = min(fitting)
        block = self._idle[other, size].pop()
        self._counts[other, size] -= 1
        self._counts[slot, size] += 1
        block.slot = slot
        return block

    def _new_block(self, slot: int, nbytes: int, allocate: Allocator) -> Block:
        block = Block(*allocate(nbytes), nbytes, slot)
        with self._lock:
            self._counts[slot, nbytes] += 1
        return block

    def _free_all(self) -> None:
        """This is safe without a fence: CUDA waits for the device before it frees."""
        _free_orphans()
        with self._lock:
            blocks = [*itertools.chain(*self._idle.values()), *self._unfenced, *self._fenced]
            self._idle, self._unfenced, self._fenced = {}, [], []
            self._counts.subtract((block.slot, block.nbytes) for block in blocks)
