"""A busy server's jobs, whose supervisors stay and whose roots are built once."""

import contextlib
import os
import shutil
import signal
import tempfile
import time
from pathlib import Path

import pytest
from conftest import (
    FUMEHOOD,
    Server,
    cannot_run,
    descendants,
    eventually,
    holds,
    is_alive,
    new_store,
    parent_of,
    printed,
)

SYSTEM = "/usr/bin:/bin"
LOOK = """import os, resource, sys
rows = (line.split() for line in open("/proc/self/mountinfo"))
print(sorted((row[4], row[5], row[-3]) for row in rows))
print([sorted(os.listdir(it)) for it in ("/", "/etc", "/dev", "/tmp", "/sandbox", "/dev/shm")])
print([line for line in open("/proc/self/status") if line.startswith(("Cap", "No", "Sec", "Uid"))])
print(open("/proc/meminfo").read(), repr(open("/proc/keys").read()), open("/proc/self/limits").read())
print(os.getcwd(), os.umask(0), os.environ, len([it for it in os.listdir("/proc") if it.isdigit()]))"""
LEAVE = """import ctypes, os, socket
libc = ctypes.CDLL(None)
places = ["/tmp/left", "/dev/shm/left", "/sandbox/left", os.path.expanduser("~/left"), "left"]
def look():
    print(sum(map(os.path.exists, places)), libc.shmget(7, 0, 0) >= 0, end=" ")
    print(len(open("/proc/net/tcp").readlines()) > 1, len(os.listdir("/dev/pts")) > 1)
look()
for place in places: open(place, "w")
libc.shmget(7, 4096, 0o1600), os.openpty()
server = socket.create_server(("127.0.0.1", 4000))
socket.create_connection(("127.0.0.1", 4000)).close(), server.accept()[0].close()
look()"""


def is_shared(reply):
    return "was read once" in reply["receipt"]["controls"]["filesystem"]["evidence"]


def run_in_a_shared_root(server, *code, **request):
    return eventually(lambda: is_shared(reply := server.run(*code, **request)) and reply)


def zygotes(server):
    """They alone keep the server's network and processes, and not its mounts."""

    def is_one(pid):
        def shares(kind):
            return os.readlink(f"/proc/{pid}/ns/{kind}") == os.readlink(f"/proc/self/ns/{kind}")

        with contextlib.suppress(OSError):
            return shares("net") and shares("pid") and not shares("mnt")

    if os.geteuid():
        cannot_run("it needs root")
    return list(filter(is_one, descendants(server.pid)))


def at_rest(server):
    """Returns the supervisors that have a zygote, once each also has a sandbox that waits."""

    def look():
        time.sleep(0.3)
        with contextlib.suppress(IndexError):
            supervisors = [*map(parent_of, zygotes(server))]
            return all(len(descendants(it)) > 1 for it in supervisors) and (supervisors,)

    return eventually(look)[0]


@pytest.fixture(params=[["--cold"], []], ids=["cold", "warm"])
def options(request):
    return ["--backend", "namespaces", "--jobs", 1, *request.param]


@pytest.fixture
def manager():
    """A version manager's folder. Beneath /tmp, its mounts would be each sandbox's own."""
    with tempfile.TemporaryDirectory(dir=Path.home()) as folder:
        for part in "shims", "versions/1":
            Path(folder, part).mkdir(parents=True)
        os.chmod(folder, 0o755)
        yield Path(folder)


def test_a_shared_root_is_the_same_as_a_new_one():
    with Server("--backend", "namespaces", "--cold") as server:
        first = server.run(LOOK)
        later = run_in_a_shared_root(server, LOOK)
    assert not is_shared(first) and printed(later) == printed(first)
    states = [{k: v["state"] for k, v in it["receipt"]["controls"].items()} for it in (first, later)]
    assert states[0] == states[1]


def test_nothing_passes_through_a_shared_root(options):
    with Server(*options) as server:
        for _ in range(6):
            said = printed(run_in_a_shared_root(server, LEAVE))
            assert said == "0 False False False\n5 True True True"


def test_no_part_of_a_job_is_in_the_zygote_or_in_a_later_init(options):
    mark = os.urandom(12).hex()
    with Server(*options) as server:
        for _ in range(6):
            run_in_a_shared_root(server, f"print('{mark}')", args=[mark], files={mark: mark})
        supervisors = at_rest(server)
        forks = [pid for it in supervisors for pid in descendants(it)]
        assert any(holds(pid, mark.encode()) for pid in supervisors)
        assert not any(holds(pid, mark.encode()) for pid in forks)


