"""Builds whose inputs go through the temporary file, as those of a large dataset do."""

import shutil

from support import FOLDERS, Repo


def test_the_shards_are_the_same_as_from_memory(repo, tmp_path, monkeypatch):
    def history(repo):
        repo.fill(["cat", "dog"], range(20))
        repo.configure(FOLDERS + "[splits]\ntrain = 0.8\ntest = 0.2\n[shards]\nrecords = 8\n")
        repo.build()
        repo.fill(["cat", "owl"], range(18, 30))
        repo.build()
        shutil.rmtree(repo.out / ".tfbuild")
        next(repo.out.glob("test-00000-*")).unlink()
        repo.build()
        repo.ok("verify")
        return {path.name: path.read_bytes() for path in repo.out.glob("[!.]*") if path.is_file()}

    expected = history(repo)
    monkeypatch.setattr("tfbuild.scan.spool.MOST_IN_MEMORY", 0)
    assert history(Repo(tmp_path / "other")) == expected
