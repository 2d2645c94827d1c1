#!/usr/bin/env python3
"""Usage: scripts/layout.py [EXECUTABLE]. Rewrites crates/cli/layout.ld, on x86-64.

It lists the functions that a start runs, so that the linker puts them together and a start faults in
fewer pages. A list that has grown old costs only speed. EXECUTABLE is a release build with its symbols,
made as `build` makes it. Another profile changes the crates' hashes, and so which of two equal functions is kept.
"""

import ctypes
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
STARTS = [
    "run -- true",
    "run --policy strict -- echo",
    "run --backend landlock -- true",
    "run --allow-host example.org -- true",
    "run --workspace . -- true",
]
HEAD = """/* Written by scripts/layout.py. */
SECTIONS { .text.hot : {
*/crt*.o(.text) *(.text.main) *libm-*.a:s_floor.o(.text) *libm-*.a:s_ceil.o(.text)
"""
# The service's inits run parts of this crate that no command line does.
TAIL = """*(.text*13fumehood_jail*)
} } INSERT BEFORE .text;
"""

TRACE_ME, PEEK_TEXT, PEEK_USER, POKE_TEXT, POKE_USER, CONTINUE, SET_OPTIONS = 0, 1, 3, 4, 6, 7, 0x4200
# Follow forks, vforks, threads and execs, and kill what is left if this script ends.
OPTIONS = 0x10001E
ALL_CHILDREN = 0x40000000
INSTRUCTION_POINTER = 128
BREAKPOINT = 0xCC

ptrace = ctypes.CDLL(None).ptrace
ptrace.argtypes = [ctypes.c_long] * 4
ptrace.restype = ctypes.c_long


def output_of(*words: str | Path) -> str:
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, cwd=PROJECT).stdout


def build() -> Path:
    what = ["-p", "fumehood-cli", "--bin", "fumehood"]
    output_of("cargo", "rustc", "--release", "--locked", *what, "--", "-C", "strip=none")
    target = os.environ.get("CARGO_TARGET_DIR", "target")
    return PROJECT / target / output_of("rustc", "--print", "host-tuple").strip() / "release/fumehood"


def functions(executable: Path) -> dict[int, str]:
    rows = (line.split() for line in output_of("nm", executable).splitlines())
    return {int(row[0], 16): row[2] for row in rows if row[1] in "tTWi"}


def members_of_libc() -> dict[str, str]:
    """By a function's name, the object that has it. The C library has no section for each function."""
    archive = output_of("cc", "-print-file-name=libc.a").strip()
    rows = (line.split() for line in output_of("nm", "-A", "--quiet", archive).splitlines())
    # Another processor has another variant of the string functions.
    return {
        row[2]: re.sub(r"-(avx|evex|sse).*", "-*", row[0].split(":")[1])
        for row in rows
        if len(row) == 3 and row[1] in "tTWi"
    }


def load_address(executable: Path) -> int:
    """What to take from the address of code, to get its place in the file."""
    rows = (line.split() for line in output_of("readelf", "-lW", executable).splitlines())
    return next(int(row[2], 16) - int(row[1], 16) for row in rows if row[6:8] == ["R", "E"])


def trace(words: list[str], folder: str, first_bytes: dict[int, int]) -> Iterator[int]:
    """Yields the address of each breakpoint that is reached, and takes it out of that process."""
    first = os.fork()
    if first == 0:
        os.chdir(folder)
        os.dup2(os.open(os.devnull, os.O_RDWR), 0)
        os.dup2(0, 1)
        ptrace(TRACE_ME, 0, 0, 0)
        os.execv(words[0], words)
    os.waitpid(first, 0)
    ptrace(SET_OPTIONS, first, 0, OPTIONS)
    ptrace(CONTINUE, first, 0, 0)
    while True:
        try:
            task, status = os.waitpid(-1, ALL_CHILDREN)
        except ChildProcessError:
            return
        if not os.WIFSTOPPED(status):
            if task == first and status:
                sys.exit(f"{' '.join(words)} failed")
            continue
        number = os.WSTOPSIG(status)
        address = ptrace(PEEK_USER, task, INSTRUCTION_POINTER, 0) - 1
        if status >> 8 == signal.SIGTRAP and address in first_bytes:
            word = ptrace(PEEK_TEXT, task, address, 0)
            ptrace(POKE_TEXT, task, address, word & ~0xFF | first_bytes[address])
            ptrace(POKE_USER, task, INSTRUCTION_POINTER, address)
            yield address
        ptrace(CONTINUE, task, 0, 0 if number in (signal.SIGTRAP, signal.SIGSTOP) else number)


def pattern_for(symbol: str) -> str:
    """Leaves out the hashes, which change with every compiler and dependency, and the number of a copy."""
    return re.sub(r"(?<=Cs)[0-9A-Za-z]+_", "*", symbol.partition(".")[0]) + "*"


def main() -> None:
    executable = Path(sys.argv[1]).resolve() if sys.argv[1:] else build()
    names, base, image = functions(executable), load_address(executable), bytearray(executable.read_bytes())
    first_bytes = {address: image[address - base] for address in names}
    for address in names:
        image[address - base] = BREAKPOINT
    script, listed, members = HEAD, set[str](), members_of_libc()
    with tempfile.TemporaryDirectory() as tools, tempfile.TemporaryDirectory() as project:
        trapped = Path(tools, "fumehood")
        trapped.write_bytes(image)
        trapped.chmod(0o700)
        for start in STARTS:
            reached = trace([str(trapped), *start.split()], project, first_bytes)
            run = {names[address] for address in reached}
            objects = {members[name] for name in run if name in members} - listed
            patterns = {pattern_for(name) for name in run if name.startswith("_R")} - listed
            listed |= objects | patterns
            script += f"/* {start} */\n"
            script += "".join(f"*libc.a:{name}(.text .text.*)\n" for name in sorted(objects))
            lines = "".join(f".text*.{pattern}\n" for pattern in sorted(patterns))
            script += f"*(\n{lines})\n" if patterns else ""
    (PROJECT / "crates/cli/layout.ld").write_text(script + TAIL)


if __name__ == "__main__":
    main()
