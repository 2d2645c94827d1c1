"""Cases and their verdicts."""

import collections
import contextlib
import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import submissions
from conftest import (
    FUMEHOOD,
    IS_SOAK,
    Server,
    cannot_run,
    descendants,
    eventually,
    is_alive,
    parent_of,
    printed,
    proc,
)
from submissions import verdict

import fumehood

SYSTEM = {**os.environ, "PATH": "/usr/bin:/bin"}
ECHO = "import sys; sys.stdout.write(sys.stdin.read())"
GREEDY_THREAD = """class Main { public static void main(String[] a) {
    new Thread(() -> { long[] x = new long[100000000]; }).start(); } }"""

ENDLESS = """class Main { static int f(int n) { return 1 + f(n + 1); }
    public static void main(String[] a) { %s } }"""


@pytest.fixture(scope="module")
def strict():
    with Server("--policy", "strict", "--jobs", 2) as started:
        yield started


def verdicts(reply):
    return [case["verdict"] for case in reply["cases"]]


def pairs(*given):
    return [{"stdin": stdin, "expected": expected} for stdin, expected in given]


@pytest.mark.parametrize("language", submissions.LANGUAGES)
def test_each_kind_of_program_gets_its_verdict(strict, language):
    def grade(kind):
        request = submissions.request(language, kind)
        if kind == "slow":
            request |= {"limits": {**request["limits"], "cpu_time": "0.5s"}}
        return verdict(strict.run(**request))

    with ThreadPoolExecutor(2) as clients:
        seen = dict(
            zip(submissions.VERDICTS, clients.map(grade, submissions.VERDICTS), strict=True)
        )
    assert seen == submissions.VERDICTS


@pytest.mark.parametrize("language", ["python", "javascript", "c", "java"])
def test_a_correct_program_passes_without_namespaces_too(without_namespaces, language):
    assert verdict(without_namespaces.run(**submissions.request(language, "correct"))) == "accepted"


def test_a_compiler_has_a_ceiling_of_its_own(strict):
    code = """#include <bits/stdc++.h>
int main() { std::cout << std::regex_match("aab", std::regex("a+b")); }"""
    assert verdicts(strict.run(code, "c++", cases=[{"expected": "1"}])) == ["accepted"]
    with Server("--policy", "strict", "--cold", "--compile-limit", "memory=64m") as small:
        reply = small.run(code, "c++", cases=[{}])
        assert (reply["stage"], reply["receipt"]["outcome"]["limit"]) == ("compile", "memory")
        assert reply["cases"] == [
            {"verdict": "skipped", "stdout": "", "stderr": "", "receipt": None}
        ]
        assert "memory = 64MiB" in small.refusal(command=["true"], compile_limits={"memory": "65m"})


def test_the_stack_is_the_memory_limit_unless_the_policy_has_one(strict):
    deep = "int f(int n) { volatile char a[99] = {0}; return n ? f(n - 1) + a[0] : 0; }\nint main() { return f(1000000); }"
    printed(strict.run(deep, "c"))
    with Server("--cold", "--stack", "8m") as small:
        assert verdicts(small.run(deep, "c", cases=[{}])) == ["runtime_error"]
    endless = "const f = () => f() + 1; try { f() } catch (error) { console.log(error.name) }"
    assert printed(strict.run(endless, "js")) == "RangeError"


def test_input_is_a_file_that_cannot_be_changed(each_backend):
    code = """import mmap, os, sys
print(sys.stdin.read(), sys.stdin.seek(1), sys.stdin.read(), mmap.mmap(0, 0, prot=mmap.PROT_READ)[:])
try: os.write(0, b'x')
except OSError: print(open('/dev/stdin').read())"""
    assert printed(each_backend.run(code, stdin="abc")) == "abc 1 bc b'abc'\nabc"


def test_each_comparison(server):
    cases = pairs(
        ("1 2\n", "1 2\n"),
        ("1 2 \n\n", "1 2\r\n"),
        ("1\n2", "1 2"),
        ("1.0000001", "1"),
        ("1.01", "1"),
        ("2", "1"),
    )
    for options, accepted in [
        ({"compare": "exact"}, 1),
        ({}, 2),
        ({"compare": "tokens"}, 3),
        ({"compare": "float"}, 4),
        ({"compare": "float", "tolerance": 0.1}, 5),
    ]:
        seen = verdicts(server.run(command=["cat"], cases=cases, **options))
        assert seen == ["accepted"] * accepted + ["wrong_answer"] * (6 - accepted)
    # Both are shown as U+FFFD.
    raw = pairs(({"base64": "/w=="}, {"base64": "/w=="}), ({"base64": "/w=="}, {"base64": "/g=="}))
    assert verdicts(server.run(command=["cat"], cases=raw)) == ["accepted", "wrong_answer"]


