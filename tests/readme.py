"""The README's first script. `python -m tests.readme` runs it, with no test tools."""

import re
import runpy
import tempfile
from pathlib import Path


def first_script():
    text = (Path(__file__).parent.parent / "README.md").read_text()
    return re.search(r"```python\n(.*?)```", text, re.DOTALL)[1]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "readme.py")
        script.write_text(first_script())
        assert runpy.run_path(str(script))["model"].history.history["loss"][-1] < 1e-6
