"""`resolve` after each way in which the real git merges an index."""

import json
import shutil

import pytest
from support import FOLDERS, Repo

from tfbuild.index.files import IndexFiles
from tfbuild.model.index import Label
from tfbuild.plan.join_labels import join_labels

FREEZE = ("test = 0.2\n", 'test = 0.2\nfrozen = ["test"]\n')


@pytest.fixture
def committed(built):
    built.commit()
    return built


def splits(repo):
    return {member.key: slot[0] for slot, member in IndexFiles(repo.out).all_members()}


def save(repo):
    repo.build()
    repo.commit()
    return splits(repo)


def add(repo, classes, numbers):
    """In two builds, so that one build of all the images would choose other splits."""
    repo.fill(classes, numbers[::2])
    repo.build()
    repo.fill(classes, numbers[1::2])
    return save(repo)


def branches(repo, theirs, ours):
    """Commits a change on the branch `theirs`, and another on `main`. Returns each side's splits."""
    sides = []
    for branch, change in (("theirs", theirs), ("main", ours)):
        repo.git("switch", "-C", branch, "main")
        change()
        sides.append(save(repo) if repo.git("status", "--porcelain") else splits(repo))
    return sides


def diverge(repo, change_theirs=lambda: None):
    """Both branches add images and a class, and theirs removes an image. Returns each side's splits."""

    def change():
        (repo.images / "dog/0.jpg").unlink()
        change_theirs()
        add(repo, ["cat", "elk"], range(20, 30))

    theirs, ours = branches(repo, change, lambda: add(repo, ["cat", "ant"], range(30, 40)))
    del ours["dog/0.jpg"]
    return theirs, ours


def run(repo, commands):
    for command in commands.split("; "):
        repo.git(*command.split(), check=False)


def resolve_and_build(repo):
    """Also checks that a second `resolve` changes nothing, before the build and after it."""
    said = repo.ok("resolve")
    assert repo.git("ls-files", "--unmerged", repo.out) == ""
    for step in (lambda: None, repo.build):
        step()
        index = repo.index()
        repo.ok("resolve")
        assert repo.index() == index
    repo.ok("verify")
    labels = repo.labels()
    for record in repo.records():
        assert record["class/label"] == [labels[record["class/text"][0].decode()]]
    return said


# Each history, and the new class that keeps the id 3.
HISTORIES = {
    "merge theirs": "ant",
    "merge theirs; add -A": "ant",
    "merge theirs; commit -am markers": "ant",
    "merge theirs; commit -am markers; commit --allow-empty -m later": "ant",
    "-c merge.conflictStyle=diff3 merge theirs; commit -am markers": "ant",
    "merge theirs; checkout --theirs datasets/d/records; add -A": "elk",
    "rebase theirs": "elk",
    "rebase theirs; add -A": "elk",
    "rebase --apply theirs; add -A": "elk",
    "rebase theirs; add -A; rebase --continue": "elk",
    "cherry-pick theirs": "ant",
    "cherry-pick theirs; add -A": "ant",
    "cherry-pick -n theirs; add -A": "ant",
    "merge --squash theirs": "ant",
    "merge --squash theirs; add -A": "ant",
    "merge --squash theirs; commit -am squashed": "ant",
    "merge -X theirs theirs": "elk",
    "merge -X ours theirs": "ant",
    "merge -X ours theirs; commit --allow-empty -m later": "ant",
    "rebase -X theirs theirs": "ant",
    "rebase -X ours theirs": "elk",
    "cherry-pick -X theirs theirs": "elk",
    "cherry-pick -X ours theirs": "ant",
    "cherry-pick -n -X theirs theirs": "elk",
    "merge --squash -X ours theirs": "ant",
    "merge --squash -X ours theirs; commit -m squashed": "ant",
    "merge --squash -X theirs theirs; commit -m squashed": "elk",
}


@pytest.mark.parametrize(("commands", "winner"), HISTORIES.items())
def test_every_split_is_kept_and_one_class_renumbered(committed, commands, winner):
    theirs, ours = diverge(committed)
    run(committed, commands)
    loser = "elk" if winner == "ant" else "ant"
    assert f'the new class "{loser}" is renumbered from 3 to 4' in resolve_and_build(committed)
    assert splits(committed) == theirs | ours
    assert committed.labels() == {"cat": 0, "dog": 1, "owl": 2, winner: 3, loser: 4}
    assert not [path for path in committed.out.rglob("*.*") if path.is_file() and b"<<<<<<<" in path.read_bytes()]


