"""A kind of file that tfbuild does not have, text in capitals, is checked, stored, read back and drawn in any role."""

import hashlib
import json

import pytest
from msgspec import msgpack
from msgspec.structs import replace
from support import mentions, picture

import tfbuild
from tfbuild.kinds.base import Kind
from tfbuild.kinds.files import KINDS
from tfbuild.kinds.layouts import LAYOUTS, Feature, Role
from tfbuild.model.problems import BadExample

NUMBERS = range(8)
LABEL = Feature("label", "int64", derived="@label_id")
SOURCE = """
import json, pathlib

def examples():
    yield from json.loads((pathlib.Path(__file__).parent / "rows.json").read_text())
"""


class Text(Kind):
    """It is stored in capitals, with its number of words."""

    name, parts = "text", ("@text", "@words")

    def __init__(self):
        self.checked = []

    def check(self, data, settings, trusted):
        self.checked.append(data)
        if not data.isascii():
            raise BadExample("is not ASCII")
        return len(data.split()), ""

    def summary(self, facts, writing):
        return {"@words": msgpack.decode(facts)}

    def encode(self, data, facts, details, frame, writing):
        return {"@text": data.upper()}

    def decode(self, values):
        return bytes(values[0]).decode().split()

    def decode_tensor(self, tf, values, spec):
        return tf.strings.split(values[0])

    def draw(self, name, values, drawing):
        drawing.texts.append((name, f"{values[0].decode()} ({values[1]} words)"))


def text_features(name, **role):
    role = Role(name, "text", **role)
    return Feature(name, "bytes", derived="@text", role=role), Feature(
        f"{name}/words", "int64", derived="@words", role=role
    )


MAIN_TEXT = text_features("text", is_main=True)
NOTE = text_features("note", field="note")
PHOTO = LAYOUTS["classification"].features


@pytest.fixture
def kind(monkeypatch):
    monkeypatch.setitem(KINDS, "text", Text())
    return KINDS["text"]


@pytest.fixture
def make(repo, kind, monkeypatch, settled, request):
    """Builds a dataset with these features, in which example n has the files `n.main` and `n.note`."""

    def make(*features, main=lambda n: f"text <{n}>", note=lambda n: f"note on {n}", settings=""):
        # Encoders are cached by the revision of their layout.
        revision = int(hashlib.sha256(request.node.name.encode()).hexdigest()[:6], 16)
        layout = replace(LAYOUTS["classification"], revision=revision, features=features)
        monkeypatch.setitem(LAYOUTS, layout.name, layout)
        for n in NUMBERS:
            repo.write(f"{n}.main", main(n))
            repo.write(f"{n}.note", note(n))
        rows = [{"key": str(n), "image": f"{n}.main", "label": "ab"[n % 2], "note": f"{n}.note"} for n in NUMBERS]
        repo.write("rows.json", json.dumps(rows))
        repo.write("rows.py", SOURCE)
        repo.configure(f'[[source]]\nformat = "python"\npath = "rows.py"\n{settings}\n[shards]\nrecords = 2\n')
        repo.build()

    return make


def read(repo, name):
    return {int(each["key"]): each[name] for each in tfbuild.open_dataset(repo.dataset)}


def report(repo):
    repo.ok("report")
    [page] = repo.root.rglob("*.html")
    return page.read_text()


def test_text_is_the_main_file(repo, kind, make):
    make(*MAIN_TEXT, LABEL)
    expected = {n: ["TEXT", f"<{n}>"] for n in NUMBERS}
    assert read(repo, "text") == expected
    assert tfbuild.open_dataset(repo.dataset)[0].keys() == {"key", "text", "text/words", "label"}
    kind.checked.clear()
    repo.write("3.main", "three new words")
    assert len(repo.build()) == 1
    assert kind.checked == [b"three new words"]
    assert read(repo, "text") == expected | {3: ["THREE", "NEW", "WORDS"]}
    assert read(repo, "text/words") == dict.fromkeys(NUMBERS, 2) | {3: 3}
    mentions(report(repo), "THREE NEW WORDS (3 words)", "TEXT &lt;4&gt;")
    repo.ok("verify")
    repo.ok("audit")
    repo.write("3.main", b"\xff")
    mentions(repo.fails("build"), "3.main", "is not ASCII")


def test_two_roles_share_a_kind_also_in_tensorflow(repo, make):
    make(*NOTE, *MAIN_TEXT, LABEL)
    loaded = tfbuild.load(repo.dataset).as_numpy_iterator()
    found = {(each["text"][1], each["note"][2], each["note/words"]) for each in loaded}
    assert found == {(b"<%d>" % n, b"%d" % n, 3) for n in NUMBERS}
    repo.ok("verify", "--decode")


def test_a_text_beside_an_image(repo, kind, make):
    make(*PHOTO, *NOTE, main=picture)
    kind.checked.clear()
    repo.write("0.note", "new words")
    assert len(repo.build()) == 1
    assert kind.checked == [b"new words"]
    assert read(repo, "note")[0] == ["NEW", "WORDS"]
    repo.write("0.note", b"\xff")
    (repo.dataset / "1.note").unlink()
    mentions(repo.fails("build"), "its note 0.note is not ASCII", "its note 1.note is missing")
    repo.skip_bad_inputs()
    repo.build()
    assert sorted(read(repo, "note")) == [*NUMBERS[2:]]


def test_an_image_beside_an_image(repo, make):
    second = Feature("right", "bytes", derived="@encoded", role=Role("right", "image", field="note"))
    make(*PHOTO, second, main=picture, note=lambda n: picture(n + 100, "PNG"))
    for each in tfbuild.open_dataset(repo.dataset, decode=False):
        assert (each["image"], each["right"]) == (picture(int(each["key"])), picture(int(each["key"]) + 100, "PNG"))
    assert read(repo, "right")[0].shape == read(repo, "image")[0].shape
    assert report(repo).count("data:image/jpeg") == 2 * len(NUMBERS)


def test_without_a_main_file_equal_examples_share_a_split(repo, make):
    make(*NOTE, LABEL, note=lambda n: f"note {n // 2}", settings="[splits]\ntrain = 0.5\ntest = 0.5")
    train, test = ({each["note"][1] for each in tfbuild.open_dataset(repo.dataset, s)} for s in ("train", "test"))
    assert train and test and not train & test
    (repo.dataset / "0.main").unlink()
    assert not repo.build()
    mentions(report(repo), "NOTE 3 (2 words)")


def test_a_git_lfs_pointer_stands_in_for_a_text(repo, make):
    make(*MAIN_TEXT, *NOTE, LABEL, settings="lfs = true")
    for name in ("2.main", "5.note"):
        data = (repo.dataset / name).read_bytes()
        oid = hashlib.sha256(data).hexdigest()
        repo.write(name, f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(data)}\n")
    assert not repo.build()
    repo.ok("verify")
