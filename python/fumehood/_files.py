"""A sandbox's files, and data on its way there."""

from __future__ import annotations

import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO, Any, Literal

from fumehood._transport import Source

_PIECE_BYTES = 1 << 20


@dataclass(frozen=True)
class FileInfo:
    """`path` is absolute, as the sandbox sees it. `modified` is in seconds since 1970.

    A symbolic link has its text in `link`, and the rest from what it leads to.
    """

    path: str
    kind: Literal["file", "directory", "other"]
    size: int
    mode: int
    modified: float
    link: str | None = None


def to_file_info(entry: Mapping[str, Any]) -> FileInfo:
    return FileInfo(
        path=entry["path"],
        kind=entry["kind"],
        size=entry["size"],
        mode=entry["mode"],
        modified=entry["modified_ms"] / 1000,
        link=entry.get("link"),
    )


def to_body(data: str | bytes | IO[bytes]) -> bytes | Source:
    if isinstance(data, io.TextIOBase):
        raise TypeError('open the file in binary mode, with "rb"')
    if isinstance(data, str):
        data = data.encode()
    if isinstance(data, (bytes, bytearray, memoryview)):
        if len(data) <= _PIECE_BYTES:
            return bytes(data)
        # httpx copies what is left of a piece after each send, so a large one is slow.
        data = io.BytesIO(data)
    read = data.read
    return lambda: read(_PIECE_BYTES)
