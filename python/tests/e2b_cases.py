"""E2B's own clients, unchanged, against real servers. test_e2b.py runs these."""

import asyncio
import base64
import contextlib
import gzip
import io
import json
import os
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import e2b
import httpx
import pytest
from conftest import FUMEHOOD, Process, Server, eventually, new_store, output_of, proc
from e2b import exceptions as errors
from e2b_code_interpreter import AsyncSandbox, Sandbox
from test_operating import TOKENS, bearer
from test_queue import Cluster

assert len(proc("self", "net/route").splitlines()) <= 1 and all(
    route.endswith(" lo") for route in proc("self", "net/ipv6_route").splitlines()
), "a route leads out of here: run test_e2b.py instead"

KEY = {"X-API-KEY": "decoy-flood"}
SIZE = e2b.PtySize(rows=24, cols=80)


@contextlib.contextmanager
def own_store():
    with new_store() as store:
        Path(store, "tokens.toml").write_text(TOKENS)
        env = {**os.environ, "XDG_STATE_HOME": store, "XDG_CACHE_HOME": f"{store}/cache"}
        yield ("--tokens", f"{store}/tokens.toml"), env


@contextlib.contextmanager
def serving(*options):
    with own_store() as (tokens, env), Server("--cold", *tokens, *options, env=env) as server:
        yield use(server)


def use(server):
    os.environ.update(E2B_API_URL=server.url, E2B_SANDBOX_URL=server.url, E2B_API_KEY="decoy-flood")
    return server


@pytest.fixture(scope="module")
def single():
    with serving() as server:
        yield server


@contextlib.contextmanager
def clustered(folder, *options):
    with own_store() as (tokens, env), Cluster(folder) as cluster:
        cluster.nats()
        words = [FUMEHOOD, "worker", "--cold", "--queue", cluster.url]
        workers = [cluster.enter_context(Process(words, "taking jobs", env=env)) for _ in "ab"]
        yield [cluster.front(*tokens, *options) for _ in "ab"], workers


@pytest.fixture(scope="module")
def queued(tmp_path_factory):
    with clustered(tmp_path_factory.mktemp("nats"), "--backlog", 16) as made:
        yield made


@pytest.fixture(params=["single", "queued"])
def each(request):
    """Through the queue, a sandbox is made at one front end and used at the other."""
    if request.param == "single":
        return use(request.getfixturevalue("single"))
    (first, second), _ = request.getfixturevalue("queued")
    use(second)
    os.environ["E2B_API_URL"] = first.url
    return second


@pytest.fixture
def box(each):
    with Sandbox.create(envs={"OF_SANDBOX": "1"}) as made:
        yield made


@pytest.fixture
def local(single):
    use(single)
    with Sandbox.create() as made:
        yield made


def shell(box, command, **options):
    return box.commands.run(command, **options).stdout.rstrip("\n")


def credentials(box):
    return {"E2b-Sandbox-Id": box.sandbox_id, "X-Access-Token": box._envd_access_token}


def listed(**options):
    pages, ids = Sandbox.list(**options), []
    while pages.has_next:
        ids.append([it.sandbox_id for it in pages.next_items()])
    return ids


def seconds_left(box):
    return (box.get_info().end_at - datetime.now(UTC)).total_seconds()


def framed(message):
    text = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(text)) + text


def half_sent(server, target, headers):
    """A connection whose request has a body that never comes."""
    lines = [f"POST {target} HTTP/1.1", "Host: localhost", "Content-Length: 1000"]
    client = socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), 30)
    client.sendall("\r\n".join([*lines, *map(": ".join, headers.items()), "", ""]).encode())
    return client


