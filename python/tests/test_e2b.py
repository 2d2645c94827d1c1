"""Runs e2b_cases in a network namespace that leads nowhere, since E2B's clients default to a public server."""

import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from conftest import PATIENCE, cannot_run

FILES = sorted(Path(__file__).with_name("e2b_cases").glob("*.py"))
CASES = [it for it in FILES if it.stem not in ("own_fixtures", "support")]
NAMES = [name for it in CASES for name in re.findall(r"(?m)^def test_(\w+)", it.read_text())]


def apart():
    """The words before a command that is to have only a loopback of its own."""
    own = ["--map-current-user", "--keep-caps"] if os.getuid() else []
    plain = ["setpriv", "--inh-caps=-all", "--ambient-caps=-all"] if os.getuid() else []
    return ["unshare", "--net", *own, "sh", "-c", 'ip link set lo up && exec "$@"', "-", *plain]


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    tried = subprocess.run([*apart(), "true"], capture_output=True, text=True, check=False)
    if tried.returncode:
        cannot_run(f"no network namespace can be made: {tried.stderr}")
    folder = tmp_path_factory.mktemp("e2b")
    env = {name: os.environ[name] for name in ("PATH", "CI") if name in os.environ}
    env |= {"HOME": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}
    options = ["-p", "no:cacheprovider", "-p", "no:schemathesis", f"--junitxml={folder}/report.xml"]
    words = ["timeout", "-s", "KILL", PATIENCE * 4, sys.executable, "-m", "pytest", *options]
    ran = subprocess.run(
        [*apart(), *map(str, words + CASES)], env=env, capture_output=True, text=True, check=False
    )
    assert ran.returncode in (0, 1), ran.stdout + ran.stderr
    return list(ElementTree.parse(folder / "report.xml").iter("testcase"))


@pytest.mark.parametrize("name", NAMES)
def test_e2b(outcomes, name):
    own = [it for it in outcomes if it.get("name").partition("[")[0] == f"test_{name}"]
    assert own
    for mishap in (child for case in own for child in case):
        if mishap.tag == "skipped":
            cannot_run(mishap.get("message"))
        assert mishap.tag not in ("failure", "error"), mishap.text
