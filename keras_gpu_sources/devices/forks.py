"""Tells a forked child from its parent, whose threads it lacks and whose locks may be held."""

import os

depth = 0  # the forks between the process that imported this package and this one


def _note_fork() -> None:
    global depth
    depth += 1


def refusal(
    what: str, remedy: str = 'Start the process with the "spawn" method, which pickles the source'
) -> RuntimeError:
    return RuntimeError(
        f"This process was forked after {what}, which does not survive a fork. {remedy}, or read "
        "the source in the parent."
    )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