def test_a_sandbox_is_made_found_extended_forked_and_killed(each):
    metadata = {"a b&c=d": "é+%20", "e2b.token": "chosen", "token": "chosen"}
    box = e2b.Sandbox.create(timeout=100, metadata=metadata, memory_mb=256, envs={"A": "b"})
    info = box.get_info()
    assert (info.metadata, info.template_id, info.memory_mb) == (metadata, "base", 256)
    assert box._envd_access_token != "chosen" and box.is_running() and 50 < seconds_left(box) <= 100
    box.files.write("file", "parent")
    again = e2b.Sandbox.connect(box.sandbox_id, timeout=5)
    assert again.files.read("file") == "parent" and seconds_left(box) > 50
    box.connect(timeout=1000)
    assert seconds_left(box) > 900
    with pytest.raises(errors.SandboxException, match="at most 1h"):
        box.set_timeout(7200)

    one, other = box.fork(count=2)
    one.files.write("file", "child")
    assert [shell(it, "cat ~/file; echo $A") for it in (box, one)] == ["parentb", "childb"]
    assert one._envd_access_token != box._envd_access_token
    with Sandbox.create() as last:
        ids = [it.sandbox_id for it in (box, one, other, last)]
        assert listed(limit=3, order="asc") == [ids[:3], ids[3:]]
        assert listed(limit=2) == [ids[:1:-1], ids[1::-1]]
        after = last.get_info().started_at.astimezone(timezone(timedelta(hours=-3)))
        for query, found in (
            ({"metadata": metadata}, ids[:3]),
            ({"metadata": {"token": "other"}}, []),
            ({"template": "code-interpreter-v1"}, ids[3:]),
            ({"started_after": after}, ids[3:]),
            ({"state": [e2b.SandboxState.PAUSED]}, []),
        ):
            assert listed(query=e2b.SandboxQuery(**query), order="asc") == [found]
        assert listed(api_key="decoy-polite") == [[]]

    other.set_timeout(0)
    assert one.kill() and not one.kill() and not one.is_running() and not other.is_running()
    with pytest.raises(errors.SandboxNotFoundException):
        e2b.Sandbox.connect(other.sandbox_id)
    for use_it in lambda: shell(one, "true"), lambda: one.files.read("file"):
        with pytest.raises(errors.SandboxNotRunningException):
            use_it()
    sleeping = box.commands.run("sleep 60", background=True)
    box.kill()
    with pytest.raises(errors.SandboxNotRunningException):
        sleeping.wait()


def test_an_idempotency_key_makes_one_sandbox(each):
    with Sandbox.create(idempotency_key="a") as box, Sandbox.create(idempotency_key="b") as other:
        assert Sandbox.create(idempotency_key="a").sandbox_id == box.sandbox_id != other.sandbox_id
        with pytest.raises(errors.SandboxException, match="another request"):
            Sandbox.create(idempotency_key="a", timeout=9)


def test_commands_run_in_the_foreground_and_the_background(box):
    assert shell(box, "echo $OF_SANDBOX$OWN $HOME; pwd", envs={"OWN": "2"}).split() == [
        "12",
        "/home/user",
        "/home/user",
    ]
    assert shell(box, "test ~sandbox -ef ~ && cat && pwd", cwd="/tmp", user="user") == "/tmp"
    assert len(shell(box, "head -c 3000000 /dev/zero")) == 3_000_000
    with pytest.raises(e2b.CommandExitException) as failed:
        shell(box, "echo out; echo é >&2; exit 3")
    assert (failed.value.exit_code, failed.value.stdout, failed.value.stderr) == (3, "out\n", "é\n")
    with pytest.raises(errors.InvalidArgumentException, match="not a folder"):
        shell(box, "true", cwd="/home/user/missing")
    with pytest.raises(errors.TimeoutException):
        shell(box, "sleep 60", timeout=0.3)
    eventually(lambda: box.commands.list() == [])
    daemon = shell(box, "sleep 60 >/dev/null 2>&1 & echo $!", timeout=0)
    assert shell(box, f"kill {daemon} && echo lived") == "lived"

    cat = box.commands.run("cat", background=True, stdin=True, envs={"A": "b"})
    [info] = box.commands.list()
    assert (info.pid, info.args[-1], info.envs) == (cat.pid, "cat", {"A": "b"})
    cat.disconnect()
    cat = box.commands.connect(cat.pid)
    cat.send_stdin("one ")
    box.commands.stream_input(cat.pid, ["two ", b"three"])
    cat.close_stdin()
    assert cat.wait().stdout == "one two three"

    sleeping = box.commands.run("sleep 60", background=True)
    with pytest.raises(errors.InvalidArgumentException, match="not open"):
        box.commands.stream_input(sleeping.pid, ["text"])
    assert sleeping.kill()
    with pytest.raises(e2b.CommandExitException, match="code -1"):
        sleeping.wait()
    assert not sleeping.kill()
    with pytest.raises(errors.NotFoundException):
        box.commands.connect(sleeping.pid)