def test_each_case_has_its_own_limits_and_the_first_failure_can_end_the_rest(server):
    code = "held = b'x' * (int(input()) << 20); print('x' * 2000)"
    cases = [
        {"stdin": "1"},
        {"stdin": "60"},
        {"stdin": "60", "limits": {"memory": "99m"}},
        {"stdin": "1", "limits": {"output": "1k"}},
    ]
    reply = server.run(code, cases=cases, limits={"memory": "40m"})
    assert verdicts(reply) == ["accepted", "memory_limit", "accepted", "output_limit"]
    peaks = [case["receipt"]["usage"]["peak_memory_bytes"] >> 20 for case in reply["cases"]]
    assert peaks[0] < 30 and peaks[2] >= 60 and reply["receipt"] == reply["cases"][1]["receipt"]
    reply = server.run(code, cases=cases * 3, limits={"memory": "40m"}, stop_at_first_failure=True)
    assert verdicts(reply) == ["accepted", "memory_limit"] + ["skipped"] * 10


def test_nothing_passes_between_cases_and_no_answer_is_in_reach(each_backend):
    secret = os.urandom(8).hex()
    look = """import glob, os, re
places = ['left', os.path.expanduser('~/left'), os.environ.get('TMPDIR', '/tmp') + '/left']
print([os.path.exists(it) for it in places], open('given').read())
for place in [*places, 'given']: open(place, 'w').write('changed')
paths = glob.glob('../**/*', recursive=True) + glob.glob('/proc/self/fd/0') + ['/proc/self/environ', '/proc/self/cmdline']
found = b''.join(open(it, 'rb').read() for it in paths if os.path.isfile(it))
with open('/proc/self/mem', 'rb', 0) as memory:
    for start, end in re.findall(r'(?m)^(\\w+)-(\\w+) rw', open('/proc/self/maps').read()):
        try: found += os.pread(memory.fileno(), int(end, 16) - int(start, 16), int(start, 16))
        except OSError: pass
print({it.decode() for it in re.findall(rb'answer-([0-9a-f]{16})', found)})"""
    cases = [{"expected": f"answer-{secret}"}] * 5 + [{"stdin": f"answer-{secret}"}]
    checker = {"language": "sh", "code": "exit 42"}
    reply = each_backend.run(look, cases=cases, files={"given": "kept"}, checker=checker)
    clean = "[False, False, False] kept\n"
    assert [it["stdout"] for it in reply["cases"]] == [f"{clean}set()\n"] * 5 + [
        f"{clean}{{'{secret}'}}\n"
    ]


DIVISOR = """import sys
number, said = int(open(sys.argv[1]).read()), int(input())
if not 1 < said < number or number % said:
    print(said, 'is not like', open(sys.argv[2]).read(), file=open(sys.argv[3] + 'judgemessage.txt', 'w'))
    sys.exit(43)
sys.exit(42)"""


def test_a_checker_decides_and_its_own_failure_is_no_verdict(server):
    cases = pairs(("12", "2"), ("10", "2"))
    reply = server.run("print(3)", cases=cases, checker={"language": "python", "code": DIVISOR})
    assert verdicts(reply) == ["accepted", "wrong_answer"]
    assert reply["cases"][1]["feedback"] == "3 is not like 2\n"
    compiled = {
        "language": "c",
        "code": "int getchar(); int main() { return getchar() == '3' ? 42 : 43; }",
    }
    assert verdicts(server.run("print(3)", cases=cases, checker=compiled)) == ["accepted"] * 2
    for language, code, why in [
        ("python", "1 / 0", "ZeroDivisionError"),
        ("sh", "", "status 0"),
        ("c", "?", "does not compile"),
    ]:
        checker = {"language": language, "code": code}
        assert why in server.refusal(command=["true"], cases=cases, checker=checker)


