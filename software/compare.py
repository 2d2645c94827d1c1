"""Runs ordinary programs outside a sandbox and on each native backend, and compares the results.

A run is the same if its exit status and standard output are, and fumehood printed nothing.
"""

import argparse
import difflib
import os
import pwd
import re
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from casefile import BACKENDS, Case, load_all
from runner import TIMEOUT_SECONDS, Result, Runner

NOBODY = 65534
# The command's last line may lack its newline, so fumehood's message may start anywhere.
MESSAGE = re.compile(r"(fumehood: .*)(\n  .*)*")
COMPLAINT = re.compile(r"error|exception|denied|fail|fatal|cannot|not |no such", re.IGNORECASE)


@dataclass(frozen=True)
class Verdict:
    word: str
    reason: str = ""
    failed: bool = False
    details: str = ""

    def __str__(self) -> str:
        return f"{self.word}: {self.reason}" if self.reason else self.word


def failure(result: Result, usual_stderr: str = "") -> str:
    """Gives the exit status, and the line of standard error that most likely explains it."""
    if result.seconds >= TIMEOUT_SECONDS:
        return f"killed after {TIMEOUT_SECONDS} s"
    usual = {"", *usual_stderr.splitlines()}
    own = MESSAGE.sub("", result.stderr)
    lines = [line.strip() for line in own.splitlines() if line not in usual and line.isprintable()]
    complaints = [line for line in lines + result.stdout.splitlines() if COMPLAINT.search(line)]
    return ", ".join([f"exit {result.status}", *(complaints or lines)[:1]])


def difference(outside: Result, inside: Result) -> str:
    found = []
    if inside.status != outside.status:
        found.append(failure(inside, outside.stderr))
    elif inside.stdout != outside.stdout:
        pairs = zip_longest(outside.stdout.split("\n"), inside.stdout.split("\n"), fillvalue="")
        expected, got = next((pair for pair in pairs if pair[0] != pair[1]), ("\n", ""))
        found.append(f"printed {got!r}, not {expected!r}")
    if said := MESSAGE.search(inside.stderr):
        found.append(said[1])
    return "; ".join(found)


def judge(outside: Result, inside: Result, known_cause: str | None) -> Verdict:
    found = difference(outside, inside)
    if not found:
        if known_cause:
            return Verdict("SAME", "but the case declares a difference", failed=True)
        return Verdict("same")
    lines = (outside.stdout.splitlines(), inside.stdout.splitlines())
    diff = difflib.unified_diff(*lines, "outside", "inside", lineterm="")
    details = "\n".join([*diff, inside.stderr])
    if known_cause:
        return Verdict("differs", known_cause, details=details)
    return Verdict("DIFFERS", found, failed=True, details=details)


def compare(case: Case, runner: Runner, verbose: bool) -> dict[str, Verdict]:
    def on_all(verdict: Verdict) -> dict[str, Verdict]:
        return dict.fromkeys(BACKENDS, verdict)

    def broken(part: str, result: Result) -> dict[str, Verdict]:
        reason = f"{part}: {failure(result)}"
        return on_all(Verdict("BROKEN", reason, True, result.stdout + result.stderr))

    if missing := case.missing():
        reason = f"needs {', '.join(missing)}"
        return on_all(Verdict("not run", reason, failed=bool(os.environ.get("CI"))))
    if case.not_as_root and runner.account.pw_uid == 0:
        return on_all(Verdict("not run", case.not_as_root))
    host = runner.prepare(case.host)
    if host.status != 0:
        return broken("the host part", host)
    outside = runner.outside(case.run)
    if outside.status != 0 or not outside.stdout:
        return broken("outside" if outside.stdout else "outside, with no output", outside)
    inside = {
        backend: runner.inside(case.run, ["--backend", backend, *case.grant, *case.options])
        for backend in BACKENDS
    }
    if verbose:
        runs = {"host": host, "outside": outside, **inside}
        times = ", ".join(f"{name} {result.seconds:.1f} s" for name, result in runs.items())
        print(f"\n{case.name} ({times}) printed outside:", file=sys.stderr)
        print(textwrap.indent(outside.stdout.rstrip(), "    "), file=sys.stderr)
    return {b: judge(outside, inside[b], case.differs.get(b)) for b in BACKENDS}


def report(case: Case, verdicts: dict[str, Verdict], verbose: bool) -> None:
    alike = len(set(verdicts.values())) == 1
    for backend, verdict in ({"both": verdicts[BACKENDS[0]]} if alike else verdicts).items():
        print(f"{case.name:20} {backend:10} {verdict}", file=sys.stderr)
        if verbose and verdict.details:
            print(textwrap.indent(verdict.details.rstrip(), "    "), file=sys.stderr)


def markdown(results: list[tuple[Case, dict[str, Verdict]]]) -> str:
    rows = [["case", "what it does", "options", *(f"`{backend}`" for backend in BACKENDS)]]
    rows.append(["---"] * len(rows[0]))
    for case, verdicts in results:
        options = case.options if "--workspace" in case.grant else case.grant + case.options
        code = f"`{' '.join(options)}`" if options else ""
        rows.append([case.name, case.summary.rstrip("."), code, *map(str, verdicts.values())])
    return "\n".join("| " + " | ".join(c.replace("|", "\\|") for c in row) + " |" for row in rows)


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/compare-software", description=__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="cases in software/cases (default: all)")
    add("--quick", action="store_true", help="only the cases that are fast and small")
    add("--binary", type=Path, required=True, help="test this fumehood, and build none")
    add("--install", action="store_true", help="install missing packages, even with --binary")
    add("--user", type=int, metavar="UID", help="the account that root runs as (default: nobody)")
    add("--markdown", action="store_true", help="print the table for the docs")
    add("--verbose", action="store_true", help="show times, outputs and whole differences")
    args = parser.parse_args()

    cases = load_all()
    if unknown := set(args.names) - {case.name for case in cases}:
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    if args.names or args.quick:
        cases = [case for case in cases if case.name in args.names or args.quick and case.quick]
    if not args.binary.is_file():
        parser.error(f"no such file: {args.binary}")
    uid = (os.geteuid() or NOBODY) if args.user is None else args.user
    if os.geteuid() not in (0, uid):
        parser.error("only root can run as another user")
    try:
        account = pwd.getpwuid(uid)
    except KeyError:
        parser.error(f"no account has the uid {uid}")
    if args.install:
        packages = sorted({name for case in cases if case.missing() for name in case.packages})
        setup = Path(__file__).resolve().parent.parent / "scripts/setup"
        subprocess.run([setup, *packages], stdout=sys.stderr, check=True)

    results = []
    with tempfile.TemporaryDirectory(prefix="compare-", dir="/var/tmp") as folder:
        runner = Runner(Path(folder), account, args.binary)
        for case in cases:
            verdicts = compare(case, runner, args.verbose)
            report(case, verdicts, args.verbose)
            results.append((case, verdicts))
    if args.markdown:
        print(markdown(results))
    for backend in BACKENDS:
        same = sum(verdicts[backend].word == "same" for _, verdicts in results)
        print(f"{backend}: {same} of {len(cases)} the same", file=sys.stderr)
    return int(any(verdict.failed for _, verdicts in results for verdict in verdicts.values()))


if __name__ == "__main__":
    sys.exit(main())
