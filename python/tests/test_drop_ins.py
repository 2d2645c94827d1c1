"""Piston's and SandboxFusion's real clients, and HumanEval through every route."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from sandbox_fusion import RunCodeRequest, run_code
from ultra_piston import File, PistonClient
from ultra_piston.errors import BadRequestError


def piston(server):
    return PistonClient(base_url=f"{server.url}/api/v2/", rate_limit=0)


def fusion(server, code, language="python", **request):
    return run_code(
        RunCodeRequest(code=code, language=language, **request), server.url, max_attempts=1
    )


def by_run(server, code):
    return server.run(code)["receipt"]["outcome"] == {"kind": "exited", "code": 0}


def by_stream(server, code):
    lines = server.post({"language": "python", "code": code}, "/v1/run/stream").text.splitlines()
    return json.loads(lines[-1])["receipt"]["outcome"] == {"kind": "exited", "code": 0}


def by_piston(server, code):
    return (
        piston(server).post_execute("python", "*", File(content=code), run_timeout=60_000).run.code
        == 0
    )


def by_fusion(server, code):
    return fusion(server, code, run_timeout=60).status == "Success"


@pytest.mark.parametrize("route", [by_run, by_stream, by_piston, by_fusion])
def test_human_eval_passes_and_broken_solutions_fail(server, human_eval, route):
    programs, expected = human_eval
    with ThreadPoolExecutor(4) as clients:
        assert list(clients.map(lambda code: route(server, code), programs)) == expected


def test_pistons_client_lists_runs_and_compiles(server):
    client = piston(server)
    version = next(it.version for it in client.get_runtimes() if "py" in it.aliases)
    code = File(
        name="own.py", content="import sys; print(repr(sys.stdin.read()), sys.argv); sys.exit(3)"
    )
    ran = client.post_execute("py", version, code, stdin="in", args=["a"])
    assert (ran.language, ran.version, ran.compile) == ("python", version, None)
    assert (ran.run.code, ran.run.output) == (3, "'in\\n' ['own.py', 'a']\n")
    crashed = client.post_execute(
        "c", "*", File(name="crash", content="int main() { __builtin_abort(); }")
    )
    assert (crashed.compile.code, crashed.run.code, crashed.run.signal) == (0, None, "SIGABRT")
    broken = client.post_execute("c", "*", File(content="no"))
    assert broken.run.stderr == broken.compile.stderr != "" and broken.run.code == 1
    for language, version, timeout in (
        ("python", "2.x", 1000),
        ("cobol", "*", 1000),
        ("python", "*", 10**7),
    ):
        with pytest.raises(BadRequestError):
            client.post_execute(language, version, code, run_timeout=timeout)


def test_pistons_statuses_and_encodings(server):
    def stage(code, *others, **request):
        body = {
            "language": "bash",
            "version": "*",
            "files": [{"content": code}, *others],
            **request,
        }
        return server.http.post("/api/v2/execute", content=json.dumps(body)).json()["run"]

    others = (
        {"content": "6869", "encoding": "hex"},
        {"name": "b", "content": "IQ==", "encoding": "base64"},
    )
    assert stage("cat file1.code b", *others)["stdout"] == "hi!"
    assert stage("echo a; sleep 0.3; echo b >&2; sleep 0.3; echo c")["output"] == "a\nb\nc\n"
    for code, request, status in [
        ("true", {}, None),
        ("false", {}, "RE"),
        ("kill $$", {}, "SG"),
        ("sleep 9", {"run_timeout": 50}, "TO"),
        ("while ((SECONDS < 60)); do :; done", {"run_cpu_time": 50}, "TO"),
        ("yes | head -c 17M", {}, "OL"),
        ("yes | head -c 17M >&2", {}, "EL"),
    ]:
        assert stage(code, **request)["status"] == status


def test_sandbox_fusions_client_sends_and_fetches_files(server):
    files = {"d/in": base64.b64encode(b"\xff").decode()}
    ran = fusion(
        server, "cat d/in - >out", "bash", stdin="!", files=files, fetch_files=["./out", "absent"]
    )
    assert (ran.status, ran.files) == ("Success", {"./out": base64.b64encode(b"\xff!").decode()})
    spellings = ["a/b", "./a/b", "a//c"]
    twice = fusion(server, "mkdir a; echo | tee a/b a/c", "bash", fetch_files=spellings)
    assert twice.files == dict.fromkeys(spellings, "Cg==")
    late = fusion(server, "print('so far'); import time; time.sleep(9)", run_timeout=1)
    assert (late.status, late.run_result.status, late.run_result.stdout) == (
        "Failed",
        "TimeLimitExceeded",
        "so far\n",
    )
    broken = fusion(server, "no", "cpp")
    assert (broken.status, broken.compile_result.return_code, broken.run_result) == (
        "Failed",
        1,
        None,
    )
    with pytest.raises(Exception, match="no language is named"):
        fusion(server, "", "verilog")


def test_sandbox_fusions_limits_are_lowered_to_the_ceiling(server):
    def status(mebibytes, limit):
        code = f"held = b'x' * ({mebibytes} << 20); import time; time.sleep(0.3)"
        request = {
            "language": "python",
            "code": code,
            "run_timeout": 9999,
            "memory_limit_MB": limit,
        }
        return server.post(request, "/run_code").json()["status"]

    assert [status(64, -1), status(64, 99_999), status(64, 32)] == ["Success", "Success", "Failed"]
    assert status(1200, 99_999) == "Failed"


def test_piston_names_files_and_languages_as_piston_does(server):
    def run(language, *files):
        files = [{"content": it} if isinstance(it, str) else it for it in files]
        return server.post(
            {"language": language, "version": "*", "files": files}, "/api/v2/execute"
        ).json()

    main = "public static void main(String[] v) { System.out.print(42); }"
    data = {"name": "main.py", "content": "NDI=", "encoding": "base64"}
    for language, *files in [
        ("java", f"class A {{ {main} }}"),
        ("java", f"package a.b;\npublic final class B {{ {main} }}"),
        (
            "java",
            "public class C extends D {}",
            {"name": "D.java", "content": f"class D {{ {main} }}"},
        ),
        ("sh", "[[ $0 == file0.code ]] && echo -n $((2 ** 5 + 10))"),
        ("dash", "printf ${BASH_VERSION:-42}"),
        ("py3", data, {"content": "print(end=open('main.py').read())", "encoding": "other"}),
        ("node-js", "process.stdout.write('42')"),
        (
            "c",
            '#include <stdio.h>\nint f(); int main() { printf("%d", f()); }',
            "int f() { return __STDC_VERSION__ - 201070; }",
        ),
        (
            "cpp",
            '#include <cstdio>\nint main() { int concept = __cplusplus - 201661; printf("%d", concept); }',
        ),
        (
            "cpp",
            '#include <cstdio>\nint f(); int main() { printf("%d", f()); }',
            {"name": "b.cc", "content": "int f() { return 42; }"},
        ),
        ("rust", 'fn main() { let async = 42; print!("{}", async) }'),
    ]:
        assert (reply := run(language, *files))["run"]["stdout"] == "42", reply
    assert "compile" not in run("java", "?") and run("sh", "")["language"] == "bash"
    assert run("bash", "exit 3")["run"]["message"] == "Exited with error status 3"
    assert run("cobol", "")["message"].startswith("cobol-* runtime is unknown")
    assert "sh" in next(it.aliases for it in piston(server).get_runtimes() if it.language == "bash")
    assert "gcc" in [it.language for it in piston(server).get_packages()]


def test_sandbox_fusion_runs_what_sandbox_fusion_does(server):
    def files(**texts):
        return {
            name.replace("_", "."): base64.b64encode(it.encode()).decode()
            for name, it in texts.items()
        }

    assert server.http.get("/v1/ping").json() == "pong"
    test = "import main\ndef test_it(): assert main.number == 42"
    included = (
        '#include "sol.cpp"\nint main() { int requires = f(); return requires - __cplusplus; }'
    )
    for language, code, given, status in [
        (
            "python",
            "import main; assert main.number == 42 # \ud83d",
            files(main_py="number = 42"),
            "Success",
        ),
        ("cpp", included, files(sol_cpp="int f() { return 201703; }"), "Success"),
        ("pytest", test, files(main_py="number = 42"), "Success"),
        ("pytest", test, files(main_py="number = 41"), "Failed"),
    ]:
        request = json.dumps({"language": language, "code": code, "files": given})
        assert (reply := server.http.post("/run_code", content=request).json())[
            "status"
        ] == status, reply
    for language, code in (
        ("bash", "echo >out; sleep 9"),
        ("python", "open('out', 'w', 1).write('\\n')\nwhile True: pass"),
    ):
        late = fusion(server, code, language, run_timeout=1, fetch_files=["out"])
        assert (late.run_result.status, late.message, late.files) == (
            "TimeLimitExceeded",
            "",
            {"out": "Cg=="},
        )
