"""Finds near-duplicates among the images of all the sources, from the signatures that their checks left."""

from collections.abc import Collection, Iterable

from tfbuild.scan.check import Checked


def near_duplicates(checks: Iterable[Checked | None], among: Collection[str]) -> list[list[str]]:
    """Returns the hashes of each group that holds one of the hashes in `among`."""
    from tfbuild.similarity.search import similar_groups

    signatures = {each.hash: each.signature for each in checks if each and each.signature}
    hashes = list(signatures)
    wanted = [at for at, hash in enumerate(hashes) if hash in among]
    groups = similar_groups(list(signatures.values()), None if len(wanted) == len(hashes) else wanted)
    return [[hashes[at] for at in group] for group in groups]
