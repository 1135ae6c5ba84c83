"""The `audit` verb: lists the groups of identical or near-identical images, and the leaks and conflicts among them."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from tfbuild.audit.groups import Compared, Findings, Group, find_groups, opposite_sides
from tfbuild.audit.images import DatasetImages
from tfbuild.dataset import Dataset
from tfbuild.errors import TfbuildError, explained
from tfbuild.executors import create_executor
from tfbuild.kinds.files import has_pictures
from tfbuild.kinds.layouts import layout_of
from tfbuild.listener import Listener
from tfbuild.model.index import IndexedMember
from tfbuild.plan.held_out import split_to_keep
from tfbuild.repo import Selection, dataset_folders
from tfbuild.text import counted, printable, some

_MOST_GROUPS = 20  # of each kind, in the text
_MOST_KEYS = 6


class Audit(Struct):
    """Each group is a list of keys, given as SOURCE:KEY where there are several sources."""

    duplicates: list[list[str]]
    leaks: list[list[str]]
    conflicts: list[list[str]]
    leaked: dict[str, float]  # for each held-out split, the share of its examples that are in a leak
    uncompared: int  # the examples that are blank, tiny or no image
    unjudged: int  # those that are near others, and may only look alike


class Audited(NamedTuple):
    result: Audit
    text: str

    @property
    def ok(self) -> bool:
        return not (self.result.leaks or self.result.conflicts)


def audit(selection: Selection, listener: Listener) -> dict[str, Audited]:
    """Audits what the index of each dataset lists. It writes nothing but a cache."""
    results, compared = {}, []
    with contextlib.closing(create_executor()) as executor:
        for dataset in selection.load():
            with explained(dataset.paths.output):
                images = DatasetImages(dataset, executor, listener)
                findings = find_groups(images)
                for warning in _warnings(images, findings):
                    listener.warn(f"{dataset.name}: {warning}")
            results[dataset.name] = Audited(_result(images, findings), "\n  ".join(_lines(images, findings)))
            compared.append(Compared(images, findings.pictures))
        for name, folder in dataset_folders(selection.folders[0].parent.parent).items():
            if name not in results:
                with contextlib.suppress(TfbuildError), explained():  # its faults are for its own commands to report
                    compared.append(Compared(DatasetImages(Dataset.load(folder), executor, listener), None))
        for warning in opposite_sides(compared):
            listener.warn(warning)
    return results


def _result(images: DatasetImages, findings: Findings) -> Audit:
    return Audit(
        duplicates=[group.keys for group in findings.groups],
        leaks=[group.keys for group in findings.groups if group.is_leak],
        conflicts=[group.keys for group in findings.groups if group.is_conflict],
        leaked={name: count / images.index.splits[name].records for name, count in findings.leaked.items()},
        uncompared=findings.uncompared,
        unjudged=findings.unjudged,
    )


def _warnings(images: DatasetImages, findings: Findings) -> Iterator[str]:
    if keys := sorted(images.unbuilt()):
        yield (
            f"the audit is of the last build, which lacks {counted(len(keys), 'new or changed example')}: "
            f"{some(keys)}. Run `doit` first"
        )
    used = {group.allowed_by for group in findings.groups}
    for entry in images.dataset.config.audit.allow:
        if entry not in used:
            yield f"[audit] allow lists [{some(entry)}], which holds no whole group. Correct or remove the entry"


def _lines(images: DatasetImages, findings: Findings) -> Iterator[str]:
    groups, index = findings.groups, images.index
    leaks, conflicts = [each for each in groups if each.is_leak], [each for each in groups if each.is_conflict]
    yield (
        f"{images.dataset.name}: {counted(len(groups), 'group')} of duplicates among "
        f"{counted(index.records, 'example')}; {counted(len(leaks), 'leak')}, {counted(len(conflicts), 'conflict')}"
    )
    for name, count in findings.leaked.items():
        total = index.splits[name].records
        yield f"{name}: {count:,} of {counted(total, 'example')} leaked ({count / total:.1%})"
    if not has_pictures(layout_of(index.spec)):
        yield "only identical content was sought, since the audit looks for near-duplicates only in pictures"
    elif findings.uncompared:
        yield f"only exact copies are found of {counted(findings.uncompared, 'example')}, such as blank or tiny ones"
    if findings.unjudged:
        yield (
            f"could not judge {counted(findings.unjudged, 'example')}: each is near another, but may only look alike. "
            "If they are views of one scene, set [splits] group"
        )
    only_conflicts = [each for each in conflicts if not each.is_leak]
    for listed in (leaks, only_conflicts, [each for each in groups if not (each.is_leak or each.is_conflict)]):
        yield from map(_described, listed[:_MOST_GROUPS])
        if len(listed) > _MOST_GROUPS:
            yield f"and {len(listed) - _MOST_GROUPS:,} more, which `tfbuild audit --json` lists"
    yield from _leak_advice(images, leaks)
    if conflicts:
        yield "To end a conflict, correct or remove the wrong example."
    if leaks or conflicts:
        yield "To accept a group as it is, list its keys in dataset.toml: [audit] allow = [[KEY, KEY], ...]"


def _described(group: Group) -> str:
    kinds = ["leak"] if group.is_leak else []
    if group.is_conflict:
        kinds.append(f"conflict of {group.disagreement}")
    kind = " and ".join(kinds) or ("allowed" if group.allowed_by else "copies" if group.is_identical else "alike")
    examples, shared = [], set.intersection(*(set(each.member.classes) for each in group.examples))
    for key, each in zip(group.keys, group.examples, strict=True):
        classes = some(sorted(set(each.member.classes) - shared)) if group.is_conflict else ""
        examples.append(f"{printable(key)} ({each.split}{classes and ': '}{classes})")
    return f"{kind}: {some(examples, _MOST_KEYS)}"


def _leak_advice(images: DatasetImages, leaks: list[Group]) -> Iterator[str]:
    settings = images.dataset.config.splits

    def is_fixed(example: IndexedMember) -> bool:
        return example.member.split_given or example.split in settings.frozen

    def can_join(group: Group) -> bool:
        """Whether `--regroup` has a split that it may move the whole group to."""
        open_splits = {split for split in group.splits if settings.ratios.get(split) and split not in settings.frozen}
        return any(all(each.split == split for each in filter(is_fixed, group.examples)) for split in open_splits)

    fixed = [group for group in leaks if not can_join(group)]
    if movable := len(leaks) - len(fixed):
        setting = "remove [splits] similar = false, and " if settings.similar is False else ""
        yield f"To put {counted(movable, 'leaking group')} in one split each, {setting}run `tfbuild build --regroup`."
    if cuts := [group for group in leaks if settings.group and group.is_in_long_chain and can_join(group)]:
        yield f"That keeps the cuts that [splits] group makes in too long a chain. For those, {_removal(images, cuts)}"
    if fixed:
        yield f"For the leaks that a build cannot end, {_removal(images, fixed)}"


def _removal(images: DatasetImages, leaks: list[Group]) -> str:
    keys = []
    for group in leaks:
        kept = split_to_keep(group.splits, images.index, images.dataset.config.splits.frozen)
        keys += [images.key(each) for each in group.examples if each.split != kept]
    how = "`exclude` these" if images.index.features else "take these out of its record files"
    return f"{how}: {some(list(dict.fromkeys(keys)), _MOST_GROUPS)}"
