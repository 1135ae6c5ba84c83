"""`verify --remote` compares the remote with the index."""


def test_verify_lists_every_difference(pushed, far):
    (far / "train-00001-of-00006").unlink()
    (far / "labels.txt").write_text("0:other\n")
    (far / "train-00000-of-00001").write_text("stray")
    said = pushed.fails("verify", "--remote")
    assert "3 differences" in said
    for words in ("train-00001-of-00006 is missing", "labels.txt differs", "train-00000-of-00001 looks like a shard"):
        assert words in said
