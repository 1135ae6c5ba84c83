"""What tfbuild asks of a bucket, and how a failure is worded. `s3` and `gcs` turn it into each service's requests."""

import contextlib
import io
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from http import HTTPStatus
from typing import NamedTuple

from tfbuild.cloud.network import Request, Response, Session
from tfbuild.errors import AccessDenied, TfbuildError
from tfbuild.text import printable

PART_BYTES = 16 << 20

Metadata = dict[str, str]
Progress = Callable[[int], None]  # is told of this many more bytes

_SECRET = re.compile(r"(AWS|FSSPEC)_\w*(KEY|KEY_ID|SECRET|TOKEN)")  # the names of variables that may hold one


class Listed(NamedTuple):
    key: str
    size: int
    version: str  # the ETag without quotes, or Google's generation
    metadata: Metadata | None = None  # S3's listings leave it out


class Refused(Exception):
    """The store answered with an error."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason or f"status {status}")
        self.status = status


class Expired(Exception):
    """The store no longer takes the token."""


class NoCredentials(Exception):
    """They are missing, or their helper has failed."""


class Client(ABC):
    """One bucket, for any number of threads. Call its methods under `explained`.

    FileNotFoundError means that the object, or the version that was asked for, is not there.
    """

    CREDENTIALS: str  # for messages: where the user sets the credentials
    ENDPOINT: str  # and the endpoint
    _session: Session

    def __init__(self, bucket: str, purpose: str) -> None:
        self.bucket, self._setting = bucket, "[remote] url" if purpose == "remote" else "the source's path"

    @abstractmethod
    def configure(self) -> None:
        """Reads the environment."""

    @abstractmethod
    def listing(self, prefix: str, *, whole: bool) -> Iterator[Listed]:
        """Yields all the objects below a prefix, or without `whole` only the objects and folders directly in it.

        The order is arbitrary. A folder's key ends with a slash, and so does the prefix unless it is blank.
        """

    @abstractmethod
    def head(self, key: str) -> Listed: ...

    @abstractmethod
    def get(self, key: str) -> tuple[bytes, str, float]:
        """Returns the content, the version and the time of the last change."""

    @abstractmethod
    def put(self, key: str, file: io.BufferedIOBase, size: int, metadata: Metadata, progress: Progress) -> None: ...

    @abstractmethod
    def put_if(self, key: str, data: bytes, version: str | None) -> bool:
        """Writes an object only if it has this version, or is absent. Returns whether it did."""

    @abstractmethod
    def copy(self, origin: Listed, key: str, metadata: Metadata) -> None:
        """Copies that very version on the server, and gives the copy other metadata."""

    @abstractmethod
    def remove(self, key: str) -> None: ...

    def read(self, key: str, start: int, end: int) -> bytes:
        request = self._download(key, "")
        request.headers["Range"] = f"bytes={start}-{end - 1}"
        response = self._send(request, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE)
        if response.status == HTTPStatus.OK:  # it has ignored the range
            return response.body[start:end]
        return response.body if response.status == HTTPStatus.PARTIAL_CONTENT else b""

    def start_download(self, key: str, version: str) -> Future[Response]:
        request = self._authorized(self._download(key, version))
        request.wants_head = "Accept-Encoding" in request.headers
        return self._session.start(request)

    def download(self, key: str, version: str, size: int, limit: int, started: Future[Response] | None) -> bytes:
        """Returns the file that a listed object holds. Unless `limit` is -1, a compressed one is cut off there."""
        # One that was refused is sent anew: the token may have expired while it waited, or the region be known by now.
        if not started or (response := started.result()).status != HTTPStatus.OK:
            response = self._send(self._download(key, version))
        return self._content(response, size, limit)

    @abstractmethod
    def _download(self, key: str, version: str) -> Request:
        """Without a version, it asks for the newest."""

    @abstractmethod
    def _content(self, response: Response, size: int, limit: int) -> bytes: ...

    @abstractmethod
    def _authorized(self, request: Request) -> Request:
        """Adds the credentials. It runs outside every time limit, since their helper may be waiting for its user."""

    @abstractmethod
    def _failure(self, request: Request, response: Response) -> Exception: ...

    def _exchange(self, request: Request) -> Response:
        return self._session.start(self._authorized(request)).result()

    def _send(self, request: Request, *allowed: int) -> Response:
        """Raises an error unless the status means success or is allowed."""
        response = self._exchange(request)
        if response.status < HTTPStatus.MULTIPLE_CHOICES or response.status in allowed:
            return response
        if response.status in (HTTPStatus.NOT_FOUND, HTTPStatus.PRECONDITION_FAILED):
            raise FileNotFoundError
        raise self._failure(request, response)

    @contextlib.contextmanager
    def explained(self, url: str, if_gone: str = "") -> Iterator[None]:
        """Turns every failure into a TfbuildError. Without `if_gone`, what is not found must be the bucket."""
        try:
            yield
        except Exception as error:  # those of the credentials' libraries and of the parsers share no base
            # Formats pass over a folder that they may not look into, which must not hide a token that has expired.
            kind = AccessDenied if _is_denial(error) else TfbuildError
            raise kind(f"{printable(url.rstrip('/'))}: {self._describe(error, if_gone)}") from None

    def _describe(self, error: Exception, if_gone: str) -> str:
        cause, places = _without_secrets(str(error)), f"{self._setting} and {self.ENDPOINT}"
        if isinstance(error, FileNotFoundError) and not error.filename:
            return if_gone or f'there is no bucket "{printable(self.bucket)}". Create it, or check {places}.'
        if isinstance(error, Expired):
            return f"the token has expired or is invalid ({cause}). Renew the credentials ({self.CREDENTIALS})."
        if _is_denial(error) or isinstance(error, NoCredentials):
            return f"access was denied ({cause}). Check the credentials ({self.CREDENTIALS}) and what they allow."
        if isinstance(error, ConnectionError):
            return f"the connection failed ({cause}). Check the network and {self.ENDPOINT}, then run it again."
        return f"the request failed ({cause}). Check {places}, then run it again."


def _is_denial(error: Exception) -> bool:
    return isinstance(error, Refused) and error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)


def _without_secrets(text: str) -> str:
    for secret in filter(None, (value.strip() for name, value in os.environ.items() if _SECRET.fullmatch(name))):
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
    text = re.sub(r"(?<=://)\S*@|\?[^\s\"']+", "", text)
    return printable(" ".join(text.split())[:300].rstrip("."))
