"""The report of what changed between two versions of a dataset: each example's picture before and after."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from tfbuild.containers.base import Features
from tfbuild.dataset import Dataset
from tfbuild.errors import explained
from tfbuild.hashing import digest
from tfbuild.index.files import IndexFiles
from tfbuild.kinds.layouts import LAYOUTS
from tfbuild.kinds.stored import Interpreter, StoredBox, StoredRecord
from tfbuild.kinds.thumbnails import Thumbnail, ThumbnailRenderer
from tfbuild.listener import Listener, Progress
from tfbuild.model.index import NO_CLASS, ExampleId, Member
from tfbuild.plan.comparison import Change, Comparison, MemberInSplit, compare
from tfbuild.report.colours import ClassColours
from tfbuild.report.page import render_template
from tfbuild.report.write import refuse_to_overwrite, write_page
from tfbuild.scan.origins import find_origins
from tfbuild.store import pack

MAX_EXAMPLES = 200
_MAX_BYTES_READ = 1 << 30
_KINDS = ("relabelled", "changed", "added", "removed", "moved")  # in the page's order
# Features whose change the pictures show, or that follow from others.
_EVIDENT = ("/bbox/", "/class/", "/area", "/source_id", "/key/sha256", "/format", "/filename")


class Version(NamedTuple):
    files: IndexFiles
    records: Callable[[list[Member]], Iterator[tuple[Member, Features]]]  # yields those that it can find


class _Drawn(NamedTuple):
    thumbnail: Thumbnail | None
    hashes: dict[str, str]  # of each feature


class _Side(NamedTuple):
    """An example before or after."""

    key: str
    split: str
    classes: dict[str, int]  # each with its number of boxes
    thumbnail: Thumbnail | None
    is_lost: bool  # its record was not found, so any picture is the other side's, without labels


class _Card(NamedTuple):
    sides: list[_Side]  # one, or before and after
    origin: str
    remarks: list[str]


class ChangesPage(Struct):
    """What the template knows as `page`."""

    name: str
    since: str
    comparison: Comparison
    colour: ClassColours
    cards: dict[str, list[_Card]]
    pixel_shares: bool  # whether pixels have classes, as the macros ask
    max_items: int = MAX_EXAMPLES

    def class_title(self, name: str) -> str:
        return name

    def notes(self) -> list[str]:
        return [sentence.format(*names) for sentence, *names in self.comparison.notes[: self.max_items]]

    def lost(self) -> int:
        return sum(
            side.is_lost for cards in self.cards.values() for card in cards[: self.max_items] for side in card.sides
        )


def write_changes(dataset: Dataset, since: str, old: Version, new: Version, output: Path, listener: Listener) -> None:
    with explained(output):
        refuse_to_overwrite(output)
        index = new.files.require()
        comparison, layout = compare(old.files.index, old.files, index, new.files), LAYOUTS[index.spec.layout]
        chosen = _choose(comparison)
        pairs = [(kind, change) for kind, changes in chosen.items() for change in changes]
        before = [change.old.member for kind, change in pairs if kind not in ("added", "moved")]
        after = [change.new.member for kind, change in pairs if kind != "removed"]
        counts = Counter(name for member in (*before, *after) for name in member.classes)
        names = {label.name: counts[label.name] for label in index.labels} | counts
        colours = ClassColours(names, dark=layout.backgrounds(names))
        renderer = ThumbnailRenderer(len(before) + len(after), colours)
        with closing(listener.progress(f"{dataset.name}: drawing", len(before) + len(after), "records")) as progress:
            drawn = _draw(old, before, renderer, progress), _draw(new, after, renderer, progress)
        origins = find_origins(dataset, new.files, {member.id for member in after})
        cards = {kind: [_card(kind, each, comparison, drawn, origins) for each in chosen[kind]] for kind in chosen}
        page = ChangesPage(dataset.name, since, comparison, colours, cards, layout.has_mask)
        write_page(page, lambda: render_template("changes.html", page=page), output, listener)
    if lost := page.lost():
        listener.warn(
            f"{dataset.name}: no shard and no source has {lost:,} of the records, so the page names them only"
        )


def _choose(comparison: Comparison) -> dict[str, list[Change]]:
    """The kinds take turns, so that a large batch does not crowd out a few corrections."""
    chosen: dict[str, list[Change]] = {kind: [] for kind in _KINDS if kind in comparison.changes}
    count = size = 0
    for row in zip_longest(*(_varied(comparison.changes[kind]) for kind in chosen)):
        for changes, change in zip(chosen.values(), row, strict=True):
            if count >= MAX_EXAMPLES or size > _MAX_BYTES_READ:
                break
            if change:
                changes.append(change)
                count, size = count + 1, size + change.old.member.size + change.new.member.size
    return {kind: sorted(changes, key=lambda each: each.new.member.id) for kind, changes in chosen.items()}


def _varied(changes: list[Change]) -> Iterable[Change]:
    """Returns as many as a page can take, with each change of class in turn."""
    groups: dict[tuple[str, str], list[Change]] = {}
    for each in changes:
        groups.setdefault((each.old.member.main_class, each.new.member.main_class), []).append(each)
    rows = zip_longest(*(group[:MAX_EXAMPLES] for group in groups.values()))
    return [each for row in rows for each in row if each][:MAX_EXAMPLES]


def _draw(
    version: Version, members: list[Member], renderer: ThumbnailRenderer, progress: Progress
) -> dict[ExampleId, _Drawn]:
    if not members:
        return {}
    names, drawn = Interpreter(version.files.require()), {}
    for member, features in version.records(members):
        hashes = {key: digest(pack(values)) for key, (_, values) in features.items()}
        drawn[member.id] = _Drawn(renderer.draw(StoredRecord(features, names)), hashes)
        progress.advance(1)
    return drawn


def _card(
    kind: str,
    change: Change,
    comparison: Comparison,
    drawn: tuple[dict[ExampleId, _Drawn], dict[ExampleId, _Drawn]],
    origins: dict[ExampleId, str],
) -> _Card:
    was, now = drawn[0].get(change.old.member.id), drawn[1].get(change.new.member.id)
    old, new = _side(change.old, was, comparison), _side(change.new, now, comparison)
    origin = origins.get(change.new.member.id, "")
    if kind in ("added", "removed"):
        return _Card([new], origin, []) if kind == "added" else _Card([old], "", [])
    if kind == "moved":
        return _Card([new], origin, [f"was {old.key} in {old.split}"])
    is_same_file, remarks = change.old.member.hash == change.new.member.hash, []
    if not is_same_file:
        remarks.append("its content differs")
    if not was and is_same_file and new.thumbnail:
        bare = replace(new.thumbnail, boxes=[], overlay=b"", target=[], captions=[], caption_count=0, notes=[])
        has_only_classes = bare == new.thumbnail and kind == "relabelled" and not bare.texts[1:]
        old = old._replace(thumbnail=bare, is_lost=not has_only_classes)
    elif was and now and is_same_file:
        keys = [key for key in was.hashes | now.hashes if was.hashes.get(key) != now.hashes.get(key)]
        if old.thumbnail and new.thumbnail and old.thumbnail.boxes != new.thumbnail.boxes:
            shared = {*old.thumbnail.boxes} & {*new.thumbnail.boxes}
            old, new = _greyed(old, shared), _greyed(new, shared)
        elif others := [key for key in keys if key != "label" and not any(part in key for part in _EVIDENT)]:
            remarks.append(f"differs in {', '.join(others[:8])}")
    return _Card([old, new], origin, remarks)


def _side(example: MemberInSplit, drawn: _Drawn | None, comparison: Comparison) -> _Side:
    member, thumbnail = example.member, drawn.thumbnail if drawn else None
    several = any(index and len(index.sources) > 1 for index in (comparison.old, comparison.new))
    key = f"{member.source}:{member.key}" if several else member.key
    return _Side(key, example.split, dict(Counter(sorted(member.classes))), thumbnail, is_lost=not drawn)


def _greyed(side: _Side, shared: set[StoredBox]) -> _Side:
    """Takes the colour and the tag from the boxes that both sides have, so that the others stand out."""
    assert side.thumbnail
    boxes = [box._replace(name=NO_CLASS, text="") if box in shared else box for box in side.thumbnail.boxes]
    return side._replace(thumbnail=replace(side.thumbnail, boxes=boxes))
