"""Detects COCO JSON files."""

import re

from tfbuild.sources.discovery.image_root import propose_source
from tfbuild.sources.discovery.json_strings import json_bytes, sample_strings
from tfbuild.sources.discovery.proposal import Proposal
from tfbuild.sources.discovery.tree import FileTree

_OTHER_TASKS = ("captions", "person_keypoints", "panoptic", "stuff")
_OUTLINE = re.compile(rb'"segmentation"\s*:\s*(?:[\[\s]+[-\d]|\{\s*")')


def detect(tree: FileTree) -> Proposal:
    proposal, paths = Proposal("coco", []), list(tree.files("json"))
    has_instances = any(path.name.startswith("instances") for path in paths)
    if left_out := [path.name for path in paths if has_instances and path.name.startswith(_OTHER_TASKS)]:
        proposal.warnings.append(f"left out {', '.join(left_out)}: give such a file as the path to build it")
    of_captions, outlined = [], []
    for path in paths:
        if path.name not in left_out and tree.head(path).lstrip().startswith("{"):
            data = json_bytes(tree, path)
            names = sample_strings(data, "file_name", "coco_url")
            if names and re.search(rb'"images"\s*:\s*\[', data) and b'"segments_info"' not in data:
                settings = {} if b'"annotations"' in data else {"labelled": False}
                proposal.sources.append(source := propose_source(tree, path, names, settings=settings))
                if re.search(rb'"caption"\s*:', data) and b'"category_id"' not in data:
                    of_captions.append(source)
                elif _OUTLINE.search(data):
                    outlined.append(path)
    others = [source for source in proposal.sources if source not in of_captions]
    if any(source.is_labelled for source in others):
        proposal.keep_only(others, "give such a file of captions as the path to build it")
    elif any(source.is_labelled for source in of_captions):
        proposal.layout = "caption"
    proposal.mention_masks(outlined)
    return proposal
