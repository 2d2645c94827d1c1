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
    times: dict[str, list[float]] = {"alone": [], "running": [], "stopped": []}
    for _ in range(ROUNDS):
        times["alone"].append(milliseconds(own))
        times["running"].append(milliseconds(inside))
        trial.fumehood("stop")
        times["stopped"].append(milliseconds(inside))
    alone, running, stopped = map(statistics.median, times.values())
    print(
        f"{trial.agent.name:8} alone {alone:.1f} ms,"
        f" running sandbox {running:.1f} ms ({running - alone:+.1f}),"
        f" stopped sandbox {stopped:.1f} ms ({stopped - alone:+.1f}); medians of {ROUNDS}"
    )
