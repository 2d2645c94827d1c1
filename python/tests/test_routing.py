"""Sandboxes that last, through front ends, NATS and workers on loopback."""

import contextlib
import os
import random
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import FUMEHOOD, PATIENCE, Process, descendants, eventually, new_store, proc
from served import Served, expect, lines_of, refused
from test_bounds import HEAD, connect
from test_operating import TOKENS, bearer
from test_queue import Cluster


class Workers(Cluster):
    def sandbox_worker(self, *options, store=None, url=None):
        store = store or self.enter_context(new_store())
        words = [FUMEHOOD, "worker", "--cold", "--queue", url or self.url, *options]
        worker = Process(words, "taking jobs", env=os.environ | {"XDG_STATE_HOME": store})
        worker.store = store
        return self.enter_context(worker)


@pytest.fixture
def cluster(tmp_path):
    with Workers(tmp_path) as made:
        yield made


def runs(worker, word):
    return any(word in proc(pid, "cmdline") for pid in descendants(worker.pid))


def test_any_front_reaches_any_sandbox_and_each_goes_where_there_is_room(cluster):
    cluster.nats("max_payload: 64KB")
    workers = [cluster.sandbox_worker("--max-sandboxes", most) for most in (1, 2, 2)]
    (cluster.folder / "tokens.toml").write_text(TOKENS.replace("[polite]", "[polite]\nshare = 9"))
    one, other = (cluster.front("--tokens", cluster.folder / "tokens.toml") for _ in "12")
    boxes = [Served(front, headers=bearer("polite")) for front in (one, other) * 2 + (one,)]
    assert len({it.id[:8] for it in boxes}) == 3
    refused(one.post({}, "/v1/sandboxes", headers=bearer("polite")), 429, "full")
    for number, box in enumerate(boxes):
        box.at(one).value(f"x = {number}")
    assert [box.at(other).value("x") for box in boxes] == list("01234")
    listed = other.http.get("/v1/sandboxes", headers=bearer("polite")).json()
    assert [it["id"] for it in listed] == [it.id for it in boxes]
    assert {it["limits"]["memory"] for it in listed} == {"64MiB"}
    assert other.http.get("/v1/sandboxes", headers=bearer("flood")).json() == []
    refused(Served(other, boxes[0].id, bearer("flood")).ask("GET"), 404, "no_such_sandbox")

    box, *rest = (it for it in boxes if [b.id[:8] for b in boxes].count(it.id[:8]) == 2)
    for it in rest:
        expect(it.delete(), 204)
    data = random.Random(1).randbytes(3 << 20)
    box.write("large", data)
    assert box.at(other).fork().at(one).read("large") == data
    refused(box.file("PUT", "/usr/planted", content=data), 403, "permission_denied")
    assert box.run("wc -c", stdin="x" * 200_000)["stdout"] == "200000\n"
    with box.stream("/run/stream", command=["sh", "-c", "echo a; exec sleep 62.1"]) as response:
        events = lines_of(response)
        assert next(events) == {"type": "stdout", "text": "a\n"}
        eventually(lambda: any(runs(it, "62.1") for it in workers))
    eventually(lambda: not any(runs(it, "62.1") for it in workers))
    said = "".join(line for it in (one, other, *workers) for line in it.said)
    assert "/v1/sandboxes/{id}/cell" in said and not any(it.id[8:] in said for it in boxes)


def test_no_token_takes_all_of_a_workers_room(cluster):
    cluster.nats(), cluster.sandbox_worker("--max-sandboxes", 4)
    (cluster.folder / "tokens.toml").write_text(TOKENS)
    front = cluster.front("--tokens", cluster.folder / "tokens.toml")
    made = [
        front.post({}, "/v1/sandboxes", headers=bearer(it)) for it in ["flood"] * 4 + ["polite"]
    ]
    assert [it.status_code for it in made] == [201, 201, 201, 429, 201]


def test_a_killed_workers_sandboxes_are_lost_until_it_is_back_and_nothing_runs_again(cluster):
    cluster.nats()
    doomed, front = cluster.sandbox_worker(), cluster.front()
    box = Served(front)
    cluster.sandbox_worker()
    line = "echo once >> ran; echo began; sleep 62.2"
    with (
        ThreadPoolExecutor() as clients,
        box.stream("/run/stream", command=["sh", "-c", line]) as response,
    ):
        events = lines_of(response)
        next(events)
        whole = clients.submit(box.post, "/run", command=["sh", "-c", line])
        eventually(lambda: box.read("ran") == b"once\n" * 2)
        doomed.process.kill()
        doomed.process.wait()
        # Its successor has the sandbox before the front end has noticed.
        successor = cluster.sandbox_worker(store=doomed.store)
        (last,) = events
        assert (last["type"], last["code"]) == ("error", "sandbox_lost")
        refused(whole.result(), 410, "sandbox_lost")
    assert box.shell("cat ran") == "once\nonce"
    successor.stop()
    refused(box.ask("GET"), 410, "sandbox_lost")
    assert [it["id"] for it in front.http.get("/v1/sandboxes").json()] == []
    assert Served(front).value("1") == "1"


