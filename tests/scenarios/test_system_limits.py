"""Builds under the operating system's limits: on file size, open files, permissions and the locale."""

import os
import resource
import subprocess

from support import BIN, FOLDERS, SKIP, payloads, picture


def test_a_file_size_limit_is_explained(built, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # Python would keep bytecode that the limit cut short
    before = built.digests()
    built.write("images/cat/large.jpg", picture(1).ljust(200_000, b"\0"))
    ran = built.process("doit", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)))
    assert (ran.status, "ulimit -f" in ran.err, built.digests()) == (1, True, before)
    assert not list(built.out.glob(".tfbuild/staging/unfinished*"))


def test_hundreds_of_shards_need_few_open_files(repo):
    for number in range(600):
        repo.write(f"images/cat/{number}.jpg", picture(0) + b"%d" % number)
    for count in (600, 4):
        repo.configure(FOLDERS + f"[shards]\ncount = {count}\n")
        ran = repo.process("doit", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128)))
        assert ran.status == 0, ran.text
    assert [len(payloads(path)) for path in repo.shards()] == [150] * 4


def test_a_read_only_checkout(built):
    built.fill(["ant"], [0])
    subprocess.run(["chmod", "-R", "a-w", built.root], check=True)
    # Root may write anywhere until it gives that power up.
    prefix = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (os.geteuid() == 0)

    def doit(*arguments):
        return subprocess.run(
            [*prefix, BIN / "doit", *arguments], cwd=built.root, capture_output=True, text=True, check=False
        )

    try:
        assert "1 added: ant/0.jpg" in doit("status").stdout
        assert "added: ant/0.jpg" in doit("verify").stdout
        assert "Permission denied. Check its permissions." in doit().stderr
    finally:
        subprocess.run(["chmod", "-R", "u+w", built.root], check=True)


def test_the_locale_is_named_when_it_is_the_cause(repo):
    repo.fill(["caf\u00e9"], [1])
    repo.configure(SKIP + FOLDERS)
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    ran = repo.process("tfbuild", "build", env=ascii_only)
    assert ran.status == 1 and "locale" in ran.text and "PYTHONUTF8" in ran.text
