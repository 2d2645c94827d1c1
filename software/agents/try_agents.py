"""Runs real coding agents under `fumehood agent`, against a mock model server.

Once they are installed, everything runs in network namespaces that lead nowhere.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import closed_network
import full_screen
import piped_task
import start_time
from known_agents import AGENTS, CLAUDE, Agent
from trial import Failure, Options, Trial


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/try-agents", description=__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"{', '.join(AGENTS)} (default: all)")
    add("--binary", type=Path, required=True, help="test this fumehood, and build none")
    add("--backend", help="the sandbox's backend (default: fumehood's choice)")
    add("--time", action="store_true", help="time each agent's start, and check nothing else")
    add("--verbose", action="store_true", help="show each command and its output")
    add("--packages", type=Path, required=True, help=argparse.SUPPRESS)
    # Given to the copy of this program that runs in the namespaces.
    add("--folder", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.names) - AGENTS.keys():
        parser.error(f"no such agent: {', '.join(sorted(unknown))}")
    if not args.binary.is_file():
        parser.error(f"no such file: {args.binary}")
    if os.geteuid() != 0:
        parser.error("making the network needs root")
    return args


def passes(scenario: Callable[[Trial], None], trial: Trial) -> bool:
    started = time.monotonic()
    try:
        scenario(trial)
    except Failure as failure:
        print(f"{trial.agent.name:8} FAILED  {failure}", flush=True)
        return False
    finally:
        trial.run(str(trial.options.binary), "rm", "-f", trial.sandbox)
    print(f"{trial.agent.name:8} done in {time.monotonic() - started:.1f} s", flush=True)
    return True


def try_all(agents: list[Agent], args: argparse.Namespace) -> bool:
    network = closed_network.start(args.folder)
    # A rebuild may replace the original.
    binary = Path(shutil.copy(args.binary, args.folder / "fumehood"))
    options = Options(binary, args.packages.resolve(), args.backend, args.verbose)
    results = []
    for agent in agents:
        scenarios = [start_time.run if args.time else piped_task.run]
        if agent is CLAUDE and not args.time:
            scenarios.append(full_screen.run)
        for number, scenario in enumerate(scenarios):
            trial = Trial(agent, args.folder / f"{agent.name}-{number}", network, options)
            results.append(passes(scenario, trial))
    return all(results)


def main() -> int:
    args = parse()
    agents = [AGENTS[name] for name in args.names or AGENTS]
    os.umask(0o022)
    if args.folder:
        return 0 if try_all(agents, args) else 1
    for agent in agents:
        agent.install(args.packages.resolve())
    with tempfile.TemporaryDirectory(prefix="try-agents-", dir="/var/tmp") as folder:
        os.chmod(folder, 0o755)
        again = [sys.executable, "-B", *sys.argv, "--folder", folder]
        return subprocess.call(["unshare", "--net", "--mount", *again])


if __name__ == "__main__":
    sys.exit(main())
