"""Streams that stay open, in each kind of call."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

from e2b_code_interpreter import AsyncSandbox
from support import SIZE, credentials, framed

pytest_plugins = ["own_fixtures"]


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
