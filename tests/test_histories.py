"""Any history of edits ends in exactly the right records, with stable splits and ids, and little rewritten."""

import math
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test
from support import FOLDERS, Repo, picture

CLASSES = st.sampled_from(["cat", "dog", "owl", "ant"])
KEYS = st.builds("{}/g{}_{}.jpg".format, CLASSES, st.integers(0, 9), st.integers(0, 3))
SETTINGS = {
    "sizing": ["records = 3", "records = 5", "count = 3", "count = 1", 'size = "3kB"'],
    "seed": [0, 1],
    "shuffle": ["true", "true", "false"],
    "compression": ["none", "gzip"],
    "ratio": [0.75, 0.5],
    "group": ["", "group = '(g\\d)_'"],
    "first_id": [0, 1],
}
CHOICES = st.integers(0, 10**6)
BROKEN = picture("broken")[:-50]


class History(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.repo = Repo(self.folder / "repo")
        self.files = {}
        self.pictures = []
        self.settings = {name: choices[0] for name, choices in SETTINGS.items()}
        # What the index stands for: the good files, the settings, the ids, and every image's split so far.
        self.built = {}, dict(self.settings), {}, {}
        self.snapshots = []
        self.shards_in_doubt = math.inf

    def teardown(self):
        shutil.rmtree(self.folder)

    def put(self, key, data):
        self.files[key] = data
        self.repo.write(f"images/{key}", data)

    def new_picture(self):
        self.pictures.append(picture(len(self.pictures)))
        return self.pictures[-1]

    def some_key(self, choice):
        return sorted(self.files.keys() - {"cat/anchor.jpg"})[choice % (len(self.files) - 1)]

    @initialize(keys=st.lists(KEYS, min_size=4, max_size=20), choices=st.tuples(*[CHOICES] * len(SETTINGS)))
    def start(self, keys, choices):
        self.put("cat/anchor.jpg", picture("anchor"))
        self.settings = {name: each[at % len(each)] for (name, each), at in zip(SETTINGS.items(), choices, strict=True)}
        self.add(keys, True)

    @rule(keys=st.lists(KEYS, min_size=1, max_size=5), build=st.booleans())
    def add(self, keys, build):
        """Or edit, if the key exists."""
        for key in keys:
            self.put(key, self.new_picture())
        self.maybe_build(build)

    @rule(key=KEYS, choice=CHOICES, build=st.booleans())
    def copy_or_bring_back(self, key, choice, build):
        self.put(key, [*self.pictures, BROKEN][choice % (len(self.pictures) + 1)])
        self.maybe_build(build)

    @precondition(lambda self: len(self.files) > 1)
    @rule(choice=CHOICES, key=st.none() | KEYS, build=st.booleans())
    def move_or_remove(self, choice, key, build):
        data = self.files.pop(old := self.some_key(choice))
        (self.repo.images / old).unlink()
        if key:
            self.put(key, data)
        self.maybe_build(build)

    @rule(name=st.sampled_from(sorted(SETTINGS)), choice=CHOICES, build=st.booleans())
    def change_a_setting(self, name, choice, build):
        self.settings[name] = SETTINGS[name][choice % len(SETTINGS[name])]
        self.maybe_build(build)

    @rule(choice=CHOICES, what=st.sampled_from(["shard", "bit", "cache", "times"]), build=st.booleans())
    def lose(self, choice, what, build):
        shards = self.repo.shards()
        if what == "cache":
            shutil.rmtree(self.repo.out / ".tfbuild/cache", ignore_errors=True)
        elif what == "times":
            for path in (*self.repo.images.glob("*/*"), *shards):
                path.touch()
        elif shards:
            shard = shards[choice % len(shards)]
            shard.unlink() if what == "shard" else shard.write_bytes(shard.read_bytes() + b"!")
            self.shards_in_doubt += 1
        self.maybe_build(build)

    @rule(choice=CHOICES, with_sources=st.booleans())
    def swap_the_index(self, choice, with_sources):
        """As `git checkout` does."""
        folder, files, self.built, digests = self.snapshots[choice % len(self.snapshots)]
        shutil.rmtree(self.repo.out / "index")
        shutil.copytree(folder, self.repo.out, dirs_exist_ok=True)
        if with_sources:
            shutil.rmtree(self.repo.images)
            self.files, self.settings = {}, dict(self.built[1])
            for key, data in files.items():
                self.put(key, data)
        self.shards_in_doubt = math.inf
        self.maybe_build(True)
        assert not with_sources or self.repo.digests() == digests

    def maybe_build(self, build):
        if not build:
            return
        repo, now = self.repo, self.settings
        repo.configure(
            f'on_error = "skip"\nseed = {now["seed"]}\n{FOLDERS}[labels]\nfirst_id = {now["first_id"]}\n'
            f"[splits]\ntrain = {now['ratio']}\ntest = {1 - now['ratio']}\n{now['group']}\n"
            f'[shards]\n{now["sizing"]}\nshuffle = {now["shuffle"]}\ncompression = "{now["compression"]}"\n'
        )
        # With neither caches nor shards, a twin takes no short cut.
        shutil.rmtree(self.folder / "twin", ignore_errors=True)
        ignore = shutil.ignore_patterns(".tfbuild", "*-of-*")
        twin = Repo(shutil.copytree(repo.root, self.folder / "twin", ignore=ignore))
        twin.build()
        foretold = repo.status()["stale_shards"]
        written = repo.build()
        assert (repo.digests(), repo.index()) == (twin.digests(), twin.index())
        assert sorted(written) == sorted(foretold)
        self.check(written)
        repo.ok("verify")
        assert repo.status()["up_to_date"]
        snapshot = shutil.copytree(repo.out, self.folder / str(len(self.snapshots)), ignore=ignore)
        self.snapshots.append((snapshot, dict(self.files), self.built, repo.digests()))
        self.shards_in_doubt = 0

    def check(self, written):
        repo, now = self.repo, self.settings
        good = {key: data for key, data in self.files.items() if data != BROKEN}
        ids, splits = repo.labels(), repo.splits()
        assert {key: (r["encoded"], r["class/label"]) for key, r in repo.by_key().items()} == {
            key: ([data], [ids[key.split("/")[0]]]) for key, data in good.items()
        }
        listed = [shard["name"] for split in repo.index()["splits"].values() for shard in split["shards"]]
        assert sorted(listed) == [path.name for path in repo.shards()]

        old_files, old_settings, old_ids, old_splits = self.built
        shift = now["first_id"] - old_settings["first_id"]
        assert all(ids[name] == id + shift for name, id in old_ids.items())
        known = dict(old_splits) if now["ratio"] == old_settings["ratio"] else {}
        for key, data in good.items():
            assert known.setdefault(data, splits[key]) == splits[key], f"{key} drifted or leaked"

        if now == old_settings and now["shuffle"] == "true":
            changed = {key for key in good.keys() | old_files.keys() if good.get(key) != old_files.get(key)}
            # An edit that makes a copy of an image in the other split moves there.
            moved = [
                key for key in changed if key in good and key in old_files and old_splits[old_files[key]] != splits[key]
            ]
            new_splits = len(set(splits.values()) - {old_splits[data] for data in old_files.values()})
            assert len(written) <= len(changed) + len(moved) + self.shards_in_doubt + 3 * new_splits
        self.built = good, dict(now), ids, known


@pytest.mark.parametrize("cache", ["trusted at once", "too recent to trust"])
def test_any_history(monkeypatch, cache):
    if cache == "trusted at once":
        monkeypatch.setattr("tfbuild.signatures._SETTLING_NS", 0)
    monkeypatch.setattr("tfbuild.store.disk.sync", lambda descriptor: None)
    monkeypatch.setattr("tfbuild.engine.scan._CHUNK_ROWS", 3)
    more = int(os.environ.get("TFBUILD_HISTORIES", "0"))
    limits = settings(
        max_examples=more or 12,
        stateful_step_count=20,
        derandomize=not more,
        database=None,
        phases=list(Phase) if more else [Phase.generate],  # shrinking takes many minutes
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(History, settings=limits)
