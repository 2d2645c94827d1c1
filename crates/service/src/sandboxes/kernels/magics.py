"""Translates a cell's `!` and `%` lines into calls, and carries those out."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import site
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    import kernel

    Scope = dict[str, Any]
else:
    import _kernel as kernel

CALL = "__import__('_kernel').load('magics').call"
CELL_MAGIC = re.compile(r"(\s*)(%%\S*)(.*)\n?((?s:.*))")
LINE_MAGIC = re.compile(
    r"([ \t]*)([\w(\[*][\w.,*()\[\] \t]*=[ \t]*)?(!!|!(?!=)|%+[A-Za-z_]\w*)((?:\\\n|.)*)"
)
TOKEN = re.compile(
    r"""(?s)#[^\n]*|('''|\"\"\")(?:\\.|.)*?(?:\1|\Z)|(['"])(?:\\.|[^\n])*?\2|\\.|\w+|."""
)
FIELD = re.compile(r"\{\{|\}\}|\$\$|\$\{[^{}]*\}|\{([^{}]+)\}|\$([A-Za-z_]\w*)")
# pip refuses `--user` in a virtual environment, and beside another destination.
PIP = """#!/bin/sh
user=
for word; do
  shift
  case $word in
    --user) continue ;;
    install) user={user} ;;
    -t | --target* | --prefix* | --root | --root=*) user= ;;
  esac
  set -- "$@" "$word"
done
exec {python} -m pip "$@" $user
"""


class UsageError(Exception):
    __module__ = "builtins"


class Lines(list):  # type: ignore[type-arg]
    """A command's output, with the attributes that IPython gives it."""

    s = property(" ".join)
    n = property("\n".join)


def end_of_statement(code: str, start: int) -> int:
    depth = 0
    for token in TOKEN.finditer(code, start):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0] == "\n" and depth <= 0:
            return token.end()
    return len(code)


def translate(code: str) -> str:
    """Python for the cell, with every line at its own number."""
    code = code.replace("\r\n", "\n")
    if re.match(r"\n*[ \t]", code):
        code = textwrap.dedent(code)
    if cell := CELL_MAGIC.match(code):
        blank, name, rest, body = cell.groups()
        return "\n" * blank.count("\n") + f"{CALL}({name!r}, {rest.strip()!r}, {body!r})"
    python, at = [], 0
    while at < len(code):
        if line := LINE_MAGIC.match(code, at):
            indent, target, name, rest = line.groups("")
            name = "!!" if target and name == "!" else name
            words, gap = rest.replace("\\\n", "").strip(), "\n" * rest.count("\n")
            python.append(f"{indent}{target}{CALL}({name!r}, {words!r}{gap})")
            at = line.end()
        else:
            end = end_of_statement(code, at)
            python.append(code[at:end])
            at = end
    return "".join(python)


def expand(text: str, scope: Scope) -> str:
    """Fills in `{expression}` and `$name`. If one is not Python's, all are left to the shell."""
    names = {**vars(kernel.main), **scope}

    def fill(field: re.Match[str]) -> str:
        if field[1]:
            return str(eval("f'''{" + field[1] + "}'''", names))
        if field[2]:
            is_quoted = text.count("'", 0, field.start()) % 2
            return field[0] if is_quoted or field[2] not in names else str(names[field[2]])
        return field[0] if field[0].startswith("${") else field[0][0]

    try:
        return FIELD.sub(fill, text)
    except Exception:  # noqa: BLE001
        return text


def write_program(path: Path, text: str) -> None:
    # Another context may be running the old one.
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.write_text(text)
    draft.chmod(0o755)
    draft.replace(path)


