"""What a command or a cell prints, as it comes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Output:
    """A piece, which need not be a whole line. `skipped` counts the bytes lost just before it."""

    stream: Literal["stdout", "stderr"]
    text: str
    skipped: int = 0


OnOutput = Callable[[Output], object]


def to_output(event: Mapping[str, Any], skipped: int = 0) -> Output | None:
    is_output = event["type"] in ("stdout", "stderr")
    return Output(event["type"], event["text"], skipped) if is_output else None


class Printed:
    """Gathers both streams, and passes each piece on."""

    def __init__(self, on_output: OnOutput | None) -> None:
        self._on_output = on_output
        self._pieces: dict[str, list[str]] = {"stdout": [], "stderr": []}

    def add(self, output: Output) -> None:
        self._pieces[output.stream].append(output.text)
        if self._on_output:
            self._on_output(output)

    def text(self, stream: Literal["stdout", "stderr"]) -> str:
        return "".join(self._pieces[stream])
