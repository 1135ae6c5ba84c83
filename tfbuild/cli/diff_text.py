"""A comparison of two indexes, as text for a terminal or as Markdown for a pull request."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from tfbuild.model.index import Index
from tfbuild.plan.comparison import Change, Comparison, Placed
from tfbuild.text import counted, printable

_MOST_ROWS = 40
_MOST_LINES = 10


class Text:
    """Every name that a user chose goes through `name`."""

    def name(self, text: str) -> str:
        return printable(text)

    def heading(self, name: str, summary: str) -> list[str]:
        return [f"{self.name(name)}: {summary}"]

    def table(self, rows: list[list[str]], names: int) -> list[str]:
        """The first row is the header. The first `names` columns hold names, and the others numbers."""
        widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

        def padded(cell: str, at: int) -> str:
            padding = " " * (widths[at] - _width(cell))
            return cell + padding if at < names else padding + cell

        return ["", *(("  " + "  ".join(padded(cell, at) for at, cell in enumerate(row))).rstrip() for row in rows)]

    def section(self, title: str, lines: list[str], folded: bool) -> list[str]:
        return ["", f"  {title}", *(f"    {line}" for line in lines)]


class Markdown(Text):
    def name(self, text: str) -> str:
        """In a code span, GitHub makes no link, mention or emoji of it."""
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


def describe_comparison(name: str, comparison: Comparison, form: Text, *, revision: str, in_full: bool) -> str:
    lines = form.heading(name, _summary(comparison, form.name(revision)))
    if comparison.changes:
        lines += form.table(_table(comparison, form, None if in_full else _MOST_ROWS), names=2)
    most = None if in_full else _MOST_LINES
    if notes := comparison.notes:
        sentences = [sentence.format(*map(form.name, names)) for sentence, *names in notes[: most and 2 * most]]
        lines += form.section("also", _with_rest(sentences, notes), folded=False)
    for kind, changes in comparison.changes.items() if in_full or (comparison.old and comparison.new) else ():
        examples = [_example(change, comparison, form) for change in changes[:most]]
        lines += form.section(f"{len(changes):,} {kind}", _with_rest(examples, changes), folded=True)
    return "\n".join(lines)


def _summary(comparison: Comparison, revision: str) -> str:
    old, new = comparison.old, comparison.new
    if old and new:
        if old == new:
            return f"no change since {revision}"
        kinds = ", ".join(f"{len(changes):,} {kind}" for kind, changes in comparison.changes.items())
        return f"{kinds or 'the same examples'} since {revision}; {_totals(old, new)}"
    if new:
        return f"new since {revision}; {counted(new.records, 'record')}"
    if old:
        return f"gone since {revision}, where it had {counted(old.records, 'record')}"
    return f"has no index, here or at {revision}"


def _totals(old: Index, new: Index) -> str:
    before = {shard.xxh3 for _, shard in old.shards()}
    differs = [shard.xxh3 not in before for _, shard in new.shards()]
    was = f"{old.records:,} -> " if old.records != new.records else ""
    return f"{was}{counted(new.records, 'record')}, {sum(differs):,} of {counted(len(differs), 'shard')} rewritten"


def _table(comparison: Comparison, form: Text, most: int | None) -> list[list[str]]:
    """An image with boxes counts once for each class that it has."""
    counts: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for kind, changes in comparison.changes.items():
        for row, count in Counter(row for change in changes for row in _rows_of(change, kind)).items():
            classes = " -> ".join(", ".join(map(form.name, side)) or "(none)" for side in row[1])
            counts[" -> ".join(map(form.name, row[0])), classes][kind] += count
    kept = sorted(sorted(counts), key=lambda row: -counts[row].total())[:most]
    rows = [(row, counts.pop(row)) for row in sorted(kept)]
    if counts:
        rows.append((("", f"{len(counts):,} more rows (--all)"), sum(counts.values(), Counter())))
    body = [[*row, *(f"{tally[kind]:,}" if tally[kind] else "" for kind in comparison.changes)] for row, tally in rows]
    return [["split", "class", *comparison.changes], *body]


def _rows_of(change: Change, kind: str) -> Iterator[tuple[tuple[str, ...], tuple[tuple[str, ...], ...]]]:
    """The splits and the classes of each row that it counts in: one of each, or the old and the new."""
    old, new = change
    splits = (old.split, new.split) if kind == "moved" and old.split != new.split else (new.split,)
    if kind == "relabelled":
        yield splits, tuple(map(tuple, change.classes()))
    elif classes := {*new.member.classes, *(old.member.classes if old.member.label == new.member.label else ())}:
        yield from ((splits, ((name,),)) for name in classes)
    else:
        yield splits, ((),)


def _example(change: Change, comparison: Comparison, form: Text) -> str:
    several = any(index and len(index.sources) > 1 for index in (comparison.old, comparison.new))

    def key(each: Placed) -> str:
        return ":".join(each.member.id) if several else each.member.key

    def turn(before: str, after: str) -> str:
        return " -> ".join(form.name(each) if each else "(none)" for each in dict.fromkeys((before, after)))

    lost, gained = change.classes()
    details = [turn(change.old.split, change.new.split)]
    details += [turn(", ".join(lost), ", ".join(gained))] * bool(lost or gained)
    return f"{turn(key(change.old), key(change.new))} ({'; '.join(details)})"


def _with_rest(lines: list[str], whole: Sequence[object]) -> list[str]:
    return lines + [f"and {len(whole) - len(lines):,} more (--all lists them)"] * (len(whole) > len(lines))


def _width(text: str) -> int:
    """In a terminal's columns."""
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
