"""Run untrusted code inside walls that the Linux kernel enforces.

>>> import fumehood
>>> fumehood.run("print(6 * 7)").stdout
'42\\n'

These functions use a private server on this machine, which starts at the first call and ends with
this process. A `Client` has the same four, for another policy or for a server at a URL.

A `Sandbox` or an `AsyncSandbox` lasts, and keeps its files, processes and variables between calls.
"""

from fumehood._blocking import Process, Sandbox
from fumehood._cells import CellError, CellResult
from fumehood._client import Client
from fumehood._client import default_client as _default
from fumehood._errors import SandboxError
from fumehood._files import FileInfo
from fumehood._jobs import BatchError, Case, CaseResult, Checker, Error, Job, Limits, Result
from fumehood._output import Output
from fumehood._process import AsyncProcess
from fumehood._sandbox import AsyncSandbox

__all__ = [
    "AsyncProcess",
    "AsyncSandbox",
    "BatchError",
    "Case",
    "CaseResult",
    "CellError",
    "CellResult",
    "Checker",
    "Client",
    "Error",
    "FileInfo",
    "Job",
    "Limits",
    "Output",
    "Process",
    "Result",
    "Sandbox",
    "SandboxError",
    "run",
    "run_async",
    "run_many",
    "run_many_async",
]

run = _default.run
run_async = _default.run_async
run_many = _default.run_many
run_many_async = _default.run_many_async
