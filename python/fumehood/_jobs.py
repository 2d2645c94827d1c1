"""Jobs and results, and their JSON."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict


class Limits(TypedDict, total=False):
    """Sizes are bytes or text such as "256m". Times are seconds or text such as "500ms"."""

    memory: int | str
    tasks: int
    cpus: float
    cpu_time: float | str
    timeout: float | str
    disk: int | str
    file_size: int | str
    output: int | str


class Options(Limits, total=False):
    language: str
    command: Sequence[str]
    args: Sequence[str]
    stdin: str | bytes
    files: Mapping[str, str | bytes]
    fetch: Sequence[str]
    compile_limits: Limits


class Job(Options, total=False):
    """One of a batch: the arguments of `run`, as a dictionary."""

    code: str


@dataclass(frozen=True)
class Result:
    """How a job ended. If `stage` is "compile", all of this is about the compiler, which failed."""

    stdout: str
    stderr: str
    receipt: dict[str, Any] = field(repr=False)
    stage: Literal["compile", "run"] = "run"
    files: dict[str, bytes] = field(default_factory=dict, repr=False)
    skipped: dict[str, str] = field(default_factory=dict)
    compile: Result | None = field(default=None, repr=False)

    @property
    def ok(self) -> bool:
        """Whether the program ran, and exited with status 0."""
        return self.exit_code == 0

    @property
    def exit_code(self) -> int | None:
        """None if a signal or a limit ended it."""
        code: int | None = self.receipt["outcome"].get("code")
        return code

    @property
    def limit(self) -> str | None:
        """The limit that ended it, such as "time" or "memory"."""
        name: str | None = self.receipt["outcome"].get("limit")
        return name


class Error(Exception):
    """The job did not run. A program that runs and fails gives a `Result`."""


class BatchError(Error):
    """Some of a batch did not run. `results` has an entry for every job, in order."""

    def __init__(self, message: str, results: Sequence[Result | Error] = ()) -> None:
        super().__init__(message)
        self.results = list(results)


def to_request(job: Mapping[str, Any]) -> dict[str, Any]:
    request = {name: value for name, value in job.items() if value is not None}
    if unknown := request.keys() - Job.__optional_keys__:
        raise TypeError(f"a job has no {', '.join(sorted(unknown))}")
    request["limits"] = {name: request.pop(name) for name in Limits.__optional_keys__ & {*request}}
    if "code" in request:
        request.setdefault("language", "python")
    request["stdin"] = _encode(request.get("stdin", ""))
    request["files"] = {str(path): _encode(it) for path, it in request.get("files", {}).items()}
    return request


def to_result(reply: dict[str, Any]) -> Result:
    outcome = reply["receipt"]["outcome"]
    if outcome["kind"] == "refused":
        raise Error(outcome["reason"])
    return Result(
        stdout=reply["stdout"],
        stderr=reply["stderr"],
        receipt=reply["receipt"],
        stage=reply.get("stage", "compile"),
        files={path: _decode(data) for path, data in reply.get("files", {}).items()},
        skipped=reply.get("skipped", {}),
        compile=to_result(reply["compile"]) if "compile" in reply else None,
    )


def _encode(data: str | bytes) -> str | dict[str, str]:
    return data if isinstance(data, str) else {"base64": base64.b64encode(data).decode()}


def _decode(data: str | dict[str, str]) -> bytes:
    return data.encode() if isinstance(data, str) else base64.b64decode(data["base64"])
