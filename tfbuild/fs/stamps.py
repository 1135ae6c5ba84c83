"""File stamps. A stamp is a token of a file's version: its size, mtime, ctime and inode, packed.

This module also runs as a helper process that stats many files, so it imports nothing that takes time to load.
"""

import marshal
import os
import struct
import sys

STAMP = struct.Struct("<qqqQ")
MISSING = STAMP.pack(-1, 0, 0, 0)
DISTRUSTED = STAMP.pack(-2, 0, 0, 0)  # equals no file's stamp, so the file is read again
SETTLING_NS = 2_000_000_000


def file_stamps(root: bytes, paths: bytes) -> bytes:
    """Returns the joined stamps of NUL-separated paths, which are absolute or relative to `root`."""
    names = paths.split(b"\0")
    try:
        folder = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    except OSError:
        return b"".join([file_stamp(os.path.join(root, name)) if name else MISSING for name in names])
    stat, pack = os.stat, STAMP.pack
    try:
        return b"".join(
            [pack(s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for n in names for s in [stat(n, dir_fd=folder)]]
        )
    except (OSError, struct.error):
        return b"".join([file_stamp(name, folder) for name in names])
    finally:
        os.close(folder)


def file_stamp(path: "bytes | str | os.PathLike[str]", folder: int | None = None) -> bytes:
    try:
        return stamp_of(os.stat(path, dir_fd=folder))
    except (OSError, ValueError):
        return MISSING


def stamp_of(status: os.stat_result) -> bytes:
    mtime = max(-(2**63), min(status.st_mtime_ns, 2**63 - 1))
    return STAMP.pack(status.st_size, mtime, status.st_ctime_ns, status.st_ino)


def if_settled(packed: bytes, taken_ns: int) -> bytes:
    """Returns the stamp, or DISTRUSTED if the file was written just before the stamp was taken.

    Such a file could change again within the same tick of a coarse clock, and keep its stamp.
    """
    _, mtime, ctime, _ = STAMP.unpack(packed)
    return DISTRUSTED if ctime > taken_ns - SETTLING_NS or abs(mtime - taken_ns) < SETTLING_NS else packed


def _serve() -> None:
    while size := int.from_bytes(sys.stdin.buffer.read(8)):
        sys.stdout.buffer.write(file_stamps(*marshal.loads(sys.stdin.buffer.read(size))))
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    try:
        _serve()
    except (KeyboardInterrupt, BrokenPipeError, EOFError):
        os._exit(1)
