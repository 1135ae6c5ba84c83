"""A new format needs only a module and an entry in the registry, and a build loads no more than it reads."""

import os
import re
import shutil
import sys
from textwrap import dedent, indent

import pytest
from support import PROJECT
from support.downloads import coco_json, roboflow_coco

from tfbuild.formats.registry import FORMATS, Format

SNIPPETS = re.findall(r"```python\n(.*?)```", (PROJECT / "CONTRIBUTING.md").read_text(), re.DOTALL)
EXAMPLE = SNIPPETS[0]
BLOCK_IMPORTS = """
from tfbuild.formats.blocks import Block, Read
from tfbuild.formats.named_images import Named
from tfbuild.model.examples import Example
from tfbuild.parsing.runs import runs, text_bytes
"""
OVERLAPPING_PARTS = """
class Divided(Pairs, frozen=True):
    def parts(self, context):
        return [Part(name, context.files.glob_base(self.path).parent) for name in {names}]

SOURCE = Divided
"""


@pytest.fixture
def toy(new, tmp_path, monkeypatch):
    """Data in the example format of CONTRIBUTING.md, with images in class folders that disagree with its labels."""
    (tmp_path / "pairs.py").write_text(EXAMPLE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(FORMATS, "pairs", Format("pairs", "a list of pairs", extensions=("pairs",)))
    new.photos("{pet}/{n}.jpg", range(2))
    new.put("val.pairs", "cat/0.jpg=old\ndog/1.jpg=young\n")
    yield new
    sys.modules.pop("pairs", None)


def test_the_same_format_in_blocks_gives_the_same_records(toy, tmp_path):
    toy.init()
    toy.build()
    before = toy.digests()
    loop, parse = (dedent(each) for each in SNIPPETS if "Block(" in each or "def parse" in each)
    start, end = EXAMPLE.index("            for number"), EXAMPLE.index("        images.report()")
    (tmp_path / "pairs.py").write_text(BLOCK_IMPORTS + EXAMPLE[:start] + indent(loop, 12 * " ") + EXAMPLE[end:] + parse)
    del sys.modules["pairs"]
    shutil.rmtree(toy.out)
    toy.build()
    assert sys.modules["pairs"].parse
    assert toy.digests() == before


def test_a_format_in_one_module_is_detected_and_built(toy):
    assert "a list of pairs in zoo/val.pairs" in toy.init()
    toy.build()
    assert (toy.counts(), toy.labels()) == ({"val": 2}, {"old": 0, "young": 1})
    toy.put("val.pairs", "cat/0.jpg=old\n./cat/0.jpg=young\ndog/1.jpg=\n")
    said = toy.fails("build")
    assert "2 bad inputs" in said and "cat/0.jpg" in said and "dog/1.jpg" in said


@pytest.mark.parametrize(("names", "fact"), [(["one", "one"], '"one"'), (["one", "two"], "cat/0.jpg")])
def test_parts_that_overlap_are_refused(toy, tmp_path, names, fact):
    toy.init()
    (tmp_path / "pairs.py").write_text(EXAMPLE + OVERLAPPING_PARTS.format(names=names))
    del sys.modules["pairs"]
    assert fact in toy.fails("build")


def test_a_new_format_competes_with_the_others(toy):
    toy.put("boxes.json", coco_json(range(2)))
    assert re.findall(r"--format (\w+)", toy.fails("init", "zoo", status=2)) == ["coco", "pairs"]
    toy.put("val.pairs", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n")
    assert "git lfs pull" in toy.fails("init", "zoo")


def test_a_format_without_a_detector_is_used_only_when_asked_for(toy, tmp_path):
    (tmp_path / "pairs.py").write_text(EXAMPLE.partition("def detect")[0])
    assert "list of pairs" not in toy.ok("init", "zoo")
    toy.init("--format", "pairs", path="zoo/val.pairs")
    toy.build("d")
    assert toy.labels() == {"old": 0, "young": 1}


def test_a_build_imports_no_detector_and_no_other_format(new):
    roboflow_coco(new)
    new.init()
    said = new.process("doit", env=os.environ | {"PYTHONVERBOSE": "1"}).err
    imported = set(re.findall(r"^import '([\w.]+)'", said, re.MULTILINE))
    assert [name for name, format in FORMATS.items() if f"tfbuild.formats{format.module}" in imported] == ["coco"]
    assert [name for name in imported if re.match(r"tomlkit|tfbuild\..*\.(detect|init)", name)] == []
