"""`fumehood mcp`, with the official client."""

import asyncio
import base64
import contextlib
import json
import os
import subprocess

import pytest
from conftest import FUMEHOOD, capped, eventually, new_store, output_of
from mcp import ClientSession, StdioServerParameters, stdio_client

PRIVILEGED = '{"image": "debian", "runArgs": ["--privileged"]}'


def talk(options, *calls):
    async def session():
        server = StdioServerParameters(
            command=FUMEHOOD,
            args=["mcp", *map(str, options)],
            env={"XDG_STATE_HOME": os.environ["XDG_STATE_HOME"]},
        )
        async with stdio_client(server) as streams, ClientSession(*streams) as client:
            await client.initialize()
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            return tools, *[await client.call_tool(name, arguments) for name, arguments in calls]

    return asyncio.run(session())


def text(result):
    return "\n".join(block.text for block in result.content if block.type == "text")


def python(code, **more):
    return "run", {"language": "python", "code": code, **more}


def test_code_runs_and_plots_come_back_as_images():
    plot = "import matplotlib.pyplot as plt\nplt.plot([1, 4, 9])\n"
    tools, plain, shown, saved, failed, flood = talk(
        ["--preload", "matplotlib.pyplot"],
        python("print(input()); open('a.csv', 'w').write('x,y')", stdin="hello", fetch=["a.csv"]),
        python(plot + "plt.show()"),
        python(plot + "plt.savefig('own.png')"),
        python(plot + "1 / 0"),
        python("print('a' * 999_999, 'end')"),
    )
    assert sorted(tools) == [
        "audit",
        "cell",
        "delete_file",
        "list_files",
        "read_file",
        "run",
        "write_file",
    ]
    assert "timeout" in (schema := str(tools["cell"].input_schema)) and "memory" not in schema
    assert all("no network" in tools[name].description for name in ("run", "cell"))
    assert not plain.is_error and "hello" in text(plain) and "x,y" in text(plain)
    for result in (shown, saved):
        (image,) = [block for block in result.content if block.type == "image"]
        assert image.mime_type == "image/png" and base64.b64decode(image.data).startswith(
            b"\x89PNG"
        )
    assert failed.is_error and "line 3" in text(failed)
    assert len(text(flood)) < 40_000 and text(flood).endswith("end\n")


