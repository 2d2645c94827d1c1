"""Runs a command as a user with a fresh home, a clean environment and no network."""

import os
import pwd
import shutil
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from casefile import PATH

TIMEOUT_SECONDS = 180

# Java and ssh find the home in /etc/passwd, not in $HOME, so a private copy names the fresh one.
# The private /tmp keeps one run's leftovers from the next. The shell stays to reap orphans.
ENTER = """
set -e
ip link set lo up
mount --bind "$0/passwd" /etc/passwd
mount --bind "$0/live/tmp" /tmp
"$@"
exit
"""


@dataclass(frozen=True)
class Result:
    status: int
    stdout: str
    stderr: str
    seconds: float


class Runner:
    def __init__(self, folder: Path, account: pwd.struct_passwd, binary: Path) -> None:
        self.folder = folder
        self.account = account
        # Every run uses the same paths, since virtual environments and outputs record them.
        self.live = folder / "live"
        self.saved = folder / "saved"
        self.home = self.live / "home"
        folder.chmod(0o755)
        # The account may be unable to reach the original, and a rebuild may replace it.
        self.binary = shutil.copyfile(binary, folder / "fumehood")
        self.binary.chmod(0o755)
        name, uid, gid = account.pw_name, account.pw_uid, account.pw_gid
        lines = Path("/etc/passwd").read_text(encoding="utf-8").splitlines()
        lines = [line for line in lines if not line.startswith(f"{name}:")]
        lines.append(f"{name}:x:{uid}:{gid}::{self.home}:/bin/sh\n")
        (folder / "passwd").write_text("\n".join(lines), encoding="utf-8")
        (folder / "passwd").chmod(0o644)

    def prepare(self, script: str) -> Result:
        """Runs a case's host part in an empty home, and saves the result for its other runs."""
        remove(self.live)
        remove(self.saved)
        for path in (self.live, self.live / "tmp", self.home, self.home / "project"):
            path.mkdir()
            path.chmod(0o755)
            os.chown(path, self.account.pw_uid, self.account.pw_gid)
        (self.live / "tmp").chmod(0o1777)
        result = self._run(["sh", "-euc", script], own_pids=True)
        self.live.rename(self.saved)
        return result

    def outside(self, script: str) -> Result:
        self._restore()
        return self._run(["sh", "-euc", script], own_pids=True)

    def inside(self, script: str, options: list[str]) -> Result:
        self._restore()
        # fumehood ends its own tree, and derives a uid from its pid, which must be the host's.
        command = [str(self.binary), "run", *options, "-c", f"set -eu\n{script}"]
        return self._run(command, own_pids=False)

    def _restore(self) -> None:
        remove(self.live)
        subprocess.run(["cp", "-a", self.saved, self.live], check=True)

    def _run(self, command: list[str], *, own_pids: bool) -> Result:
        """With `own_pids`, a pid namespace ends any server that the command leaves behind."""
        unshare = ["unshare", "--net", "--mount"]
        if own_pids:
            unshare += ["--pid", "--kill-child", "--mount-proc"]
        if os.geteuid() == 0:
            ids = [f"--reuid={self.account.pw_uid}", f"--regid={self.account.pw_gid}"]
            drop = ["setpriv", *ids, "--clear-groups"]
        else:
            unshare += ["--map-current-user", "--keep-caps"]
            drop = ["setpriv", "--inh-caps=-all", "--ambient-caps=-all"]
        timeout = ["timeout", "-s", "KILL", str(TIMEOUT_SECONDS)]
        user_path = ["env", f"PATH={self.home}/.local/bin:{PATH}"]
        enter = ["sh", "-c", ENTER, str(self.folder)]
        environment = {
            "PATH": PATH,
            "HOME": str(self.home),
            "USER": self.account.pw_name,
            "LOGNAME": self.account.pw_name,
            "LANG": "C.UTF-8",
            "TERM": "xterm",
        }
        started = time.monotonic()
        with subprocess.Popen(
            [*timeout, *unshare, *enter, *drop, *user_path, *command],
            cwd=self.home / "project",
            env=environment,
            umask=0o022,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="backslashreplace",
            start_new_session=True,
        ) as child:
            try:
                stdout, stderr = child.communicate()
            except KeyboardInterrupt:
                # Ctrl-C does not reach the child's own session.
                os.killpg(child.pid, signal.SIGKILL)
                raise
        return Result(child.returncode, stdout, stderr, time.monotonic() - started)


def remove(folder: Path) -> None:
    if folder.exists():
        # Some tools leave read-only folders, which an ordinary user cannot empty.
        subprocess.run(["chmod", "-R", "u+rwX", folder], check=True)
        shutil.rmtree(folder)
