"""Cells, and what comes of them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from fumehood import _notebook
from fumehood._output import OnOutput, Printed, to_output
from fumehood._route import Reply


@dataclass(frozen=True)
class CellError:
    """What a cell raised, or the limit or death that stopped it. It is data, and is not raised."""

    name: str
    value: str
    traceback: str = field(repr=False)


@dataclass(frozen=True)
class CellResult:
    """How a cell ended.

    `value` is the last expression as text. `results` has all that the cell showed, that value
    included, each by media type with images in base64. `count` is the cell's number in its context.
    `state_lost` says that the variables of earlier cells are gone.
    """

    stdout: str
    stderr: str
    value: str | None
    error: CellError | None
    results: list[dict[str, Any]] = field(repr=False)
    count: int
    state_lost: bool
    receipt: dict[str, Any] = field(repr=False)

    @property
    def ok(self) -> bool:
        """Whether it ran to its end."""
        return self.error is None

    def _repr_html_(self) -> str:
        return _notebook.draw_cell(self)


async def read_cell(reply: Reply, on_output: OnOutput | None) -> CellResult:
    printed, results, value = Printed(on_output), [], None
    while (event := await reply.event())["type"] != "result":
        if output := to_output(event):
            printed.add(output)
        elif event["type"] == "display":
            results.append(event["data"])
            if event["is_value"] and isinstance(text := event["data"].get("text/plain"), str):
                value = text
    # A connection can be used again only once it has been read to its end.
    await reply.whole()
    error = event["error"]
    return CellResult(
        stdout=printed.text("stdout"),
        stderr=printed.text("stderr"),
        value=value,
        error=CellError(error["name"], error["value"], error["traceback"]) if error else None,
        results=results,
        count=event["count"],
        state_lost=event["state_lost"],
        receipt=event["receipt"],
    )
