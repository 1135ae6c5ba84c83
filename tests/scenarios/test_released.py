"""What the released version built and pushed keeps working. Its code is taken from git's history."""

import json
import os
import pickle
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import FOLDERS, HANG, SKIP, Repo, picture, released_code, tensorflow
from support.boxes import source
from support.remotes import fingerprints, published

CLASSES = ["cat", "dog"]
MORE_CLASSES = [*CLASSES, "ant"]  # the new class sorts first, so numbering by name again would move every id


def configure(repo, settings):
    remote = f'[remote]\nurl = "../../buckets/{repo.dataset.name}"\n'
    repo.configure(f"{settings}[splits]\ntrain = 0.75\ntest = 0.25\n[shards]\nrecords = 6\n{remote}")


def images(repo, classes):
    """Writes eight images a class. Returns the key, the class and the class's position for each."""
    repo.fill(classes, range(8))
    return [(f"{name}/{number}.jpg", name, at) for at, name in enumerate(classes) for number in range(8)]


def folders(repo, classes):
    images(repo, classes)
    repo.write("images/cat/converted.bmp", picture("converted", "BMP"))
    repo.write("images/dog/damaged.jpg", picture("damaged")[:-50])
    return SKIP + FOLDERS


def resized(repo, classes):
    return 'layout = "slim"\n' + folders(repo, classes) + "[images]\nmax_side = 12\n"


def sparse_ids(repo, classes):
    images(repo, classes)
    repo.write("classes.txt", "".join(f"{20_000 + at}:{name}\n" for at, name in enumerate(classes)))
    return FOLDERS + '[labels]\nfile = "classes.txt"\n'


def imagenet(repo, classes):
    images(repo, classes)
    repo.write("synsets.txt", "".join(f"{name}\n" for name in classes))
    return source("imagenet", "images") + '[labels]\nfile = "synsets.txt"\n'


def table(repo, classes):
    rows = (f"{key},{name},{at}.5\n" for key, name, at in images(repo, classes))
    repo.write("rows.csv", "image,label,age\n" + "".join(rows))
    features = '[features]\n"image/age" = { from = "age", type = "float" }\n'
    return source("table", "rows.csv", 'images = "images"') + features


def numbered_boxes(repo, classes):
    rows = (f"{key},{at},2,3,12,13\n" for key, _, at in images(repo, classes))
    repo.write("rows.csv", "filename,class,xmin,ymin,xmax,ymax\n" + "".join(rows))
    return source("table", "rows.csv", 'images = "images"')


def manifest(repo, classes):
    found = images(repo, classes)
    entries = [{"id": key, "filename": key, "class": {"label": at, "text": name}} for key, name, at in found]
    repo.write("entries.json", json.dumps(entries))
    return source("manifest", "entries.json", 'images = "images"')


def pickled(repo, classes):
    repo.write("labels.pkl", pickle.dumps({key: name for key, name, _ in images(repo, classes)}))
    return source("pickle", "labels.pkl", 'images = "images"')


def coco(repo, classes, root_category=False):
    found = list(enumerate(images(repo, classes), start=1))
    categories = [{"id": at + 1, "name": name, "supercategory": "pets"} for at, name in enumerate(classes)]
    if root_category:
        categories.insert(0, {"id": 0, "name": "pets", "supercategory": "none"})
    content = {
        "images": [{"id": id, "file_name": key} for id, (key, _, _) in found],
        "annotations": [
            {"id": id, "image_id": id, "category_id": at + 1, "bbox": [2, 3, 9, 8]} for id, (*_, at) in found
        ],
        "categories": categories,
    }
    repo.write("coco.json", json.dumps(content))
    return source("coco", "coco.json", 'images = "images"')


def voc(repo, classes):
    box = "<bndbox><xmin>2</xmin><ymin>3</ymin><xmax>12</xmax><ymax>13</ymax></bndbox>"
    for key, name, _ in images(repo, classes):
        xml = f"<annotation><filename>{key}</filename><object><name>{name}</name>{box}</object></annotation>"
        repo.write(f"annotations/{key.replace('.jpg', '.xml')}", xml)
    return source("voc", "annotations", 'images = "images"')


def yolo(repo, classes):
    for key, _, at in images(repo, classes):
        repo.write(f"labels/{key.replace('.jpg', '.txt')}", f"{at} 0.5 0.5 0.25 0.5\n")
    repo.write("classes.txt", "".join(f"{name}\n" for name in classes))
    return source("yolo", ".")


def record_files(repo, classes):
    tf = tensorflow()
    for at, name in enumerate(classes):
        with tf.io.TFRecordWriter(str(repo.write(f"parts/{name}.tfrecord", b""))) as writer:
            for number in range(8):
                example = tf.train.Example()
                example.features.feature["image/encoded"].bytes_list.value.append(picture((name, number)))
                example.features.feature["image/class/label"].int64_list.value.append(at)
                writer.write(example.SerializeToString())
    return source("records", "parts")


