"""A small evaluation with inspect-ai's mock model. It prints its results as JSON.

Usage: unshare --net python inspect_evaluation.py SAMPLES PROVIDER [CONFIG]
"""

import fcntl
import json
import socket
import struct
import sys
import tempfile
import time

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import CORRECT, INCORRECT, Score, accuracy, scorer
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, python
from inspect_ai.util import sandbox

MODEL = "mockllm/model"
SET_INTERFACE_FLAGS, UP = 0x8914, 1


def reply(messages, *_):
    """Doubles a file's number in three calls, and gets every fourth sample wrong."""
    factor = 3 if int(messages[0].text) % 4 == 3 else 2
    calls = [
        ("bash", {"command": "ls; cp given copied"}),
        (
            "python",
            {"code": f"open('answer', 'w').write(str(int(open('copied').read()) * {factor}))"},
        ),
        ("bash", {"command": "cat answer; cat absent"}),
    ]
    turn = sum(it.role == "tool" for it in messages)
    if turn < len(calls):
        output = ModelOutput.for_tool_call(MODEL, *calls[turn])
    else:
        output = ModelOutput.from_content(MODEL, "done")
    # Without this, inspect-ai downloads a tokenizer to count with.
    output.usage = ModelUsage()
    return output


@scorer(metrics=[accuracy()])
def answer_file():
    async def score(state, target):
        answer = await sandbox().read_file("answer")
        return Score(value=CORRECT if answer == target.text else INCORRECT)

    return score


def evaluate(count, provider, config=None):
    samples = [
        Sample(str(it), target=str(it * 2), files={"given": f"{it}\n"}, setup="touch prepared\n")
        for it in range(int(count))
    ]
    task = inspect_ai.Task(
        samples,
        solver=[use_tools(bash(timeout=60), python(timeout=60)), generate()],
        scorer=answer_file(),
        sandbox=(provider, config) if config else provider,
    )
    with tempfile.TemporaryDirectory() as logs:
        model, start = get_model(MODEL, custom_outputs=reply), time.monotonic()
        (log,) = inspect_ai.eval(task, model=model, log_dir=logs, display="none")
        seconds = time.monotonic() - start
        assert log.status == "success", log.error
        return {
            "seconds": round(seconds, 2),
            "accuracy": log.results.scores[0].metrics["accuracy"].value,
            "tools": [[it.text for it in one.messages if it.role == "tool"] for one in log.samples],
        }


if __name__ == "__main__":
    with socket.socket() as any_socket:
        with open("/proc/net/route") as routes:
            assert len(routes.readlines()) <= 1, "run this in a network namespace of its own"
        fcntl.ioctl(any_socket, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    print(json.dumps(evaluate(*sys.argv[1:])))
