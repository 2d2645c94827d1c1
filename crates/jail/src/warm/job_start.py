"""Sets up a job's Python, warm or cold, just before its script starts.

Standard output is buffered, as it is outside. So that a kill does not lose the buffer, SIGPWR
flushes it: the supervisor sends that first, at a time limit.
"""

import _signal  # type: ignore[import-not-found]
import os
import sys


def step_aside(folder: str) -> None:
    """Undoes how `sitecustomize` came to be imported, and imports any that it stood in front of."""
    sys.path.remove(folder)
    sys.path_importer_cache.pop(folder, None)
    _, _, rest = os.environ.pop("PYTHONPATH").partition(":")
    if rest:
        os.environ["PYTHONPATH"] = rest
    del sys.modules["sitecustomize"]
    try:
        __import__("sitecustomize")
    except ImportError:
        return


def flush_and_die(*_: object) -> None:
    for stream in sys.stdout, sys.__stdout__, sys.stderr:
        try:
            stream.flush()  # type: ignore[union-attr]
        except RuntimeError:
            # The signal came in the middle of a write, which has to return first.
            _signal.signal(_signal.SIGALRM, flush_and_die)
            _signal.setitimer(_signal.ITIMER_REAL, 0.001)
            return
        except Exception:  # noqa: BLE001, S112
            continue
    os.kill(os.getpid(), _signal.SIGKILL)


def pass_on_at_once(count: int) -> None:
    """Flushes after each of the first `count` writes, which then survive any kill."""
    text, buffer = sys.stdout, sys.stdout.buffer
    buffered_write = buffer.write

    def write(data: bytes) -> int:
        nonlocal count
        length = buffered_write(data)
        # The program may have kept this function.
        if count > 0:
            count -= 1
            buffer.flush()
            if count <= 0 and vars(buffer).pop("write", None):
                try:
                    text.reconfigure(write_through=False)  # type: ignore[union-attr]
                except ValueError:
                    # It has been detached.
                    return length
        return length

    text.reconfigure(write_through=True)  # type: ignore[union-attr]
    vars(buffer)["write"] = write


def start_job() -> None:
    """Takes its settings out of the environment."""
    _signal.signal(_signal.SIGPWR, flush_and_die)
    count = int(os.environ.pop("FUMEHOOD_UNBUFFERED_WRITES", "0"))
    # Before Python 3.7 there is no such attribute.
    if count and not getattr(sys.stdout, "write_through", True):
        pass_on_at_once(count)
    prelude = os.environ.pop("FUMEHOOD_PRELUDE", "")
    if prelude:
        exec(prelude, {})  # noqa: S102


def start_cold_job(folder: str) -> None:
    """Leaves no trace of the folder that brought this file."""
    for parent, _, names in os.walk(folder, topdown=False):
        for name in names:
            os.remove(os.path.join(parent, name))
        os.rmdir(parent)
    step_aside(folder)
    start_job()
    if "sitecustomize" not in sys.modules:
        # To `site` this says that there is no such module.
        raise ImportError(name="sitecustomize")


if __name__ == "sitecustomize":
    start_cold_job(os.path.dirname(__file__))
