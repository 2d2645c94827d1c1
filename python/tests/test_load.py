"""Many clients, and many runs. With SOAK=1 the counts are those in docs/benchmarks.md."""

import contextlib
import os
import random
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import (
    FUMEHOOD,
    IS_SOAK,
    PATIENCE,
    Server,
    cannot_run,
    descendants,
    eventually,
    printed,
    proc,
)

# Each is bounded, and so harmless should its limit fail.
FLOODS = [
    ("held = b'x' * (200 << 20); import time; time.sleep(5)", "memory"),
    ("for _ in range(40): print('x' * 99_999)", "output"),
    (
        "import os, time\nfor _ in range(100):\n    if not os.fork(): time.sleep(2); os._exit(0)\ntime.sleep(1)",
        "tasks",
    ),
]


def cgroups():
    """Those beneath this process's own. A walk copes with their being removed meanwhile."""
    own = [line.split(":", 2)[1:] for line in proc("self", "cgroup").splitlines()]
    walks = [os.walk(f"/sys/fs/cgroup/{names}{path}") for names, path in own]
    return {
        os.path.normpath(f"{parent}/{name}")
        for walk in walks
        for parent, names, _ in walk
        for name in names
        if name.startswith("fumehood-")
    }


@pytest.mark.parametrize("backend", ["namespaces", "landlock"])
def test_floods_from_a_tenth_of_128_clients_spoil_no_other_result(backend):
    limits = ["--memory", "64m", "--tasks", 20, "--output", "1m", "--timeout", "20s"]
    with Server("--backend", backend, *limits) as server, ThreadPoolExecutor(128) as clients:

        def is_right(number):
            if number % 10:
                return printed(server.run("print(int(input()) * 2)", stdin=str(number))) == str(
                    number * 2
                )
            code, limit = FLOODS[number // 10 % 3]
            reply = server.run(code)
            return reply["receipt"]["outcome"].get("limit") == limit or (
                limit == "tasks" and "BlockingIOError" in reply["stderr"]
            )

        assert all(clients.map(is_right, range(2560 if IS_SOAK else 256)))


def test_a_job_that_fills_the_servers_own_cgroup_ends_no_other():
    own = re.search(r":memory:(.*)", proc("self", "cgroup"))
    if not own:
        with Server("--cold") as server:
            # Only cgroup v1 tells every job of a shortage.
            assert server.run("1")["receipt"]["controls"]["memory"]["mechanism"] != "cgroup v1"
        return
    group = Path(f"/sys/fs/cgroup/memory{own[1]}/test-{os.getpid()}")
    if not os.access(group.parent, os.W_OK):
        cannot_run("making a cgroup needs root")
    group.mkdir()
    try:
        for limit in filter(
            Path.exists, [group / "memory.limit_in_bytes", group / "memory.memsw.limit_in_bytes"]
        ):
            limit.write_text("150M")
        enter = ("sh", "-c", f'echo $$ >{group}/cgroup.procs; exec "$@"', "sh", FUMEHOOD)
        with (
            Server("--cold", "--jobs", 2, program=enter) as server,
            ThreadPoolExecutor() as clients,
        ):
            bystander = clients.submit(server.run, "sleep 99; echo fine", "sh")
            (sleeper,) = eventually(lambda: server.running("sleep\x0099"))
            assert server.run("b'x' * (250 << 20)")["receipt"]["outcome"]["limit"] == "memory"
            os.kill(sleeper, signal.SIGTERM)
            assert printed(bystander.result()) == "fine"
    finally:
        group.rmdir()


def test_nothing_grows_with_the_number_of_runs():
    jobs = [
        {"code": "open('a', 'w').write(input())", "stdin": "a", "fetch": ["a"]},
        {"command": ["true"]},
    ] * 4
    jobs += [{"command": ["sleep", "9"], "limits": {"timeout": "2ms"}}]
    before = cgroups()

    def held_after(count):
        with ThreadPoolExecutor(8) as clients:
            for reply in clients.map(
                lambda number: server.run(**jobs[number % len(jobs)]), range(count)
            ):
                assert reply["receipt"]["outcome"]["kind"] != "refused"
        time.sleep(0.5)
        return {
            "KiB": int(re.search(r"RssAnon:\s*(\d+)", proc(server.pid, "status"))[1]),
            "descriptors": len(os.listdir(f"/proc/{server.pid}/fd")),
            "processes": len(descendants(server.pid)),
            "cgroups": len(cgroups() - before),
            "mounts": len(proc(server.pid, "mountinfo").splitlines()),
        }

    with Server("--jobs", 2) as server:
        early, late = held_after(2000 if IS_SOAK else 60), held_after(20_000 if IS_SOAK else 300)
        print(early, late)
        # The pool holds from none to six sandboxes, so these move within its size.
        slack = {"KiB": 4096, "descriptors": 36, "processes": 14, "cgroups": 12, "mounts": 0}
        assert all(late[name] <= early[name] + slack[name] for name in slack), (early, late)
    assert not cgroups() - before


def test_runs_that_are_killed_at_any_moment_leave_nothing(tmp_path):
    """Each kill is of the supervisor, the one process that a user sees."""
    scratch, project = tmp_path / "tmp", tmp_path / "project"
    scratch.mkdir(), project.mkdir()
    mark = f"90.{os.getpid()}"
    kinds = [
        [],
        ["--backend", "landlock"],
        ["--workspace", project],
        ["--policy", "strict"],
        ["--allow-host", "decoy.test"],
    ]
    before, mounts = cgroups(), proc("self", "mountinfo")

    def run(number):
        chance = random.Random(number)
        line = f"echo >$HOME/a; setsid sleep {mark} & sleep 0.0$((RANDOM % 9))"
        words = [FUMEHOOD, "run", *chance.choice(kinds), "--", "bash", "-c", line]
        child = subprocess.Popen(
            words, env={**os.environ, "TMPDIR": str(scratch)}, stdin=subprocess.DEVNULL
        )
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(0.001 * 1000 ** chance.random())
        child.kill()
        return child.wait(PATIENCE)

    with ThreadPoolExecutor(32) as threads:
        statuses = list(threads.map(run, range(10_000 if IS_SOAK else 200)))
    print({status: statuses.count(status) for status in set(statuses)})
    assert -signal.SIGKILL in statuses and set(statuses) <= {0, -signal.SIGKILL}

    def survivors():
        everyone = [path.name for path in Path("/proc").iterdir() if path.name.isdigit()]
        return [
            pid
            for pid in everyone
            if mark in proc(pid, "cmdline")
            or proc(pid, "cgroup").count("fumehood-")
            and any(Path(group).name in proc(pid, "cgroup") for group in cgroups() - before)
        ]

    eventually(lambda: not survivors() and not os.listdir(scratch))
    # An empty cgroup waits for the next run to sweep it.
    eventually(
        lambda: (
            subprocess.run([FUMEHOOD, "run", "--policy", "strict", "--", "true"], check=True)
            and not cgroups() - before
        )
    )
    assert proc("self", "mountinfo") == mounts and not os.listdir(project)


def test_container_runs_that_are_killed_at_any_moment_leave_no_container():
    def docker(*words):
        return subprocess.run(["docker", *words], capture_output=True, check=True).stdout

    if not os.access("/var/run/docker.sock", os.W_OK):
        cannot_run("there is no Docker engine")
    image = f"fumehood-soak-{os.getpid()}"
    subprocess.run(
        [Path(__file__).parents[2] / "scripts/import-test-image", image, "sleep"], check=True
    )

    def run(number):
        child = subprocess.Popen(
            [FUMEHOOD, "run", "--image", image, "--", "sleep", "90"], stdin=subprocess.DEVNULL
        )
        time.sleep(0.01 * 300 ** random.Random(number).random())
        child.kill()
        return child.wait(PATIENCE)

    try:
        with ThreadPoolExecutor(8) as threads:
            assert set(threads.map(run, range(200 if IS_SOAK else 8))) == {-signal.SIGKILL}
        eventually(lambda: not docker("ps", "-aq", "--filter", f"ancestor={image}"))
    finally:
        docker("rmi", "--force", image)
