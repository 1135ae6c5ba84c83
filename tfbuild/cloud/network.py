"""Sends HTTP requests through libcurl, with time limits and retries. One thread moves the bytes of all of them."""

import contextlib
import io
import math
import os
import random
import select
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

import certifi
import pycurl
from msgspec import Struct, field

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
_EVENTS = {
    pycurl.POLL_IN: select.POLLIN,
    pycurl.POLL_OUT: select.POLLOUT,
    pycurl.POLL_INOUT: select.POLLIN | select.POLLOUT,
}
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
        self.certificates = trusted or ssl.get_default_verify_paths().cafile or certifi.where()
        self._has_answered = self._gave_up = False

    def start(self, request: Request) -> Future[Response]:
        """The result is the last try's response, whatever its status, or else a ConnectionError."""
        transfer = _Transfer(self, request, Future())
        _engine().submit(transfer)
        return transfer.future

    @property
    def silence(self) -> float:
        """After how many seconds of it a try has stalled."""
        return SECONDS_OF_SILENCE if self._has_answered else SECONDS_FOR_FIRST_ANSWER

    def tries_again(self, transfer: "_Transfer", outcome: "Response | _Failure") -> bool:
        if isinstance(outcome, _Failure):
            transfer.waited += outcome.seconds
            return not self._gives_up(transfer.tries, transfer.waited, is_unreachable=outcome.is_unreachable)
        self._has_answered = True
        if not self._is_transient(transfer.request, outcome):
            self._gave_up = False
            return False
        return not self._gives_up(transfer.tries, transfer.waited)

    def _gives_up(self, tries: int, waited: float, *, is_unreachable: bool = False) -> bool:
        if self._has_answered:
            self._gave_up |= tries >= self._fewest_tries and waited >= SECONDS_OF_RETRYING
        else:
            self._gave_up |= waited >= SECONDS_FOR_FIRST_ANSWER or (is_unreachable and tries >= self._fewest_tries)
        return self._gave_up


class _Failure(NamedTuple):
    """A try that got no response."""

    cause: str
    seconds: float  # that it spent waiting
    is_unreachable: bool = False


class _Transfer(Struct, eq=False):
    """A request, and how far it has come."""

    session: Session
    request: Request
    future: Future[Response]
    tries: int = 0
    waited: float = 0  # the time that a slow transfer spends moving does not count against it
    due: float = 0  # when to look at it, or to end its pause
    # Of the try that is under way:
    curl: pycurl.Curl | None = None
    body: io.BytesIO = field(default_factory=io.BytesIO)  # the request's
    head: list[bytes] = []  # these two are the response's
    pieces: list[bytes] = []
    silence: float = 0
    moved: int = 0  # at the last look
    silent_looks: int = 0

    def take_body(self) -> bytes:
        try:
            return b"".join(self.pieces)
        finally:
            self.pieces.clear()


