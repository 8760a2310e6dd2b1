"""Runs the code of a page of the manual."""

import re
import runpy

from tests import processes


def run(page, folder, heading=None, *, has_gpu=False, without=None, **given):
    """Gives the names that the page's code, or that of one section, has defined.

    Lines that hold `without` are left out. `given` are names that the page takes for granted.
    """
    text = (processes.ROOT / "docs" / page).read_text()
    if heading is not None:
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    blocks = re.findall(r"(<!-- needs a GPU -->\n)?```python\n(.*?)```", text, re.DOTALL)
    lines = "\n".join(code for needs_gpu, code in blocks if has_gpu or not needs_gpu).splitlines()
    script = folder / "page.py"  # a file, because Warp reads a kernel's source
    script.write_text("\n".join(line for line in lines if not (without and without in line)))
    return runpy.run_path(str(script), given)
