"""The helpers that most tests use. Those for one topic are imported from their own modules."""

from support.images import encoded, exif, noise, picture
from support.project import BIN, GIT_ENVIRONMENT, HANG, PROJECT
from support.reading import decode, parse, payloads, records, tensorflow
from support.release import released, released_code
from support.repo import FOLDERS, SKIP, Repo, mentions

__all__ = [
    "BIN",
    "FOLDERS",
    "GIT_ENVIRONMENT",
    "HANG",
    "PROJECT",
    "SKIP",
    "Repo",
    "decode",
    "encoded",
    "exif",
    "mentions",
    "noise",
    "parse",
    "payloads",
    "picture",
    "records",
    "released",
    "released_code",
    "tensorflow",
]
