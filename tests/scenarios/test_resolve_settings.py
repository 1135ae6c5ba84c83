"""`resolve` when a branch changed the shares, froze a split, or changed the classes."""

import shutil

import pytest
from support.branches import add, branches, diverge, resolve_and_build, run, save, splits

from tfbuild.index.files import open_index

FREEZE = ("test = 0.2\n", 'test = 0.2\nfrozen = ["test"]\n')


def held_out(splits):
    return {key for key, split in splits.items() if split == "test"}


def test_the_side_that_changed_the_shares_is_kept(committed):
    theirs, ours = diverge(committed, lambda: committed.reconfigure("0.8\ntest = 0.2", "0.5\ntest = 0.5"))
    run(committed, "merge theirs")
    resolve_and_build(committed)
    assert splits(committed) == ours | theirs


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
    renames = [(each.subject, each.value) for each in open_index(committed.out).decisions() if each.topic == "rename"]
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
