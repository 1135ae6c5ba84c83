"""A zip, a tar or a compressed tar as a store. Its listing is cached, so an unchanged archive is not opened."""

import bz2
import contextlib
import errno
import gzip
import lzma
import os
import re
import shutil
import stat
import tarfile
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import msgspec
import xxhash

from tfbuild.errors import TfbuildError, explained
from tfbuild.fs.copies import LocalCopies
from tfbuild.fs.dependencies import settled_stamp
from tfbuild.fs.local_disk import LOCAL_DISK
from tfbuild.fs.stamps import file_stamp, stamp_of
from tfbuild.fs.store import Children, Store, StoredFile, add_to_tree
from tfbuild.images.check import LFS_POINTER, LFS_PROBLEM
from tfbuild.model.names import IMAGE_EXTENSIONS, extension
from tfbuild.text import printable, shown, some
from tfbuild.version import VERSION

_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, EOFError)
_BLOCK = 1 << 20
_UNIX = 3  # the system that made a zip's member, where a name may hold a backslash
_LINK = "is a link in its archive. Pack the file itself, as `tar --dereference --hard-dereference` does"
_SPECIAL = "is not a regular file in its archive. Pack the file itself"
_ENCRYPTED = "is encrypted in its archive. Pack it without a password"

_Member = tuple[str, StoredFile | None]  # None is a folder


