"""Opens the client that a URL calls for."""

from typing import TYPE_CHECKING, Literal

from tfbuild.errors import importing

if TYPE_CHECKING:
    from tfbuild.cloud.client import Client


def open_client(url: str, purpose: Literal["source", "remote"]) -> "Client":
    """Finds the endpoint and the credentials of the bucket that `url` leads into."""
    scheme, _, bucket, *_ = url.split("/")
    client: Client
    if scheme == "s3:":
        with importing("s3", "pycurl botocore certifi", f"An s3:// {purpose}"):
            from tfbuild.cloud.s3 import S3
        client = S3(bucket, purpose)
    else:
        with importing("gcs", "pycurl google-auth requests", f"A gs:// {purpose}"):
            from tfbuild.cloud.gcs import Gcs
        client = Gcs(bucket, purpose)
    with client.explained(url):
        client.configure()
    return client
