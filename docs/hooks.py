"""MkDocs's hooks: they add the API reference, and the files beside docs/ that the pages link to."""

import importlib
import inspect
import os
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent
PAGES = {
    "README.md": "index.md",
    "CONTRIBUTING.md": "contributing.md",
    "CHANGELOG.md": "changelog.md",
}
MODULES = ("", ".layers", ".random", ".ops", ".callbacks")
# Classes whose objects the package hands to a user's code, and which no user constructs.
HANDED_OVER = {".layers": ["keras_gpu_sources.ops.draws.Draws"]}
_LINK = re.compile(r"(?<=\]\()(?!https?:)[^)#]+")


def on_files(files: Files, config: Any) -> Files:
    for module in MODULES:
        name = f"api/{module.lstrip('.') or 'kgs'}.md"
        files.append(File.generated(config, name, content=_reference(module)))
    pages = [ROOT / name for name in PAGES] + sorted((ROOT / "docs").glob("*.md"))
    linked = {_target(link, page) for page in pages for link in _LINK.findall(page.read_text())}
    for path in sorted(linked | {ROOT / name for name in PAGES}):
        if path.is_file() and ROOT / "docs" not in path.parents:
            files.append(File.generated(config, _in_site(path), abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """The links are written for the repository."""
    if page.file.abs_src_path is None:
        return markdown
    source, folder = Path(page.file.abs_src_path), Path(page.file.src_uri).parent
    return _LINK.sub(
        lambda link: os.path.relpath(_in_site(_target(link[0], source)), folder), markdown
    )


def _target(link: str, page: Path) -> Path:
    return (page.parent / link).resolve()


def _in_site(path: Path) -> str:
    name = path.relative_to(ROOT.resolve()).as_posix()
    return PAGES.get(name) or name.removeprefix("docs/")


def _reference(name: str) -> str:
    module = importlib.import_module(f"keras_gpu_sources{name}")
    lines = [f"# kgs{name}", inspect.getdoc(module) or ""]
    for member in module.__all__:
        value = getattr(module, member)
        if not inspect.ismodule(value):
            # With what a class has from this package's bases. Keras's are not loaded.
            lines.append(
                f"::: {value.__module__}.{member}\n    options: {{inherited_members: true}}"
            )
    return "\n\n".join([*lines, *(f"::: {path}" for path in HANDED_OVER.get(name, ()))])
