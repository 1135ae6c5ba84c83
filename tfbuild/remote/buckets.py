"""Storage on S3 and Google Cloud Storage, through fsspec. Each object carries its hash in its metadata."""

import asyncio
import contextlib
import json
import time
from collections.abc import Callable, Coroutine, Iterator
from datetime import datetime
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any

from tfbuild.cloud import services
from tfbuild.errors import TfbuildError
from tfbuild.hashing import digest
from tfbuild.remote.storage import SCRATCH, Entry, Storage, Stored, no_progress
from tfbuild.text import printable

PART_BYTES = 16 << 20

_CONTENT_HASH = "xxh3"
_PATH_HASH = "tfbuild-key"  # tells the object from a copy of it, which has the same metadata under another path
_FIRST_BLOCK_BYTES = 2 << 20
_SMALLEST_BLOCK_BYTES = 128 << 10
_LARGEST_PLAIN_COPY = 5 << 30


class _Bucket(Storage):
    """What S3 and Google Cloud Storage have in common."""

    _fs: Any

    def __init__(self, url: str) -> None:
        self.url = printable(url.rstrip("/"))
        self._bucket, _, prefix = url.partition("://")[2].rstrip("/").partition("/")
        self._prefix = prefix and f"{prefix}/"
        self._listed_metadata: dict[Entry, dict[str, str]] = {}
        self._connect()

    def _path(self, name: str) -> str:
        return f"{self._bucket}/{self._prefix}{name}"

    def _run(self, request: Coroutine[Any, Any, Any]) -> Any:
        return services.run(self._fs, request)

    async def _page(self, prefix: str, token: str | None) -> tuple[list[Entry], str | None]:
        """Returns one page of a listing, in any order, and the token for the next page."""
        page = await self._service.list_page(self._fs, self._bucket, prefix, whole=False, token=token)
        entries = [Entry(each.key.removeprefix(self._prefix), each.size, each.version) for each in page.objects]
        listed = zip(entries, page.objects, strict=True)
        self._listed_metadata |= {entry: each.metadata for entry, each in listed if each.metadata}
        return entries, page.token

    async def _head(self, name: str) -> Any:
        raise NotImplementedError

    def _metadata(self, entry: Entry) -> dict[str, str]:
        """Returns the object's metadata, or nothing if the object has changed since it was listed."""
        raise NotImplementedError

    def _new_metadata(self, name: str, hash: str) -> dict[str, str]:
        return {_CONTENT_HASH: hash, _PATH_HASH: self._path_hash(name)}

    def _path_hash(self, name: str) -> str:
        return digest(self._path(name).encode())

    def _connect(self) -> None:
        """Makes a first request, so that a dead endpoint is reported before any work."""
        self._service = services.service_of(self.url, "remote")
        from tfbuild.cloud.network import SECONDS_FOR_FIRST_ANSWER  # only now is its package known to be there

        with self._explained():
            self._fs = services.open_file_system(self._service)
            self._run(asyncio.wait_for(self._page(f"{self._prefix}{SCRATCH}/", None), SECONDS_FOR_FIRST_ANSWER))

    def entries(self, folder: str) -> list[Entry]:
        with self._explained():
            found, token = self._run(self._page(self._prefix + folder, None))
            while token:
                more, token = self._run(self._page(self._prefix + folder, token))
                found += more
        return [entry for entry in found if entry.name != folder]  # consoles mark a folder with an empty object

    def exists(self, name: str) -> bool:
        with self._explained(name), contextlib.suppress(FileNotFoundError):
            self._run(self._head(name))
            return True
        return False

    def _version_and_time(self, head: Any) -> tuple[str, float]:
        raise NotImplementedError

    def _put_if(self, name: str, data: bytes, version: str | None) -> None:
        """Raises FileExistsError if the condition does not hold."""
        raise NotImplementedError

    def get(self, name: str) -> Stored | None:
        with self._explained(name), contextlib.suppress(FileNotFoundError):
            # If the object changes between the two requests, the version is the older one, and no write relies on it.
            about = self._version_and_time(self._run(self._head(name)))
            return Stored(self._run(self._fs._cat_file(self._path(name))), *about)
        return None

    def read(self, name: str, start: int, end: int) -> bytes:
        with self._explained(name):
            data: bytes = self._run(self._fs._cat_file(self._path(name), start=start, end=end))
        return data

    def put_if_unchanged(self, name: str, data: bytes, version: str | None) -> bool:
        self.before_change()
        # Asking first also protects, all but a moment, on a server that ignores the condition.
        if ((stored := self.get(name)) and stored.version) != version:
            return False
        with self._explained(name), contextlib.suppress(FileExistsError):
            self._put_if(name, data, version)
            return True
        return (stored := self.get(name)) is not None and stored.data == data  # a retry meets its own first try

    def stored_hash(self, entry: Entry) -> str | None:
        return self._metadata(entry).get(_CONTENT_HASH)

    def was_pushed(self, entry: Entry) -> bool:
        return self._metadata(entry).get(_PATH_HASH) == self._path_hash(entry.name)

    def blocks(self, entry: Entry) -> Iterator[bytes]:
        """Sizes each block to take about a second, so that a slow link shows progress and a retry repeats little."""
        start, size = 0, _FIRST_BLOCK_BYTES
        while start < entry.size:
            end, started = min(entry.size, start + size), time.monotonic()
            block = self.read(entry.name, start, end)
            quick = time.monotonic() - started < 1
            start, size = end, min(size * 2, PART_BYTES) if quick else max(size // 2, _SMALLEST_BLOCK_BYTES)
            yield block

    def _send(self, name: str, content: Path | bytes, progress: Callable[[int], None], **options: object) -> None:
        from tfbuild.cloud.network import on_bytes_sent

        async def upload() -> None:
            on_bytes_sent.set(progress)
            if isinstance(content, bytes):
                await self._fs._pipe_file(self._path(name), content, **options)
            else:
                # S3 takes 10,000 parts at most, and GCS only multiples of 256 kiB.
                part = PART_BYTES * (1 + content.stat().st_size // (10_000 * PART_BYTES))
                await self._fs._put_file(str(content), self._path(name), chunksize=part, **options)

        self.before_change()
        with self._explained(name):
            try:
                self._run(upload())
            except FileNotFoundError:  # an upload in parts had ended on the server, but the answer was lost
                self._run(upload())

    def remove(self, name: str) -> None:
        self.before_change()
        with self._explained(name), contextlib.suppress(FileNotFoundError):
            self._run(self._fs._rm_file(self._path(name)))

    @contextlib.contextmanager
    def _explained(self, name: str = "") -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the clients' errors, and those of the libraries below them, share no base
            place = f"{self.url}/{printable(name)}".rstrip("/")
            raise TfbuildError(f"{place}: {self._describe(error, name)}") from None

    def _describe(self, error: Exception, name: str) -> str:
        if isinstance(error, FileNotFoundError) and name:
            return "it was removed meanwhile. A push or `tfbuild gc` may have done so. Run the command again."
        return services.describe_failure(self._service, error, bucket=self._bucket, setting="[remote] url")


class S3(_Bucket):
    async def _head(self, name: str) -> Any:
        return await self._fs._call_s3("head_object", Bucket=self._bucket, Key=self._prefix + name)

    def _version_and_time(self, head: Any) -> tuple[str, float]:
        return head["ETag"], head["LastModified"].timestamp()

    def _put_if(self, name: str, data: bytes, version: str | None) -> None:
        put = partial(self._fs._call_s3, "put_object", Bucket=self._bucket, Key=self._prefix + name, Body=data)
        try:
            self._run(put(IfMatch=version) if version else put(IfNoneMatch="*"))
        except OSError as error:
            from tfbuild.cloud.s3_client import status_of

            status = status_of(error)
            if status in (HTTPStatus.PRECONDITION_FAILED, HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                raise FileExistsError from None
            if status != HTTPStatus.NOT_IMPLEMENTED:
                raise
            self._run(put())

    def _metadata(self, entry: Entry) -> dict[str, str]:
        with self._explained(entry.name):
            head = self._run(self._head(entry.name))
        # An ETag is only ever compared: in a directory bucket, or after an upload in parts, it is no MD5.
        if head.get("ETag") != entry.version:
            return {}
        return {key.lower(): value for key, value in head["Metadata"].items()}

    def put(self, name: str, content: Path | bytes, hash: str, progress: Callable[[int], None] = no_progress) -> None:
        self._send(name, content, progress, Metadata=self._new_metadata(name, hash))

    def copy(self, entry: Entry, name: str, hash: str, progress: Callable[[int], None] = no_progress) -> None:
        self.before_change()
        metadata = self._new_metadata(name, hash)
        if entry.size > _LARGEST_PLAIN_COPY:
            request = self._fs._cp_file(self._path(entry.name), self._path(name), Metadata=metadata)
        else:
            request = self._fs._call_s3(
                "copy_object",
                Bucket=self._bucket,
                Key=self._prefix + name,
                CopySource={"Bucket": self._bucket, "Key": self._prefix + entry.name},
                CopySourceIfMatch=entry.version,  # or other bytes could get this hash
                MetadataDirective="REPLACE",
                Metadata=metadata,
            )
        with self._explained(entry.name):
            self._run(request)
        progress(entry.size)


class Gcs(_Bucket):
    async def _head(self, name: str) -> Any:
        return await self._fs._call("GET", "b/{}/o/{}", self._bucket, self._prefix + name)

    def _version_and_time(self, head: Any) -> tuple[str, float]:
        about = json.loads(head[1])
        return str(about["generation"]), datetime.fromisoformat(about["updated"]).timestamp()

    def _put_if(self, name: str, data: bytes, version: str | None) -> None:
        """Calls the API itself, since older versions of gcsfs pass on no generation. 0 stands for no object."""
        url = f"{self._fs._location}/upload/storage/v1/b/{self._bucket}/o"
        query = {"uploadType": "media", "name": self._prefix + name, "ifGenerationMatch": version or "0"}
        self._run(self._fs._call("POST", url, data=data, headers={"Content-Type": "application/octet-stream"}, **query))

    def _metadata(self, entry: Entry) -> dict[str, str]:
        return self._listed_metadata.get(entry, {})

    def put(self, name: str, content: Path | bytes, hash: str, progress: Callable[[int], None] = no_progress) -> None:
        self._send(name, content, progress, metadata=self._new_metadata(name, hash))

    def copy(self, entry: Entry, name: str, hash: str, progress: Callable[[int], None] = no_progress) -> None:
        """Calls the rewrite API, since gcsfs's own copy cannot give the new object other metadata."""
        self.before_change()
        objects = (self._bucket, self._prefix + entry.name, self._bucket, self._prefix + name)
        options = {
            "json": {"metadata": self._new_metadata(name, hash), "contentType": "application/octet-stream"},
            "ifSourceGenerationMatch": entry.version,  # or other bytes could get this hash
            "json_out": True,
        }
        answer: dict[str, Any] = {}
        with self._explained(entry.name):
            while not answer.get("done"):
                options["rewriteToken"] = answer.get("rewriteToken")
                answer = self._run(self._fs._call("POST", "b/{}/o/{}/rewriteTo/b/{}/o/{}", *objects, **options))
        progress(entry.size)
