"""An s3fs file system whose requests have the time limits and retries of `network`."""

import copy
import os
from typing import Any

import s3fs
from aiobotocore.httpsession import AIOHTTPSession  # type: ignore[import-untyped]
from botocore import exceptions, parsers  # type: ignore[import-untyped]

from tfbuild.remote import network

_BROKEN_CONNECTION = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    parsers.ResponseParserError,
)
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_TRANSIENT_CODES = ("RequestTimeout", "SlowDown", "IncompleteBody", "BadDigest", "XAmzContentSHA256Mismatch")


class _WatchedSession(AIOHTTPSession):  # type: ignore[misc]
    async def send(self, request: Any) -> Any:
        if body := request.body:
            request = copy.copy(request)  # botocore rewinds the original's body to follow a redirect
            request.headers.pop("Expect", None)  # aiohttp waits for "100 Continue" without a time limit
            request.body = network.WatchedBody(await _bytes_of(body))
        return await super().send(request)


async def _bytes_of(body: Any) -> bytes:
    if hasattr(body, "__aiter__"):  # over HTTPS: chunks, and then a checksum
        return b"".join([chunk async for chunk in body])
    data: bytes | str = body.read() if hasattr(body, "read") else body
    return data.encode() if isinstance(data, str) else data


def _is_transient(error: Exception) -> bool:
    if isinstance(cause := error.__cause__, exceptions.ClientError):  # s3fs turns an answer's error into an OSError
        status = cause.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        return status in _TRANSIENT_STATUSES or cause.response.get("Error", {}).get("Code") in _TRANSIENT_CODES
    return isinstance(error, _BROKEN_CONNECTION) or network.is_network_error(error)


def file_system() -> Any:
    settings = {
        "connect_timeout": network.SECONDS_TO_CONNECT,
        "read_timeout": network.SECONDS_OF_SILENCE,
        "max_pool_connections": 32,
        "retries": {"mode": "standard", "total_max_attempts": 1},
        "http_session_cls": _WatchedSession,
    }
    fs = s3fs.S3FileSystem(
        config_kwargs=settings, max_concurrency=2, use_listings_cache=False, skip_instance_cache=True
    )
    fs.retries = 1  # s3fs counts the first try
    retries = network.Retries(_is_transient, int(os.environ.get("AWS_MAX_ATTEMPTS") or 0))
    # Every request goes through the first. Only the second covers a download that breaks off.
    fs._call_s3, fs._cat_file = retries.around(fs._call_s3), retries.around(fs._cat_file)
    return fs
