"""A source in an archive gives the shards of its folder, and a strange archive gives a message."""

import io
import shutil
import tarfile

import pytest
from support import FOLDERS, SKIP, Repo, mentions, picture
from support.archives import COMPRESSORS, packed
from support.history_sources import DATASETS, Item

from tfbuild.model.problems import Reason

IMAGES = {f"images/{name}/{n}.jpg": picture((name, n)) for name in ("cat", "café") for n in range(4)}


def folders_in(name):
    return FOLDERS.replace("images", f"{name}/images") + "[shards]\nrecords = 2\n"


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("folders", "all.tar.xz"),
        ("table of ids", "all.tar.bz2"),
        ("table of boxes with a label file", "all.zip"),
        ("manifest", "all.tar"),
        ("coco", "all.zip"),
        ("voc", "all.tar.gz"),
        ("yolo", "all.zip"),
        ("masks", "all.tar"),
    ],
)
def test_packing_a_source_rewrites_nothing(repo, settled, opened, kind, name):
    [source] = DATASETS[kind]
    files = source.files({f"g{number}_1": Item(picture(number), number % 2) for number in range(4)})
    for path, content in files.items():
        repo.write(path, content)
    repo.configure(settings := f"{source.table()}[labels]\n{source.labels}\n")
    repo.build()
    from_folder = repo.digests()
    shutil.rmtree(repo.dataset / "a")
    repo.write(name, packed(files, name))
    repo.configure(settings.replace('"a/', f'"{name}/a/'))
    assert repo.build() == []
    opened.clear()
    assert repo.build() == [] and repo.status()["up_to_date"]
    assert not any(path.endswith(name) for path in opened)
    shutil.rmtree(repo.out)
    repo.build()
    assert repo.digests() == from_folder
    repo.ok("verify")


@pytest.mark.parametrize("name", ["all.zip", "all.tar", "all.tar.gz"])
def test_an_edit_that_keeps_size_and_time_rewrites_one_shard_after_one_pass(repo, settled, opened, name):
    repo.write(name, packed(IMAGES | {"images/cat/0.jpg": picture(0) + b"a"}, name))
    repo.configure(folders_in(name))
    repo.build()
    repo.write(name, packed(IMAGES | {"images/cat/0.jpg": picture(0) + b"b"}, name))
    opened.clear()
    assert len(repo.build()) == 1 and repo.by_key()["cat/0.jpg"]["encoded"] == [picture(0) + b"b"]
    assert sum(path.endswith(name) for path in opened) == 1


@pytest.mark.parametrize("store", [b"", b"damaged" * 1000])
def test_the_listing_is_kept_in_the_store_and_its_loss_only_costs_a_pass(repo, settled, opened, store):
    repo.write("all.tar", packed(IMAGES, "all.tar"))
    repo.configure(folders_in("all.tar"))
    repo.build()
    assert not (repo.out / ".tfbuild/sources").exists()
    (repo.out / ".tfbuild/store.sqlite").write_bytes(store)
    assert repo.status()["up_to_date"] and (repo.out / ".tfbuild/store.sqlite").read_bytes() == store
    assert repo.build() == []
    opened.clear()
    assert repo.build() == []
    assert not any(path.endswith("all.tar") for path in opened)


def test_a_glob_leads_into_archives_and_a_stray_one_is_no_class(repo):
    for number in range(2):
        repo.write(f"part{number}.zip", packed({f"cat/{number}.jpg": picture(number)}, "zip"))
    repo.write("images/dog/1.jpg", picture("dog"))
    repo.write("images/old.zip", packed({"2.jpg": picture("old")}, "zip"))
    repo.configure(FOLDERS + FOLDERS.replace("images", "part*.zip"))
    repo.build()
    assert repo.by_key().keys() == {"dog/1.jpg", "part0.zip/cat/0.jpg", "part1.zip/cat/1.jpg"}


def test_record_files(repo):
    other = Repo(repo.root.with_name("other"))
    other.fill(["cat"], range(3))
    other.configure(FOLDERS)
    other.build()
    repo.write("all.zip", packed({"x/a.tfrecord": other.shards()[0].read_bytes()}, "zip"))
    repo.configure('[[source]]\nformat = "records"\npath = "all.zip/x"\n')
    repo.build()
    assert repo.by_key() == other.by_key()
    assert not list(repo.out.rglob("a.tfrecord"))


def link(target):
    info = tarfile.TarInfo()
    info.type, info.linkname = tarfile.SYMTYPE, target
    return info


@pytest.mark.parametrize(
    ("name", "member", "content"),
    [
        ("all.zip", "images/../../x.jpg", picture(1)),
        ("all.tar", "/images/cat/x.jpg", picture(1)),
        ("all.tar", "images/dog", link("cat")),
    ],
    ids=["dots", "absolute", "linked folder"],
)
def test_a_member_that_leads_elsewhere_is_refused_by_name(repo, name, member, content):
    repo.write(name, packed(IMAGES | {member: content}, name, normalise=False))
    repo.configure(SKIP + folders_in(name))
    assert mentions(repo.fails("build"), name, member)