@pytest.mark.parametrize("command", ["merge", "rebase", "cherry-pick"])
@pytest.mark.parametrize("preferred", ["ours", "theirs"])
def test_a_preferred_side_that_leaves_a_valid_index(repo, command, preferred):
    repo.configure(FOLDERS + "[splits]\ntrain = 0.5\ntest = 0.5\n")
    repo.fill(["cat"], range(4))
    save(repo)
    theirs, ours = branches(repo, lambda: add(repo, ["cat"], range(10, 22)), lambda: add(repo, ["cat"], range(30, 42)))
    (repo.root / ".git/info/attributes").write_text("**/records/** merge=binary\n")  # takes whole files
    repo.git(command, "-X", preferred, "theirs")
    assert splits(repo) in (ours, theirs)
    resolve_and_build(repo)
    assert splits(repo) == theirs | ours


@pytest.mark.parametrize("how", ["-X ours", "-X theirs", "markers", "step by step"])
def test_a_rebase_of_several_commits(committed, how):
    theirs, _ = diverge(committed)
    ours = add(committed, ["owl"], range(50, 60))
    del ours["dog/0.jpg"]
    run(committed, f"rebase {how if '-X' in how else ''} theirs")
    while (committed.root / ".git/rebase-merge").exists():
        if how == "step by step":
            resolve_and_build(committed)
        run(committed, "add -A; rebase --continue")
    resolve_and_build(committed)
    assert splits(committed) == theirs | ours


@pytest.mark.parametrize("afterwards", ["status", "add -A", "add -A; stash drop; commit -m markers; read-tree HEAD"])
def test_a_stash(committed, afterwards):
    stashed = add(committed, ["cat"], range(20, 32))
    run(committed, "reset --soft HEAD^; stash")
    ours = add(committed, ["dog"], range(40, 52))
    run(committed, f"stash pop; {afterwards}")
    resolve_and_build(committed)
    assert splits(committed) == stashed | ours


@pytest.mark.parametrize("afterwards", ["status", "add -A", "add -A; am --continue; read-tree HEAD"])
def test_a_patch_whose_commit_is_in_another_repository(committed, afterwards):
    theirs, ours = diverge(committed)
    patch = committed.git("format-patch", "-1", "theirs", "-o", committed.root.parent).strip()
    committed.git("clone", "--no-local", "--single-branch", ".", "../clone")
    mate = Repo(committed.root.with_name("clone"))
    mate.git("am", "-3", patch, check=False)
    run(mate, afterwards)
    resolve_and_build(mate)
    assert splits(mate) == theirs | ours


@pytest.mark.parametrize("commands", ["revert HEAD^", "revert HEAD^; add -A", "revert -X theirs HEAD^"])
def test_a_revert(committed, commands):
    add(committed, ["elk"], range(6))
    later = add(committed, ["ant", "cat"], range(20, 30))
    run(committed, commands)
    resolve_and_build(committed)
    assert splits(committed) == {key: split for key, split in later.items() if "elk" not in key}
    assert committed.labels()["ant"] == 4


@pytest.mark.parametrize("commands", ["merge theirs", "merge theirs; add -A", "rebase theirs; add -A"])
@pytest.mark.parametrize("growth", [4, 150], ids=["git sees the rename", "the index changed too much"])
def test_a_renamed_dataset(committed, commands, growth):
    theirs, _ = diverge(committed)
    run(committed, "reset --soft HEAD^; mv datasets/d datasets/e; config merge.directoryRenames true")
    renamed = Repo(committed.root, "e")
    ours = add(renamed, ["owl"], range(100, 100 + growth))
    run(renamed, commands)
    said = resolve_and_build(renamed)
    assert ("datasets/d/records is left" in said) == committed.out.exists()
    # Git moves a new file along with its folder, but leaves a new folder behind.
    if (committed.images / "elk").exists():
        (committed.images / "elk").rename(renamed.images / "elk")
        renamed.build()
    assert splits(renamed) == theirs | ours


