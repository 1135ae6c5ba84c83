"""Words the answers of the verbs that print tables: `diff`, `where`, `versions` and `inspect`."""

import io
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tfbuild.model.index import Index
from tfbuild.plan.comparison import KINDS, Change, Comparison, MemberInSplit
from tfbuild.text import counted, human_size, printable, shown, some

if TYPE_CHECKING:
    from tfbuild.commands.remotes import Listing
    from tfbuild.commands.where import Matches
    from tfbuild.readers.inspection import Inspection, Span

_UNLIMITED_WIDTH = 1 << 30  # so that no cell is cut or wrapped, whatever the terminal's width
_MOST_ROWS = 40
_MOST_LINES = 10
_MOST_MATCHES = 20  # of one dataset
_MOST_FILES = 10
_MOST_FEATURES = 100


def table_lines(rows: Sequence[Sequence[str]], text_columns: int) -> list[str]:
    """Aligns the first `text_columns` columns to the left, and the others to the right. Cells must be printable."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    for position in range(len(rows[0])):
        table.add_column(justify="left" if position < text_columns else "right", no_wrap=True)
    for row in rows:
        table.add_row(*map(Text, row))  # rich would read a str as markup
    console = Console(file=io.StringIO(), width=_UNLIMITED_WIDTH)
    return ["".join(segment.text for segment in line).rstrip() for line in console.render_lines(table, pad=False)]


# diff


class Text:
    """Plain text output. Every name that a user chose must go through `name`, which makes it safe to print."""

    def name(self, text: str) -> str:
        return printable(text)

    def heading(self, name: str, summary: str) -> list[str]:
        return [f"{self.name(name)}: {summary}"]

    def table(self, rows: list[list[str]], names: int) -> list[str]:
        """Lays out a header row and the rows below it. The first `names` columns hold names, the others numbers."""
        return ["", *(f"  {line}" for line in table_lines(rows, text_columns=names))]

    def section(self, title: str, lines: list[str], folded: bool) -> list[str]:
        return ["", f"  {title}", *(f"    {line}" for line in lines)]


class Markdown(Text):
    """The same parts in GitHub's Markdown."""

    def name(self, text: str) -> str:
        """Puts the name in a code span, so that GitHub makes no link, mention or emoji of it."""
        text = printable(text)
        fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
        padding = " " if text != text.strip("` ") or not text else ""
        return f"{fence}{padding}{text}{padding}{fence}"

    def heading(self, name: str, summary: str) -> list[str]:
        return [f"### {self.name(name)}", "", summary]

    def table(self, rows: list[list[str]], names: int) -> list[str]:
        rule = [":--" if at < names else "--:" for at in range(len(rows[0]))]
        cells = ([cell.replace("|", "\\|") for cell in row] for row in (rows[0], rule, *rows[1:]))
        return ["", *(f"| {' | '.join(row)} |" for row in cells)]

    def section(self, title: str, lines: list[str], folded: bool) -> list[str]:
        items = ["", *(f"- {line}" for line in lines)]
        return ["", f"<details><summary>{title}</summary>", *items, "", "</details>"] if folded else items


def describe_comparison(
    name: str, comparison: Comparison, form: Text, *, since: str, until: str | None, in_full: bool
) -> str:
    """`since` and `until` are the revisions. Without the second, the comparison is with the work tree."""
    lines = form.heading(name, _summary(comparison, form.name(since), until and form.name(until)))
    if comparison.changes:
        lines += form.table(_table_of_changes(comparison, form, None if in_full else _MOST_ROWS), names=2)
    most = None if in_full else _MOST_LINES
    if notes := comparison.notes:
        sentences = [sentence.format(*map(form.name, names)) for sentence, *names in notes[: most and 2 * most]]
        lines += form.section("also", _with_rest(sentences, notes), folded=False)
    for kind, changes in comparison.changes.items() if in_full or (comparison.old and comparison.new) else ():
        examples = [_example(change, _has_several_sources(comparison), form) for change in changes[:most]]
        lines += form.section(f"{len(changes):,} {kind}", _with_rest(examples, changes), folded=True)
    return "\n".join(lines)


