"""Packs files into the bytes of an archive. The same files always give the same bytes."""

import bz2
import gzip
import io
import lzma
import posixpath
import tarfile
import zipfile
from functools import partial

COMPRESSORS = {"tar": bytes, "gz": partial(gzip.compress, mtime=0), "bz2": bz2.compress, "xz": lzma.compress}


def packed(files, name, normalise=True):
    """`files` has text or bytes by path. In a tar, a `TarInfo` may stand for a special member."""
    buffer, suffix = io.BytesIO(), name.rpartition(".")[2]
    files = {
        posixpath.normpath(path) if normalise else path: data.encode() if isinstance(data, str) else data
        for path, data in files.items()
    }
    if suffix == "zip":
        with zipfile.ZipFile(buffer, "w") as archive:
            for path, data in files.items():
                archive.writestr(zipfile.ZipInfo(path), data, zipfile.ZIP_DEFLATED)
        return buffer.getvalue()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, data in files.items():
            info = data if isinstance(data, tarfile.TarInfo) else tarfile.TarInfo()
            info.name, info.size = path, 0 if info is data else len(data)
            archive.addfile(info, None if info is data else io.BytesIO(data))
    return COMPRESSORS[suffix](buffer.getvalue())