def test_both_branches_created_the_dataset(repo):
    repo.commit()

    def create(classes, numbers):
        repo.configure(FOLDERS + "[splits]\ntrain = 0.5\ntest = 0.5\n")
        add(repo, classes, numbers)
        repo.ok("clean")

    theirs, ours = branches(repo, lambda: create(["cat", "elk"], range(8)), lambda: create(["cat"], range(10, 18)))
    run(repo, "merge theirs; add -A")
    resolve_and_build(repo)
    assert splits(repo) == theirs | ours
    assert repo.labels() == {"cat": 0, "elk": 1}


@pytest.mark.parametrize("commands", ["merge --squash third; add -A", "cherry-pick -n third; add -A"])
def test_an_older_merge_at_head_is_not_taken_for_the_sides(committed, commands):
    committed.git("switch", "-c", "third")
    third = add(committed, ["owl"], range(60, 72))
    committed.git("switch", "main")
    theirs, ours = diverge(committed)
    run(committed, "merge theirs")
    resolve_and_build(committed)
    committed.commit()
    assert "no conflict" in committed.ok("resolve")
    run(committed, commands)
    resolve_and_build(committed)
    del third["dog/0.jpg"]
    assert splits(committed) == third | theirs | ours


@pytest.mark.parametrize("commands", ["status", "merge theirs; add -A; merge --abort", "commit --amend -m reworded"])
def test_a_branch_that_was_not_merged_is_not_joined(committed, commands):
    diverge(committed)
    run(committed, commands)
    assert "no conflict" in committed.ok("resolve")
    assert committed.git("status", "--porcelain") == ""


@pytest.mark.parametrize("damage", ["an edit", "a shallow clone of markers"])
def test_without_two_sides_the_advice_restores_the_index(committed, damage):
    diverge(committed)
    repo, before = committed, splits(committed)
    if damage == "an edit":
        (repo.out / "index.json").write_text(json.dumps(repo.index() | {"name": "x"}, indent=2))
    else:
        run(repo, "merge --squash theirs; commit -am markers")
        repo.git("clone", "--depth=2", repo.root.as_uri(), "../clone")
        repo = Repo(repo.root.with_name("clone"))
    said = repo.fails("resolve")
    assert "--fresh" not in said
    repo.git(*next(part for part in said.split("`") if part.startswith("git restore")).split()[1:])
    assert splits(repo) == before
    repo.build()


def test_markers_outside_a_repository(committed):
    diverge(committed)
    run(committed, "merge theirs")
    shutil.rmtree(committed.root / ".git")
    assert "index.json" in committed.fails("resolve")


def test_the_side_that_changed_the_shares_is_kept(committed):
    theirs, ours = diverge(committed, lambda: committed.reconfigure("0.8\ntest = 0.2", "0.5\ntest = 0.5"))
    run(committed, "merge theirs")
    resolve_and_build(committed)
    assert splits(committed) == ours | theirs


def held_out(splits):
    return {key for key, split in splits.items() if split == "test"}


@pytest.mark.parametrize("command", ["merge theirs", "rebase theirs", "merge -X ours theirs"])
@pytest.mark.parametrize("reshuffle", [False, True], ids=["the freezing side is kept", "the adding side is kept"])
@pytest.mark.parametrize("also_add", [False, True])
def test_nothing_gets_into_a_frozen_split(committed, command, reshuffle, also_add):
    def freeze():
        if also_add:
            add(committed, ["dog"], range(40, 50))
        committed.reconfigure(*FREEZE)

    def grow():
        if reshuffle:
            committed.reconfigure("[[source]]", "seed = 7\n[[source]]")
        add(committed, ["cat"], range(20, 40))

    frozen, grown = branches(committed, freeze, grow)
    run(committed, command)
    said = resolve_and_build(committed)
    intruders = held_out(grown) - held_out(frozen)
    assert len(intruders) == 4
    assert all(key in said for key in intruders)
    assert splits(committed) == grown | frozen | dict.fromkeys(intruders, "train")


