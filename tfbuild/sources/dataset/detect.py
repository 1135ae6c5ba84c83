"""Detects another tfbuild dataset. The match is certain if the path is that dataset, and doubtful if it holds one."""

from tfbuild.config.settings import FILE_NAME
from tfbuild.index.files import INDEX
from tfbuild.sources.discovery.proposal import Proposal, ProposedSource
from tfbuild.sources.discovery.tree import FileTree


def detect(tree: FileTree) -> Proposal:
    may_be_dataset = tree.path == tree.root or tree.path.name in (FILE_NAME, INDEX)
    if may_be_dataset and (tree.system.is_file(tree.root / FILE_NAME) or tree.root in tree.root_tree.output_folders):
        return Proposal("dataset", [ProposedSource(tree.root)])
    return Proposal("dataset", [ProposedSource(folder) for folder in tree.output_folders], doubtful=True)
