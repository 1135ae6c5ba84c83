"""A new bucket on the loopback server, which tfbuild reaches through a relay that notes its requests."""

import os
import re
import urllib.parse
import urllib.request

from tfbuild.remote.storage import VERSIONS


def gcs_put(port, key, content):
    url = f"http://127.0.0.1:{port}/upload/storage/v1/b/bucket/o?uploadType=media&name={urllib.parse.quote(key)}"
    urllib.request.urlopen(urllib.request.Request(url, content, {"Content-Type": "application/octet-stream"})).close()


class RelayedBucket:
    def __init__(self, port, relay):
        import boto3

        self.name, self.relay = f"bucket-{os.urandom(4).hex()}", relay
        self.client = boto3.Session().client("s3", endpoint_url=f"http://127.0.0.1:{port}")
        self.client.create_bucket(Bucket=self.name)


class SourceBucket(RelayedBucket):
    @property
    def url(self):
        return f"s3://{self.name}"

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=os.path.normpath(key), Body=content)

    def downloads(self):
        """The keys that were asked for since the last call."""
        keys = re.findall(rf"(?:GET|HEAD) /{self.name}/([^?\s]+)", self.relay.sent.decode())
        self.relay.sent.clear()
        return sorted(keys)


class RemoteBucket(RelayedBucket):
    @property
    def url(self):
        return f"s3://{self.name}/data/d"

    def names(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return [each["Key"].removeprefix("data/d/") for page in pages for each in page.get("Contents", ())]

    def get(self, name):
        return self.client.get_object(Bucket=self.name, Key=f"data/d/{name}")

    def put(self, name, data, **options):
        self.client.put_object(Bucket=self.name, Key=f"data/d/{name}", Body=data, **options)

    def files(self):
        """Without the versions."""
        return {name: self.get(name)["Body"].read() for name in self.names() if not name.startswith(VERSIONS)}

    def shard_requests(self, repo):
        """Since the last call, by kind: those for the repo's shards, under their plain names or their hashes."""
        sent, kinds = bytes(self.relay.sent), []
        self.relay.sent.clear()
        hashes = "|".join(shard["xxh3"] for split in repo.index()["splits"].values() for shard in split["shards"])
        pattern = rf"(GET|PUT) /[\w/.-]+(?:-of-\d+|(?:{hashes})\.\d+) HTTP/1.1(.*?)\r\n\r\n".encode()
        for method, head in re.findall(pattern, sent, re.DOTALL):
            kinds.append("COPY" if b"x-amz-copy-source" in head.lower() else method.decode())
        return sorted(kinds)