def test_a_terminal_is_typed_at_and_resized(box):
    terminal, shown = box.pty.create(SIZE, envs={"A": "b"}), []
    box.pty.resize(terminal.pid, e2b.PtySize(rows=30, cols=100))
    box.pty.send_stdin(terminal.pid, b'echo "<$(stty size) $A $TERM>"; exit\n')
    assert terminal.wait(on_pty=shown.append).exit_code == 0
    assert b"<30 100 b xterm-256color>" in b"".join(shown)
    assert box.pty.kill(box.pty.create(SIZE).pid)


def test_files_are_written_read_listed_and_moved(box):
    files, data = box.files, os.urandom(1 << 20)
    written = files.write("a/é.txt", "text é")
    assert (written.name, written.path) == ("é.txt", "/home/user/a/é.txt")
    assert files.read(written.path) == shell(box, f"cat {written.path}") == "text é"
    for source, options in (
        (data, {}),
        (data, {"gzip": True}),
        (io.BytesIO(data), {}),
        (io.BytesIO(data), {"use_octet_stream": False}),
        (iter([data[:9], data[9:]]), {"gzip": True}),
    ):
        files.write("/tmp/data", source, **options)
        assert b"".join(files.read("/tmp/data", "stream")) == data
        files.remove("/tmp/data")
    many = {"~/a/b/one": "1", "a/b/empty": "", "/tmp/back\\slash; x": "\r\n--"}
    files.write_files([{"path": path, "data": text} for path, text in many.items()])
    assert {path: files.read(path) for path in many} == many

    shell(box, "ln -s b a/link; chmod 640 a/b/one")
    kinds = {it.path.removeprefix("/home/user/a/"): it.type.value for it in files.list("a", 2)}
    assert kinds == {"b": "dir", "link": "symlink"} | dict.fromkeys(
        ["b/empty", "b/one", "é.txt"], "file"
    )
    info = files.rename("a/b/one", "c/two")
    assert (info.path, info.size, info.permissions) == ("/home/user/c/two", 1, "-rw-r-----")
    assert abs(info.modified_time - datetime.now(UTC)) < timedelta(minutes=10)
    assert files.get_info("/home/user").type == e2b.FileType.DIR
    assert files.make_dir("d/e") and not files.make_dir("d/e")
    files.remove("d"), files.remove("d")
    assert files.exists("c/two") and not files.exists("d") and not files.exists("c/two/three")
    for act in files.read, files.list, files.get_info, files.watch_dir:
        with pytest.raises(errors.FileNotFoundException):
            act("missing")
    for act, path in (files.read, "a"), (files.make_dir, "c/two"), (files.remove, "."):
        with pytest.raises(errors.InvalidArgumentException):
            act(path)
    with pytest.raises(errors.SandboxException, match="403"):
        files.write("/usr/planted", "text")


def test_an_upload_is_streamed_and_a_broken_one_changes_nothing(single, local):
    def peak():
        return int(proc(single.pid, "status").partition("VmHWM:")[2].split()[0]) << 10

    def post(content, **more):
        headers = credentials(local) | {name.replace("_", "-"): it for name, it in more.items()}
        return single.http.post("/files?path=file", content=content, headers=headers)

    form, size, before = "multipart/form-data; boundary=b", 96 << 20, peak()
    head = b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n'
    zeros = [bytes(1 << 20)] * (size >> 20)
    for content, headers in (
        (iter([head, *zeros, b"\r\n--b--\r\n"]), {"content_type": form}),
        (gzip.compress(bytes(size), 1), {"content_encoding": "gzip"}),
    ):
        assert post(content, **headers).status_code == 200
        assert local.files.get_info("file").size == size
        local.files.remove("file")
    assert "too long" in post(iter([b"--b\r\n", *zeros[:8]]), content_type=form).json()["message"]
    assert peak() - before < size // 3

    local.files.write("file", "kept")
    for content, headers in (
        (head + b"cut short", {"content_type": form}),
        (gzip.compress(b"cut short")[:-3], {"content_encoding": "gzip"}),
        (gzip.compress(b"text") + b"more", {"content_encoding": "gzip"}),
        (b"", {"content_encoding": "gzip"}),
        (b"text", {"content_type": "multipart/form-data"}),
    ):
        assert post(content, **headers).json()["code"] == 400
    assert local.files.read("file") == "kept"


