"""With `lfs = true`, a clone that has only Git LFS pointers can be verified."""

import os
import shutil
import subprocess

import pytest
import yaml
from support import BIN, FOLDERS, HANG, PROJECT, SKIP, Repo, exif, mentions, picture
from support.masks import png, stripes
from support.scenes import scene

pytestmark = pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
BOXES = SKIP + '[[source]]\nformat = "table"\npath = "boxes.csv"\nlfs = true\n[shards]\nrecords = 3\n'
BOXES += '[boxes]\nframe = "upright"\n'


def commit_to_lfs(repo):
    if not (repo.root / ".git").exists():
        repo.git("init", "-b", "main")
        repo.git("lfs", "install", "--local")
        repo.git("lfs", "track", "*.jpg", "*.png", "*.csv")
    repo.commit()


def clone_of_pointers(repo):
    repo.git("clone", repo.root.as_uri(), folder := repo.root.with_name("clone"))
    (clone := Repo(folder)).git("lfs", "install", "--local", "--skip-smudge")
    return clone


@pytest.fixture
def boxes(repo):
    for n in range(9):
        repo.write(f"{n}.jpg", picture(n, exif=exif(n or 1)))
    repo.write("8.jpg", picture(8)[:-50])
    repo.write("boxes.csv", "file,class,xmin,ymin,xmax,ymax\n" + "".join(f"{n}.jpg,cat,1,2,9,12\n" for n in range(9)))
    repo.configure(BOXES.replace("lfs = true\n", ""))
    repo.build()
    repo.configure(BOXES)
    assert repo.build() == []
    commit_to_lfs(repo)
    return repo


def test_the_workflow_fetches_annotations_and_no_image(boxes):
    clone = clone_of_pointers(boxes)
    workflow = yaml.safe_load((PROJECT / "docs/ci/verify.yml").read_text())
    environment = os.environ | workflow["env"] | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    steps = [step["run"] for step in workflow["jobs"]["verify"]["steps"] if "run" in step]
    for command in (each for each in steps if "lfs pull" in each or "verify" in each):
        subprocess.run(["bash", "-ec", command], cwd=clone.root, env=environment, timeout=HANG, check=True)
    assert all(path.read_bytes().startswith(b"version") for path in clone.dataset.glob("*.jpg"))
    assert clone.status()["problems"] == clone.status()["changed"] == []
    clone.write("boxes.csv", (clone.dataset / "boxes.csv").read_text().replace("3.jpg,cat,1", "3.jpg,cat,2"))
    assert "changed: 3.jpg" in clone.fails("verify", "--no-shards")


def test_corrections_are_matched_by_their_pointers(boxes):
    boxes.write("fixes/renamed.jpg", (boxes.dataset / "0.jpg").read_bytes())
    boxes.write("fixes/t.csv", "file,class,xmin,ymin,xmax,ymax\nrenamed.jpg,dog,1,2,9,12\n")
    boxes.configure(BOXES + '[[source]]\nformat = "table"\npath = "fixes/t.csv"\nlfs = true\noverride = true\n')
    boxes.build()
    commit_to_lfs(boxes)
    clone = clone_of_pointers(boxes)
    clone.git("lfs", "pull", "--include", "*.csv")
    clone.ok("verify", "--no-shards")
    clone.ok("report", "--since", "HEAD^")
    assert "Its record was not found" in (clone.root / "d-changes.html").read_text()


def test_a_build_needs_only_the_images_that_it_cannot_copy(boxes, settled):
    clone = clone_of_pointers(boxes)
    clone.git("lfs", "pull", "--include", "*.csv")
    assert "git lfs pull" in clone.fails("build") and not clone.shards()
    for shard in boxes.shards():
        shutil.copy(shard, clone.out)
    for each in (boxes, clone):
        each.write("3.jpg", picture("retaken"))
        assert len(each.build()) == 1
    assert (clone.digests(), clone.index()) == (boxes.digests(), boxes.index())


def test_a_pointer_is_unknown_until_its_index_comes(boxes, settled):
    clone = clone_of_pointers(boxes)
    clone.git("lfs", "pull", "--include", "*.csv")
    for shard in boxes.shards():
        shutil.copy(shard, clone.out)
    clone.build()
    boxes.write("3.jpg", picture("retaken"))
    commit_to_lfs(boxes)
    clone.git("pull")
    assert mentions(clone.fails("build"), "3.jpg", "git lfs pull")
    boxes.build()
    commit_to_lfs(boxes)
    clone.git("pull")
    assert clone.status()["problems"] == [] and len(clone.status()["stale_shards"]) == 1


