import gzip
import json
import subprocess
import sys

from support import HANG, mentions, picture
from support.record_files import example, flipped, framed


def inspected(repo, *arguments, status=0):
    ran = repo.tfbuild("inspect", "--json", *arguments)
    assert ran.status == status, ran.text
    return json.loads(ran.out, parse_constant=lambda name: 1 / 0)


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_counts_types_and_lengths(repo):
    repo.write("in/a", framed([example(size=[1], name=[b"ab"]), example(size=[1, 2, 3], name=[b"abcd"])]))
    repo.write("in/b", gzip.compress(framed([example(size=[float("nan")]), b"\xff opaque"])))
    repo.write("in/photo.jpg", picture(0))
    found = inspected(repo, "datasets/d/in")
    assert (found["records"], found["examples"], found["left_out"]) == (4, 3, ["datasets/d/in/photo.jpg"])
    assert [(file["compression"], file["records"]) for file in found["files"]] == [("none", 2), ("gzip", 2)]
    assert found["features"] == {
        "image/name": {"types": ["bytes"], "records": 2, "values": [1, 1], "bytes": [2, 4]},
        "image/size": {"types": ["int64", "float"], "records": 3, "values": [1, 3], "bytes": None},
    }
    assert found["samples"][0] == {"image/name": ["ab"], "image/size": [1]}
    assert inspected(repo, "datasets/d/in/[ab]", "datasets/d/in/a")["records"] == 4
    assert inspected(repo, "datasets/d/in/b")["samples"] == [{"image/size": ["<nan>"]}, "<binary, 8 B>"]


def test_long_values_are_cut_and_names_stay_text(repo):
    features = {
        "encoded": [picture(0)],
        "long": ["é".encode() * 9000],
        "many": list(range(9000)),
        "\x1b[2J\n": [b"\x1b"],
    }
    said = repo.ok("inspect", repo.write("[red]\x1b.record", framed([example(**features)] * 50)))
    assert len(said) < 3000
    assert "\x1b" not in said
    for words in ("50 records", "<JPEG image", "éé<18 kB in all>", "<8,994 more>", "image/\\x1b[2J\\n", "[red]\\x1b"):
        assert words in said


def test_damage_is_reported_beside_what_is_whole(repo):
    path = repo.write("a", flipped(framed([b"one", b"two", b"six"]), 32))
    found = inspected(repo, path, status=1)
    assert found["records"] == 2
    [damage] = found["damage"]
    assert all(fact in damage for fact in ("datasets/d/a:", "record 1,", "offset 19,", "checksum", "1 record (19 B)"))
    repo.write("b.tfrecord", "version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in repo.fails("inspect", repo.dataset)


def test_what_holds_no_records_is_an_error(repo):
    assert "does not exist" in repo.fails("inspect", "nowhere")
    assert "it is an image" in repo.fails("inspect", repo.write("a", picture(0)))
    assert "no records" in repo.fails("inspect", repo.write("b", "text"))
    assert "is a file" in repo.fails("inspect", "x", "--extract", repo.dataset / "b", status=2)
    assert inspected(repo, repo.write("c", b""))["records"] == 0


def test_extraction_gives_a_datasets_images_back_without_tensorflow(built):
    script = "import sys, tfbuild.cli; assert tfbuild.cli.main() == 0; assert 'tensorflow' not in sys.modules"
    command = [sys.executable, "-c", script, "inspect", built.dataset, "--extract", built.root / "x"]
    subprocess.run(command, check=True, timeout=HANG)
    assert mentions(built.ok("inspect", built.out, "--extract", "x"), "wrote 0 images", "60 ... already")
    assert tree(built.root / "x") == tree(built.images)


def test_extraction_stays_inside_and_overwrites_nothing(repo, tmp_path):
    target, outside = repo.root / "x", tmp_path / "outside"
    target.mkdir()
    outside.mkdir()
    (target / "mine.jpg").write_bytes(b"mine")
    (target / "door").symlink_to(outside)
    (target / "link.jpg").symlink_to(outside / "new.jpg")
    names = {
        b"../../up.jpg": "up.jpg",
        bytes(outside / "absolute.jpg"): "absolute.jpg",
        b"C:\\Users\\me\\windows.JPG": "windows.JPG",
        b"door/through.jpg": "through.jpg",
        b"link.jpg": "link~2.jpg",
        b"mine.jpg": "mine~2.jpg",
        b"./mine.jpg": "mine~3.jpg",
        b"mine.jpg/below.jpg": "below.jpg",
        b"..": "000008.jpg",
        b"a\0b\n.png": "a_x00b_n.png.jpg",
        b"n" * 999 + b".jpg": "n" * 116 + ".jpg",
    }
    path = repo.write("a", framed(example(encoded=[picture(name)], filename=[name]) for name in names))
    assert inspected(repo, path, "--extract", target)["extracted"] == len(names)
    assert tree(target) == {"mine.jpg": b"mine"} | {written: picture(name) for name, written in names.items()}
    assert not list(outside.iterdir())


def test_an_image_of_no_known_format_is_extracted_too(repo):
    record = example(encoded=[b"<html>"], filename=[b"a.jpg"], note=[b"P1 was here"])
    repo.ok("inspect", repo.write("a", framed([record])), "--extract", "x")
    assert tree(repo.root / "x") == {"a.jpg.bin": b"<html>"}


def test_masks_and_duplicates_are_extracted_too(repo):
    record = example(encoded=[picture(0)], mask=[picture(1, "PNG")], filename=[b"a.jpg"])
    repo.ok("inspect", repo.write("a", framed([record, record])), "--extract", "x")
    assert sorted(tree(repo.root / "x")) == ["a.jpg", "a.jpg.image_mask.png", "a.jpg.image_mask~2.png", "a~2.jpg"]
