"""Claude Code's full-screen interface, started from an interactive shell on a pseudo-terminal."""

import fcntl
import os
import re
import select
import shlex
import struct
import subprocess
import termios
import time
from collections.abc import Callable

from trial import TIMEOUT_SECONDS, Failure, Trial

WAIT_SECONDS = 30
ESCAPE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)|[()].|.)")
COLOUR = re.compile(r"\x1b\[(\d+;)*38;[25];")
PASTE_MODE = "\x1b[?2004h"
CTRL_C, CTRL_Z, DOWN = "\x03", "\x1a", "\x1b[B"
PROMPT = "outer-shell>"


class Terminal:
    def __init__(self, trial: Trial, columns: int) -> None:
        self.master, slave = os.openpty()
        # What was drawn since the last key or resize.
        self.drawn = b""
        self.resize(columns)
        timeout = ["timeout", "-s", "KILL", str(TIMEOUT_SECONDS)]
        shell = ["setsid", "--ctty", "bash", "--norc", "--noediting", "-i"]
        self.shell = subprocess.Popen(
            [*timeout, *trial.network.enter, *shell],
            cwd=trial.project,
            env=trial.environment | {"PS1": PROMPT},
            stdin=slave,
            stdout=slave,
            stderr=slave,
        )
        os.close(slave)

    def close(self) -> None:
        os.close(self.master)
        self.shell.wait()

    def resize(self, columns: int) -> None:
        self.drawn = b""
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", 30, columns, 0, 0))

    def type(self, keys: str) -> None:
        self.drawn = b""
        os.write(self.master, keys.encode())

    @property
    def raw(self) -> str:
        return self.drawn.decode(errors="replace")

    @property
    def text(self) -> str:
        return ESCAPE.sub("", self.raw)

    def shows(self, words: str) -> bool:
        """Ignores spaces, which are often drawn by moving the cursor."""
        return "".join(words.split()) in "".join(self.text.split())

    def has_rule(self, columns: int) -> bool:
        return any(len(rule) == columns for rule in re.findall("─+", self.text))

    def within(self, seconds: float, happened: Callable[[], bool]) -> bool:
        deadline = time.monotonic() + seconds
        while not happened():
            if time.monotonic() > deadline:
                return False
            if select.select([self.master], [], [], 0.05)[0]:
                self.drawn += os.read(self.master, 65536)
        return True

    def pause(self) -> None:
        """Claude Code drops keys that come just after it draws a dialog."""
        self.within(1, lambda: False)

    def wait_for(self, words: str) -> None:
        if not self.within(WAIT_SECONDS, lambda: self.shows(words)):
            raise Failure(f"the terminal did not show {words!r}, but:\n{self.text}")


def run(trial: Trial) -> None:
    terminal = Terminal(trial, columns=100)
    try:
        use(trial, terminal)
    finally:
        terminal.close()


def use(trial: Trial, terminal: Terminal) -> None:
    def expect(claim: str, happened: Callable[[], bool]) -> None:
        trial.check(claim, terminal.within(WAIT_SECONDS, happened), terminal.text)

    session = trial.network.mock.play("Both lines arrived.")
    terminal.wait_for(PROMPT)
    terminal.type(shlex.join(trial.agent_command()) + "\n")
    terminal.wait_for("trust this folder")
    expect("it draws in colour", lambda: bool(COLOUR.search(terminal.raw)))
    expect("it asks for bracketed paste", lambda: PASTE_MODE in terminal.raw)
    terminal.pause()
    terminal.type(DOWN)
    terminal.pause()
    terminal.type("\r")
    terminal.wait_for("bypass permissions on")
    expect("it fills the terminal's width", lambda: terminal.has_rule(100))

    terminal.resize(120)
    expect("it redraws on a resize", lambda: terminal.has_rule(120))

    terminal.type("\x1b[200~first line\rsecond line\x1b[201~")
    terminal.wait_for("second line")
    terminal.pause()
    terminal.type("\r")
    terminal.wait_for("Both lines arrived.")
    trial.check("a paste of two lines is one message", r"first line\nsecond line" in session.heard)

    terminal.type(CTRL_Z)
    expect("Ctrl-Z returns to the shell", lambda: terminal.shows(PROMPT))
    terminal.type("echo $((6 * 7)) jobs: $(jobs -s | wc -l)\n")
    expect("the shell works, and has a stopped job", lambda: terminal.shows("42 jobs: 1"))
    trial.network.mock.play("Still here.")
    terminal.type("fg\n")
    terminal.wait_for("bypass permissions on")
    terminal.type("hello")
    terminal.pause()
    terminal.type("\r")
    expect("`fg` resumes it", lambda: terminal.shows("Still here."))

    terminal.pause()
    terminal.type(CTRL_C)
    terminal.wait_for("again to exit")
    terminal.type(CTRL_C)
    terminal.wait_for(PROMPT)
    terminal.type("echo status $? jobs: $(jobs | wc -l)\n")
    expect("Ctrl-C ends it", lambda: terminal.shows("status 0 jobs: 0"))
