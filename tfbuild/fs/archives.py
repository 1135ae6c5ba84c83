"""A zip, a tar or a compressed tar as a mount. Its listing is in the store, so an unchanged archive is not opened."""

import bz2
import contextlib
import errno
import gzip
import lzma
import os
import re
import shutil
import stat
import struct
import tarfile
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import xxhash

from tfbuild.errors import ConfigError, TfbuildError, explained
from tfbuild.fs.dependencies import settled_stamp
from tfbuild.fs.file_system import LOCAL_DISK
from tfbuild.fs.stamps import DISTRUSTED, file_stamp, stamp_of
from tfbuild.fs.stored import Children, Mount, StoredFile, add_to_tree
from tfbuild.hashing import digest
from tfbuild.model.names import IMAGE_EXTENSIONS, LFS_POINTER, LFS_PROBLEM, extension
from tfbuild.store import Store, pack, unpack
from tfbuild.text import decode_text, is_plainly_utf8, printable, shown, some
from tfbuild.version import VERSION

_TOPIC = "archives"
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, EOFError, UnicodeError)
_BLOCK = 1 << 20
_TAR_END = 1024  # the zeros that end a tar. More of them fill its last record
_RECORD_SIZES = (126 * 512, *(512 << power for power in range(14)))  # those that `tar -b` is given, up to 4 MiB
_UTF8_FLAG, _UNICODE_PATH = 0x800, 0x7075  # two ways in which a zip says what a name is
_UNIX = 3  # the system that made a zip's member, where a name may hold a backslash
_LINK = "is a link in its archive. Pack the file itself, as `tar --dereference --hard-dereference` does"
_SPECIAL = "is not a regular file in its archive. Pack the file itself"
_GOES_ON = "it goes on after its end, as archives do that were joined into one file"
_UNNAMED = (
    'has a name in an unknown code page. Say which, as in encoding = "cp437" or "gbk", '
    "beside the path that leads into the zip, or unpack it"
)
_ENCRYPTED = "is encrypted in its archive. Pack it without a password"

_Member = tuple[str, StoredFile | None]  # None is a folder


def open_archive(path: str, store: Store, scratch: Callable[[], Path | None], encodings: list[str]) -> "Archive":
    """`scratch` gives the folder in which a compressed tar is unpacked, or None for the system's.

    `encodings` are the different ones that the settings give for the archive.
    """
    archive = Archive(path, file_stamp(path), store, scratch, encodings)
    settled = settled_stamp(LOCAL_DISK, os.fsencode(path))
    stamp = settled + pack((VERSION, encodings))
    if (folders := unpack(_recall(store, path, stamp), dict[str, Children])) is None:
        folders = archive.read_listing()
        if store.writable and settled != DISTRUSTED:
            with contextlib.suppress(UnicodeError):  # a member's name is not valid Unicode
                _remember(store, path, stamp, pack(folders))
    archive.folders = folders
    return archive


def _recall(store: Store, name: str, stamp: bytes) -> memoryview | None:
    """The stamp is in the value and not in the key, so that the store holds only one version of each name."""
    value = store.get(_TOPIC, digest(os.fsencode(name)))
    return memoryview(value)[len(stamp) :] if value and value.startswith(stamp) else None


def _remember(store: Store, name: str, stamp: bytes, data: bytes) -> None:
    store.put(_TOPIC, digest(os.fsencode(name)), stamp + data)


