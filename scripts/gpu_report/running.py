"""Runs one item, shows its output as it comes, and ends it in time."""

import codecs
import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

from scripts.gpu_report.items import ROOT, Item

PASSED, FAILED, OUT_OF_TIME = "passed", "FAILED", "ran out of time"
HUNG = "FAILED: it hung"
_SECONDS_OF_SILENCE = 240


class Outcome(NamedTuple):
    verdict: str
    output: str
    seconds: float


def run(item: Item, python: Sequence[str], deadline: float) -> Outcome:
    """`deadline` is by `time.monotonic`."""
    began, output = time.monotonic(), []
    settings = {"KERAS_BACKEND": item.backend, "KGS_EXPECT_GPU": "1", "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(
        [*python, *item.arguments],
        cwd=ROOT,
        env={**os.environ, **settings},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        process_group=0,
    ) as process:
        try:
            verdict = _follow(process, deadline, output)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with any workers that it has started
    return Outcome(verdict, "".join(output), time.monotonic() - began)


def _follow(process: subprocess.Popen, deadline: float, output: list[str]) -> str:
    assert process.stdout is not None
    decoder, last_output = codecs.getincrementaldecoder("utf-8")("replace"), time.monotonic()
    while (now := time.monotonic()) < deadline:
        if now > last_output + _SECONDS_OF_SILENCE:
            return HUNG
        has_ended = process.poll() is not None  # asked first, so that no output is missed
        is_ready = select.select([process.stdout], [], [], 0.1)[0]
        if is_ready and (chunk := os.read(process.stdout.fileno(), 1 << 16)):
            output.append(decoder.decode(chunk))
            sys.stdout.write(output[-1])
            sys.stdout.flush()
            last_output = now
        elif has_ended:
            return FAILED if process.returncode else PASSED
    return OUT_OF_TIME
