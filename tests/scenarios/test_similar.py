"""Near-duplicates share a split, and `--regroup` ends the leaks that are already there."""

import json
import re
import shutil

import pytest
from PIL import Image
from support import FOLDERS, Repo, mentions
from support.branches import branches, save
from support.images import encoded
from support.pictures import frames, photo, slide
from support.release import released
from support.reports import report
from support.scenes import scene

from tfbuild.model.problems import Reason

SHARES = "[splits]\ntrain = 0.5\ntest = 0.5\n"
APART = SHARES + "similar = false\n"
COUNT = 16


@pytest.fixture
def pairs(repo):
    for n in range(COUNT):
        repo.write(f"images/a/{n}.jpg", scene(n))
        repo.write(f"images/a/{n}-copy.jpg", scene(n, "small"))
    return repo


def apart(repo, suffix="copy"):
    splits = repo.splits()
    return [n for n in range(COUNT) if splits[f"a/{n}.jpg"] != splits[f"a/{n}-{suffix}.jpg"]]


def test_they_share_a_split_in_a_first_build_and_when_they_come_later(pairs):
    pairs.configure(FOLDERS + SHARES)
    pairs.build()
    before = pairs.splits()
    assert apart(pairs) == [] and list(before.values()).count("test") == COUNT
    for n in range(COUNT):
        pairs.write(f"images/a/{n}-late.jpg", scene(n, "mirrored"))
    cold = Repo(shutil.copytree(pairs.root, pairs.root.with_name("cold"), ignore=shutil.ignore_patterns(".tfbuild")))
    pairs.build()
    cold.build()
    assert apart(pairs, "late") == [] and before.items() <= pairs.splits().items()
    assert pairs.index() == cold.index()


def test_an_added_image_is_the_only_one_that_is_read(pairs, settled, opened):
    pairs.configure(FOLDERS + SHARES)
    pairs.build()
    pairs.write("images/a/0-late.jpg", scene(0, "mirrored"))
    opened.clear()
    pairs.build()
    assert {path.rpartition("/")[2] for path in opened if path.endswith(".jpg")} == {"0-late.jpg"}


def test_turning_it_on_moves_nothing_and_regroup_moves_the_fewest(pairs):
    pairs.write("images/a/0-third.jpg", scene(0, "mirrored"))
    pairs.configure(FOLDERS + APART)
    pairs.build()
    before, leaking = (
        pairs.splits(),
        {*apart(pairs), *[0][: pairs.splits()["a/0.jpg"] != pairs.splits()["a/0-third.jpg"]]},
    )
    assert len(leaking) > 3
    pairs.configure(FOLDERS + SHARES)
    assert pairs.build() == []
    pairs.build("--regroup")
    moved = dict(pairs.splits().items() - before.items())
    assert apart(pairs) == [] and len(moved) == len(leaking)
    assert all(mentions(pairs.said, f"{key} ({before[key]} to {split})") for key, split in moved.items())
    assert abs(list(pairs.splits().values()).count("test") - COUNT) <= 2
    assert pairs.build() == [] and pairs.build("--regroup") == [] and "moved nothing" in pairs.said
    pairs.ok("verify")


@pytest.mark.parametrize(("setting", "is_joined"), [("", True), ("similar = false\n", False)])
def test_regroup_joins_near_duplicates_unless_told_not_to(pairs, setting, is_joined):
    pairs.configure(FOLDERS + APART)
    pairs.build()
    pairs.configure(FOLDERS + SHARES + setting)
    pairs.build("--regroup")
    assert (apart(pairs) == []) == is_joined
    assert pairs.build() == []