@pytest.mark.parametrize("command", ["merge", "rebase"])
def test_ids_that_one_side_changed_follow_that_side(committed, command):
    def reorder():
        committed.write("classes.txt", "owl\ndog\ncat\n")
        committed.reconfigure("records = 8\n", 'records = 8\n[labels]\nfile = "classes.txt"\n')

    theirs, ours = branches(committed, reorder, lambda: add(committed, ["cat"], range(20, 24)))
    run(committed, f"{command} theirs")
    assert "has the ids" not in resolve_and_build(committed)
    assert committed.labels() == {"owl": 0, "dog": 1, "cat": 2}
    assert splits(committed) == theirs | ours


@pytest.mark.parametrize("command", ["merge", "rebase"])
@pytest.mark.parametrize(
    ("setting", "labels"),
    [
        ('rename = { dog = "hound" }', {"cat": 0, "hound": 1, "owl": 2, "elk": 3}),
        ('drop = ["dog"]', {"cat": 0, "owl": 2, "elk": 3}),
    ],
)
def test_a_renamed_or_dropped_class_does_not_come_back(committed, command, setting, labels):
    def change():
        committed.reconfigure("records = 8\n", f"records = 8\n[labels]\n{setting}\n")

    _, ours = branches(committed, change, lambda: add(committed, ["dog", "elk"], range(20, 26)))
    run(committed, f"{command} theirs")
    committed.ok("resolve")
    assert committed.labels() == labels
    renames = [(each.subject, each.value) for each in IndexFiles(committed.out).decisions() if each.topic == "rename"]
    assert renames == ([("dog", "hound")] if "hound" in labels else [])
    resolve_and_build(committed)
    assert committed.labels() == labels
    assert splits(committed) == {key: split for key, split in ours.items() if "hound" in labels or "dog" not in key}


def test_a_split_that_both_sides_had_frozen_keeps_its_examples(committed):
    committed.reconfigure(*FREEZE)
    before = save(committed)
    theirs, ours = branches(
        committed, lambda: add(committed, ["cat"], range(20, 24)), lambda: add(committed, ["dog"], range(20, 24))
    )
    run(committed, "merge theirs")
    assert "froze" not in resolve_and_build(committed)
    assert splits(committed) == theirs | ours
    assert held_out(splits(committed)) == held_out(before)


def test_a_copy_that_the_freezing_side_added_stays_frozen(committed):
    original = committed.images / min(held_out(splits(committed)))

    def freeze():
        shutil.copy(original, original.with_name("copy.jpg"))
        committed.build()
        committed.reconfigure(*FREEZE)

    frozen, _ = branches(committed, freeze, lambda: committed.reconfigure("[[source]]", "seed = 7\n[[source]]"))
    run(committed, "merge theirs")
    resolve_and_build(committed)
    assert splits(committed) == frozen


def test_a_freeze_that_only_the_settings_record(committed):
    """The first release left the index as it was, so git merges without a conflict."""
    committed.git("switch", "-c", "theirs")
    grown = add(committed, ["cat"], range(20, 40))
    committed.git("switch", "main")
    frozen = splits(committed)
    committed.reconfigure(*FREEZE)
    committed.commit()
    committed.git("merge", "theirs")
    resolve_and_build(committed)
    assert splits(committed) == dict.fromkeys(grown, "train") | frozen


def table(names):
    return [Label(id, name) for id, name in enumerate(names.split()) if name != "-"]


@pytest.mark.parametrize(
    ("kept", "other", "base", "joined"),
    [
        ("cat dog ant", "cat hound elk", "cat dog", "cat hound ant elk"),
        ("cat dog", "cat hound", "", "cat hound"),
        ("cat canine", "cat hound", "cat dog", "cat canine"),
        ("cat owl ant", "- cat owl", "cat owl", "- cat owl ant"),
        ("cat owl ant", "cat", "cat owl", "cat - ant"),
        ("cat", "cat owl bee", "cat owl bee", "cat - bee"),
        ("cat owl", "owl cat", "", "cat owl"),
    ],
)
def test_class_tables(kept, other, base, joined):
    result = join_labels(table(kept), table(other), base=table(base), renames={"dog": "hound"}, needed={"bee"})
    assert result.labels == table(joined)
