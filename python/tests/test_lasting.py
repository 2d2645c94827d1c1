"""Sandboxes that last: their commands and files, whose they are, and when they go."""

import hashlib
import json
import os
import random
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import (
    FUMEHOOD,
    Server,
    cannot_run,
    capped,
    descendants,
    eventually,
    fails_to_start,
    is_alive,
    new_store,
    output_of,
    printed,
)
from served import Served, expect, lines_of, refused
from test_operating import TOKENS, bearer

EXITED = {"kind": "exited", "code": 0}


@pytest.fixture
def box(each_backend):
    with Served(each_backend) as made:
        yield made


@pytest.fixture
def store():
    with new_store() as folder:
        yield {"env": os.environ | {"XDG_STATE_HOME": folder}}


def stored(store):
    return list(Path(store["env"]["XDG_STATE_HOME"]).glob("fumehood/sandboxes/*"))


def listed(server, **options):
    return [it["id"] for it in expect(server.http.get("/v1/sandboxes", **options)).json()]


def test_commands_share_files_and_a_fork_goes_its_own_way(box):
    box.shell("echo 1 > file; echo 2 > ~/home")
    code = "import helper; print(helper.x); open('out.txt', 'w').write(input())"
    reply = box.run(code, "python", files={"helper.py": "x = 3"}, stdin="4", fetch=["*.txt"])
    assert printed(reply) == "3" and reply["files"] == {"out.txt": "4"}
    compiled = box.run('#include <stdlib.h>\nint main() { return system("cat file"); }', "c")
    assert printed(compiled) == "1"
    box.value("kept = 1")
    with box.fork(env={"WHO": "fork"}) as fork:
        assert fork.shell("cat file ~/home; echo $WHO; echo 5 > file") == "1\n2\nfork"
        assert fork.cell("kept")["error"]["name"] == "NameError"
        assert {box.id, fork.id} <= set(listed(box.server))
    assert box.shell("cat file; echo $WHO; ls -I __pycache__").split() == [
        "1",
        "file",
        "helper.py",
        "out.txt",
    ]
    assert box.value("kept") == "1"
    refused(fork.ask("GET"), 404, "no_such_sandbox")


def test_a_command_streams_and_ends_with_its_client(box):
    with box.stream("/run/stream", command=["sh", "-c", "echo a; exec sleep 61.1"]) as response:
        events = lines_of(response)
        assert next(events) == {"type": "stdout", "text": "a\n"}
        eventually(lambda: box.server.running("61.1"))
    eventually(lambda: not box.server.running("61.1"))
    late = box.run("sleep 60", limits={"timeout": "100ms"})
    assert late["receipt"]["outcome"] == {"kind": "limit", "limit": "time"}


def test_a_process_in_the_background_takes_input_and_signals(box):
    upper = box.start("tr a-z A-Z")
    expect(box.ask("POST", f"{upper}/input", content=b"one "), 204)
    assert box.ask("GET", upper).json()["running"]
    expect(box.ask("POST", f"{upper}/input?close=true", content="é two".encode()), 204)
    assert box.follow(upper) == ("ONE é TWO", EXITED)
    refused(box.ask("POST", f"{upper}/input", content=b"late"), 409, "stopped")
    trap = box.start("trap 'echo caught; exit' USR1; touch ready; while :; do sleep 0.01; done")
    eventually(lambda: box.file("GET", "ready").is_success)
    expect(box.post(f"{trap}/signal", signal=10), 204)
    assert "caught\n" in box.follow(trap)[0]
    family = box.start("setsid sleep 61.2 & wait")
    eventually(lambda: box.server.running("sleep\x0061.2"))
    refused(box.post(f"{family}/signal", signal=999), 400, "invalid")
    expect(box.post(f"{family}/signal", signal=9), 204)
    assert box.follow(family)[1] == {"kind": "signaled", "signal": 9}
    assert not box.server.running("61.2")
    assert [it["running"] for it in box.ask("GET", "/processes").json()] == [False] * 3


