"""Messages between a build and a worker process, over a pair of sockets."""

import socket

_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)  # the host program may not be ignoring that signal


def send(connection: socket.socket, message: bytes) -> None:
    connection.sendall(len(message).to_bytes(8) + message, _NO_SIGPIPE)


def receive(connection: socket.socket) -> bytes:
    """Raises EOFError if the other side is gone."""
    return _read(connection, int.from_bytes(_read(connection, 8)))


def _read(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        # One call for a whole message: after each, this thread has to wait for the GIL.
        if not (more := connection.recv(size - len(data), socket.MSG_WAITALL)):
            raise EOFError
        data += more
    return data