def _summary(comparison: Comparison, since: str, until: str | None) -> str:
    old, new = comparison.old, comparison.new
    period = f"from {since} to {until}" if until else f"since {since}"
    if old and new:
        if old == new:
            return f"no change {period}"
        kinds = ", ".join(f"{len(changes):,} {kind}" for kind, changes in comparison.changes.items())
        return f"{kinds or 'the same examples'} {period}; {_totals(old, new)}"
    if new:
        came = f"new in {until}" if until else "new"
        return f"{came} since {since}; {counted(new.records, 'record')}"
    if old:
        gone = f"gone from {until}" if until else "gone"
        return f"{gone} since {since}, where it had {counted(old.records, 'record')}"
    return f"has no index, here or at {since}"


def _totals(old: Index, new: Index) -> str:
    before = {shard.xxh3 for _, shard in old.shards()}
    differs = [shard.xxh3 not in before for _, shard in new.shards()]
    was = f"{old.records:,} -> " if old.records != new.records else ""
    return f"{was}{counted(new.records, 'record')}, {sum(differs):,} of {counted(len(differs), 'shard')} rewritten"


def _table_of_changes(comparison: Comparison, form: Text, most: int | None) -> list[list[str]]:
    """Counts the changes by split and class. An image with boxes counts once for each class that it has."""
    counts: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for kind, changes in comparison.changes.items():
        for row, count in Counter(row for change in changes for row in _rows_of(change, kind)).items():
            classes = " -> ".join(", ".join(map(form.name, side)) or "(none)" for side in row.classes)
            counts[" -> ".join(map(form.name, row.splits)), classes][kind] += count
    kept = sorted(sorted(counts), key=lambda row: -counts[row].total())[:most]
    rows = [(row, counts.pop(row)) for row in sorted(kept)]
    if counts:
        rows.append((("", f"{len(counts):,} more rows (--all)"), sum(counts.values(), Counter())))
    body = [[*row, *(f"{tally[kind]:,}" if tally[kind] else "" for kind in comparison.changes)] for row, tally in rows]
    return [["split", "class", *comparison.changes], *body]


class _Row(NamedTuple):
    """What a row of the table counts. Each field has one item, or two if it changed: the old and the new."""

    splits: tuple[str, ...]
    classes: tuple[tuple[str, ...], ...]


def _rows_of(change: Change, kind: str) -> Iterator[_Row]:
    old, new = change
    splits = (old.split, new.split) if kind == "moved" and old.split != new.split else (new.split,)
    if kind == "relabelled":
        yield _Row(splits, tuple(map(tuple, change.classes())))
    elif classes := {*new.member.classes, *(old.member.classes if old.member.label == new.member.label else ())}:
        yield from (_Row(splits, ((name,),)) for name in classes)
    else:
        yield _Row(splits, ((),))


def _example(change: Change, several: bool, form: Text) -> str:
    def arrow(before: str, after: str) -> str:
        return " -> ".join(form.name(each) if each else "(none)" for each in dict.fromkeys((before, after)))

    lost, gained = change.classes()
    details = [arrow(change.old.split, change.new.split)]
    if lost or gained:
        details.append(arrow(", ".join(lost), ", ".join(gained)))
    return f"{arrow(*(_key(each, several) for each in change))} ({'; '.join(details)})"


def _with_rest(lines: list[str], whole: Sequence[object]) -> list[str]:
    """Adds a line that counts the items of `whole` that were left out."""
    rest = len(whole) - len(lines)
    return [*lines, f"and {rest:,} more (--all lists them)"] if rest else lines


def _has_several_sources(comparison: Comparison) -> bool:
    return any(index and len(index.sources) > 1 for index in (comparison.old, comparison.new))


def _key(each: MemberInSplit, with_source: bool) -> str:
    return ":".join(each.member.id) if with_source else each.member.key


def comparison_as_json(comparison: Comparison) -> dict[str, object]:
    several = _has_several_sources(comparison)

    def side(index: Index | None) -> object:
        return {"fingerprint": index.fingerprint, "records": index.records} if index else None

    def example(each: MemberInSplit) -> object:
        return {"key": _key(each, several), "split": each.split, "classes": each.member.classes}

    def examples(kind: str) -> list[object]:
        changes = comparison.changes.get(kind, ())
        if kind in ("added", "removed"):
            return [example(change.new) for change in changes]
        return [{"old": example(change.old), "new": example(change.new)} for change in changes]

    return {
        "old": side(comparison.old),
        "new": side(comparison.new),
        "changes": {kind: len(changes) for kind, changes in comparison.changes.items()},
        **{kind: examples(kind) for kind in KINDS},
        "notes": [sentence.format(*names) for sentence, *names in comparison.notes],
    }


