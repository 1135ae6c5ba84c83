"""Sends HTTP requests through libcurl, with time limits and retries. One thread moves the bytes of all of them."""

import asyncio
import contextlib
import io
import os
import random
import socket
import ssl
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

import certifi
import pycurl
from msgspec import Struct

REQUESTS_AT_ONCE = 32
SECONDS_TO_CONNECT = 5
SECONDS_OF_SILENCE: float = 20  # in which no byte moves
SECONDS_OF_RETRYING: float = 30
SECONDS_FOR_FIRST_ANSWER: float = 10  # with all its retries
LONGEST_PAUSE: float = 2  # seconds between two tries
FEWEST_TRIES = 3

_BUSY = (408, 429, 500, 502, 503, 504)
_UNREACHABLE = (
    pycurl.E_COULDNT_CONNECT,
    pycurl.E_COULDNT_RESOLVE_HOST,
    pycurl.E_COULDNT_RESOLVE_PROXY,
    pycurl.E_PEER_FAILED_VERIFICATION,
    pycurl.E_SSL_CACERT_BADFILE,
)
_MOST_UNSENT_BYTES = 64 << 10
_LOOKS = 10  # at a transfer, before its silence counts as a stall


class Request(Struct):
    method: str
    url: str
    headers: dict[str, str] = {}
    body: bytes = b""
    on_sent: Callable[[int], None] | None = None  # is told how far into the body a try has come
    options: dict[int, Any] = {}  # libcurl's
    wants_head: bool = True  # each line of the response's head has to wait for the GIL


class Response(Struct):
    status: int
    head: list[bytes]  # its lines
    body: bytes

    @property
    def headers(self) -> dict[str, str]:
        pairs = (line.decode("latin-1").partition(":") for line in self.head)
        return {name.lower(): value.strip() for name, _, value in pairs}


def is_busy(request: Request, response: Response) -> bool:
    return response.status in _BUSY


def counted_once(progress: Callable[[int], None]) -> Callable[..., None]:
    """Returns an `on_sent` that reports each byte once, however often it is sent. A body may be a part of a file."""
    furthest = 0

    def reach(sent: int, start: int = 0) -> None:
        nonlocal furthest
        if start + sent > furthest:
            progress(start + sent - furthest)
            furthest = start + sent

    return reach


class Session:
    """The requests to one endpoint. They give up together, and sooner if the endpoint has never answered."""

    def __init__(self, is_transient: Callable[[Request, Response], bool], tries: int = 0, trusted: str = "") -> None:
        """`trusted` is a file of certificates, in place of the system's."""
        self._is_transient, self._fewest_tries = is_transient, max(FEWEST_TRIES, tries)
        self._certificates = trusted or ssl.get_default_verify_paths().cafile or certifi.where()
        self._has_answered = self._gave_up = False

    def start(self, request: Request) -> Future[Response]:
        """The result is the last try's response, whatever its status, or else a ConnectionError."""
        engine = _engine()
        return engine.submit(partial(self._repeat, engine, request))

    async def _repeat(self, engine: "_Engine", request: Request) -> Response:
        tries, waited = 0, 0.0  # the time that a slow transfer spends moving does not count against it
        while True:
            tries += 1
            silence = SECONDS_OF_SILENCE if self._has_answered else SECONDS_FOR_FIRST_ANSWER
            try:
                response = await engine.transfer(request, self._certificates, silence)
            except TimeoutError:
                if self._gives_up(tries, waited := waited + silence):
                    raise ConnectionError("no answer in time") from None
            except pycurl.error as error:
                code, text = error.args
                waited += SECONDS_TO_CONNECT if code == pycurl.E_OPERATION_TIMEDOUT else 0
                if self._gives_up(tries, waited, is_unreachable=code in _UNREACHABLE):
                    raise ConnectionError(text) from None
            else:
                self._has_answered = True
                if not self._is_transient(request, response):
                    self._gave_up = False
                    return response
                if self._gives_up(tries, waited):
                    return response
            # The request keeps its turn meanwhile, so that a busy store gets fewer.
            await asyncio.sleep(pause := min(0.125 * 2 ** min(tries, 9), LONGEST_PAUSE) * random.uniform(0.5, 1))
            waited += pause

    def _gives_up(self, tries: int, waited: float, *, is_unreachable: bool = False) -> bool:
        if self._has_answered:
            self._gave_up |= tries >= self._fewest_tries and waited >= SECONDS_OF_RETRYING
        else:
            self._gave_up |= waited >= SECONDS_FOR_FIRST_ANSWER or (is_unreachable and tries >= self._fewest_tries)
        return self._gave_up