def test_a_linked_or_huge_image_is_bad(repo, monkeypatch):
    monkeypatch.setattr("tfbuild.fs.file_system.MAX_BYTES", 5000)
    repo.write(
        "all.tar", packed(IMAGES | {"images/cat/link.jpg": link("0.jpg"), "images/cat/big.jpg": bytes(5000)}, "tar")
    )
    repo.configure(folders_in("all.tar"))
    assert repo.bad_codes() == {"cat/link.jpg": Reason.UNREADABLE_FILE, "cat/big.jpg": Reason.TOO_LARGE}


def test_an_encrypted_image_is_bad(repo):
    data = bytearray(packed(IMAGES, "zip"))
    data[data.index(b"PK\1\2") + 8] |= 1
    repo.write("all.zip", bytes(data))
    repo.configure(folders_in("all.zip"))
    assert mentions(repo.fails("build"), "all.zip/images/cat/0.jpg", "encrypted")


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :]


TAR = packed(IMAGES, "tar")
THIRD_HEADER = TAR.index(b"images/cat/2.jpg")


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("all.tar", TAR[:THIRD_HEADER]),
        ("all.tar", TAR[: THIRD_HEADER + 600]),
        ("all.tar", flipped(TAR, THIRD_HEADER + 3)),
        ("all.tar.gz", packed(IMAGES, "gz")[:-300]),
        ("all.tar.gz", flipped(packed(IMAGES, "gz"), 2000)),
        ("all.tar.bz2", flipped(packed(IMAGES, "bz2"), 2000)),
        ("all.zip", packed(IMAGES, "zip")[:-300]),
        ("all.zip", flipped(packed(IMAGES, "zip"), 500)),
        ("all.zip", b"<html>Sign in</html>"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_damage_never_looks_like_deleted_images(repo, name, data):
    repo.write(name, data)
    repo.configure(SKIP + folders_in(name))
    assert mentions(repo.fails("build"), name, "damaged") and not repo.shards()


def test_a_backslash_divides_folders_unless_it_is_in_a_name_from_unix(repo):
    repo.write("all.zip", packed({"images\\cat\\1.jpg": picture(1), "images/cat/a\\b.jpg": picture(2)}, "zip"))
    repo.configure(folders_in("all.zip"))
    repo.build()
    assert repo.by_key().keys() == {"cat/1.jpg", "cat/a\\b.jpg"}


def test_a_split_zip_is_named(repo):
    whole = packed(IMAGES, "zip")
    repo.write("all.z01", whole[:100])
    repo.write("all.zip", whole[100:])
    repo.configure(folders_in("all.zip"))
    assert mentions(repo.fails("build"), "all.zip", "split zip")


@pytest.mark.parametrize(("name", "remedy"), [("inner.zip", "local folder"), ("inner.7z", "Unpack it")])
def test_init_says_what_it_cannot_look_inside(repo, name, remedy):
    outer = repo.write("outer.zip", packed({name: packed(IMAGES, "zip")}, "zip"))
    assert mentions(repo.fails("init", outer, "--name", "new", status=2), name, remedy)


CATS, DOGS = ({f"images/{name}/{n}.jpg": picture((name, n)) for n in range(3)} for name in ("cat", "dog"))


def with_a_hole(first, last):
    """A tar in which zeros stand from the header of one member to that of another."""
    whole = packed(CATS | DOGS, "tar")
    with tarfile.open(fileobj=io.BytesIO(whole)) as archive:
        start, end = archive.getmembers()[first].offset, archive.getmembers()[last].offset
    end = max(end, start + 512)
    return whole[:start] + bytes(end - start) + whole[end:]


BROKEN_OFF = {
    **{f"joined.{kind}": packed(CATS, kind) + packed(DOGS, kind) for kind in ("tar", "zip")},
    **{f"joined.tar.{kind}": packed(CATS, kind) + packed(DOGS, kind) for kind in ("gz", "bz2", "xz")},
    "header.tar": with_a_hole(3, 3),
    "files.tar.gz": COMPRESSORS["gz"](with_a_hole(2, 4)),
    "start.tar": with_a_hole(0, 2),
    "stream.tar.bz2": packed(CATS, "bz2") + b"?" * 200_000,
    "unfinished.tar": packed(CATS, "tar") + bytes(5 << 20),
    "last_files.tar": packed(CATS, "tar") + bytes(3 * tarfile.RECORDSIZE),
}


@pytest.mark.parametrize("name", BROKEN_OFF)
def test_an_archive_that_seems_to_end_early_loses_no_file(repo, name):
    repo.write(name, BROKEN_OFF[name])
    repo.configure(SKIP + folders_in(name))
    assert mentions(repo.fails("build"), name, "damaged")


def test_a_tar_may_be_padded_to_a_large_block(repo):
    repo.write("a.tar", packed(CATS | DOGS, "tar").ljust(1 << 20, b"\0"))
    repo.configure(folders_in("a.tar"))
    repo.build()
    assert len(repo.records()) == 6
