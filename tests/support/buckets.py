"""A new bucket on the loopback server, which tfbuild reaches through a relay that notes its requests."""

import contextlib
import os

from support.servers import Relay, aim_clients


class RelayedBucket:
    def __init__(self, port, relay):
        import boto3

        self.name, self.relay = f"bucket-{os.urandom(4).hex()}", relay
        self.client = boto3.Session().client("s3", endpoint_url=f"http://127.0.0.1:{port}")
        self.client.create_bucket(Bucket=self.name)

    @classmethod
    @contextlib.contextmanager
    def new(cls, port, monkeypatch):
        with contextlib.closing(Relay(port)) as relay:
            aim_clients(monkeypatch, relay.port)
            yield cls(port, relay)
