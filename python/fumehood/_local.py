"""A private `fumehood serve`, which ends when the last holder of its standard input does."""

from __future__ import annotations

import importlib.metadata
import logging
import os
import secrets
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Sequence

from fumehood._jobs import Error

_READY = "fumehood: listening on "
# A sandbox ends with its caller, so it need not expire while a notebook's user is away.
_PRIVATE = ["--listen=0", "--exit-with-stdin", "--idle-timeout=none", "--max-sandboxes=1000"]
_log = logging.getLogger("fumehood")


def _binary() -> str:
    for file in importlib.metadata.files("fumehood") or ():
        if file.name == "fumehood":
            return os.path.abspath(file.locate())
    raise Error("the package was installed without its fumehood command")


class LocalServer:
    def __init__(self, options: Sequence[str]) -> None:
        # Other users of this machine can reach loopback too.
        self.token = secrets.token_hex(32)
        # A job's Python is then the caller's, even if its environment was never activated.
        search_path = [os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)]
        own = {"FUMEHOOD_TOKEN": self.token, "FUMEHOOD_QUEUE": "", "PATH": ":".join(search_path)}
        self._process = subprocess.Popen(
            [_binary(), "serve", *_PRIVATE, *options],
            env=os.environ | own,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            start_new_session=True,
        )
        said: list[str] = []
        for line in (lines := self._process.stderr or ()):
            if line.startswith(_READY):
                self.url = line.removeprefix(_READY).strip()
                _pass_on(said)
                threading.Thread(target=_pass_on, args=[lines], daemon=True).start()
                return
            said.append(line)
        self._process.communicate()
        raise Error("".join(said).strip())

    def is_running(self) -> bool:
        """A fork of the caller is told that it is not, and so starts its own."""
        return self._process.poll() is None

    def close(self) -> None:
        # A second signal ends its jobs. The end of its input would too, but a fork may hold that open.
        self._process.terminate()
        self._process.send_signal(signal.SIGINT)
        if self._process.stdin:
            self._process.stdin.close()
        self._process.wait()


def _pass_on(lines: Iterable[str]) -> None:
    for line in lines:
        _log.info("%s", line.rstrip())
