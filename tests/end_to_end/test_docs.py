"""The Python examples of the manual run, and print what the manual says they print."""

import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
WORKSPACES = ROOT / "tests" / "data" / "workspaces"  # for the pages that name one of these files
PAGES = [
    page for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))] if "```python" in page.read_text()
]
BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```$', re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch, capsys):
    """A block with a title is a file. A `text` block right after a `python` one holds lines of its output."""
    monkeypatch.chdir(tmp_path)
    if any(file.name in page.read_text() for file in WORKSPACES.glob("*.root")):
        shutil.copytree(WORKSPACES, tmp_path, dirs_exist_ok=True)
    namespace, printed = {}, None
    for language, title, body in BLOCK.findall(page.read_text()):
        if title:
            Path(title).write_text(body)
        elif language == "python":
            exec(compile(body, str(page), "exec"), namespace)
            printed = " ".join(capsys.readouterr().out.split())
            continue
        elif language == "text" and printed is not None:
            for line in body.splitlines():
                assert " ".join(line.removesuffix("...").split()) in printed
        printed = None
