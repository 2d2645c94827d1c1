"""Kills and a full disk lose nothing and leave nothing. SOAK=1 is longer, and SEED=N is another."""

import contextlib
import gzip
import hashlib
import http.server
import io
import json
import os
import platform
import random
import tarfile
import threading
from pathlib import Path

import pytest
from conftest import IS_SOAK, cannot_run, new_store
from interruptions import FullDisk, Host, Kills

SEED = os.environ.get("SEED", "0")
# With fixed dates, the same commit has the same id wherever it is made.
COMMIT = """git add -A; GIT_AUTHOR_DATE='1000000000 +0000' GIT_COMMITTER_DATE='1000000000 +0000' \\
    git -c user.name=Test -c user.email=test@decoy.test commit -qm Work"""
PROJECT = f"""git init -qb main; mkdir kept gone flat; seq 50 >shared; echo first >notes; echo >deep
for n in $(seq 8); do seq $n 2000 | tee kept/$n gone/$n >flat/$n; done; {COMMIT}"""
CHANGES = f"""rm -r gone flat deep; mkdir -p deep/er empty; echo >flat; ln -s kept/1 link
for n in $(seq 6); do seq $n 3000 | tee kept/$n >deep/er/$n; done; chmod +x kept/7; {COMMIT}
echo uncommitted >draft; echo theirs >>shared"""
OWN_EDITS = "echo mine >>notes; echo mine >untracked; sed -i 1s/1/mine/ shared"


@pytest.fixture
def host():
    with new_store() as folder:
        host = Host(folder)
        yield host
        host.kill(host.processes())


@pytest.fixture
def trouble(host, request):
    """The parameter is "kills", or the folder whose disk fills."""
    chance = random.Random(f"{SEED} {request.node.name}")
    if request.param == "kills":
        yield Kills(host, chance)
    else:
        with contextlib.closing(FullDisk(host, chance, request.param)) as disk:
            yield disk


def conclude(trouble):
    print({kind: f"{trouble.landed[kind]} of {count}" for kind, count in trouble.tries.items()})
    assert trouble.landed.total(), "no command was interrupted"
    trouble.host.assert_nothing_is_left()


@pytest.mark.parametrize("backend", ["namespaces", "landlock"])
@pytest.mark.parametrize("trouble", ["kills", "store"], indirect=True)
def test_a_sandbox_is_whole_or_absent(host, trouble, backend):
    chance, written = trouble.chance, {}
    host.shell("for n in $(seq 20); do seq $n 2000 >given-$n; done")

    def listed():
        ran = host.run("ls", "--json")
        assert (ran.returncode, ran.stderr) == (0, ""), ran
        return {it["name"] for it in json.loads(ran.stdout)}

    def check(name):
        files = {"given-20": 20} | written[name]
        wanted = "".join(f"{n}\n" for first in files.values() for n in range(first, 2001))
        is_whole = host.output("exec", name, "-c", f"cat {' '.join(files)}") == wanted
        assert is_whole, f"{name} has lost some of {files}"

    def make(kind, name, files, *options):
        if not trouble.run(kind, "create", name, *options):
            if name in listed():
                assert isinstance(trouble, Kills), f"{name} exists, though making it failed"
            else:
                # Under the same name, the next try would hide what this one left.
                name += chance.choice(["", "-again"])
                host.output("create", name, *options)
        written[name] = dict(files)
        check(name)
        return name

    def write(name, number):
        files = {f"{folder}/{name}-{number}": number for folder in ["new", "~"]}
        line = "".join(f"seq {first} 2000 >{path}; " for path, first in files.items())
        words = "exec", name, "-c", f"set -e; mkdir -p new; {line} sleep 600 >/dev/null 2>&1 &"
        if not trouble.run(f"exec when {settle(name)}", *words):
            check(name)
            host.output(*words)
        written[name] |= files

    def settle(name):
        if chance.random() < 0.5:
            return "running"
        if not trouble.run("stop", "stop", name):
            host.output("stop", name)
        return "stopped"

    def remove(name):
        if not trouble.run("rm", "rm", "--force", name):
            if name in listed():
                check(name)
            host.run("rm", "--force", name)
        del written[name]
        assert listed() == set(written)
        assert not list(host.path("store/fumehood/trash").iterdir())

    for number in range(60 if IS_SOAK else 3):
        make("create", f"new{number}", {}, "--review", "--backend", backend)
        parent = chance.choice(list(written))
        write(parent, number)
        kind = f"fork when {settle(parent)}"
        write(make(kind, f"fork{number}", written[parent], "--from", parent), number)
        while len(written) > 2:
            remove(chance.choice(list(written)))
        for name in written:
            check(name)
    host.output("rm", "--force", *written)
    conclude(trouble)


def state_of(host, name):
    """Each file, and what git makes of them."""
    top, state = host.path(f"work/{name}"), {}
    for path in top.rglob("*"):
        within = path.relative_to(top)
        if within.parts[0] != ".git":
            text = path.read_bytes() if path.is_file() else b""
            state[str(within)] = oct(path.lstat().st_mode), digest(text)
        elif path.suffix == ".lock" or path.name.startswith(("tmp", ".tmp", ".fumehood")):
            state[str(within)] = "stray"
    asked = "git fsck --no-dangling; git rev-parse HEAD; git status --porcelain"
    return state | {"git": host.shell(f"cd {name}; {asked}")}


