"""Every example in the docs, and every file in examples/, runs."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def run_command(line):
    streamgp = f'streamgp() {{ {shlex.quote(sys.executable)} -m streamgp "$@"; }}'
    result = subprocess.run(["bash", "-ec", f"{streamgp}\n{line}"], capture_output=True, text=True)
    assert result.returncode == 0, f"{line}\n{result.stderr}"


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_examples_of_a_page_run(page, request, tmp_path, monkeypatch):
    blocks = BLOCK.findall(page.read_text("utf-8"))
    if any(re.search(r"\bdata\b/|--data", code) for _, code in blocks):
        (tmp_path / "data").symlink_to(request.getfixturevalue("data_folder"))
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for kind, code in blocks:
        if kind == "python":
            exec(compile(code, page.name, "exec"), namespace)
        else:
            for line in re.findall(r"^\$ (.*)", code.replace("\\\n", " "), re.MULTILINE):
                run_command(line)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = BLOCK.sub("", page.read_text("utf-8"))
    for target, section in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists()
        if section:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.MULTILINE)
            assert section in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in titles]


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.name)
def test_an_example_runs(path, request, tmp_path, monkeypatch, capsys):
    if "STREAMGP_DATA" in path.read_text("utf-8"):
        monkeypatch.setenv("STREAMGP_DATA", str(request.getfixturevalue("data_folder")))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(path)])
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out
