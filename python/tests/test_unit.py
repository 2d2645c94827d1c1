"""deploy/fumehood.service, under this machine's systemd in a container with no network."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import DEPLOY, FUMEHOOD, cannot_run, eventually, output_of, printed

# The container's cgroups are its own, beneath the engine's.
BOOT = """for at in $(findmnt -nlo TARGET -t cgroup,cgroup2); do mount -o remount,bind,rw "$at"; done
exec /lib/systemd/systemd --unit=fumehood.service"""
ASK = ["curl", "-qs", "http://127.0.0.1:8642/v1/run", "--oauth2-bearer"]


def make_root(root):
    files = {
        "etc/passwd": "root:x:0:0::/:/bin/sh\nfumehood:x:54321:54321::/:/bin/sh\n",
        "etc/group": "root:x:0:\nfumehood:x:54321:\n",
        "etc/fumehood/tokens.toml": '[one]\ntoken = "decoy"\n',
        "etc/systemd/system/fumehood.service": (DEPLOY / "fumehood.service").read_text(),
        # Nothing else is to start.
        "etc/systemd/system/sysinit.target": "[Unit]\n",
    }
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")


@pytest.fixture
def container(tmp_path):
    if not shutil.which("docker") or not Path("/lib/systemd/systemd").exists():
        cannot_run("it needs Docker and systemd")
    name = f"fumehood-unit-{os.getpid()}"
    make_root(tmp_path / "root")
    output_of("tar", "-C", tmp_path / "root", "-cf", tmp_path / "root.tar", "--mode=a+rX", ".")
    output_of("docker", "import", tmp_path / "root.tar", name)
    options = "--network=none --cgroupns=private --cap-add=SYS_ADMIN --security-opt=apparmor=unconfined --env=container=docker"
    mounts = f"--volume=/usr:/usr:ro --volume={FUMEHOOD}:/usr/local/bin/fumehood:ro"
    empty = [
        f"--tmpfs={it}"
        for it in (
            "/run",
            "/tmp:exec",
            "/usr/local",
            "/usr/lib/systemd/system",
            "/usr/lib/systemd/system-generators",
        )
    ]
    try:
        output_of(
            "docker",
            "run",
            "-d",
            "--name",
            name,
            *options.split(),
            *mounts.split(),
            *empty,
            name,
            "sh",
            "-c",
            BOOT,
        )
        yield name
    finally:
        subprocess.run(["docker", "rm", "-f", name], capture_output=True, check=False)
        output_of("docker", "rmi", name)


def test_the_unit_serves_reloads_and_drains(container):
    def inside(*words):
        return output_of("docker", "exec", container, *words)

    def ask(code, token="decoy"):
        request = json.dumps({"language": "python", "code": code})
        return json.loads(inside("sh", "-c", '"$@" || echo {}', "sh", *ASK, token, "-d", request))

    def show(name):
        return inside("systemctl", "show", "--value", "-p", name, "fumehood")

    flooded = eventually(lambda: ask("held = b'x' * (400 << 20); import time; time.sleep(5)"))[
        "receipt"
    ]
    assert flooded["outcome"]["limit"] == "memory" and show("Delegate") == "yes"
    pid = show("MainPID")
    inside("sed", "-i", "s/decoy/another/", "/etc/fumehood/tokens.toml")
    inside("systemctl", "reload", "fumehood")
    eventually(lambda: "message" in ask("1"))
    assert show("MainPID") == pid
    with ThreadPoolExecutor() as clients:
        held = clients.submit(ask, "import os; os.system('sleep 2.25'); print('done')", "another")
        eventually(
            lambda: "sleep 2.25" in inside("systemctl", "status", "fumehood").replace("('sleep", "")
        )
        inside("systemctl", "stop", "fumehood")
        assert printed(held.result()) == "done"
    assert (show("Result"), show("ActiveState")) == ("success", "inactive")
