"""Detects CVAT's XML files."""

import contextlib
import re
from functools import partial
from pathlib import Path

from tfbuild.errors import TfbuildError
from tfbuild.sources.cvat.document import Document, drawing_of, split_of
from tfbuild.sources.discovery.image_root import propose_source
from tfbuild.sources.discovery.proposal import Proposal, ProposedSource
from tfbuild.sources.discovery.tree import FileTree
from tfbuild.sources.drawings.survey import Survey

_START = re.compile(r"<annotations[\s>].*?<(?:meta>|image\s[^>]*name\s*=)", re.DOTALL)


def detect(tree: FileTree) -> Proposal:
    survey = Survey()
    sources = [_source(tree, path, survey) for path in tree.files("xml") if _START.search(tree.head(path))]
    return survey.proposal("cvat", sources)


def _source(tree: FileTree, path: Path, survey: Survey) -> ProposedSource:
    names, subsets = [], set()
    folders = {folder.name for top in tree.root_tree.images for folder in (top, *top.parents)}
    with contextlib.suppress(TfbuildError):
        document = Document(path, tree.source_files.read_bytes(path))
        for image in map(document.parse, document.images):
            survey.add(partial(drawing_of, image))
            name, subset = image.get("name", ""), image.get("subset", "")
            names.append(f"{subset}/{name}" if subset and subset in folders else name)
            subsets.add(subset or document.subset)
        source = propose_source(tree, path, names)
        splits = set(map(split_of, subsets))
        source.split = None if len(splits) > 1 else source.split or next(iter(splits), None)
        return source
    survey.has_problems = True
    return ProposedSource(path, tree.split_of(path))  # the trial says what is wrong with it
