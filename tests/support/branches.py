"""Builds a dataset on two git branches, and resolves their merge."""

from tfbuild.index.files import open_index


def splits(repo):
    return {member.key: slot[0] for slot, member in open_index(repo.out).all_members()}


def save(repo):
    repo.build()
    repo.commit()
    return splits(repo)


def add(repo, classes, numbers):
    """In two builds, so that one build of all the images would choose other splits."""
    repo.fill(classes, numbers[::2])
    repo.build()
    repo.fill(classes, numbers[1::2])
    return save(repo)


def branches(repo, theirs, ours):
    """Commits a change on the branch `theirs`, and another on `main`. Returns each side's splits."""
    sides = []
    for branch, change in (("theirs", theirs), ("main", ours)):
        repo.git("switch", "-C", branch, "main")
        change()
        sides.append(save(repo) if repo.git("status", "--porcelain") else splits(repo))
    return sides


def run(repo, commands):
    for command in commands.split("; "):
        repo.git(*command.split(), check=False)


def resolve_and_build(repo):
    """Also checks that a second `resolve` changes nothing, before the build and after it."""
    said = repo.ok("resolve")
    assert repo.git("ls-files", "--unmerged", repo.out) == ""
    for step in (lambda: None, repo.build):
        step()
        index = repo.index()
        repo.ok("resolve")
        assert repo.index() == index
    repo.ok("verify")
    labels = repo.labels()
    for record in repo.records():
        assert record["class/label"] == [labels[record["class/text"][0].decode()]]
    return said


def diverge(repo, change_theirs=lambda: None):
    """Both branches add images and a class, and theirs removes an image. Returns each side's splits."""

    def change():
        (repo.images / "dog/0.jpg").unlink()
        change_theirs()
        add(repo, ["cat", "elk"], range(20, 30))

    theirs, ours = branches(repo, change, lambda: add(repo, ["cat", "ant"], range(30, 40)))
    del ours["dog/0.jpg"]
    return theirs, ours
