"""Connections to one server, for any number of threads."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx

MOST_IDLE = 64


class Pool:
    """Lends each request an httpx client to itself.

    One that threads share can close an idle connection which it has just given to another of them.
    """

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._all: list[httpx.Client] = []
        self._idle: list[httpx.Client] = []
        self._is_closed = False

    @contextmanager
    def lend(self) -> Iterator[httpx.Client]:
        with self._lock:
            if self._is_closed:
                raise httpx.ConnectError("the client was closed")
            if not self._idle:
                self._all.append(httpx.Client(**self._settings))
                self._idle.append(self._all[-1])
            http = self._idle.pop()
        try:
            yield http
        finally:
            with self._lock:
                if len(self._idle) < MOST_IDLE:
                    self._idle.append(http)
                else:
                    self._all.remove(http)
                    http.close()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for http in self._all:
                http.close()
