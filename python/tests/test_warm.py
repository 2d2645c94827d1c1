"""Jobs that are forks of a template: like cold ones, and apart from it and from each other."""

import contextlib
import json
import os
import re
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from conftest import (
    FUMEHOOD,
    Server,
    cannot_run,
    descendants,
    eventually,
    fails_to_start,
    holds,
    is_alive,
    parent_of,
    printed,
    proc,
)

PROGRAMS = {
    "main": "import sys; print(__name__, __file__, __spec__, type(__loader__), sorted(globals()), sys.argv, sys.orig_argv[1:], sys.path)",
    "flags": "import sys, gc, site; print(sys.flags, sys.executable, sys.getrecursionlimit(), gc.isenabled(), sys.modules.get('sitecustomize'))",
    "environment": "import os, socket; print(sorted(os.environ.items()), os.getcwd(), os.getuid(), os.getgroups(), os.getppid() in (1, os.getsid(0)), os.umask(0), socket.gethostname()); os.system('env | sort')",
    "scratch": "import os, site, subprocess, sys, tempfile; own = os.path.dirname(os.getcwd()); print([it.startswith(own) for it in (__file__, sys.path[0], os.environ['HOME'], site.USER_BASE, tempfile.gettempdir(), subprocess.getoutput('echo $HOME'))])",
    "sockets": "import socket; server = socket.create_server(('', 8000)); socket.create_connection(('localhost', 8000)).send(b'a'); print(server.accept()[0].recv(1))",
    "streams": "import sys; print([(s.encoding, s.errors, s.isatty(), s.seekable(), s.line_buffering) for s in (sys.stdin, sys.stdout, sys.stderr)], input(), sys.stdin.read())",
    "descriptors": "import os; print(os.listdir('/proc/self/fd'), open('/dev/stdin').read()); open('/dev/stderr', 'w').write('e')",
    "traceback": "def f(): raise ValueError('é') from KeyError(1)\nf()",
    "stack": "import traceback, warnings, sys; traceback.print_stack(); warnings.warn('w', stacklevel=2); print(sys._getframe().f_back)",
    "recursion": "def f(n):\n    try: return f(n + 1)\n    except RecursionError: return n\nprint(f(0))",
    "syntax error": "print(1)\nif",
    "byte order mark": "\ufeffprint('é')\r\nprint(2)\r\n",
    "exit with a number": "raise SystemExit(259)",
    "exit with a message": "exit('message')",
    "hard exit": "import os; os._exit(7)",
    "interrupt": "raise KeyboardInterrupt",
    "abort": "import os; os.abort()",
    "signals": "import signal, time; print([signal.getsignal(n) for n in (2, 13, 15, 17)], [l for l in open('/proc/self/status') if l.startswith('SigBlk')]); signal.setitimer(0, 0.01); time.sleep(9)",
    "atexit": "import atexit, sys; atexit.register(print, 'last'); atexit.register(lambda: 1 / 0 if 0 else print('first')); sys.exit(4)",
    "unclosed file": "import typing\nclass A:\n    def f(self): pass\ntyping.List[A]\nout = open('out', 'w'); out.write('kept')",
    "unclosed file in a module": "import json; json.out = open('out', 'w'); json.out.write('kept')",
    "unclosed database": "import sqlite3; db = sqlite3.connect('out', isolation_level=None); db.executescript('pragma journal_mode=wal; create table a(b)')",
    "own freeze": "import gc\nclass A:\n    def __del__(self): print('bye')\na = A(); del A; gc.freeze(); del a",
    "cleared atexit": "import atexit\ndef f(): pass\nout = open('out', 'w'); out.write('kept'); atexit._clear()",
    "file kept by a stream": "import sys; sys.stdout.out = open('out', 'w'); sys.stdout.out.write('kept')",
    "unhashable class": "class M(type):\n    def __eq__(self, other): return False\nclass A(metaclass=M): pass\na = A(); out = open('out', 'w'); out.write('kept')",
    "deleted stream": "import sys; del sys.stdout",
    "finalizer": "word = 'bye'\nclass A:\n    def __del__(self): print(word)\na = A()",
    "generator": "def g():\n    try: yield\n    finally: print('closed')\nit = g(); next(it)",
    "replaced output": "import sys; sys.stdout = open('out', 'w'); print('kept')",
    "buffered C output": "import ctypes; c = ctypes.CDLL(None); c.fopen.restype = ctypes.c_void_p; c.fputs(b'kept', ctypes.c_void_p(c.fopen(b'out', b'w')))",
    "threads": "import threading, time\nthreading.Thread(target=time.sleep, args=[99], daemon=True).start()\nthreading.Timer(0.1, print, ['late']).start(); print(threading.current_thread().name, threading.current_thread().native_id == threading.get_native_id())",
    "multiprocessing": "import multiprocessing as m\nif __name__ == '__main__':\n    for way in ('fork', 'spawn'):\n        with m.get_context(way).Pool(2) as pool: print(pool.map(abs, [-1, -2]))",
    "subprocess": "import subprocess, sys, os; print(subprocess.run([sys.executable, '-c', 'exit(5)']).returncode); os.setsid()",
    "asyncio": "import asyncio; print(asyncio.run(asyncio.sleep(0.01, 'slept')))",
    "pickle": "import pickle\nclass A: pass\nprint(type(pickle.loads(pickle.dumps(A()))))",
    "unittest": "import unittest\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(1, 2)\nunittest.main(testRunner=unittest.TextTestRunner(open('/dev/null', 'w')))",
    "logging": "import logging; logging.basicConfig(filename='out'); logging.error('kept')",
    "own module": "import helper; print(helper.word)",
    "temporary file": "import tempfile, os; f = tempfile.NamedTemporaryFile(); print(os.path.dirname(f.name))",
    "pandas": "import pandas, numpy; pandas.DataFrame({'a': numpy.eye(200).dot(numpy.ones(200))}).describe().to_csv('out')",
}


