"""Object storage on loopback: MinIO where it is installed, else moto; and an emulator of Google Cloud Storage."""

import contextlib
import http.client
import http.server
import os
import shutil
import socket
import subprocess
import sys
import threading
import time

import pytest

from support import HANG

KEY, SECRET = "tester", "secret-of-the-tester"
MINIO = shutil.which("minio")
# Set before any client exists: none may look for a cloud host, or use this machine's credentials.
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "NO_GCE_CHECK": "true",
    "FSSPEC_GCS_TOKEN": "anon",
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}


def aim_clients(monkeypatch, port):
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "GCE_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    endpoints = dict.fromkeys(["AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST"], f"http://127.0.0.1:{port}")
    for name, value in (OFFLINE | endpoints).items():
        monkeypatch.setenv(name, value)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def closed_port():
    """Ours for as long as it is needed, and refusing every connection."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def wait_until(condition):
    deadline = time.monotonic() + HANG
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def s3_server(folder):
    """Yields its port."""
    port = free_port()
    if MINIO:
        command = [MINIO, "server", "--quiet", "--certs-dir", folder / "certs", "--address", f"127.0.0.1:{port}"]
        command += [folder / "data"]
    else:
        command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", port]
    settings = {f"MINIO_{name}": "off" for name in ("UPDATE", "BROWSER", "CALLHOME_ENABLE")}
    settings |= {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}

    def listens():
        assert server.poll() is None, "the server did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with running(command, env=os.environ | OFFLINE | settings) as server:
        wait_until(listens)
        yield port


@contextlib.contextmanager
def gcs_server():
    """Yields its port. It has the bucket "bucket"."""
    from gcp_storage_emulator.server import create_server

    with pytest.MonkeyPatch.context() as patch:
        # With the default of 5, some of a push's connections are dropped, and tried again only after a second.
        patch.setattr("socketserver.TCPServer.request_queue_size", 128)
        with create_server("127.0.0.1", port := free_port(), in_memory=True, default_bucket="bucket"):
            yield port


def shorten_waits(monkeypatch, **settings):
    from tfbuild.cloud import network

    for name, value in ({"LONGEST_PAUSE": 0.02} | settings).items():
        monkeypatch.setattr(network, name, value)


def refusal(status, code, **headers):
    return status, headers, f"<Error><Code>{code}</Code></Error>".encode()


class Front(http.server.ThreadingHTTPServer):
    """Makes a server behave like another store. `answer` may give a request its status, headers and body."""

    request_queue_size = 128

    def __init__(self, server_port):
        super().__init__(("127.0.0.1", 0), _FrontHandler)
        self.behind, self.answer, self.requests = server_port, lambda request: None, []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def passed_on(self, request):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.behind)) as connection:
            connection.request(request.command, request.path, request.body or None, dict(request.headers))
            response = connection.getresponse()
            return response.status, dict(response.headers), response.read()

    def close(self):
        self.shutdown()
        self.server_close()


class _FrontHandler(http.server.BaseHTTPRequestHandler):
    def respond(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self)
        status, headers, body = self.server.answer(self) or self.server.passed_on(self)
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            if name.lower() not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond


class Relay:
    """Passes connections on to a server and notes the requests. Its attributes make it a bad network."""

    def __init__(self, server_port):
        self.sent = bytearray()
        self.budget = float("inf")  # once this many bytes have passed, the fault begins
        self.fault = "drop"  # or "stall": the connection stays open, and nothing more is read from it
        self.faults_left = float("inf")  # each affects one connection; then all is well again
        self.bytes_a_second = float("inf")  # on each connection
        self._closed = threading.Event()
        self._server_port, self._listener = server_port, socket.create_server(("127.0.0.1", 0))
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)  # or it would hide a slow link
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(("127.0.0.1", self._server_port))
                for end in (client, server):  # or a body would wait 40 ms for its headers to be acknowledged
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                stalled = threading.Event()
                for ends in ((client, server, self.sent), (server, client, bytearray())):
                    threading.Thread(target=self._pass_on, args=(*ends, stalled), daemon=True).start()

    def _pass_on(self, source, target, log, stalled):
        with source, contextlib.suppress(OSError):
            try:
                while data := source.recv(1 << 16):
                    self.budget -= len(data)
                    if self.budget <= 0 and self.faults_left > 0:
                        self.faults_left -= 1
                        break
                    if stalled.is_set():
                        break
                    log += data
                    target.sendall(data)
                    time.sleep(len(data) / self.bytes_a_second)
                if data and self.fault == "stall":
                    if log is self.sent:  # the emulator serves one connection at a time, so let it go
                        stalled.set()
                        target.shutdown(socket.SHUT_RDWR)
                    self._closed.wait()
                elif stalled.is_set():
                    self._closed.wait()
            finally:
                target.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._closed.set()
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