def test_the_model_cannot_widen_the_policy(tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("decoy")
    read = python(f"print(open('{secret}').read())")
    _, denied, *refused = talk(
        ["--memory", "64m"],
        read,
        python(read[1]["code"], read=[str(secret)]),
        python(read[1]["code"], policy="agent"),
        python("", limits={"memory": "1g"}),
        python("", fetch=[str(secret)]),
    )
    assert denied.is_error and "FileNotFoundError" in text(denied)
    assert all(it.is_error and "exited" not in text(it) for it in refused)
    tools, granted = talk(["--read", secret], read)
    assert "decoy" in text(granted) and str(secret) in tools["run"].description


def test_an_audit_reads_only_what_the_policy_grants(tmp_path):
    (tmp_path / ".devcontainer.json").write_text(PRIVILEGED)
    by_path = "audit", {"path": str(tmp_path)}
    _, denied, inline = talk([], by_path, ("audit", {"files": {".devcontainer.json": PRIVILEGED}}))
    assert denied.is_error and "privileged" not in text(denied)
    _, granted, by_default = talk(["--workspace", tmp_path], by_path, ("audit", {}))
    for result in (inline, granted, by_default):
        assert not result.is_error and "high[privileged" in text(result)


def images(result):
    return [block for block in result.content if block.type == "image"]


@pytest.mark.parametrize("options", [["--cold"], ["--preload", "matplotlib.pyplot"]])
def test_every_chart_comes_back_once_with_its_real_type(options):
    code = """from __future__ import annotations
import matplotlib.pyplot as plt
plt.plot([1]); plt.show(); plt.close()
plt.plot([2]); plt.savefig('a.png', format='jpeg'); plt.show()
plt.plot([3])"""
    _, result = talk(options, python(code))
    assert [it.mime_type for it in images(result)] == ["image/jpeg", "image/png", "image/png"]
    assert len({it.data for it in images(result)}) == 3


def cell(code, **more):
    return "cell", {"code": code, **more}


def test_the_interpreter_keeps_its_state_and_files_and_returns_charts(monkeypatch):
    with new_store() as store:
        monkeypatch.setenv("XDG_STATE_HOME", store)
        _, _, loaded, chart, saved, _, listed, late, kept, js, died, restarted = talk(
            [],
            ("write_file", {"path": "in/data.csv", "contents": "n\n1\n2\n"}),
            cell("import pandas; frame = pandas.read_csv('in/data.csv'); int(frame.n.sum())"),
            cell("frame.plot().figure.savefig('chart.png')"),
            ("read_file", {"path": "chart.png"}),
            ("delete_file", {"path": "chart.png"}),
            ("list_files", {"depth": 2}),
            cell("while True: pass", limits={"timeout": "100ms"}),
            cell("print(len(frame))"),
            cell("await 6 * 7", language="javascript"),
            cell("process.exit(1)", language="javascript"),
            cell("print(open('in/data.csv').read()); frame", restart=True),
        )
        eventually(lambda: os.listdir(f"{store}/fumehood/sandboxes") == [])
    assert text(loaded) == "Cell 1 finished.\nvalue:\n3" and text(js).endswith("value:\n42")
    assert [it.mime_type for it in images(chart) + images(saved)] == ["image/png"] * 2
    assert "/in/data.csv (6 bytes)" in text(listed) and "chart" not in text(listed)
    assert late.is_error and "variables are kept" in text(late) and text(kept).endswith("2\n")
    assert died.is_error and "are gone" in died.content[0].text
    assert restarted.is_error and "NameError" in text(restarted) and "n\n1\n2" in text(restarted)


def test_the_file_tools_and_the_interpreter_have_the_policys_walls(tmp_path):
    project, secret = tmp_path / "project", tmp_path / "secret"
    output_of("git", "init", "-q", project)
    secret.write_text("decoy")
    (project / ".env").write_text("KEY=decoy")
    (project / "link").symlink_to(secret)
    hook = ".git/hooks/pre-commit"
    _, written, *refused = talk(
        ["--policy", "agent", "--workspace", project],
        ("write_file", {"path": "notes.txt", "contents": "fine"}),
        ("write_file", {"path": hook, "contents": "true"}),
        *[("read_file", {"path": path}) for path in (str(secret), "link", ".env")],
        cell(f"print(open('{secret}').read())"),
        cell("", read=[str(secret)]),
        cell("", limits={"memory": "none"}),
        ("write_file", {"path": "link", "contents": "changed"}),
    )
    assert not written.is_error and (project / "notes.txt").read_text() == "fine"
    assert not any("decoy" in text(it) for it in refused)
    assert all(it.is_error for it in refused[:-1])
    assert not (project / hook).exists() and secret.read_text() == "decoy"
    _, granted = talk(["--read", secret], ("read_file", {"path": str(secret)}))
    assert "decoy" in text(granted)


def test_a_job_can_start_in_the_workspace(tmp_path):
    (tmp_path / "a b").mkdir()
    (tmp_path / "a b/data").write_text("42")
    in_c = "#include <unistd.h>\nint main(int n, char **v) { return execlp(v[1], v[1], v[2], (char *) 0); }"
    _, usual, *moved = talk(
        ["--workspace", tmp_path],
        ("run", {"command": ["cat", "a b/data"]}),
        ("run", {"command": ["cat", "a b/data"], "cwd": "."}),
        python(
            "import helper; print(open(helper.name).read())",
            files={"helper.py": "name = 'data'"},
            cwd="a b",
        ),
        ("run", {"language": "c", "code": in_c, "args": ["cat", "data"], "cwd": "a b"}),
    )
    assert usual.is_error and [text(it).split()[-1] for it in moved] == ["42"] * 3


def test_cases_are_graded():
    _, result = talk([], python("print(1)", cases=[{"expected": "1"}, {"expected": "2"}]))
    assert result.is_error and "accepted, wrong_answer" in text(result)


@contextlib.contextmanager
def bare_session(version):
    """Yields what sends a message, and what reads a line."""
    words = [*capped(600), "mcp", "--cold"]
    with subprocess.Popen(
        words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
    ) as server:

        def send(message):
            print(message if isinstance(message, str) else json.dumps(message), file=server.stdin)

        try:
            about = {
                "protocolVersion": version,
                "capabilities": {},
                "clientInfo": {"name": "", "version": ""},
            }
            send(message("initialize", about, id=0))
            assert json.loads(server.stdout.readline())["result"]["protocolVersion"] == version
            send(message("notifications/initialized"))
            yield send, server.stdout.readline
        finally:
            server.terminate()


def message(method, params=None, **more):
    return {"jsonrpc": "2.0", "method": method, "params": params or {}, **more}


def call(number, code, language="sh"):
    return message(
        "tools/call", {"name": "run", "arguments": {"language": language, "code": code}}, id=number
    )


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])
def test_a_batch_gets_one_line_of_replies(version):
    with bare_session(version) as (send, read):
        cancel = message("notifications/cancelled", {"requestId": 3})
        send([call(1, "echo \ud83d"), message("ping", id="two"), call(3, "sleep 99"), 4])
        send([cancel])
        replies = {it["id"]: it for it in json.loads(read())}
        assert set(replies) == {1, "two", None} and replies[None]["error"]["code"] == -32600
        assert replies[1]["result"]["content"][1]["text"] == "stdout:\n\ufffd\n"
        send([])
        assert json.loads(read())["error"]["code"] == -32600


