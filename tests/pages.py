"""Runs the code of a page of the manual."""

import re
import runpy

from tests import processes


def run(page, folder, heading=None, **given):
    """Gives the names that the page's code, or that of one section, has defined."""
    text = (processes.ROOT / "docs" / page).read_text()
    if heading is not None:
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    script = folder / "page.py"  # a file, because Warp reads a kernel's source
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)))
    return runpy.run_path(str(script), given)