def test_regroup_applies_a_group_that_was_set_later(repo):
    for patient in range(6):
        repo.fill(["a"], (f"p{patient}_{n}" for n in range(5)))
    repo.configure(FOLDERS + SHARES)
    repo.build()
    before = repo.splits()
    repo.configure(FOLDERS + SHARES + "group = '(p\\d)_'\n")
    assert "--regroup" in repo.fails("build")
    repo.build("--regroup")
    for patient in range(6):
        had = [before[f"a/p{patient}_{n}.jpg"] for n in range(5)]
        assert {repo.splits()[f"a/p{patient}_{n}.jpg"] for n in range(5)} == {max(had, key=had.count)}


def excluded_by(said):
    return json.loads(said.partition("exclude = ")[2].splitlines()[0].rstrip("."))


def test_regroup_leaves_a_frozen_split_and_lists_what_to_exclude(pairs):
    pairs.configure(FOLDERS + APART)
    pairs.build()
    before, leaking = pairs.splits(), apart(pairs)
    pairs.configure(FOLDERS + SHARES + 'frozen = ["test"]\n')
    assert pairs.build("--regroup") == []
    keys = excluded_by(pairs.said)
    assert len(keys) == len(leaking) and {before[key] for key in keys} == {"train"}
    pairs.reconfigure("[splits]", f"exclude = {json.dumps(keys)}\n[splits]")
    pairs.build("--regroup")
    assert "exclude" not in pairs.said


def test_regroup_leaves_the_splits_that_a_source_gives(repo):
    repo.write("images/train/a/1.jpg", scene(1))
    repo.write("images/train/a/2.jpg", scene(2))
    repo.write("images/test/a/1.jpg", scene(1, "small"))
    repo.configure(FOLDERS + "[splits]\nsimilar = true\n")
    repo.build()
    assert mentions(repo.said, "train/a/1.jpg", "test/a/1.jpg", "look alike")
    assert repo.build("--regroup") == [] and excluded_by(repo.said) == ["train/a/1.jpg"]


def test_a_near_duplicate_of_a_frozen_image_is_left_out_unless_it_is_allowed(pairs):
    settings = FOLDERS + SHARES + 'frozen = ["test"]\n'
    pairs.configure(settings)
    pairs.build()
    held, free = (next(n for n in range(COUNT) if pairs.splits()[f"a/{n}.jpg"] == s) for s in ("test", "train"))
    for n in (held, free):
        pairs.write(f"images/a/{n}-late.jpg", scene(n, "mirrored"))
    pairs.build()
    assert pairs.bad_codes() == {f"a/{held}-late.jpg": Reason.LOOK_ALIKE}
    pairs.ok("verify")
    assert pairs.splits()[f"a/{free}-late.jpg"] == "train"
    group = [f"a/{held}{suffix}.jpg" for suffix in ("", "-copy", "-late")]
    pairs.configure(f"{settings}[audit]\nallow = [{json.dumps(group)}]\n")
    pairs.build()
    assert pairs.splits()[f"a/{held}-late.jpg"] == "train"


def test_diff_names_an_image_that_a_change_put_on_two_sides(repo):
    for path in ("train/cat/1.jpg", "train/cat/2.jpg", "test/cat/3.jpg"):
        repo.write(f"images/{path}", scene(path))
    repo.configure(FOLDERS)
    repo.build()
    repo.commit()
    repo.write("images/test/cat/copy.jpg", scene("train/cat/1.jpg"))
    repo.write("images/train/dog/2.jpg", scene("train/cat/2.jpg"))
    repo.build()
    said = repo.ok("diff", "HEAD")
    assert mentions(said, "same image", "test/cat/copy.jpg in test", "train/cat/1.jpg in train")
    assert mentions(said, "same image", "train/cat/2.jpg as cat", "train/dog/2.jpg as dog")
    repo.commit()
    (repo.images / "test/cat/copy.jpg").rename(repo.images / "test/cat/renamed.jpg")
    repo.build()
    assert "same image" not in repo.ok("diff", "HEAD")


