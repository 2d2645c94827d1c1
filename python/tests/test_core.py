"""What every front end shares: languages, files, limits and the ceiling."""

import base64
import os
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import FUMEHOOD, Server, fails_to_start, printed

SUMS = {
    "python": "import sys; print(int(input()) + int(sys.argv[1]))",
    "javascript": "console.log(+require('fs').readFileSync(0, 'utf8') + +process.argv[2])",
    "shell": "read a; echo $((a + $1))",
    "c": '#include <stdio.h>\n#include <stdlib.h>\nint main(int n, char **v) { scanf("%d", &n); printf("%d", n + atoi(v[1])); }',
    "C++": '#include <cstdio>\nint main(int n, char **v) { std::scanf("%d", &n); std::printf("%d", n + *v[1] - 48); }',
    "rust": """fn main() {
        let a: i32 = std::io::read_to_string(std::io::stdin()).unwrap().parse().unwrap();
        print!("{}", a + std::env::args().nth(1).unwrap().parse::<i32>().unwrap())
    }""",
    "go": 'package main\nimport ("fmt"; "os")\nfunc main() { var a, b int; fmt.Scan(&a); fmt.Sscan(os.Args[1], &b); fmt.Print(a + b) }',
    "java": """class Helper { static int read() { return new java.util.Scanner(System.in).nextInt(); } }
public class Sum {
    public static void main(String[] v) { System.out.print(Helper.read() + Integer.parseInt(v[0])); }
}""",
}


@pytest.mark.parametrize("language", SUMS)
def test_each_language_gets_its_input_and_arguments(each_backend, language):
    assert printed(each_backend.run(SUMS[language], language, stdin="40", args=["2"])) == "42"


def test_a_compiler_has_its_own_sandbox_limits_and_receipt(server, tmp_path):
    secret = tmp_path / "secret.h"
    secret.write_text("int main() { return 0; }")
    code = f'#include "{secret}"'
    denied = server.run(code, "c")
    assert denied["stage"] == "compile" and "No such file" in denied["stderr"]
    with Server("--read", secret, "--cold") as granting:
        ran = granting.run(code, "c")
        assert ran["stage"] == "run" and ran["compile"]["receipt"]["outcome"]["code"] == 0
        late = granting.run(code, "c", compile_limits={"timeout": "1ms"})
        assert (late["stage"], late["receipt"]["outcome"]["limit"]) == ("compile", "time")
    parts = {"-part.c": "int part() { return 7; }"}
    linked = server.run("int part(); int main() { return part(); }", "c", files=parts)
    assert linked["receipt"]["outcome"]["code"] == 7


def test_an_operator_adds_a_language_and_is_told_of_a_bad_one(server, tmp_path):
    assert "no language is named" in server.refusal(language="perl", code="1")
    assert 'did you mean "python"' in server.refusal(language="pyhton", code="1")
    file = tmp_path / "languages.toml"
    text = '[Perl]\nfile = "a.pl"\nrun = ["perl", "{file}"]\n[absent]\nfile = "a"\nrun = ["no-such-program"]\n'
    file.write_text("\ufeff" + text.replace("\n", "\r\n"))
    with Server("--languages", file, "--cold") as own:
        assert printed(own.run("print 6 * 7", "perl")) == "42"
        assert "needs no-such-program" in own.refusal(language="absent", code="1")
    file.write_text(text.replace('"perl", "{file}"', '"perl {file}"'))
    assert "line 3: a command is a list of words" in fails_to_start(
        "serve", "--listen", 0, "--languages", file
    )


def test_files_go_in_and_come_back_whole(each_backend):
    binary = {"base64": base64.b64encode(bytes(range(256))).decode()}
    files = {
        "in/é a.bin": binary,
        "./run.sh": "#!/bin/sh\nmkdir -p out/deep; cp in/* out/deep/b; echo é >a[1].txt; >c.log",
    }
    reply = each_backend.run(
        command=["./run.sh"], files=files, fetch=["out/", "a[1].txt", "*.log", "absent"]
    )
    assert reply["files"] == {"out/deep/b": binary, "a[1].txt": "é\n", "c.log": ""}
    assert list(each_backend.run(command=["./run.sh"], files=files, fetch=["**/b"])["files"]) == [
        "out/deep/b"
    ]


@pytest.mark.parametrize("path", ["../a", "/tmp/a", "a/../../b", "", "a\0", "n" * 256])
def test_a_path_cannot_leave_the_working_folder(server, path):
    assert "the path" in server.refusal(command=["true"], files={path: ""})
    assert "the path" in server.refusal(command=["true"], fetch=[path])