def test_a_follower_gets_all_output_and_a_late_one_is_told_what_it_missed(server):
    with Served(server) as box:
        with box.stream("/processes/stream", command=["seq", "300000"]) as response:
            started, *events, _ = lines_of(response)
        whole = "".join(it["text"] for it in events)
        assert whole.split() == [str(n + 1) for n in range(300000)]
        with box.stream(f"/processes/{started['id']}/output", "GET") as response:
            _, skipped, *events, _ = lines_of(response)
        assert "".join(it["text"] for it in events) == whole[skipped["bytes"] :]


def test_an_end_that_nobody_saw_is_remembered_longest(server):
    with Served(server) as box:
        unseen = box.start("exit 3")
        eventually(lambda: not box.ask("GET", unseen).json()["running"])
        for _ in range(20):
            expect(box.post("/processes/stream", command=["true"]))
        assert len(box.ask("GET", "/processes").json()) == 17
        assert box.follow(unseen)[1] == {"kind": "exited", "code": 3}


def test_files_are_written_read_listed_and_removed(box):
    name, data = "a b/é?#%\n.bin", random.Random(1).randbytes(300_000)
    entry = box.write(name, data)
    assert entry["size"] == len(data) and box.read(name) == box.read(entry["path"]) == data
    assert expect(box.ask("PUT", "/files/a b/plain/empty")).json()["size"] == 0

    def names(**options):
        entries = expect(box.ask("GET", "/files", params=options)).json()
        return [(it["path"].rpartition("/")[2], it["kind"]) for it in entries]

    assert names() == [("a b", "directory")]
    assert names(path="a b", depth=2) == [
        ("plain", "directory"),
        ("empty", "file"),
        (name[4:], "file"),
    ]
    refused(box.file("GET", "a b"), 409, "is_a_directory")
    refused(box.file("PUT", "new/"), 409, "is_a_directory")
    refused(box.file("PUT", f"{name}/below"), 409, "not_a_directory")
    refused(box.file("GET", "a\0b"), 400, "invalid")
    refused(box.file("PUT", "/usr/planted"), 403, "permission_denied")
    box.shell("mkfifo pipe")
    assert "regular" in refused(box.file("GET", "pipe"), 400, "invalid")
    expect(box.file("DELETE", "a b"), 204)
    refused(box.file("GET", name), 404, "not_found")


@pytest.mark.parametrize("backend", ["namespaces", "landlock"])
def test_no_path_or_link_leads_out(backend, store):
    with new_store() as shown, new_store() as hidden:
        for folder in shown, hidden:
            Path(folder, "decoy").write_text("decoy")
            os.chmod(folder, 0o777), os.chmod(f"{folder}/decoy", 0o666)
        with Server("--backend", backend, "--write", shown, **store) as server:
            box, other = Served(server), Served(server)
            other.write("decoy", b"decoy")
            (theirs,) = Path(store["env"]["XDG_STATE_HOME"]).rglob("decoy")

            def reach(folder):
                box.shell(f"ln -sfn {folder} link; ln -sf {folder}/decoy file")
                ways = [f"{folder}/decoy", f"{'../' * 20}{folder}/decoy", "link/decoy", "file"]
                asked = [box.file("GET", it) for it in ways]
                asked += [box.file("PUT", it, content=b"changed") for it in ways]
                asked += [box.ask("GET", "/files?path=link"), box.file("DELETE", "link/decoy")]
                return [it.is_success for it in asked]

            assert all(reach(shown)) and not os.listdir(shown)
            for folder in hidden, theirs.parent:
                reach(folder)
                assert (
                    os.listdir(folder) == ["decoy"] and Path(folder, "decoy").read_text() == "decoy"
                )
            with box.fork() as fork:
                assert all(it.file("GET", "file").content != b"decoy" for it in (box, fork))
            expect(box.delete(), 204)
            assert other.read("decoy") == b"decoy"


