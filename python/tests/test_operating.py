"""The log, readiness, metrics, tokens and shares."""

import json
import os
import signal
import socket
import statistics
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from conftest import FUMEHOOD, PATIENCE, Server, eventually, fails_to_start, printed

TRUE = {"command": ["true"]}
TOKENS = """[flood]
token = "decoy-flood"

[polite]
token = "decoy-polite"
limits = { memory = "64m" }
"""


def bearer(name):
    return {"Authorization": f"Bearer decoy-{name}"}


@pytest.fixture
def tokens(tmp_path):
    (tmp_path / "tokens.toml").write_text("\ufeff" + TOKENS.replace("\n", "\r\n"))
    return tmp_path / "tokens.toml"


def records(process):
    return [json.loads(line) for line in process.said if line.startswith("{")]


def test_each_request_has_one_line_with_its_id_and_nothing_of_its_own(tokens):
    with Server("--tokens", tokens, "--cold") as server:
        request = {
            "language": "c",
            "code": "int main() {} // private",
            "cases": [{"expected": "private"}],
        }
        responses = [
            server.post(request, headers=bearer("polite")),
            server.post(
                {"language": "sh", "code": "echo private"},
                "/v1/run/stream",
                headers=bearer("flood"),
            ),
            server.post({"private": 1}, headers=bearer("flood")),
            server.post(TRUE, "/private?private", headers=bearer("private")),
        ]
        with pytest.raises(httpx.ReadTimeout):
            server.post({"command": ["sleep", "99"]}, headers=bearer("flood"), timeout=0.5)
        eventually(lambda: len(records(server)) == 5)
    lines = {line["request_id"]: line for line in records(server)}
    graded, streamed, *refused = [lines.pop(it.headers["X-Request-Id"]) for it in responses]
    assert [it["status"] for it in (graded, streamed, *refused, *lines.values())] == [
        200,
        200,
        400,
        401,
        499,
    ]
    assert [graded[key] for key in ("client", "route", "verdict")] == [
        "polite",
        "/v1/run",
        "wrong_answer",
    ]
    assert streamed["outcome"] == "success"
    reply = responses[0].json()
    holders = [it["receipt"] for it in (reply, reply["compile"], *reply["cases"])]
    assert {it["request_id"] for it in holders} == {graded["request_id"]}
    assert "private" not in "".join(server.said) and "decoy" not in "".join(server.said)


def test_a_request_that_is_not_http_is_logged_too():
    with Server("--cold") as server:
        for sent in b"private\r\n\r\n", b"GET / HTTP/1.1\r\nA: " + b"private" * (200 << 10):
            with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port)) as client:
                client.sendall(sent)
                client.recv(12)
        eventually(lambda: len(records(server)) == 2)
    assert sorted(it["status"] for it in records(server)) == [400, 431]
    assert "private" not in "".join(server.said)


