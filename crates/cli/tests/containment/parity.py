"""Prints what allowed file operations come to, which must be the same with and without the guard."""

import ctypes
import errno
import fcntl
import os
import pty
import socket
import threading
import time

WRITE = os.O_WRONLY | os.O_CREAT
STARTED_ON = os.sched_getaffinity(0)
INIT = f"/proc/{os.getppid()}"


def mode(path):
    return oct(os.lstat(path).st_mode)


def masked():
    for mask in [0o077, 0o002]:
        os.umask(mask)
        os.close(os.open(f"mask{mask}", WRITE))
        os.mkdir(f"folder{mask}")
        yield mode(f"mask{mask}"), mode(f"folder{mask}")


def flags(asked):
    opened = os.open("file", asked)
    return fcntl.fcntl(opened, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK)


def fifo():
    os.mkfifo("fifo")
    writer = threading.Thread(target=lambda: os.write(os.open("fifo", os.O_WRONLY), b"through"))
    writer.start()
    time.sleep(0.05)
    os.mkdir("made while the writer waits")
    return os.read(os.open("fifo", os.O_RDONLY), 9)


def bound(family, address):
    server = socket.socket(family)
    server.bind(address)
    return server.getsockname()


def own_terminal():
    child, master = pty.fork()
    if not child:
        os.write(os.open("/dev/tty", os.O_RDWR), b"mine")
        time.sleep(9)
    said = os.read(master, 4)
    os.kill(child, 9)
    return said


def keeps_its_processors():
    os.close(os.open("file", WRITE))
    return os.sched_getaffinity(0) == STARTED_ON


def after_closing_its_memory():
    ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)
    os.mkdir("after prctl")


STEPS = [
    lambda: list(masked()),
    lambda: os.write(os.open("file", WRITE | os.O_EXCL, 0o640), b"abcdef"),
    lambda: os.open("file", WRITE | os.O_EXCL),
    lambda: os.open("file/", WRITE),
    lambda: os.open("missing/x", WRITE),
    lambda: os.open("", WRITE),
    lambda: os.open(".", WRITE),
    lambda: os.open("x" * 300, WRITE),
    lambda: os.open("x/" * 3000, WRITE),
    lambda: os.open("x", WRITE, dir_fd=999),
    lambda: [flags(os.O_RDWR | extra) for extra in [0, os.O_APPEND, os.O_NONBLOCK]],
    lambda: os.get_inheritable(ctypes.CDLL(None).open(b"file", os.O_WRONLY)),
    lambda: (os.symlink("file", "link"), os.open("link", WRITE | os.O_NOFOLLOW)),
    lambda: (os.symlink("loop", "loop"), os.open("loop", WRITE)),
    lambda: (os.symlink("new", "dangling"), os.close(os.open("dangling", WRITE)), mode("new")),
    lambda: (os.truncate("link", 2), os.stat("file").st_size),
    lambda: (os.utime("link", (5, 6), follow_symlinks=False), os.lstat("link").st_mtime_ns // 10**6),
    lambda: (os.utime("link", ns=(7, 8)), os.stat("file").st_mtime_ns),
    lambda: (os.chmod("link", 0o600), mode("file")),
    lambda: os.chown("file", 0, 0),
    lambda: (os.setxattr("file", "user.a", b"b"), os.getxattr("file", "user.a"), os.removexattr("file", "user.a")),
    lambda: (os.link("link", "link2", follow_symlinks=False), mode("link2")),
    lambda: (os.mkdir("a//"), os.mkdir("a/b"), os.rename("a/", "c"), os.listdir("c")),
    lambda: os.rename("file", "c"),
    lambda: os.rename("file", os.path.expanduser("~/elsewhere")),
    lambda: os.rmdir("c"),
    lambda: os.rmdir("c/."),
    lambda: os.mkdir("/"),
    lambda: os.unlink("c"),
    lambda: os.unlink("file/"),
    lambda: os.mkdir(b"\xff\xfe"),
    lambda: os.write(os.open("/dev/stdout", os.O_WRONLY), b""),
    lambda: os.write(os.open(f"/proc/self/task/{os.getpid()}/comm", os.O_WRONLY), b"named"),
    lambda: os.open(f"{INIT}/mem", os.O_RDWR),
    lambda: os.open(f"{INIT}/fd/0", os.O_RDWR),
    lambda: os.open(f"{INIT}/root{os.getcwd()}/x", WRITE),
    fifo,
    lambda: bound(socket.AF_UNIX, "c/b/socket"),
    lambda: bound(socket.AF_UNIX, "c/b/socket"),
    lambda: bound(socket.AF_UNIX, f"\0fumehood{os.getpid()}")[:9],
    lambda: bound(socket.AF_UNIX, "/proc/self/cwd/c/socket") and mode("c/socket"),
    lambda: bound(socket.AF_INET, ("127.0.0.1", 0))[0],
    own_terminal,
    keeps_its_processors,
    after_closing_its_memory,
]

for number, step in enumerate(STEPS):
    try:
        print(number, step())
    except OSError as error:
        print(number, errno.errorcode[error.errno])
