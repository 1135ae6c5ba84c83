"""Rules for the names of shards, splits and classes, and for telling a file by its name or its first bytes."""

import re

MAX_SHARDS = 99_999
DEFAULT_CONTAINER = "tfrecord"
SHARD_ENDINGS = {"tfrecord": "", "webdataset": ".tar", "parquet": ".parquet", "array_record": ".array_record"}
# The top of an output folder holds these beside the shards, and trainers glob `SPLIT*`.
OWN_NAMES = (
    "index.json",
    "labels.txt",
    "label_map.pbtxt",
    "label_map.csv",
    "dataset_info.json",
    "features.json",
    "offsets",
    "image.class.label.labels.txt",
    "image.label.labels.txt",
    "label.labels.txt",
)
_PART_NUMBERS = re.compile(r"(?:#[0-9]+)+\Z")


def without_part_numbers(key: str) -> str:
    """The parts that steps make of `a.jpg` have keys such as `a.jpg#0` and `a.jpg#0#1`."""
    return _PART_NUMBERS.sub("", key) if "#" in key else key


def part_numbers(key: str) -> str:
    return key.removeprefix(without_part_numbers(key)) if "#" in key else ""


def name_problem(name: str) -> str:
    """Returns why this cannot name a file in the output folder, or "" if it can."""
    if not name or name[0] == "." or re.search(r"[/\\\x00-\x1f\x7f]", name) or len(name.encode()) > 200:
        return "cannot be a file name. Choose a short one without a slash or a leading dot"
    return "is the name of one of tfbuild's own files. Choose another" if name in (*OWN_NAMES, "index") else ""


def split_problem(name: str) -> str:
    """Returns why this cannot name a split, or "" if it can."""
    clashes = [own for own in OWN_NAMES if name and own.startswith(name)]
    return name_problem(name) or (f"cannot name a split: {name}* would match {clashes[0]}" if clashes else "")


_LONG_SPLIT_NAMES = {"training": "train", "testing": "test", "evaluation": "eval"}
SPLIT_FOLDERS = frozenset(("train", "val", "valid", "validation", "test", "dev", "eval", "holdout", *_LONG_SPLIT_NAMES))
IMAGE_EXTENSIONS = frozenset(
    "jpg jpeg jpe jfif jif pjpeg mpo png apng gif webp bmp dib tif tiff avif heic heif ppm pgm pbm pnm jp2 j2k".split()  # noqa: SIM905
)
IMAGE_ENDING = rf"\.(?i:{'|'.join(sorted(IMAGE_EXTENSIONS))})"  # a regular expression
# Those that cannot be read are here too, so that such a file is a bad input and is not passed over.
AUDIO_EXTENSIONS = frozenset("wav wave flac ogg oga opus mp3 m4a aac wma aif aiff au caf sph amr".split())  # noqa: SIM905
EXPORTED = "Exported by tfbuild"  # the description in a COCO file, by which `init` knows how it is laid out
STEM = "{stem}"  # in the pattern of a companion file: the example's name without its extension


def split_named_by(name: str) -> str | None:
    """Returns the split that a folder of this name holds, or None if it is no usual name of a split."""
    name = name.lower()
    return _LONG_SPLIT_NAMES.get(name, name) if name in SPLIT_FOLDERS else None


def one_line(name: str) -> str:
    """Returns a class name as a line of a label file can hold it."""
    return " ".join(name.splitlines())


def extension(name: str) -> str:
    """Returns the extension in lower case, without its dot."""
    stem, _, last = name.rpartition(".")
    return last.lower() if stem else ""


LFS_POINTER = b"version https://git-lfs.github.com/spec/"
LFS_PROBLEM = "is a Git LFS pointer, not the file itself. Run `git lfs pull`"
SNIFF_BYTES = 32
_MAGIC = re.compile(
    rb"(?P<jpeg>\xff\xd8\xff)|(?P<png>\x89PNG\r\n\x1a\n)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)"
    rb"|(?P<tiff>II[*+]\0|MM\0[*+])|(?P<bmp>BM.{12}[\x0c-\x7c]\0\0\0)|(?P<ppm>P[1-6]\s+[\d#])"
    rb"|(?P<avif>....ftyp(?:.{4}){0,5}avi[fs])|(?P<heic>....ftyp(?:he[iv][cxms]|m[is]f1))"
    rb"|(?P<jpeg2000>\0\0\0\x0cjP  |\xff\x4f\xff\x51)",
    re.DOTALL,
)


def sniff(data: bytes) -> str | None:
    """The image format that the first bytes announce."""
    match = _MAGIC.match(data)
    return match and match.lastgroup
