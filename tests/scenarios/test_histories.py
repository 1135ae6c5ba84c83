"""Any history, of any source, ends in exactly the right records, with stable splits and ids, and little rewritten."""

import contextlib
import itertools
import json
import math
import os
import re
import shutil
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from support import Repo, decode, picture, records
from support.containers import FORMATS
from support.history_sources import CLASSES, DATASETS, WORD, Item, TableOfIds, Upstream
from support.scenes import EDITS, scene

CHOICES = st.integers(0, 10**6)
NAMES = st.builds("g{}_{}".format, st.integers(0, 9), st.integers(0, 3))
LABELS = st.integers(0, len(CLASSES) - 1)
ADDITIONS = st.lists(st.tuples(CHOICES, NAMES, LABELS), min_size=1, max_size=5)
SETTINGS = {
    "sizing": ["records = 3", "records = 5", "count = 3", "count = 1", 'size = "3kB"'],
    "seed": [0, 1],
    "shuffle": ["true", "true", "false"],
    "packing": ["own", "other"],  # the other is GZIP in a history of TFRecord, and else the next container
    "ratio": [0.75, 0.5],
    "group": ["", "group = '(g\\d)_'", "group = '(g\\d)_'"],
    "similar": ["false", "true", "true"],
    "frozen": [[], [], ["test"]],
    "first_id": [None, 2],
    "dog": ["dog", "hound", "wolf"],
}
BROKEN = picture("broken")[:-50]
USERS_FILES = {"notes.txt": b"ours", "old-script.tfrecord": b"the only copy", "index/README.md": b"see the docs"}
NOT_IN_GIT = shutil.ignore_patterns(".git", ".tfbuild", "*-of-*")
# The sizes at which short cuts start, lowered so that a small history takes them. The twin's build keeps the real ones.
SHORT_CUTS = {
    "parsing.runs.ITEMS_PER_RUN": 3,
    "write.first_pass.LEAST_BYTES": 0,
    "write.first_pass.LEAST_MEAN_BYTES": 0,
    "write.first_pass.SECONDS_BETWEEN_SAVES": 0,
    "scan.runs.FILES_FOR_HELPERS": 24,
    "scan.found_table._SMALL_CONTENT": 60,
    "store._PIECE": 1000,
    "model.batches.BATCH": 4,
    "plan.assignment._READS_PER_SEARCH": 1,
    "executors.base._BATCH_ITEMS": 2,
}


@contextlib.contextmanager
def short_cuts():
    with pytest.MonkeyPatch.context() as monkeypatch:
        for name, value in SHORT_CUTS.items():
            monkeypatch.setattr(f"tfbuild.{name}", value)
        yield


class Record(NamedTuple):
    item: Item
    split: str
    id: int
    source_id: list | None


class Built(NamedTuple):
    """What an index stands for."""

    records: dict  # by source and name
    settings: dict
    ids: dict  # by position in CLASSES, of every class so far
    splits: dict  # by image, of every image so far
    frozen: set  # the images that the frozen split may hold


def group_of(name):
    return match[1] if (match := re.match(r"(g\d)_", name)) else None


