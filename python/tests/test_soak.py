"""Many clients create, use, fork and abandon sandboxes. SOAK=1 gives the counts in docs/benchmarks.md."""

import copy
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from conftest import IS_SOAK, Server, descendants, eventually, new_store
from served import Served, expect
from test_load import cgroups
from test_operating import bearer

CLIENTS, ROUNDS = (100, 10) if IS_SOAK else (20, 1)
# Each is bounded, and so harmless should its limit fail.
FLOODS = [
    ("import time; held = b'x' * (200 << 20); time.sleep(20)", "memory"),
    ("for _ in range(400): print('x' * 99_999)", "output"),
    (
        "import time\nfor n in range(60): open(f'f{n}', 'wb').write(bytes(1 << 20))\ntime.sleep(20)",
        "disk",
    ),
    (
        "import os, time\nfor _ in range(100):\n    if not os.fork(): time.sleep(2); os._exit(0)",
        "tasks",
    ),
]
EVERYTHING = "cat $(find . ~ ${TMPDIR:-/tmp} -type f -name 'secret*'); echo $SECRET"


def flood(server, headers, turn):
    code, limit = FLOODS[turn % len(FLOODS)]
    reply = Served(server, headers=headers).cell(code)
    is_stopped = reply["receipt"]["outcome"].get("limit") == limit
    assert is_stopped or reply["error"]["name"] == "BlockingIOError", reply


def use(server, headers, chance):
    secret, factor = chance.randbytes(8).hex(), chance.randrange(1000)
    box = Served(server, headers=headers, env={"SECRET": secret})
    box.write(f"secret-{secret}", f"{secret}\n".encode())
    assert box.value(f"x = {factor}; print(open('secret-{secret}').read()); x") == str(factor)
    fork = box.fork()
    fork.write(f"secret-{secret}", b"forked\n")
    assert box.value("x * 2") == str(factor * 2)
    assert box.shell(EVERYTHING).split() == [secret] * 2
    assert fork.shell(EVERYTHING).split() == ["forked", secret]
    for it in box, fork:
        if chance.random() < 0.5:
            expect(it.delete(), 204)
        else:
            it.start("sleep 600")
    return {box.id, fork.id}


@pytest.mark.parametrize("backend", ["namespaces", "landlock"])
def test_no_client_sees_anothers_data_and_nothing_is_left(backend, tmp_path):
    tokens = tmp_path / "tokens.toml"
    tokens.write_text("".join(f'[c{n}]\ntoken = "decoy-{n}"\n' for n in range(CLIENTS)))
    limits = ["--memory", "64m", "--tasks", 20, "--output", "1m", "--disk", "16m"]
    patience = "60s" if IS_SOAK else "8s"
    options = ["--backend", backend, "--tokens", tokens, "--cold", "--max-sandboxes", 4000]
    with (
        new_store() as store,
        Server(
            *options,
            *limits,
            "--idle-timeout",
            patience,
            env=os.environ | {"XDG_STATE_HOME": store},
        ) as server,
        ThreadPoolExecutor(CLIENTS) as clients,
    ):

        def held():
            pipes = [it for it in Path(f"/proc/{server.pid}/fd").iterdir() if not it.is_socket()]
            files = list(Path(store).glob("fumehood/*/*"))
            return len(pipes), len(descendants(server.pid)), len(cgroups()), files

        def client(number):
            # A pool that threads share closes connections under one another.
            caller = copy.copy(server)
            with httpx.Client(base_url=server.url, timeout=server.http.timeout) as caller.http:
                play(caller, number)

        def play(server, number):
            headers, chance, own = bearer(number), random.Random(number), set()
            for turn in range(ROUNDS if number % 10 else max(ROUNDS, 2)):
                if number % 10:
                    own |= use(server, headers, chance)
                    assert {
                        it["id"] for it in server.http.get("/v1/sandboxes", headers=headers).json()
                    } <= own
                else:
                    flood(server, headers, number // 5 + turn)

        time.sleep(0.5)
        before, started = held(), time.monotonic()
        list(clients.map(client, range(CLIENTS)))
        print(f"\n{CLIENTS} clients took {time.monotonic() - started:.0f} s for {ROUNDS} rounds")
        eventually(lambda: not held()[-1])
        eventually(lambda: all(now <= then for now, then in zip(held(), before)))
