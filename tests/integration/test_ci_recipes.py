import os
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml
from support import BIN, HANG, PROJECT, Repo
from support.reports import thumbnails

WORKFLOW = PROJECT / "docs/ci/verify.yml"
HOOKS = PROJECT / "docs/ci/pre-commit-config.yaml"


def run(repo, *command, **variables):
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | variables
    return subprocess.run(command, cwd=repo.root, env=environment, capture_output=True, text=True, timeout=HANG)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_the_workflow_passes_actionlint(repo):
    done = run(repo, "actionlint", WORKFLOW)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_workflow_on_a_shallow_clone_of_a_pull_request(built, tmp_path):
    built.commit()
    built.git("switch", "-c", "owls")
    built.fill(["owl"], [20, 21])
    built.build()
    built.commit()
    built.git("switch", "main")
    built.git("merge", "--no-ff", "owls")
    checkout, *_, verify, summarise, draw, attach, _ = yaml.safe_load(WORKFLOW.read_text())["jobs"]["verify"]["steps"]
    built.git("clone", "--depth", checkout["with"]["fetch-depth"], built.root.as_uri(), tmp_path / "runner")
    runner, summary = Repo(tmp_path / "runner"), tmp_path / "summary.md"

    assert not runner.shards()
    for step in (verify, summarise, draw):
        done = run(runner, "bash", "-ec", step["run"], GITHUB_STEP_SUMMARY=str(summary), RUNNER_TEMP=str(tmp_path))
        assert done.returncode == 0, done.stdout + done.stderr
    assert "2 added since `HEAD^`; 60 -> 62 records" in summary.read_text()
    page = Path(attach["with"]["path"].replace("${{ runner.temp }}", str(tmp_path)), "d.html").read_text()
    assert sorted(thumbnails(page)) == ["owl/20.jpg", "owl/21.jpg"]

    runner.fill(["cat"], [99])
    done = run(runner, "bash", "-ec", verify["run"])
    assert done.returncode == 1
    assert "added: cat/99.jpg" in done.stdout
    assert "Run `doit build:d`, then commit datasets/d/records" in done.stdout


def test_the_hooks_command_finds_a_stale_index(built):
    command = shlex.split(yaml.safe_load(HOOKS.read_text())["repos"][0]["hooks"][0]["entry"])
    assert run(built, *command).returncode == 0
    (built.images / "cat/0.jpg").unlink()
    assert run(built, *command).returncode == 1


@pytest.mark.skipif(not shutil.which("pre-commit"), reason="pre-commit is not installed")
def test_the_hook_stops_a_commit_until_the_index_is_built_and_staged(built, tmp_path, monkeypatch):
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "cache"))
    shutil.copy(HOOKS, built.root / ".pre-commit-config.yaml")
    built.commit()
    assert run(built, "pre-commit", "install").returncode == 0
    built.git("rm", built.images / "cat/0.jpg")
    assert "removed: cat/0.jpg" in run(built, "git", "commit", "-m", "one less").stderr
    built.build()
    assert run(built, "git", "commit", "-m", "one less").returncode == 1
    built.git("add", built.out)
    done = run(built, "git", "commit", "-m", "one less")
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_light_install_differs_only_in_tensorflow():
    full, light = (tomllib.loads((PROJECT / folder / "pyproject.toml").read_text()) for folder in (".", "light"))
    project = full["project"]
    project["dependencies"] = [each for each in project["dependencies"] if not each.startswith("tensorflow")]
    del project["readme"], project["optional-dependencies"]["dev"]
    assert (light["project"], light["tool"]["setuptools"]) == (project, full["tool"]["setuptools"])
