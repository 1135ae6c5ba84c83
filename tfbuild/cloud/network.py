"""Time limits, retries and progress for single HTTP requests. s3fs and gcsfs both send theirs through aiohttp."""

import asyncio
import contextlib
import itertools
import socket
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import aiohttp

T = TypeVar("T")

SECONDS_TO_CONNECT: float = 5
SECONDS_OF_SILENCE: float = 20  # in which no byte moves
SECONDS_OF_RETRYING: float = 30
SECONDS_FOR_FIRST_ANSWER: float = 10  # with all its retries
LONGEST_PAUSE: float = 2  # seconds between two tries
FEWEST_TRIES = 3

_PIECE_BYTES = 32 << 10
_MOST_UNSENT_BYTES = 64 << 10

# Set by the thread that starts an upload. The clients have no argument that reaches a request's body.
on_bytes_sent: ContextVar[Callable[[int], None]] = ContextVar("on_bytes_sent", default=lambda count: None)
_progress: ContextVar["_RequestProgress"] = ContextVar("progress")


class WatchedBody(aiohttp.payload.Payload):  # type: ignore[misc]
    """A request body that reports its progress, and fails once it stops moving. aiohttp has no write timeout."""

    _autoclose = True  # there is no file to close

    def __init__(self, data: bytes, start: int = 0) -> None:
        """Sends `data` from `start` on. The server already has the bytes before that."""
        super().__init__(data)
        self._data, self._start, self._progress = memoryview(data)[start:], start, _progress.get(None)

    @property
    def size(self) -> int:
        return len(self._data)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return str(self._data, encoding, errors)

    async def write(self, writer: Any) -> None:
        transport = writer.transport
        # The buffers below would take megabytes at once, and a slow link would look silent while it sent them.
        transport.set_write_buffer_limits(_PIECE_BYTES)
        with contextlib.suppress(AttributeError, OSError):  # not every system has this option
            connection = transport.get_extra_info("socket")
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MOST_UNSENT_BYTES)
        sent = 0
        try:
            while piece := self._data[sent : sent + _PIECE_BYTES]:
                async with asyncio.timeout(SECONDS_OF_SILENCE):
                    await writer.write(piece)
                    await writer.drain()
                await asyncio.sleep(0)  # or TLS would not notice a lost connection, and log each later write
                sent += len(piece)
                if self._progress:
                    self._progress.reach(self._start + sent)
            async with asyncio.timeout(SECONDS_OF_SILENCE):
                await writer.write_eof()
        except TimeoutError:
            transport.abort()  # closing it would wait for the unsent bytes
            raise aiohttp.ServerTimeoutError(f"the upload stalled for {SECONDS_OF_SILENCE:g} s") from None


def is_network_error(error: BaseException) -> bool:
    return isinstance(error, aiohttp.ClientError | TimeoutError | ConnectionError)


class Retries:
    """Repeats a request after transient errors. The clients' own retries go by count, and end within seconds."""

    def __init__(
        self, is_transient: Callable[[Exception], bool], timeouts: tuple[type[Exception], ...], fewest_tries: int = 0
    ) -> None:
        """`timeouts` are the client's own errors for a request that stalled."""
        self._is_transient, self._fewest_tries = is_transient, max(FEWEST_TRIES, fewest_tries)
        self._timeouts: tuple[type[Exception], ...] = (TimeoutError, *timeouts)
        self._has_answered = self._gave_up = False

    def around(self, request: Callable[..., Awaitable[T]]) -> Callable[..., Awaitable[T]]:
        async def repeated(*arguments: Any, **options: Any) -> T:
            waited = 0.0
            _progress.set(_RequestProgress())
            for tries in itertools.count(1):
                started = time.monotonic()
                try:
                    result = await request(*arguments, **options)
                    break
                except Exception as error:
                    if not self._is_transient(error):
                        raise
                    # The time that a slow transfer spent moving does not count against it.
                    if isinstance(error, self._timeouts):
                        waited += min(time.monotonic() - started, SECONDS_OF_SILENCE)
                    if self._gives_up(tries, waited):
                        raise
                await asyncio.sleep(pause := min(0.25 * tries, LONGEST_PAUSE))
                waited += pause
            self._has_answered = True
            return result

        return repeated

    def _gives_up(self, tries: int, waited: float) -> bool:
        """Decides for all requests at once. It gives up sooner on an endpoint that has never answered."""
        if tries >= self._fewest_tries and (waited >= SECONDS_OF_RETRYING or not self._has_answered):
            self._gave_up = True
        return self._gave_up


class _RequestProgress:
    """Reports each byte of a request's body once, however often it is sent."""

    def __init__(self) -> None:
        self._report, self._furthest = on_bytes_sent.get(), 0

    def reach(self, position: int) -> None:
        if position > self._furthest:
            self._report(position - self._furthest)
            self._furthest = position
