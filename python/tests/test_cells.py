"""The code interpreter, through the server."""

import base64
import contextlib
import functools
import http.server
import json
import os
import signal
import socket
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import Server, eventually, parent_of
from served import Served, expect, lines_of, refused


@pytest.fixture
def box(each_backend):
    with Served(each_backend) as made:
        yield made


@pytest.fixture
def one(server):
    with Served(server) as made:
        yield made


def test_cells_keep_their_variables_in_each_language_and_context(box):
    first = box.cell("import sys; x = 6; print('out'); print('err', file=sys.stderr); x * 7")
    assert (first["stdout"], first["stderr"], first["value"]) == ("out\n", "err\n", "42")
    assert first["results"] == [{"text/plain": "42"}] and not first["state_lost"]
    assert first["receipt"]["controls"]["filesystem"]["state"] == "enforced"
    timed = box.cell("", context="other", limits={"timeout": "9s"})["receipt"]["controls"]["time"]
    assert (timed["state"], timed["evidence"]) == ("supervised", "the limit is 9s")
    assert box.value("import asyncio; await asyncio.sleep(0, x)") == "6"
    assert box.value("const x = await Promise.resolve('js')", language="js") is None
    assert box.value("x", language="javascript") == "'js'"
    assert box.cell("x", context="other")["error"]["name"] == "NameError"
    assert box.value("x = 1; x", context="other") == "1" and box.cell("x")["count"] == 3
    names = [(it["name"], it["language"]) for it in box.ask("GET", "/contexts").json()]
    assert names == [("javascript", "javascript"), ("other", "python"), ("python", "python")]
    expect(box.ask("DELETE", "/contexts/other"), 204)
    assert box.cell("x", context="other")["error"]["name"] == "NameError"
    assert "is in python" in refused(
        box.post("/cell", code="", context="other", language="js"), 400, "invalid"
    )
    assert "as a command" in refused(box.post("/cell", code="", language="r"), 400, "invalid")


def test_an_upload_becomes_a_table_and_a_chart(box):
    box.write("sales.csv", b"city,sold\nOslo,3\nLima,4\n")
    (table,) = box.cell("import pandas; sales = pandas.read_csv('sales.csv'); sales")["results"]
    assert "<td>Lima</td>" in table["text/html"] and "Lima" in table["text/plain"]
    reply = box.cell("sales.plot.bar(x='city');")
    assert reply["error"] is None and reply["stderr"] == ""
    (chart,) = reply["results"]
    assert base64.b64decode(chart["image/png"]).startswith(b"\x89PNG")


def test_an_error_is_structured_and_its_receipt_says_what_was_denied(one):
    with socket.create_server(("127.0.0.1", 0)) as decoy:
        address = decoy.getsockname()
        reply = one.cell(f"import socket\ndef dial(): socket.create_connection({address})\ndial()")
    assert reply["error"]["name"] == "ConnectionRefusedError"
    assert "in dial" in reply["error"]["traceback"]
    (denial,) = reply["receipt"]["denials"]
    assert f"--host-port {address[1]}" in denial["fix"]
    assert one.cell("1")["receipt"]["denials"] == []


@pytest.mark.parametrize(
    ("language", "endless"), [("python", "while True: pass"), ("js", "for (;;);")]
)
def test_a_timeout_interrupts_the_cell_and_keeps_the_state(box, language, endless):
    box.value("kept = 7", language=language)
    reply = box.cell(endless, language=language, limits={"timeout": "200ms"})
    assert reply["error"]["name"] == "TimeoutError" and not reply["state_lost"]
    assert reply["receipt"]["outcome"] == {"kind": "limit", "limit": "time"}
    assert box.value("kept", language=language) == "7"


def test_a_cell_that_will_not_stop_loses_its_interpreter(one):
    deaf = "import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(60)"
    reply = one.cell(deaf, limits={"timeout": "500ms"})
    assert reply["error"]["name"] == "TimeoutError" and reply["state_lost"]
    assert one.cell("signal")["error"]["name"] == "NameError"


def test_a_cell_that_closes_its_streams_is_ended(one):
    reply = one.cell("import os, time; os.closerange(0, 64); time.sleep(60)")
    assert reply["state_lost"] and reply["receipt"]["outcome"] == {"kind": "signaled", "signal": 9}


