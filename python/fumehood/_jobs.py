"""Jobs and results, and their JSON."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from fumehood import _notebook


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


class Case(TypedDict, total=False):
    """`limits` replace the job's. With no `expected` and no checker, any output is accepted."""

    stdin: str | bytes
    expected: str | bytes
    limits: Limits


class Checker(TypedDict, total=False):
    """A program, in Python by default, that exits with 42 to accept an output or 43 to reject it.

    The output is its standard input. Its arguments are the paths of `stdin` and of `expected`.
    """

    code: str
    language: str
    files: Mapping[str, str | bytes]


Verdict = Literal[
    "accepted",
    "wrong_answer",
    "time_limit",
    "memory_limit",
    "output_limit",
    "runtime_error",
    "skipped",
]


class Options(Limits, total=False):
    language: str
    command: Sequence[str]
    args: Sequence[str]
    stdin: str | bytes
    files: Mapping[str, str | bytes]
    fetch: Sequence[str]
    compile_limits: Limits
    cwd: str
    cases: Sequence[Case]
    compare: Literal["lines", "exact", "tokens", "float"]
    tolerance: float
    checker: Checker
    stop_at_first_failure: bool


class Job(Options, total=False):
    """One of a batch: the arguments of `run`, as a dictionary."""

    code: str


@dataclass(frozen=True)
class CaseResult:
    """How one case went. A skipped one has no receipt. `feedback` is what the checker said."""

    verdict: Verdict
    stdout: str
    stderr: str
    receipt: dict[str, Any] | None = field(repr=False)
    truncated: bool = False
    feedback: str | None = None


@dataclass(frozen=True)
class Result:
    """How a job ended. If `stage` is "compile", all of this is about the compiler, which failed.

    `truncated` says that the start of a background process's output was no longer kept.
    """

    stdout: str
    stderr: str
    receipt: dict[str, Any] = field(repr=False)
    stage: Literal["compile", "run"] = "run"
    files: dict[str, bytes] = field(default_factory=dict, repr=False)
    skipped: dict[str, str] = field(default_factory=dict)
    compile: Result | None = field(default=None, repr=False)
    cases: list[CaseResult] = field(default_factory=list, repr=False)
    truncated: bool = field(default=False, repr=False)

    @property
    def ok(self) -> bool:
        """Whether the program ran, exited with status 0, and passed any cases."""
        return self.exit_code == 0 and self.verdict in (None, "accepted")

    @property
    def verdict(self) -> Verdict | None:
        """That of the first case that was not accepted, or else "accepted". None without cases."""
        failed = (case.verdict for case in self.cases if case.verdict != "accepted")
        return next(failed, "accepted") if self.cases else None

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

    def _repr_html_(self) -> str:
        return _notebook.draw_result(self)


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
    request["stdin"] = encode_data(request.get("stdin", ""))
    request["files"] = _encode_files(request)
    if "cases" in request:
        request["cases"] = [_encode_case(case) for case in request["cases"]]
    if checker := request.get("checker"):
        request["checker"] = {"language": "python", **checker, "files": _encode_files(checker)}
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
        cases=[
            CaseResult(**{name: case[name] for name in case.keys() & CaseResult.__annotations__})
            for case in reply.get("cases", ())
        ],
    )


def _encode_files(owner: Mapping[str, Any]) -> dict[str, Any]:
    return {str(path): encode_data(it) for path, it in owner.get("files", {}).items()}


def _encode_case(case: Mapping[str, Any]) -> dict[str, Any]:
    return {name: encode_data(it) if isinstance(it, bytes) else it for name, it in case.items()}


def encode_data(data: str | bytes) -> str | dict[str, str]:
    return data if isinstance(data, str) else {"base64": base64.b64encode(data).decode()}


def _decode(data: str | dict[str, str]) -> bytes:
    return data.encode() if isinstance(data, str) else base64.b64decode(data["base64"])