def test_a_signed_url_opens_one_path_for_one_purpose(box):
    up, down = box.upload_url("a b"), box.download_url("a b", use_signature_expiration=100)
    assert httpx.post(up, files={"file": ("other", b"text")}).json()[0]["name"] == "a b"
    got = httpx.get(down)
    assert (got.text, got.headers["x-content-type-options"]) == ("text", "nosniff")
    assert httpx.post(up, files=[("file", ("a", b"text")), ("file", ("b", b""))]).status_code == 400
    for refused in (
        httpx.get(up),
        httpx.post(down, content=b"changed"),
        httpx.get(httpx.URL(down).copy_set_param("path", "other")),
        httpx.get(httpx.URL(down).copy_remove_param("signature_expiration")),
        httpx.get(httpx.URL(down).copy_remove_param("signature")),
        httpx.get(box.download_url("a b", use_signature_expiration=-5)),
    ):
        assert (refused.status_code, refused.json()["code"]) == (401, 401)
    assert shell(box, "ls; cat a*") == "a b\ntext"


def test_a_watcher_is_polled_and_is_bounded(local):
    watcher, seen = local.files.watch_dir("/home/user", recursive=True), set()
    shell(local, "echo > a; chmod 600 a; mv a b; rm b; mkdir d; touch d/e")
    eventually(
        lambda: (
            seen.update(f"{it.type.value} {it.name}" for it in watcher.get_new_events())
            or "create d/e" in seen
        )
    )
    assert seen >= {"create a", "write a", "chmod a", "rename a", "create b", "remove b"}
    others = [local.files.watch_dir("/tmp") for _ in range(7)]
    with pytest.raises(errors.RateLimitException, match="at most 8 watchers"):
        local.files.watch_dir("d")
    for it in [watcher, *others]:
        it.stop()

    unread = local.files.watch_dir("d")
    shell(local, "cd d; for n in {1..4000}; do : > $n-" + "x" * 240 + "; done")
    eventually(lambda: "file-helper" not in shell(local, "cat /proc/[0-9]*/cmdline || true"))
    assert 1000 < len(unread.get_new_events()) < 4000
    with pytest.raises(errors.SandboxException, match="left unread"):
        unread.get_new_events()


def test_cells_keep_their_variables_in_contexts(box):
    box.files.write("/home/user/in/file", "text")
    heard = []
    ran = box.run_code(
        "import os, sys; x = open('/home/user/in/file').read()\n"
        "print('a\\u2028b', os.environ['OF_SANDBOX'], os.environ['OWN']); sys.stderr.write('e'); x",
        envs={"OWN": "2"},
        on_stdout=heard.append,
    )
    assert (ran.text, ran.error, ran.execution_count, ran.logs.stderr) == ("'text'", None, 1, ["e"])
    assert "".join(map(str, heard)) == "a\u2028b 1 2\n"
    error = box.run_code("1 / 0").error
    assert error.name == "ZeroDivisionError" and "1 / 0" in error.traceback
    with pytest.raises(errors.TimeoutException):
        box.run_code("import time; time.sleep(600)", timeout=0.3)
    assert box.run_code("x").text == "'text'"
    assert box.run_code("let y = 6; y * 7", language="js").text == "42"

    context = box.create_code_context(cwd="/home/user/in")
    assert (context.language, context.cwd) == ("python", "/home/user/in")
    assert box.run_code("z = open('file').read(); x", context=context).error.name == "NameError"
    assert box.run_code("z", context=context).text == "'text'"
    box.restart_code_context(context)
    assert box.run_code("z", context=context).error.name == "NameError"
    assert {it.id for it in box.list_code_contexts()} == {"python", "javascript", context.id}
    box.remove_code_context(context)
    with pytest.raises(errors.NotFoundException):
        box.run_code("1", context=context)
    assert box.run_code("os._exit(1)").error.name == "InterpreterDied"

    with ThreadPoolExecutor() as pool:
        cell = pool.submit(box.run_code, "open('began', 'w'); import time; time.sleep(60)")
        eventually(lambda: box.files.exists("began"))
        box.kill()
        with pytest.raises(errors.SandboxException, match="killed"):
            cell.result()