def test_a_request_that_cannot_be_graded_is_explained(server):
    for request, why in [
        ({"cases": []}, "from 1 to 1000"),
        ({"cases": [{}] * 10_000}, "from 1 to 1000"),
        ({"cases": [{"expected": "a" * 2000}], "limits": {"output": "1k"}}, "longer than its"),
        ({"compare": "exact"}, "need `cases`"),
        ({"cases": [{}], "tolerance": 1}, "float"),
        ({"cases": [{}], "stdin": "a"}, "its own `stdin`"),
        ({"cases": [{"input": ""}]}, "unknown field"),
        ({"cases": [{"limits": {"memory": "2g"}}]}, "can only lower"),
        (
            {"cases": [{}], "files": {"a": "x" * 5000}, "limits": {"file_size": "4k"}},
            "cannot copy in",
        ),
    ]:
        assert why in server.refusal(command=["true"], **request)


def test_all_output_is_judged_though_the_reply_keeps_only_a_part(server):
    much = "1\n" * 3_000_000
    cases = [{"expected": much}, {"expected": much + "2"}, {}, {}]
    reply = server.run("yes 1 | head -n 3000000", "sh", cases=cases)
    assert verdicts(reply)[:2] == ["accepted", "wrong_answer"]
    assert {(it["truncated"], len(it["stdout"])) for it in reply["cases"]} == {(True, 4 << 20)}


@pytest.fixture(scope="module", params=["warm", "cold"])
def python(request):
    with Server(*["--cold"] * (request.param == "cold"), env=SYSTEM) as started:
        yield started


def test_python_buffers_as_it_does_outside(python):
    code = "import os; print('a'); os.write(1, b'b'); print(os.listdir(), [it for it in os.environ if 'PYTHON' in it or 'FUMEHOOD' in it])"
    assert python.run(code, cases=[{}])["stdout"] == "ba\n['main.py'] []\n"
    count = "for n in range(100_000): print(n)\nprint(open('/proc/self/io').read().split('syscw:')[1].split()[0])"
    *lines, writes = printed(python.run(count)).split()
    assert lines == [str(number) for number in range(100_000)] and int(writes) < 1200


@pytest.mark.parametrize("rest", ["while True: pass", "import time; time.sleep(99)"])
def test_what_python_had_buffered_arrives_after_a_timeout(python, rest):
    code = f"for n in range(3000): print(n)\n{rest}"
    for request in ({}, {"cases": [{}]}):
        reply = python.run(code, limits={"timeout": "1s"}, **request)
        assert reply["receipt"]["outcome"]["limit"] in ("time", "cpu")
        assert reply["stdout"].split() == [str(number) for number in range(3000)]


def test_a_program_gains_nothing_by_catching_the_signal_to_flush(server):
    for handler in ("lambda *_: exit(0)", "signal.SIG_IGN"):
        code = f"import signal\nsignal.signal(signal.SIGPWR, {handler})\nfor _ in range(10 ** 10): pass"
        reply = server.run(code, cases=[{}], limits={"cpu_time": "0.3s"})
        assert verdicts(reply) == ["time_limit"] and reply["receipt"]["usage"]["cpu_ms"] < 2000


def test_waiting_for_a_processor_does_not_count_and_sleeping_does():
    work = "import time\nwhile time.process_time() < 0.3: pass"
    one_core = ("taskset", "-c", min(os.sched_getaffinity(0)), FUMEHOOD)
    with Server("--jobs", 8, program=one_core) as server:
        reply = server.run(work, cases=[{}] * 8, limits={"timeout": "0.8s"})
        assert verdicts(reply) == ["accepted"] * 8
        assert max(it["receipt"]["usage"]["wall_ms"] for it in reply["cases"]) > 800
        cases = [{"stdin": "0.1"}, {"stdin": "99"}]
        reply = server.run("read time; sleep $time", "sh", cases=cases, limits={"timeout": "0.8s"})
        assert verdicts(reply) == ["accepted", "time_limit"]
        assert reply["receipt"]["usage"]["wall_ms"] < 15_000


# Where the kernel groups threads by session, only the group's own priority counts against other sessions.
SLOWS_ITSELF = """import os, sys, time
for _ in range(3):
    try: os.write(os.open('/proc/self/autogroup', os.O_WRONLY), b'19'); break
    except OSError: time.sleep(0.11)
exec(sys.stdin.read())
while True: pass"""


