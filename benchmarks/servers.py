"""Starts the servers that some rows need, on loopback."""

import contextlib
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def minio(folder: Path) -> Iterator[str]:
    """Serves an empty bucket on loopback, aims the clients at it, and yields a URL in it."""
    if not (program := shutil.which("minio")):
        raise SystemExit("This row needs minio on the PATH. `.ci/install-tools` puts one in .ci/tools/bin.")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    user, secret, before = "benchmark", "secret-of-the-benchmark", dict(os.environ)
    os.environ |= {
        "MINIO_ROOT_USER": user,
        "MINIO_ROOT_PASSWORD": secret,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
    }
    os.environ |= {"AWS_ACCESS_KEY_ID": user, "AWS_SECRET_ACCESS_KEY": secret, "AWS_DEFAULT_REGION": "us-east-1"}
    os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{port}"
    (folder / "data/bucket").mkdir(parents=True)
    command = [program, "server", "--quiet", "--certs-dir", folder / "certs", "--address", f"127.0.0.1:{port}"]
    with subprocess.Popen([*command, folder / "data"], stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield "s3://bucket/photos"
        finally:
            server.kill()
            os.environ.clear()
            os.environ.update(before)
