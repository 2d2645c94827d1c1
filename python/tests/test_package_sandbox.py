"""`Sandbox` and `AsyncSandbox`. A test that takes `kind` or `sandbox` runs on both."""

import asyncio
import filecmp
import inspect
import io
import logging
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import tracemalloc
from pathlib import PurePosixPath

import anyio
import pytest
from conftest import PATIENCE, Server, eventually, new_store, output_of

import fumehood
from fumehood import AsyncProcess, AsyncSandbox, Client, Output, Process, Sandbox, SandboxError


class Awaited:
    """Gives the async classes the calls of the blocking ones, with a new event loop for each."""

    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        found = getattr(self.inner, name)
        if not callable(found):
            return found
        return lambda *words, **options: self.wrap(asyncio.run(found(*words, **options)))

    def wrap(self, value):
        if isinstance(value, list):
            return [self.wrap(it) for it in value]
        return Awaited(value) if isinstance(value, (AsyncSandbox, AsyncProcess)) else value

    def output(self):
        loop, pieces = asyncio.new_event_loop(), self.inner.output()
        try:
            while piece := loop.run_until_complete(anext(pieces, None)):
                yield piece
        finally:
            loop.run_until_complete(pieces.aclose())
            loop.run_until_complete(loop.shutdown_asyncgens())
            loop.close()

    def __enter__(self):
        return self.__getattr__("__aenter__")()

    def __exit__(self, *how):
        self.__getattr__("__aexit__")(*how)

    def __repr__(self):
        return repr(self.inner)


@pytest.fixture(scope="module", params=["blocking", "async"])
def kind(request):
    return Sandbox if request.param == "blocking" else Awaited(AsyncSandbox)


@pytest.fixture(scope="module")
def sandbox(kind):
    with kind.create() as made:
        yield made


def code_of(call, *words, **options):
    with pytest.raises(SandboxError) as raised:
        call(*words, **options)
    return raised.value.code


def sleepers(sandbox):
    return sandbox.exec("cat /proc/[0-9]*/comm").stdout.split().count("sleep")


def test_both_kinds_have_the_same_calls():
    def calls(of):
        names = [name for name in vars(of) if not name.startswith("_")]
        found = {name: getattr(of, name) for name in names}
        return {name: (inspect.signature(it).parameters, it.__doc__) for name, it in found.items()}

    assert calls(Sandbox) == calls(AsyncSandbox)
    assert calls(Process) == calls(AsyncProcess)


@pytest.mark.parametrize("is_local", [True, False])
def test_a_sandbox_is_made_found_forked_and_deleted(kind, is_local, server):
    at = {} if is_local else {"client": Client(server.url)}
    with kind.create(**at, env={"A": "1"}, memory="256m", idle_timeout="30m") as first:
        first.write_file("note", "first")
        assert kind.connect(first.id, **at).read_file("note") == b"first"
        with first.fork(env={"B": "2"}) as second:
            assert second.exec("cat note; echo $A$B; echo second > note").stdout == "first12\n"
            assert [it.id for it in kind.list(**at)][-2:] == [first.id, second.id]
            assert first.created <= second.created
        assert first.read_file("note") == b"first"
        assert code_of(first.fork, memory="512m") == "invalid"
    first.delete()
    assert not {first.id, second.id} & {it.id for it in kind.list(**at)}
    assert code_of(first.exec, "true") == code_of(kind.connect, first.id, **at) == "no_such_sandbox"
    assert code_of(kind.connect, "..", **at) == "no_such_sandbox"
    assert code_of(kind.create, **at, rootfs="absent") == "invalid"
    with pytest.raises(TypeError, match="memroy"):
        kind.create(**at, memroy=1)


