"""Times `--version` through `fumehood agent`, beside the agent's own."""

import statistics
import time

from trial import Trial

ROUNDS = 15


def run(trial: Trial) -> None:
    def milliseconds(command: list[str]) -> float:
        started = time.perf_counter()
        trial.succeed(*command)
        return (time.perf_counter() - started) * 1000

    own, inside = [trial.agent.name, "--version"], trial.agent_command("--version")
    # The first runs make the sandbox and fill the page cache.
    trial.succeed(*own)
    trial.succeed(*inside)
    times = [(milliseconds(own), milliseconds(inside)) for _ in range(ROUNDS)]
    alone, resumed = map(statistics.median, zip(*times, strict=True))
    print(
        f"{trial.agent.name:8} alone {alone:.1f} ms,"
        f" resumed {resumed:.1f} ms ({resumed - alone:+.1f}); medians of {ROUNDS}"
    )