def test_a_file_larger_than_the_servers_memory_is_streamed_both_ways(store):
    piece = random.Random(2).randbytes(1 << 20)
    with Server("--cold", program=capped(128), **store) as server, Served(server) as box:
        assert box.write("large", (piece for _ in range(200)))["size"] == 200 << 20
        seen = hashlib.sha256()
        with box.stream("/files/large", "GET") as response:
            for got in response.iter_bytes():
                seen.update(got)
        assert seen.digest() == hashlib.sha256(piece * 200).digest()


def test_an_upload_that_is_cut_short_leaves_the_file_as_it_was(server):
    with Served(server) as box:
        box.write("old", b"before")
        for name in "old", "new":
            with socket.create_connection(("127.0.0.1", server.http.base_url.port)) as client:
                head = f"PUT /v1/sandboxes/{box.id}/files/{name} HTTP/1.1\r\nHost: localhost\r\n"
                client.sendall(f"{head}Content-Length: 99\r\n\r\npart".encode())
                eventually(lambda: server.running("--file-helper"))
            eventually(lambda: not server.running("--file-helper"))
        assert box.shell("ls -A; cat old") == "old\nbefore"


def test_uploads_to_one_path_are_not_mixed(server):
    contents = [b"a" * (6 << 20), b"b" * (5 << 20)]
    with Served(server) as box, ThreadPoolExecutor() as clients:
        for _ in range(5):
            list(clients.map(box.write, ["file"] * 2, contents))
            assert contents.count(box.read("file")) == 1


def test_the_working_folder_stays(box):
    for path in "./", "../work":
        refused(box.file("DELETE", path), 400, "invalid")
    box.shell('rm -r "$PWD"')
    assert box.shell("touch file; ls") == "file"


def test_the_disk_limit_binds_uploads_and_commands_and_room_can_be_made(each_backend):
    with Served(each_backend, limits={"disk": "8m"}) as box:
        box.write("small", bytes(5 << 20))
        box.value("kept = 1")
        for name in "large", "small":
            refused(box.file("PUT", name, content=bytes(5 << 20)), 413, "too_large")
        assert box.value("kept") == "1" and len(box.read("small")) == 5 << 20
        fill = "fallocate -l {} large; sleep 20".format
        assert box.run(fill("20m"))["receipt"]["outcome"] == {"kind": "limit", "limit": "disk"}
        assert box.shell("rm large; ls") == "small"
        # Each restart forgives what was overshot, but only so far.
        assert box.run(fill("100m"))["receipt"]["outcome"] == {"kind": "limit", "limit": "disk"}
        assert len(box.read("small")) == 5 << 20
        refused(box.post("/run", command=["true"]), 413, "too_large")
        expect(box.file("DELETE", "large"), 204)
        assert box.shell("ls") == "small"


def test_what_waits_in_the_server_is_counted_until_it_has_gone(store):
    large = "#" * (1 << 20)
    with Server("--cold", **store) as server:
        box, before = Served(server), server.metric("held_bytes")
        process = box.start("sleep 60", stdin=large)
        with box.stream("/cell/stream", code="import time; print(); time.sleep(60)") as response:
            lines = lines_of(response)
            next(lines)
            with box.stream("/cell/stream", code=large):
                pass
            eventually(lambda: 2 <= (server.metric("held_bytes") - before) / len(large) < 2.1)
        expect(box.post(f"{process}/signal", signal=9), 204)
        eventually(lambda: server.metric("held_bytes") == before)


def test_the_output_that_is_kept_is_counted_until_its_sandbox_has_gone(store):
    with Server("--cold", **store) as server:
        with Served(server) as box:
            for _ in range(4):
                expect(box.post("/processes/stream", command=["seq", "400000"]))
            eventually(lambda: server.metric("backlog") == 0)
            assert 4 * (128 << 10) < server.metric("held_bytes") <= 4 * (256 << 10)
        eventually(lambda: server.metric("held_bytes") == 0)


