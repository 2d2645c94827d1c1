"""Sends jobs to a server."""

from __future__ import annotations

import asyncio
import json
import os
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TYPE_CHECKING, Any

import httpx

from fumehood._jobs import BatchError, Error, Job, Options, Result, to_request, to_result
from fumehood._local import LocalServer
from fumehood._pool import Pool

if TYPE_CHECKING:
    from tqdm import tqdm
    from typing_extensions import Self, Unpack

# The server's limits end a job, however long it has had to wait.
_TIMEOUT = httpx.Timeout(None, connect=30)
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=64)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_SECONDS_TO_WAIT_FOR_ROOM = 300


class Client:
    """Runs jobs at `url`, or else on this machine under `policy`, a preset's name or a file.

    `token` defaults to FUMEHOOD_TOKEN. `preload` names Python modules to import once, ahead of
    every job. A client may be shared between threads.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        policy: str | os.PathLike[str] | None = None,
        preload: Sequence[str] = (),
    ) -> None:
        self._options = [f"--policy={os.fspath(policy)}"] if policy is not None else []
        if preload:
            self._options += [
                "--preload",
                preload if isinstance(preload, str) else ",".join(preload),
            ]
        if url is not None and self._options:
            raise ValueError("the policy and the preloads of a server at a URL are its operator's")
        self._url, self._token = url, token
        self._lock = threading.Lock()
        self._local: LocalServer | None = None
        self._pool: Pool | None = None
        self._settings: dict[str, Any] = {}
        self._pid = os.getpid()
        self._times_closed = 0

    def run(self, code: str | None = None, **options: Unpack[Options]) -> Result:
        """Runs `code`, which is Python unless `language` says otherwise, or else `command`."""
        return self._send(_body({"code": code, **options}), self._times_closed)

    async def run_async(self, code: str | None = None, **options: Unpack[Options]) -> Result:
        """As `run`. Cancelling it kills the job."""
        async with await self._connect_async() as http:
            return await _send_async(http, _body({"code": code, **options}))

    def run_many(
        self,
        jobs: Iterable[str | Job],
        *,
        concurrency: int = 16,
        progress: bool = True,
        **options: Unpack[Options],
    ) -> list[Result]:
        """Returns a result for each job, in order. `options` apply wherever a job gives none."""
        bodies, times_closed = _bodies(jobs, options), self._times_closed
        self._connect()

        def attempt(body: bytes) -> Result | Error:
            try:
                return self._send(body, times_closed)
            except Error as error:
                return error

        threads = ThreadPoolExecutor(concurrency)
        try:
            futures = [threads.submit(attempt, body) for body in bodies]
            with _bar(len(bodies), progress) as bar:
                for _ in as_completed(futures):
                    bar.update()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
        return _gather([future.result() for future in futures])

    async def run_many_async(
        self,
        jobs: Iterable[str | Job],
        *,
        concurrency: int = 16,
        progress: bool = True,
        **options: Unpack[Options],
    ) -> list[Result]:
        """As `run_many`."""
        if concurrency < 1:
            raise ValueError("concurrency must be at least 1")
        bodies = _bodies(jobs, options)
        pending = enumerate(bodies)
        results: dict[int, Result | Error] = {}

        async def take_turns(http: httpx.AsyncClient, bar: tqdm[Any]) -> None:
            for number, body in pending:
                try:
                    results[number] = await _send_async(http, body)
                except Error as error:
                    results[number] = error
                bar.update()

        async with await self._connect_async() as http:
            with _bar(len(bodies), progress) as bar:
                await asyncio.gather(*(take_turns(http, bar) for _ in range(concurrency)))
        return _gather([results[number] for number in range(len(bodies))])

    def close(self) -> None:
        """Ends the local server, if there is one, and its jobs. A later call starts another."""
        with self._lock:
            self._times_closed += 1
            for opened in (self._pool, self._local):
                if opened and self._pid == os.getpid():
                    opened.close()
            self._pool = self._local = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _connect(self, times_closed: int | None = None) -> Pool:
        """With `times_closed`, it is for a call that began then, and must not outlast a `close`."""
        if self._pid != os.getpid():
            # A fork must not share its parent's connections, or wait for its lock.
            self._pid, self._lock, self._pool = os.getpid(), threading.Lock(), None
        with self._lock:
            if times_closed not in (None, self._times_closed):
                raise Error("the client was closed")
            if self._url is None and not (self._local and self._local.is_running()):
                self._local, self._pool = LocalServer(self._options), None
            if self._pool is None:
                token = self._token or os.environ.get("FUMEHOOD_TOKEN", "")
                url, token = (
                    (self._local.url, self._local.token) if self._local else (self._url, token)
                )
                self._settings = {
                    "base_url": url,
                    "headers": {"Authorization": f"Bearer {token.strip()}"} if token else {},
                    "timeout": _TIMEOUT,
                    "limits": _LIMITS,
                    # A proxy has no business with loopback.
                    "trust_env": httpx.URL(url or "").host not in _LOOPBACK,
                    "verify": httpx.create_ssl_context(),
                }
                self._pool = Pool(self._settings)
            return self._pool

    async def _connect_async(self) -> httpx.AsyncClient:
        # Connections belong to one event loop, so each call has its own.
        await asyncio.to_thread(self._connect)
        return httpx.AsyncClient(**self._settings)

    def _send(self, body: bytes, times_closed: int) -> Result:
        for _ in range(_SECONDS_TO_WAIT_FOR_ROOM):
            try:
                with self._connect(times_closed).lend() as http:
                    response = http.post("v1/run", content=body)
            except httpx.HTTPError as error:
                raise Error(f"cannot reach the server: {error}") from error
            if response.status_code != httpx.codes.TOO_MANY_REQUESTS:
                break
            time.sleep(1)
        return _read(response)


default_client = Client()


async def _send_async(http: httpx.AsyncClient, body: bytes) -> Result:
    for _ in range(_SECONDS_TO_WAIT_FOR_ROOM):
        try:
            response = await http.post("v1/run", content=body)
        except httpx.HTTPError as error:
            raise Error(f"cannot reach the server: {error}") from error
        if response.status_code != httpx.codes.TOO_MANY_REQUESTS:
            break
        await asyncio.sleep(1)
    return _read(response)


def _body(job: Mapping[str, Any]) -> bytes:
    return json.dumps(to_request(job)).encode()


def _bodies(jobs: Iterable[str | Job], options: Options) -> list[bytes]:
    if isinstance(jobs, (str, Mapping)):
        raise TypeError("a batch is a list of jobs")
    return [_body({**options, **({"code": job} if isinstance(job, str) else job)}) for job in jobs]


def _read(response: httpx.Response) -> Result:
    try:
        reply = response.json()
        if not response.is_success:
            raise Error(reply["message"])
        return to_result(reply)
    except (ValueError, KeyError, TypeError) as error:
        raise Error(f"the answer, HTTP {response.status_code}, is not fumehood's") from error


def _bar(total: int, is_shown: bool) -> tqdm[Any]:
    # Importing it would slow every first `run`.
    from tqdm.auto import tqdm

    return tqdm(total=total, unit="job", disable=not is_shown)


def _gather(results: list[Result | Error]) -> list[Result]:
    errors = [(number, it) for number, it in enumerate(results) if isinstance(it, Error)]
    if errors:
        number, first = errors[0]
        raise BatchError(f"{len(errors)} jobs did not run; job {number}: {first}", results)
    return [result for result in results if isinstance(result, Result)]