class History(RuleBasedStateMachine):
    def __init__(self, kind, format):
        super().__init__()
        self.own_format = format
        self.folder = Path(tempfile.mkdtemp())
        self.repo = Repo(self.folder / "repo")
        self.kind, self.sources = kind, {source.title: source for source in DATASETS[kind]}
        self.own = [title for title, source in self.sources.items() if not isinstance(source, Upstream)]
        self.items, self.pictures, self.snapshots, self.damaged = {}, [], [], []
        self.classes = {}
        self.pictures_made, self.scenes, self.shards_in_doubt = 0, {}, math.inf

    def teardown(self):
        shutil.rmtree(self.folder)

    # The model

    @property
    def format(self):
        is_own = self.settings["packing"] == "own" or self.own_format == "tfrecord"
        return self.own_format if is_own else [*FORMATS, "tfrecord"][[*FORMATS].index(self.own_format) + 1]

    def new_picture(self):
        self.pictures_made += 1
        self.scenes[image := scene(self.pictures_made)] = self.pictures_made
        return image

    def scene_of(self, image):
        """What an image has in common with its near-duplicates, if those count."""
        counts = self.settings["similar"] == "true" and self.sources["a"].has_pictures
        return self.scenes.get(image, image) if counts else image

    def put_new(self, additions, avoiding=()):
        for choice, name, label in additions:
            title = sorted(self.sources)[choice % len(self.sources)]
            place = title, name if title in self.own else name.replace("g", "u")  # a given split follows no group
            if place not in avoiding:
                self.items[place] = Item(self.new_picture(), label)
                self.pictures += [self.items[place].image] if title in self.own else []

    def some_place(self, choice, among=None):
        places = sorted(place for place in among or self.items if place[1] != "anchor")
        return places[choice % len(places)] if places else None

    def set(self, name, choice):
        source = self.sources["a"]
        if (name != "first_id" or self.kind in ("folders", "table", "voc")) and (name != "dog" or source.named):
            self.settings[name] = SETTINGS[name][choice % len(SETTINGS[name])]

    # What people do

    @initialize(additions=st.lists(ADDITIONS, min_size=2, max_size=5), choices=st.tuples(*[CHOICES] * len(SETTINGS)))
    def start(self, additions, choices):
        self.settings = {name: each[0] for name, each in SETTINGS.items()}
        for name, choice in zip(SETTINGS, choices, strict=True):
            self.set(name, choice)
        if self.format != self.own_format:
            self.settings["packing"] = "own"
        self.built = Built({}, dict(self.settings), {}, {}, set())
        self.items = {(title, "anchor"): Item(picture(title), 1) for title in self.sources}
        for name, data in USERS_FILES.items():
            self.repo.write(f"records/{name}", data)
        # Without a class 0, a label file would rightly take the numbers of the table for its ids.
        self.put_new([(0, "g0_0", 0)] if "label file" in self.kind else [])
        self.put_new((each for batch in additions for each in batch), avoiding=set(self.items))
        self.build()

    @rule(additions=ADDITIONS, build=st.booleans())
    def add_or_overwrite(self, additions, build):
        self.put_new(additions)
        self.maybe_build(build)

    @rule(source=CHOICES, name=NAMES, label=LABELS, choice=CHOICES, build=st.booleans())
    def copy_or_bring_back(self, source, name, label, choice, build):
        image = [*self.pictures, BROKEN][choice % (len(self.pictures) + 1)]
        self.items[self.own[source % len(self.own)], name] = Item(image, label)
        self.maybe_build(build)

    @rule(choice=CHOICES, names=st.lists(NAMES, min_size=1, max_size=3), edit=st.sampled_from(sorted(EDITS)[1:]))
    def add_near_duplicates(self, choice, names, edit):
        for number, name in enumerate(names, choice):
            if place := self.some_place(number, [at for at, item in self.items.items() if item.image in self.scenes]):
                item = self.items[place]
                self.scenes[image := scene(self.scenes[item.image], edit)] = self.scenes[item.image]
                self.items[self.own[0], name] = item._replace(image=image)
        self.build()

    @rule(choice=CHOICES, name=st.none() | NAMES, label=st.none() | LABELS, build=st.booleans())
    def move_relabel_or_remove(self, choice, name, label, build):
        if place := self.some_place(choice):
            item = self.items.pop(place)
            if name or label is not None:
                name = name if name and place[0] in self.own else place[1]
                self.items[place[0], name] = Item(item.image, item.label if label is None else label)
        self.maybe_build(build)

    @rule(label=LABELS, build=st.booleans())
    def remove_a_class(self, label, build):
        self.items = {at: item for at, item in self.items.items() if item.label != label or at[1] == "anchor"}
        self.maybe_build(build)

    @rule(choice=CHOICES, word=st.booleans())
    def spoil_an_example_for_a_while(self, choice, word):
        self.build()
        if (place := self.some_place(choice, self.built.records)) and (source := self.sources[place[0]]).lists_images:
            item = self.items[place]
            is_word = word and isinstance(source, TableOfIds)
            self.items[place] = item._replace(label=WORD) if is_word else item._replace(image=None)
            self.build()
            self.items[place] = item
            self.build()

    @rule(name=st.sampled_from(sorted(SETTINGS)), choice=CHOICES, build=st.booleans())
    def change_a_setting(self, name, choice, build):
        self.set(name, choice)
        self.maybe_build(build)

    @rule(choice=CHOICES, what=st.sampled_from(["shard", "bit", "cache", "times"]), build=st.booleans())
    def lose(self, choice, what, build):
        shards = self.repo.shards()
        if what == "cache":
            (self.repo.out / ".tfbuild/store.sqlite").unlink(missing_ok=True)
        elif what == "times":
            for path in (*(path for title in self.own for path in (self.repo.dataset / title).rglob("*")), *shards):
                path.touch()
        elif shards:
            shard = shards[choice % len(shards)]
            shard.unlink() if what == "shard" else shard.write_bytes(shard.read_bytes() + b"!")
            self.damaged.append(shard)
            self.shards_in_doubt += 1
        self.maybe_build(build)

    @rule(choice=CHOICES, name=st.sampled_from(["paper-00000-of-00001", "train-00000-of-00077", "test.backup"]))
    def keep_a_copy_of_a_shard(self, choice, name):
        self.build()
        shards = [shard for shard in self.repo.shards() if shard.stat().st_size > 100]
        copy = Path(shutil.copy(shards[choice % len(shards)], self.repo.out / (name + FORMATS[self.format])))
        data, ran = copy.read_bytes(), self.repo.tfbuild("build")
        assert copy.read_bytes() == data
        assert name in ran.text or (name == "test.backup" and "test" not in self.repo.index()["splits"])
        copy.unlink()

    @rule(choice=CHOICES, with_sources=st.booleans())
    def swap_the_index(self, choice, with_sources):
        """As `git checkout` does."""
        for shard in self.damaged:  # under another index it could be a user's file, so the build would ask for this
            shard.unlink(missing_ok=True)
        folder, items, self.built, digests = self.snapshots[choice % len(self.snapshots)]
        for records_folder in self.repo.root.glob("datasets/*/records"):
            for path in (*records_folder.glob("index/*.jsonl"), *records_folder.glob("*.json")):
                path.unlink()
            shutil.copytree(folder / records_folder.parent.name, records_folder, dirs_exist_ok=True)
        if with_sources:
            self.items, self.settings = dict(items), dict(self.built.settings)
        self.shards_in_doubt = math.inf
        self.build()
        assert not with_sources or self.repo.digests() == digests

    @rule(additions=st.tuples(ADDITIONS, ADDITIONS), removals=st.tuples(CHOICES, CHOICES), rebase=st.booleans())
    def join_two_branches(self, additions, removals, rebase):
        repo = self.repo
        self.build()
        repo.commit()
        items, base, sides, touched, joined = dict(self.items), self.built, [], set(), dict(self.items)
        repo.git("branch", "-f", "topic")
        for branch, added, removal in zip(("topic", "main"), additions, removals, strict=True):
            repo.git("checkout", branch)
            self.items, self.built, self.shards_in_doubt = dict(items), base, math.inf
            self.put_new(added, avoiding=touched)
            if (place := self.some_place(removal)) and place not in touched:
                del self.items[place]
            self.build()
            repo.commit()
            sides.append(self.built)
            for place in items.keys() | self.items.keys():
                if items.get(place) != self.items.get(place):
                    touched.add(place)
                    joined[place] = self.items.get(place)
        repo.git("rebase" if rebase else "merge", "topic", check=False)
        self.items = {place: item for place, item in joined.items() if item}
        self.write_sources()
        repo.ok("resolve")
        self.built, self.shards_in_doubt = self.joined(base, *sides), math.inf
        self.build()
        repo.git("add", "-A")
        repo.git("rebase", "--continue", check=False) if rebase else None
        repo.commit()
        assert repo.git("branch", "--show-current") == "main\n"

    def joined(self, base, *sides):
        """What must hold after a merge: all that one side says, where the other does not contradict it."""
        groups = defaultdict(set)
        for side in sides if base.settings["group"] else ():
            for (_, name), record in side.records.items():
                groups[group_of(name)].add(record.split)
        disputed = {group for group, splits in groups.items() if group and len(splits) > 1}
        ids = [side.ids.items() - base.ids.items() for side in sides]
        agreed = dict(base.ids.items() | ids[0] | ids[1]) if not all(ids) or ids[0] == ids[1] else base.ids
        both = [(place, record) for side in sides for place, record in side.records.items()]
        owners = defaultdict(set)
        for place, record in both:
            owners[str(record.source_id)].add(place)
        kept = {
            place: record
            for place, record in both
            if record == base.records.get(place) == sides[0].records.get(place) == sides[1].records.get(place)
            or (
                self.items.get(place) == record.item
                and group_of(place[1]) not in disputed
                and record.item.label in agreed
                and (record.source_id is None or len(owners[str(record.source_id)]) == 1)
            )
        }
        splits = {record.item.image: record.split for record in kept.values()}
        return Built(kept, base.settings, agreed, splits, sides[0].frozen | sides[1].frozen)

    # Building, and what must hold after it

    def write_sources(self):
        wanted, now = {}, self.settings
        for title, source in self.sources.items():
            items = {name: item for (owner, name), item in sorted(self.items.items()) if owner == title}
            wanted |= {Path(os.path.normpath(self.repo.dataset / p)): d for p, d in source.files(items).items()}
            for path in self.repo.root.glob(f"datasets/*/{title}/**/*"):
                if path.is_file() and path not in wanted:
                    path.unlink()
        for path, content in wanted.items():
            data = content if isinstance(content, bytes) else content.encode()
            if not path.exists() or path.read_bytes() != data:
                self.repo.write(path, data)
        labels = [self.sources["a"].labels]
        labels += [f"first_id = {now['first_id']}"] if now["first_id"] else []
        labels += [f'rename = {{ dog = "{now["dog"]}" }}'] if now["dog"] != "dog" else []
        self.repo.configure(
            max(source.layout for source in self.sources.values())
            + f'on_error = "skip"\nseed = {now["seed"]}\n{"".join(each.table() for each in self.sources.values())}'
            + "\n".join(["[labels]", *labels, "[splits]", now["group"], f"frozen = {json.dumps(now['frozen'])}\n"])
            + f"similar = {now['similar']}\ntrain = {now['ratio']}\ntest = {1 - now['ratio']}\n"
            + f'[shards]\n{now["sizing"]}\nshuffle = {now["shuffle"]}\nformat = "{self.format}"\n'
            + ('compression = "gzip"\n' if (self.own_format, now["packing"]) == ("tfrecord", "other") else "")
        )

    def maybe_build(self, build):
        if build:
            self.build()

    def build_twin(self):
        """With neither caches nor shards, a twin takes no short cut. Returns it, and the flags that it asked for."""
        flags = []
        while True:
            self.write_sources()
            shutil.rmtree(self.folder / "twin", ignore_errors=True)
            twin = Repo(shutil.copytree(self.repo.root, self.folder / "twin", ignore=NOT_IN_GIT))
            if not (ran := twin.tfbuild("build", *flags)).status:
                return twin, flags
            with short_cuts():
                assert self.repo.fails("build", *flags).partition("error:")[2] == ran.text.partition("error:")[2]
            if "matches no key" in ran.text or "exclude =" in ran.text:
                assert self.settings["group"]
                self.settings["group"] = ""
            else:
                flag = re.search(r"--regroup|--change-frozen", ran.text)[0]
                assert flag not in flags and self.settings["group" if flag == "--regroup" else "frozen"]
                flags.append(flag)

    def build(self):
        repo, (twin, flags) = self.repo, self.build_twin()
        with short_cuts():
            if "up" in self.sources:
                repo.ok("build", "up")
            status = repo.status()
            foretold, is_a_guess = status["stale_shards"], any("is a guess" in each for each in status["other_work"])
            written = repo.build(*flags)
        assert (repo.digests(), repo.index()) == (twin.digests(), twin.index())
        # If a shard comes out with the bytes that it had, the old file stays.
        if "--regroup" not in flags and not is_a_guess:
            assert set(written) <= set(foretold)
            assert not foretold or f"wrote {len(foretold)} of" in repo.said
        assert {name: (repo.out / name).read_bytes() for name in USERS_FILES} == USERS_FILES
        self.check(written, flags)
        repo.ok("verify")
        assert repo.status()["up_to_date"]
        snapshot = self.folder / str(len(self.snapshots))
        for folder in repo.root.glob("datasets/*/records"):
            shutil.copytree(folder, snapshot / folder.parent.name, ignore=NOT_IN_GIT)
        self.snapshots.append((snapshot, dict(self.items), self.built, repo.digests()))
        self.shards_in_doubt, self.damaged = 0, []

    def read_records(self):
        """By source and name. The member lists say whose each record is."""
        repo, found = self.repo, {}
        good = {at: item for at, item in self.items.items() if item.image not in (None, BROKEN) and item.label != WORD}
        places = {(at[0], self.sources[at[0]].key(at[1], item)): at for at, item in good.items()}
        listed = []
        for split, entry in repo.index()["splits"].items():
            for position, shard in enumerate(entry["shards"]):
                listed.append(shard["name"])
                rows = (repo.out / f"index/{split}-{position:05d}.jsonl").read_text().splitlines()[1:]
                for row, record in zip(rows, records(repo.out / shard["name"]), strict=True):
                    place = places.pop(tuple(json.loads(row)[:2]))
                    assert self.sources[place[0]].holds(record, good[place])
                    masks = [decode(mask)[0, 0, 0] for mask in record.get("segmentation/class/encoded", ())]
                    (id,) = masks or record.get("object/class/label") or record.get("label") or record["class/label"]
                    found[place] = Record(good[place], split, id, record.get("source_id"))
        assert sorted(listed) == [path.name for path in repo.shards()]
        skipped = repo.out / "index/skipped.jsonl"
        rows = map(json.loads, skipped.read_text().splitlines()[1:] if skipped.exists() else [])
        codes = {(source, key): code for source, key, _, code in rows if code in ("frozen-split", "look-alike")}
        assert places.keys() == codes.keys()
        assert self.settings["frozen"] or "frozen-split" not in codes.values()
        return found

    def check(self, written, flags):
        old, now, found = self.built, self.settings, self.read_records()
        ids = self.check_ids(found)
        untouched = [at for at, record in found.items() if at in old.records and old.records[at].item == record.item]
        same_shares = now["ratio"] == old.settings["ratio"] and "--regroup" not in flags
        for place in untouched:
            assert found[place].source_id == old.records[place].source_id, f"the source_id of {place} drifted"
            assert found[place].split == old.records[place].split or not same_shares, f"the split of {place} drifted"
        source_ids = [record.source_id[0] for record in found.values() if record.source_id]
        assert len(set(source_ids)) == len(source_ids)

        splits = self.check_images(found, same_shares)
        self.built = Built(found, dict(now), ids, splits, self.check_frozen(found, flags))
        classes_before, self.classes = self.classes, self.repo.labels()
        if self.format == "parquet" and self.classes != classes_before:  # every shard lists them
            self.shards_in_doubt = math.inf
        self.check_groups(found)
        if now == old.settings and now["shuffle"] == "true":
            # An example whose key or split changes leaves one shard, and may enter another.
            changed = sum(
                (at in old.records) + (at in found)
                for at in found.keys() | old.records.keys()
                if found.get(at) != old.records.get(at)
            )
            new_splits = {each.split for each in found.values()} - {each.split for each in old.records.values()}
            assert len(written) <= changed + self.shards_in_doubt + 3 * len(new_splits)

    def check_ids(self, found):
        old, now = self.built, self.settings
        default = int(self.kind == "voc")
        shift = (now["first_id"] or default) - (old.settings["first_id"] or default)
        ids = {label: id + shift for label, id in old.ids.items()}
        for place, record in found.items():
            assert ids.setdefault(record.item.label, record.id) == record.id, f"the class id of {place} drifted"
        assert len(set(ids.values())) == len(ids)
        listed = self.repo.labels()
        for label in {record.item.label for record in found.values()}:
            if self.sources["a"].named or "label file" in self.kind:
                assert listed[CLASSES[label].replace("dog", now["dog"])] == ids[label]
        return ids

    def check_images(self, found, same_shares):
        """An image has one split, and keeps it, unless its group or a frozen split decides otherwise."""
        old, present = self.built, {}
        known = dict(old.splits) if same_shares else {}
        before = {record.item.image for record in old.records.values()}
        alike = self.check_near_duplicates(found)
        for (_, name), record in found.items():
            image = record.item.image
            assert present.setdefault(image, record.split) == record.split, f"{name} leaked"
            if self.scene_of(image) in alike:  # it may have followed a near-duplicate, if it was touched
                continue
            if image in before or not (self.settings["group"] or self.settings["frozen"]):
                assert known.get(image, record.split) == record.split, f"{name} drifted"
        return known | present

    def check_near_duplicates(self, found):
        """A new image is in the split of a near-duplicate. Returns the scenes that several images show."""
        by_scene = defaultdict(list)
        for (title, _), record in found.items():
            by_scene[self.scene_of(record.item.image)] += [record] if title in self.own else []
        alike = {scene: each for scene, each in by_scene.items() if len({record.item.image for record in each}) > 1}
        for place, record in found.items():
            image = record.item.image
            if image not in self.built.splits and place not in self.built.records and self.scene_of(image) in alike:
                splits = {each.split for each in alike[self.scene_of(image)] if each.item.image != image}
                assert record.split in splits, f"{place} leaked a near-duplicate"
        return alike.keys()

    def check_frozen(self, found, flags):
        old = self.built
        in_test = {at: record.item.image for at, record in found.items() if record.split == "test"}
        edited = {image for at, image in in_test.items() if at in old.records and old.records[at].split == "test"}
        if self.settings["frozen"] and old.frozen:
            # An edit under another name may take the place of its original.
            vacant = Counter(self.scenes.get(image, image) for image in old.frozen - set(in_test.values()))
            new = Counter(self.scenes.get(image, image) for image in set(in_test.values()) - edited - old.frozen)
            assert new <= vacant, "the frozen split grew"
        if self.settings["frozen"] and "--change-frozen" not in flags:
            had, has = (
                Counter((each.item.image, each.id) for each in records.values() if each.split == "test")
                for records in (old.records, found)
            )
            assert had <= has, "the frozen split changed unasked"
        return old.frozen | set(in_test.values())

    def check_groups(self, found):
        splits = {(group_of(name), record.split) for (_, name), record in found.items() if group_of(name)}
        assert not self.settings["group"] or len(dict(splits)) == len(splits), "a group spans splits"


# The containers take turns among the kinds. `TFBUILD_HISTORIES=500` tries that many new histories in place of the
# seeded ones, shared among all the pairs of a kind and a container.
HISTORIES = int(os.environ.get("TFBUILD_HISTORIES", "0"))
PAIRS = list(itertools.product(DATASETS, FORMATS) if HISTORIES else zip(DATASETS, itertools.cycle(FORMATS)))


@pytest.mark.parametrize(("kind", "format"), PAIRS)
def test_any_history(monkeypatch, kind, format):
    def history():
        # In every other history, the stat cache trusts files at once, as it would after two seconds.
        monkeypatch.setattr("tfbuild.fs.stamps.SETTLING_NS", next(settling))
        return History(kind, format)

    settling = itertools.cycle([0, 2 * 10**9])
    monkeypatch.setattr("tfbuild.fs.disk.sync", lambda descriptor: None)
    more = math.ceil(HISTORIES / len(PAIRS))
    limits = settings(
        max_examples=more or 2,  # the first is always the shortest possible
        stateful_step_count=12,
        derandomize=False,  # which Hypothesis would turn on in CI
        database=None,
        phases=[Phase.generate],  # shrinking takes many minutes
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(history if more else seed(kind)(history), settings=limits)
