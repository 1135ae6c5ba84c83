"""Detects COCO JSON files."""

import re

from tfbuild.sources.discovery.image_root import propose_source
from tfbuild.sources.discovery.json_strings import json_bytes, sample_strings
from tfbuild.sources.discovery.proposal import Proposal
from tfbuild.sources.discovery.tree import FileTree, read_head

_OTHER_TASKS = ("captions", "person_keypoints", "panoptic", "stuff")


def detect(tree: FileTree) -> Proposal:
    proposal, paths = Proposal("coco", []), list(tree.files("json"))
    has_instances = any(path.name.startswith("instances") for path in paths)
    if left_out := [path.name for path in paths if has_instances and path.name.startswith(_OTHER_TASKS)]:
        proposal.warnings.append(f"left out {', '.join(left_out)}: give such a file as the path to build it")
    for path in paths:
        if path.name not in left_out and read_head(path).lstrip().startswith("{"):
            data = json_bytes(tree, path)
            names = sample_strings(data, "file_name", "coco_url")
            is_other_task = b'"segments_info"' in data or (b'"caption"' in data and b'"categories"' not in data)
            if names and re.search(rb'"images"\s*:\s*\[', data) and not is_other_task:
                settings = {} if b'"annotations"' in data else {"labelled": False}
                proposal.sources.append(propose_source(tree, path, names, settings=settings))
    return proposal