def test_a_line_that_cannot_be_read_gets_one_error():
    with bare_session("2025-06-18") as (send, read):
        for line in "{bad", "", "x" * (40 << 20), message("ping", id=1):
            send(line)
        replies = [json.loads(read()) for _ in range(3)]
        assert [it.get("error", {}).get("code") for it in replies] == [-32700, -32600, None]


def test_replies_and_unanswered_requests_have_bounds():
    ten_images = "for n in range(10): open(f'{n}.png', 'wb').write(b'\\x89PNG' + bytes(2_900_000))"
    with bare_session("2025-03-26") as (send, read):
        send(call(1, ten_images, "python"))
        assert 7 << 20 < len(line := read()) < 10 << 20 and line.count("is not returned") == 8
        send([call(number, ten_images, "python") for number in range(3)])
        assert len(line := read()) < 10 << 20 and line.count("too large together") == 2
        for number in range(640):
            send(call(number, "sleep 99"))
        assert [json.loads(read())["id"] for _ in range(576)] == list(range(64, 640))


def test_calls_that_share_the_sandbox_run_in_the_order_in_which_they_were_sent():
    def tool(number, name, **arguments):
        return message("tools/call", {"name": name, "arguments": arguments}, id=number)

    with bare_session("2025-03-26") as (send, read):
        cells = [tool(it, "cell", code=f"print({it}, file=open('log', 'a'))") for it in range(2, 20)]
        first = tool(1, "write_file", path="log", contents="1\n")
        stuck = tool("stuck", "cell", code="import time; time.sleep(99)")
        send([first, stuck, *cells, tool(20, "read_file", path="log")])
        send(message("notifications/cancelled", {"requestId": "stuck"}))
        replies = {it["id"]: it["result"] for it in json.loads(read())}
        assert replies[20]["content"][-1]["text"].split()[2:] == [str(it) for it in range(1, 20)]