@pytest.fixture(scope="module", params=["namespaces", "landlock"])
def backend(request):
    # Preloading vouches for the tests' virtual environment.
    return ["--backend", request.param, "--preload", "json"]


@pytest.fixture(scope="module")
def warm(backend):
    with Server(*backend, "--jobs", 1, "--preload", "pandas,numpy.random") as started:
        yield started


@pytest.fixture(scope="module")
def cold(backend):
    with Server(*backend[:2], "--cold") as started:
        yield started


def template_of(server):
    """Its monitor is the server's child."""
    pythons = [pid for pid in server.running("main.py") if is_alive(pid)]
    with contextlib.suppress(IndexError):
        return next((pid for pid in pythons if parent_of(parent_of(pid)) == server.pid), None)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_cannot_tell_warm_from_cold(warm, cold, name):
    def seen(server, is_warm):
        given = {
            "stdin": "one\ntwo",
            "args": ["", "é b"],
            "files": {"helper.py": "word = 1"},
            "fetch": ["out"],
        }
        reply = server.run(PROGRAMS[name], **given)
        receipt = reply.pop("receipt")
        assert receipt.get("warm", False) == is_warm
        # Without namespaces, each job has a scratch and perhaps a uid of its own.
        own = r"fumehood-[0-9a-f]{16}(/[0-9a-f]{16})?|\b18[0-9]{8}\b"
        return (
            re.sub(own, "OWN", json.dumps(reply)),
            receipt["outcome"],
            {name: it["state"] for name, it in receipt["controls"].items()},
        )

    assert seen(warm, True) == seen(cold, False)