class _Engine:
    """A process's connections, and the loop that serves them. With asyncio, a request takes twice the work."""

    def __init__(self) -> None:
        self._multi, self._poll, self._libcurl_due = pycurl.CurlMulti(), select.poll(), math.inf
        self._multi.setopt(pycurl.M_MAXCONNECTS, 2 * REQUESTS_AT_ONCE)
        self._multi.setopt(pycurl.M_SOCKETFUNCTION, self._watch)
        self._multi.setopt(pycurl.M_TIMERFUNCTION, self._set_timer)
        self._waiting, self._under_way = deque[_Transfer](), set[_Transfer]()
        self._busy: dict[pycurl.Curl, _Transfer] = {}
        self._idle: list[pycurl.Curl] = []
        self._alarm, self._bell = os.pipe()  # a byte that another thread writes to the bell wakes the loop
        self._wants_more = False  # whether the loop has room for a request, and so has to be woken for one
        self._poll.register(self._alarm, select.POLLIN)

    def submit(self, transfer: _Transfer) -> None:
        self._waiting.append(transfer)
        if self._wants_more:
            os.write(self._bell, b"!")

    def serve(self) -> None:
        """Every request waits for this loop, so whatever can fail for one of them must go to its future."""
        while True:
            self._take_waiting()
            self._move_bytes()
            self._follow_up()

    def _follow_up(self) -> None:
        """Ends the tries that are over, and attends to the transfers that are due."""
        _, answered, failed = self._multi.info_read()
        for curl in answered:
            self._end_try(self._busy[curl])
        for curl, code, text in failed:
            seconds = SECONDS_TO_CONNECT if code == pycurl.E_OPERATION_TIMEDOUT else 0
            self._end_try(self._busy[curl], _Failure(text, seconds, code in _UNREACHABLE))
        now = time.monotonic()
        for transfer in [each for each in self._under_way if each.due <= now]:
            (self._look if transfer.curl else self._start_try)(transfer)

    def _take_waiting(self) -> None:
        while len(self._under_way) < REQUESTS_AT_ONCE:
            self._wants_more = True  # before the look, so that no request goes unheard
            if not self._waiting:
                return
            self._wants_more = False
            if (transfer := self._waiting.popleft()).future.set_running_or_notify_cancel():
                self._under_way.add(transfer)
                self._start_try(transfer)

    def _move_bytes(self) -> None:
        """Waits until a socket is ready, a request has come, or something is due."""
        due = min([self._libcurl_due, *[each.due for each in self._under_way]])
        for descriptor, events in self._poll.poll(None if due == math.inf else max(0, due - time.monotonic()) * 1000):
            if descriptor == self._alarm:
                os.read(descriptor, 1 << 10)
            else:  # libcurl finds an error or a hang-up by reading
                readable, writable = bool(events & ~select.POLLOUT), bool(events & select.POLLOUT)
                self._multi.socket_action(descriptor, readable * pycurl.CSELECT_IN | writable * pycurl.CSELECT_OUT)
        if self._libcurl_due <= time.monotonic():
            self._libcurl_due = math.inf
            self._multi.socket_action(pycurl.SOCKET_TIMEOUT, 0)

    def _watch(self, what: int, descriptor: int, *_: object) -> None:
        if what == pycurl.POLL_REMOVE:
            with contextlib.suppress(KeyError):
                self._poll.unregister(descriptor)
        else:
            self._poll.register(descriptor, _EVENTS.get(what, 0))

    def _set_timer(self, milliseconds: int) -> None:
        self._libcurl_due = time.monotonic() + milliseconds / 1000 if milliseconds >= 0 else math.inf

    def _start_try(self, transfer: _Transfer) -> None:
        request, curl = transfer.request, self._idle.pop() if self._idle else pycurl.Curl()
        transfer.body, transfer.head, transfer.pieces = io.BytesIO(request.body), [], []
        own = {pycurl.CAINFO: transfer.session.certificates, pycurl.WRITEFUNCTION: transfer.pieces.append}
        if request.wants_head:
            own[pycurl.HEADERFUNCTION] = transfer.head.append
        try:
            for option, value in (_options(request, transfer.body) | own).items():
                curl.setopt(option, value)
            self._multi.add_handle(curl)
        except Exception as error:  # such as a header that cannot be encoded
            self._under_way.remove(transfer)
            transfer.future.set_exception(error)
            return
        self._busy[curl], transfer.curl, transfer.silence = transfer, curl, transfer.session.silence
        transfer.tries, transfer.moved, transfer.silent_looks = transfer.tries + 1, 0, 0
        transfer.due = time.monotonic() + transfer.silence / _LOOKS

    def _look(self, transfer: _Transfer) -> None:
        """Ends a try that has stalled. libcurl's own limit, on a mean speed, notices that late."""
        moved = transfer.body.tell() + len(transfer.head) + len(transfer.pieces)
        transfer.silent_looks, transfer.moved = transfer.silent_looks + 1 if moved == transfer.moved else 0, moved
        transfer.due = time.monotonic() + transfer.silence / _LOOKS
        if transfer.silent_looks == _LOOKS:
            self._end_try(transfer, _Failure("no answer in time", transfer.silence))

    def _end_try(self, transfer: _Transfer, failure: _Failure | None = None) -> None:
        assert transfer.curl
        curl, transfer.curl = transfer.curl, None
        status = curl.getinfo(pycurl.RESPONSE_CODE)
        del self._busy[curl]
        self._multi.remove_handle(curl)
        curl.reset()
        self._idle.append(curl)
        try:
            outcome = failure or Response(status, transfer.head, transfer.take_body())
            if transfer.session.tries_again(transfer, outcome):
                # The request keeps its turn meanwhile, so that a busy store gets fewer.
                pause = min(0.125 * 2 ** min(transfer.tries, 9), LONGEST_PAUSE) * random.uniform(0.5, 1)
                transfer.waited, transfer.due = transfer.waited + pause, time.monotonic() + pause
                return
            if isinstance(outcome, _Failure):
                raise ConnectionError(outcome.cause)
            transfer.future.set_result(outcome)
        except Exception as error:
            transfer.future.set_exception(error)
        self._under_way.remove(transfer)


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
        threading.Thread(target=new.serve, name="tfbuild-network", daemon=True).start()
    return _engines[process]
