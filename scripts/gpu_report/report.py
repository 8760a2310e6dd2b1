"""The report of one call. It is whole at every moment, so a kill loses only the item that ran."""

import datetime
import re
from pathlib import Path

from scripts.gpu_report.items import SELF_TEST, Item
from scripts.gpu_report.running import FAILED, OUT_OF_TIME, PASSED, Outcome

NOT_REACHED, BEGUN = "not reached", "cut off while it ran"
NO_GPU = "not tested: this build uses no GPU"
_LINES_KEPT = 150


class Report:
    def __init__(self, path: Path, items: list[Item], earlier: str = "") -> None:
        """`earlier` is the report of the call from which this one goes on."""
        self.card: str | None = None
        self._path, self._earlier = path, earlier
        self._verdicts = dict.fromkeys(map(str, items), NOT_REACHED)
        self._seconds: dict[str, str] = {}
        self._sections: list[str] = []

    @property
    def has_failure(self) -> bool:
        return any(verdict.startswith(FAILED) for verdict in self._verdicts.values())

    def mark(self, item: Item, verdict: str) -> None:
        self._verdicts[str(item)] = verdict
        self._write()

    def add(self, item: Item, outcome: Outcome) -> None:
        self._seconds[str(item)] = f"{outcome.seconds:.0f}"
        self._sections.append(f"## {item}\n\n{_details(item, outcome)}")
        self.mark(item, outcome.verdict)

    def summary(self) -> str:
        rows = [
            f"| {name} | {verdict} | {self._seconds.get(name, '')} |"
            for name, verdict in self._verdicts.items()
        ]
        parts = [
            f"# {self.card or 'No GPU was used'}, {datetime.date.today()}",
            "\n".join(["| item | result | seconds |", "| --- | --- | --- |", *rows]),
        ]
        left = [
            name
            for name, verdict in self._verdicts.items()
            if verdict in (NOT_REACHED, BEGUN, OUT_OF_TIME) and not name.endswith(SELF_TEST)
        ]
        if left:
            parts.append(f"To go on, call this again with `--start {left[0]}`.")
        return "\n\n".join(parts)

    def _write(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        draft = self._path.with_name(self._path.name + ".part")
        draft.write_text(self._earlier + "\n\n".join([self.summary(), *self._sections]) + "\n\n")
        draft.replace(self._path)


def _details(item: Item, outcome: Outcome) -> str:
    lines = outcome.output.strip().splitlines()
    if outcome.verdict == PASSED and item.is_race:
        # Its headings, tables and sentences, without what the framework logs.
        kept = [line for line in lines if re.match(r"#|\||$|[A-Z][a-zA-Z].*\.$", line)]
        text = re.sub(r"^#", "###", "\n".join(kept), flags=re.MULTILINE)
        return re.sub(r"\n{3,}", "\n\n", text).strip()
    lines = [line for line in lines if " PASSED " not in line]
    return "\n".join(["```", *lines[-_LINES_KEPT:], "```"])
