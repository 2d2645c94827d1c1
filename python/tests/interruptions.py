"""A user's folders, and two ways to interrupt a command that works in them."""

import collections
import contextlib
import os
import re
import secrets
import signal
import subprocess
import time
from pathlib import Path

from conftest import FUMEHOOD, PATIENCE, cannot_run, descendants, eventually, is_alive, proc
from test_load import cgroups

GOLDEN_RATIO = 0.6180339887
# An estimate grows each time that it interrupts a command, so that the last steps are reached too.
GROWTH = 1.05
# The second is git's.
NO_SPACE = re.compile("No space left on device|Out of diskspace")
PAGE = os.sysconf("SC_PAGE_SIZE")


class Host:
    def __init__(self, folder):
        self.folder, self.enter, self.root = Path(folder), [], "/"
        # Linux ignores the limit on file locks, and children inherit it. So it marks our processes.
        self.mark = str(secrets.randbits(60))
        self.cgroups = cgroups()
        places = {"HOME": "home", "XDG_STATE_HOME": "store", "XDG_CACHE_HOME": "cache"}
        places["TMPDIR"] = "tmp"
        for name in [*places.values(), "work"]:
            (self.folder / name).mkdir()
        self.env = {variable: str(self.folder / name) for variable, name in places.items()}
        self.env["PATH"] = os.environ["PATH"]

    def path(self, name):
        """Leads into the mount namespace of the commands."""
        return Path(f"{self.root}{self.folder}", name)

    def start(self, *words, program=FUMEHOOD):
        marked = ["prlimit", f"--locks={self.mark}", program]
        return subprocess.Popen(
            list(map(str, [*self.enter, *marked, *words])),
            cwd=self.folder / "work",
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def run(self, *words, **options):
        return finish(self.start(*words, **options))

    def output(self, *words, **options):
        ran = self.run(*words, **options)
        assert ran.returncode == 0, ran
        return ran.stdout

    def shell(self, line):
        return self.output("-ec", line, program="sh")

    def owns(self, pid):
        return self.mark in proc(pid, "limits") and is_alive(pid)

    def processes(self):
        return [int(pid) for pid in os.listdir("/proc") if pid.isdigit() and self.owns(pid)]

    def kill(self, pids):
        """Returns whether there was any to kill."""
        pids = list(filter(self.owns, pids))
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return bool(pids)

    def assert_nothing_is_left(self):
        def abandoned_cgroups():
            # An empty cgroup waits for the next run to sweep it. Its name has its maker's id.
            self.output("run", "--policy", "strict", "--", "true")
            new = cgroups() - self.cgroups
            return [it for it in new if not is_alive(Path(it).name.split("-")[1])]

        eventually(lambda: not abandoned_cgroups())
        eventually(lambda: not self.processes() and not os.listdir(self.path("tmp")))
        assert str(self.folder) not in proc("self", "mountinfo")
        kept = ["store/fumehood/*/*", "store/fumehood/*.new", "cache/fumehood/images/*/*"]
        left = [it for pattern in kept for it in self.path("").glob(pattern)]
        assert not left, left


def finish(child):
    try:
        output = child.communicate(timeout=PATIENCE)
    finally:
        child.kill()
    return subprocess.CompletedProcess(child.args, child.returncode, *output)


class Interruption:
    """`run` returns whether the command succeeded. The first of each `kind` is only measured."""

    def __init__(self, host, chance):
        self.host, self.chance = host, chance
        self.tries, self.landed = collections.Counter(), collections.Counter()
        self.shares = collections.defaultdict(lambda: chance.uniform(0.1, 0.6) - GOLDEN_RATIO)

    def share(self, kind):
        """From 0 to 1. These steps spread even a few tries evenly."""
        self.tries[kind] += 1
        self.shares[kind] = (self.shares[kind] + GOLDEN_RATIO) % 1
        return self.shares[kind]


def is_supervisor(pid):
    """It has no arguments and leads a session. So does init, but in another pid namespace."""
    return proc(pid, "cmdline") == "fumehood\0" and f"NSsid:\t{pid}\n" in proc(pid, "status")


class Kills(Interruption):
    def __init__(self, host, chance):
        super().__init__(host, chance)
        self.durations = {}

    def run(self, kind, *words):
        host, running = self.host, list(filter(is_supervisor, self.host.processes()))
        victims = ["command", "group"] + ["supervisors"] * (words[0] not in ("image", "undo"))
        victim, has_landed = self.chance.choice(victims), False
        delay = self.durations[kind] * self.share(kind) if kind in self.durations else PATIENCE
        child, started = host.start(*words), time.monotonic()
        try:
            child.communicate(timeout=delay)
            self.durations[kind] = time.monotonic() - started
        except subprocess.TimeoutExpired:
            assert kind in self.durations, f"{kind} never ended"
            self.durations[kind] *= GROWTH
            print(f"killing the {victim} of {kind} after {delay * 1000:.1f} ms")
            if victim == "supervisors":
                has_landed = host.kill([*running, *filter(is_supervisor, descendants(child.pid))])
            else:
                # `timeout` and a job's cancellation kill the whole group.
                (os.killpg if victim == "group" else os.kill)(child.pid, signal.SIGKILL)
        ran = finish(child)
        has_landed |= ran.returncode == -signal.SIGKILL
        self.landed[kind] += has_landed
        assert (has_landed or ran.returncode == 0) and "panicked" not in ran.stderr, ran
        return ran.returncode == 0


class FullDisk(Interruption):
    """Puts one folder on a tmpfs that only the host's commands see, and shrinks that for a command."""

    ROOMY = "size=256m,nr_inodes=100k"

    def __init__(self, host, chance, name):
        super().__init__(host, chance)
        self.name, self.needs = name, {}
        # A size of 0 would mean no limit, so the disk is never empty.
        line = f'mount -t tmpfs -o {self.ROOMY},mode=755 small "$0"; echo >"$0/.used"; echo; exec sleep 1d'
        words = ["--mount", "--propagation", "private", "sh", "-ec", line, host.folder / name]
        self.holder = subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", "unshare", *words], stdout=subprocess.PIPE
        )
        if not self.holder.stdout.readline():
            self.close()
            cannot_run("mounting a small file system needs root")
        host.root = f"/proc/{self.holder.pid}/root"
        host.enter = ["nsenter", f"--target={self.holder.pid}", "--mount"]
        host.enter.append(f"--wd={host.path('work')}")

    def close(self):
        self.holder.kill()
        self.holder.communicate()

    def resize(self, options):
        place = self.host.folder / self.name
        return self.host.run("-o", f"remount,{options}", place, program="mount").returncode == 0

    def used(self):
        disk = os.statvfs(self.host.path(self.name))
        return {"size": disk.f_blocks - disk.f_bfree, "nr_inodes": disk.f_files - disk.f_ffree}

    def run(self, kind, *words):
        if kind not in self.needs:
            before = self.used()
            self.host.output(*words)
            # The margin is for temporary files.
            self.needs[kind] = {
                what: max(now - before[what], 0) + 4 for what, now in self.used().items()
            }
            return True
        # A folder takes no block on a tmpfs, so only a lack of inodes makes `mkdir` fail.
        lacking, unit = self.chance.choice([("size", PAGE), ("nr_inodes", 1)])
        free = int(self.needs[kind][lacking] * self.share(kind))
        eventually(lambda: self.resize(f"{lacking}={(self.used()[lacking] + free) * unit}"))
        print(f"leaving {free} of {lacking} for {kind}")
        ran = self.host.run(*words)
        assert self.resize(self.ROOMY)
        if ran.returncode:
            self.landed[kind] += 1
            self.needs[kind][lacking] *= GROWTH
            assert NO_SPACE.search(ran.stderr) and "panicked" not in ran.stderr, ran
        elif free:
            self.needs[kind][lacking] = min(self.needs[kind][lacking], free * 1.25 + 4)
        return ran.returncode == 0
