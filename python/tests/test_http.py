"""The server's door, its bounds, its stream and its own description."""

import json
import os
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from conftest import (
    BIN,
    PATIENCE,
    Server,
    descendants,
    eventually,
    fails_to_start,
    is_alive,
    new_store,
    printed,
)
from served import Served

TRUE = {"command": ["true"]}


def test_another_address_needs_a_token_or_an_opt_out(tmp_path):
    assert "FUMEHOOD_TOKEN" in fails_to_start("serve", "--listen", "0.0.0.0:0")
    assert "one word" in fails_to_start(
        "serve", "--listen", 0, env={**os.environ, "FUMEHOOD_TOKEN": ""}
    )
    # These listen in a network namespace that leads nowhere.
    apart = ("unshare", "--net", *(["--map-current-user"] if os.getuid() else []), BIN / "fumehood")
    (tmp_path / "token").write_text("secret")
    for options in (["--no-token"], ["--token-file", tmp_path / "token"]):
        with Server("--cold", *options, listen="0.0.0.0:0", program=apart) as server:
            assert server.url.startswith("http://0.0.0.0:")


def test_a_token_guards_all_but_the_health_check_and_no_job_sees_it():
    with Server("--cold", env={**os.environ, "FUMEHOOD_TOKEN": "decoy\r\n"}) as server:
        for offered in ("", "Bearer deco", "Bearer decoy2", "Basic decoy"):
            for route in ("/v1/run", "/v1/run/stream", "/run_code", "/api/v2/execute"):
                assert (
                    server.post(TRUE, route, headers={"Authorization": offered}).status_code == 401
                )
        assert [server.http.get(route).status_code for route in ("/metrics", "/healthz")] == [
            401,
            200,
        ]
        server.http.headers["Authorization"] = "bearer decoy"
        assert "decoy" not in printed(server.run("env; cat /proc/*/environ; :", "sh"))


def test_foreign_hosts_and_origins_are_refused(server):
    def status(at, **headers):
        return at.post(TRUE, headers=headers).status_code

    for host in ("localhost:1", "LOCALHOST", "127.0.0.1", "[::1]:2"):
        assert status(server, Host=host) == 200
    for host in ("rebound.test", "localhost.rebound.test", "127.0.0.1.rebound.test"):
        assert status(server, Host=host) == 403
    for origin in ("http://page.test", "null", "http://localhost:1"):
        assert status(server, Origin=origin) == 403
    assert server.post(TRUE, headers={"Origin": "null"}).headers["Connection"] == "close"
    assert status(server, Origin=server.url) == 200
    with Server("--cold", "--server-name", "rebound.test") as named:
        assert status(named, Host="rebound.test:80") == 200


def test_a_body_is_read_however_it_was_saved_and_a_bad_one_is_explained(server):
    def post(content):
        return server.http.post("/v1/run", content=content)

    text = json.dumps({"command": ["echo", "é"]}, ensure_ascii=False, indent=1).replace(
        "\n", "\r\n"
    )
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert printed(post(text.encode(encoding)).json()) == "é"
    for content, cause in [
        (text.encode("latin-1"), "not UTF-8"),
        (text + "{}", "trailing characters"),
        ('{"command": "echo hi"}', "command: invalid type"),
        ('{"command": []}', "needs a program"),
        ('{"command": ["true"], "limits": {"memory": 256}}', "give a unit"),
        ('{"stdin": ' + "[" * 1000, "recursion limit"),
        (json.dumps({"stdin": [0] * 200_000}), "100000 values"),
        (json.dumps({"command": ["echo", "x" * 200_000]}), "pass a file"),
    ]:
        response = post(content)
        assert response.status_code == 400 and cause in response.json()["message"]


def test_a_body_has_a_size_whether_or_not_it_is_declared(server):
    assert printed(server.run(command=["wc", "-c"], stdin="x" * (31 << 20))) == str(31 << 20)
    head = "POST /v1/run HTTP/1.1\r\nHost: localhost\r\n"
    size = (32 << 20) + 1
    for rest in (
        f"Content-Length: {size}\r\n\r\n",
        f"Transfer-Encoding: chunked\r\n\r\n{size:x}\r\n" + " " * size,
    ):
        with socket.create_connection(
            ("127.0.0.1", httpx.URL(server.url).port), PATIENCE
        ) as client:
            client.sendall((head + rest).encode())
            assert client.recv(12) == b"HTTP/1.1 413"


def test_a_full_queue_is_a_clear_status_and_a_client_that_leaves_frees_its_place():
    with Server("--cold", "--jobs", 1, "--backlog", 1) as server:
        with server.http.stream(
            "POST", "/v1/run/stream", json={"command": ["sh", "-c", "echo; sleep 100"]}
        ):
            (sleeper, *_) = eventually(lambda: server.running("sleep\x00100"))
            full = server.post(TRUE)
            assert (full.status_code, full.headers["Retry-After"]) == (429, "1")
            assert server.post({"language": "sh", "code": ""}, "/run_code").status_code == 504
        eventually(lambda: not is_alive(sleeper) and server.post(TRUE).status_code == 200)
        with pytest.raises(httpx.ReadTimeout):
            server.post({"command": ["sleep", "100"]}, timeout=1)
        eventually(lambda: server.metric("backlog") == 0 and not server.running("sleep\x00100"))


