"""What all commands share, and the Python API."""

import json
import os
import re

import pytest

import tfbuild
from tfbuild.cli import COMMANDS


@pytest.mark.parametrize("verb", COMMANDS)
def test_help_has_an_example(repo, verb):
    assert re.search(rf"example:\n  tfbuild {verb}", repo.ok(verb, "--help"))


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


def test_the_python_api(built):
    built.fill(["ant"], [0])
    assert tfbuild.status(built.dataset).added == ["ant/0.jpg"]
    assert tfbuild.verify(built.dataset).differences == ["added: ant/0.jpg"]
    result = tfbuild.build(str(built.dataset), quiet=True)
    assert isinstance(result, tfbuild.BuildResult)
    assert (result.added, result.records) == (1, 61)
    assert tfbuild.verify(built.dataset).ok
    assert int(tfbuild.load(built.dataset, "train").cardinality()) == 49
    with pytest.raises(tfbuild.ConfigError, match=r"has no dataset\.toml"):
        tfbuild.build(built.root)
    assert all(getattr(tfbuild, name) for name in tfbuild.__all__)


def test_the_python_api_does_not_load_the_command_line(built):
    program = "import sys, tfbuild; tfbuild.build('datasets/d'); assert 'tfbuild.cli' not in sys.modules"
    ran = built.process("python", "-c", program)
    assert ran.status == 0, ran.text