def test_a_command_says_how_it_ended(sandbox):
    ran = sandbox.exec("cat; pwd; echo $A >&2; exit 3", stdin=b"in ", cwd="/tmp", env={"A": "a"})
    assert (ran.ok, ran.exit_code, ran.stdout, ran.stderr) == (False, 3, "in /tmp\n", "a\n")
    assert sandbox.exec(["echo", "$A\u2028\x85é"]).stdout == "$A\u2028\x85é\n"
    assert sandbox.exec("cat").ok
    assert sandbox.exec("sleep 30", timeout=0.05).limit == "time"
    assert sandbox.exec("yes", output="4k").limit == "output"
    assert sandbox.exec(["absent"]).exit_code == 127
    assert code_of(sandbox.exec, "true", cwd="absent") == code_of(sandbox.exec, []) == "invalid"
    with pytest.raises(TypeError, match="memory"):
        sandbox.exec("true", memory="1m")


def test_output_comes_while_the_command_runs_and_giving_up_kills_it(sandbox):
    def give_up(output):
        raise KeyError(output)

    for stdin in ("", io.BytesIO(b"streamed")):
        with pytest.raises(KeyError) as raised:
            sandbox.exec("sleep 200 & echo early >&2; wait", stdin=stdin, on_output=give_up)
        assert raised.value.args == (Output("stderr", "early\n"),)
        eventually(lambda: not sandbox.processes() and not sleepers(sandbox))


def test_large_input_flows_while_output_is_read_and_may_be_left_unread(sandbox):
    text = "0123456789abcde\n" * (400 << 10)
    assert sandbox.exec("cat", stdin=text).stdout == text
    assert sandbox.exec("wc -c", stdin=bytes(40 << 20)).stdout == f"{40 << 20}\n"
    assert sandbox.exec("head -c 3", stdin=text * 6).stdout == "012"
    assert sandbox.exec("exec <&-; sleep 0.2; echo on", stdin=text * 6).stdout == "on\n"


def test_input_that_cannot_be_read_ends_its_command(sandbox):
    class Broken(io.RawIOBase):
        def read(self, _):
            raise OSError("decoy")

    with pytest.raises(OSError, match="decoy"):
        sandbox.exec("cat && touch finished", stdin=Broken())
    assert sandbox.exec("test -e finished").exit_code == 1


def test_a_process_takes_input_and_signals(sandbox):
    process = sandbox.spawn("cat; echo $A >&2", env={"A": "end"})
    (listed,) = sandbox.processes()
    assert (listed.id, listed.command, listed.is_running()) == (process.id, process.command, True)
    process.write("one\n")
    pieces = listed.output()
    assert next(pieces) == Output("stdout", "one\n")
    process.write(close=True)
    assert [*pieces] == [Output("stderr", "end\n")]
    ended = process.wait()
    assert (ended.ok, ended.stdout, ended.truncated) == (True, "one\n", False)
    assert not process.is_running() and code_of(process.write, "late") == "stopped"
    process.kill()

    trapping = sandbox.spawn("trap 'exit 7' TERM; echo ready; while :; do sleep 0.02; done")
    assert next(trapping.output()).text == "ready\n"
    trapping.signal(signal.SIGTERM)
    assert trapping.wait().exit_code == 7

    parent = sandbox.spawn("setsid sleep 200 & wait")
    eventually(lambda: sleepers(sandbox))
    parent.kill()
    assert not parent.wait().ok and not sleepers(sandbox)


def test_output_that_is_no_longer_kept_is_told(sandbox):
    process = sandbox.spawn("yes | head -c 1000000")
    eventually(lambda: not process.is_running())
    pieces = [*process.output()]
    assert pieces[0].skipped + sum(len(it.text) for it in pieces) == 1_000_000
    assert process.wait().truncated