def test_a_reply_keeps_its_place_until_it_is_read():
    with Server("--cold", "--backlog", 1) as server:
        much = {"command": ["head", "-c", "8M", "/dev/zero"]}
        with server.http.stream("POST", "/v1/run", json=much) as unread:
            assert (unread.status_code, server.post(TRUE).status_code) == (200, 429)
            unread.read()
        eventually(lambda: server.post(TRUE).status_code == 200)


def test_output_streams_while_the_program_runs(server):
    code = "import os, time; os.write(1, b'one \\xc3'); time.sleep(0.1); os.write(1, b'\\xa9')\nos.system('sleep 99'); os.write(2, b'two')"
    with server.http.stream(
        "POST", "/v1/run/stream", json={"language": "python", "code": code}
    ) as response:
        events, text = map(json.loads, response.iter_lines()), ""
        while text != "one é":
            text += next(events)["text"]
        os.kill(eventually(lambda: server.running("sleep\x0099"))[-1], signal.SIGKILL)
        *rest, result = events
    assert rest[-1]["type"] == "stderr" and rest[-1]["text"].endswith("two")
    assert (result["type"], printed(result)) == ("result", "one é")
    assert "no language" in server.refusal("/v1/run/stream", language="none", code="")


def test_sigterm_drains_and_leaves_nothing():
    server = Server("--jobs", 1)
    with ThreadPoolExecutor(3) as clients:
        replies = [
            clients.submit(server.run, "import time; time.sleep(1); print('done')")
            for _ in range(3)
        ]
        eventually(lambda: server.metric("backlog") + server.metric("jobs_total") == 3)
        others = descendants(server.pid)
        assert server.stop() == 0
        assert [printed(reply.result()) for reply in replies] == ["done"] * 3
    assert others and not any(map(is_alive, others))


@pytest.mark.parametrize("signals", [[signal.SIGTERM, signal.SIGINT], [signal.SIGKILL]])
def test_a_second_signal_or_a_kill_ends_every_job(signals):
    with Server() as server, ThreadPoolExecutor() as clients:
        reply = clients.submit(server.post, {"command": ["sleep", "200"]})
        eventually(lambda: server.running("sleep\x00200"))
        others = descendants(server.pid)
        for number in signals:
            server.process.send_signal(number)
        if signal.SIGKILL in signals:
            assert isinstance(reply.exception(), httpx.TransportError)
        else:
            assert reply.result().status_code == 503
        eventually(lambda: not any(map(is_alive, others)))


def test_metrics_count_outcomes(server):
    late = 'jobs_total{outcome="time_limit",warm="false"}'
    before = server.metric(late)
    server.run(command=["sleep", "9"], limits={"timeout": "10ms"})
    assert server.metric(late) == before + 1
    assert server.metric("run_seconds_count") == server.metric("jobs_total")


def schemathesis(server, folder, *options):
    """How many operations it tested."""
    # A request that fits the schema may still name no installed language.
    words = [BIN / "schemathesis", "run", f"{server.url}/openapi.json", *options]
    words += ["--exclude-checks=positive_data_acceptance", "--phases=examples,coverage,fuzzing"]
    words += ["--seed=1", "--max-examples=15"]
    ran = subprocess.run(
        words, cwd=folder, capture_output=True, text=True, timeout=400, check=False
    )
    assert ran.returncode == 0, ran.stdout
    return int(re.search(r"Tested: (\d+)", ran.stdout)[1])


def test_schemathesis_finds_the_document_true(server, tmp_path):
    assert schemathesis(server, tmp_path, "--exclude-path-regex=sandboxes") == 11


def test_schemathesis_finds_it_true_of_a_real_sandbox(tmp_path):
    with (
        new_store() as store,
        Server(
            "--timeout=500ms",
            "--max-sandboxes=1000",
            "--cold",
            env=os.environ | {"XDG_STATE_HOME": store},
        ) as server,
    ):
        box = Served(server)
        box.write("file", b"text"), box.cell("")
        process = box.start("echo a").rpartition("/")[2]
        known = f'id = "{box.id}"\n"path.path" = "file"\n"path.context" = "python"\nprocess = "{process}"'
        (tmp_path / "schemathesis.toml").write_text(f"[parameters]\n{known}")
        ours = "--include-path-regex=sandboxes"
        assert schemathesis(server, tmp_path, ours, "--exclude-method=DELETE") == 18
        assert schemathesis(server, tmp_path, "--include-method=DELETE") == 3
        assert box.ask("GET").status_code == 404


def test_a_file_of_credentials_that_jobs_could_reach_is_refused(tmp_path):
    shared, token = tmp_path / "shared", tmp_path / "token"
    shared.mkdir()
    token.write_text("decoy")
    (shared / "link").symlink_to(token)
    queue = ("worker", "--queue", "nats://127.0.0.1:1", "--queue-creds", token)
    for words in (
        ("serve", "--listen", 0, "--token-file", token, "--read", tmp_path),
        ("serve", "--listen", 0, "--token-file", shared / "link", "--write", shared),
        (*queue, "--workspace", tmp_path),
    ):
        assert "keep it outside the grants" in fails_to_start(*words)
    with Server("--token-file", token, "--write", shared) as server:
        assert server.post({"language": "sh", "code": ":"}).status_code == 401