def prepare_pip() -> None:
    """Makes a `pip` that installs under HOME, since the interpreter's own folders are read-only.

    Without a user site, it runs in a second virtual environment that can see the first one's
    packages. pip then neither fetches those again nor tries to remove them.
    """
    programs = Path(kernel.OVERLAY, "bin")
    programs.mkdir(parents=True, exist_ok=True)
    if site.ENABLE_USER_SITE:
        for name in ("python", "python3"):
            write_program(programs / name, f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    else:
        if not Path(kernel.OVERLAY, "pyvenv.cfg").exists():
            import venv

            venv.create(kernel.OVERLAY, symlinks=True)
        inherited = [path for path in site.getsitepackages() if path in sys.path]
        lines = "".join(f"import site; site.addsitedir({path!a})\n" for path in inherited)
        Path(kernel.PACKAGES, "inherited.pth").write_text(lines)
        sys.executable = str(programs / "python")
    user = "--user" if site.ENABLE_USER_SITE else ""
    for name in ("pip", "pip3"):
        write_program(programs / name, PIP.format(user=user, python=shlex.quote(sys.executable)))


def run(words: list[str], capture: bool = False) -> subprocess.CompletedProcess[bytes]:
    path = os.environ.get("PATH", os.defpath).split(":")
    first = (f"{kernel.OVERLAY}/bin", f"{site.getuserbase()}/bin", os.path.dirname(sys.executable))
    environment = {
        "PIP_BREAK_SYSTEM_PACKAGES": "1",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_ROOT_USER_ACTION": "ignore",
        **os.environ,
        "PATH": ":".join([folder for folder in first if folder not in path] + path),
    }
    kernel.flush()
    try:
        return subprocess.run(
            words,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if capture else None,
            stderr=subprocess.STDOUT if capture else None,
            check=False,
        )
    finally:
        kernel.refresh_imports()


def shell(line: str, scope: Scope, capture: bool = False) -> Lines | None:
    ran = run([shutil.which("bash") or "/bin/sh", "-c", expand(line, scope)], capture)
    vars(kernel.main)["_exit_code"] = ran.returncode
    return Lines(ran.stdout.decode(errors="replace").splitlines()) if capture else None


def script(program: str, line: str, scope: Scope, body: str) -> None:
    import tempfile

    options = shlex.split(expand(line, scope))
    # A file has no limit on its length, and the script's commands cannot read it by accident.
    with tempfile.NamedTemporaryFile(suffix=".sh") as file:
        file.write(body.encode())
        file.flush()
        status = run(
            [program, *(word for word in options if word != "--no-raise-error"), file.name]
        )
    if status.returncode and "--no-raise-error" not in options:
        raise subprocess.CalledProcessError(status.returncode, program)


def change_folder(line: str, scope: Scope) -> None:
    words = shlex.split(expand(line, scope))
    folder = " ".join(word for word in words if word != "-q") or "~"
    os.chdir(os.environ.get("OLDPWD", ".") if folder == "-" else os.path.expanduser(folder))
    os.environ.update(OLDPWD=os.environ.get("PWD", "."), PWD=os.getcwd())
    if "-q" not in words:
        print(os.getcwd())


def environment(line: str, scope: Scope) -> object:
    if not line:
        return dict(os.environ)
    name, *value = re.split(r"\s*=\s*|\s+", expand(line, scope), maxsplit=1)
    if value:
        os.environ[name] = value[0]
        print(f"env: {name}={value[0]}")
        return None
    if name not in os.environ:
        raise UsageError(f"the environment has no {name}")
    return os.environ[name]


def timed(line: str, scope: Scope, body: str = "") -> object:
    wall, processor = time.perf_counter(), time.process_time()
    value = kernel.evaluate(body or line, f"<timed {len(kernel.cells)}>", scope)
    wall, processor = time.perf_counter() - wall, time.process_time() - processor
    for label, seconds in (("CPU time", processor), ("Wall time", wall)):
        print(f"{label}: " + (f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3f} ms"))
    return value


def matplotlib(line: str, _scope: Scope) -> None:
    if line.partition("#")[0].strip() not in ("", "inline"):
        raise UsageError("only `%matplotlib inline` is supported")
    if "matplotlib" in sys.modules:
        sys.modules["matplotlib"].use(f"module://{kernel.load('display').BACKEND}")


def write_file(line: str, scope: Scope, body: str) -> None:
    words = shlex.split(expand(line, scope))
    names = [word for word in words if word not in ("-a", "--append")]
    if len(names) != 1:
        raise UsageError("usage: %%writefile [-a] FILE")
    path, append = Path(names[0]).expanduser(), names != words
    verb = ("Appending to" if append else "Overwriting") if path.exists() else "Writing"
    with path.open("a" if append else "w", encoding="utf-8") as file:
        file.write(body if body.endswith("\n") or not body else f"{body}\n")
    print(verb, names[0])


MAGICS: dict[str, Callable[..., object]] = {
    "!": shell,
    "!!": lambda line, scope: shell(line, scope, capture=True),
    "%cd": change_folder,
    "%env": environment,
    "%matplotlib": matplotlib,
    "%pip": lambda line, scope: shell(f"pip {line}", scope),
    "%pwd": lambda _line, _scope: os.getcwd(),
    "%time": timed,
    "%%bash": lambda *arguments: script("bash", *arguments),
    "%%sh": lambda *arguments: script("sh", *arguments),
    "%%time": timed,
    "%%writefile": write_file,
}


def call(name: str, line: str, *body: str) -> object:
    if name not in MAGICS:
        known = ", ".join(name for name in MAGICS if name.startswith("%"))
        raise UsageError(f"{name} is not supported. The magics are {known}.")
    if name.startswith("%%") and not body:
        raise UsageError(f"{name} must be the first line of its cell")
    if re.search(r"\bpip3?\b", " ".join((name, line, *body))) and name != "%%writefile":
        with suppress(OSError):  # Without a writable HOME, pip reports its own failure.
            prepare_pip()
    return MAGICS[name](line, sys._getframe(1).f_locals, *body)
