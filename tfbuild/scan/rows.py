"""Turns the checked inputs of a run into rows: each becomes a member, or is found bad."""

import sys
from array import array
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from msgspec import Struct

from tfbuild.executors.base import Advance, Executor, Job
from tfbuild.index.files import IndexFiles
from tfbuild.kinds.base import Checked, File, Findings, Rules
from tfbuild.kinds.encoder import Content, pack_content
from tfbuild.kinds.files import files_of, picture_role
from tfbuild.kinds.members import CopyBuilder, MemberBuilder
from tfbuild.kinds.notes import TOPIC_END, check_from, note_of
from tfbuild.model.examples import CopiedRecord, Example, Input, Rejected
from tfbuild.model.index import Decision
from tfbuild.model.plan import Found
from tfbuild.model.problems import BadExample, Problem, Reason
from tfbuild.scan.found_table import PackedRows, pack_rows
from tfbuild.scan.index_table import id_hash, row_hash
from tfbuild.similarity import NO_PICTURE
from tfbuild.store import Damaged, unpack


class BadRow(Struct, array_like=True):
    key: str
    path: str
    where: str
    problem: Problem


class Rows(Struct, array_like=True):
    """What a run's inputs add up to, without the inputs themselves."""

    ids: bytes  # eight bytes for each input: its `id_hash`
    hashes: bytes  # likewise its `row_hash`, or 0 if it is bad
    bad: list[BadRow]
    decisions: list[Decision]
    findings: Findings


class LfsNotes:
    """Lets a Git LFS pointer stand in for its file. The index notes, by SHA-256, what checking the file found."""

    def __init__(self, files: IndexFiles | None) -> None:
        self._files = files

    @cached_property
    def _stored(self) -> dict[tuple[str, str], str]:
        rows = self._files.decisions() if self._files and self._files.index else ()
        return {(row.topic, row.subject): row.value for row in rows if row.topic.endswith(TOPIC_END)}

    def _note(self, kind: str, checked: Checked) -> str:
        return self._stored.get((kind + TOPIC_END, checked.sha256), "")

    def resolved(self, kind: str, checked: Checked | None) -> Checked | None:
        """Gives a pointer the check of its file, if the index knows that."""
        if checked and _is_pointer(checked) and (note := self._note(kind, checked)):
            return check_from(note) or checked
        return checked

    def decisions(self, kinds: list[str], checks: list[Checked | None]) -> Iterator[Decision]:
        for kind, checked in zip(kinds, checks, strict=True):
            if checked and checked.sha256:
                stored = self._note(kind, checked)
                # A problem keeps its wording, so that a newer tfbuild finds the index up to date.
                is_as_stored = _is_pointer(checked) or (checked.problem and f'["{checked.problem.reason}",' in stored)
                if value := stored if is_as_stored else note_of(kind, checked):
                    yield Decision("", kind + TOPIC_END, checked.sha256, value)


def _is_pointer(checked: Checked) -> bool:
    return checked.problem is not None and checked.problem.reason == Reason.LFS_POINTER


class RowsJob(Job[tuple[Rows, PackedRows]], kw_only=True):
    """Makes the rows of a run. Its data comes and goes packed, since sending it is work for the build's one process."""

    source: str
    labelled: bool
    root: str
    count: int
    inputs: bytes
    checks: bytes  # of `files_of` the inputs
    decisions: list[Decision]  # to pass on
    rules: Rules

    def run(self, executor: Executor, advance: Advance) -> tuple[Rows, PackedRows]:
        inputs, checks = unpack(self.inputs, list[Input]), unpack(self.checks, list[Checked | None])
        if inputs is None or checks is None:
            raise Damaged
        return _make_rows(self, inputs, checks)

    def portable_images(self) -> int:
        """Rules with very many classes would take longer to send than to apply."""
        return self.count if len(self.rules.texts) < 10 * self.count else 0


def _make_rows(job: RowsJob, inputs: list[Input], checks: list[Checked | None]) -> tuple[Rows, PackedRows]:
    name, labelled, rules = sys.intern(job.source), job.labelled, job.rules
    files, mains = files_of(inputs, rules.layout), len(inputs) if rules.layout.main else 0
    others: dict[int, dict[str, tuple[File, Checked]]] = defaultdict(dict)
    for at in range(mains, len(checks)):
        if checked := checks[at]:
            others[files.owners[at]][files.roles[at].name] = files.items[at], checked
    builder, copies = MemberBuilder(rules), CopyBuilder(rules)
    found, bad, hashes = [], [], array("Q", [0]) * len(inputs)
    role, without_picture = picture_role(rules.layout), b"" if rules.config.step else NO_PICTURE  # a step may add one
    is_main = role == rules.layout.main
    content: Content
    for at, each in enumerate(inputs):
        try:
            if isinstance(each, Example):
                main = checks[at] if mains else None
                member, content = builder.member(name, labelled, each, main, others.get(at))
                picture = main if is_main else others[at][role.name][1] if role and role.name in others[at] else None
                member.signature = picture.signature if picture else without_picture
            elif isinstance(each, CopiedRecord):
                member, content = copies.member(name, each)
                member.signature = each.signature
            else:
                raise BadExample(each.problem.text, each.problem.reason, each.problem.setting)
        except BadExample as error:
            item = each.example if isinstance(each, Rejected) else each
            path, where = (item.path, item.where) if isinstance(item, Example) else ("", "")
            bad.append(BadRow(item.key, path, where, error.problem))
        else:
            found.append((at, Found(member, each.split, job.root, pack_content(content), builder.target(each))))
            hashes[at] = row_hash(member, each.split)
    ids = array("Q", [id_hash(name, each.key) for each in inputs])
    return Rows(ids.tobytes(), hashes.tobytes(), bad, job.decisions, builder.findings()), pack_rows(found)
