"""The requests of Google Cloud Storage's JSON API. google-auth finds the credentials."""

import base64
import gzip
import hashlib
import io
import os
import threading
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, urlencode

import google.auth
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError, TransportError
from google.auth.transport.requests import Request as TokenTransport
from msgspec import DecodeError, json
from msgspec.structs import replace

from tfbuild.cloud import client
from tfbuild.cloud.client import Client, Expired, Listed, Metadata, NoCredentials, Progress, Refused
from tfbuild.cloud.network import Request, Response, Session, counted_once, is_busy

_SCOPE = "https://www.googleapis.com/auth/devstorage.read_write"
_JSON = {"Content-Type": "application/json"}
_BYTES = "application/octet-stream"
_INCOMPLETE = 308


class Gcs(Client):
    CREDENTIALS = "GOOGLE_APPLICATION_CREDENTIALS, or `gcloud auth application-default login`"
    ENDPOINT = "STORAGE_EMULATOR_HOST (if set)"

    def configure(self) -> None:
        host = os.environ.get("STORAGE_EMULATOR_HOST", "").rstrip("/")
        host = "https://storage.googleapis.com" if host in ("", "default") else host
        self._endpoint = host if "://" in host else f"http://{host}"
        self._session, self._renewing = Session(is_busy), threading.Lock()
        self._credentials: Any = None
        if os.environ.get("FSSPEC_GCS_TOKEN") != "anon":
            try:
                self._credentials, _ = google.auth.default([_SCOPE])
            except DefaultCredentialsError as error:  # the bucket may be public
                if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
                    raise NoCredentials(str(error)) from None

    def _path(self, key: str) -> str:
        return f"/b/{quote(self.bucket, '')}/o" + (key and f"/{quote(key, '')}")

    def _url(self, key: str, api: str = "", then: str = "", **query: str | None) -> str:
        given = urlencode({name: value for name, value in query.items() if value}, quote_via=quote)
        return f"{self._endpoint}{api}/storage/v1{self._path(key)}{then}?{given}".rstrip("?")

    def _authorized(self, request: Request) -> Request:
        headers = dict(request.headers)
        if self._credentials:
            try:
                with self._renewing:
                    if not self._credentials.valid:
                        self._credentials.refresh(TokenTransport())
                    self._credentials.apply(headers)
            except TransportError as error:
                raise ConnectionError(str(error)) from None
            except GoogleAuthError as error:
                raise NoCredentials(str(error)) from None
        return replace(request, headers=headers)

    def _failure(self, request: Request, response: Response) -> Exception:
        try:
            reason = json.decode(response.body)["error"]["message"]
        except (DecodeError, LookupError, TypeError):
            reason = response.body.decode(errors="replace")
        if response.status == HTTPStatus.UNAUTHORIZED and self._credentials:
            return Expired(reason or "status 401")
        return Refused(response.status, reason)

    def _json(self, request: Request) -> Any:
        return json.decode(self._send(request).body)

    # Reading

    def listing(self, prefix: str, *, whole: bool) -> Iterator[Listed]:
        query = {"prefix": prefix, "fields": "items(name,size,generation,metadata),prefixes,nextPageToken"}
        query["delimiter"] = "" if whole else "/"
        while True:
            page = self._json(Request("GET", self._url("", **query)))
            yield from map(_listed, page.get("items", ()))
            yield from (Listed(folder, 0, "") for folder in page.get("prefixes", ()))
            if not (token := page.get("nextPageToken")):
                return
            query["pageToken"] = token

    def head(self, key: str) -> Listed:
        return _listed(self._json(Request("GET", self._url(key))))

    def get(self, key: str) -> tuple[bytes, str, float]:
        """If the object changes between the two requests, the version is the older one, and no write relies on it."""
        about = self._json(Request("GET", self._url(key)))
        data = self._send(self._download(key, "")).body
        return data, str(about["generation"]), datetime.fromisoformat(about["updated"]).timestamp()

    def _download(self, key: str, version: str) -> Request:
        """A listed version comes as it is stored. Google would unpack gzip itself, and then send no length."""
        url = self._url(key, "/download", alt="media", generation=version)
        return Request("GET", url, {"Accept-Encoding": "gzip"} if version else {})

    def _content(self, response: Response, size: int, limit: int) -> bytes:
        if response.headers.get("content-encoding") == "gzip":
            return gzip.GzipFile(fileobj=io.BytesIO(response.body)).read(limit)
        return response.body

    # Writing

    def put(self, key: str, file: io.BufferedIOBase, size: int, metadata: Metadata, progress: Progress) -> None:
        """Each part starts where the server says that it has got to, since it may keep half of one."""
        md5 = hashlib.file_digest(file, partial(hashlib.md5, usedforsecurity=False)).digest()
        about = {"contentType": _BYTES, "metadata": metadata, "md5Hash": base64.b64encode(md5).decode()}
        begin = Request("POST", self._url("", "/upload", uploadType="resumable", name=key), _JSON, json.encode(about))
        url, start, reach = self._send(begin).headers["location"], 0, counted_once(progress)
        while True:
            file.seek(start)
            data, asking = file.read(client.PART_BYTES), {"Content-Range": f"bytes */{size}"}
            headers = {"Content-Range": f"bytes {start}-{start + len(data) - 1}/{size}"} if data else asking
            part = Request("PUT", url, headers, data, partial(reach, start=start))
            answer = response = self._send(part, _INCOMPLETE, HTTPStatus.BAD_REQUEST)
            if response.status == HTTPStatus.BAD_REQUEST:  # an emulator refuses bytes that it already has
                answer = self._exchange(Request("PUT", url, asking))
            if answer.status < HTTPStatus.MULTIPLE_CHOICES:
                return
            stored = int(answer.headers.get("range", "-").rpartition("-")[2] or -1) + 1
            if stored <= start:
                raise self._failure(part, response)
            start = stored

    def put_if(self, key: str, data: bytes, version: str | None) -> bool:
        url = self._url("", "/upload", uploadType="media", name=key, ifGenerationMatch=version or "0")  # 0 is absent
        response = self._send(Request("POST", url, {"Content-Type": _BYTES}, data), HTTPStatus.PRECONDITION_FAILED)
        return response.status != HTTPStatus.PRECONDITION_FAILED

    def copy(self, origin: Listed, key: str, metadata: Metadata) -> None:
        target, body = f"/rewriteTo{self._path(key)}", json.encode({"contentType": _BYTES, "metadata": metadata})
        answer: dict[str, Any] = {}
        while not answer.get("done"):
            query = {"ifSourceGenerationMatch": origin.version, "rewriteToken": answer.get("rewriteToken")}
            answer = self._json(Request("POST", self._url(origin.key, "", target, **query), _JSON, body))

    def remove(self, key: str) -> None:
        self._send(Request("DELETE", self._url(key)), HTTPStatus.NOT_FOUND)


def _listed(about: dict[str, Any]) -> Listed:
    return Listed(about["name"], int(about["size"]), str(about["generation"]), about.get("metadata") or {})