def test_regroup_counts_only_the_examples_that_were_built(repo):
    repo.fill(["a"], ["p_0", "p_1", "p_2", "p_3"])
    repo.configure(FOLDERS + "[splits]\ntrain = 0.75\ntest = 0.25\n")
    repo.build()
    repo.fill(["a"], (f"p_{n}" for n in range(4, 9)))
    repo.reconfigure("[splits]", "[splits]\ngroup = 'p_'")
    repo.build("--regroup")
    assert set(repo.splits().values()) == {"train"} and "moved 1 example:" in repo.said


def test_regroup_of_a_sample_moves_the_fewest_that_are_in_it(repo):
    repo.fill(["a"], (f"p_{n}" for n in range(20)))
    repo.fill(["b"], ["p_0"])
    repo.configure(FOLDERS + "[splits]\ntrain = 0.75\ntest = 0.25\n[sample]\nper_class = 2\n")
    repo.build()
    before = repo.splits()
    repo.reconfigure("[splits]", "[splits]\ngroup = 'p_'")
    repo.build("--regroup")
    assert repo.splits() == dict.fromkeys(before, "train") and "moved 2 examples:" in repo.said


def test_regroup_and_the_audit_name_the_same_images_to_exclude(repo):
    for number, splits in enumerate([("training", "validation"), ("validation", "test")]):
        for split, edit in zip(splits, ("", "small"), strict=True):
            repo.write(f"{split}/a/{split}{number}.jpg", scene(number, edit))
    sources = (
        FOLDERS.replace("images", split) + f'split = "{split}"\n' for split in ("training", "validation", "test")
    )
    repo.configure("".join(sources))
    repo.build("--regroup")
    for said in (repo.said, repo.fails("audit")):
        advice = "".join(line for line in said.splitlines() if "exclude" in line)
        assert set(re.findall(r"a/(\w+)\.jpg", advice)) == {"training0", "validation1"}


def test_a_renamed_image_keeps_its_split_although_it_leaks(pairs):
    pairs.configure(FOLDERS + APART)
    pairs.build()
    before = pairs.splits()
    pairs.configure(FOLDERS + SHARES)
    (pairs.images / "a").rename(pairs.images / "b")
    pairs.build()
    assert {key.replace("b/", "a/"): split for key, split in pairs.splits().items()} == before


def test_a_merge_keeps_what_the_other_branch_regrouped(pairs):
    def regroup():
        pairs.configure(FOLDERS + SHARES)
        pairs.build("--regroup")

    pairs.configure(FOLDERS + APART)
    save(pairs)
    branches(pairs, regroup, lambda: pairs.fill(["b"], range(2)))
    pairs.git("merge", "theirs", check=False)
    pairs.ok("resolve")
    pairs.build()
    assert apart(pairs) == []


def test_an_allowed_group_is_left_as_it_is_whether_together_or_apart(pairs):
    allow = f"[audit]\nallow = {json.dumps([[f'a/{n}.jpg', f'a/{n}-copy.jpg'] for n in range(COUNT)])}\n"
    pairs.configure(FOLDERS + APART + allow)
    pairs.build()
    first, *others = apart(pairs)
    pairs.configure(FOLDERS + SHARES + allow)
    assert pairs.build("--regroup") == []
    pairs.write("images/a/same.jpg", scene(first))
    pairs.build()
    pairs.build("--regroup")
    assert apart(pairs) == others
    pairs.build("--fresh")
    assert apart(pairs) == []


