"""Draws results as HTML.

A script in a notebook's page can run code in the user's kernel, and all that a sandbox printed or
showed is hostile. So text is escaped, an image is only ever an `img`, and HTML is in a frame that
runs no script and loads nothing. Every other media type is shown by its plain text.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator, Mapping
from html import escape
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fumehood._cells import CellResult
    from fumehood._jobs import Result

_MOST_CHARACTERS = 50_000
_MOST_RESULTS = 100
_BITMAPS = ("image/png", "image/jpeg", "image/gif", "image/webp")
# Terminal colours, and what is not text at all.
_UNPRINTABLE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")

_ERROR = "background: rgba(255, 0, 0, 0.1)"
_NOTE = "opacity: 0.7"
_FRAME_START = (
    '<!doctype html><meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
    "<style>body { font: 13px sans-serif } table { border-collapse: collapse; border: 0 } "
    "th, td { padding: 4px 8px; border: 0; border-bottom: 1px solid #ddd; text-align: right }"
    "</style>"
)


def draw_result(result: Result) -> str:
    notes = [_ending(result.receipt["outcome"]), *_denials(result.receipt)]
    if result.stage == "compile":
        notes[0] = f"did not compile: {notes[0]}"
    if result.cases:
        accepted = sum(case.verdict == "accepted" for case in result.cases)
        notes[0] = f"{result.verdict}: {accepted} of {len(result.cases)} cases accepted"
    if result.truncated:
        notes.append("the start of the output is no longer kept")
    return _text(result.stdout) + _text(result.stderr, _ERROR) + _text("\n".join(notes), _NOTE)


def draw_cell(cell: CellResult) -> str:
    parts = [_text(cell.stdout), _text(cell.stderr, _ERROR)]
    parts += map(_media, cell.results[:_MOST_RESULTS])
    if error := cell.error:
        summary = f"{error.name}: {error.value}"
        # A limit's traceback ends with the interrupt, and does not name the limit.
        is_told = error.name in error.traceback and error.value in error.traceback
        parts.append(_text(error.traceback + ("" if is_told else summary), _ERROR))
    notes = [*_denials(cell.receipt)]
    if len(cell.results) > _MOST_RESULTS:
        notes.append(f"{len(cell.results) - _MOST_RESULTS} more results are not drawn")
    if cell.state_lost:
        notes.append("the variables of earlier cells are gone")
    parts.append(_text("\n".join(notes), _NOTE))
    return f"<div>{''.join(parts)}</div>"


def _ending(outcome: Mapping[str, Any]) -> str:
    if "limit" in outcome:
        return f"ended by the {outcome['limit']} limit"
    if "signal" in outcome:
        return f"ended by signal {outcome['signal']}"
    return f"exited with status {outcome.get('code')}"


def _denials(receipt: Mapping[str, Any]) -> Iterator[str]:
    for it in receipt.get("denials", ()):
        yield f"denied {it['operation']} {it['target']}: {it['rule']}"


def _text(text: str, style: str = "") -> str:
    if len(text) > _MOST_CHARACTERS:
        half, left_out = _MOST_CHARACTERS // 2, len(text) - _MOST_CHARACTERS
        text = f"{text[:half]}\n[{left_out} characters are not drawn]\n{text[-half:]}"
    # A notebook typesets dollar signs anywhere but in `pre`.
    return f'<pre style="{style}">{escape(_UNPRINTABLE.sub("", text))}</pre>' if text else ""


def _media(result: Mapping[str, Any]) -> str:
    texts = {name: data for name, data in result.items() if isinstance(data, str)}
    plain = texts.get("text/plain", f"<{', '.join(result)}>")
    for name in _BITMAPS:
        try:
            return _image(name, base64.b64decode(texts[name]))
        except (KeyError, ValueError):
            continue
    if "image/svg+xml" in texts:
        return _image("image/svg+xml", texts["image/svg+xml"].encode(errors="replace"))
    if "text/html" in texts:
        return _frame(texts["text/html"], lines=plain.count("\n") + 1)
    return _text(plain)


def _image(media_type: str, data: bytes) -> str:
    source = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
    return f'<img src="{source}" style="display: block; max-width: 100%">'


def _frame(page: str, lines: int) -> str:
    # Only a script could measure the page, so its plain text stands in for it.
    height = min(max(26 * lines + 50, 120), 480)
    style = f"width: 100%; height: {height}px; border: 0; resize: vertical; background: white"
    source = escape(_FRAME_START + _UNPRINTABLE.sub("", page))
    return f'<iframe sandbox="" srcdoc="{source}" style="{style}"></iframe>'