def test_files_that_clash_or_do_not_fit_are_refused_by_name(each_backend):
    assert "both" in each_backend.refusal(language="python", code="1", files={"main.py": ""})
    assert "a file and a folder" in each_backend.refusal(
        command=["true"], files={"a": "", "a.b": "", "a/b": ""}
    )
    large = each_backend.run(
        command=["true"], files={"big": "x" * 5000}, limits={"file_size": "4k"}
    )
    assert "cannot copy in big" in large["receipt"]["outcome"]["reason"]


def test_fetching_follows_no_link_and_waits_on_no_pipe(each_backend):
    line = "cp /etc/passwd copy; ln -s /etc/passwd link; ln -s /etc folder; mkfifo pipe; truncate -s 40M big"
    reply = each_backend.run(line, "sh", fetch=["copy", "link", "folder/passwd", "pipe", "big"])
    assert list(reply["files"]) == ["copy"] and "root:" in reply["files"]["copy"]
    assert sorted(reply["skipped"]) == ["big", "folder", "link", "pipe"]
    swapped = each_backend.run("cd ..; mv work old; ln -s /etc work", "sh", fetch=["passwd"])
    assert (printed(swapped), swapped["files"], list(swapped["skipped"])) == ("", {}, ["."])
    many = each_backend.run("seq 1100 | xargs touch", "sh", fetch=["*"])
    assert len(many["files"]) == 1000 and "1000 files" in str(many["skipped"])


def test_nothing_passes_from_one_job_to_the_next(each_backend):
    look = "import glob, os; print(glob.glob('left*') + glob.glob(os.path.expanduser('~/left*')), os.getenv('LEFT'))"
    leave = "import os; os.environ['LEFT'] = '1'; open('left', 'w'); open(os.path.expanduser('~/left'), 'w')\n"
    assert printed(each_backend.run(leave + look)).endswith("left'] 1")
    assert printed(each_backend.run(look)) == "[] None"


def test_a_request_can_only_tighten_the_ceiling():
    hold = "held = b'x' * (60 << 20); import time; time.sleep(0.2)"
    with Server("--memory", "128m", "--timeout", "20s") as server:
        printed(server.run(hold, limits={"memory": "128m", "cpu_time": 10}))
        assert server.run(hold, limits={"memory": "32m"})["receipt"]["outcome"]["limit"] == "memory"
        for limits in ({"memory": "129m"}, {"memory": "none"}, {"memory": "99%"}):
            assert "memory = 128MiB" in server.refusal(command=["true"], limits=limits)
        assert "timeout = 20s" in server.refusal(command=["true"], compile_limits={"timeout": 21})
        for widening in ("read", "policy", "network", "env", "shows_fumehood"):
            assert "unknown field" in server.refusal(command=["true"], **{widening: True})


@pytest.mark.parametrize(
    ("rest", "limits", "limit"),
    [
        ("while True: pass", {"timeout": 2}, "time"),
        ("held = b'x' * (99 << 20); import time; time.sleep(5)", {"memory": "40m"}, "memory"),
        ("print('x' * 9999)", {"output": "1k"}, "output"),
    ],
)
def test_what_was_printed_before_a_kill_is_returned(each_backend, rest, limits, limit):
    reply = each_backend.run(
        f"import sys; print('out'); print('err', file=sys.stderr)\n{rest}", limits=limits
    )
    assert reply["receipt"]["outcome"] == {"kind": "limit", "limit": limit}
    assert reply["stdout"].startswith("out\n")
    # The two streams share the output limit, and either may reach it first.
    assert reply["stderr"] == "err\n" or limit == "output"


def test_input_may_be_ignored_or_read_whole(each_backend):
    much = "é" * 2_000_000
    assert printed(each_backend.run(command=["echo", "fine"], stdin=much)) == "fine"
    assert printed(each_backend.run(command=["cat"], stdin=much)) == much
    assert printed(each_backend.run(command=["printf", r"a\377b\303"])) == "a\ufffdb\ufffd"


def test_time_in_the_queue_is_not_charged():
    with Server("--jobs", 1, "--cold") as server, ThreadPoolExecutor(10) as clients:
        job = {"command": ["sleep", "0.4"], "limits": {"timeout": 3}}
        replies = clients.map(lambda _: server.run(**job), range(10))
        assert [printed(reply) for reply in replies] == [""] * 10


