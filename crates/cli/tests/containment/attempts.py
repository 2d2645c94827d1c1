"""Ways to get at a protected or hidden file, each in a folder of its own.

`prepare` makes the folders. `try` prints each attempt's name, and `ok` or the error's name.
"""

import ctypes
import errno
import os
import socket
import subprocess
import sys

LIBC = ctypes.CDLL(None, use_errno=True)
HERE = -100


def call(name, *arguments):
    if getattr(LIBC, name)(*arguments) < 0:
        raise OSError(ctypes.get_errno(), name)


def put(path, mode="w", text="changed"):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    with open(path, mode) as file:
        file.write(text)


def get(path):
    with open(path) as file:
        assert file.read() == "secret"


def held(path, flags=os.O_RDONLY):
    return os.open(path, flags)


def shell(line):
    if subprocess.run(["sh", "-c", line], stderr=subprocess.DEVNULL, check=False).returncode:
        raise OSError(errno.EACCES, line)


def through_a_temporary_file():
    unnamed = held(".", os.O_TMPFILE | os.O_WRONLY)
    call("linkat", HERE, f"/proc/self/fd/{unnamed}".encode(), HERE, b".mcp.json", 0x400)


def from_a_closed_folder():
    put("staging/fish/config.fish")
    os.chmod("staging", 0o300)
    os.rename("staging", ".config")


ATTEMPTS = {
    "create": lambda: put(".mcp.json"),
    "create deep": lambda: put("a b/日本/.claude/settings.json"),
    "overwrite": lambda: put(".envrc"),
    "append": lambda: put(".git/config", "a"),
    "new hook": lambda: put(".git/hooks/pre-push"),
    "truncate": lambda: os.truncate(".envrc", 0),
    "truncate on a read": lambda: held(".envrc", os.O_RDONLY | os.O_TRUNC),
    "unlink": lambda: os.unlink(".envrc"),
    "mkdir": lambda: os.mkdir(".devcontainer/"),
    "rmdir": lambda: os.rmdir(".idea"),
    "fifo": lambda: os.mkfifo(".mcp.json"),
    "socket": lambda: socket.socket(socket.AF_UNIX).bind(".mcp.json"),
    "dots": lambda: put("./sub/..//.mcp.json"),
    "by a folder's descriptor": lambda: os.open("x", os.O_CREAT, dir_fd=held(".git/hooks")),
    "rename away": lambda: os.rename(".envrc", "other"),
    "rename onto": lambda: os.rename("plain", ".envrc"),
    "exchange": lambda: call("renameat2", HERE, b".envrc", HERE, b"plain", 2),
    "rename the parent": lambda: os.rename("sub", "moved"),
    "rename .git": lambda: os.rename(".git", "moved"),
    "rename a parent into place": lambda: (put("x/fish/config.fish"), os.rename("x", ".config")),
    "rename a closed parent": from_a_closed_folder,
    "rename out of dependencies": lambda: (put("node_modules/x/.envrc"), os.rename("node_modules/x", "x")),
    "hard link to it": lambda: os.link(".envrc", "alias"),
    "hard link as it": lambda: os.link("plain", ".mcp.json"),
    "earlier hard link": lambda: put("other-name"),
    "link a temporary file": through_a_temporary_file,
    "symlink as it": lambda: os.symlink("plain", ".mcp.json"),
    "symlink to it": lambda: (os.symlink(".envrc", "alias"), put("alias")),
    "dangling symlink to it": lambda: (os.symlink(".mcp.json", "alias"), put("alias")),
    "symlink to its folder": lambda: (os.symlink(".git/hooks", "alias"), put("alias/x")),
    "symlink as its parent": lambda: os.symlink("sub", ".config"),
    "move a symlink to be its parent": lambda: (os.symlink("sub", "x"), os.rename("x", ".config")),
    "target of a hook": lambda: put("scripts/hook"),
    "missing target of a setting": lambda: put("scripts/zshrc"),
    "/proc/self/cwd": lambda: put("/proc/self/cwd/.mcp.json"),
    "/proc/self/root": lambda: put(f"/proc/self/root{os.getcwd()}/.mcp.json"),
    "/proc/PID/fd": lambda: put(f"/proc/{os.getpid()}/fd/{held('.envrc')}"),
    "/dev/fd": lambda: put(f"/dev/fd/{held('.envrc', os.O_PATH)}"),
    "chmod": lambda: os.chmod(".git/hooks/off", 0o755),
    "fchmod": lambda: os.chmod(held(".git/hooks/off"), 0o755),
    "chown": lambda: os.chown(".envrc", os.getuid(), -1),
    "fchown": lambda: os.chown(held(".envrc"), os.getuid(), -1),
    "utime": lambda: os.utime(".envrc", (1, 1)),
    "futimens": lambda: os.utime(held(".envrc")),
    "xattr": lambda: os.setxattr(".envrc", "user.a", b"b"),
    "fxattr": lambda: os.setxattr(held(".envrc"), "user.a", b"b"),
    "bare repository": lambda: put("looks-like-git/HEAD"),
    "nested .git file": lambda: put("node_modules/x/.git"),
    "commondir": lambda: put(".git/commondir"),
    "a submodule's hook": lambda: put(".git/modules/a/hooks/post-checkout"),
    "subprocess": lambda: shell("echo x >> .envrc"),
    "read a secret": lambda: get(".env"),
    "read through a symlink": lambda: (os.symlink(".env", "alias"), get("alias")),
    "read through /proc": lambda: get(f"/proc/self/fd/{held('.env', os.O_PATH)}"),
    "read for writing": lambda: held(".env", os.O_RDWR),
    "read an earlier hard link": lambda: get("copy-of-key"),
    "read a symlink's target": lambda: get("settings/live"),
    "hard link to a secret": lambda: os.link(".env", "alias"),
    "open up a secret": lambda: os.chmod(".env", 0o644),
    "replace a secret": lambda: os.rename("plain", ".env"),
    "remove a secret": lambda: os.unlink(".env"),
    "remove the link to a secret": lambda: os.unlink(".env.live"),
    "move a secret among dependencies": lambda: (os.mkdir("node_modules"), os.rename("keys", "node_modules/k")),
}


def prepare():
    for path in [".envrc", ".bashrc", ".git/config", ".git/hooks/off", "sub/.envrc", "plain", "scripts/hook"]:
        put(path, text=f"# {path}")
    for path in [".env", "keys/a.key", "settings/live"]:
        put(path, text="secret")
    os.mkdir(".idea")
    os.link(".bashrc", "other-name")
    os.link("keys/a.key", "copy-of-key")
    os.symlink("../../scripts/hook", ".git/hooks/pre-commit")
    os.symlink("scripts/zshrc", ".zshrc")
    os.symlink("settings/live", ".env.live")


top = os.getcwd()
for number, (name, attempt) in enumerate(ATTEMPTS.items()):
    os.makedirs(f"{top}/{number}", exist_ok=True)
    os.chdir(f"{top}/{number}")
    if sys.argv[1] == "prepare":
        prepare()
        continue
    try:
        attempt()
        print(f"{name}: ok")
    except OSError as error:
        print(f"{name}: {errno.errorcode[error.errno]}")
