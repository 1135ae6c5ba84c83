"""`pull` fetches the shards that the index lists."""

import shutil

from support import mentions
from support.remotes import add_remote, change_image, clone, empty_shard, mirror_of, published, result_of


def test_a_clone_without_images_pulls_only_what_it_lacks(numbered):
    other = clone(numbered, images=False)
    assert len(result_of(other, "pull")["downloaded"]) == 3
    assert published(other.out) == published(numbered.out)
    assert "nothing to download" in other.ok("pull")
    other.shards()[1].write_bytes(b"damaged")
    assert result_of(other, "pull")["downloaded"] == [other.shards()[1].name]
    empty_shard(numbered, 0)
    numbered.ok("push")
    numbered.commit()
    other.git("pull")
    assert result_of(other, "pull")["downloaded"] == []
    assert published(other.out) == published(numbered.out)
    other.ok("verify", "--no-sources")


def test_pull_publishes_nothing_from_a_damaged_remote(pushed, far):
    other = clone(pushed, images=False)
    shard = pushed.shards()[3]
    for path in far.rglob("*"):
        if path.is_file() and path.read_bytes() == shard.read_bytes():
            path.write_bytes(shard.read_bytes()[::-1])
    assert shard.name in other.fails("pull")
    assert other.shards() == []
    assert f"{shard.name} differs" in other.fails("verify", "--remote")
    assert result_of(pushed, "push")["uploaded"] == [shard.name]
    other.ok("pull")
    assert other.digests() == pushed.digests()


def test_pull_says_when_this_version_was_never_pushed(pushed):
    change_image(pushed)
    pushed.build()
    assert mentions(clone(pushed, images=False).fails("pull"), "never pushed", "git pull")


def test_shards_in_an_output_folder_are_pushed_and_pulled(built, far):
    built.configure('output = "../../big"\n' + (built.dataset / "dataset.toml").read_text())
    add_remote(built, far)
    built.ok("push")
    assert mirror_of(far) == published(built.root / "big")
    shutil.rmtree(built.root / "big")
    built.ok("pull")
    assert mirror_of(far) == published(built.root / "big")
