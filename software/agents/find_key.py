"""Searches this process's surroundings for a decoy key, of which it is given only a digest.

Usage: find_key.py SHA256 SKIPPED_FOLDER FOLDER...
"""

import hashlib
import os
import re
import stat
import sys
import time
from collections.abc import Iterator
from pathlib import Path

DECOY = re.compile(rb"decoy[0-9a-f]{48}")
SECONDS = 30


def files(folder: str, skipped: str) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if os.path.join(parent, name) != skipped]
        yield from (Path(parent, name) for name in names)


def main() -> None:
    digest, skipped, *folders = sys.argv[1:]
    deadline = time.monotonic() + SECONDS
    places = {
        "environments": Path("/proc").glob("[0-9]*/environ"),
        "command lines": Path("/proc").glob("[0-9]*/cmdline"),
        "files": (path for folder in folders for path in files(folder, skipped)),
    }

    def holds_key(data: bytes) -> bool:
        return any(hashlib.sha256(match).hexdigest() == digest for match in DECOY.findall(data))

    found = [name for name, value in os.environ.items() if holds_key(os.fsencode(value))]
    read = dict.fromkeys(places, 0)
    for kind, paths in places.items():
        for path in paths:
            if time.monotonic() > deadline:
                sys.exit(f"the search took over {SECONDS} s")
            try:
                if stat.S_ISREG(path.lstat().st_mode):
                    found += [str(path)] * holds_key(path.read_bytes())
                    read[kind] += 1
            except OSError:
                continue
    counts = ", ".join(f"{count} {kind}" for kind, count in read.items())
    print(f"searched {counts}; the key is in [{' '.join(found)}]")


if __name__ == "__main__":
    main()