def test_a_result_has_each_of_its_formats(local):
    [shown, value] = local.run_code(
        "class Rich:\n"
        "    def _repr_html_(self): return '<b>bold</b>'\n"
        "    def _repr_png_(self): return b'\\x89PNG'\n"
        "    def _repr_json_(self): return {'a': [1]}\n"
        "    def _repr_mimebundle_(self, **_): return {'text/csv': 'a,b'}\n"
        "display(Rich()); 7"
    ).results
    assert (shown.html, shown.json, shown.extra) == ("<b>bold</b>", {"a": [1]}, {"text/csv": "a,b"})
    assert base64.b64decode(shown.png) == b"\x89PNG" and not shown.is_main_result
    assert (value.text, value.is_main_result, value.formats()) == ("7", True, ["text"])
    where = "import sys; print(sys.prefix)"
    assert local.run_code(where).logs.stdout[0].strip() == shell(local, f"python3 -c '{where}'")


def test_the_async_clients_work_too(each):
    async def use_them():
        async with await AsyncSandbox.create() as box:
            events, shown = asyncio.Queue(), []
            watch = await box.files.watch_dir(".", events.put_nowait)
            await box.files.write("file", "text", gzip=True)
            assert (await events.get()).name == "file"
            await watch.stop()
            assert (await box.run_code("open('file').read()")).text == "'text'"
            cat = await box.commands.run("cat file -", background=True, stdin=True)
            async with box.commands.stream_input(cat.pid) as stdin:
                await stdin.send(" and input")
            await cat.close_stdin()
            assert (await cat.wait()).stdout == "text and input"
            terminal = await box.pty.create(SIZE, shown.append)
            async with box.pty.stream_input(terminal.pid) as keys:
                await keys.send(b"echo $((6 * 7)); exit\n")
            await terminal.wait()
            assert b"42" in b"".join(shown)
        assert not await box.is_running()

    asyncio.run(asyncio.wait_for(use_them(), 120))


def test_a_silent_stream_is_kept_alive(single, local):
    headers = credentials(local) | {"Keepalive-Ping-Interval": "1"}

    def is_pinged(route, content):
        with single.http.stream("POST", route, content=content, headers=headers) as response:
            return any(b"keepalive" in piece for piece in response.iter_bytes())

    requests = {
        "/process.Process/Start": framed({"process": {"cmd": "sleep", "args": ["20"]}}),
        "/filesystem.Filesystem/WatchDir": framed({"path": "/tmp"}),
        "/execute": json.dumps({"code": "import time; time.sleep(20)"}),
    }
    with ThreadPoolExecutor() as pool:
        assert all(pool.map(is_pinged, requests, requests.values()))


def test_what_is_not_supported_says_so(local):
    for act in (
        local.pause,
        local.create_snapshot,
        local.get_metrics,
        lambda: local.list_snapshots().next_items(),
        lambda: Sandbox.delete_snapshot("name"),
        lambda: local.set_paused_retention(60),
        lambda: local.update_network({"allow_internet_access": False}),
        lambda: local.connect(on_resume={"action": "reboot", "memory_mb": 512}),
        lambda: shell(local, "id", user="root"),
        lambda: local.files.read("file", user="root"),
        lambda: local.files.list("/", user="root"),
        lambda: e2b.Volume.create("name"),
        lambda: e2b.Secret.create("name", "decoy"),
        lambda: e2b.Template.exists("name"),
        lambda: e2b.Template.build(e2b.Template().from_image("debian"), "name"),
        lambda: Sandbox.create(lifecycle={"on_timeout": "pause"}),
        lambda: Sandbox.create(volume_mounts={"/mnt": "name"}),
        lambda: Sandbox.create(mcp={"fetch": {}}),
        lambda: Sandbox.create(network={"allow_out": ["example.com"]}),
        lambda: Sandbox.create(network={"allow_public_traffic": True}),
        lambda: Sandbox.create(allow_internet_access=True),
    ):
        with pytest.raises(Exception, match="fumehood does not support"):
            act()
    for act, words in (
        (lambda: Sandbox.create("other"), "no image"),
        (lambda: Sandbox.create(memory_mb=4096), "only lower"),
        (lambda: local.run_code("1", language="r"), "python or javascript"),
        (lambda: local.files.write("file", "", metadata={"a": "b"}), "0.6.2"),
        (lambda: local.files.watch_dir(".", include_entry=True), "entry info"),
    ):
        with pytest.raises(errors.SandboxException, match=words):
            act()
    assert local.get_host(80).endswith(".invalid") and listed() == [[local.sandbox_id]]