class Archive(Store):
    def __init__(self, path: str, cache: LocalCopies, scratch: Callable[[], Path | None]) -> None:
        """`scratch` gives the folder in which a compressed tar is unpacked, or None for the system's."""
        self._path, self._cache, self._scratch = path, cache, scratch
        self._stamp, self._lock = file_stamp(path), threading.Lock()
        self._content: zipfile.ZipFile | IO[bytes] | None = None
        self._open_files = contextlib.ExitStack()
        settled, name = settled_stamp(LOCAL_DISK, os.fsencode(path)), f"{path} {VERSION}"
        try:
            self._folders = msgspec.msgpack.decode(cache.get(name, settled) or b"", type=dict[str, Children])
        except msgspec.DecodeError:
            self._folders = self._list()
            with contextlib.suppress(UnicodeError):
                cache.put(name, settled, msgspec.msgpack.encode(self._folders))

    def children(self, folder: str) -> Mapping[str, StoredFile | None] | None:
        return self._folders.get(folder)

    def read_image(self, name: str) -> bytes:
        return self._read(name, -1)

    def read(self, name: str, size: int) -> bytes:
        """The starts of files are cached, since every build looks at a few."""
        if size < 0 or (file := self.file(name)) is None:
            return self._read(name, size)
        if (data := self._cache.get(key := f"{self._path}/{name} {size}", file.stamp)) is None:
            self._cache.put(key, file.stamp, data := self._read(name, size))
        return data

    def close(self) -> None:
        self._open_files.close()
        self._content = None

    def _read(self, name: str, size: int) -> bytes:
        if (file := self.file(name)) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), f"{self._path}/{name}")
        if file.refusal:
            raise TfbuildError(f"{shown(f'{self._path}/{name}')} {file.refusal}.")
        content, size = self._opened(), file.size if size < 0 else min(size, file.size)
        assert isinstance(file.place, int)
        with self._explained(name):
            if not isinstance(content, zipfile.ZipFile):
                return b"".join(_blocks(content, file.place, size))
            with self._lock:  # ZipFile counts its open members without one
                member = content.open(content.infolist()[file.place])
            try:
                return member.read(size + (size == file.size))  # reading past the end has its checksum tested
            finally:
                with self._lock:
                    member.close()

    def _opened(self) -> zipfile.ZipFile | IO[bytes]:
        with self._lock:
            if self._content is None:
                with self._explained():
                    self._content = self._open()
            return self._content

    def _open(self) -> zipfile.ZipFile | IO[bytes]:
        """Goes by the first bytes, since a browser may unpack a .tar.gz and keep its name."""
        keep = self._open_files.enter_context
        file = keep(open(self._path, "rb"))  # noqa: SIM115
        if stamp_of(os.fstat(file.fileno())) != self._stamp:
            raise TfbuildError(f"{shown(self._path)}: changed during the build. Run it again.")
        head = os.pread(file.fileno(), len(LFS_POINTER), 0)
        if head == LFS_POINTER:
            raise TfbuildError(f"{shown(self._path)} {LFS_PROBLEM}.")
        if self._path.endswith(".zip") and os.path.exists(self._path.removesuffix("zip") + "z01") and head[:2] != b"PK":
            raise TfbuildError(f"{shown(self._path)} is the last part of a split zip. Join them with `zip -s 0`.")
        if head.startswith((b"PK\3\4", b"PK\5\6")):
            return keep(zipfile.ZipFile(file))
        for magic, decompressor in _DECOMPRESSORS.items():
            if head.startswith(magic):  # it can only be read from its start, so that is done once
                with explained((folder := self._scratch()) or tempfile.gettempdir()):
                    unpacked = keep(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
                    with self._explained():
                        shutil.copyfileobj(decompressor(file), unpacked, _BLOCK)
                    unpacked.seek(0)
                return unpacked
        return file

    @contextlib.contextmanager
    def _explained(self, name: str = "") -> Iterator[None]:
        """Damage is an error of the whole archive, so that no image is skipped for it."""
        place = shown(f"{self._path}/{name}")
        try:
            yield
        except NotImplementedError as error:
            raise TfbuildError(f"{place} cannot be unpacked ({error}). Pack it again, as a plain zip or tar.") from None
        except (*_DAMAGE, OSError) as error:
            if isinstance(error, OSError) and error.errno:
                with explained(self._path):
                    raise
            raise TfbuildError(
                f"{place} is damaged, or is no zip or tar ({printable(str(error))}). Download or pack it again."
            ) from None

    def _list(self) -> dict[str, Children]:
        folders: dict[str, Children] = {"": {}}
        content, outside, links = self._opened(), [], []
        with self._explained():
            for name, file in _zip_members(content) if isinstance(content, zipfile.ZipFile) else _tar_members(content):
                parts = [part for part in name.split("/") if part not in ("", ".")]
                if ".." in parts or re.match(r"/.|[A-Za-z]:/", name):
                    outside.append(name)
                elif file and file.refusal == _LINK and extension(name) not in IMAGE_EXTENSIONS:
                    links.append(name)  # it may stand for a folder, whose images must not go missing
                else:
                    add_to_tree(folders, parts, file)
        for names, what in ((outside, "names that lead out of it"), (links, "links")):
            if names:
                raise TfbuildError(f"{shown(self._path)} has {what}: {some(names)}. Pack it again without them.")
        return folders


def _zip_members(archive: zipfile.ZipFile) -> Iterator[_Member]:
    for place, info in enumerate(archive.infolist()):
        name = info.filename
        if not info.flag_bits & 0x800:  # macOS writes UTF-8 without saying so
            with contextlib.suppress(UnicodeError):
                name = name.encode("cp437").decode()
        if info.create_system != _UNIX or "/" not in name:
            name = name.replace("\\", "/")  # as some of Windows' own tools write it
        refusal = _ENCRYPTED if info.flag_bits & 1 else _LINK if stat.S_ISLNK(info.external_attr >> 16) else ""
        yield name, None if name.endswith("/") else StoredFile(info.file_size, info.CRC, place, refusal=refusal)


class _StrictHeader(tarfile.TarInfo):
    """tarfile takes a damaged or missing header for the archive's end, which would look like deleted images."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(str(error)) from None


def _tar_members(file: IO[bytes]) -> Iterator[_Member]:
    """A tar holds no checksum of a file, and its times may all be 0, so each file is hashed."""
    with tarfile.open(fileobj=file, mode="r:", tarinfo=_StrictHeader) as archive:
        for info in archive:
            refusal = _LINK if info.issym() or info.islnk() else _SPECIAL if info.issparse() or not info.isreg() else ""
            hasher = xxhash.xxh3_64()
            for block in _blocks(file, info.offset_data, 0 if refusal else info.size):
                hasher.update(block)
            member = StoredFile(info.size, hasher.intdigest(), info.offset_data, refusal=refusal)
            yield info.name, None if info.isdir() else member


def _blocks(file: IO[bytes], start: int, size: int) -> Iterator[bytes]:
    for at in range(start, start + size, _BLOCK):
        wanted = min(_BLOCK, start + size - at)
        if len(block := os.pread(file.fileno(), wanted, at)) < wanted:
            raise EOFError("it is cut short")
        yield block
