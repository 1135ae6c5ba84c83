"""Detects JSON manifests, whose entries have an `id`, and either a `filename` or an `encoded` image."""

import re

from tfbuild.sources.discovery.image_root import propose_source
from tfbuild.sources.discovery.json_strings import json_bytes, sample_strings
from tfbuild.sources.discovery.proposal import Proposal, ProposedSource
from tfbuild.sources.discovery.tree import FileTree

# An array of objects, or an object on each line. One object that holds arrays of objects, as in COCO, does not match.
_START = re.compile(r'\s*(\[\s*\{|\{(?!\s*"[^"]*"\s*:\s*\[\s*\{).*\}\s*(\n|$))')


def detect(tree: FileTree) -> Proposal:
    sources = []
    for path in tree.files("json", "jsonl", "ndjson"):
        if _START.match(tree.head(path)) and b'"id"' in (data := json_bytes(tree, path)):
            if b'"encoded"' in data:
                sources.append(ProposedSource(path, tree.split_of(path)))
            elif names := sample_strings(data, "filename"):
                sources.append(propose_source(tree, path, names))
    return Proposal("manifest", sources)
