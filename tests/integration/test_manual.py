"""The manual's examples work, its links lead somewhere, and it covers every command, flag and setting.

`.ci/run` runs the README's two install commands.
"""

import json
import os
import re
import shutil
import subprocess
import tomllib
from typing import Literal, get_args, get_origin

import msgspec
import pytest
from support import BIN, FOLDERS, HANG, PROJECT, Repo
from support.remotes import add_remote

import tfbuild
from tfbuild.cli import COMMANDS
from tfbuild.formats import formats, parse_sources
from tfbuild.formats.registry import FORMATS
from tfbuild.model.settings import Config, OwnFeature, StepSettings
from tfbuild.model.settings_file import parse_config

README, DOCS = PROJECT / "README.md", PROJECT / "docs"
PAGES = sorted([*PROJECT.glob("*.md"), *DOCS.rglob("*.md")])
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(PROJECT)))


def blocks(page, language):
    return [text for kind, text in BLOCK.findall(page.read_text()) if kind == language]


def prose(page):
    return BLOCK.sub("", page.read_text())


def links(text, page):
    """The file and the anchor of each link within the repository."""
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", text):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def with_its_home(overview, name):
    """`overview`, and the page that its table links to in the row of `name`."""
    row = re.search(rf"^\| [^|]*`{re.escape(name)}[` ].*", overview.read_text(), re.MULTILINE)
    assert row, f"{overview.name} has no row for {name}"
    return [overview, *(page for page, _ in links(row[0], overview))]


def unmentioned(names, pages):
    """The names that are neither in a code span nor in a code block of these pages."""
    code = " ".join(span for page in pages for span in re.findall(r"```.*?```|`[^`]+`", page.read_text(), re.DOTALL))
    return sorted(set(names) - set(re.findall(r"[\w-]+", code)))


def keys_and_choices(settings):
    for field in msgspec.structs.fields(settings):
        yield field.encode_name
        for part in (field.type, *get_args(field.type)):
            if get_origin(part) is Literal:
                yield from get_args(part)


@pytest.fixture
def examples(tmp_path):
    """A fresh checkout of the example datasets."""
    shutil.copytree(PROJECT / "datasets", tmp_path / "datasets", ignore=shutil.ignore_patterns(".tfbuild", "*-of-*"))
    return Repo(tmp_path, "shapes")


def test_the_readme_takes_a_folder_of_photos_to_a_dataset(tmp_path, monkeypatch):
    shutil.copytree(PROJECT / "datasets/shapes/images", tmp_path / "photos")
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    [commands] = [block for block in blocks(README, "sh") if block.startswith("tfbuild init")]
    subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=environment, timeout=HANG, check=True)
    assert "triangle" in (tmp_path / "flowers.html").read_text()
    monkeypatch.chdir(tmp_path)
    exec(blocks(README, "python")[0], names := {})
    assert next(iter(names["train"]))["image"].shape == (32, 32, 3)


def test_the_examples_build_and_leave_the_tree_clean(examples):
    examples.commit()
    assert len(examples.build()) == 10
    examples.ok("audit")
    assert examples.git("status", "--porcelain") == ""
    examples.ok("verify", "--decode")


def test_the_python_examples_build_and_read_a_dataset(examples, monkeypatch):
    monkeypatch.chdir(examples.root)
    names = {}
    for block in [*blocks(DOCS / "commands.md", "python"), *blocks(DOCS / "training.md", "python")]:
        if not re.search(r"tfbuild\.tasks|datasets/flowers|s3://", block):  # other tests run these
            exec(block, names)
    assert next(iter(names["batches"]))[0].shape == (32, 32, 32, 3)
    assert sum(1 for _ in names["examples"]) == 240
    assert len(names["half"]) == 120
    assert names["names"] == ["circle", "square", "triangle"]


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in links(prose(page), page):
        assert target.exists()
        assert not anchor or anchor in anchors(target), target


def test_the_readme_or_the_list_of_formats_leads_to_every_page():
    linked = {target for page in (README, DOCS / "formats/README.md") for target, _ in links(prose(page), page)}
    assert set(DOCS.rglob("*.md")) - linked == set()


@pytest.mark.parametrize("page", [page for page in DOCS.rglob("*.md") if blocks(page, "toml")], ids=lambda p: p.name)
def test_toml_examples_are_valid_settings(page):
    for example in blocks(page, "toml"):
        config = parse_config(tomllib.loads(FOLDERS) | tomllib.loads(example))
        assert parse_sources(config.source)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_and_flag_is_documented(repo, command):
    flags = re.findall(r"--[\w-]+", repo.ok(command, "--help").partition("\n\n")[0])
    assert unmentioned([*flags, "--version"], with_its_home(DOCS / "commands.md", command)) == []


def test_every_json_field_that_the_manual_shows_is_there(built, tmp_path):
    add_remote(built, tmp_path / "far")
    built.commit()
    table = (DOCS / "commands.md").read_text().partition("| command | fields of `RESULT` |")[2].partition("\n\n")[0]
    shown, commands = {}, []
    for row in table.splitlines()[2:]:
        named, fields = (re.findall(r"`(\w+)`", cell) for cell in row.split("|")[1:3])
        for command in (commands := named or commands):
            shown.setdefault(command, set()).update(fields)
    assert {"build", "pull", "diff"} <= shown.keys()
    arguments = {"where": ["cat/0.jpg"], "gc": ["--keep", 1], "diff": ["HEAD"]}
    for command, fields in shown.items():
        result = json.loads(built.tfbuild(command, *arguments.get(command, ()), "--json").out)["datasets"]["d"]
        assert fields <= result.keys(), command


@pytest.mark.parametrize("page", [DOCS / "design.md", PROJECT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_the_files_that_the_contributors_pages_name_exist(page):
    named = set(re.findall(r"`([\w/]+\.py)`", page.read_text())) - {"tfbuild/formats/pairs.py"}  # the reader adds that
    assert len(named) > 10
    assert [name for name in named if not any((root / name).exists() for root in (PROJECT, PROJECT / "tfbuild"))] == []


def test_the_python_api_is_documented():
    assert unmentioned(tfbuild.__all__, [DOCS / "commands.md"]) == []


def test_every_setting_is_documented_on_the_page_of_its_table():
    overview = DOCS / "settings.md"
    assert unmentioned(keys_and_choices(Config), [overview, DOCS / "layouts.md"]) == []
    tables = {field.encode_name: field.type for field in msgspec.structs.fields(Config)} | {"features": OwnFeature}
    tables |= {"[step]": StepSettings}
    for name, settings in tables.items():
        if isinstance(settings, type) and issubclass(settings, msgspec.Struct):
            keys = set(keys_and_choices(settings)) - {"ratios", "has_parts"}  # these are derived from other keys
            assert unmentioned(keys, with_its_home(overview, f"[{name}]")) == []


@pytest.mark.parametrize("name", formats())
def test_every_format_is_documented_with_its_settings(name):
    assert (
        unmentioned(keys_and_choices(FORMATS[name].load_source()), with_its_home(DOCS / "formats/README.md", name))
        == []
    )
