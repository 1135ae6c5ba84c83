"""What runs in a worker process. It answers each pickled job with the pickled result, or with nothing if it fails."""

import gc
import os
import pickle
import socket
import threading
from collections.abc import Callable
from queue import SimpleQueue

from tfbuild.executors import channel
from tfbuild.executors.threads import ThreadExecutor


def serve() -> None:
    """Threads receive and send, so that neither process waits for the other while it has work."""
    gc.set_threshold(50_000)  # a job makes many small lists, and no cycles
    connection, executor = socket.socket(fileno=0), ThreadExecutor(1)
    requests: SimpleQueue[bytes] = SimpleQueue()
    answers: SimpleQueue[bytes] = SimpleQueue()
    _repeat_on_a_thread(lambda: requests.put(channel.receive(connection)))
    _repeat_on_a_thread(lambda: channel.send(connection, answers.get()))
    answers.put(channel.installation())
    while True:
        request = requests.get()
        try:
            answers.put(pickle.dumps(executor.run(pickle.loads(request))))
        except Exception:  # the build runs the job again, and so raises the error itself
            answers.put(b"")


def _repeat_on_a_thread(step: Callable[[], None]) -> None:
    """Ends the process once `step` fails. The kernel closes the socket however the build ends, even in a job."""

    def repeat() -> None:
        try:
            while True:
                step()
        finally:
            os._exit(0)

    threading.Thread(target=repeat, daemon=True).start()