def test_cells_keep_their_variables_by_context(sandbox):
    heard = []
    first = sandbox.cell("x = 6; print('set'); x * 7", on_output=heard.append)
    assert (first.ok, first.stdout, first.value, first.count) == (True, "set\n", "42", 1)
    assert first.results == [{"text/plain": "42"}]
    assert "".join(it.text for it in heard) == "set\n"
    assert sandbox.cell("import os; os.environ['A'] * x", env={"A": "a"}).value == "'aaaaaa'"

    failed = sandbox.cell("x", context="other")
    assert (failed.ok, failed.error.name, failed.value) == (False, "NameError", None)
    assert "'x'" in failed.error.value and "<cell 1>" in failed.error.traceback
    assert sandbox.contexts() == {"other": "python", "python": "python"}
    sandbox.delete_context("other")
    assert code_of(sandbox.delete_context, "other") == "not_found"
    assert code_of(sandbox.cell, "", language="cobol") == "invalid"

    late = sandbox.cell("import time; time.sleep(30)", timeout=0.1)
    assert (late.error.name, late.state_lost) == ("TimeoutError", False)
    dead = sandbox.cell("os._exit(1)")
    assert (dead.error.name, dead.state_lost) == ("InterpreterDied", True)


def test_giving_up_interrupts_a_cell(sandbox):
    with pytest.raises(ZeroDivisionError):
        code = "import time; kept = 1; print(flush=True); time.sleep(200); kept = 2"
        sandbox.cell(code, on_output=lambda _: 1 / 0)
    assert sandbox.cell("kept").value == "1"


def test_files_have_any_name_and_fail_as_pythons_own_do(sandbox):
    names = ["...", "a b?c#d%2F+é", "sub/x", "sub/y"]
    for name in names:
        sandbox.write_file(f"files/{name}", name)
        assert sandbox.read_file(PurePosixPath("files", name)) == name.encode()
    sandbox.exec("ln -s sub files/z; chmod 0 files/sub/y")
    listed = sandbox.list_files("files", depth=2)
    found = {it.path.partition("/files/")[2]: it for it in listed}
    assert [*found] == sorted([*names, "sub", "z"]) and len(sandbox.list_files("files")) == 4
    assert (found["sub/x"].kind, found["sub/x"].size, found["sub/y"].mode) == ("file", 5, 0)
    assert (found["z"].kind, found["z"].link) == ("directory", "sub")
    assert abs(found["z"].modified - sandbox.created.timestamp()) < 3600

    for path, expected in [
        ("absent", FileNotFoundError),
        ("", FileNotFoundError),
        (".", IsADirectoryError),
        ("..", IsADirectoryError),
        ("files/sub/x/y", NotADirectoryError),
        ("files/sub/y", PermissionError),
    ]:
        with pytest.raises(expected) as raised:
            sandbox.read_file(path)
        copy = pickle.loads(pickle.dumps(raised.value))
        assert isinstance(copy, fumehood.Error) and copy.code == raised.value.code
    with pytest.raises(IsADirectoryError):
        sandbox.write_file("files", bytes(40 << 20))
    with pytest.raises(TypeError, match="binary"):
        sandbox.write_file("text", io.StringIO())
    sandbox.delete_file("files")
    with pytest.raises(FileNotFoundError):
        sandbox.list_files("files")


def test_a_large_file_is_never_held_whole(sandbox, tmp_path):
    sent, received = tmp_path / "sent", tmp_path / "received"
    sent.write_bytes(os.urandom(40 << 20))
    tracemalloc.start()
    try:
        with sent.open("rb") as source, received.open("wb") as into:
            sandbox.write_file("/tmp/large", source)
            sandbox.download("/tmp/large", into)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert filecmp.cmp(sent, received, shallow=False) and peak < 16 << 20


@pytest.mark.parametrize("by", ["asyncio", "anyio"])
def test_cancelling_at_any_moment_kills_the_command(by):
    async def cancel_after(seconds, call):
        if by == "asyncio":
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(call, seconds)
        else:
            with anyio.move_on_after(seconds) as scope:
                await call
            assert scope.cancelled_caught

    async def cancel(sandbox_id):
        sandbox = await AsyncSandbox.connect(sandbox_id)
        for seconds in (0.001, 0.003, 0.01, 0.03, 0.1):
            for stdin in ("", bytes(8 << 20)):
                await cancel_after(seconds, sandbox.exec(["sleep", "200"], stdin=stdin))

    with Sandbox.create() as sandbox:
        asyncio.run(cancel(sandbox.id))
        eventually(lambda: not sandbox.processes())


