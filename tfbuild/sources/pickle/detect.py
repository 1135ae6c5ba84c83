"""Detects pickles that map the names of images to labels."""

import contextlib
import os

from tfbuild.parsing.pickles import PickleError, read_pairs
from tfbuild.parsing.tables import names_an_image
from tfbuild.sources.discovery.image_root import propose_source
from tfbuild.sources.discovery.proposal import Proposal
from tfbuild.sources.discovery.tree import FileTree

_MAX_BYTES = 2**28  # larger pickles hold arrays or models


def detect(tree: FileTree) -> Proposal:
    sources = []
    for path in tree.files("pkl", "pickle", "p", "pck", "pk"):
        with contextlib.suppress(PickleError):
            pairs = read_pairs(tree.system.read(path)) if tree.size(path) < _MAX_BYTES else ()
            names = [os.fsdecode(name) for name, _ in pairs if isinstance(name, str | bytes)]
            if names and ((source := propose_source(tree, path, names)).has_images or names_an_image(names[0])):
                sources.append(source)
    return Proposal("pickle", sources)
