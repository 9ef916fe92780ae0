"""Threads that a hanging call cannot use to keep the process alive."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class DaemonPool:
    """Like `ThreadPoolExecutor`, but Python does not wait for its threads at exit. Submit from one thread."""

    def __init__(self, size: int, name: str) -> None:
        self._size = size
        self._name = name
        self._jobs = SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]()
        self._idle = threading.Semaphore(0)
        self._started = 0
        self._closed = False

    def submit(self, work: Callable[[], T]) -> Future[T]:
        if self._closed:
            raise RuntimeError("The client has been closed.")
        future = Future[T]()
        self._jobs.put((future, work))
        if not self._idle.acquire(blocking=False) and self._started < self._size:
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()
            self._started += 1
        return future

    def close(self) -> None:
        """Cancel the work that has not begun, without waiting for the rest."""
        self._closed = True
        for _ in range(self._started):
            self._jobs.put(None)

    def _serve(self) -> None:
        while job := self._jobs.get():
            if self._closed:
                job[0].cancel()
            if job[0].set_running_or_notify_cancel():
                _run(*job)
            del job  # An idle thread would keep its last message in memory.
            self._idle.release()


def detached(work: Callable[[], T]) -> Future[T]:
    """Begin work at once, on a thread of its own."""
    future = Future[T]()
    future.set_running_or_notify_cancel()
    threading.Thread(target=_run, args=(future, work), name="benzene-aws", daemon=True).start()
    return future


def _run(future: Future[T], work: Callable[[], T]) -> None:
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)
