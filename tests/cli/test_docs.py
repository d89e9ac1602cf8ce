"""The manual's code runs and prints what it says, and its names and links are real."""

import importlib.util
import re

import pytest

import clmem

from ..support import ROOT, python, require_dask_clusters

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)


def with_code():
    return [page for page in PAGES if CODE.search(page.read_text("utf-8"))]


@pytest.mark.parametrize("page", with_code(), ids=lambda page: page.name)
def test_a_page_s_code_runs_and_prints_what_it_shows(page, tmp_path):
    blocks = CODE.findall(page.read_text("utf-8"))
    if any("distributed" in code for code, _ in blocks):
        require_dask_clusters()
    if not importlib.util.find_spec("reikna"):
        blocks = [block for block in blocks if "reikna" not in block[0]]
    script = tmp_path / "page.py"
    script.write_text("\n".join(code for code, _ in blocks), "utf-8")
    result = python(script, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    for _, output in blocks:
        assert output in result.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_reference_has_every_public_name(pool):
    text = (ROOT / "docs/api.md").read_text("utf-8")
    owners = [clmem.Pool, clmem.Buffer, clmem.Pitched, clmem.Image, clmem.Scope, clmem.Kernel]
    members = [name for owner in (*owners, pool.host, pool.stats()) for name in dir(owner)]
    names = [name for name in (*clmem.__all__, *members) if not name.startswith("_")]
    assert [name for name in names if not re.search(rf"`{name}\b", text)] == []


def test_the_replay_shown_is_the_real_one():
    text = (ROOT / "docs/traces.md").read_text("utf-8")
    command, output = re.search(r"```console\n\$ (.*?)\n(.*?)```", text, re.DOTALL).groups()
    assert python("-m", *command.split(), cwd=ROOT).stdout == output
