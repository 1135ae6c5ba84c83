"""The functions of the package `tfbuild`."""

import pytest

import tfbuild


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