def test_a_compilers_output_is_counted_while_its_program_runs(store):
    warnings = f"#warning {'w' * 1000}\n" * 200
    code = '#include <stdio.h>\n#include <unistd.h>\nint main() { puts(""); fflush(0); sleep(60); }'
    with Server("--cold", **store) as server, Served(server) as box:
        with box.stream("/run/stream", language="c", code=warnings + code) as response:
            lines = lines_of(response)
            next(lines)
            # The request has each warning once, and the compiler quotes it at least once more.
            assert server.metric("held_bytes") > 2 * len(warnings)
        eventually(lambda: server.metric("held_bytes") == 0)


def test_the_names_in_an_unfinished_form_are_counted(store):
    folder = "/".join(["d" * 250] * 12)
    head = '--b\r\nContent-Disposition: form-data; name="file"; filename="%s/%d"\r\n\r\n\r\n'

    def parts():
        yield "".join(head % (folder, number) for number in range(12)).encode()
        eventually(lambda: server.metric("held_bytes") > 10 * len(folder))
        yield b"--b--\r\n"

    with Server("--cold", **store) as server:
        made = expect(server.post({"templateID": "base"}, "/v2/sandboxes"), 201).json()
        headers = {
            "E2b-Sandbox-Id": made["sandboxID"],
            "X-Access-Token": made["envdAccessToken"],
            "Content-Type": "multipart/form-data; boundary=b",
        }
        written = expect(server.http.post("/files", content=parts(), headers=headers)).json()
        assert len(written) == 12
        eventually(lambda: server.metric("held_bytes") == 0)


def test_a_listing_of_ten_times_its_bound_is_refused(store):
    fill = """import os
for _ in range(15): os.mkdir('d' * 250); os.chdir('d' * 250)
for n in range(90_000):
    if n % 1000: os.link(str(n - n % 1000), str(n), follow_symlinks=False)
    else: os.symlink('t' * 4000, str(n))"""
    with Server("--cold", program=capped(400), **store) as server, Served(server) as box:
        printed(box.run(fill, "python"))
        assert len(expect(box.ask("GET", "/files", params={"depth": 15})).json()) == 15
        assert "too large" in refused(box.ask("GET", "/files?depth=16"), 413, "too_large")
        eventually(lambda: server.metric("held_bytes") == 0)


def test_a_request_can_only_tighten_the_ceiling(store):
    with Server("--memory", "128m", "--idle-timeout", "1m", **store) as server:

        def refusal(**request):
            return refused(server.post(request, "/v1/sandboxes"), 400, "invalid")

        assert "memory = 128MiB" in refusal(limits={"memory": "256m"})
        assert "at most 1m" in refusal(idle_timeout="2m") + refusal(idle_timeout="none")
        assert "--sandbox-image" in refusal(rootfs="/")
        box = Served(server, limits={"memory": "64m", "timeout": "9s"}, idle_timeout=30)
        assert box.fork().ask("GET").json()["limits"]["memory"] == "64MiB"
        assert "memory = 64MiB" in refusal(limits={"memory": "100m"}, **{"from": box.id})
        for route in "/cell", "/run":
            response = box.post(route, language="python", code="1", limits={"timeout": "10s"})
            assert "timeout = 9s" in refused(response, 400, "invalid")
        for request in {"write": ["/"]}, {"policy": "clean"}:
            expect(server.post(request, "/v1/sandboxes"), 400)
    assert "to each worker" in fails_to_start(
        "serve", "--listen=0", "--queue=nats://127.0.0.1:1", "--max-sandboxes=1"
    )


