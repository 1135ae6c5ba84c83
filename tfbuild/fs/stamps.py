"""File stamps. A stamp is a token of a file's version: its size, mtime, ctime and inode, packed.

This module also runs as a helper process that stats many files, so it imports nothing that takes time to load.
"""

import marshal
import os
import struct
import sys

STAMP = struct.Struct("=qqqQ")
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


def sizes_in(stamps: bytes) -> list[int]:
    return memoryview(stamps).cast("q")[::4].tolist()


def without_ctime(stamp: bytes) -> bytes:
    """Returns what stays the same when a file is renamed, or gains or loses a hard link."""
    return stamp[:16] + stamp[24:]


def if_settled(stamps: bytes, taken_ns: int) -> bytes:
    """Returns the stamps, with DISTRUSTED for each file that was written just before they were taken.

    Such a file could change again within the same tick of a coarse clock, and keep its stamp.
    """
    early, late = taken_ns - SETTLING_NS, taken_ns + SETTLING_NS
    numbers = memoryview(stamps).cast("q").tolist()
    if max(numbers[1::4] + numbers[2::4], default=0) <= early:
        return stamps
    settled = bytearray(stamps)
    for at, (_, mtime, ctime, _) in enumerate(STAMP.iter_unpack(stamps)):
        if ctime > early or early < mtime < late:
            settled[at * STAMP.size : (at + 1) * STAMP.size] = DISTRUSTED
    return bytes(settled)


if __name__ == "__main__":  # answers each root and its paths with their stamps
    try:
        while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
            sys.stdout.buffer.write(file_stamps(*marshal.load(sys.stdin.buffer)))
        sys.stdout.buffer.flush()
    except (KeyboardInterrupt, OSError):
        os._exit(1)
