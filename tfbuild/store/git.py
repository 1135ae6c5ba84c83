"""Questions for git. Where there is no git, or no repository, the answer is None."""

import subprocess
from pathlib import Path


def git(folder: Path, *arguments: str) -> bytes | None:
    """The output of a git command that succeeds."""
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, capture_output=True, stdin=subprocess.DEVNULL, check=False
        )
    except OSError:
        return None
    return done.stdout if done.returncode == 0 else None


def rule_that_ignores(folder: Path, *names: str) -> str | None:
    """Where the rule stands that makes git ignore one of these files."""
    if not any((each / ".git").exists() for each in (folder, *folder.parents)):
        return None
    for line in (git(folder, "check-ignore", "--verbose", *names) or b"").decode(errors="replace").splitlines():
        rule = line.partition("\t")[0]
        if ":!" not in rule:
            return rule
    return None