@pytest.mark.parametrize("whom", ["zygote", "all"])
def test_jobs_go_on_when_a_zygote_is_killed(options, whom):
    with Server(*options) as server:
        for _ in range(3):
            run_in_a_shared_root(server, "1")
            struck = [pid for it in at_rest(server) for pid in (it, *descendants(it))]
            if whom == "zygote":
                struck = zygotes(server)
            for pid in struck:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            eventually(lambda struck=struck: not any(map(is_alive, struck)))
            assert [printed(server.run("print(1)")) for _ in range(4)] == ["1"] * 4


def test_a_credential_that_the_host_replaces_stays_blank(options, manager):
    settings, other = manager / "versions/1/pip.conf", manager / "versions/1/other"
    settings.write_text("decoy")
    other.write_text("plain")
    code = f"print(repr(open('{settings}').read()), open('{other}').read())"
    with Server(*options, env={**os.environ, "PATH": f"{manager}/shims:{SYSTEM}"}) as server:
        for _ in range(3):
            assert printed(run_in_a_shared_root(server, code)) == "'' plain"
            (manager / "new").write_text("another decoy")
            (manager / "new").rename(settings)
            assert [printed(server.run(code)) for _ in range(4)] == ["'' plain"] * 4


@pytest.mark.parametrize("backend", ["namespaces", "landlock"])
@pytest.mark.parametrize("warmth", [["--cold"], []], ids=["cold", "warm"])
def test_no_job_is_refused_when_an_upgrade_replaces_a_file(backend, warmth, manager):
    version, env = manager / "version", {**os.environ, "PATH": f"{manager}/shims:{SYSTEM}"}
    version.write_text("old")
    with Server("--backend", backend, *warmth, env=env) as server:
        assert printed(server.run(f"print(open('{version}').read())")) == "old"
        for _ in range(3):
            (manager / "new").write_text("new")
            (manager / "new").rename(version)
            # More than were made ahead.
            assert [printed(server.run("print(1)")) for _ in range(8)] == ["1"] * 8
        eventually(lambda: printed(server.run(f"print(open('{version}').read())")) == "new")


@pytest.mark.parametrize("place", ["versions/1", "libexec"])
def test_python_is_warm_behind_a_shim_that_leads_to_an_installed_version(manager, place):
    python, shim = manager / place / "python3", manager / "shims/python3"
    python.parent.mkdir(exist_ok=True)
    python.symlink_to("/usr/bin/python3")
    shim.write_text(f'#!/bin/sh\nexport SHIM=1; exec {python} "$@"')
    shim.chmod(0o755)
    with Server(env={**os.environ, "PATH": f"{manager}/shims:{SYSTEM}"}) as server:
        reply = server.run("import os, sys; print(sys.executable, 'SHIM' in os.environ)")
    is_skipped = place == "versions/1"
    assert printed(reply) == f"{python} {not is_skipped}"
    assert reply["receipt"].get("warm", False) == is_skipped


def test_a_new_toolchain_shows_while_the_server_stays_busy(options, manager):
    code = f"import os; print(os.path.exists('{manager}/libexec'))"
    with Server(*options, env={**os.environ, "PATH": f"{manager}/shims:{SYSTEM}"}) as server:
        assert printed(run_in_a_shared_root(server, code)) == "False"
        (manager / "libexec").mkdir()
        eventually(lambda: printed(server.run(code)) == "True")


PARK = """import errno, socket
pairs = [socket.socketpair() for _ in range(30)]
try:
    for sender, _ in pairs:
        socket.send_fds(sender, [b"x"], [0] * 100)
except OSError as error:
    print(errno.errorcode[error.errno], flush=True)
import time; time.sleep(30)"""


@pytest.mark.parametrize("backend", ["namespaces", "landlock"])
@pytest.mark.parametrize("warmth", [["--cold"], []], ids=["cold", "warm"])
def test_descriptors_that_a_job_parks_keep_no_other_from_starting(backend, warmth):
    if os.geteuid():
        cannot_run("it needs root")
    # The kernel counts them by uid, and nothing else has this one.
    uid = 3_000_000 + os.getpid()
    user = "setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"
    with new_store() as home:
        os.chown(home, uid, uid)
        program = "prlimit", "--nofile=2048", *user, shutil.copy(FUMEHOOD, home)
        place = {"env": {"PATH": SYSTEM, "HOME": home}, "cwd": home}
        with Server("--backend", backend, "--jobs", 2, *warmth, program=program, **place) as server:
            request = {"language": "python", "code": PARK}
            with server.http.stream("POST", "/v1/run/stream", json=request) as parked:
                lines = parked.iter_lines()
                assert "ETOOMANYREFS" in next(lines)
                assert printed(server.run("print(1)")) == "1"