def test_each_route_asks_for_its_own_credential(each, box):
    http, own, name = each.http, credentials(box), {"E2b-Sandbox-Id": box.sandbox_id}
    box.files.write("file", "text")
    for method, route in ("GET", "/v2/sandboxes"), ("GET", f"/sandboxes/{box.sandbox_id}"):
        assert http.request(method, route, headers=KEY).status_code == 200
        for headers in {}, {"X-API-KEY": "decoy"}, own:
            assert http.request(method, route, headers=headers).json()["code"] == 401
    assert http.get("/v1/sandboxes", headers=KEY).status_code == 401
    assert not Sandbox.kill(box.sandbox_id, api_key="decoy-polite")

    with Sandbox.create() as other:
        wrong = name | {"X-Access-Token": other._envd_access_token}
    native = http.post("/v1/sandboxes", headers=bearer("flood")).json()["id"]
    for method, route, content in (
        ("GET", "/health", None),
        ("GET", "/files?path=file", None),
        ("POST", "/files?path=file", "text"),
        ("POST", "/execute", '{"code": "1"}'),
        ("POST", "/process.Process/Start", framed({"process": {"cmd": "true"}})),
        ("POST", "/filesystem.Filesystem/Stat", "{}"),
        ("GET", "/contexts", None),
        ("POST", "/contexts/python/restart", None),
    ):
        for headers, status in (
            (own, 200),
            (name, 200 if route.startswith("/contexts") else 401),
            (wrong, 401),
            (KEY | bearer("flood"), 401),
            ({"X-Access-Token": own["X-Access-Token"]}, 401),
            (own | {"Host": "rebound.example"}, 403),
            (own | {"Origin": "http://page.example"}, 403),
            (own | {"E2b-Sandbox-Port": "8080"}, 501),
            (own | {"E2b-Sandbox-Id": native}, 502),
            ({"E2b-Sandbox-Id": native}, 502 if route.startswith("/contexts") else 401),
        ):
            got = http.request(method, route, content=content, headers=headers)
            assert (200 if got.is_success else got.status_code) == status, (route, headers)
    assert not Sandbox.kill(native) and listed() == [[box.sandbox_id]]
    assert http.delete(f"/v1/sandboxes/{native}", headers=bearer("flood")).status_code == 204
    for route in "/e2b/sandboxes", "/e2b/owner/contexts":
        assert http.get(route, headers=name | bearer("flood")).status_code == 404

    for route in "/execute", "/contexts", "/files?path=a&signature=b", "/v2/sandboxes":
        with half_sent(each, route, {} if "?" in route else wrong) as client:
            assert client.recv(100).startswith(b"HTTP/1.1 401")
    eventually(lambda: any("/contexts/{name}/restart" in line for line in each.said))
    for secret in box.sandbox_id[8:], box._envd_access_token, "path=file":
        assert secret not in "".join(each.said)


def test_a_sandboxs_requests_take_only_its_owners_share(queued):
    with serving("--backlog", 16) as alone:
        for server in alone, queued[0][0]:
            use(server)
            with Sandbox.create() as box, Sandbox.create(api_key="decoy-polite") as polite:
                name = {"E2b-Sandbox-Id": box.sandbox_id}
                with contextlib.ExitStack() as held:
                    # The owner's own token then finds the queue full.
                    while server.http.get("/v2/sandboxes", headers=KEY).status_code != 429:
                        held.enter_context(half_sent(server, "/contexts", name))
                    assert shell(polite, "echo served") == "served"
                eventually(lambda it=server: it.http.get("/v2/sandboxes", headers=KEY).is_success)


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
