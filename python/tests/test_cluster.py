"""deploy/compose.yaml, on a current NATS, with one of its containers struck at a time."""

import contextlib
import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from conftest import (
    DEPLOY,
    FUMEHOOD,
    IS_SOAK,
    PATIENCE,
    PoolForEachThread,
    cannot_run,
    eventually,
    free_port,
    output_of,
    printed,
)
from served import Served, expect, lines_of, refused

SCRIPTS = DEPLOY.parent / "scripts"
NODES = ["nats1", "nats2", "nats3"]
REPORT = "import urllib.request as it; print(it.urlopen('http://127.0.0.1:8222/jsz?consumers=1').read().decode())"


class Deployment:
    def __init__(self):
        self.name, port = f"fumehood-cluster-{os.getpid()}", free_port()
        self.env = os.environ | {
            "WORKER_IMAGE": self.name,
            "NATS_IMAGE": self.name,
            "FUMEHOOD_BINARY": FUMEHOOD,
            "FUMEHOOD_TOKEN": "decoy",
            "FUMEHOOD_PORT": str(port),
        }
        headers = {"Authorization": "Bearer decoy"}
        self.http = httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=PATIENCE, transport=PoolForEachThread()
        )

    def compose(self, *words):
        program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
        return output_of(
            *program, "-p", self.name, "-f", DEPLOY / "compose.yaml", *words, env=self.env
        )

    def containers(self, service):
        labels = f"project={self.name}", f"service={service}"
        return output_of(
            "docker", "ps", "-aq", *(f"--filter=label=com.docker.compose.{it}" for it in labels)
        ).split()

    def readiness(self):
        try:
            return self.http.get("/readyz").status_code
        except httpx.TransportError:
            return None

    def streams(self, node):
        report = json.loads(
            output_of("docker", "exec", *self.containers(node), "python3", "-c", REPORT)
        )
        accounts = report.get("account_details", [])
        return {it["name"]: it for account in accounts for it in account.get("stream_detail", [])}

    def leader(self):
        """Of the jobs' stream, once every replica of every stream and consumer has caught up."""
        leaders = {}
        for node in NODES:
            for name, stream in self.streams(node).items():
                consumers = [
                    it for it in stream.get("consumer_detail", []) if it["name"] == "workers"
                ]
                for group in (stream, *consumers):
                    about = group.get("cluster", {})
                    if (
                        about.get("leader") == node
                        and [it.get("current") for it in about["replicas"]] == [True] * 2
                    ):
                        leaders[name if group is stream else "workers"] = node
        return len(leaders) == 4 and leaders["FUMEHOOD_V1_JOBS"]

    def shell(self, line, **request):
        response = self.http.post("/v1/run", json={"language": "sh", "code": line, **request})
        assert response.status_code == 200, response.text
        return printed(response.json())


@pytest.fixture(scope="module")
def deployment():
    if not shutil.which("docker") or not shutil.which("apt-get"):
        cannot_run("it needs Docker with Compose, and apt")
    it = Deployment()
    output_of(
        SCRIPTS / "import-test-image",
        it.name,
        "python3",
        "sleep",
        "wc",
        output_of(SCRIPTS / "current-nats"),
    )
    try:
        # They start before their cluster, and then meet a node that has no leader.
        it.compose("up", "-d", "front", "worker")
        eventually(lambda: it.readiness() == 503)
        it.compose("up", "-d", "--no-recreate", "nats1")
        eventually(lambda: "cannot make the queue's streams" in it.compose("logs", "worker"))
        assert it.readiness() == 503
        it.compose("up", "-d", "--no-recreate")
        eventually(lambda: it.readiness() == 200)
        servers = it.containers("front") + it.containers("worker")
        assert (
            output_of("docker", "inspect", "-f", "{{.RestartCount}}", *servers).split() == ["0"] * 3
        )
        yield it
    finally:
        it.compose("down", "--volumes", "--timeout", "0")
        output_of("docker", "rmi", it.name)


def test_the_deployment_grades_and_is_healthy(deployment):
    request = {
        "language": "python",
        "code": "print(input())",
        "cases": [{"stdin": "1", "expected": it} for it in "12"],
    }
    reply = deployment.http.post("/v1/run", json=request).json()
    assert [case["verdict"] for case in reply["cases"]] == ["accepted", "wrong_answer"]
    eventually(
        lambda: (
            deployment.compose("logs", "front", "worker").count(reply["receipt"]["request_id"]) == 2
        )
    )
    (front,) = deployment.containers("front")
    eventually(
        lambda: output_of("docker", "inspect", "-f", "{{.State.Health.Status}}", front) == "healthy"
    )


MISHAPS = [
    (blow, who)
    for who in ("leader", "follower", "worker")
    for blow in ("kill", "freeze", "cut off")
]