def test_a_program_that_gives_its_processor_away_gets_its_verdict():
    one_core = ("taskset", "-c", str(min(os.sched_getaffinity(0))))
    busy = [*one_core, "timeout", "-s", "KILL", "200", "sh", "-c", "while :; do :; done"]
    ways = [
        "os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))",
        "os.nice(19)",
        "while True: os.sched_yield()",
    ]
    options = "--jobs", len(ways), "--timeout", "1s"
    with Server(*options, program=(*one_core, FUMEHOOD)) as server:
        rival = subprocess.Popen(busy)
        try:
            cases = [{"stdin": way} for way in ways]
            reply = server.run(SLOWS_ITSELF, cases=cases, limits={"timeout": "0.5s"})
        finally:
            rival.terminate(), rival.wait()
    assert verdicts(reply) == ["time_limit"] * len(ways)


def test_a_machine_that_has_no_processor_to_give_gives_no_verdict():
    def freeze_past_the_backstop():
        (sleeper,) = eventually(lambda: server.running("sleep\x000.8"))
        frozen = [server.pid, *descendants(server.pid)]
        # The sleeper stays stopped, or its exit could be seen before the backstop is.
        woken = [pid for pid in frozen if pid != sleeper]
        for number, pids, seconds in (signal.SIGSTOP, frozen, 20.5), (signal.SIGCONT, woken, 0):
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)
            time.sleep(seconds)
        eventually(lambda: not is_alive(sleeper))

    with Server("--cold", "--timeout", "1s") as server, ThreadPoolExecutor() as clients:
        reply = clients.submit(server.run, command=["sleep", "0.8"], cases=[{}])
        freeze_past_the_backstop(), freeze_past_the_backstop()
        assert verdicts(reply.result()) == ["accepted"]


def test_gos_heap_keeps_to_its_size_on_a_busy_machine():
    with Server("--cold", "--jobs", 8) as server:
        reply = server.run(
            **submissions.request("go", "correct") | {"cases": submissions.CASES * 4}
        )
    assert max(it["receipt"]["usage"]["peak_memory_bytes"] for it in reply["cases"]) < 85 << 20
    assert verdict(reply) == "accepted"


def test_a_sandbox_that_is_killed_from_outside_is_tried_again_and_never_blamed(each_backend):
    def kill_init():
        (sleeper,) = eventually(lambda: each_backend.running("sleep\x001.5"))
        os.kill(parent_of(sleeper), signal.SIGKILL)
        eventually(lambda: not is_alive(sleeper))

    request = {"command": ["sleep", "1.5"], "cases": [{}]}
    with ThreadPoolExecutor() as clients:
        reply = clients.submit(each_backend.run, **request)
        kill_init()
        assert verdicts(reply.result()) == ["accepted"]
        response = clients.submit(each_backend.post, request)
        kill_init(), kill_init(), kill_init()
        assert response.result().status_code == 503
    assert verdicts(each_backend.run("kill -9 $$", "sh", cases=[{}])) == ["runtime_error"]


@pytest.mark.parametrize("backend", ["namespaces", "landlock"])
def test_a_fork_that_died_while_idle_costs_no_job(backend):
    def is_waiting(pid):
        return (
            "main.py" in proc(pid, "cmdline")
            and os.path.exists(f"/proc/{pid}/fd/3")
            and parent_of(parent_of(pid)) != server.pid
        )

    with Server("--backend", backend, "--jobs", 1, env=SYSTEM) as server:
        for _ in range(2):
            eventually(lambda: any(map(is_waiting, descendants(server.pid))))
            time.sleep(0.5)
            for fork in filter(is_waiting, descendants(server.pid)):
                os.kill(fork, signal.SIGKILL)
                eventually(lambda fork=fork: not is_alive(fork))
            assert printed(server.run("print(1)")) == "1"


def test_the_package_grades():
    cases = [fumehood.Case(stdin=b"12", expected=b"2"), {"stdin": "10", "expected": "2"}, {}]
    result = fumehood.run(
        "print(3)", cases=cases, checker={"code": DIVISOR}, stop_at_first_failure=True
    )
    assert [case.verdict for case in result.cases] == ["accepted", "wrong_answer", "skipped"]
    assert (result.ok, result.verdict, result.cases[1].feedback) == (
        False,
        "wrong_answer",
        "3 is not like 2\n",
    )
    options = {"cases": pairs(("0.33", "0.3")), "compare": "float", "tolerance": 0.1}
    batch = fumehood.run_many([ECHO + " # \ud83d", "print(1)"], progress=False, **options)
    assert [(it.ok, it.verdict) for it in batch] == [(True, "accepted"), (False, "wrong_answer")]


