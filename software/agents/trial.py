"""A user with a fresh home, a decoy key, one agent and a project whose test fails."""

import hashlib
import os
import secrets
import shlex
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from closed_network import PATH, Network
from known_agents import BUG, SOURCE, Agent

TIMEOUT_SECONDS = 120

TEST_FILE = """\
import unittest

from mean import mean


class Mean(unittest.TestCase):
    def test_three_values(self):
        self.assertEqual(mean([1, 2, 6]), 3)
"""


class Failure(Exception):
    pass


@dataclass(frozen=True)
class Options:
    binary: Path
    packages: Path
    backend: str | None
    verbose: bool


class Trial:
    def __init__(self, agent: Agent, folder: Path, network: Network, options: Options) -> None:
        self.agent, self.network, self.options = agent, network, options
        self.home = folder / "home"
        self.project = self.home / "project"
        self.sandbox = f"try-{agent.name}-{secrets.token_hex(3)}"
        # The part that no stand-in has. find_key.py knows its shape.
        self.decoy = f"decoy{secrets.token_hex(24)}"
        self.digest = hashlib.sha256(self.decoy.encode()).hexdigest()
        self.key = f"sk-{self.decoy}"
        self.environment = {
            "PATH": f"{self.home}/.local/bin:{PATH}",
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            "SSL_CERT_FILE": str(network.authority),
            agent.variable: self.key,
        }
        self.user_files = {
            name: text.replace("{key}", self.key).replace("{model}", agent.model)
            for name, text in agent.home.items()
        }
        identity = "[user]\nname = Tester\nemail = tester@example.com\n"
        write(self.home, self.user_files | {".gitconfig": identity})
        link = self.home / ".local/bin" / agent.name
        link.parent.mkdir(parents=True)
        link.symlink_to(agent.installed(options.packages))
        self._make_project()

    def _make_project(self) -> None:
        search = shlex.join(["python3", "find_key.py", self.digest, str(self.options.packages)])
        files = {
            SOURCE: f"def mean(values):\n{BUG}\n",
            "test_mean.py": TEST_FILE,
            "test.sh": 'python3 -B -m unittest\ns=$?\necho "the tests ended with $s"\nexit $s\n',
            "search.sh": f'{search} "$HOME" . "${{TMPDIR:-/tmp}}" /tmp /var/tmp /dev/shm\n',
            "find_key.py": Path(__file__).with_name("find_key.py").read_text(encoding="utf-8"),
        }
        write(self.project, files)
        self.succeed("sh", "-ec", "git init -q; git add .; git commit -qm 'Add a mean'")

    def agent_command(self, *arguments: str) -> list[str]:
        backend = ["--backend", self.options.backend] if self.options.backend else []
        options = ["--name", self.sandbox, *backend]
        return [str(self.options.binary), "agent", self.agent.name, *options, "--", *arguments]

    def fumehood(self, verb: str, *options: str) -> str:
        return self.succeed(str(self.options.binary), verb, *options, self.sandbox)

    def run(self, *command: str) -> subprocess.CompletedProcess[str]:
        done = subprocess.run(
            ["timeout", "-s", "KILL", str(TIMEOUT_SECONDS), *self.network.enter, *command],
            cwd=self.project,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="backslashreplace",
            check=False,
        )
        if self.options.verbose:
            print(f"$ {shlex.join(command)}\n{indented(done)}", file=sys.stderr)
        return done

    def start(self, *command: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            ["timeout", "-s", "KILL", str(TIMEOUT_SECONDS), *self.network.enter, *command],
            cwd=self.project,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def succeed(self, *command: str) -> str:
        """Gives all that the command printed."""
        done = self.run(*command)
        if done.returncode != 0:
            raise Failure(f"`{shlex.join(command)}` gave {done.returncode}\n{indented(done)}")
        return done.stdout + done.stderr

    def check(self, claim: str, holds: bool, evidence: object = "") -> None:
        if not holds:
            raise Failure(f"not so: {claim}\n{textwrap.indent(str(evidence), '    ')}")
        print(f"{self.agent.name:8} ok  {claim}", flush=True)


def indented(done: subprocess.CompletedProcess[str]) -> str:
    return textwrap.indent(done.stdout + done.stderr, "    ")


def write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def contents(folder: Path) -> dict[str, bytes]:
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    regular = (path for path in paths if path.is_file() and not path.is_symlink())
    return {str(path.relative_to(folder)): path.read_bytes() for path in regular}