class Flaky(contextlib.ExitStack):
    """A way to NATS that drops its connections, with whatever is on its way."""

    def __init__(self, port):
        super().__init__()
        self.listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.url = f"nats://127.0.0.1:{self.listener.getsockname()[1]}"
        self.chance, self.random, self.drops = 0, random.Random(3), 0
        threading.Thread(target=self.accept, args=[port], daemon=True).start()

    def accept(self, port):
        with contextlib.suppress(OSError):
            while True:
                ends = self.listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for pair in ends, ends[::-1]:
                    threading.Thread(target=self.copy, args=pair, daemon=True).start()

    def copy(self, source, sink):
        with source, contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                is_a_step = any(it in data for it in (b'"Piece"', b'"Open"', b'"Write"'))
                if is_a_step and self.random.random() < self.chance:
                    self.drops += 1
                    break
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)


def test_lost_messages_neither_repeat_a_command_nor_spoil_its_streams(cluster):
    cluster.nats("max_payload: 64KB")
    flaky = cluster.enter_context(Flaky(cluster.port))
    cluster.sandbox_worker(url=flaky.url)
    box, data = Served(cluster.front()), random.Random(4).randbytes(100_000)

    def use(number):
        assert box.shell(f"echo {number} | tee -a ran") == str(number)
        box.write(f"{number}", data)
        assert box.read(f"{number}") == data

    flaky.chance, count = 0.03, 0
    with ThreadPoolExecutor(8) as clients:
        while flaky.drops < 3:
            list(clients.map(use, range(count, count := count + 8)))
    assert sorted(map(int, box.read("ran").split())) == list(range(count))


def test_a_front_that_cannot_reach_the_queue_calls_no_sandbox_lost(cluster):
    nats, _, front = cluster.nats(), cluster.sandbox_worker(), cluster.front()
    box = Served(front)
    box.value("kept = 1")
    nats.process.send_signal(signal.SIGSTOP)
    try:
        refused(box.ask("GET"), 503, "unavailable")
    finally:
        nats.process.send_signal(signal.SIGCONT)
    assert box.value("kept") == "1"


def test_a_front_counts_a_relayed_line_until_its_client_has_read_it(cluster):
    cluster.nats(), cluster.sandbox_worker()
    front = cluster.front()
    box = Served(front)
    # JSON spells each of these in six bytes.
    box.write("large", b"\1" * (4 << 20))
    with box.stream("/run/stream", command=["true"], fetch=["large"]):
        eventually(lambda: front.metric("held_bytes") > 23 << 20)
    eventually(lambda: front.metric("held_bytes") == 0)


def test_the_lists_that_a_front_gathers_are_counted(cluster):
    cluster.nats()
    cluster.sandbox_worker()
    front = cluster.front()
    request = {"templateID": "base", "metadata": {"note": "n" * 60_000}}
    for _ in range(10):
        expect(front.post(request, "/v2/sandboxes"), 201)

    def first_page():
        """It is small, but the front end has the whole list before it can choose."""
        return front.http.get("/v2/sandboxes?limit=1")

    assert len(expect(first_page()).json()) == 1
    sent = (32 << 20) - 1024
    nearly_all = HEAD + b"Content-Length: %d\r\n\r\n" % (32 << 20) + b" " * sent
    with contextlib.ExitStack() as clients:
        for _ in range(32):
            clients.enter_context(connect(front, nearly_all))
        eventually(lambda: front.metric("held_bytes") == 32 * sent)
        expect(first_page(), 429)
        assert len(expect(front.http.get("/v1/sandboxes")).json()) == 10
    eventually(lambda: front.metric("held_bytes") == 0)
    expect(first_page())


def test_a_stream_that_follows_a_process_does_not_hold_off_a_fronts_stop(cluster):
    cluster.nats(), cluster.sandbox_worker()
    front, other = cluster.front(), cluster.front()
    box = Served(front)
    process = box.start("exec sleep 600")
    with box.stream(f"{process}/output", "GET") as response:
        events = lines_of(response)
        assert next(events)["type"] == "started"
        front.process.terminate()
        assert next(events)["message"] == "the service is stopping"
    assert front.process.wait(PATIENCE) == 0 and box.at(other).shell("echo 1") == "1"
