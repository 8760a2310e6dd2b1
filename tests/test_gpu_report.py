"""How `scripts/test gpu` stops and goes on. The `report` suite runs it whole, on the stand-in."""

import pytest

from scripts.gpu_report import __main__ as command
from scripts.gpu_report import items, running

pytestmark = pytest.mark.once

CARD = "print('device   cuda:0 (Card 9)')"
SLEEP = "print('test_stuck', end=''); import time; time.sleep(60)"


@pytest.fixture
def call(tmp_path, monkeypatch):
    """Runs the command with items that are lines of Python, and gives its status and report."""
    path = tmp_path / "report.md"
    monkeypatch.setattr(command, "_NEEDS", ())
    monkeypatch.setenv("REPORT", str(path))

    def call(codes, *options):
        plan = [items.Item("jax", name, ["-c", code]) for name, code in codes.items()]
        monkeypatch.setattr(command, "plan", lambda *_: plan)
        return command.main(["--out", str(path), *options]), path.read_text()

    return call


def test_it_stops_in_time_and_a_second_call_goes_on(call):
    codes = {"self-test": CARD, "a": "print('ran a')", "b": SLEEP, "c": "print('ran c')"}
    status, report = call(codes, "--minutes", "0.05")
    assert status == 0 and report.startswith("# Card 9, ")
    for line in ("jax:a | passed", "jax:b | ran out of time", "jax:c | not reached"):
        assert line in report
    assert "`--start jax:b`" in report

    status, whole = call(codes | {"b": "pass"}, "--start", "jax:b")
    added = whole.removeprefix(report)
    assert status == 0 and added != whole
    assert "jax:b | passed" in added and "ran c" in added
    assert "ran a" not in added and "--start" not in added


def test_a_hang_or_a_crash_loses_one_item(call, monkeypatch, capsys):
    monkeypatch.setattr(running, "_SECONDS_OF_SILENCE", 2)
    status, report = call({"self-test": CARD, "a": SLEEP, "b": "exit(3)", "c": "pass"})
    assert status == 1
    for line in ("jax:a | FAILED: it hung", "test_stuck", "jax:b | FAILED", "jax:c | passed"):
        assert line in report
    assert "test_stuck" in capsys.readouterr().out


def test_the_report_names_the_item_that_a_kill_would_lose(call, tmp_path):
    copy = "import os, shutil; shutil.copy(os.environ['REPORT'], os.environ['REPORT'] + '.then')"
    call({"self-test": CARD, "a": "pass", "b": copy, "c": "pass"})
    then = (tmp_path / "report.md.then").read_text()
    assert "jax:a | passed" in then and "jax:b | cut off" in then and "--start jax:b" in then


def test_a_build_for_the_cpu_is_no_pass(call):
    status, report = call({"self-test": "print('device   cpu')", "a": "print('ran a')"})
    assert status == 1 and report.startswith("# No GPU was used, ")
    assert report.count("not tested") == 2 and "ran a" not in report


def test_the_plan_has_each_file_of_hardware_tests_once():
    arguments = [word for item in items.plan(["jax"], False, []) for word in item.arguments]
    files = [str(path.relative_to(items.ROOT)) for path in items.ROOT.glob("tests/gpu/test_*.py")]
    assert sorted(word for word in arguments if word.startswith("tests/")) == sorted(files)
