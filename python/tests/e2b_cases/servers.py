"""What a server's options, its restart and the loss of a worker mean to a client."""

import socket
from pathlib import Path

import e2b
import pytest
from conftest import PATIENCE, Server, eventually, new_store, output_of, proc
from e2b import exceptions as errors
from e2b_code_interpreter import Sandbox
from support import KEY, clustered, own_store, serving, shell, use
from test_operating import bearer

pytest_plugins = ["own_fixtures"]


def test_a_sandbox_can_go_without_the_servers_network_and_is_taken_over_as_it_was():
    with socket.create_server(("127.0.0.1", 0)) as decoy, own_store() as (tokens, env):
        port = decoy.getsockname()[1]
        dial = f"(: </dev/tcp/127.0.0.1/{port}) 2>/dev/null && echo reached || echo refused"
        options = "--cold", *tokens, "--host-port", port
        with Server(*options, env=env) as server:
            use(server)
            offline = Sandbox.create(allow_internet_access=False)
            by_rule = Sandbox.create(network={"deny_out": [e2b.ALL_TRAFFIC]})
            boxes = [Sandbox.create(), offline, *offline.fork(), by_rule]
            expected = ["reached", "refused", "refused", "refused"]
            assert [shell(it, f"echo > /home/user/file; {dial}") for it in boxes] == expected
        with Server(*options, env=env) as server:
            use(server)
            boxes = [Sandbox.connect(it.sandbox_id) for it in boxes]
            assert [shell(it, f"rm /home/user/file && {{ {dial}; }}") for it in boxes] == expected


def test_a_full_server_and_a_limit_say_so():
    with serving("--max-sandboxes", 2, "--timeout", "2s", "--file-size", "1m", "--output", "1m"):
        box = Sandbox.create()
        refusal = box.fork(count=2)[-1]
        assert isinstance(refusal, errors.RateLimitException) and "--max-sandboxes" in str(refusal)
        with pytest.raises(errors.RateLimitException, match="--max-sandboxes"):
            Sandbox.create(retries=0)
        with pytest.raises(errors.NotEnoughSpaceException):
            box.files.write("large", bytes(2 << 20))
        with pytest.raises(e2b.CommandExitException, match="the output limit ended"):
            shell(box, "head -c 2000000 /dev/zero")
        with pytest.raises(errors.TimeoutException, match="server's time limit"):
            shell(box, "sleep 60")


def stop_during_two_commands(server, complaint):
    use(server)
    box = Sandbox.create()
    endless = box.commands.run("sleep 600", background=True, timeout=0)
    timed = box.commands.run("sleep 2; echo done", background=True)
    server.process.terminate()
    with pytest.raises(errors.SandboxException, match=complaint):
        endless.wait()
    assert timed.wait().stdout == "done\n" and server.process.wait(PATIENCE) == 0


def test_a_stop_waits_only_for_a_command_with_a_timeout(tmp_path):
    with serving() as server:
        stop_during_two_commands(server, "stopping")
    with clustered(tmp_path) as ((front, _), _):
        stop_during_two_commands(front, "could not be reached")


def test_a_template_is_one_of_the_servers_images():
    with new_store() as bare, new_store() as furnished:
        for root in bare, furnished:
            for program in "/bin/bash", "/bin/cat":
                libraries = [it for it in output_of("ldd", program).split() if it.startswith("/")]
                output_of("cp", "-L", "--parents", program, *libraries, root)
        Path(bare, "mark").write_text("bare")
        Path(furnished, "home/user").mkdir(parents=True)
        Path(furnished, "home/user/mark").write_text("furnished")
        with serving("--sandbox-image", f"bare={bare}", "--sandbox-image", f"base={furnished}"):
            for template, mark, text in ("bare", "/mark", "bare"), (None, "mark", "furnished"):
                box = e2b.Sandbox.create(template)
                box.files.write("file", " file ")
                [fork] = box.fork()
                assert shell(fork, f"cat {mark} /home/user/file; pwd") == f"{text} file /home/user"


def test_without_namespaces_the_home_has_another_path():
    with serving("--backend", "landlock"), Sandbox.create() as box:
        path = box.files.write("/home/user/in/file", "text").path
        assert not path.startswith("/home/user")
        assert shell(box, f"cat file ~/in/file {path}", cwd="/home/user/in") == "text" * 3
        assert box.run_code("open('in/file').read()").text == "'text'"


def test_a_native_sandbox_has_no_such_home(single):
    made = single.http.post("/v1/sandboxes", headers=bearer("flood")).json()["id"]
    script = {"language": "sh", "code": "test -e /home/user || pwd"}
    ran = single.post(script, f"/v1/sandboxes/{made}/run", headers=bearer("flood"))
    assert ran.json()["stdout"] == "/sandbox/work\n"


def test_a_lost_worker_repeats_no_command(queued):
    """It comes last, since it leaves one worker."""
    (front, _), workers = queued
    use(front)
    boxes = {}
    while len(boxes) < 2:
        made = Sandbox.create()
        boxes[made.sandbox_id[:8]] = made
    for box in boxes.values():
        box.commands.run(f"sleep 60; : {box.sandbox_id[:8]}", background=True).disconnect()
    [place] = [it for it in boxes if Server.running(workers[0], it)]
    doomed, [spared] = boxes.pop(place), boxes.values()
    command = doomed.commands.run("echo >> count; sleep 60", background=True)
    eventually(lambda: doomed.files.exists("count"))
    workers[0].process.kill()
    with pytest.raises(errors.SandboxNotRunningException):
        command.wait()
    assert not doomed.is_running() and shell(spared, "ls") == ""
    lost = front.http.post(f"/sandboxes/{doomed.sandbox_id}/fork", json={}, headers=KEY)
    assert (lost.status_code, lost.headers["should-retry"]) == (404, "false")
    store = dict(it.split("=", 1) for it in proc(workers[1].pid, "environ").split("\0") if it)
    counts = Path(store["XDG_STATE_HOME"]).rglob("count")
    assert [it.read_text() for it in counts] == ["\n"]