def test_a_sites_own_exit_hooks_and_a_jobs_own_library_folder_work(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import atexit; atexit.register(print, 'site')")
    with Server("--read", tmp_path, "--env", f"PYTHONPATH={tmp_path}:/sandbox/work/lib") as server:
        assert printed(server.run("1")) == "site"
        code = "import helper; out = open('out', 'w'); out.write(helper.word)"
        reply = server.run(code, files={"lib/helper.py": "word = 'kept'"}, fetch=["out"])
        assert (reply["receipt"]["warm"], reply["files"]) == (True, {"out": "kept"})


def test_no_template_is_started_where_a_job_could_leave_code_for_it(backend, tmp_path):
    for grant, is_warm in (("--read", True), ("--write", False)):
        with Server(*backend, grant, tmp_path) as server:
            assert bool(template_of(server)) == ("warm" in server.run("1")["receipt"]) == is_warm


def test_a_job_runs_cold_while_a_grant_holds_a_fifo_that_only_the_guard_could_keep(tmp_path):
    write = f"import os; os.open('{tmp_path}/pipe', os.O_RDWR)"
    with Server("--read", str(tmp_path)) as server:
        assert "FIFO" in str(server.run("pass")["receipt"]["controls"]["filesystem"]["misses"])
    os.mkfifo(tmp_path / "pipe")
    with Server("--read", str(tmp_path)) as server:
        reply = server.run(write)
        assert "warm" not in reply["receipt"] and "Read-only" in reply["stderr"]


def test_random_state_is_fresh_and_the_hash_seed_is_shared(warm):
    code = "import random, numpy, uuid, ssl; print(random.random(), numpy.random.rand(), uuid.uuid4(), ssl.RAND_bytes(8).hex(), hash('a'))"
    first, second = (printed(warm.run(code)).split() for _ in range(2))
    assert [a == b for a, b in zip(first, second, strict=True)] == [False] * 4 + [True]


def test_a_job_with_a_librarys_name_among_its_files_runs_cold(warm):
    reply = warm.run("import random; print(random.own)", files={"random.py": "own = 1"})
    assert printed(reply) == "1" and "warm" not in reply["receipt"]


def test_no_part_of_a_job_is_in_the_template_or_in_a_later_job(warm):
    mark = os.urandom(12).hex()
    code = f"import math, sys; math.pi = '{mark}' + sys.argv[1] + input() + open('f').read(); print(math.pi)"
    assert printed(warm.run(code, args=[mark], stdin=mark, files={"f": mark})) == mark * 4
    assert printed(warm.run("import math; print(math.pi)")).startswith("3.14")
    assert holds(template_of(warm), b"DataFrame") and not holds(template_of(warm), mark.encode())


def test_a_job_has_no_way_to_the_template(backend, warm):
    shared = "print([line for line in open('/proc/self/maps') if line.split()[1] == 'rw-s'])"
    assert printed(warm.run(shared)) == "[]"
    if "namespaces" in backend:
        code = """import os
print([name for name in os.listdir('/proc') if name.isdigit()] == ['1', str(os.getpid())])
print(bool(os.statvfs('/proc/self/exe').f_flag & os.ST_RDONLY), os.path.exists('/sandbox/template'))"""
        assert printed(warm.run(code)) == "True\nTrue False"
        return
    code = """import os, resource, sys
pid = int(sys.argv[1]) or os.getpid()
home = sys.argv[2] or os.getcwd()
for attempt in (
    lambda: os.kill(pid, 0),
    lambda: open(f"/proc/{pid}/mem", "rb"),
    lambda: os.readlink(f"/proc/{pid}/fd/0"),
    lambda: resource.prlimit(pid, resource.RLIMIT_MSGQUEUE, (0, 0)),
    lambda: open(home + "/planted.py", "w"),
    lambda: os.listdir(home + "/.."),
    lambda: os.chmod(home, 0o777),
):
    try: attempt(); print(end="+")
    except PermissionError: print(end="-")"""
    template = template_of(warm)
    its_folder = os.readlink(f"/proc/{template}/cwd")
    assert printed(warm.run(code, args=["0", ""])) == "+" * 7
    assert printed(warm.run(code, args=[str(template), its_folder])) == "-" * 7
    init = code.replace("or os.getpid()", "or os.getppid()")
    assert printed(warm.run(init, args=["0", os.path.dirname(its_folder)])) == "-" * 7


def test_the_template_has_no_capability_on_the_host(backend, warm):
    template = template_of(warm)
    status = proc(template, "status")
    assert "Seccomp:\t2" in status and "NoNewPrivs:\t1" in status
    if "landlock" in backend:
        assert f"CapPrm:\t{0:016x}" in status
        return
    assert os.readlink(f"/proc/{template}/ns/user") != os.readlink("/proc/self/ns/user")
    assert os.readlink(f"/proc/{warm.pid}/ns/user") == os.readlink("/proc/self/ns/user")
    assert f"CapPrm:\t{1 << 21:016x}" in status and "Uid:\t0\t" not in status


def test_jobs_run_cold_until_a_dead_template_is_back(backend):
    with Server(*backend, "--jobs", 1) as server:
        first = template_of(server)
        monitor = parent_of(first)
        # With its monitor stopped, the server cannot know yet.
        os.kill(monitor, signal.SIGSTOP)
        os.kill(first, signal.SIGKILL)
        eventually(lambda: not is_alive(first))
        replies = [server.run("print(1)") for _ in range(3)]
        os.kill(monitor, signal.SIGCONT)
        assert [printed(reply) for reply in replies] == ["1"] * 3
        assert "warm" not in replies[-1]["receipt"]
        eventually(lambda: server.run("print(1)")["receipt"].get("warm"))
        assert template_of(server) not in (first, None)


SYSTEM = {**os.environ, "PATH": "/usr/bin:/bin"}
DAEMON = "import os; os.system('setsid sleep 200.5 &'); os.execvp('sleep', ['sleep', '200.6'])"


@pytest.mark.parametrize("who", ["init", "supervisor", "template", "monitor"])
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_a_job_on_the_host_ends_whole_whichever_process_is_struck(who, blow):
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        os.chmod(folder, 0o1777)
        with Server(
            "--backend", "landlock", "--jobs", 1, env={**SYSTEM, "TMPDIR": folder}
        ) as server:
            request = {"language": "python", "code": DAEMON, "limits": {"timeout": "3s"}}
            reply = pool.submit(server.post, request)
            (command,) = eventually(lambda: server.running("sleep\x00200.6"))
            (daemon,) = eventually(lambda: server.running("sleep\x00200.5"))
            init = parent_of(command)
            monitor = parent_of(template := parent_of(init))
            others = set(descendants(server.pid)) - {monitor, *descendants(monitor)}
            (supervisor,) = (pid for pid in others if parent_of(pid) != server.pid)
            struck = {
                "init": init,
                "supervisor": supervisor,
                "template": template,
                "monitor": monitor,
            }
            os.kill(struck[who], blow)
            eventually(lambda: not is_alive(command) and not is_alive(daemon))
            with contextlib.suppress(ProcessLookupError):
                os.kill(struck[who], signal.SIGCONT)
            if (who, blow) != ("supervisor", signal.SIGKILL):
                assert reply.result().json()["receipt"]["warm"]
            eventually(lambda: server.run("1")["receipt"].get("warm"))
        assert len(os.listdir(folder)) == ((who, blow) == ("monitor", signal.SIGKILL))


def test_a_template_on_the_host_runs_no_code_that_a_sandbox_could_have_left(tmp_path):
    (tmp_path / ".git").mkdir()
    library = ["--read", tmp_path, "--env", f"PYTHONPATH={tmp_path}"]
    for options, env, is_warm in [([], SYSTEM, True), ([], None, False), (library, SYSTEM, False)]:
        with Server("--backend", "landlock", *options, env=env) as server:
            assert server.run("1")["receipt"].get("warm", False) == is_warm
            assert is_warm or "--preload trusts it" in server.said[0]


def test_a_file_that_is_replaced_is_seen_at_once_and_jobs_are_soon_warm_again(backend, tmp_path):
    (tmp_path / "data").write_text("old")
    code = f"print(open('{tmp_path}/data').read())"
    with Server(*backend, "--read", tmp_path / "data") as server:
        assert printed(server.run(code)) == "old"
        (tmp_path / "new").write_text("new")
        (tmp_path / "new").rename(tmp_path / "data")
        assert printed(server.run(code)) == "new"
        eventually(lambda: server.run(code)["receipt"].get("warm"))
        assert printed(server.run(code)) == "new"


def test_roots_jobs_on_the_host_never_share_a_uid():
    if os.geteuid():
        cannot_run("it needs root")
    code = "import os, time; print(os.getuid(), time.time()); time.sleep(0.2); print(time.time())"
    with Server("--backend", "landlock", "--jobs", 3, env=SYSTEM) as server:
        # Each has another shape, so that what was made ahead must give way.
        def run(number):
            return server.run(code, limits={"memory": f"{100 + number}m"})

        with ThreadPoolExecutor(3) as pool:
            replies = list(pool.map(run, range(12)))
    assert all(reply["receipt"]["warm"] for reply in replies)
    spans = sorted(tuple(map(float, printed(reply).split())) for reply in replies)
    assert len({uid for uid, *_ in spans}) == 3 and spans[0][0] > 65535
    assert all(one[0] != later[0] or one[2] < later[1] for one, later in pairwise(spans))


@pytest.mark.parametrize(
    ("module", "why"),
    [
        ("print('x' * 200_000)", None),
        ("import mmap; page = mmap.mmap(-1, 4096)", "memory that forks would share"),
        ("file = open('/dev/null')", "keeps a file open"),
        ("import threading; threading.Timer(200, int).start()", "started a thread"),
        (
            "import os; os.register_at_fork(after_in_child=lambda: os.umask(0o22) and __import__('resource').setrlimit(3, (1 << 20, 1 << 20)))",
            "in limits",
        ),
    ],
)
def test_a_template_that_would_share_or_differ_is_not_used(backend, tmp_path, module, why):
    (tmp_path / "own.py").write_text(module)
    with Server(
        *backend, "--read", tmp_path, "--env", f"PYTHONPATH={tmp_path}", "--preload", "own"
    ) as server:
        reply = server.run("import os; print(os.environ['PYTHONPATH'])")
        assert printed(reply) == str(tmp_path) and reply["receipt"].get("warm", False) == (
            why is None
        )
        assert (why or "listening") in server.said[0]


def test_a_template_sees_only_what_a_job_would(backend, tmp_path):
    (tmp_path / "granted").mkdir()
    (tmp_path / "secret").write_text("decoy")
    (tmp_path / "granted/own.py").write_text(
        f"import os; open('{tmp_path}/secret').close(); print(os.environ)"
    )
    options = [
        *backend,
        "--read",
        tmp_path / "granted",
        "--env",
        f"PYTHONPATH={tmp_path}/granted",
        "--preload",
        "own",
    ]
    error = "PermissionError" if "landlock" in backend else "FileNotFoundError"
    assert f"cannot preload own: {error}" in fails_to_start("serve", "--listen", 0, *options)
    with Server(*options, "--read", tmp_path / "secret") as server:
        assert server.run("1")["receipt"]["warm"]


def test_a_file_that_a_template_may_read_is_not_read_once_it_holds_credentials():
    if os.geteuid():
        cannot_run("it needs root")
    # Only this server sees the decoys, in a mount namespace of its own.
    setup = 'mount -t tmpfs decoys /usr/local && cd /usr/local && echo 1 >pip.conf && echo 2 >new && cd / && exec "$@"'
    program = "unshare", "--mount", "sh", "-c", setup, "sh", FUMEHOOD
    read = """for name in "pip.conf", "new":
    try: print(open("/usr/local/" + name).read().strip())
    except OSError: print("-")"""
    with Server("--backend", "landlock", "--jobs", 1, program=program, env=SYSTEM) as server:
        reply = server.run(read)
        assert printed(reply) == "-\n2" and reply["receipt"]["warm"]
        folder = f"/proc/{server.pid}/root/usr/local"
        os.rename(f"{folder}/new", f"{folder}/pip.conf")
        # Its sandbox may have been made before that.
        server.run("1")
        eventually(lambda: server.run(read)["receipt"].get("warm"))
        assert [printed(server.run(read)) for _ in range(3)] == ["-\n-"] * 3
