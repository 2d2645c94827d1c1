"""The Python package, as installed."""

import asyncio
import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import PATIENCE, Server, descendants, eventually, is_alive, proc

import fumehood


@pytest.fixture(scope="module", params=["local", "at a URL"])
def client(request, server):
    return fumehood if request.param == "local" else fumehood.Client(server.url)


def test_a_result_says_how_the_job_ended(client):
    ran = client.run(
        "import shutil; shutil.copy('a', 'b'); print(input())",
        stdin=b"hi",
        files={"a": b"\xff"},
        fetch=["b"],
    )
    assert (ran.ok, ran.stdout, ran.files, ran.receipt["warm"]) == (
        True,
        "hi\n",
        {"b": b"\xff"},
        True,
    )
    late = client.run(command=["sleep", "9"], timeout=0.05)
    assert (late.ok, late.exit_code, late.limit) == (False, None, "time")
    compiled = client.run("int main() { return 3; }", language="c")
    assert (compiled.stage, compiled.exit_code, compiled.compile.ok) == ("run", 3, True)
    with pytest.raises(fumehood.Error, match="can only lower"):
        client.run("", memory="99g")
    with pytest.raises(TypeError, match="timeuot"):
        client.run("", timeuot=1)


def test_a_batch_keeps_its_order_and_shows_progress(client, capsys):
    jobs = [f"print({number})" for number in range(30)] + [{"command": ["echo", "30"]}]
    for results in (client.run_many(jobs, timeout=60), asyncio.run(client.run_many_async(jobs))):
        assert [int(result.stdout) for result in results] == list(range(31))
    assert capsys.readouterr().err.count("31/31") >= 2
    assert client.run_many([], progress=False) == [] and capsys.readouterr().err == ""


def test_a_bad_job_loses_none_of_its_batch(client):
    with pytest.raises(fumehood.BatchError, match="job 1: no language") as raised:
        client.run_many(["print(0)", {"code": "", "language": "none"}, "print(2)"], progress=False)
    first, bad, last = raised.value.results
    assert (first.stdout, type(bad), last.stdout) == ("0\n", fumehood.Error, "2\n")


def test_cancelling_kills_the_job(server):
    async def cancel():
        client = fumehood.Client(server.url)
        assert (await client.run_async("print(1)")).stdout == "1\n"
        task = asyncio.create_task(client.run_async(command=["sleep", "201"]))
        (sleeper,) = await asyncio.to_thread(eventually, lambda: server.running("sleep\x00201"))
        task.cancel()
        await asyncio.to_thread(eventually, lambda: not is_alive(sleeper))

    asyncio.run(cancel())


def test_a_client_sends_its_token_and_waits_for_room():
    with Server("--backlog", 1, env={**os.environ, "FUMEHOOD_TOKEN": "decoy"}) as server:
        with pytest.raises(fumehood.Error, match="token"):
            fumehood.Client(server.url).run("")
        slow = ["import time; time.sleep(0.2)"] * 2
        assert all(it.ok for it in fumehood.Client(server.url + "/", token="decoy").run_many(slow))


def test_a_local_client_has_its_own_policy_and_outlives_its_server():
    before = set(descendants(os.getpid()))
    with fumehood.Client(policy="strict", preload=["csv"]) as client:
        assert client.run("import sys; print('csv' in sys.modules)").stdout == "True\n"
        with pytest.raises(fumehood.Error, match="memory = 256MiB"):
            client.run("", memory="512m")
        first = next(pid for pid in descendants(os.getpid()) if pid not in before)
        os.kill(first, signal.SIGKILL)
        eventually(lambda: not is_alive(first) and len(os.listdir(f"/proc/{first}/task")) == 1)
        assert client.run("").ok
        started = set(descendants(os.getpid())) - before
    assert not any(map(is_alive, started))
    with pytest.raises(fumehood.Error, match="cannot preload absent"):
        fumehood.Client(preload=["absent"]).run("")


def test_it_needs_no_path_works_in_forks_and_ends_with_its_caller():
    script = """import fumehood, multiprocessing, time
def double(number): return int(fumehood.run(f"import numpy; print({number} * 2)").stdout)
print(double(1), multiprocessing.get_context("fork").Pool(2).map(double, [2, 3]), flush=True)
time.sleep(100)"""
    with subprocess.Popen(
        [sys.executable, "-c", script], env={}, stdout=subprocess.PIPE, text=True
    ) as caller:
        try:
            assert caller.stdout.readline() == "2 [4, 6]\n"
            others = descendants(caller.pid)
        finally:
            caller.kill()
            caller.wait(PATIENCE)
    eventually(lambda: not any(map(is_alive, others)))


def test_a_burst_of_requests_leaves_only_so_many_idle_clients():
    pool = fumehood._pool.Pool({"verify": False})
    with contextlib.ExitStack() as requests:
        lent = [requests.enter_context(pool.lend()) for _ in range(70)]
    assert sum(not it.is_closed for it in lent) == 64
    pool.close()


def test_no_two_requests_share_a_client_at_once_and_an_idle_one_is_used_again():
    pool = fumehood._pool.Pool({})
    with pool.lend() as first, pool.lend() as second:
        assert first is not second
    with pool.lend() as again:
        assert again is first
        pool.close()
        assert first.is_closed and second.is_closed


def test_closing_ends_a_batch_even_if_the_caller_has_forked():
    before, client = set(descendants(os.getpid())), fumehood.Client()

    def others():
        return {pid for pid in descendants(os.getpid()) if is_alive(pid)} - before

    assert client.run("").ok
    fork = multiprocessing.get_context("fork").Process(target=time.sleep, args=[PATIENCE * 2])
    fork.start()
    try:
        with ThreadPoolExecutor() as threads:
            jobs = [{"command": ["sleep", "5.07"]}] * 3
            batch = threads.submit(client.run_many, jobs, concurrency=1, progress=False)
            eventually(lambda: any("sleep\x005.07" in proc(pid, "cmdline") for pid in others()))
            client.close()
            with pytest.raises(fumehood.BatchError, match="3 jobs did not run"):
                batch.result()
        eventually(lambda: others() == {fork.pid})
    finally:
        fork.kill()
        fork.join()
