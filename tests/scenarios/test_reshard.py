import shutil

import pytest
from support import FOLDERS, records


@pytest.fixture
def drifted(repo):
    """All the dogs came after all the cats."""
    repo.fill(["cat"], range(60))
    repo.configure(FOLDERS + "[shards]\nrecords = 30\n")
    repo.build()
    repo.fill(["dog"], range(60))
    repo.build()
    return repo


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_reshard_needs_no_images_and_equals_a_first_build(drifted, compression):
    drifted.reconfigure("records = 30", f'count = 3\ncompression = "{compression}"')
    fingerprint = drifted.index()["fingerprint"]
    away = drifted.images.rename(drifted.dataset / "away")
    drifted.ok("reshard")
    drifted.ok("verify", "--no-sources")
    resharded = drifted.digests(), drifted.index()
    assert (len(drifted.shards()), drifted.index()["fingerprint"]) == (3, fingerprint)
    away.rename(drifted.images)
    assert drifted.build() == []
    shutil.rmtree(drifted.out)
    drifted.build()
    assert (drifted.digests(), drifted.index()) == resharded


def test_reshard_keeps_splits_and_ids_and_is_done_once(built):
    built.fill(["ant"], range(10))
    built.build()
    before = built.splits(), built.by_key()
    built.doit("reshard:d")
    assert (built.splits(), built.by_key(), built.labels()["ant"]) == (*before, 3)
    identities = built.identities()
    built.ok("reshard")
    assert built.identities() == identities


@pytest.mark.parametrize(("sizing", "shards"), [("count = { train = 5, test = 1 }", 6), ("records = 100", 2)])
def test_new_sizing_reshards_by_copying_and_leaves_no_strays(built, settled, opened, sizing, shards):
    built.build()
    before = built.splits(), built.by_key()
    built.reconfigure("records = 8", sizing)
    opened.clear()
    built.build()
    assert not [path for path in opened if path.endswith(".jpg")]
    assert (built.splits(), built.by_key(), len(built.shards())) == (*before, shards)
    assert sorted(built.out.glob("t*")) == built.shards()


def test_reshard_without_a_shard_changes_nothing(built):
    built.reconfigure("records = 8", "count = 2")
    built.shards()[0].unlink()
    before = built.digests(), built.index()
    assert "missing or damaged" in built.fails("reshard")
    assert (built.digests(), built.index()) == before


def test_a_lopsided_class_mix_is_advised_on_until_it_is_mended(drifted):
    assert "reshard:d" in drifted.said
    assert "100%" in drifted.status()["advice"][0]
    drifted.ok("reshard")
    assert drifted.status()["advice"] == []


@pytest.mark.parametrize(("sizing", "words"), [("records = 6", "would do"), ("count = 10", "has shards of")])
def test_uneven_sizes_are_advised_on(repo, sizing, words):
    repo.fill(["cat"], range(80))
    repo.configure(f"{FOLDERS}[shards]\n{sizing}\n")
    repo.build()
    for shard in repo.shards()[1:]:
        for record in records(shard)[1:]:
            (repo.images / record["filename"][0].decode()).unlink()
    repo.build()
    assert words in repo.said
    assert "reshard:d" not in repo.ok("reshard")


@pytest.mark.parametrize("sizing", ["records = 1", "records = 7", "count = 40", "size = 900", 'size = "3kB"'])
def test_a_first_build_gets_no_advice(repo, sizing):
    repo.fill(["cat"], range(25))
    repo.fill(["dog", "owl"], range(4))
    repo.configure(f"{FOLDERS}[shards]\n{sizing}\n")
    repo.build()
    assert "reshard" not in repo.said
