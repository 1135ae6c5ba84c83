"""An example may have other files than its image. They are watched, hashed and stored as the image is."""

import pytest
from support import mentions, picture

from tfbuild.model.problems import Reason
from tfbuild.sources.registry import FORMATS, Format

FORMAT = """
from tfbuild.model.examples import Example
from tfbuild.sources.base import Part, Source


class WithNotes(Source, frozen=True):
    def parts(self, context):
        return [Part("", path) for path in context.paths(self.path)]

    def read(self, part, context):
        for name in context.files.listing(part.root).files:
            yield Example(name, name, label="cat", files={"note": f"../notes/{name}.txt"})


SOURCE = WithNotes
"""


@pytest.fixture
def noted(repo, tmp_path, monkeypatch, settled):
    (tmp_path / "with_notes.py").write_text(FORMAT)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(FORMATS, "notes", Format("with_notes", "images with notes"))
    for number in range(6):
        repo.write(f"images/{number}.jpg", picture(number))
        repo.write(f"notes/{number}.jpg.txt", f"note {number}")
    repo.configure(
        '[[source]]\nformat = "notes"\npath = "images"\n[shards]\nrecords = 2\n'
        '[features]\n"image/note" = { from = "note", type = "bytes" }\n'
    )
    repo.build()
    return repo


def test_an_edit_of_one_rewrites_one_shard_and_reads_no_other(noted, opened):
    noted.write("notes/3.jpg.txt", "edited")
    assert len(noted.build()) == 1
    assert {path.rpartition("/")[2] for path in opened if path.endswith(".jpg.txt")} == {"3.jpg.txt"}
    notes = {key: record["note"] for key, record in noted.by_key().items()}
    assert notes == {f"{n}.jpg": [b"edited" if n == 3 else b"note %d" % n] for n in range(6)}
    noted.ok("verify")


def test_a_missing_one_is_bad_input_that_names_both_files(noted):
    (noted.dataset / "notes/3.jpg.txt").unlink()
    assert mentions(noted.fails("build"), "images/3.jpg", "3.jpg.txt")
    assert noted.bad_codes() == {"3.jpg": Reason.MISSING_FILE}