@pytest.mark.parametrize(("palette", "classes"), [(bytes(range(256)) * 3, ""), (None, 'classes = "classes.txt"')])
def test_masks(repo, palette, classes):
    """Only the pixels show that the table is to be read by its ids, and a pointer has none."""
    repo.write("images/a.jpg", picture(1))
    repo.write("masks/a.png", png(stripes(0, 4), palette))
    repo.write("classes.txt", "id,name,r,g,b\n0,road,128,0,0\n4,sky,0,0,0\n")
    repo.configure(
        f'[[source]]\nformat = "masks"\npath = "images"\nmasks = "masks/{{stem}}.png"\nlfs = true\n{classes}'
    )
    repo.build()
    commit_to_lfs(repo)
    clone_of_pointers(repo).ok("verify", "--no-shards")


def test_a_pointer_to_a_deep_image_needs_flatten_too(repo):
    repo.write("images/cat/a.png", png(stripes(0, 4000, dtype="uint16")))
    repo.configure(FOLDERS + "lfs = true\n[images]\nflatten = true\n")
    repo.build()
    commit_to_lfs(repo)
    (clone := clone_of_pointers(repo)).ok("verify", "--no-shards")
    clone.reconfigure("flatten = true", "")
    assert mentions(clone.fails("build"), "a.png", "16 bits")


def test_only_the_first_few_pointers_are_listed(repo):
    repo.fill(["cat"], range(30))
    repo.configure(FOLDERS)
    commit_to_lfs(repo)
    said = clone_of_pointers(repo).fails("build")
    assert "git lfs pull" in said and said.count(".jpg") < 10


@pytest.mark.parametrize("in_lfs", [True, False])
def test_init_sets_the_key_where_git_has_the_images_in_lfs(repo, in_lfs):
    repo.fill(["cat", "dog"], range(2))
    commit_to_lfs(repo)
    if not in_lfs:
        repo.git("lfs", "untrack", "*.jpg")
    repo.ok("init", repo.images)
    assert ("lfs = true" in (repo.dataset / "dataset.toml").read_text()) == in_lfs


def test_init_says_that_pointers_may_hide_masks(repo):
    for name in ("1.jpg", "1_mask.png"):
        repo.write(f"pairs/{name}", f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n")
    assert "git lfs pull" in repo.fails("init", repo.dataset / "pairs", status=2)


def commit_scenes(repo, settings=""):
    for n in range(8):
        repo.write(f"images/a/{n}.jpg", scene(n))
    repo.configure(FOLDERS + "lfs = true\n[splits]\ntrain = 0.5\ntest = 0.5\n" + settings)
    repo.build()
    commit_to_lfs(repo)


def assert_mirrored_copies_join(clone, repo):
    for shard in repo.shards():
        shutil.copy(shard, clone.out)
    for n in range(8):
        clone.write(f"images/b/{n}.jpg", scene(n, "mirrored"))
    clone.build()
    assert all(clone.splits()[f"b/{n}.jpg"] == repo.splits()[f"a/{n}.jpg"] for n in range(8))


def test_a_new_image_joins_a_near_duplicate_that_is_only_a_pointer(repo):
    commit_scenes(repo)
    clone = clone_of_pointers(repo)
    clone.ok("verify", "--no-shards")
    assert_mirrored_copies_join(clone, repo)


def test_a_pointer_that_was_left_out_stays_out(repo):
    for name, edit in (("train/a/1", ""), ("test/a/1", "small")):
        repo.write(f"given/{name}.jpg", scene(1, edit))
    repo.write("images/a/2.jpg", scene(2))
    repo.write("images/a/1.jpg", scene(1, "mirrored"))
    sources = (FOLDERS.replace("images", folder) + "lfs = true\n" for folder in ("given", "images"))
    repo.configure("".join(sources) + "[splits]\ntrain = 0.5\ntest = 0.5\n")
    repo.build()
    assert "left out" in repo.said
    commit_to_lfs(repo)
    clone_of_pointers(repo).ok("verify", "--no-shards")


def test_pointers_without_signatures_are_compared_by_their_shards(repo):
    commit_scenes(repo, "similar = false\n")
    (clone := clone_of_pointers(repo)).reconfigure("similar = false", "")
    assert_mirrored_copies_join(clone, repo)