def joined(repo, classes):
    upstream = Repo(repo.root, "upstream")
    configure(upstream, folders(upstream, classes))
    repo.write("images/owl/0.jpg", picture("owl"))
    return source("dataset", "upstream") + FOLDERS


# Each writes the inputs of one kind of dataset, and returns its settings.
KINDS = {
    kind.__name__: kind
    for kind in (
        folders,
        resized,
        sparse_ids,
        imagenet,
        table,
        numbered_boxes,
        manifest,
        pickled,
        coco,
        voc,
        yolo,
        record_files,
        joined,
    )
}


@pytest.fixture(scope="module")
def release():
    """Runs Python with the released code, in a repo, and returns what it printed."""
    code = Path(released_code())

    def run(root, *arguments):
        environment = os.environ | {"PYTHONPATH": str(code)}
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, cwd=root, env=environment, text=True, timeout=HANG)

    assert run(code.parent, "-c", "import tfbuild; print(tfbuild.__file__)").startswith(str(code))
    return run


@pytest.fixture(scope="module")
def pushed(release, tmp_path_factory):
    """A repo with a dataset of each kind, built and pushed by the release. Each test changes only its own dataset."""
    root = tmp_path_factory.mktemp("pushed")
    for name, kind in KINDS.items():
        repo = Repo(root, name)
        configure(repo, kind(repo, CLASSES))
    time.sleep(2.1)  # the release caches nothing about younger files, and its cache is part of the test
    release(root, "-m", "doit", "push")
    return root


def contents(folder):
    """The index, the label files and the shards."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    local = (".tfbuild", ".last-seen")
    return {str(path): (folder / path).read_bytes() for path in paths if not path.parts[0].startswith(local)}


def assignments(repo):
    """The split and the ids of each image, as its record has them."""
    keys = ("class/label", "object/class/label", "source_id")
    return {
        record["encoded"][0]: (split, *map(record.get, keys))
        for split in repo.index()["splits"]
        for record in repo.records(split)
    }


@pytest.mark.parametrize("name", KINDS)
def test_a_released_dataset_stays_as_it_is(pushed, name):
    repo = Repo(pushed, name)
    files, remote, identities = contents(repo.out), contents(pushed / "buckets" / name), repo.identities()
    digests, assigned = repo.digests(), assignments(repo)
    assert len(assigned) >= 16

    repo.ok("verify", name)
    repo.ok("verify", name, "--remote")
    assert json.loads(repo.tfbuild("status", name, "--json").out)["datasets"][name]["up_to_date"]
    fingerprint = repo.index()["fingerprint"]
    assert fingerprints(repo) == [fingerprint]
    assert "uploaded 0 of" in repo.ok("push", name)
    assert repo.identities() == identities
    assert contents(repo.out) == files
    assert contents(pushed / "buckets" / name).items() >= remote.items()

    for restore in ("pull", "build"):
        repo.ok("clean", name)
        assert not repo.shards()
        repo.ok(restore, name)
        assert contents(repo.out) == files, restore

    first = Repo(pushed.with_name(f"first-{name}"), name)
    configure(first, KINDS[name](first, CLASSES))
    first.build()
    assert first.digests() == digests
    assert first.index()["fingerprint"] == repo.index()["fingerprint"]

    KINDS[name](repo, MORE_CLASSES)
    repo.ok("push", name)
    now = assignments(repo)
    assert len(now) == len(assigned) + 8
    assert {image: now[image] for image in assigned} == assigned
    repo.ok("verify", name)
    repo.ok("verify", name, "--remote")
    repo.ok("pull", name, "--at", fingerprint, "--to", f"pulled-{name}")
    assert published(pushed / f"pulled-{name}").items() <= {**files, **remote}.items()


def test_the_release_asks_for_an_upgrade_at_another_container(repo, release):
    repo.fill(["cat"], range(2))
    repo.configure('[[source]]\nformat = "folders"\npath = "images"\n[shards]\nformat = "webdataset"\n')
    repo.build()
    repo.reconfigure('format = "webdataset"', "")  # at which it would stop first
    script = "import sys, tfbuild.cli; sys.stderr = sys.stdout; tfbuild.cli.main(['verify', '--no-sources'])"
    assert "Upgrade tfbuild" in release(repo.root, "-c", script)


def test_ids_that_the_release_shifted_are_kept(repo, release):
    """The release took the empty root category of a Roboflow export for a class, and added one to every id."""
    configure(repo, coco(repo, CLASSES, root_category=True))
    release(repo.root, "-m", "doit")
    assigned = assignments(repo)
    assert {ids[0] for _, _, ids, _ in assigned.values()} == {2, 3}
    for classes in (CLASSES, MORE_CLASSES):
        coco(repo, classes, root_category=True)
        repo.build()
        now = assignments(repo)
        assert {image: now[image] for image in assigned} == assigned