def test_a_sandbox_runs_in_an_image_that_the_server_lists(store):
    with new_store() as root, new_store() as cache:
        for program in "/usr/bin/sh", "/usr/bin/cat":
            libraries = [it for it in output_of("ldd", program).split() if it.startswith("/")]
            output_of("cp", "-L", "--parents", program, *libraries, root)
        Path(root, "mark").write_text("image")
        store["env"]["XDG_CACHE_HOME"] = cache
        with Server("--sandbox-image", f"tiny={root}", **store) as server:
            box = Served(server, rootfs="tiny")
            box.write("file", b" and file")
            assert box.fork().shell("cat /mark file") == "image and file"
            assert box.read("/mark") == b"image" and box.ask("GET").json()["rootfs"] == "tiny"
            assert "did not start" in box.cell("1")["error"]["value"]
            refused(Served(server).file("GET", "/mark"), 404, "not_found")
            assert "use tiny" in refused(
                server.post({"rootfs": root}, "/v1/sandboxes"), 400, "invalid"
            )
        os.rename(root, f"{cache}/moved"), os.mkdir(root)
        with Server("--sandbox-image", f"tiny={cache}/moved", **store) as server:
            assert "another image" in refused(box.at(server).file("GET", "file"), 400, "invalid")


def test_a_sandbox_is_its_tokens_alone_and_no_log_or_path_gives_its_id(tmp_path, store):
    (tmp_path / "tokens.toml").write_text(TOKENS)
    with Server("--tokens", tmp_path / "tokens.toml", **store) as server:
        box = Served(server, headers=bearer("polite"))
        box.write("file", b"private")
        thief, guess = (
            Served(server, box.id, bearer("flood")),
            Served(server, "0" * 40, box.headers),
        )
        for method, route in ("GET", ""), ("GET", "/files/file"), ("POST", "/cell"), ("DELETE", ""):
            said = [refused(it.ask(method, route), 404, "no_such_sandbox") for it in (thief, guess)]
            assert said[0] == said[1]
            expect(Served(server, box.id).ask(method, route), 401)
        fork = server.post({"from": box.id}, "/v1/sandboxes", headers=thief.headers)
        refused(fork, 404, "no_such_sandbox")
        assert listed(server, headers=thief.headers) == [] and listed(
            server, headers=box.headers
        ) == [box.id]
        inside = box.shell("env; pwd; cat /proc/self/mountinfo /proc/self/cgroup")
        outside = output_of(FUMEHOOD, "ls", **store) + str(stored(store))
    assert "/v1/sandboxes/{id}/files" in "".join(server.said)
    assert box.id[8:] not in inside + outside + "".join(server.said)


def test_a_new_token_keeps_the_sandboxes_of_the_first_only_if_it_names_that(tmp_path, store):
    file = tmp_path / "tokens.toml"
    file.write_text('[a]\ntoken = "decoy-old"')
    with Server("--cold", "--tokens", file, **store) as server:
        box = Served(server, headers=bearer("old"))
    for first, ids in ("", []), ('first_token = "decoy-old"', [box.id]):
        file.write_text(f'[a]\ntoken = "decoy-new"\n{first}')
        with Server("--cold", "--tokens", file, **store) as server:
            assert listed(server, headers=bearer("new")) == ids
            expect(box.at(server).ask("GET"), 401)


def test_a_full_server_says_so_and_an_idle_sandbox_makes_room(store):
    with Server("--max-sandboxes", 2, **store) as server:
        busy, idle = Served(server, idle_timeout="1s"), Served(server, idle_timeout="1s")
        idle.start("sleep 61.3")
        assert "--max-sandboxes" in refused(server.post({}, "/v1/sandboxes"), 429, "full")
        assert server.metric("sandboxes") == 2
        busy.shell("sleep 1.5")
        assert listed(server) == [busy.id]
        eventually(lambda: server.post({}, "/v1/sandboxes").status_code == 201)
        refused(idle.ask("GET"), 404, "no_such_sandbox")
        eventually(lambda: len(stored(store)) == 1 and not server.running("61.3"))


