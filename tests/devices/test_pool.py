"""The pool against a model of a framework that reads late."""

import collections
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keras_gpu_sources.devices.pool import Pool, size_class

pytestmark = pytest.mark.once
MIB = 1 << 20


class Memory:
    """Counts what is allocated, and takes no memory itself."""

    def __init__(self, limit=float("inf")):
        self.limit, self.in_use, self.allocations = limit, 0, 0
        self.on_free = lambda: None

    def __call__(self, nbytes):
        if self.in_use + nbytes > self.limit:
            raise MemoryError
        self.in_use += nbytes
        self.allocations += 1
        return Owner(self, nbytes), self.allocations


class Owner:
    def __init__(self, memory, nbytes):
        self.memory, self.nbytes = memory, nbytes

    def __del__(self):
        self.memory.in_use -= self.nbytes
        self.memory.on_free()


class LateFramework:
    """Runs the reads that it has queued only when a fence makes it."""

    def __init__(self, fence_blocks):
        self.fence_blocks, self.queued, self.done = fence_blocks, [], 0

    def fence(self):
        mark = len(self.queued)

        def wait():
            self.done = max(self.done, mark)

        return wait() if self.fence_blocks else wait

    def will_read(self, address):
        return address in self.queued[self.done :]


@settings(max_examples=200)
@given(
    st.booleans(),
    st.lists(
        st.tuples(
            st.sampled_from(["lend", "lend", "scratch", "read", "drop", "drop"]),
            st.sampled_from([1, 600, 5 * MIB]),
            st.integers(0, 50),
        ),
        min_size=30,
        max_size=120,
    ),
)
def test_no_block_is_reused_while_it_is_held_or_still_to_be_read(fence_blocks, actions):
    pool, memory, framework, held = Pool(), Memory(), LateFramework(fence_blocks), []
    for action, nbytes, pick in actions:
        if action in ("lend", "scratch"):
            lease = pool.take(nbytes, memory)
            assert lease.block.nbytes >= nbytes
            assert lease.block.address not in [other.block.address for other in held]
            assert not framework.will_read(lease.block.address)
            if action == "lend":
                pool.lend([lease], framework.fence)
                framework.queued.append(lease.block.address)
                held.append(lease)
            del lease
        elif held and action == "read":
            framework.queued.append(held[pick % len(held)].block.address)
        elif held:
            del held[pick % len(held)]


@pytest.mark.parametrize("fence_blocks", [True, False])
@pytest.mark.parametrize("nbytes", [100, 100 * MIB])
def test_the_steady_state_allocates_nothing(fence_blocks, nbytes):
    pool, memory, framework = Pool(), Memory(), LateFramework(fence_blocks)
    counts = []
    for _ in range(200):
        pool.lend([pool.take(nbytes, memory)], framework.fence)
        counts.append(memory.allocations)
    assert counts[40] == counts[-1] <= (17 if nbytes == 100 else 3)


def feed(pool, memory, steps, held=4):
    """Lends each step's arrays, and keeps the last few steps, as prefetching does."""
    framework, holding = LateFramework(fence_blocks=False), collections.deque(maxlen=held)
    for sizes in steps:
        leases = [pool.take(nbytes, memory, slot) for slot, nbytes in enumerate(sizes)]
        pool.allow_idle((held + 4) * sum(lease.block.nbytes for lease in leases))
        pool.lend(leases, framework.fence)
        holding.append(leases)
        yield [lease.block.address for lease in leases]


@pytest.mark.parametrize("seed", range(20))
def test_sizes_that_vary_need_no_allocation_and_no_free_once_warm(seed):
    pool, memory, chooser = Pool(), Memory(), random.Random(seed)
    sizes = [10 * MIB, 20 * MIB, 30 * MIB, 40 * MIB]
    steps = [*chooser.sample(sizes, 4), *chooser.choices(sizes, k=500)]
    states = []
    for step, _ in enumerate(feed(pool, memory, ([nbytes, 128] for nbytes in steps))):
        states.append((memory.allocations, memory.in_use))
        if step % 50 == 49:
            pool.trim()
    assert {allocations for allocations, _ in states[14:]} == {states[14][0]}
    assert len(set(states[50:])) == 1  # the first trim may drop blocks that were outgrown
    assert memory.in_use <= 12 * 40 * MIB


def test_arrays_of_fixed_shapes_waste_nothing_and_keep_their_addresses():
    pool, memory = Pool(), Memory()
    steps = list(feed(pool, memory, [[8 * MIB, 8 * MIB, 2 * MIB]] * 100))
    first, second, third = map(set, zip(*steps, strict=True))
    assert not first & second and len(first) == len(second) == len(third) <= 7
    assert memory.in_use == len(first) * 18 * MIB


def test_a_block_passes_to_another_array_unless_most_of_it_would_be_wasted():
    pool, memory = Pool(), Memory()
    address = pool.take(8 * MIB, memory, slot=0).block.address
    assert pool.take(5 * MIB, memory, slot=1).block.address == address
    assert pool.take(3 * MIB, memory, slot=2).block.address != address
    assert pool.take(MIB, memory, slot=0).block.nbytes == MIB


def test_memory_stays_bounded_as_a_shape_grows_with_no_end_of_a_pass():
    pool, memory = Pool(), Memory()
    list(feed(pool, memory, ([n * MIB] for n in range(8, 600))))
    assert memory.in_use <= 7 * 4.5 * 600 * MIB  # 1.5 (1 + 2/3 + 4/9 + ...) for each batch


def test_only_a_trim_frees_idle_memory_and_it_holds_no_lock_then():
    pool, memory, locked = Pool(), Memory(), []
    leases = [pool.take(32 * MIB, memory) for _ in range(50)]
    del leases
    pool.take(1, memory)
    pool.allow_idle(32 * MIB)
    assert memory.in_use > 1600 * MIB
    lock = pool._lock
    memory.on_free = lambda: locked.append(lock.locked())
    pool.trim()
    assert 64 * MIB <= memory.in_use <= 96 * MIB
    memory.limit = 100 * MIB
    pool.take(90 * MIB, memory)
    assert locked == [False] * 51


@pytest.mark.parametrize("nbytes", [100, 3 * MIB, 100 * MIB])
def test_a_filled_pool_allocates_no_more(nbytes):
    pool, memory = Pool(), Memory()
    pool.fill([pool.take(nbytes, memory)], 4, memory)
    filled = memory.allocations
    list(feed(pool, memory, [[nbytes]] * 100))
    assert memory.allocations == filled


def test_idle_memory_is_given_up_before_an_allocation_fails():
    pool, memory = Pool(), Memory(limit=10 * MIB)
    pool.take(6 * MIB, memory)
    lease = pool.take(8 * MIB, memory)
    assert memory.in_use == lease.block.nbytes
    with pytest.raises(MemoryError):
        pool.take(8 * MIB, memory)


def test_a_release_takes_no_lock_and_frees_nothing():
    pool, memory = Pool(), Memory()
    first, second = pool.take(MIB, memory), pool.take(MIB, memory)
    with pool._lock:
        del first
    del pool
    del second  # after its pool
    assert memory.in_use == MIB
    Pool().trim()
    assert memory.in_use == 0


@given(st.integers(0, 2**40))
def test_a_size_class_wastes_at_most_an_eighth(nbytes):
    assert max(nbytes, 1) <= size_class(nbytes) <= max(nbytes * 9 / 8, nbytes + 512)
