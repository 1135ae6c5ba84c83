"""The requests of S3. botocore finds the credentials and the endpoint, and libcurl signs.

botocore's own requests take several times as long. These carry only the headers that every store knows: Content-MD5
protects an upload, and not the newer x-amz-checksum headers.
"""

import base64
import contextlib
import hashlib
import io
import os
import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, unquote_plus, urlencode
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import botocore.session
import pycurl
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest, AWSResponse
from botocore.config import Config
from msgspec.structs import replace

from tfbuild.cloud import client
from tfbuild.cloud.client import Client, Expired, Listed, Metadata, NoCredentials, Progress, Refused
from tfbuild.cloud.network import Request, Response, Session, counted_once, is_busy

LARGEST_PLAIN_COPY = 5 << 30

_MOST_PARTS = 10_000
_PARTS_AT_ONCE = 2
_META = "x-amz-meta-"
_DOTS = re.compile(r"/\.\.?(?:/|$)")
_BY_TIME = "at "  # starts the version of an object that has no ETag
_TRANSIENT = ("RequestTimeout", "SlowDown", "InternalError", "IncompleteBody", "BadDigest", "XAmzContentSHA256Mismatch")
_EXPIRED = ("ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired", "InvalidToken", "InvalidTokenId")


class S3(Client):
    CREDENTIALS = "AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
    ENDPOINT = "AWS_ENDPOINT_URL"

    def configure(self) -> None:
        self._settings, self._credentials = botocore.session.Session(), None
        if os.environ.get("FSSPEC_S3_ANON", "").lower() not in ("true", "1"):
            self._credentials = _asked(self._settings.get_credentials)
            if self._credentials is None:
                raise NoCredentials("no credentials were found")
        trusted = self._settings.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE", "")
        self._session = Session(_is_transient, self._settings.get_config_variable("max_attempts") or 0, trusted)
        self._moving = threading.Lock()
        self._place = self._locate(None)

    def _locate(self, region: str | None) -> tuple[str, str]:
        """Returns the bucket's URL and its region, from a request that botocore prepares and never sends."""

        def answer(params: dict[str, Any], **_: Any) -> tuple[AWSResponse, dict[str, str]]:
            return AWSResponse(params["url"], 200, {}, None), {"url": params["url"]}

        s3 = self._settings.create_client("s3", region, config=Config(signature_version=botocore.UNSIGNED))
        s3.meta.events.register("before-call.s3.HeadBucket", answer)
        url, region = s3.head_bucket(Bucket=self.bucket)["url"], s3.meta.region_name
        return url.rstrip("/"), "us-east-1" if region in (None, "aws-global") else str(region)

    # Sending. A request's URL starts after the bucket's until it is authorized.

    def _authorized(self, request: Request) -> Request:
        (url, region), headers = self._place, dict(request.headers)
        url, has_dots = url + request.url, bool(_DOTS.search(request.url))
        options: dict[int, Any] = {pycurl.PATH_AS_IS: has_dots}
        if request.body:
            md5 = hashlib.md5(request.body, usedforsecurity=False)
            headers["Content-MD5"] = base64.b64encode(md5.digest()).decode()
        keys = self._credentials and _asked(self._credentials.get_frozen_credentials)
        service = "s3express" if self.bucket.endswith("--x-s3") else "s3"  # a directory bucket, or a usual one
        if keys and has_dots:  # libcurl signs no such path
            signed = AWSRequest(request.method, url, headers, request.body)
            S3SigV4Auth(keys, service, region).add_auth(signed)
            headers = dict(signed.headers)
        elif keys:
            options[pycurl.AWS_SIGV4] = f"aws:amz:{region}:{service}"
            options |= {pycurl.USERNAME: keys.access_key.strip(), pycurl.PASSWORD: keys.secret_key.strip()}
            headers["x-amz-content-sha256"] = hashlib.sha256(request.body).hexdigest()
            if keys.token:
                headers["x-amz-security-token"] = keys.token.strip()
        return replace(request, url=url, headers=headers, options=options)

    def _exchange(self, request: Request) -> Response:
        """Follows a bucket to its region."""
        place, response = self._place, super()._exchange(request)
        if response.status in (HTTPStatus.MOVED_PERMANENTLY, HTTPStatus.TEMPORARY_REDIRECT, HTTPStatus.BAD_REQUEST):
            region = response.headers.get("x-amz-bucket-region") or _field(response, "Region")
            if not region and _field(response, "Code") in ("PermanentRedirect", "IllegalLocationConstraintException"):
                region = super()._exchange(Request("HEAD", "/")).headers.get("x-amz-bucket-region", "")
            if region and region != place[1]:
                with self._moving:
                    if self._place is place:
                        self._place = self._locate(region)
                response = super()._exchange(request)
        if _hides_an_error(request, response):
            raise self._failure(request, response)
        return response

    def _failure(self, request: Request, response: Response) -> Exception:
        if request.method == "HEAD":  # the answer has no body to give the reason in
            again = self._exchange(Request("GET", request.url, {"Range": "bytes=0-0"}))
            response = again if again.status == response.status else response
        code, has_token = _field(response, "Code"), self._credentials and self._credentials.token
        reason = ": ".join(filter(None, (code, _field(response, "Message"))))
        if code in _EXPIRED or (has_token and not response.body and response.status == HTTPStatus.BAD_REQUEST):
            return Expired(reason or "status 400")
        return Refused(response.status, reason)

    def _send_if(self, request: Request, header: str, origin: Listed, *allowed: int) -> Response:
        """Sends a request on the condition that `origin` is unchanged. Ceph and Spaces match only a bare ETag."""
        quoted = replace(request, headers=request.headers | {header: f'"{origin.version}"'})
        response = self._send(quoted, HTTPStatus.PRECONDITION_FAILED, *allowed)
        if response.status != HTTPStatus.PRECONDITION_FAILED:
            return response
        if self.head(origin.key).version != origin.version:
            raise FileNotFoundError
        return self._send(replace(request, headers=request.headers | {header: origin.version}), *allowed)

    # Reading

    def listing(self, prefix: str, *, whole: bool) -> Iterator[Listed]:
        query = {"list-type": "2", "encoding-type": "url", "prefix": prefix} | ({} if whole else {"delimiter": "/"})
        while True:
            page = ElementTree.fromstring(self._send(Request("GET", _url("", query))).body)
            space = page.tag[: page.tag.find("}") + 1]
            if not page.tag.startswith(f"{space}ListBucket"):
                raise ValueError("the answer is no listing")
            decoded = unquote_plus if page.findtext(f"{space}EncodingType") == "url" else str
            for each in page.findall(f"{space}Contents"):
                key, size, etag = (each.findtext(space + name, "") for name in ("Key", "Size", "ETag"))
                version = etag.strip('"') or _BY_TIME + each.findtext(f"{space}LastModified", "")
                yield Listed(decoded(key), int(size), version)
            for each in page.findall(f"{space}CommonPrefixes"):
                yield Listed(decoded(each.findtext(f"{space}Prefix", "")), 0, "")
            if page.findtext(f"{space}IsTruncated") != "true":
                return
            if not (token := page.findtext(f"{space}NextContinuationToken")):
                raise ValueError("the listing breaks off")
            query["continuation-token"] = token

    def head(self, key: str) -> Listed:
        headers = self._send(Request("HEAD", _url(key))).headers
        metadata = {name.removeprefix(_META): value for name, value in headers.items() if name.startswith(_META)}
        return Listed(key, int(headers.get("content-length", 0)), headers.get("etag", "").strip('"'), metadata)

    def get(self, key: str) -> tuple[bytes, str, float]:
        headers = (response := self._send(self._download(key, ""))).headers
        return response.body, headers["etag"].strip('"'), parsedate_to_datetime(headers["last-modified"]).timestamp()

    def _download(self, key: str, version: str) -> Request:
        is_etag = version and not version.startswith(_BY_TIME)
        return Request("GET", _url(key), {"If-Match": f'"{version}"'} if is_etag else {})

    def _content(self, response: Response, size: int, limit: int) -> bytes:
        if len(response.body) != size:
            raise FileNotFoundError
        return response.body

    # Writing

    def put(self, key: str, file: io.BufferedIOBase, size: int, metadata: Metadata, progress: Progress) -> None:
        def send_part(url: str, start: int, end: int) -> str:
            with reading:
                file.seek(start)
                data = file.read(end - start)
            return self._send(Request("PUT", url, {}, data, counted_once(progress))).headers["etag"]

        if size <= client.PART_BYTES:
            self._send(Request("PUT", _url(key), _as_headers(metadata), file.read(), counted_once(progress)))
        else:
            reading = threading.Lock()
            self._in_parts(key, size, metadata, send_part)

    def put_if(self, key: str, data: bytes, version: str | None) -> bool:
        request, allowed = Request("PUT", _url(key), {}, data), (HTTPStatus.CONFLICT, HTTPStatus.NOT_IMPLEMENTED)
        try:
            if version:
                response = self._send_if(request, "If-Match", Listed(key, 0, version), *allowed)
            else:
                response = self._send(replace(request, headers={"If-None-Match": "*"}), *allowed)
        except FileNotFoundError:
            return False
        if response.status == HTTPStatus.NOT_IMPLEMENTED:
            self._send(request)
        return response.status != HTTPStatus.CONFLICT

    def copy(self, origin: Listed, key: str, metadata: Metadata) -> None:
        def send(url: str, headers: dict[str, str]) -> Response:
            request = Request("PUT", url, headers | {"x-amz-copy-source": quote(f"{self.bucket}/{origin.key}")})
            return self._send_if(request, "x-amz-copy-source-if-match", origin)

        def copy_part(url: str, start: int, end: int) -> str:
            return _field(send(url, {"x-amz-copy-source-range": f"bytes={start}-{end - 1}"}), "ETag")

        if origin.size <= LARGEST_PLAIN_COPY:
            send(_url(key), _as_headers(metadata) | {"x-amz-metadata-directive": "REPLACE"})
        else:
            self._in_parts(key, origin.size, metadata, copy_part)

    def _in_parts(self, key: str, size: int, metadata: Metadata, send_part: Callable[[str, int, int], str]) -> None:
        """`send_part` takes a part's URL and its range, and returns its ETag."""
        begun = self._send(Request("POST", _url(key, {"uploads": ""}), _as_headers(metadata)))
        upload, step = {"uploadId": _field(begun, "UploadId")}, max(client.PART_BYTES, -(-size // _MOST_PARTS))

        def part(number: int) -> str:
            url = _url(key, upload | {"partNumber": str(number)})
            etag = send_part(url, (number - 1) * step, min(number * step, size))
            return f"<Part><PartNumber>{number}</PartNumber><ETag>{escape(etag)}</ETag></Part>"

        try:
            with ThreadPoolExecutor(_PARTS_AT_ONCE, "tfbuild-part") as pool:
                parts = "".join(pool.map(part, range(1, -(-size // step) + 1)))
            body = f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>".encode()
            self._send(Request("POST", _url(key, upload), {"Content-Type": "application/xml"}, body))
        except Exception:
            with contextlib.suppress(Exception):  # it would hide the reason
                self._send(Request("DELETE", _url(key, upload)))
            raise

    def remove(self, key: str) -> None:
        self._send(Request("DELETE", _url(key)), HTTPStatus.NOT_FOUND)


def _asked(provider: Callable[[], Any]) -> Any:
    try:
        return provider()
    except Exception as error:
        raise NoCredentials(str(error)) from None


def _url(key: str, query: dict[str, str] | None = None) -> str:
    return (key and f"/{quote(key)}") + (f"?{urlencode(sorted(query.items()), quote_via=quote)}" if query else "")


def _as_headers(metadata: Metadata) -> dict[str, str]:
    return {_META + name: value for name, value in metadata.items()}


def _field(response: Response, name: str) -> str:
    """Returns the text of an element, or nothing, also if a proxy's answer is no XML."""
    try:
        return ElementTree.fromstring(response.body.strip()).findtext(f".//{{*}}{name}", "")
    except ElementTree.ParseError:
        return ""


def _hides_an_error(request: Request, response: Response) -> bool:
    """A copy or the end of an upload can fail after the status 200 has been sent."""
    return request.method != "GET" and response.status == HTTPStatus.OK and b"<Error" in response.body


def _is_transient(request: Request, response: Response) -> bool:
    has_failed = response.status >= HTTPStatus.BAD_REQUEST or _hides_an_error(request, response)
    return has_failed and (is_busy(request, response) or _field(response, "Code") in _TRANSIENT)