def test_a_cell_is_charged_only_for_its_own_time(one):
    burn = "import time\nend = time.process_time() + 0.3\nwhile time.process_time() < end: pass"
    assert one.cell(burn)["receipt"]["usage"]["cpu_ms"] >= 280
    one.run(burn, "python")
    assert one.cell("1")["receipt"]["usage"]["cpu_ms"] < 280


def test_a_dead_interpreter_is_told_once_and_the_files_stay(box):
    box.value("import os; kept = 7; open('file', 'w').write('here')")
    reply = box.cell("os._exit(3)")
    assert reply["state_lost"] and reply["error"]["name"] == "InterpreterDied"
    assert "status 3" in reply["error"]["value"]
    after = box.cell("kept")
    assert after["error"]["name"] == "NameError" and not after["state_lost"]
    assert box.read("file") == b"here"


def test_a_death_between_cells_is_told_by_the_next(one):
    pid = one.value("import os; os.getpid()")
    one.shell(f"kill -9 {pid}; while kill -0 {pid}; do sleep 0.01; done 2>/dev/null")
    assert one.cell("1")["state_lost"] and not one.cell("1")["state_lost"]


def test_a_cell_past_the_memory_limit_leaves_a_sandbox_that_works(each_backend):
    hold = "import time; held = b'x' * ({} << 20); time.sleep(0.5)".format
    with Served(each_backend, limits={"memory": "64m"}) as box:
        box.value(hold(8) + "; open('file', 'w').close()")
        reply = box.cell(hold(200))
        assert reply["receipt"]["outcome"] == {"kind": "limit", "limit": "memory"}
        assert reply["state_lost"] and box.value("open('file').read()") == "''"


def test_a_thread_that_wakes_in_a_quiet_sandbox_is_still_held_to_the_limits(each_backend):
    later = "import threading; threading.Timer(2, lambda: open('f', 'wb').write(bytes({} << 20))).start()"
    within, past = (Served(each_backend, limits={"disk": "8m"}) for _ in "12")
    with within, past:
        within.value(later.format(1))
        past.value(later.format(20))
        interpreters = set(each_backend.running("os.read(0"))
        eventually(lambda: interpreters - set(each_backend.running("os.read(0")))
        assert past.cell("")["state_lost"] and not within.cell("")["state_lost"]


def test_a_cell_that_comes_as_its_sandbox_ends_runs_once_in_the_next(each_backend):
    others = set(each_backend.running("os.read(0"))
    with Served(each_backend) as box, ThreadPoolExecutor() as pool:
        box.value("kept = 1")
        [supervisor] = set(each_backend.running("os.read(0")) - others
        while parent_of(supervisor) != each_backend.pid:
            supervisor = parent_of(supervisor)
        os.kill(supervisor, signal.SIGSTOP)
        reply = pool.submit(box.cell, "open('f', 'a').write('x'); 'kept' in dir()")
        # If the cell came later still, the test would only be weaker.
        time.sleep(0.5)
        os.kill(supervisor, signal.SIGKILL)
        assert (reply.result()["value"], reply.result()["state_lost"]) == ("False", True)
        assert box.value("open('f').read()") == "'x'"


def test_a_flood_of_output_is_cut_at_the_limit_and_keeps_the_state(one):
    one.value("kept = 7")
    reply = one.cell("for _ in range(10 ** 6): print('x' * 99)", limits={"output": "10k"})
    assert reply["error"]["name"] == "OutputLimitError" and len(reply["stdout"]) == 10 << 10
    after = one.cell("kept")
    assert (after["value"], after["stdout"]) == ("7", "")


def test_output_streams_as_it_is_written_and_a_client_that_leaves_interrupts(one):
    wait = "while not os.path.exists('{}'): time.sleep(0.01)".format
    with one.stream(
        "/cell/stream", code=f"import os, time; print('a')\n{wait('go')}\n5"
    ) as response:
        events = lines_of(response)
        assert next(events) == {"type": "stdout", "text": "a\n"}
        one.write("go", b"")
        shown, last = events
    assert shown == {"type": "display", "data": {"text/plain": "5"}, "is_value": True}
    assert last["type"] == "result" and last["error"] is None
    with one.stream("/cell/stream", code=f"kept = 7; print()\n{wait('never')}") as response:
        next(lines_of(response))
    assert one.value("kept") == "7"


