"""Lists and downloads the objects of a bucket that is a source. Every failure is a TfbuildError, never an OSError."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from http import HTTPStatus
from typing import NamedTuple

from tfbuild.cloud import services
from tfbuild.errors import AccessDenied, TfbuildError
from tfbuild.text import printable


class Listed(NamedTuple):
    key: str  # that of a folder ends with a slash
    size: int = 0
    version: str = ""


class Objects(ABC):
    def __init__(self, url: str) -> None:
        self._url, self._bucket = url, url.partition("://")[2]
        self._service, self._has_answered = services.service_of(url, "source"), False
        with self._explained(""):
            self._fs = services.open_file_system(self._service)

    @abstractmethod
    async def _page(self, prefix: str, whole: bool, token: str | None) -> tuple[list[Listed], str | None]:
        """Returns one page of a listing, and the token for the next."""

    @abstractmethod
    async def _download(self, key: str, version: str) -> bytes:
        """Raises FileNotFoundError if that version is gone."""

    def listing(self, prefix: str, *, whole: bool) -> Iterator[Listed]:
        """Yields all the objects below a prefix, or without `whole` only the objects and folders directly in it."""
        from tfbuild.cloud.network import SECONDS_FOR_FIRST_ANSWER

        token = None
        while True:
            seconds = None if self._has_answered else SECONDS_FOR_FIRST_ANSWER
            with self._explained(prefix):
                page, token = services.run(self._fs, asyncio.wait_for(self._page(prefix, whole, token), seconds))
            self._has_answered = True
            yield from page
            if not token:
                return

    def download(self, key: str, *, version: str) -> bytes:
        """Without a version, it takes the newest."""
        with self._explained(key), contextlib.suppress(FileNotFoundError):
            data: bytes = services.run(self._fs, self._download(key, version))
            return data
        raise self.changed(key)

    def changed(self, key: str) -> TfbuildError:
        return TfbuildError(f"{self._url}/{printable(key)}: changed during the build. Run it again.")

    @contextlib.contextmanager
    def _explained(self, key: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the clients' errors, and those of the libraries below them, share no base
            cause = services.describe_failure(self._service, error, bucket=self._bucket, setting="the source's path")
            kind = AccessDenied if self._service.is_access_denied(error) else TfbuildError
            raise kind(f"{f'{self._url}/{printable(key)}'.rstrip('/')}: {cause}") from None


class _S3(Objects):
    async def _page(self, prefix: str, whole: bool, token: str | None) -> tuple[list[Listed], str | None]:
        from tfbuild.cloud.s3_client import parse_times_quickly

        await parse_times_quickly(self._fs)
        options = ({} if whole else {"Delimiter": "/"}) | ({"ContinuationToken": token} if token else {})
        page = await self._fs._call_s3("list_objects_v2", Bucket=self._bucket, Prefix=prefix, **options)
        if page.get("IsTruncated") and not page.get("NextContinuationToken"):
            raise OSError("the listing breaks off")
        objects = [
            Listed(each["Key"], each["Size"], each.get("ETag") or f"at {each['LastModified']}")
            for each in page.get("Contents", ())
        ]
        folders = [Listed(each["Prefix"]) for each in page.get("CommonPrefixes", ())]
        return objects + folders, page.get("NextContinuationToken")

    async def _download(self, key: str, version: str) -> bytes:
        from tfbuild.cloud.s3_client import status_of

        try:
            data: bytes = await self._fs.download(self._bucket, key, None if version[:3] in ("", "at ") else version)
        except OSError as error:
            if status_of(error) == HTTPStatus.PRECONDITION_FAILED:
                raise FileNotFoundError from None
            raise
        return data


class _Gcs(Objects):
    async def _page(self, prefix: str, whole: bool, token: str | None) -> tuple[list[Listed], str | None]:
        query = {"prefix": prefix, "delimiter": None if whole else "/", "pageToken": token}
        fields = "items(name,size,generation),prefixes,nextPageToken"
        page = await self._fs._call("GET", "b/{}/o", self._bucket, json_out=True, fields=fields, **query)
        objects = [Listed(each["name"], int(each["size"]), str(each["generation"])) for each in page.get("items", ())]
        return objects + list(map(Listed, page.get("prefixes", ()))), page.get("nextPageToken")

    async def _download(self, key: str, version: str) -> bytes:
        url = f"{self._fs._location}/download/storage/v1/b/{{}}/o/{{}}"
        data: bytes = (await self._fs._call("GET", url, self._bucket, key, alt="media", generation=version or None))[1]
        return data


def connect(url: str) -> Objects:
    """`url` is that of a bucket, without a prefix."""
    return _S3(url) if url.startswith("s3") else _Gcs(url)
