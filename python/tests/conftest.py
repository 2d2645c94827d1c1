"""Real servers on loopback, each a child of its test."""

import contextlib
import os
import queue
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import httpx
import pytest

BIN = Path(sys.executable).parent
FUMEHOOD = str(BIN / "fumehood")
CARGO = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo")) / "bin"
DEPLOY = Path(__file__).parents[2] / "deploy"
PATIENCE = 120
IS_SOAK = "SOAK" in os.environ

# No test may be led anywhere by the environment, or by a client's default.
for name in list(os.environ):
    if name.lower().endswith("_proxy") or name.startswith("FUMEHOOD_"):
        del os.environ[name]
os.environ["SANDBOX_FUSION_ENDPOINT"] = "http://127.0.0.1:1"
os.environ["PATH"] = f"{BIN}:{CARGO}:/usr/bin:/bin:/usr/sbin"


def cannot_run(why):
    (pytest.fail if "CI" in os.environ else pytest.skip)(f"NOT RUN: {why}")


def eventually(holds):
    deadline = time.monotonic() + PATIENCE
    while not (value := holds()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def descendants(pid):
    found = []
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):
                found += map(int, (thread / "children").read_text().split())
    return found + [deeper for child in found for deeper in descendants(child)]


def proc(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_text()
    except OSError:
        return ""


def holds(pid, needle):
    with open(f"/proc/{pid}/mem", "rb", 0) as memory:
        for line in proc(pid, "maps").splitlines():
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            if " rw" in line and needle in os.pread(memory.fileno(), end - start, start):
                return True
    return False


def parent_of(pid):
    return int(proc(pid, "stat").rpartition(") ")[2].split()[1])


def capped(mebibytes, *more):
    """The command, with so much memory for itself. An allocation past that ends it."""
    return "prlimit", f"--data={mebibytes << 20}", *more, FUMEHOOD


def is_alive(pid):
    return proc(pid, "stat").rpartition(") ")[2][:1] not in ("", "Z")


class Process:
    """A program that says on standard error when it is ready."""

    def __init__(self, words, ready, **options):
        self.process = subprocess.Popen(
            list(map(str, words)),
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )
        self.pid, self.said, lines = self.process.pid, [], queue.Queue()

        def read():
            for line in self.process.stderr:
                self.said.append(line)
                lines.put(line)
            lines.put(None)

        threading.Thread(target=read, daemon=True).start()
        while (line := lines.get(timeout=PATIENCE)) and ready not in line:
            pass
        assert line, self.said
        self.greeting = line

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class PoolForEachThread(threading.local, httpx.HTTPTransport):
    """One that threads share can close an idle connection which it has just given to another of them."""

    def __init__(self):
        httpx.HTTPTransport.__init__(self, verify=False, limits=httpx.Limits(max_connections=None))


class Server(Process):
    def __init__(self, *options, program=(FUMEHOOD,), listen=0, **more):
        super().__init__([*program, "serve", "--listen", listen, *options], "listening on", **more)
        self.url = self.greeting.split()[-1]
        self.http = httpx.Client(base_url=self.url, timeout=PATIENCE * 2, transport=PoolForEachThread())

    def post(self, request, route="/v1/run", **options):
        return self.http.post(route, json=request, **options)

    def run(self, code=None, language="python", **request):
        response = self.post({"language": language, "code": code, **request} if code else request)
        assert response.status_code == 200, response.text
        return response.json()

    def refusal(self, route="/v1/run", **request):
        response = self.post(request, route)
        assert response.status_code == 400, response.text
        return response.json()["message"]

    def metric(self, start):
        lines = self.http.get("/metrics").text.splitlines()
        return sum(
            float(line.split()[-1]) for line in lines if line.startswith(f"fumehood_{start}")
        )

    def running(self, word):
        return [pid for pid in descendants(self.pid) if word in proc(pid, "cmdline")]


def printed(reply):
    assert reply["receipt"]["outcome"] == {"kind": "exited", "code": 0}, reply
    return reply["stdout"].rstrip("\n")


def output_of(*words, **options):
    ran = subprocess.run(
        words, capture_output=True, text=True, timeout=PATIENCE * 2, check=False, **options
    )
    assert ran.returncode == 0, ran
    return ran.stdout.strip()


def fails_to_start(*words, **options):
    ran = subprocess.run(
        [FUMEHOOD, *map(str, words)],
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
        **options,
    )
    assert ran.returncode == 2, ran
    return ran.stderr


@contextlib.contextmanager
def new_store():
    """A server takes over the sandboxes that an earlier one left in its store."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        os.chmod(folder, 0o755)
        yield folder


@pytest.fixture(scope="session", autouse=True)
def no_store_of_the_user():
    with new_store() as folder:
        os.environ["XDG_STATE_HOME"] = folder
        yield


@pytest.fixture(scope="session")
def server():
    with Server("--jobs", 4) as started:
        yield started


@pytest.fixture(scope="session")
def without_namespaces():
    with Server("--jobs", 4, "--backend", "landlock") as started:
        yield started


@pytest.fixture(params=["server", "without_namespaces"])
def each_backend(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def human_eval():
    """Each task's solution with its checks, and every eighth again with a body that does nothing."""
    from human_eval.data import read_problems

    def program(task, body):
        return f"{task['prompt']}{body}\n{task['test']}\ncheck({task['entry_point']})\n"

    tasks = list(read_problems().values())
    assert len(tasks) == 164
    right = [program(task, task["canonical_solution"]) for task in tasks]
    broken = [program(task, "    pass\n") for task in tasks[::8]]
    return right + broken, [True] * len(right) + [False] * len(broken)
