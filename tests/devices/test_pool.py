"""The pool against a model of a framework that reads late."""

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
    pool.allow_idle(5 * nbytes)
    counts = []
    for _ in range(200):
        pool.lend([pool.take(nbytes, memory)], framework.fence)
        counts.append(memory.allocations)
    assert counts[40] == counts[-1] <= (17 if nbytes == 100 else 3)


def test_idle_memory_is_bounded():
    pool, memory = Pool(), Memory()
    leases = [pool.take(n * MIB, memory) for n in range(1, 60)]
    assert memory.in_use > 1500 * MIB
    del leases
    pool.take(1, memory)
    assert memory.in_use <= 65 * MIB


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
    Pool().take(1, Memory())
    assert memory.in_use == 0


@given(st.integers(0, 2**40))
def test_a_size_class_wastes_at_most_an_eighth(nbytes):
    assert max(nbytes, 1) <= size_class(nbytes) <= max(nbytes * 9 / 8, nbytes + 512)