@pytest.mark.parametrize(("blow", "who"), MISHAPS if IS_SOAK else [("freeze", "leader")])
def test_no_job_is_lost_and_work_resumes(deployment, blow, who):
    # The job lasts until its worker has this file.
    release, workers = f"/usr/{blow}-{who}", deployment.containers("worker")

    def holder():
        assert not held.done(), held.result()
        return next((it for it in workers if release in output_of("docker", "top", it)), None)

    leader = eventually(deployment.leader)
    eventually(lambda: deployment.readiness() == 200)
    node = leader if who == "leader" else next(it for it in NODES if it != leader)
    with ThreadPoolExecutor() as clients:
        line = 'until [ -e "$1" ]; do sleep 0.3; done; wc -c'
        held = clients.submit(deployment.shell, line, args=[release], stdin="x" * 2_000_000)
        victim = eventually(holder)
        network = [f"{deployment.name}_queue"]
        if who != "worker":
            assert deployment.streams(node)["FUMEHOOD_V1_JOBS"]["state"]["messages"] == 1
            (victim,) = deployment.containers(node)
            # Its clients still reach it, which is the harder case.
            network = [f"--alias={node.replace('nats', 'route')}", f"{deployment.name}_routes"]
        strike, heal = {
            "kill": (["kill"], ["start"]),
            "freeze": (["pause"], ["unpause"]),
            "cut off": (["network", "disconnect", network[-1]], ["network", "connect", *network]),
        }[blow]
        struck = time.monotonic()
        output_of("docker", *strike, victim)
        try:
            assert not held.done()
            for worker in set(workers) - {victim}:
                output_of("docker", "exec", "-u", "0", worker, "sh", "-c", ': >"$0"', release)
            later = [clients.submit(deployment.shell, f"echo {number}") for number in range(4)]
            answered = [it.result() for it in later[:1]]
            resumed = time.monotonic() - struck
            answered += [it.result() for it in (*later[1:], held)]
            finished = time.monotonic() - struck
        finally:
            output_of("docker", *heal, victim)
    assert answered == ["0", "1", "2", "3", "2000000"]
    print(
        f"\n{blow} the {who}: the next job was answered after {resumed:.1f} s, and all after {finished:.1f} s"
    )


class Front:
    def __init__(self, container, url):
        self.container = container
        self.http = httpx.Client(
            base_url=url, headers={"Authorization": "Bearer decoy"}, timeout=PATIENCE, transport=PoolForEachThread()
        )

    def post(self, request, route, **options):
        return self.http.post(route, json=request, **options)

    def answers(self, box):
        with contextlib.suppress(httpx.TransportError):
            return box.at(self).ask("GET").is_success


@pytest.fixture(scope="module")
def fronts(deployment):
    """Two of them, with three workers."""
    port, name = free_port(), f"{deployment.name}-second"
    deployment.compose("up", "-d", "--no-recreate", "--scale", "worker=3")
    (first,) = deployment.containers("front")
    deployment.compose("run", "-d", "--name", name, "-p", f"127.0.0.1:{port}:8642", "front")
    try:
        eventually(
            lambda: all("taking jobs" in logs_of(it) for it in deployment.containers("worker"))
        )
        yield Front(first, deployment.http.base_url), Front(name, f"http://127.0.0.1:{port}")
    finally:
        output_of("docker", "rm", "-f", name)


def logs_of(container):
    return output_of("sh", "-c", 'docker logs "$0" 2>&1', container)


def place_on_each_worker(front, workers):
    """Each worker's container, with a sandbox of its own."""
    boxes = {}

    def is_each_taken():
        box = Served(front, idle_timeout="5m")
        name = box.shell("python3 -c 'import os; print(os.uname().nodename)'")
        boxes.setdefault(next(it for it in workers if name.startswith(it[:12])), box)
        return len(boxes) == len(workers)

    eventually(is_each_taken)
    return boxes


@pytest.mark.parametrize("blow", ["kill", "cut off"])
def test_sandboxes_outlast_a_front_and_a_lost_worker_is_told(deployment, fronts, blow):
    """One front end and one worker are struck at once, each with a command under way."""
    (struck_front, front), network = fronts, f"{deployment.name}_queue"
    boxes = place_on_each_worker(struck_front, deployment.containers("worker"))
    (struck_worker, lost), (bystander, kept), (_, idle) = boxes.items()
    idle.value("kept = 1")
    eventually(lambda: front.answers(idle))
    words = ["sh", "-c", "echo once >> ran; echo began; sleep 99"]
    victims = struck_front.container, struck_worker
    strike, heal = {
        "kill": (["kill"], ["start"]),
        "cut off": (["network", "disconnect", network], ["network", "connect", network]),
    }[blow]
    with (
        lost.at(front).stream("/run/stream", command=words) as of_worker,
        kept.stream("/run/stream", command=words) as of_front,
    ):
        of_worker, of_front = lines_of(of_worker), lines_of(of_front)
        assert next(of_worker) == next(of_front) == {"type": "stdout", "text": "began\n"}
        struck = time.monotonic()
        for victim in victims:
            output_of("docker", *strike, victim)
        try:
            assert [it["code"] for it in of_worker] == ["sandbox_lost"]
            print(
                f"\n{blow}: the sandbox was reported lost after {time.monotonic() - struck:.1f} s"
            )
            if blow == "cut off":
                assert [it["code"] for it in of_front] == ["unavailable"]
            refused(lost.at(front).ask("GET"), 410, "sandbox_lost")
            assert idle.at(front).value("kept") == "1"
            expect(Served(front).delete(), 204)
            eventually(lambda: "sleep 99" not in output_of("docker", "top", bystander))
        finally:
            for victim in victims:
                output_of("docker", *heal, victim)
    for box in lost, kept:
        eventually(lambda box=box: struck_front.answers(box))
        assert box.read("ran") == b"once\n"
