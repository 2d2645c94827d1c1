"""Runs the `console` blocks of the README and of docs/, and compares what they print.

A page's blocks run in order in one shell, with a new home folder, in a network namespace that leads
nowhere. A command starts at `$ `, and goes on until the shell has all of it. The lines after it are
its standard output and error. There, `...` alone is any number of lines, and otherwise any part of
one. A command must succeed, unless `echo $?` follows it.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from conftest import FUMEHOOD, PATIENCE, cannot_run, new_store, output_of

TOP = Path(__file__).parents[2]
BLOCK = re.compile(r"^```console\n(.*?)^```$", re.DOTALL | re.MULTILINE)
PAGES = [
    str(page.relative_to(TOP))
    for page in [TOP / "README.md", *sorted(TOP.glob("docs/**/*.md"))]
    if BLOCK.search(page.read_text())
]
NO_NETWORK = ["unshare", "--net", *(["--map-current-user", "--keep-caps"] if os.getuid() else [])]
LOOPBACK_UP = f"""{sys.executable} -c 'import fcntl, socket, struct
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))'"""

PROJECT = r"""
mkdir stats; cd stats; git init -q
printf 'def mean(xs):\n    return sum(xs) / (len(xs) - 1)\n' >mean.py
git add .; git commit -qm 'Add mean'; echo TOKEN=decoy >.env
"""
# A script stands in for the agent, under the real agent's profile.
AGENT = r"""
mkdir ~/bin; PATH=~/bin:$PATH; export ANTHROPIC_API_KEY=decoy-key
printf '#!/bin/sh\nsed -i "s|(len(xs) - 1)|len(xs)|" mean.py\n' >~/bin/claude; chmod +x ~/bin/claude
fumehood agent claude --name fix
"""
PANEL = f"""
mkdir -p qinglong/data/config; touch qinglong/data/config/config.sh
cp -r '{TOP}/integrations' .
"""
# What a page takes for granted, or does in an `sh` block.
GIVEN = {
    "README.md": PROJECT + AGENT,
    "docs/guides/agent.md": PROJECT + AGENT,
    "docs/guides/qinglong.md": PANEL,
    "docs/review.md": PROJECT,
    "docs/workspace.md": PROJECT,
}


def is_whole(command):
    """An open here-document is only a warning."""
    parsed = subprocess.run(
        ["bash", "-n"], input=command, capture_output=True, text=True, check=False
    )
    return not parsed.stderr and not command.endswith("\\")


def steps_of(block):
    """Each command, with the lines that it should print."""
    steps, lines = [], iter(block.splitlines())
    for line in lines:
        if line.startswith("$ "):
            command = line[2:]
            while not is_whole(command):
                command += "\n" + next(lines)
            steps.append((command, []))
        else:
            steps[-1][1].append(line)
    return steps


def matches(shown, printed):
    pattern = "".join(
        r"(?:.*\n)*?"
        if line.strip() == "..."
        else ".*".join(map(re.escape, line.rstrip().split("..."))) + r"\n"
        for line in shown
    )
    return bool(re.fullmatch(pattern, "".join(it.rstrip() + "\n" for it in printed.splitlines())))


class Shell:
    def __init__(self, folder):
        self.folder, self.count, self.status = folder, 0, 0
        (folder / "home").mkdir()
        (folder / "home/.gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
        self.env = {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "HOME": str(folder / "home"),
            "XDG_STATE_HOME": str(folder / "state"),
            "XDG_CACHE_HOME": str(folder / "cache"),
        }
        self.process = subprocess.Popen(
            ["timeout", "-s", "KILL", str(PATIENCE), *NO_NETWORK, "bash"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=folder / "home",
            env=self.env,
            start_new_session=True,
        )

    def run(self, command):
        """Returns the file that gets its output, to which a background command goes on writing."""
        self.count += 1
        output = self.folder / f"output-{self.count}"
        line = f"(exit {self.status}); {{ {command}\n}} </dev/null >>'{output}' 2>&1; echo $?"
        print(line, file=self.process.stdin, flush=True)
        status = self.process.stdout.readline()
        assert status, f"the shell ended in: {command}"
        self.status = int(status)
        return output

    def close(self):
        try:
            self.process.communicate("kill $(jobs -p) 2>/dev/null; wait", timeout=20)
        except subprocess.TimeoutExpired:
            os.killpg(self.process.pid, signal.SIGKILL)
            raise
        finally:
            for stored in self.folder.glob("state/fumehood/sandboxes/*"):
                output_of(FUMEHOOD, "rm", "--force", stored.name, env=self.env)


@pytest.fixture
def shell():
    if subprocess.run([*NO_NETWORK, "true"], timeout=PATIENCE, check=False).returncode:
        cannot_run("it needs a network namespace")
    for program in ("curl", "git", "jq"):
        if not shutil.which(program):
            cannot_run(f"it needs {program}")
    with new_store() as folder:
        started = Shell(Path(folder))
        try:
            yield started
        finally:
            started.close()


@pytest.mark.parametrize("page", PAGES)
def test_a_page_shows_what_its_examples_print(page, shell):
    prepared = shell.run(f"{LOOPBACK_UP}\n{GIVEN.get(page, '')}")
    assert shell.status == 0, prepared.read_text()
    for block in BLOCK.findall((TOP / page).read_text()):
        steps = steps_of(block)
        assert any(line.strip(". ") for _, shown in steps for line in shown), (
            f"this example shows no output:\n{block}"
        )
        for (command, shown), (following, _) in zip(steps, [*steps[1:], ("", [])], strict=True):
            output = shell.run(command)
            # A server is ready once it has printed what the page shows.
            deadline = time.monotonic() + (20 if command.endswith("&") else 0)
            while not matches(shown, output.read_text()) and time.monotonic() < deadline:
                time.sleep(0.02)
            printed = output.read_text()
            if command.endswith("&"):
                assert shown, f"nothing says when this is ready: {command}"
            assert matches(shown, printed), f"$ {command}\n{printed}"
            assert shell.status == 0 or following == "echo $?", f"$ {command}\n{printed}"


def test_the_readme_and_every_guide_have_an_example_that_runs():
    guides = [str(it.relative_to(TOP)) for it in TOP.glob("docs/guides/*.md")]
    assert guides
    assert {"README.md", *guides, *GIVEN} <= set(PAGES)


@pytest.mark.parametrize(
    ("shown", "printed", "is_match"),
    [
        (["a", "...", "d"], "a\nb\nc\nd\n", True),
        (["a", "...", "d"], "a\nd", True),
        (["a ... c"], "a b c\n", True),
        (["a...c"], "a\nc\n", False),
        (["a"], "a\nb\n", False),
        (["a.c"], "abc\n", False),
        ([], "a\n", False),
    ],
)
def test_only_dots_are_a_wildcard(shown, printed, is_match):
    assert matches(shown, printed) == is_match
