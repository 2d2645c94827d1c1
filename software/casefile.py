"""Reads the cases. Each is a shell file in `cases/`, with a header and up to two parts:

    # What the case does, in one line.
    # needs: programs on the PATH, or absolute paths, without which it is not run
    # packages: the Debian packages that provide those
    # grant: what the sandbox is given, if not `--workspace .`
    # options: further options for `fumehood run`
    # quick: yes
    # not as root: the reason
    # differs on BACKEND: the cause of a known difference

    # --- host
    Runs first, with no sandbox, to make the project and the user's settings.
    # --- run
    Runs outside and in each sandbox. Outside it must succeed, and always print the same.

Every field is optional. Both parts run under `sh -eu` in `~/project`.
"""

import shlex
import shutil
from dataclasses import dataclass
from glob import glob
from pathlib import Path

BACKENDS = ("namespaces", "landlock")
# Only the distribution's programs, so that results do not depend on the tester's own.
PATH = "/usr/bin:/bin:/usr/sbin:/sbin"


@dataclass(frozen=True)
class Case:
    name: str
    summary: str
    needs: list[str]
    packages: list[str]
    grant: list[str]
    options: list[str]
    quick: bool
    not_as_root: str
    differs: dict[str, str]
    host: str
    run: str

    def missing(self) -> list[str]:
        return [
            need
            for need in self.needs
            if not (glob(need) if need.startswith("/") else shutil.which(need, path=PATH))
        ]


def load(path: Path) -> Case:
    start, _, run = path.read_text(encoding="utf-8").partition("# --- run\n")
    header, _, host = start.partition("# --- host\n")
    if not run or not header.strip():
        raise ValueError(f"{path} needs a header and a '# --- run' part")
    summary, *lines = (line.removeprefix("# ") for line in header.strip().splitlines())
    fields = {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
    case = Case(
        name=path.stem,
        summary=summary,
        needs=fields.pop("needs", "").split(),
        packages=fields.pop("packages", "").split(),
        grant=shlex.split(fields.pop("grant", "--workspace .")),
        options=shlex.split(fields.pop("options", "")),
        quick=fields.pop("quick", "no") == "yes",
        not_as_root=fields.pop("not as root", ""),
        differs={b: cause for b in BACKENDS if (cause := fields.pop(f"differs on {b}", ""))},
        host=host,
        run=run,
    )
    if fields:
        raise ValueError(f"{path} has an unknown field: {', '.join(fields)}")
    return case


def load_all() -> list[Case]:
    cases = map(load, Path(__file__).with_name("cases").glob("*.sh"))
    return sorted(cases, key=lambda case: case.name)