@pytest.mark.parametrize(
    ("backend", "ending"), [("namespaces", "kill"), ("landlock", "kill"), ("auto", "terminate")]
)
def test_files_outlast_the_server_and_processes_do_not(backend, ending, store):
    with Server("--backend", backend, **store) as server:
        box = Served(server, env={"KEPT": "yes"})
        box.value("x = open('file', 'w').write('here')")
        box.start("sleep 61.4")
        eventually(lambda: server.running("sleep\x0061.4"))
        processes = descendants(server.pid)
        with Server("--backend", backend, **store) as beside:
            assert listed(beside) == []
        getattr(server.process, ending)()
        eventually(lambda: not any(map(is_alive, processes)))
    with Server("--backend", backend, "--memory", "100m", **store) as server:
        box = box.at(server)
        assert listed(server) == [box.id] and box.shell("cat file; echo $KEPT") == "hereyes"
        assert box.cell("x")["state_lost"]
        assert box.ask("GET").json()["limits"]["memory"] == "100MiB"
        expect(box.delete(), 204)
    assert stored(store) == []


def test_a_later_server_takes_over_only_what_it_can_hold_to_its_own_policy(store):
    own = {"env": store["env"] | {"FUMEHOOD_TOKEN": "decoy-own"}}
    with new_store() as shown:
        Path(shown, "decoy").write_text("decoy")
        with Server("--backend", "namespaces", "--read", shown, **own) as server:
            box, other = (Served(server, headers=bearer("own")) for _ in "12")
            assert box.read(f"{shown}/decoy") == b"decoy"
        with Server("--idle-timeout", "1ms", **store) as stranger:
            assert stranger.metric("sandboxes") == 0 and "none of this" in stranger.said[0]
        with Server("--backend", "landlock", **own) as server:
            for response in (
                box.at(server).post("/run", command=["true"]),
                server.post({"from": box.id}, "/v1/sandboxes", headers=box.headers),
            ):
                assert "another backend" in refused(response, 400, "invalid")
        for folder in stored(store):
            assert (
                output_of(FUMEHOOD, "exec", folder.name, "--", "cat", f"{shown}/decoy", **store)
                == "decoy"
            )
        with Server("--backend", "namespaces", "--max-sandboxes", 1, **own) as server:
            for it in box, other:
                refused(it.at(server).file("GET", f"{shown}/decoy"), 404, "not_found")
                expect(it.at(server).delete(), 204)


def test_a_stored_digest_of_a_token_is_salted_and_one_without_salt_still_opens(tmp_path, store):
    (tmp_path / "tokens.toml").write_text(TOKENS)
    options = "--cold", "--tokens", tmp_path / "tokens.toml"
    unsalted = hashlib.sha256(b"fumehood's owner decoy-polite").hexdigest()
    with Server(*options, **store) as server:
        ids = [Served(server, headers=bearer("polite")).id for _ in "12"]
    files = [folder / "served.json" for folder in stored(store)]

    def owners():
        return {json.loads(file.read_text())["owner"] for file in files}

    assert len(owners() - {unsalted}) == 2
    files[0].write_text(json.dumps(json.loads(files[0].read_text()) | {"owner": unsalted}))
    for _ in "12":
        with Server(*options, **store) as server:
            assert listed(server, headers=bearer("polite")) == ids
            assert listed(server, headers=bearer("flood")) == []
            assert len(owners() - {unsalted}) == 2


def test_an_ordinary_user_serves_sandboxes(store):
    if os.getuid() != 0:
        cannot_run("it needs root, to become another user")
    home = store["env"]["XDG_STATE_HOME"]
    os.chown(home, 65534, 65534)
    program = shutil.copy(FUMEHOOD, home)
    env = {"PATH": "/usr/bin:/bin", "HOME": home}
    for backend in "namespaces", "landlock":
        user = {"user": 65534, "group": 65534, "extra_groups": [], "cwd": "/", "env": env}
        with (
            Server("--backend", backend, program=[program], **user) as server,
            Served(server) as box,
        ):
            box.write("file", b"here")
            with box.fork() as fork:
                assert fork.value("open('file').read()") == "'here'"
