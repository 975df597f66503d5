import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_api_page_lists_every_public_name_once():
    exported = re.findall(r"from (\.[\w.]+) import ([A-Za-z]\w*) as", (ROOT / "src/hepprof/__init__.pyi").read_text())
    listed = re.findall(r"^::: (\S+)$", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert len(exported) > 100
    assert sorted(listed) == sorted(f"hepprof{module}.{name}" for module, name in exported)
