"""Times cells in a sandbox and in a Jupyter kernel, in turn, each from a client in Python.

The arguments are the URL of the server's sandboxes, and the number of rounds for first and for later
cells. It prints the four lists of seconds, as JSON.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import httpx
from jupyter_client.manager import KernelManager

CODE = "6 * 7"
REST = 0.2


class Jupyter:
    def first(self) -> None:
        self.manager = KernelManager()
        self.manager.start_kernel(stderr=subprocess.DEVNULL)
        self.client: Any = self.manager.client()
        self.client.start_channels()
        # Asking at once spares it the polling of `wait_for_ready`.
        reply = self.client.execute("", user_expressions={"it": CODE}, reply=True, timeout=60)
        assert reply["content"]["user_expressions"]["it"]["data"]["text/plain"] == "42"

    def later(self) -> None:
        asked = self.client.execute(CODE)
        while True:
            message = self.client.get_iopub_msg(timeout=60)
            is_ours = message["parent_header"].get("msg_id") == asked
            if is_ours and message["msg_type"] == "execute_result":
                break
        self.client.get_shell_msg(timeout=60)
        assert message["content"]["data"]["text/plain"] == "42"

    def end(self) -> None:
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)


class Sandbox:
    def __init__(self, url: str) -> None:
        self.url, self.http = url, httpx.Client(trust_env=False)

    def first(self) -> None:
        self.own = f"{self.url}/{self.http.post(self.url).json()['id']}"
        self.later()

    def later(self) -> None:
        assert self.http.post(f"{self.own}/cell", json={"code": CODE}).json()["value"] == "42"

    def end(self) -> None:
        self.http.delete(self.own).raise_for_status()


def timed(work: Callable[[], None], rest: float) -> float:
    time.sleep(rest)
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main(url: str, first_rounds: str, later_rounds: str) -> None:
    entrants: list[Jupyter | Sandbox] = [Jupyter(), Sandbox(url)]
    firsts: list[list[float]] = [[], []]
    laters: list[list[float]] = [[], []]
    for _ in range(int(first_rounds)):
        for entrant, times in zip(entrants, firsts):
            times.append(timed(entrant.first, REST))
            entrant.end()
    for entrant in entrants:
        entrant.first()
    for _ in range(int(later_rounds)):
        for entrant, times in zip(entrants, laters):
            times.append(timed(entrant.later, REST / 20))
    for entrant in entrants:
        entrant.end()
    print(json.dumps(firsts + laters))


main(*sys.argv[1:])
