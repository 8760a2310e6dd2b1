"""CUDA's ordering rules, and nothing more: whatever they do not forbid may happen.

Work is a graph. An operation waits for the one before it on its stream, and for the events that
it names. The legacy default stream of a device also takes turns with its blocking streams.
"""

import dataclasses
import random
from collections.abc import Callable


@dataclasses.dataclass(eq=False)
class Stream:
    device: int
    blocking: bool
    is_legacy: bool = False
    last: "Operation | None" = None


@dataclasses.dataclass(eq=False)
class Operation:
    stream: Stream
    action: Callable[[], object] | None
    # Work on other streams comes first, so that it overtakes as much of this stream's as it can.
    needs: list["Operation"]
    done: bool = False


class Scheduler:
    """Runs work as late as the rules allow or, given a seed, in a random order that they allow."""

    def __init__(self, devices):
        self.legacy = [Stream(device, blocking=True, is_legacy=True) for device in range(devices)]
        self._busy: dict[Stream, list[Operation]] = {}
        self.set_order(None)

    def set_order(self, seed):
        self._random = None if seed is None else random.Random(seed)
        self._speeds = {}

    def submit(self, stream, action=None, after=None):
        legacy = self.legacy[stream.device]
        needs = [after]
        if stream.is_legacy:
            rivals = (s for s in self._busy if s.blocking and s.device == stream.device)
            needs += [s.last for s in rivals if s is not stream]
        elif stream.blocking:
            needs.append(legacy.last)
        needs.append(stream.last)
        stream.last = Operation(stream, action, [x for x in needs if x and not x.done])
        self._busy.setdefault(stream, []).append(stream.last)
        return stream.last

    def complete(self, operation):
        """Runs `operation` and what it needs, as the host does when it waits."""
        stack = [operation] if operation else []
        while stack:
            waiting = [x for x in stack[-1].needs if not x.done]
            if waiting:
                stack.append(self._random.choice(waiting) if self._random else waiting[0])
            else:
                self._run(stack.pop())

    def complete_device(self, device):
        # The newest stream first, since the order of creation is the one that hides races.
        for stream in reversed(list(self._busy)):
            if stream.device == device:
                self.complete(stream.last)

    def let_time_pass(self):
        """In a random order, lets each stream advance at a speed of its own."""
        if self._random is None:
            return
        for stream in self._random.sample(list(self._busy), len(self._busy)):
            if stream not in self._speeds:
                self._speeds[stream] = self._random.choice([0.0, 0.03, 0.3, 0.9])
            while stream in self._busy and self._random.random() < self._speeds[stream]:
                head = self._busy[stream][0]
                if not all(x.done for x in head.needs):
                    break
                self._run(head)

    def _run(self, operation):
        if operation.done:
            return
        queue = self._busy[operation.stream]
        assert queue.pop(0) is operation
        if not queue:
            del self._busy[operation.stream]
        action, operation.action, operation.needs, operation.done = operation.action, None, [], True
        if action is not None:
            action()
