"""What it takes to go on using the data that an earlier release stored.

An index says by its `minor` what its writer knew. It counts as up to date, and gets today's `minor` with its next real
change. Until then, its label files keep the bytes that they were committed with.

    0  the first release
    1  adds the list of decisions, the codes of skipped inputs, and two changes to the files for TFDS
    2  keeps each group in one split, guards the names in `label_map.csv`, and adds the signatures of images
"""

from msgspec.structs import replace

from tfbuild.fs import disk
from tfbuild.index.files import IndexFiles
from tfbuild.model.index import Index, Skipped
from tfbuild.model.plan import Plan
from tfbuild.model.settings import DatasetPaths


def predates_decisions(index: Index) -> bool:
    """Whether the index stores no decisions. Then only its classes and members show what was decided."""
    return index.minor < 1


def had_class_before_decisions(index: Index, name: str) -> bool:
    return predates_decisions(index) and any(label.name == name for label in index.labels)


def groups_may_span_splits(index: Index) -> bool:
    return index.minor < 2


def predates_signatures(index: Index) -> bool:
    return index.minor < 2


def has_first_tfds_files(index: Index) -> bool:
    """Whether the files for TFDS have no supervised keys, and name every id however many are unused."""
    return index.minor < 1


def guards_csv_names(index: Index) -> bool:
    """Whether `label_map.csv` keeps a spreadsheet from running a name as a formula."""
    return index.minor >= 2


def has_earlier_cache(paths: DatasetPaths) -> bool:
    """Whether an earlier release built here. It kept its caches in a folder, where the store is one file."""
    return (paths.state / "cache").exists()


def remove_earlier_caches(paths: DatasetPaths) -> None:
    for name in ("cache", "audit", "remote", "sources/files"):
        disk.remove_tree(paths.state / name)


def defer_upgrades(plan: Plan, old: Index, lists: IndexFiles) -> None:
    """Keeps the old index if only a newer tfbuild makes the planned one differ, so that an upgrade fails no CI.

    That is so when a reason for skipping is worded differently, or the old index predates decisions.
    """
    if plan.index == old and plan.skipped_list is None and plan.decision_list is None:
        return
    if (
        replace(plan.index, minor=old.minor, decisions=old.decisions, skipped=old.skipped) == old
        and plan.removed_list is None
        and (plan.skipped_list is None or _same_but_for_wording(plan.skipped_list, lists.skipped()))
        and (plan.decision_list is None or predates_decisions(old))
    ):
        plan.index, plan.skipped_list, plan.decision_list = old, None, None


def _same_but_for_wording(rows: list[Skipped], old: list[Skipped]) -> bool:
    return len(rows) == len(old) and all(
        (row.source, row.key) == (was.source, was.key) and was.code in ("", row.code)
        for row, was in zip(rows, old, strict=True)
    )