def test_a_log_that_nobody_reads_holds_up_no_request():
    words = [FUMEHOOD, "serve", "--listen=0", "--cold"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stderr.readline().split()[-1]
            ran = subprocess.run(
                ["curl", "-qs", f"{url}/healthz?[1-10000]"],
                capture_output=True,
                timeout=PATIENCE,
                check=True,
            )
            assert ran.stdout == b"ok\n" * 10_000
            assert "lost_log_lines_total 0" not in (text := httpx.get(f"{url}/metrics").text)
            assert "lost_log_lines_total" in text
            server.terminate()
            assert server.wait(PATIENCE) == 0
        finally:
            server.kill()


def test_it_is_ready_only_when_a_job_could_run(tmp_path):
    def status():
        return httpx.get(f"{server.url}/readyz").status_code

    (granted := tmp_path / "granted").touch()
    env = {**os.environ, "FUMEHOOD_TOKEN": "decoy-only"}
    with Server("--cold", "--backlog", 1, "--read", granted, env=env) as server:
        server.http.headers.update(bearer("only"))
        assert status() == 200
        with server.http.stream(
            "POST", "/v1/run/stream", json={"command": ["sh", "-c", "echo; sleep 99"]}
        ):
            assert status() == 503
        eventually(lambda: status() == 200)
        granted.unlink()
        eventually(lambda: status() == 503)
        assert server.http.get("/healthz").status_code == 200
        assert server.post({**TRUE, "cases": [{}]}).status_code == 503
        granted.touch()
        eventually(lambda: status() == 200)


def test_metrics_show_the_queue_and_the_verdicts():
    with Server("--jobs", 1) as server, ThreadPoolExecutor() as clients:
        server.run("print(1)", cases=[{"expected": "1"}, {"expected": "2"}, {"expected": "3"}])
        assert server.metric('verdicts_total{verdict="wrong_answer",warm="true"}') == 2
        first = clients.submit(server.run, command=["sleep", "98"])
        (sleeper,) = eventually(lambda: server.running("sleep\x0098"))
        others = [clients.submit(server.run, **TRUE) for _ in range(2)]
        eventually(lambda: (server.metric("queue_depth"), server.metric("running")) == (2, 1))
        before = server.metric("wait_seconds_sum")
        os.kill(sleeper, signal.SIGKILL)
        first.result(), [printed(it.result()) for it in others]
        assert server.metric("queue_depth") == 0 and server.metric("wait_seconds_sum") > before


def test_a_token_has_its_own_ceiling(tokens):
    hold = {"language": "python", "code": "held = b'x' * (99 << 20); import time; time.sleep(0.2)"}
    with Server("--tokens", tokens) as server:
        printed(server.post(hold, headers=bearer("flood")).json())
        server.http.headers.update(bearer("polite"))
        assert server.run(**hold)["receipt"]["outcome"]["limit"] == "memory"
        assert "memory = 64MiB" in server.refusal(**TRUE, limits={"memory": "65m"})
        assert "memory limit" in server.refusal(**TRUE, cases=[{}], checker=hold)
        assert (
            server.post({**hold, "memory_limit_MB": 999}, "/run_code").json()["status"] == "Failed"
        )


def test_sighup_reloads_the_tokens_and_drops_no_request(tokens):
    def reload(text, says):
        before = len(server.said)
        tokens.write_text(text)
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: says in "".join(server.said[before:]))
        return [server.post(TRUE, headers=bearer(it)).status_code for it in ("flood", "new")]

    with Server("--tokens", tokens, "--cold") as server, ThreadPoolExecutor() as clients:
        held = clients.submit(
            server.post, {"language": "sh", "code": "sleep 97; echo done"}, headers=bearer("flood")
        )
        (sleeper,) = eventually(lambda: server.running("sleep\x0097"))
        assert reload("", "stay as they were") == [200, 401]
        assert reload(TOKENS.replace("decoy-flood", "decoy-new"), "read again") == [401, 200]
        os.kill(sleeper, signal.SIGKILL)
        assert printed(held.result().json()) == "done"


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ('a = "decoy"', "line 1: a client is a [NAME]"),
        ("[a]\ntoken = decoy", "line 2"),
        ('[a]\ntoken = "decoy"\n[b]\ntoken = "decoy"', "line 3: a has the same token"),
        ('[a]\ntoken = "decoy"\n[b]\ntoken = "b"\nfirst_token = "decoy"', "a has the same token"),
        ('[a]\ntoken = "decoy"\nfirst_token = ["decoy"]', "one word"),
        ('[a]\ntoken = "decoy"\nshare = 0', "from 1 to 1000"),
        ('[a]\ntoken = "decoy"\nmemory = "1g"', "unknown field `memory`"),
        ('[a]\ntoken = "decoy"\nlimits.memory = 256', "give a unit"),
        ('[a]\ntoken = "decoy decoy"', "one word"),
    ],
)
def test_a_bad_tokens_file_is_explained_without_its_tokens(tokens, text, why):
    tokens.write_text(text)
    said = fails_to_start("serve", "--listen", 0, "--tokens", tokens)
    assert why in said and "decoy" not in said


def jobs_ahead_of_a_polite_client(server, flood):
    """For each of its jobs, how many of the flood's were answered while it waited and ran."""
    is_over, answered, counts = threading.Event(), [], []

    def keep_flooding():
        while not is_over.is_set():
            status = server.post(flood, headers=bearer("flood")).status_code
            answered.append(status)
            is_over.wait(0.3 * (status != 200))

    with ThreadPoolExecutor(24) as clients:
        [clients.submit(keep_flooding) for _ in range(24)]
        try:
            eventually(lambda: 429 in answered)
            for _ in range(7):
                before = answered.count(200)
                printed(server.post({"command": ["sleep", "0.1"]}, headers=bearer("polite")).json())
                counts.append(answered.count(200) - before)
        finally:
            is_over.set()
    waits = [
        it["wait_ms"] for it in records(server) if it.get("client") == "polite" and "wait_ms" in it
    ]
    print("the median wait, in ms:", statistics.median(waits))
    return sorted(counts)


def test_a_flood_takes_neither_anothers_turn_nor_its_place(tokens):
    with Server("--tokens", tokens, "--cold", "--jobs", 1, "--backlog", 16) as server:
        assert jobs_ahead_of_a_polite_client(server, {"command": ["sleep", "0.1"]})[3] <= 2


def test_a_long_list_of_cases_gives_way_to_another_client(tokens):
    with Server("--tokens", tokens, "--cold", "--jobs", 2) as server:
        with pytest.raises(httpx.ReadTimeout), ThreadPoolExecutor() as clients:
            request = {"command": ["sleep", "0.25"], "cases": [{}] * 1000}
            both = [
                clients.submit(server.post, request, headers=bearer("flood"), timeout=4)
                for _ in range(2)
            ]
            eventually(lambda: len(server.running("sleep\x000.25")) == 2)
            printed(server.post(TRUE, headers=bearer("polite"), timeout=None).json())
            assert not any(it.done() for it in both)
            both[0].result()
        server.http.headers.update(bearer("polite"))
        eventually(lambda: server.metric("running") == 0)
