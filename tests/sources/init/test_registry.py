"""A new format needs only a module and an entry in the registry, and a build loads no more than it reads."""

import os
import re

import pytest
from support.downloads import coco_json, roboflow_coco

from tfbuild.sources.registry import FORMATS, Format

TOY_FORMAT = """
from tfbuild.model.examples import Example
from tfbuild.sources.base import Part, Source
from tfbuild.sources.detection.proposal import Proposal, ProposedSource


class Toy(Source, frozen=True):
    def parts(self, context):
        return [Part(path.name, path.parent) for path in context.paths(self.path)]

    def read(self, part, context):
        for line in context.files.read_text(part.root / part.name).splitlines():
            name, label = line.split("=")
            yield Example(key=name, path=name, label=label, split=self.split)


def detect(tree):
    return Proposal("toy", [ProposedSource(path, tree.split_of(path)) for path in tree.files("toy")])


SOURCE = Toy
"""


@pytest.fixture
def toy(new, tmp_path, monkeypatch):
    """Data in a toy format, whose images are in class folders that disagree with its labels."""
    (tmp_path / "toy_format.py").write_text(TOY_FORMAT)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(FORMATS, "toy", Format("toy_format", "a toy list", "toy_format", extensions=("toy",)))
    new.photos("{pet}/{n}.jpg", range(2))
    new.put("val.toy", "cat/0.jpg=old\ndog/1.jpg=young\n")
    return new


def test_a_format_in_one_module_is_detected_and_built(toy):
    assert "a toy list in zoo/val.toy" in toy.init()
    toy.build()
    assert (toy.counts(), toy.labels()) == ({"val": 2}, {"old": 0, "young": 1})


def test_a_new_format_competes_with_the_others(toy):
    toy.put("boxes.json", coco_json(range(2)))
    assert re.findall(r"--format (\w+)", toy.fails("init", "zoo", status=2)) == ["coco", "toy"]
    toy.put("val.toy", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n")
    assert "git lfs pull" in toy.fails("init", "zoo")


def test_a_format_without_a_detector_is_used_only_when_asked_for(toy, monkeypatch):
    monkeypatch.setitem(FORMATS, "toy", Format("toy_format", "a toy list"))
    assert "toy list" not in toy.ok("init", "zoo")
    toy.init("--format", "toy", path="zoo/val.toy")
    toy.build("d")
    assert toy.labels() == {"old": 0, "young": 1}


def test_a_build_imports_no_detector_and_no_other_format(new):
    roboflow_coco(new)
    new.init()
    said = new.process("doit", env=os.environ | {"PYTHONVERBOSE": "1"}).err
    imported = set(re.findall(r"^import '([\w.]+)'", said, re.MULTILINE))
    assert [name for name, format in FORMATS.items() if f"tfbuild.sources{format.module}" in imported] == ["coco"]
    assert [name for name in imported if re.match(r"tomlkit|tfbuild\..*\.(detect|init)", name)] == []
