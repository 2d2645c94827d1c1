"""What the cases share. Importing it checks that no route leads out."""

import contextlib
import json
import os
import struct
from pathlib import Path

import e2b
from conftest import FUMEHOOD, Process, Server, new_store, proc
from e2b_code_interpreter import Sandbox
from test_operating import TOKENS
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


@contextlib.contextmanager
def clustered(folder, *options):
    with own_store() as (tokens, env), Cluster(folder) as cluster:
        cluster.nats()
        words = [FUMEHOOD, "worker", "--cold", "--queue", cluster.url]
        workers = [cluster.enter_context(Process(words, "taking jobs", env=env)) for _ in "ab"]
        yield [cluster.front(*tokens, *options) for _ in "ab"], workers


def shell(box, command, **options):
    return box.commands.run(command, **options).stdout.rstrip("\n")


def credentials(box):
    return {"E2b-Sandbox-Id": box.sandbox_id, "X-Access-Token": box._envd_access_token}


def listed(**options):
    pages, ids = Sandbox.list(**options), []
    while pages.has_next:
        ids.append([it.sandbox_id for it in pages.next_items()])
    return ids


def framed(message):
    text = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(text)) + text