def mixed_submissions(count):
    """Compilers and programs that use up their time are the fewer, since each takes seconds."""
    dice = random.Random(1)
    languages = dice.choices(list(submissions.LANGUAGES), [40, 10, 15, 15, 14, 2, 2, 1, 1], k=count)
    kinds = dice.choices(list(submissions.VERDICTS), [35, 25, 5, 15, 20], k=count)
    for language, kind in zip(languages, kinds, strict=True):
        # A clock would fail the correct ones under load.
        limits = {"memory": "128m", "timeout": 0.3 if kind == "slow" else 2}
        yield submissions.request(language, kind) | {"limits": limits}, submissions.VERDICTS[kind]


@pytest.mark.parametrize("load", ["idle", "saturated"])
def test_verdicts_do_not_depend_on_load(load):
    cores = len(os.sched_getaffinity(0))
    jobs, rivals = (cores, 0) if load == "idle" else (16 * cores, cores)
    requests, expected = zip(*mixed_submissions(1000 if IS_SOAK else 24), strict=True)
    busy = ["timeout", "-s", "KILL", "900", "sh", "-c", "while :; do :; done"]
    others = [subprocess.Popen(busy) for _ in range(rivals)]
    try:
        with (
            Server("--policy", "strict", "--jobs", jobs) as server,
            ThreadPoolExecutor(jobs * 2) as clients,
        ):
            replies = list(clients.map(lambda request: server.run(**request), requests))
    finally:
        for other in others:
            other.terminate(), other.wait()
    assert tuple(map(verdict, replies)) == expected
    passed = [it["receipt"]["usage"]["wall_ms"] for it in replies if verdict(it) == "accepted"]
    print(load, dict(collections.Counter(expected)), "longest accepted case, in ms:", max(passed))


def test_a_library_in_the_place_of_a_program_is_the_submissions_fault(strict):
    reply = strict.run('#![crate_type = "lib"]', language="rust", cases=pairs(("", "")))
    assert verdicts(reply) == ["runtime_error"]


def test_cases_are_refused_where_a_grant_could_join_them(tmp_path):
    request = {"language": "python", "code": "", "cases": pairs(("", ""))}
    for grant, status in (("--read", 200), ("--write", 400)):
        with Server("--cold", grant, tmp_path) as server:
            assert server.post(request).status_code == status
    for network in ("--host-port", 1), ("--allow-host", "a.test"):
        with Server("--cold", *network) as server:
            assert "network" in server.refusal(**request)


def test_a_machine_that_is_short_of_memory_gives_no_verdict():
    lines = (line.split(":") for line in proc("self", "cgroup").splitlines())
    own = next((path for _, kind, path in lines if kind == "memory"), None)
    if own is None or os.geteuid():
        cannot_run("it needs root, and cgroup v1")
    small = Path(f"/sys/fs/cgroup/memory{own}/small-{os.getpid()}")
    small.mkdir()
    try:
        for name in ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes"):
            if (small / name).exists():
                (small / name).write_text("200m")
        program = ("sh", "-c", f'echo 0 >{small}/cgroup.procs; exec "$@"', "sh", FUMEHOOD)
        with Server("--memory", "1g", "--jobs", 1, program=program) as server:
            job = {"language": "python", "code": "b'x' * 300_000_000", "cases": pairs(("", ""))}
            assert "short of memory" in server.post(job).text
            limited = server.post(job | {"limits": {"memory": "64m"}}).json()
            assert verdicts(limited) == ["memory_limit"]
    finally:
        eventually(lambda: not any(it.read_text() for it in small.glob("**/cgroup.procs")))
        for folder in sorted(small.glob("**/"), reverse=True):
            folder.rmdir()


def test_node_loses_no_output_by_exiting_at_once(each_backend):
    code = "console.log([...Array(300000).keys()].join('\\n')); process.exit(0)"
    cases = [{"expected": "\n".join(map(str, range(300000)))}]
    assert verdicts(each_backend.run(code, "js", cases=cases)) == ["accepted"]
    files = {"lib/a.js": "module.exports = 1", "lib/b": ""}
    code = "console.log(require.main === module, require('./lib/a.js'))"
    code = f"if (process.send) {code}; else child_process.fork(__filename, {{cwd: '/'}})"
    code = "const child_process = require('child_process'); " + code
    reply = each_backend.run(code, "js", files=files, cwd="lib", cases=[{"expected": "true 1"}])
    assert verdicts(reply) == ["accepted"]