def shrink_and_rename(repo):
    """Returns the split that each new file's original has."""
    before = repo.splits()
    for key in before:
        with Image.open(repo.images / key) as image:
            image.resize((image.width * 3 // 4, image.height * 3 // 4)).save(repo.images / f"{key}.png")
        (repo.images / key).unlink()
    return {f"{key}.png": split for key, split in before.items()}


def fill_with_scenes(repo, settings=SHARES):
    for n in range(COUNT):
        repo.write(f"images/a/{n}.jpg", scene(n))
    repo.configure(FOLDERS + settings)


def test_a_clone_recognises_edited_pictures_although_they_leak(repo):
    fill_with_scenes(repo, APART)
    for n in range(COUNT):
        repo.write(f"images/a/{n}-copy.jpg", encoded(Image.open(repo.images / f"a/{n}.jpg").rotate(2)))
    repo.build()
    repo.configure(FOLDERS + SHARES)
    assert repo.build() == [] and apart(repo)
    expected = shrink_and_rename(repo)
    shutil.rmtree(repo.out / ".tfbuild")
    for shard in repo.shards():
        shard.unlink()
    repo.build()
    assert repo.splits() == expected


def test_a_picture_that_comes_back_edited_gets_its_split(repo):
    fill_with_scenes(repo)
    repo.build()
    before = repo.splits()
    shutil.rmtree(repo.images)
    repo.fill(["a"], ["other"])
    repo.build()
    for n in range(COUNT):
        repo.write(f"images/b/{n}.jpg", scene(n, "small"))
    repo.build()
    assert {key.replace("a/", "b/"): split for key, split in before.items()}.items() <= repo.splits().items()


def test_a_frozen_split_keeps_its_edited_pictures(repo):
    fill_with_scenes(repo, SHARES + 'frozen = ["test"]\n')
    repo.build()
    expected = shrink_and_rename(repo)
    assert "--change-frozen" in repo.fails("build")
    repo.build("--change-frozen")
    assert repo.splits() == expected


def test_a_frozen_split_does_not_grow_when_an_edit_and_a_new_picture_both_claim_one_place(repo):
    fill_with_scenes(repo, SHARES + 'frozen = ["test"]\n')
    repo.build()
    key, *others = sorted(repo.by_key("test"))
    repo.write("images/a/late.jpg", scene(int(key[2:-4]), "small"))
    repo.build()
    repo.write(f"images/{key}", scene("other"))
    repo.build("--change-frozen")
    assert sorted(repo.by_key("test")) == [*others, "a/late.jpg"] and repo.splits()[key] == "train"
    repo.ok("verify")


def test_a_released_dataset_is_up_to_date_and_its_new_images_join_the_old(pairs):
    pairs.configure(FOLDERS + SHARES)
    released(pairs, "build")
    before, index = pairs.splits(), pairs.index()
    leaking = apart(pairs)
    pairs.ok("verify")
    assert leaking and pairs.build() == [] and pairs.index() == index
    assert "--regroup" in pairs.fails("audit")
    for n in range(COUNT):
        pairs.write(f"images/a/{n}-late.jpg", scene(n, "mirrored"))
    pairs.build()
    assert mentions(pairs.said, "left out", "test and train") and before.items() <= pairs.splits().items()
    assert pairs.bad_codes() == {f"a/{n}-late.jpg": Reason.LOOK_ALIKE for n in leaking}
    assert all(pairs.splits()[f"a/{n}-late.jpg"] == before[f"a/{n}.jpg"] for n in range(COUNT) if n not in leaking)
    pairs.ok("verify")
    pairs.build("--regroup")
    assert apart(pairs) == apart(pairs, "late") == []


def test_the_pictures_of_a_released_dataset_are_recognised_by_its_shards(repo):
    fill_with_scenes(repo)
    released(repo, "build")
    expected = shrink_and_rename(repo)
    repo.build()
    assert repo.splits() == expected


def test_an_image_whose_group_and_near_duplicate_are_in_two_splits_is_left_out(repo):
    fill_with_scenes(repo, SHARES + "group = '/(\\d+)'\n")
    repo.build()
    held, trained = (int(min(repo.by_key(split))[2:-4]) for split in ("test", "train"))
    repo.write(f"images/a/{trained}-late.jpg", scene(held, "small"))
    repo.write(f"images/a/{trained}-other.jpg", scene("other"))
    repo.build()
    assert repo.bad_codes() == {f"a/{trained}-late.jpg": Reason.LOOK_ALIKE}
    assert repo.splits()[f"a/{trained}-other.jpg"] == "train"


def test_a_new_test_image_must_not_resemble_one_that_was_chosen_for_training(repo):
    fill_with_scenes(repo)
    repo.build()
    repo.write("given/a/x.jpg", scene(int(min(repo.by_key("train"))[2:-4]), "small"))
    repo.configure(FOLDERS + FOLDERS.replace("images", "given") + 'split = "test"\n' + SHARES)
    assert mentions(repo.fails("build"), "a/x.jpg", "look alike")
    repo.build("--regroup")
    repo.ok("audit")


def test_branches_that_each_add_a_near_duplicate_merge_without_a_leak(repo):
    def add(edit, numbers):
        for n in numbers:
            repo.write(f"images/a/{n}{edit and '-copy'}.jpg", scene(n, edit))

    repo.fill(["a"], ["x", "y"])
    repo.configure(FOLDERS + SHARES)
    save(repo)
    branches(repo, lambda: add("", range(COUNT)), lambda: add("small", range(COUNT)))
    repo.git("merge", "theirs", check=False)
    repo.ok("resolve")
    repo.build()
    assert apart(repo) == []


def film(repo, name, count=40):
    for n, data in enumerate(frames(name, count)):
        repo.write(f"images/a/{name}-{n:02}.jpg", data)


def test_each_video_stays_in_one_split(repo):
    for name in "wxyz":
        film(repo, name, 30)
    repo.configure(FOLDERS + SHARES)
    repo.build()
    assert sorted(split for _, split in {(key[2], split) for key, split in repo.splits().items()}) == (
        ["test", "test", "train", "train"]
    )


def test_a_chain_that_would_swallow_the_set_needs_a_group(repo):
    film(repo, "v")
    repo.configure(FOLDERS + SHARES)
    assert mentions(repo.fails("build"), "[splits] group", "similar = false")
    repo.configure(FOLDERS + SHARES + "group = 'v-(\\d)'\n")
    repo.build()
    assert len(repo.by_key("test")) == 20 and mentions(repo.said, "warning", "chain", "audit")
    assert mentions(repo.fails("audit"), "[splits] group", "exclude", "a/v-")
    repo.ok("verify")


def test_a_class_that_is_one_video_is_trained_on(repo):
    film(repo, "v", 30)
    repo.fill(["b"], range(60))
    repo.configure(FOLDERS + "[splits]\ntest = 0.4\ntrain = 0.6\n")
    repo.build()
    assert {repo.splits()[f"a/v-{n:02}.jpg"] for n in range(30)} == {"train"} and mentions(repo.said, "chains", ": a")


def test_the_audit_lists_only_the_frames_that_are_near_a_cut(repo):
    for n, data in enumerate(frames("v", 60)):
        repo.write(f"images/{'test' if n >= 30 else 'train'}/a/{n}.jpg", data)
    repo.configure(FOLDERS)
    repo.build()
    found = json.loads(repo.tfbuild("audit", "--json").out)["datasets"]["d"]
    leaked = {key for leak in found["leaks"] for key in leak}
    assert {"train/a/29.jpg", "test/a/30.jpg"} <= leaked and not {"train/a/0.jpg", "test/a/59.jpg"} & leaked
    assert 0 < found["leaked"]["test"] < 0.5


def test_slides_that_only_look_alike_are_shared_out_and_counted(repo):
    for n in range(40):
        repo.write(f"images/a/{n}.jpg", slide(n))
    repo.write("images/a/photo.jpg", photo(0))
    repo.configure(FOLDERS + SHARES)
    repo.build()
    assert abs(len(repo.by_key("test")) - 20) <= 1
    found = json.loads(repo.tfbuild("audit", "--json").out)["datasets"]["d"]
    assert (found["duplicates"], found["unjudged"]) == ([], 40)
    badges = re.findall(r'<a class="(\w+)" href="#duplicates">', report(repo))
    assert set(badges) == {"partial"}
