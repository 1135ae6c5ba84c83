"""The manual's commands run, and its links lead somewhere. `.ci/run` runs the README's two install commands."""

import os
import re
import shutil
import subprocess

import pytest
from support import BIN, HANG, PROJECT, Repo

from tfbuild.cli import COMMANDS

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def test_the_readme_takes_a_folder_of_photos_to_a_dataset(tmp_path, monkeypatch):
    shutil.copytree(PROJECT / "datasets/shapes/images", tmp_path / "photos")
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["sh", "-ec", blocks(PAGES[0], "sh")[2]], cwd=tmp_path, env=environment, timeout=HANG, check=True)
    assert "triangle" in (tmp_path / "flowers.html").read_text()
    monkeypatch.chdir(tmp_path)
    exec(blocks(PAGES[0], "python")[0], names := {})
    assert next(iter(names["train"]))["image"].shape == (32, 32, 3)


def test_the_examples_build_and_leave_the_tree_clean(tmp_path):
    shutil.copytree(PROJECT / "datasets", tmp_path / "datasets", ignore=shutil.ignore_patterns(".tfbuild", "*-of-*"))
    repo = Repo(tmp_path, "shapes")
    repo.commit()
    assert len(repo.build()) == 10
    assert repo.git("status", "--porcelain") == ""
    repo.ok("verify", "--decode")


def test_every_command_is_documented():
    page = (PROJECT / "docs/commands.md").read_text()
    assert [verb for verb in COMMANDS if f"`{verb}" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