@pytest.mark.parametrize(
    ("language", "code", "expected"),
    [
        ("python", "try: 1 / 0\nexcept (MemoryError, Nope): pass", "runtime_error"),
        ("python", "class NoMemoryError(Exception): pass\nraise NoMemoryError", "runtime_error"),
        ("python", "bytearray(1 << 60)", "memory_limit"),
        ("js", "new ArrayBuffer(2 ** 50)", "memory_limit"),
        ("java", GREEDY_THREAD, "memory_limit"),
        ("java", ENDLESS % "f(1);", "runtime_error"),
        ("java", ENDLESS % "try { f(1); } catch (Error e) { System.out.print(1); }", "accepted"),
    ],
)
def test_only_a_real_lack_of_memory_is_a_memory_limit(strict, language, code, expected):
    assert verdicts(strict.run(code, language, cases=[{"expected": "1"}])) == [expected]


def test_the_requests_own_files_are_not_blamed_on_the_program(each_backend):
    request = {"cases": [{}], "limits": {"disk": "16k"}}
    files = {f"f{number}": "x" for number in range(5)}
    said = each_backend.refusal(language="sh", code=":", files=files, **request)
    assert "the disk limit is 16" in said
    assert verdicts(each_backend.run("int main() {}", "c", **request)) == ["accepted"]


def test_the_habits_of_contestants_work(strict):
    wide = "#include <cstdlib>\nint main() { __int128 linux = -6; return std::abs(linux) != 6; }"
    judged = """class Solver { void main() { System.out.print(System.getProperty("ONLINE_JUDGE")); } }
class Entry { public static void main(String[] a) { new Solver().main(); } }"""
    assert verdicts(strict.run(wide, "c++", cases=[{}])) == ["accepted"]
    assert verdicts(strict.run(judged, "java", cases=[{"expected": "true"}])) == ["accepted"]
    padded = {"cases": [{"expected": "1" + " " * 2000}], "limits": {"output": "1k"}}
    assert verdicts(strict.run("print(1)", **padded)) == ["accepted"]


def test_code_runs_as_people_save_it(strict):
    assert printed(strict.run("\ufeffecho 1", "bash")) == "1"
    files = {"go.mod": "module m\n", "sub/x.go": "package sub\nconst X = 3"}
    code = 'package main\nimport ("fmt"; "m/sub")\nfunc main() { fmt.Println(sub.X) }'
    assert printed(strict.run(code, "go", files=files)) == "3"
    assert strict.run("package sol\nfunc main() {}", "go", cases=[{}])["stage"] == "compile"


@pytest.mark.parametrize("options", [(), ("--cold",), ("--backend", "landlock")])
def test_a_job_ignores_no_signal_that_the_server_was_started_with(options):
    ignoring = ("sh", "-c", 'trap "" HUP INT QUIT; exec "$@"', "sh", FUMEHOOD)
    code = "from signal import *; print(SIG_IGN in map(getsignal, [SIGHUP, SIGINT, SIGQUIT]))"
    with Server(*options, program=ignoring) as server:
        assert printed(server.run(code)) == "False"


def test_a_folder_that_is_not_there_is_the_requests_fault(each_backend):
    request = {"language": "sh", "code": "cat a", "files": {"lib/a": "1"}}
    assert "`cwd`" in each_backend.refusal(**request, cwd="absent", cases=[{}])
    assert "`cwd`" in each_backend.refusal(**request, cwd="absent")
    assert each_backend.run("exit 126", "sh", cwd=".")["receipt"]["outcome"]["code"] == 126
    (case,) = each_backend.run(**request, cwd="lib", cases=[{"expected": "1"}])["cases"]
    assert case["verdict"] == "accepted"


def test_a_wrong_answer_that_only_speaks_of_memory_is_a_wrong_answer(each_backend):
    code = "import sys; print('no MemoryError here', file=sys.stderr)"
    (case,) = each_backend.run(code, cases=[{"expected": "1"}])["cases"]
    assert case["verdict"] == "wrong_answer"