class Archive(Mount):
    def __init__(
        self, path: str, stamp: bytes, store: Store, scratch: Callable[[], Path | None], encodings: list[str]
    ) -> None:
        self._path, self._stamp, self._store, self._scratch, self._encodings = path, stamp, store, scratch, encodings
        self.folders: dict[str, Children] = {}
        self._content: zipfile.ZipFile | IO[bytes] | None = None
        self._open_files, self._lock = contextlib.ExitStack(), threading.Lock()

    def children(self, folder: str) -> Mapping[str, StoredFile | None] | None:
        return self.folders.get(folder)

    def read_image(self, name: str) -> bytes:
        return self._read(name, -1)

    def read(self, name: str, size: int) -> bytes:
        """The starts of files are kept in the store, since every build looks at a few."""
        if size < 0 or (file := self.file(name)) is None:
            return self._read(name, size)
        if (known := _recall(self._store, key := f"{self._path}/{name} {size}", file.stamp)) is not None:
            return bytes(known)
        data = self._read(name, size)
        if self._store.writable:
            _remember(self._store, key, file.stamp, data)
        return data

    def close(self) -> None:
        self._open_files.close()
        self._content = None

    def _read(self, name: str, size: int) -> bytes:
        if (file := self.file(name)) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), f"{self._path}/{name}")
        if file.refusal and not (file.refusal == _UNNAMED and size >= 0):  # a mere look at its start does no harm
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
                        if not _only_zeros_from(file, file.tell()):  # bz2 and lzma stop at a damaged stream
                            raise EOFError(_GOES_ON)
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

    def read_listing(self) -> dict[str, Children]:
        folders: dict[str, Children] = {"": {}}
        content, outside, links = self._opened(), [], []
        with self._explained():
            for name, file in self._members(content):
                parts = [part for part in name.split("/") if part not in ("", ".")]
                if ".." in parts or re.match(r"/.|[A-Za-z]:/", name):
                    outside.append(name)
                elif file and file.refusal == _LINK and extension(name) not in IMAGE_EXTENSIONS:
                    links.append(name)  # it may stand for a folder, whose images must not go missing
                elif file and file.refusal == _UNNAMED and extension(name) in ("", *IMAGE_EXTENSIONS):
                    # Any other file is refused only when it is read, so that a readme's name does no harm.
                    raise TfbuildError(f"{shown(f'{self._path}/{name}')} {_UNNAMED}.")
                else:
                    add_to_tree(folders, parts, file)
        for names, what in ((outside, "names that lead out of it"), (links, "links")):
            if names:
                raise TfbuildError(f"{shown(self._path)} has {what}: {some(names)}. Pack it again without them.")
        return folders

    def _members(self, content: zipfile.ZipFile | IO[bytes]) -> Iterator[_Member]:
        if not isinstance(content, zipfile.ZipFile):
            return _tar_members(content)
        written = list(map(_zip_name, content.infolist()))
        unmarked = [name for name in written if isinstance(name, bytes)]
        return _zip_members(content, written, self._decoded(unmarked) if unmarked else {})

    def _decoded(self, names: list[bytes]) -> dict[bytes, str]:
        """Decodes all the names or none, since one that happens to fit proves nothing."""
        joined = b"\n".join(names)
        # macOS writes UTF-8 without saying so. The setting is then meant for the text files inside, as UTF-16 is.
        encodings = [each for each in self._encodings if "/".encode(each) == b"/" and not is_plainly_utf8(joined, each)]
        if len(encodings) > 1:
            raise ConfigError(f"{shown(self._path)} is given the encodings {some(encodings)}. Keep one, or unpack it.")
        try:
            return {name: decode_text(name, *encodings) for name in names}
        except UnicodeError:
            return {}


def _zip_name(info: zipfile.ZipInfo) -> str | bytes:
    """Returns a member's name, as bytes if the zip does not say what they mean."""
    if info.flag_bits & _UTF8_FLAG:
        return info.filename
    name, extra = info.orig_filename.encode("cp437"), info.extra  # zipfile took it for that
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        field, extra = extra[4 : 4 + size], extra[4 + size :]
        # The checksum differs if a program that does not know the field has renamed the member.
        if kind == _UNICODE_PATH and field[:5] == struct.pack("<BI", 1, zlib.crc32(name)):
            return (field[5:] or name).decode()
    return info.filename if name.isascii() else name


def _zip_members(archive: zipfile.ZipFile, names: list[str | bytes], decoded: dict[bytes, str]) -> Iterator[_Member]:
    first = min((info.header_offset for info in archive.infolist()), default=0)
    if first >= 22 and archive.fp and os.pread(archive.fp.fileno(), 4, first - 22) == b"PK\5\6":  # another zip's end
        raise zipfile.BadZipFile(_GOES_ON)
    for place, (info, written) in enumerate(zip(archive.infolist(), names, strict=True)):
        refusal = _ENCRYPTED if info.flag_bits & 1 else _LINK if stat.S_ISLNK(info.external_attr >> 16) else ""
        if isinstance(written, bytes) and written not in decoded:
            refusal = refusal or _UNNAMED
        name = written if isinstance(written, str) else decoded.get(written, info.filename)
        if info.create_system != _UNIX or "/" not in name:
            name = name.replace("\\", "/")  # as some of Windows' own tools write it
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
        # tarfile stops at a block of zeros. Reading on is no cure, since the zeros may have replaced whole files.
        if not _only_zeros_from(file, archive.offset):
            raise tarfile.ReadError(f"{_GOES_ON}; `tar --ignore-zeros` unpacks those")
        size = os.fstat(file.fileno()).st_size
        record = max([tarfile.RECORDSIZE, *(each for each in _RECORD_SIZES if size % each == 0)])
        if size - archive.offset > _TAR_END + record:
            raise tarfile.ReadError("its last part is all zeros, as in a download that was not finished")


def _only_zeros_from(file: IO[bytes], start: int) -> bool:
    return not any(block.strip(b"\0") for block in _blocks(file, start, os.fstat(file.fileno()).st_size - start))


def _blocks(file: IO[bytes], start: int, size: int) -> Iterator[bytes]:
    for at in range(start, start + size, _BLOCK):
        wanted = min(_BLOCK, start + size - at)
        if len(block := os.pread(file.fileno(), wanted, at)) < wanted:
            raise EOFError("it is cut short")
        yield block
