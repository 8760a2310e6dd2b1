"""Shows how far the filling of a cache or a replay buffer has come."""

from collections.abc import Iterator, Sequence

import keras


def shown(steps: Sequence[int], title: str, verbose: bool) -> Iterator[int]:
    """Yields `steps`, under a bar like that of `fit`."""
    if not verbose:
        yield from steps
        return
    print(title)
    bar = keras.utils.Progbar(len(steps), unit_name="batch")
    bar.update(0)
    for count, step in enumerate(steps, 1):
        yield step
        bar.update(count)
