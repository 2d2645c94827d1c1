"""Times `--version` through `fumehood agent`, beside the agent's own."""

import statistics
import time

import tomllib
from trial import Failure, Trial

ROUNDS = 15


def run(trial: Trial) -> None:
    def milliseconds(command: list[str]) -> float:
        """Until it prints. What fumehood does after the agent's exit is no part of a start."""
        started = time.perf_counter()
        with trial.start(*command) as process:
            assert process.stdout
            printed = process.stdout.read(1)
            took = (time.perf_counter() - started) * 1000
            process.stdout.read()
        if process.returncode != 0 or not printed:
            raise Failure(f"{command} gave {process.returncode}")
        return took

    profile = trial.succeed(str(trial.options.binary), "agent", trial.agent.name, "--show")
    # They may take it off a shorter path.
    added = tomllib.loads(profile).get("arguments", [])
    own, inside = [trial.agent.name, *added, "--version"], trial.agent_command("--version")
    # The first runs make the sandbox and fill the page cache.
    trial.succeed(*own)
    trial.succeed(*inside)
    times = [(milliseconds(own), milliseconds(inside)) for _ in range(ROUNDS)]
    alone, resumed = map(statistics.median, zip(*times, strict=True))
    print(
        f"{trial.agent.name:8} alone {alone:.1f} ms,"
        f" resumed {resumed:.1f} ms ({resumed - alone:+.1f}); medians of {ROUNDS}"
    )