# where


def describe_matches(wanted: str, results: Mapping[str, "Matches"]) -> str:
    listed = [(name, each) for name, result in results.items() for each in result.matches[:_MOST_MATCHES]]
    rows = [
        [printable(cell) for cell in (name, each.key, each.split, each.label or "", each.shard, str(each.record))]
        for name, each in listed
    ]
    if rows:
        lines = table_lines([["dataset", "key", "split", "label", "shard", "record"], *rows], text_columns=5)
        if any(origins := [each.annotation or "" for _, each in listed]):
            lines = [f"{line}  {each}".rstrip() for line, each in zip(lines, ["annotation", *origins], strict=True)]
    elif os.path.isfile(wanted):
        lines = [f"No example looks like {shown(wanted)}."]
    else:
        lines = [f'No example has the key "{printable(wanted)}", and there is no such local file.']
    if more := sum(len(result.matches) for result in results.values()) - len(rows):
        lines.append(f"and {more:,} more, which --json lists")
    return "\n".join(lines)


# versions


def describe_versions(name: str, listing: "Listing") -> str:
    rows = [
        [each.fingerprint[:12], each.time, ", ".join(each.tags), f"{each.records:,}", human_size(each.bytes)]
        for each in listing.versions
    ]
    heading = ["fingerprint", "pushed", "tags", "records", "size"]
    table = table_lines([heading, *(list(map(printable, row)) for row in rows)], text_columns=3) if rows else []
    title = f"{printable(name)}: {counted(len(rows), 'version')} in {listing.url}"
    return "\n".join([title, *(f"  {line}" for line in table)])


# inspect


def describe_inspection(result: "Inspection") -> str:
    return "\n".join(map(printable, _inspection_lines(result)))


def describe_damage(result: "Inspection") -> Iterator[str]:
    yield from (f"{damage}." for damage in result.damage[:_MOST_FILES])
    if result.damage:
        places = counted(len(result.damage), "place")
        yield f"there is damage in {places}. Restore the files. Of TFRecord, `tfbuild merge --salvage` keeps the rest."


def _inspection_lines(result: "Inspection") -> Iterator[str]:
    size = human_size(sum(file.bytes for file in result.files))
    yield f"{counted(result.records, 'record')} in {counted(len(result.files), 'file')}, {size}"
    if others := result.records - result.examples:
        yield f"{others:,} of them {'is' if others == 1 else 'are'} no tf.train.Example"
    if result.left_out:
        yield f"left out, as no record files: {some(result.left_out)}"
    files = [(f.path, f"{f.records:,}", human_size(f.bytes), f.compression) for f in result.files]
    yield from _short_table(("file", "records", "size", "compression"), files, _MOST_FILES)
    features = [
        (key, " or ".join(each.types), f"{each.records:,}", _span(each.values), _span(each.bytes))
        for key, each in result.features.items()
    ]
    yield from _short_table(("feature", "type", "records", "values", "bytes a value"), features, _MOST_FEATURES)
    for number, sample in enumerate(result.samples):
        if isinstance(sample, str):
            yield from ("", f"record {number}: {sample}")
        else:
            rows = [(f"  {key}", json.dumps(values, ensure_ascii=False)[1:-1]) for key, values in sample.items()]
            yield from _short_table((f"record {number}", ""), rows, _MOST_FEATURES)


def _span(span: "Span | None") -> str:
    return "" if span is None else " to ".join(f"{end:,}" for end in dict.fromkeys(span))


def _short_table(heading: tuple[str, ...], rows: Sequence[tuple[str, ...]], most: int) -> Iterator[str]:
    if not rows:
        return
    yield ""
    yield from table_lines([list(map(printable, row)) for row in (heading, *rows[:most])], text_columns=len(heading))
    if len(rows) > most:
        yield f"and {len(rows) - most:,} more; --json lists them all"