def test_ctrl_c_kills_the_command_and_blocking_calls_work_inside_an_event_loop():
    def interrupt(_):
        raise KeyboardInterrupt

    async def as_in_a_notebook():
        with Sandbox.create() as sandbox:
            with pytest.raises(KeyboardInterrupt):
                sandbox.exec("echo; sleep 200", on_output=interrupt)
            eventually(lambda: not sandbox.processes())
            return [it.text for it in sandbox.spawn("echo 1").output()]

    assert asyncio.run(as_in_a_notebook()) == ["1\n"]


def test_no_repr_error_or_log_shows_an_id(kind, caplog):
    caplog.set_level(logging.DEBUG)
    with kind.create() as sandbox:
        process = sandbox.spawn("true")
        shown = [sandbox, process, process.wait(), sandbox.exec("true"), kind.list()]
    with pytest.raises(SandboxError) as raised:
        sandbox.read_file("a")
    text = f"{shown} {raised.value!r} {caplog.text}"
    assert f"/v1/sandboxes/...{sandbox.id[-6:]}/processes" in text
    assert sandbox.id[-7:] not in text and sandbox.id[8:16] not in text


@pytest.mark.parametrize(
    "answer",
    [
        b"",
        b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 2\r\n\r\nno",
        b'HTTP/1.1 429 Full\r\nContent-Length: 15\r\n\r\n{"message":"a"}',
        b'HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"type":',
    ],
)
def test_a_request_that_fails_is_not_sent_again(kind, answer):
    requests = []

    def serve():
        while True:
            with listener.accept()[0] as connection:
                if not connection.recv(1 << 16):
                    return
                requests.append(connection.sendall(answer))
                connection.shutdown(socket.SHUT_WR)
                while connection.recv(1 << 16):
                    pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        with Client(f"http://127.0.0.1:{listener.getsockname()[1]}") as client:
            code_of(kind.create, client=client)
        socket.create_connection(listener.getsockname()).close()
        thread.join(PATIENCE)
    assert len(requests) == 1


def test_a_server_wants_its_token_and_says_when_it_is_full():
    with new_store() as store:
        env = {**os.environ, "FUMEHOOD_TOKEN": "decoy", "XDG_STATE_HOME": store}
        with Server("--cold", "--max-sandboxes", 1, env=env) as server:
            with pytest.raises(SandboxError, match="token"):
                Sandbox.create(client=Client(server.url))
            with Sandbox.create(client=Client(server.url, token="decoy")) as sandbox:
                assert code_of(sandbox.fork) == "full"


def test_a_private_sandbox_never_expires_and_goes_with_its_caller():
    script = """import fumehood, sys
fumehood.Sandbox.create()
with fumehood._default._connect().lend() as http:
    print(http.get("v1/sandboxes").json()[0]["expires"], flush=True)
sys.stdin.read()"""
    with new_store() as store:
        with subprocess.Popen(
            [sys.executable, "-c", script],
            env={**os.environ, "XDG_STATE_HOME": store},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as caller:
            assert caller.stdout.readline() == "None\n"
            assert output_of("find", store, "-name", "served.json")
            caller.kill()
        eventually(lambda: not any("served-" in folder for folder, _, _ in os.walk(store)))


def test_importing_the_package_imports_no_integration():
    script = "import fumehood, sys; print({'inspect_ai', 'pydantic', 'IPython'} & {*sys.modules})"
    assert output_of(sys.executable, "-c", script) == "set()"


def test_what_python_printed_before_a_timeout_arrives(server, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    with Sandbox.create(client=Client(server.url)) as sandbox:
        slow = 'python3 -c "print(1); import time; time.sleep(9)"'
        assert sandbox.exec(slow, timeout=2).stdout == "1\n"
