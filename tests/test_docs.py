"""Every example, and every Python block of the README and the manual, runs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import xfda

ROOT = Path(__file__).resolve().parents[1]
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if "```python" in page.read_text("utf-8")
]


def run(script, folder):
    command = [sys.executable, "-W", "error::UserWarning:__main__", script]
    environment = os.environ | {"MPLBACKEND": "agg"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_example(example, tmp_path):
    assert "subjects" in run(example, tmp_path) and list((tmp_path / "output").iterdir())


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_page(page, tmp_path):
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    # Worker processes import the main script, so it must be safe to import.
    (tmp_path / "page.py").write_text(
        "if __name__ == '__main__':\n" + re.sub("(?m)^", "    ", "\n".join(blocks)), "utf-8"
    )
    run(tmp_path / "page.py", tmp_path)


def test_the_reference_lists_every_public_name():
    listed = set(re.findall(r"^::: .*\.(\w+)$", (ROOT / "docs" / "api.md").read_text("utf-8"), re.MULTILINE))
    assert set(dir(xfda)) <= listed and all(getattr(xfda, name).__doc__ for name in dir(xfda))