_Work = Callable[[], Awaitable[Response]]


class _Engine:
    """A process's connections, and the event loop that serves them."""

    def __init__(self) -> None:
        self.loop, self._multi = asyncio.new_event_loop(), pycurl.AsyncCurlMulti()
        self._multi.setopt(pycurl.M_MAXCONNECTS, 2 * REQUESTS_AT_ONCE)
        self._idle: list[pycurl.Curl] = []
        self._waiting: deque[tuple[Future[Response], _Work]] = deque()
        self._tasks, self._lock = 0, threading.Lock()

    def submit(self, work: _Work) -> Future[Response]:
        """A few tasks share a queue, since a task for each request would take as long as a small download."""
        with self._lock:
            self._waiting.append((future := Future[Response](), work))
            if self._tasks < REQUESTS_AT_ONCE:
                self._tasks += 1
                asyncio.run_coroutine_threadsafe(self._serve(), self.loop)
        return future

    async def _serve(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._tasks -= 1
                    return
                future, work = self._waiting.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(await work())
                except Exception as error:
                    future.set_exception(error)

    async def transfer(self, request: Request, certificates: str, silence: float) -> Response:
        """Makes one try, and raises TimeoutError if it stalls. libcurl's own limit, on a mean speed, notices late."""
        curl, body = self._idle.pop() if self._idle else pycurl.Curl(), io.BytesIO(request.body)
        head: list[bytes] = []
        pieces: list[bytes] = []
        timer: asyncio.TimerHandle
        own = {pycurl.CAINFO: certificates, pycurl.WRITEFUNCTION: pieces.append}
        if request.wants_head:
            own[pycurl.HEADERFUNCTION] = head.append
        for option, value in (_options(request, body) | own).items():
            curl.setopt(option, value)

        def look(before: int, looks_left: int) -> None:
            nonlocal timer
            moved = body.tell() + len(head) + len(pieces)
            if looks_left := looks_left - 1 if moved == before else _LOOKS:
                timer = self.loop.call_later(silence / _LOOKS, look, moved, looks_left)
            else:
                done.cancel()

        done, timer = self._multi.add_handle(curl), self.loop.call_later(silence / _LOOKS, look, 0, _LOOKS)
        try:
            await done
        except asyncio.CancelledError:
            raise TimeoutError from None
        finally:
            timer.cancel()
        response = Response(curl.getinfo(pycurl.RESPONSE_CODE), head, b"".join(pieces))
        pieces.clear()
        curl.reset()
        self._idle.append(curl)
        return response


def _options(request: Request, body: io.BytesIO) -> dict[int, Any]:
    def read(size: int) -> bytes:
        piece = body.read(size)
        if request.on_sent:
            request.on_sent(body.tell())
        return piece

    options = {
        pycurl.URL: request.url,
        pycurl.CUSTOMREQUEST: request.method,
        pycurl.NOBODY: request.method == "HEAD",
        pycurl.HTTPHEADER: [f"{name}: {value}" for name, value in request.headers.items()],
        pycurl.PROTOCOLS: pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS,
        pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,  # HTTP/2 would put all transfers on one connection
        pycurl.CONNECTTIMEOUT: SECONDS_TO_CONNECT,
        pycurl.NOSIGNAL: True,
        pycurl.USERAGENT: "tfbuild",
        pycurl.SOCKOPTFUNCTION: _buffer_little,
    }
    if request.method in ("PUT", "POST"):
        options |= {pycurl.UPLOAD: True, pycurl.INFILESIZE_LARGE: len(request.body), pycurl.READFUNCTION: read}
        options[pycurl.HTTPHEADER].append("Expect:")  # not every store answers "100 Continue"
    return options | request.options


def _buffer_little(descriptor: int, purpose: int) -> int:
    """The kernel would take megabytes at once, and a slow link would look silent while it sent them."""
    with contextlib.suppress(AttributeError, OSError), socket.socket(fileno=os.dup(descriptor)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MOST_UNSENT_BYTES)
    return 0


# By process. A forked child keeps its parent's engine untouched, since freeing it would end the parent's connections.
_engines: dict[int, _Engine] = {}


def _engine() -> _Engine:
    if (process := os.getpid()) not in _engines and _engines.setdefault(process, new := _Engine()) is new:
        threading.Thread(target=new.loop.run_forever, name="tfbuild-network", daemon=True).start()
    return _engines[process]
