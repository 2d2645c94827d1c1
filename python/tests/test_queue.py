"""Front ends, workers and NATS, each a real process on loopback."""

import asyncio
import base64
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import nats_operator
import pytest
from conftest import (
    FUMEHOOD,
    PATIENCE,
    Process,
    Server,
    cannot_run,
    descendants,
    eventually,
    fails_to_start,
    free_port,
    printed,
    proc,
)
from test_drop_ins import by_piston, by_run, by_stream
from test_operating import TOKENS, bearer, jobs_ahead_of_a_polite_client

import fumehood

JOBS = "FUMEHOOD_V1_JOBS"


class Cluster(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.port, self.monitor = folder, free_port(), free_port()
        self.url = f"nats://127.0.0.1:{self.port}"

    def nats(self, settings=""):
        if not shutil.which("nats-server"):
            cannot_run("there is no nats-server")
        (self.folder / "nats.conf").write_text(settings)
        words = [
            "nats-server",
            "-c",
            "nats.conf",
            "-js",
            "-sd",
            ".",
            "-a",
            "127.0.0.1",
            "-p",
            self.port,
            "-m",
            self.monitor,
        ]
        return self.enter_context(Process(words, "Server is ready", cwd=self.folder))

    def front(self, *options):
        return self.enter_context(Server("--queue", self.url, *options))

    def worker(self, *options):
        return self.enter_context(
            Process([FUMEHOOD, "worker", "--queue", self.url, *options], "taking jobs")
        )

    def ask(self, subject, request, header="From: test"):
        """One request, in the protocol of NATS itself."""
        head, body = f"NATS/1.0\r\n{header}\r\n\r\n", json.dumps(request)
        publish = f"HPUB {subject} reply {len(head)} {len(head + body)}\r\n{head}{body}\r\n"
        with socket.create_connection(("127.0.0.1", self.port), PATIENCE) as client:
            client.sendall(f'CONNECT {{"headers": true}}\r\nSUB reply 1\r\n{publish}'.encode())
            return json.loads(next(line for line in client.makefile() if line.startswith("{")))

    def stored(self):
        return httpx.get(f"http://127.0.0.1:{self.monitor}/jsz").json()


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as made:
        yield made


def test_human_eval_through_the_queue_and_two_fronts(cluster, human_eval):
    cluster.nats(), cluster.worker(), cluster.worker()
    fronts, (programs, expected) = [cluster.front(), cluster.front()], human_eval
    with ThreadPoolExecutor(8) as clients:
        assert list(clients.map(by_run, fronts * len(programs), programs)) == expected
    assert by_piston(fronts[0], programs[0]) and by_stream(fronts[0], programs[0])
    assert "python" in [it["language"] for it in fronts[0].http.get("/v1/languages").json()]
    eventually(lambda: cluster.stored()["messages"] == 0)


def test_a_worker_applies_its_own_ceiling_and_a_front_takes_no_policy(cluster):
    cluster.nats(), cluster.worker("--memory", "48m")
    front = cluster.front()
    assert "memory = 48MiB" in front.refusal(command=["true"], limits={"memory": "64m"})
    hold = "held = b'x' * ({} << 20); import time; time.sleep(0.2)".format
    printed(front.run(hold(8)))
    assert front.run(hold(64))["receipt"]["outcome"]["limit"] == "memory"
    assert "to each worker" in fails_to_start(
        "serve", "--listen", 0, "--queue", cluster.url, "--policy", "strict"
    )


def test_jobs_and_answers_may_be_larger_than_a_message(cluster):
    cluster.nats("max_payload: 64KB"), cluster.worker()
    data = {"base64": base64.b64encode(os.urandom(3 << 20)).decode()}
    reply = cluster.front().run("cp a b; seq 200000", "sh", files={"a": data}, fetch=["b"])
    assert reply["files"] == {"b": data} and printed(reply).endswith("\n200000")
    eventually(lambda: cluster.stored()["bytes"] < 10_000)


def test_a_killed_worker_and_a_restarted_nats_lose_no_job_and_answer_each_once(cluster):
    nats, doomed, _ = cluster.nats(), cluster.worker(), cluster.worker("--jobs", 3)
    front = cluster.front()
    with ThreadPoolExecutor(64) as clients:
        replies = [clients.submit(front.run, f"print({number})") for number in range(1000)]
        for mishap, after in ((doomed.process.kill, 200), (nats.process.kill, 450)):
            replies[after].result()
            mishap()
        nats.process.wait()
        eventually(lambda: front.http.get("/healthz").status_code == 503)
        nats = cluster.nats()
        replies[750].result()
        assert not all(reply.done() for reply in replies)
        nats.stop(), cluster.nats()
        assert [int(printed(reply.result())) for reply in replies] == list(range(1000))
    assert front.metric("jobs_total") == 1000


def test_a_long_job_runs_once_a_stopping_worker_finishes_it_and_a_withdrawn_one_never_runs(
    cluster, tmp_path
):
    cluster.nats()
    front, log = cluster.front(), tmp_path / "log"
    log.touch()
    with pytest.raises(httpx.ReadTimeout):
        front.post({"language": "sh", "code": f"echo withdrawn >>{log}"}, timeout=1)
    eventually(lambda: cluster.stored()["messages"] == 0)
    first = cluster.worker("--write", log)
    with ThreadPoolExecutor() as clients:
        # It outlasts a lease, which its worker must therefore renew.
        reply = clients.submit(front.run, f"echo ran >>{log}; sleep 12", "sh")
        eventually(log.read_text)
        cluster.worker("--write", log)
        assert first.stop() == 0 and printed(reply.result()) == ""
    assert log.read_text() == "ran\n"


def test_a_front_that_is_made_to_stop_withdraws_its_jobs(cluster):
    cluster.nats()
    front = cluster.front("--drain-timeout", "1s")
    with ThreadPoolExecutor(6) as clients:
        routes = ["/v1/run", "/v1/run/stream"] * 3
        replies = [clients.submit(front.post, {"command": ["true"]}, it) for it in routes]
        eventually(lambda: cluster.stored()["messages"] == len(routes))
        assert front.stop() == 0 and replies[0].result().status_code == 503
    assert cluster.stored()["messages"] == 0


def test_a_job_that_nats_loses_is_sent_again_and_a_stale_withdrawal_takes_no_other(cluster):
    nats, front = cluster.nats(), cluster.front()
    with (
        ThreadPoolExecutor() as clients,
        socket.create_connection(("127.0.0.1", httpx.URL(front.url).port)) as leaver,
    ):
        leaver.sendall(
            b'POST /v1/run HTTP/1.1\r\nHost: localhost\r\nContent-Length: 20\r\n\r\n{"command":["true"]}'
        )
        eventually(lambda: cluster.stored()["messages"] == 1)
        lost = clients.submit(front.run, "echo lost", "sh")
        eventually(lambda: cluster.stored()["messages"] == 2)
        nats.stop(), shutil.rmtree(cluster.folder / "jetstream"), cluster.nats()
        later = clients.submit(front.run, "echo later", "sh")
        eventually(lambda: cluster.stored()["messages"])
        leaver.close()
        eventually(lambda: front.metric("backlog") == 2)
        cluster.worker("--cold")
        assert [printed(it.result()) for it in (lost, later)] == ["lost", "later"]


def test_a_client_that_leaves_ends_its_running_job(cluster):
    cluster.nats()
    worker = cluster.worker("--cold")

    def is_running():
        return any("sleep\x00202" in proc(pid, "cmdline") for pid in descendants(worker.pid))

    async def leave(url):
        task = asyncio.create_task(fumehood.Client(url).run_async(command=["sleep", "202"]))
        await asyncio.to_thread(eventually, is_running)
        task.cancel()

    asyncio.run(leave(cluster.front().url))
    eventually(lambda: not is_running())


def refused(cluster, *options):
    said = fails_to_start("worker", "--cold", "--queue", cluster.url, *options)
    assert "cannot reach the queue" in said
    return said


@pytest.mark.parametrize(
    ("settings", "secret"), [('user: me, password: "p@ss"', "me:p%40ss"), ("token: decoy", "decoy")]
)
def test_a_password_or_token_in_the_url(cluster, settings, secret):
    cluster.nats(f"authorization {{ {settings} }}")
    cluster.url = f"nats://{secret}wrong@127.0.0.1:{cluster.port}"
    assert "wrong" not in refused(cluster)
    cluster.url = cluster.url.replace("wrong", "")
    cluster.worker("--cold")
    assert printed(cluster.front().run("echo in", "sh")) == "in"


def test_a_credentials_file(cluster, tmp_path):
    settings, credentials = nats_operator.make()
    cluster.nats(settings)
    refused(cluster)
    (tmp_path / "user.creds").write_text(credentials.replace("\n", "\r\n"))
    options = "--queue-creds", tmp_path / "user.creds"
    cluster.worker("--cold", *options)
    assert printed(cluster.front(*options).run("echo in", "sh")) == "in"


def test_tls_checks_both_sides(cluster, tmp_path):
    def certify(name, *options):
        key = [
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
            "-keyout",
            f"{name}.key",
        ]
        words = [
            "openssl",
            "req",
            "-x509",
            *key,
            "-out",
            f"{name}.pem",
            "-subj",
            f"/CN={name}",
            *options,
        ]
        subprocess.run(words, cwd=tmp_path, check=True, capture_output=True)

    certify("ca"), certify("other")
    leaf = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:false"]
    certify("leaf", "-CA", "ca.pem", "-CAkey", "ca.key", *leaf)
    trust, own = (
        ["--queue-ca", tmp_path / "ca.pem"],
        ["--queue-cert", tmp_path / "leaf.pem", "--queue-key", tmp_path / "leaf.key"],
    )
    with cluster.nats():
        refused(cluster, *trust)
    cluster.nats("tls { cert_file: leaf.pem, key_file: leaf.key, ca_file: ca.pem, verify: true }")
    refused(cluster, *trust), refused(cluster, "--queue-ca", tmp_path / "other.pem", *own)
    cluster.worker("--cold", *trust, *own)
    assert printed(cluster.front(*trust, *own).run("echo in", "sh")) == "in"


def test_a_server_that_starts_before_nats_waits_for_it_and_is_ready_only_with_a_worker(cluster):
    def readiness():
        return front.http.get("/readyz").status_code

    front = cluster.front()
    words = [FUMEHOOD, "worker", "--cold", "--queue", cluster.url]
    worker = cluster.enter_context(Process(words, "waiting for it"))
    with ThreadPoolExecutor() as clients:
        early = clients.submit(front.run, "echo early", "sh")
        assert readiness() == 503
        nats = cluster.nats()
        assert printed(early.result()) == "early"
    eventually(lambda: readiness() == 200)
    worker.process.send_signal(signal.SIGHUP)
    for frozen in (worker, nats):
        frozen.process.send_signal(signal.SIGSTOP)
        try:
            eventually(lambda: readiness() == 503)
        finally:
            frozen.process.send_signal(signal.SIGCONT)
        eventually(lambda: readiness() == 200)
    assert worker.stop() == 0
    eventually(lambda: readiness() == 503)


def test_a_job_that_the_stream_refuses_is_stored_once_and_then_not_at_all(cluster):
    cluster.nats()
    full = {
        "name": JOBS,
        "subjects": ["fumehood.v1.jobs.*"],
        "retention": "workqueue",
        "max_msg_size": 1,
    }
    assert "error" not in cluster.ask(f"$JS.API.STREAM.CREATE.{JOBS}", full)
    front = cluster.front()
    with ThreadPoolExecutor() as clients:
        # That is time for twenty tries.
        job = clients.submit(front.post, {"command": ["true"], "stdin": "x" * 2_000_000}, timeout=4)
        sizes = [cluster.stored()["bytes"]]
        while not job.done():
            sizes.append(cluster.stored()["bytes"])
    assert 2_000_000 < max(sizes) < 2_100_000
    eventually(lambda: cluster.stored()["bytes"] == 0)


def test_a_job_that_version_0_1_0_queued_still_runs(cluster):
    cluster.nats(), cluster.front().stop()
    job = json.loads((Path(__file__).parent / "released_job.json").read_text())
    assert cluster.ask("fumehood.v1.jobs.old", job, "Nats-Msg-Id: one")["seq"] == 1
    cluster.worker()
    get = "$JS.API.STREAM.MSG.GET.FUMEHOOD_V1_ANSWERS", {"last_by_subj": "fumehood.v1.answers.old"}
    answer = json.loads(
        base64.b64decode(eventually(lambda: cluster.ask(*get).get("message"))["data"])
    )
    assert answer["Done"]["stages"]["Ran"]["run"]["output"] == [{"is_error": False, "text": "42\n"}]


def test_tokens_keep_their_ceilings_and_shares_through_the_queue(cluster, tmp_path):
    (tmp_path / "tokens.toml").write_text(TOKENS)
    cluster.nats(), cluster.worker("--cold", "--jobs", 1)
    front = cluster.front("--tokens", tmp_path / "tokens.toml", "--backlog", 16)
    refused = front.post(
        {"command": ["true"], "limits": {"memory": "65m"}}, headers=bearer("polite")
    )
    assert "memory = 64MiB" in refused.text
    assert jobs_ahead_of_a_polite_client(front, {"command": ["sleep", "0.1"]})[3] <= 2
