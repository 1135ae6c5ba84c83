"""What all commands share: help, quiet and JSON output, colour, and finding the repo."""

import json
import os
import re

import pytest
from support import FOLDERS

import tfbuild
from tfbuild.cli import COMMANDS


@pytest.mark.parametrize("verb", COMMANDS)
def test_help_has_an_example(repo, verb):
    assert re.search(rf"example:\n  tfbuild {verb}", repo.ok(verb, "--help"))


def test_help_before_a_verb_lists_every_verb(repo):
    assert repo.ok("--help", "build") == repo.ok("--help")


def test_help_loads_next_to_nothing(repo):
    ran = repo.process("tfbuild", "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert all(verb in ran.out for verb in COMMANDS)
    assert not re.search(r"msgspec|doit|numpy|rich", ran.err)
    assert repo.ok("--version") == f"tfbuild {tfbuild.__version__}\n"


def test_quiet_keeps_only_warnings_and_answers(built):
    built.fill(["ant"], [0])
    assert "1 added" in built.ok("status", "--quiet")
    assert built.ok("-q", "build") == built.ok("verify", "-q") == ""


def test_json_is_alone_on_standard_output(built):
    built.fill(["ant"], [0])
    result = json.loads(built.tfbuild("build", "--json").out)["datasets"]["d"]
    assert (result["added"], result["records"], len(result["written"])) == (1, 61, 1)
    assert result["fingerprint"] == built.index()["fingerprint"]


def test_commands_work_from_a_subfolder(built):
    built.fill(["ant"], [0])
    assert built.process("tfbuild", "build", cwd=built.images / "cat").status == 0
    assert "verified" in built.process("tfbuild", "verify", ".", cwd=built.dataset).out
    assert "tfbuild init" in built.process("tfbuild", "build", cwd=built.root.parent).err


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_no_color(monkeypatch, capsys, no_color, coloured):
    from tfbuild.console import Console

    monkeypatch.setenv("NO_COLOR", no_color)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    Console().warn("careful")
    assert ("\x1b[" in capsys.readouterr().err) == coloured


def test_names_stay_text_on_a_terminal(repo):
    repo.write("images/\x1b[31mred/\x1b]0;title\x07.jpg", b"")
    repo.configure(FOLDERS)
    for command in ("build", "status"):
        said = repo.tfbuild(command).text
        assert "\\x1b[31mred" in said
        assert "\x1b" not in said
