"""Each queue, buffer and wait of the HTTP server, at ten times its bound and under a cap on memory."""

import contextlib
import json
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from conftest import IS_SOAK, PATIENCE, Server, capped, eventually, is_alive, printed

import fumehood

HEAD = b"POST /v1/run HTTP/1.1\r\nHost: localhost\r\n"


def connect(server, sent):
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.settimeout(PATIENCE)
    client.connect(("127.0.0.1", httpx.URL(server.url).port))
    client.sendall(sent)
    return client


def stream(request):
    body = json.dumps(request).encode()
    return HEAD.replace(b"run", b"run/stream") + b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


def is_closed(client):
    with contextlib.suppress(ConnectionError):
        return client.recv(1) == b""
    return True


def test_streams_that_are_never_read_keep_their_places():
    request = stream({"language": "sh", "code": "yes aaaaaaaaaaaaaaa | head -c 8M"})
    with (
        Server("--cold", "--backlog", 4, program=capped(400)) as server,
        contextlib.ExitStack() as clients,
    ):
        statuses = []
        for _ in range(40):
            statuses.append(clients.enter_context(connect(server, request)).recv(12)[-3:])
            eventually(lambda: server.metric("running") == 0)
        assert statuses == [b"200"] * 4 + [b"429"] * 36
        assert server.metric("backlog") == 4 and server.metric("held_bytes") > 32 << 20
        clients.close()
        eventually(lambda: server.metric("backlog") + server.metric("held_bytes") == 0)


def test_bodies_together_have_a_bound():
    nearly_all = HEAD + b"Content-Length: %d\r\n\r\n" % (32 << 20) + b" " * (31 << 20)
    with Server("--cold", program=capped(2500)) as server, contextlib.ExitStack() as clients:
        *_, last = [
            clients.enter_context(connect(server, nearly_all))
            for _ in range(330 if IS_SOAK else 66)
        ]
        assert last.recv(12) == b"HTTP/1.1 429"
        assert 900 << 20 < server.metric("held_bytes") <= 1 << 30
        clients.close()
        eventually(lambda: server.metric("held_bytes") == 0)


def test_half_sent_headers_keep_nobody_out_and_are_given_up():
    # It then keeps 64 connections.
    few = capped(300, "--nofile=128")
    with Server("--cold", "--jobs", 1, program=few) as server, contextlib.ExitStack() as clients:
        slow = [clients.enter_context(connect(server, HEAD)) for _ in range(640)]
        assert server.http.get("/healthz").status_code == 200
        printed(server.run(command=["true"]))
        with pytest.raises(ConnectionError):
            for _ in range(200):
                slow[-1].sendall(b"A: b\r\n")
                time.sleep(0.5)
        assert all(map(is_closed, slow))
        with connect(server, HEAD + b"A: " + b"b" * (1280 << 10)) as long:
            assert long.recv(12) == b"HTTP/1.1 431"


def test_no_client_holds_off_a_stop():
    with Server("--cold") as server, contextlib.ExitStack() as clients:
        unread = stream({"language": "sh", "code": "yes aaaaaaaaaaaaaaa | head -c 12M"})
        half_a_body = HEAD + b"Content-Length: 9\r\n\r\n{"
        *_, late = [
            clients.enter_context(connect(server, it)) for it in (b"", HEAD, unread, half_a_body)
        ]
        eventually(lambda: server.metric("backlog") == 2)
        server.process.send_signal(signal.SIGTERM)
        # Their usual deadline is two minutes.
        assert server.process.wait(100) == 0 and late.recv(12) == b"HTTP/1.1 408"


def test_a_job_holds_off_a_stop_only_for_the_drain_timeout():
    options = "--cold", "--jobs", 2, "--drain-timeout", "1s"
    with Server(*options) as server, ThreadPoolExecutor() as clients:
        reply = clients.submit(server.post, {"command": ["sleep", "203"]})
        fused = {"language": "bash", "code": "sleep 204", "run_timeout": 99}
        retried = clients.submit(server.post, fused, "/run_code")
        (sleeper,) = eventually(lambda: server.running("sleep\x00203"))
        eventually(lambda: server.running("sleep\x00204"))
        assert server.stop() == 0 and not is_alive(sleeper)
        assert reply.result().status_code == 503 and "in part" in reply.result().text
        assert retried.result().status_code == 504


def test_a_refused_request_gets_its_status_while_it_is_still_sending(tmp_path):
    (tmp_path / "token").write_text("decoy")
    with Server("--cold", "--token-file", tmp_path / "token", program=capped(300)) as server:
        with pytest.raises(fumehood.Error, match="at most 32MiB"):
            fumehood.Client(server.url, token="decoy").run("", stdin="x" * (40 << 20))
        for header, status in ((b"", b"401"), (b"Authorization: Bearer decoy\r\n", b"413")):
            with connect(
                server, HEAD + header + b"Content-Length: %d\r\n\r\n" % (320 << 20)
            ) as client:
                for _ in range(320):
                    client.sendall(b" " * (1 << 20))
                assert client.recv(12)[-3:] == status


def test_the_output_of_many_cases_has_a_bound():
    with Server("--cold", "--jobs", 2, program=capped(600)) as server:
        reply = server.run("yes aaaaaaaaaaaaaaa | head -c 8M", "sh", cases=[{}] * 40)
        assert 15 << 20 < sum(len(case["stdout"]) for case in reply["cases"]) <= 16 << 20


@pytest.fixture(scope="module", autouse=True)
def stalled():
    """Three clients that stall while the other tests run. Each gives what came, and after how long."""

    def timed(wait):
        started = time.monotonic()
        return wait(), time.monotonic() - started

    def without_a_body():
        with connect(server, HEAD + b"Content-Length: 2\r\n\r\n{") as client:
            client.settimeout(2 * PATIENCE)
            return client.recv(12)[-3:]

    def idle():
        with connect(server, b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n") as client:
            client.settimeout(2 * PATIENCE)
            return client.makefile("rb").read()[-3:]

    def not_reading():
        with connect(server, stream({"language": "sh", "code": "yes aaaaaaa | head -c 12M"})):
            eventually(lambda: server.metric("held_bytes") > 1 << 20)
            deadline = time.monotonic() + 2 * PATIENCE
            while server.metric("held_bytes") > 1 << 20 and time.monotonic() < deadline:
                time.sleep(1)
            return server.metric("held_bytes") <= 1 << 20

    with ThreadPoolExecutor(3) as clients, Server("--cold") as server:
        yield [clients.submit(timed, it) for it in (without_a_body, idle, not_reading)]


def test_a_client_that_stalls_is_given_two_minutes(stalled):
    answers, waits = zip(*(it.result() for it in stalled), strict=True)
    assert answers == (b"408", b"ok\n", True) and min(waits) > 110