def test_a_secret_made_after_the_start_is_hidden_too(tmp_path):
    with Server("--workspace", tmp_path) as server:
        for name, shown in (("notes", "decoy"), (".env", "")):
            (tmp_path / name).write_text("decoy")
            assert server.run(command=["cat", str(tmp_path / name)])["stdout"] == shown


def test_a_receipt_tells_nothing_of_the_hosts_files_and_ports(each_backend, tmp_path):
    decoy = tmp_path / "decoy"
    decoy.touch()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        script = f'echo "$0: permission denied; localhost:{port} refused" >&2; exit 1'
        command = ["sh", "-c", script, str(decoy), str(decoy)]
        denials = each_backend.run(command=command)["receipt"]["denials"]
        own = [FUMEHOOD, "run", "--backend", "landlock", "--", *command]
        told = subprocess.run(own, capture_output=True, text=True, check=False).stderr
        assert f"--host-port {port}" in told and "--read " in told
    decoy.unlink()
    assert each_backend.run(command=command)["receipt"]["denials"] == denials


def test_a_denial_does_not_show_whether_the_host_has_a_path(tmp_path):
    options = ["--backend", "namespaces", "--workspace", str(tmp_path)]
    command = ["mkdir", "/srv", "/absent"]
    told = subprocess.run([FUMEHOOD, "run", *options, "--", *command], capture_output=True, text=True, check=False)
    assert "--write /srv" in told.stderr and "create its folder on the host" in told.stderr
    with Server(*options) as server:
        denials = server.run(command=command)["receipt"]["denials"]
    assert sorted(denial.pop("target") for denial in denials) == ["/absent", "/srv"]
    assert denials[0] == denials[1]


def test_what_a_job_prints_leads_to_no_look_outside_its_workspace(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    for folder in "project", "decoy":
        (tmp_path / folder).mkdir()
    (tmp_path / "project/a.sh").write_bytes(b"true\r\n")
    options = ["--workspace", str(tmp_path / "project")]
    script = f"echo '{tmp_path}/decoy/../project/a.sh: not found' >&2; echo not a git repository >&2; exit 1"
    told = subprocess.run([FUMEHOOD, "run", *options, "-c", script], capture_output=True, text=True, check=False)
    assert "carriage return" in told.stderr and "above the workspace" in told.stderr
    with Server(*options) as server:
        assert server.run(command=["sh", "-c", script])["receipt"]["denials"] == []


def test_a_granted_file_that_is_replaced_is_seen_at_once(tmp_path):
    data = tmp_path / "data"
    data.touch()
    with Server("--read", data) as server:
        for text in "abc":
            (tmp_path / "new").write_text(text)
            (tmp_path / "new").replace(data)
            assert printed(server.run(f"print(open('{data}').read())")) == text
            time.sleep(0.1)


def test_a_policy_that_scans_sees_the_requests_code(server, tmp_path):
    risky = "import os; os.system('true')"
    printed(server.run(risky))
    (tmp_path / "p.toml").write_text('version = 1\nscan = "refuse"')
    with Server("--policy", tmp_path / "p.toml") as scanning:
        printed(scanning.run("print(1)"))
        for request in (
            {"code": risky},
            {"command": ["python3", "a.py"], "files": {"a.py": risky}},
        ):
            receipt = scanning.run(**request)["receipt"]
            assert receipt["outcome"]["kind"] == "refused" and receipt["scan"]["findings"]


@pytest.mark.parametrize("backend", ["namespaces", "landlock"])
def test_a_request_cannot_have_a_program_shown_by_naming_it(backend, tmp_path):
    with tempfile.TemporaryDirectory(dir=Path.home()) as home:
        for name in "venv/bin/tool", "scripts/deploy":
            script = Path(home, name)
            script.parent.mkdir(parents=True)
            script.write_text("#!/bin/sh\necho decoy")
            script.chmod(0o755)
        Path(home, "venv/pyvenv.cfg").touch()
        programs = [f"{home}/venv/bin/tool", "deploy"]
        environment = os.environ | {"PATH": f"{home}/scripts:/usr/bin:/bin"}
        with Server("--backend", backend, env=environment) as server:
            assert [server.run(command=[it])["stdout"] for it in programs] == ["", ""]
        languages = tmp_path / "languages.toml"
        entries = (f'[own{n}]\nfile = "a"\nrun = ["{it}"]\n' for n, it in enumerate(programs))
        languages.write_text("".join(entries))
        with Server("--backend", backend, "--languages", languages, env=environment) as server:
            assert [printed(server.run("a", it)) for it in ("own0", "own1")] == ["decoy"] * 2
