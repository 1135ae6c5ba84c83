"""Downloads objects from S3, each on the condition that it has not changed. s3fs's own download takes no condition."""

from http import HTTPStatus
from typing import Any
from urllib.parse import quote


class Downloader:
    """Sends a copy of botocore's last request with another key, which saves a third of a download's time on the GIL.

    botocore still signs each copy and verifies the answer's checksum. If the answer is anything but the object, the
    request is made anew, so that errors are worded as usual.
    """

    def __init__(self, fs: Any) -> None:
        self._fs, self._call = fs, fs._call_s3
        self._last: dict[str, tuple[Any, dict[str, Any]]] = {}  # by bucket: the operation, and the unsigned request

    async def download(self, bucket: str, key: str, etag: str) -> bytes:
        """Without an ETag, it takes the newest version."""
        client = await self._fs.set_session()
        response = await self._send_copy(client, bucket, key, etag)
        if response is None:
            client.meta.events.register("before-call.s3.GetObject", self._remember, unique_id=__name__)
            response = await self._call("get_object", Bucket=bucket, Key=key, **({"IfMatch": etag} if etag else {}))
        try:
            data: bytes = await response["Body"].read()
        finally:
            response["Body"].close()
        return data

    def _remember(self, model: Any, params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
        if (bucket := context.get("input_params", {}).get("Bucket")) and params["url"].endswith(params["url_path"]):
            self._last[bucket] = model, params

    async def _send_copy(self, client: Any, bucket: str, key: str, etag: str) -> Any:
        if not etag or bucket not in self._last:  # the ETag proves that a copy reached the right object
            return None
        operation, last = self._last[bucket]
        copy = last | {
            "url": f"{last['url'].removesuffix(last['url_path'])}/{quote(key)}",
            "headers": {**last["headers"], "If-Match": etag},
            "context": dict(last["context"]),
        }
        answer, response = await client._endpoint.make_request(operation, copy)
        return response if answer.status_code == HTTPStatus.OK else None
