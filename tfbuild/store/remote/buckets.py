"""S3 and Google Cloud Storage, through fsspec. Each object carries its hash in its metadata."""

import contextlib
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfbuild.errors import TfbuildError
from tfbuild.extras import importing
from tfbuild.store.remote.storage import Entry, Storage
from tfbuild.text import printable

_STAMP = "xxh3"
_PART_BYTES = 16 << 20
_LARGEST_PLAIN_COPY = 5 << 30
_SECONDS_TO_CONNECT = 5
_SECONDS_OF_SILENCE = 20
_SECONDS_FOR_FIRST_ANSWER = 10  # with all its retries
_SECRETS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


class _Bucket(Storage):
    _fs: Any
    _credentials: str  # where they come from
    _endpoint: str

    def __init__(self, url: str) -> None:
        self.url = printable(url.rstrip("/"))
        self._bucket, _, prefix = url.partition("://")[2].rstrip("/").partition("/")
        self._prefix = prefix and f"{prefix}/"

    def _path(self, name: str) -> str:
        return f"{self._bucket}/{self._prefix}{name}"

    def _page(self, prefix: str, token: str | None, **options: int) -> tuple[list[Entry], str | None]:
        """fsspec's own `ls` cannot tell an empty prefix from a missing bucket, and may list the prefix's parent."""
        raise NotImplementedError

    def _knock(self) -> None:
        """Retries that suit a long transfer would take minutes to give up on a dead endpoint."""
        with self._explained():
            self._page(f"{self._prefix}index.json", None, timeout=_SECONDS_FOR_FIRST_ANSWER)

    def entries(self, folder: str) -> list[Entry]:
        with self._explained():
            found, token = self._page(self._prefix + folder, None)
            while token:
                more, token = self._page(self._prefix + folder, token)
                found += more
        return [entry for entry in found if entry.name != folder]  # consoles mark a folder with an empty object

    def blocks(self, entry: Entry) -> Iterator[bytes]:
        for start in range(0, entry.size, _PART_BYTES):
            with self._explained(entry.name):
                block = self._fs.cat_file(self._path(entry.name), start=start, end=min(entry.size, start + _PART_BYTES))
            yield block

    def _send(self, name: str, content: Path | bytes, **options: object) -> None:
        with self._explained(name):
            if isinstance(content, bytes):
                self._fs.pipe_file(self._path(name), content, **options)
            else:
                # S3 takes 10,000 parts at most, and GCS only multiples of 256 kiB.
                part = _PART_BYTES * (1 + content.stat().st_size // (10_000 * _PART_BYTES))
                self._fs.put_file(str(content), self._path(name), chunksize=part, **options)

    def remove(self, name: str) -> None:
        with self._explained(name), contextlib.suppress(FileNotFoundError):
            self._fs.rm_file(self._path(name))

    @contextlib.contextmanager
    def _explained(self, name: str = "") -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the clients' errors, and those of the libraries below them, share no base
            place = f"{self.url}/{printable(name)}".rstrip("/")
            raise TfbuildError(f"{place}: {self._in_words(error, name)}") from None

    def _in_words(self, error: Exception, name: str) -> str:
        kinds = " ".join(kind.__name__ for kind in type(error).__mro__)
        cause = _without_secrets(str(error)) or "no answer in time"
        if isinstance(error, FileNotFoundError):
            if name:
                return "it vanished meanwhile. Run the command again once nobody else is pushing."
            return f'there is no bucket "{self._bucket}". Create it, or check [remote] url and {self._endpoint}.'
        if re.search("Permission|Credential|Auth|Token|Profile", kinds) or re.search(r"^Forbidden|, 401$", str(error)):
            return f"access was denied ({cause}). Check the credentials ({self._credentials}) and what they allow."
        if re.search("Connect|Timeout|HTTPClient|ClientPayload|ClientOS|Incomplete", kinds):
            return f"the connection failed ({cause}). Check the network and {self._endpoint}, then run it again."
        return f"the request failed ({cause}). Check [remote] url and {self._endpoint}, then run it again."


def _without_secrets(text: str) -> str:
    for secret in filter(None, map(os.environ.get, _SECRETS)):
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
    text = re.sub(r"(?<=://)\S*@|\?[^\s\"']+", "", text)
    return printable(" ".join(text.split())[:300].rstrip("."))


class S3(_Bucket):
    _credentials = "AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
    _endpoint = "AWS_ENDPOINT_URL"

    def __init__(self, url: str) -> None:
        super().__init__(url)
        with importing("s3", "s3fs", "An s3:// remote"):
            import s3fs

        settings = {
            "connect_timeout": _SECONDS_TO_CONNECT,
            "read_timeout": _SECONDS_OF_SILENCE,
            "max_pool_connections": 32,
            "retries": {"mode": "standard"} | ({} if "AWS_MAX_ATTEMPTS" in os.environ else {"total_max_attempts": 3}),
        }
        with self._explained():
            self._fs = s3fs.S3FileSystem(
                config_kwargs=settings, max_concurrency=2, use_listings_cache=False, skip_instance_cache=True
            )
        self._fs.retries = 2  # these multiply botocore's, but only they cover a download that breaks off
        self._knock()

    def _page(self, prefix: str, token: str | None, **options: int) -> tuple[list[Entry], str | None]:
        more = {"ContinuationToken": token} if token else {}
        page = self._fs.call_s3("list_objects_v2", Bucket=self._bucket, Prefix=prefix, Delimiter="/", **more, **options)
        entries = [
            Entry(each["Key"].removeprefix(self._prefix), each["Size"], each.get("ETag", ""))
            for each in page.get("Contents", ())
        ]
        return entries, page.get("NextContinuationToken")

    def put(self, name: str, content: Path | bytes, hash: str) -> None:
        self._send(name, content, Metadata={_STAMP: hash})

    def copy(self, entry: Entry, name: str, hash: str) -> None:
        with self._explained(entry.name):
            if entry.size > _LARGEST_PLAIN_COPY:
                self._fs.cp_file(self._path(entry.name), self._path(name), Metadata={_STAMP: hash})
                return
            self._fs.call_s3(
                "copy_object",
                Bucket=self._bucket,
                Key=self._prefix + name,
                CopySource={"Bucket": self._bucket, "Key": self._prefix + entry.name},
                CopySourceIfMatch=entry.version,  # or other bytes could get this hash
                MetadataDirective="REPLACE",
                Metadata={_STAMP: hash},
            )

    def stamp(self, entry: Entry) -> str | None:
        with self._explained(entry.name):
            head = self._fs.call_s3("head_object", Bucket=self._bucket, Key=self._prefix + entry.name)
        metadata: dict[str, str] = {key.lower(): value for key, value in head["Metadata"].items()}
        return metadata.get(_STAMP) if head.get("ETag") == entry.version else None


class Gcs(_Bucket):
    _credentials = "GOOGLE_APPLICATION_CREDENTIALS, or `gcloud auth application-default login`"
    _endpoint = "STORAGE_EMULATOR_HOST (if set)"

    def __init__(self, url: str) -> None:
        super().__init__(url)
        logging.getLogger("gcsfs").addHandler(logging.NullHandler())  # it logs a traceback with each error
        with importing("gcs", "gcsfs", "A gs:// remote"):
            import aiohttp
            from gcsfs.core import GCSFileSystem  # the JSON API alone; the package's default class also uses gRPC

        self._stamps: dict[Entry, str | None] = {}
        patience = aiohttp.ClientTimeout(sock_connect=_SECONDS_TO_CONNECT, sock_read=_SECONDS_OF_SILENCE)
        with self._explained():
            self._fs = GCSFileSystem(
                consistency="md5", requests_timeout=patience, use_listings_cache=False, skip_instance_cache=True
            )
        self._knock()

    def _page(self, prefix: str, token: str | None, **options: int) -> tuple[list[Entry], str | None]:
        query = {"prefix": prefix, "delimiter": "/", "pageToken": token}
        page = self._fs.call("GET", "b/{}/o", self._bucket, json_out=True, **query, **options)
        stamps = {}
        for each in page.get("items", ()):
            entry = Entry(each["name"].removeprefix(self._prefix), int(each["size"]), str(each["generation"]))
            stamps[entry] = (each.get("metadata") or {}).get(_STAMP)
        self._stamps |= stamps
        return list(stamps), page.get("nextPageToken")

    def put(self, name: str, content: Path | bytes, hash: str) -> None:
        self._send(name, content, metadata={_STAMP: hash})

    def copy(self, entry: Entry, name: str, hash: str) -> None:
        with self._explained(entry.name):
            self._fs.cp_file(self._path(entry.name), self._path(name))  # the metadata goes with it

    def stamp(self, entry: Entry) -> str | None:
        return self._stamps.get(entry)
