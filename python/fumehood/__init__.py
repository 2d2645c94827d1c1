"""Run untrusted code inside walls that the Linux kernel enforces.

>>> import fumehood
>>> fumehood.run("print(6 * 7)").stdout
'42\\n'

These functions use a private server on this machine, which starts at the first call and ends with
this process. A `Client` has the same four, for another policy or for a server at a URL.
"""

from fumehood._client import Client
from fumehood._jobs import BatchError, Case, CaseResult, Checker, Error, Job, Limits, Result

__all__ = [
    "BatchError",
    "Case",
    "CaseResult",
    "Checker",
    "Client",
    "Error",
    "Job",
    "Limits",
    "Result",
    "run",
    "run_async",
    "run_many",
    "run_many_async",
]

_default = Client()
run = _default.run
run_async = _default.run_async
run_many = _default.run_many
run_many_async = _default.run_many_async