@pytest.mark.parametrize("trouble", ["kills", "store", "work"], indirect=True)
def test_a_project_is_as_before_an_apply_or_as_after_it(host, trouble):
    chance = trouble.chance
    host.shell(f"mkdir first; cd first; {PROJECT}")
    host.shell(f"cp -a first old; cd old; {OWN_EDITS}")
    host.shell(f"cp -a first new; cd new; {CHANGES}; {OWN_EDITS}")
    old, new = state_of(host, "old"), state_of(host, "new")

    def move(command, start, end):
        for _ in range(2):
            if trouble.run(command, command, "fix"):
                break
            # Any command on the sandbox takes back what was cut short, and can be cut short too.
            if chance.random() < 0.3:
                trouble.run("recovery", "stop", "fix")
            host.output(*chance.choice([["ls"], ["diff", "fix"], ["exec", "fix", "--", "true"]]))
            if (now := state_of(host, "project")) == end:
                return
            assert now == start
        else:
            host.output(command, "fix")
        assert state_of(host, "project") == end

    for _ in range(40 if IS_SOAK else 2):
        host.shell("rm -rf project; cp -a first project")
        backend = chance.choice(["namespaces", "landlock"])
        host.output("create", "fix", "--review", "--workspace", "project", "--backend", backend)
        host.output("exec", "fix", "-c", f"set -e; {CHANGES}")
        host.shell(f"cd project; {OWN_EDITS}")
        if chance.random() < 0.5:
            host.output("stop", "fix")
        move("apply", old, new)
        move("undo", new, old)
        host.output("apply", "fix")
        assert state_of(host, "project") == new
        host.output("rm", "fix")
    conclude(trouble)


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Registry(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        body = self.server.served.get(self.path.rpartition("/")[2])
        with contextlib.suppress(ConnectionError):
            self.send_response(404 if body is None else 200)
            self.send_header("Content-Length", len(body or b""))
            self.end_headers()
            self.wfile.write(body or b"")


@pytest.fixture
def registry():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def image_of(*layers):
    """What a registry serves, by the last part of its path."""
    served, tars = {"": b""}, []

    def blob(kind, data):
        served[digest(data)] = data
        kind = f"application/vnd.oci.image.{kind}"
        return {"mediaType": kind, "digest": digest(data), "size": len(data)}

    for files in layers:
        with tarfile.open(fileobj=(whole := io.BytesIO()), mode="w") as archive:
            for name, data in files.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))
        tars.append(whole.getvalue())
    architecture = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
    config = {"os": "linux", "architecture": architecture}
    config["rootfs"] = {"type": "layers", "diff_ids": list(map(digest, tars))}
    manifest = {"schemaVersion": 2, "config": blob("config.v1+json", json.dumps(config).encode())}
    manifest["layers"] = [blob("layer.v1.tar+gzip", gzip.compress(it, 0, mtime=0)) for it in tars]
    latest = json.dumps(manifest).encode()
    return served | {"latest": latest, digest(latest): latest}


@pytest.mark.parametrize("trouble", ["kills", "cache"], indirect=True)
def test_an_image_is_whole_or_absent(host, trouble, registry):
    busybox = Path("/bin/busybox").resolve()
    if not busybox.exists():
        cannot_run("reading an image needs busybox-static")
    chance, name, cached = trouble.chance, f"127.0.0.1:{registry.server_port}/decoy", None

    def seen():
        """None if there is no such image. The registry is emptied, so that no pull mends one."""
        served, registry.served = registry.served, {"": b""}
        command = busybox, "sh", "-c", f"{busybox} md5sum /?/*"
        ran = host.run("run", "--rootfs", name, "--read", busybox, "--", *command)
        registry.served = served
        named = [it for it in json.loads(host.output("image", "ls", "--json")) if it["reference"]]
        assert (ran.returncode == 0) == bool(named), ran
        return set(ran.stdout.splitlines()) or None

    for _ in range(50 if IS_SOAK else 3):
        layers = [{f"{it}/{n}": chance.randbytes(5000) for n in range(10)} for it in "abcd"]
        files = [it for layer in layers for it in layer.items()]
        whole = {f"{hashlib.md5(data).hexdigest()}  /{path}" for path, data in files}
        registry.served = image_of(*layers)
        if not trouble.run("pull again" if cached else "pull", "image", "pull", name):
            assert seen() in (cached, whole)
            if chance.random() < 0.3:
                host.output("image", "prune", "--all")
                host.assert_nothing_is_left()
            host.output("image", "pull", name)
        assert seen() == whole
        cached = whole
        if chance.random() < 0.6:
            if not trouble.run("rm", "image", "rm", name) and (left := seen()):
                assert left == whole
                host.output("image", "rm", name)
            if not trouble.run("prune", "image", "prune"):
                host.output("image", "prune")
            host.assert_nothing_is_left()
            cached = None
    host.output("image", "prune", "--all")
    conclude(trouble)
