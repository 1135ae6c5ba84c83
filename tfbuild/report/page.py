"""The page, section by section. Each says what it counts in full, and what it samples."""

import statistics
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import groupby

from tfbuild.model.index import Index, Skipped, Slot
from tfbuild.report import figures
from tfbuild.report.census import MOST_COLOURS, NO_CLASS, Census, Copies, Spot
from tfbuild.report.findings import scanned
from tfbuild.report.markup import Content, Markup, bar, swatch, table, tag
from tfbuild.report.sample import MOST_CONFLICTS, Sample
from tfbuild.report.style import STYLE
from tfbuild.report.thumbnails import as_text
from tfbuild.text import counted, human_size
from tfbuild.version import VERSION

# By this a later run knows the file as a report that it may replace.
OPENING = '<!doctype html><html lang="en"><head><meta charset="utf-8"><meta name="generator" content="tfbuild report">'
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MOST_SPLITS = 8
_MOST_GROUPS_UNROLLED = 20
_MOST_SHARD_ROWS = 12
_MOST_SHARD_COLUMNS = 200


class Page:
    def __init__(self, name: str, index: Index, census: Census, sample: Sample, skipped: list[Skipped]) -> None:
        self._name, self._index, self._census, self._sample, self._skipped = name, index, census, sample, skipped
        self._most = 2000  # of the classes, thumbnails or files in one section
        self._splits = sorted(index.splits, key=lambda split: -index.splits[split].records)[:_MOST_SPLITS]
        self._labels = {label.name: label for label in index.labels}
        self._colours = {label.text: census.colours[label.name] for label in index.labels if label.text}
        self._colours |= census.colours

    def halve(self) -> None:
        self._most //= 2

    def render(self) -> str:
        sections: dict[str, list[Content]] = {
            "Examples": list(self._examples()),
            "Classes": list(self._classes()),
            "Image sizes": list(self._sizes()),
            "Shards": list(self._shards()),
            "Duplicates": list(self._duplicates()),
            "Skipped": list(self._skipped_inputs()),
            "Features": list(self._features()),
        }
        anchors = {title: title.lower().replace(" ", "-") for title, content in sections.items() if content}
        links = tag("nav", (tag("a", title, href=f"#{anchor}") for title, anchor in anchors.items()))
        body = (tag("section", tag("h2", title), sections[title], id=anchor) for title, anchor in anchors.items())
        footer = f"Made by tfbuild {VERSION} from the shards and their index; `tfbuild verify` checks every byte."
        head = (
            tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
            tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
            tag("title", f"{self._name}: tfbuild report"),
            tag("style", Markup(STYLE)),
        )
        page = tag("body", tag("header", self._header(links)), tag("main", body), tag("footer", footer))
        return f"{OPENING}{''.join(head)}</head>{page}</html>\n"

    def _header(self, links: Markup) -> Iterator[Content]:
        index, sample = self._index, self._sample
        shards = [shard for _, shard in index.shards()]
        boxes = sample.boxes if sample.measured == index.records else self._census.boxes.total()
        about = tag("p.note", f"{index.spec.layout} layout · fingerprint ", tag("code", index.fingerprint))
        yield tag("div.top", tag("div", tag("h1", tag("bdi", self._name)), about), links)
        totals = [counted(index.records, "record")] + [counted(boxes, "box")] * bool(boxes)
        totals += [counted(len(index.labels), "class")] * bool(index.labels) + [counted(len(shards), "shard")]
        totals.append(
            human_size(sum(shard.bytes for shard in shards)) + " GZIP" * (index.settings.compression == "gzip")
        )
        tiles = [tag("div", tag("b", number), " ", unit) for number, unit in (each.split(" ", 1) for each in totals)]
        records = {split: index.splits[split].records for split in self._splits}
        keys = [swatch(f"s{at}", split, " ", tag("b", records[split])) for at, split in enumerate(records)]
        keys += [tag("span", f"and {len(index.splits) - len(records):,} more")] * (len(index.splits) > len(records))
        shares = bar((f"s{at}", count) for at, count in enumerate(records.values()))
        yield tag("div.totals", tiles, tag("div.splits", shares, tag("div.keys", keys)))
        found = scanned(index, self._census, len(self._skipped))
        links_to = (tag("a.good" if each.good else "a.warning", each.text, href=f"#{each.section}") for each in found)
        yield tag("div.findings", links_to)

    def _colour(self, name: str) -> str:
        return f"c{self._colours.get(name, MOST_COLOURS)}"

    def _box_colour(self, name: str) -> str:
        """Neighbouring classes often meet in one image, so they must not share a colour here."""
        few = len(self._labels) <= MOST_COLOURS and name in self._colours
        return self._colour(name) if few else f"c{sum(name.encode()) % MOST_COLOURS}"

    def _title(self, name: str) -> str:
        if name == NO_CLASS:
            return "(no boxes)" if self._index.spec.layout == "detection" else "(no class)"
        text = self._labels[name].text if name in self._labels else None
        return f"{name} {text}" if text and text != name else name

    def _figure(self, spot: Spot, subject: str = "") -> Markup | None:
        if (thumbnail := self._sample.thumbnail(spot)) is None:
            return None
        key = self._index.describe(spot.source, spot.key)
        facts = [spot.slot.split, f"{thumbnail.width}\N{MULTIPLICATION SIGN}{thumbnail.height}"]
        facts += [counted(thumbnail.box_count, "box")] * bool(thumbnail.box_count)
        if len(thumbnail.boxes) < thumbnail.box_count:
            facts.append(f"{len(thumbnail.boxes)} drawn")
        place = f"{key}: record {spot.position} of {self._index.shard(spot.slot).name}"
        return tag(
            "figure",
            figures.picture(thumbnail, key, self._box_colour, subject),
            tag("figcaption", tag("bdi", key), tag("span", " · ".join(facts))),
            title=f"{place}, label {thumbnail.label}" if thumbnail.label else place,
        )

    def _examples(self) -> Iterator[Content]:
        census, sample = self._census, self._sample
        groups: list[Markup] = []
        drawn = set()
        for name, spots in census.earliest.items():
            if len(groups) < self._most and (spots := [spot for spot in spots if sample.thumbnail(spot)]):
                spots = spots[: max(1, self._most // len(census.earliest))]
                drawn.update(spots)
                heading = tag("h3", swatch(self._colour(name), self._title(name)), tag("span", census.total(name)))
                groups.append(tag("div.group", heading, tag("div.gallery", (self._figure(s, name) for s in spots))))
        if not groups:
            yield tag("p.note", "None of the records that were read holds an image that can be drawn.")
            return
        words = f"A sample: {len(drawn):,} of {counted(self._index.records, 'record')}, "
        words += "from the start of the shards, decoded as they are stored."
        if left_out := len(census.earliest) - len(groups):
            words += f" To keep the page small and quick, {counted(left_out, 'class')} went without."
        has_boxes = any(thumbnail.boxes for thumbnail in sample.thumbnails.values())
        switch = tag("label", tag("input", type="checkbox", id="boxes", checked=""), " boxes") if has_boxes else None
        yield tag("div.top", tag("p.note", words), switch)
        widest = max(map(len, census.earliest.values()))
        yield tag(
            "div.groups" + ".long" * (len(groups) > _MOST_GROUPS_UNROLLED),
            groups,
            style=f"--across:{6 if widest > 3 else widest}",
        )

    def _classes(self) -> Iterator[Content]:
        census = self._census
        totals = {name: census.total(name) for name in (*census.colours, *[NO_CLASS] * (NO_CLASS in census.earliest))}
        if not self._labels:
            return
        words = "Images in each split, counted in full." + " One counts for each class in it." * bool(census.boxes)
        ranked, half = sorted(totals, key=totals.__getitem__), max(1, self._most // 2)
        listed = {*ranked[:half], *ranked[-half:]}
        if len(listed) < len(totals):
            words += f" Of {len(totals):,} classes, the {half:,} largest and the {half:,} smallest are listed."
        yield tag("p.note", words)
        columns: list[tuple[Content, str]] = [("id", "number"), ("class", "name"), ("", "wide")]
        columns += [(swatch(f"s{at}", split), "number") for at, split in enumerate(self._splits)]
        columns += [("images", "number")] + [("boxes", "number")] * bool(census.boxes)

        def row(name: str) -> list[Content]:
            counts = [census.images[split][name] for split in self._splits]
            shares = bar(((f"s{at}", n) for at, n in enumerate(counts)), totals[name] / max(1, totals[ranked[-1]]))
            id = str(self._labels[name].id) if name in self._labels else ""
            numbers = [count or tag("span.zero", 0) for count in counts]
            boxes = [census.boxes[name]] * bool(census.boxes)
            return [id, tag("bdi", self._title(name)), shares, *numbers, tag("b", totals[name]), *boxes]

        yield table(columns, (row(name) for name in totals if name in listed))

    def _sizes(self) -> Iterator[Content]:
        sample = self._sample
        if not sample.sizes:
            return
        words = "As stored, measured in every record."
        if sample.measured < self._index.records:
            words = f"A sample: the first records of {counted(sample.shards_measured, 'shard')}, {sample.measured:,} "
            words += f"of {self._index.records:,}. The smallest and the largest images may lie outside it."
            words += " The shards are not shuffled, so it is no random one." * (not self._index.settings.shuffle)
        yield tag("p.note", words)
        sizes = list(sample.sizes.elements())
        sides = {"width": [width for width, _ in sizes], "height": [height for _, height in sizes]}
        spread = table(
            [("pixels", "name"), ("least", "number"), ("median", "number"), ("most", "number")],
            ([name, min(each), statistics.median_low(each), max(each)] for name, each in sides.items()),
        )
        common = sample.sizes.most_common(5)
        commonest = table(
            [(f"commonest of {counted(len(sample.sizes), 'size')}", "name"), ("", "wide"), ("images", "number")],
            ([f"{w}\N{MULTIPLICATION SIGN}{h}", bar([("s0", 1)], n / common[0][1]), n] for (w, h), n in common),
        )
        yield tag("div.pair", tag("div.card", figures.size_chart(sample.sizes)), tag("div", spread, commonest))

    def _shards(self) -> Iterator[Content]:
        census = self._census
        words = "Each bar is as long as its shard's bytes, and coloured by the main classes of all its records."
        yield tag("p.note", words + " A colour stands for a run of ids." * (len(census.colours) > MOST_COLOURS))
        runs = [(colour, list(names)) for colour, names in groupby(census.colours, key=census.colours.__getitem__)]
        keys = [swatch(f"c{colour}", " … ".join(dict.fromkeys((run[0], run[-1])))) for colour, run in runs]
        keys += [swatch(self._colour(NO_CLASS), self._title(NO_CLASS))] * (NO_CLASS in census.earliest)
        yield tag("div.keys", keys)
        largest = max((shard.bytes for _, shard in self._index.shards()), default=0) or 1
        for split in self._splits:
            shards = self._index.splits[split].shards
            mixed = [(shard, census.mixes.get(Slot(split, at), Counter())) for at, shard in enumerate(shards)]
            words = counted(len(shards), "shard")
            if len(shards) > _MOST_SHARD_ROWS:
                step = -(-len(shards) // _MOST_SHARD_COLUMNS)
                sizes = _span([shard.bytes for shard in shards], human_size)
                counts = _span([shard.records for shard in shards], "{:,}".format)
                words += f" of {sizes} and {counts} records" + f"; one in {step} is drawn" * (step > 1)
                figure = tag("div.card", figures.shard_chart(mixed[::step]))
            else:
                bars = (bar(((f"c{c}", n) for c, n in sorted(mix.items())), s.bytes / largest) for s, mix in mixed)
                rows = ((s.name, mix, s.records, human_size(s.bytes)) for s, mix in zip(shards, bars, strict=True))
                figure = table([("shard", "name"), ("", "wide"), ("records", "number"), ("size", "number")], rows)
            yield tag("h3", tag("bdi", split), tag("span", words)), figure

    def _duplicates(self) -> Iterator[Content]:
        conflicts, plain = self._census.conflicts, self._census.plain_copies
        listed = conflicts[: min(self._most, MOST_CONFLICTS)]
        words = f"{counted(len(conflicts), 'image') if conflicts else 'No image'} in several splits or under several "
        words += f"labels; the first {len(listed)} are shown. " if len(listed) < len(conflicts) else "labels. "
        words += f"{counted(plain, 'repeat')} within one split and label. " * bool(plain)
        yield tag("p.note", words + "All records are compared, by their files' bytes: a re-saved copy is not found.")
        yield tag("div.conflicts", map(self._conflict, listed))

    def _conflict(self, copies: Copies) -> Markup:
        causes = [f"in {len(copies.splits)} splits"] * (len(copies.splits) > 1)
        causes += [f"under {len(copies.labellings)} labels"] * (len(copies.labellings) > 1)
        paths = [
            tag("li", tag("bdi", self._index.describe(spot.source, spot.key)), tag("span", " · ".join((split, *names))))
            for (split, names), spot in copies.named.items()
        ]
        paths += [tag("li", f"and {copies.count - len(paths):,} more")] * (copies.count > len(paths))
        thumbnail = self._sample.thumbnail(min(copies.named.values()))
        image = figures.picture(thumbnail, "the repeated image", self._box_colour) if thumbnail else None
        return tag("div.card", image, tag("div", tag("b", " and ".join(causes)), tag("ul", paths)))

    def _skipped_inputs(self) -> Iterator[Content]:
        listed = self._skipped[: self._most // 2]
        if not self._skipped:
            yield tag("p.note", "No input was left out as bad.")
            return
        words = f"{counted(len(self._skipped), 'bad input')} left out of the shards"
        yield tag(
            "p.note",
            words
            + (
                f"; index/skipped.jsonl has all, and here are the first {len(listed):,}."
                if len(listed) < len(self._skipped)
                else "."
            ),
        )
        rows = ([tag("bdi", self._index.describe(row.source, row.key)), row.reason] for row in listed)
        yield table([("input", "name"), ("reason", "")], rows)

    def _features(self) -> Iterator[Content]:
        def summary(values: list[bytes | float]) -> str:
            if values and isinstance(values[0], bytes) and (len(values[0]) > 200 or b"\0" in values[0]):
                return f"({human_size(len(values[0]))})"
            return ", ".join(map(as_text, values[:4])) + f", … ({len(values):,} values)" * (len(values) > 4)

        if features := sorted(self._sample.first.items())[:200]:
            yield tag("p.note", "The keys of the first record, for your parser.")
            rows = ([tag("code", key), kind or "", summary(values)] for key, (kind, values) in features)
            yield table([("key", "name"), ("type", "name"), ("value", "")], rows)


def _span(values: list[int], in_words: Callable[[int], str]) -> str:
    return " to ".join(dict.fromkeys((in_words(min(values)), in_words(max(values)))))