def test_cells_take_turns_in_a_context_and_contexts_do_not_wait_for_each_other(one):
    one.value("import os, time; n = 0")
    with ThreadPoolExecutor(9) as clients:
        counts = clients.map(lambda _: one.value("m = n; time.sleep(0.01); n = m + 1; n"), range(8))
        assert sorted(map(int, counts)) == list(range(1, 9))
        waiting = clients.submit(
            one.value, "open('waits', 'w')\nwhile not os.path.exists('go'): time.sleep(0.01)"
        )
        eventually(lambda: one.file("GET", "waits").is_success)
        one.value("open('go', 'w')", context="other")
        waiting.result()


def test_a_cell_cannot_forge_its_reply(one):
    forged = json.dumps({"type": "done", "receipt": {"outcome": "forged"}})
    reply = one.cell(f"print('\\x1e0000000000000000.' + {forged!r}); 1 / 0")
    assert forged in reply["stdout"] and reply["error"]["name"] == "ZeroDivisionError"
    halves = one.cell("class A:\n    def __repr__(self): return '\\ud83d'\nprint(A()); A()")
    assert halves["error"] is None and halves["value"]


@contextlib.contextmanager
def package_index(folder):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as index:
        threading.Thread(target=index.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{index.server_port}"
        index.shutdown()


def test_pip_installs_into_the_sandbox_where_the_policy_has_network(tmp_path, one):
    with zipfile.ZipFile(tmp_path / "decoy-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("decoy.py", "answer = 42")
        wheel.writestr(
            "decoy-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: decoy\nVersion: 1\n"
        )
        wheel.writestr("decoy-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("decoy-1.dist-info/RECORD", "")
    with (
        package_index(tmp_path) as address,
        Server("--host-port", address.partition(":")[2]) as online,
        Served(online) as box,
    ):
        install = f"!pip install -q --retries 0 --no-index -f http://{address}/ decoy\nimport decoy\ndecoy.answer"
        assert box.value(install) == "42"
        assert one.cell(install)["error"]["name"] == "ModuleNotFoundError"
        with Served(online) as other:
            assert other.cell("import decoy")["error"]["name"] == "ModuleNotFoundError"


def test_no_cell_runs_once_the_host_has_replaced_a_hidden_file(tmp_path):
    (tmp_path / ".env").write_text("old")
    with Server("--workspace", tmp_path) as server, Served(server) as box:
        read = f"open('{tmp_path}/.env').read()"
        assert box.cell(read)["error"]["name"] == "PermissionError"
        (tmp_path / "new").write_text("decoy")
        (tmp_path / "new").rename(tmp_path / ".env")
        assert "is not hidden" in refused(box.post("/cell", code=read), 403, "permission_denied")


def test_no_request_gives_a_secrets_variable_a_value():
    env = os.environ | {"KEY": "decoy-key"}
    with Server("--secret", "KEY@api.test", "--cold", env=env) as server, Served(server) as box:
        named = {"env": {"KEY": "own"}}
        for response in server.post(named, "/v1/sandboxes"), box.post("/cell", code="", **named):
            assert "KEY is a secret" in refused(response, 400, "invalid")
        assert box.value("import os; os.environ['OTHER']", env={"OTHER": "own"}) == "'own'"


def test_a_cells_output_is_whole_and_in_order(box):
    code = "\ufeffimport ctypes, sys; print('a', end=''); sys.stdout.buffer.write(b'b')\n"
    assert box.cell(code + "sys.stdout.flush(); ctypes.CDLL(None).printf(b'c');")["stdout"] == "abc"


def test_files_that_do_not_fit_cost_no_variable(each_backend):
    with Served(each_backend, limits={"disk": "4m"}) as box:
        box.cell("x = 1")
        refused(box.post("/run", command=["true"], files={"a": "a" * 6_000_000}), 413, "too_large")
        assert box.cell("print(x)")["stdout"] == "1\n"
        refused(box.ask("GET", "/files?depth=0"), 400, "invalid")
    refused(each_backend.post({"env": {"A": 1}}, "/v1/sandboxes"), 400, "invalid")
