"""A template: a Python that has made its imports, and forks once for each job.

It was started as `python3 main.py`, and imports this file as `sitecustomize`. Only a fork ever
returns from that import, and the interpreter then runs the job's script as it would any other.
Nothing here decides a wall. A fork makes the calls that it is sent, and tells their results.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import atexit
import contextlib
import ctypes
import gc
import io
import itertools
import json
import opcode
import os
import struct
import sys
from importlib.util import find_spec
from types import FrameType, ModuleType

from job_start import start_job, step_aside

SOCKET = 3
PID_NAMESPACE = 4
PARENTS_SOCKET = 5
MOST_DESCRIPTORS = 24
FIRST_ARGUMENT_BYTES = 4096
STREAMS = struct.Struct("3i")
CALL = struct.Struct("7q")
RETURNS = {number for name, number in opcode.opmap.items() if name.startswith("RETURN_")}
WIDE = f"utf-32-{sys.byteorder[0]}e"
SETTINGS_WORDS = 64
COMMON_MODULES = "bisect collections copy functools heapq itertools math random re string typing"

libc = ctypes.PyDLL(None, use_errno=True)
libc.syscall.argtypes = [ctypes.c_long] * 7
libc.syscall.restype = ctypes.c_long
system_call, enter, plain_fork, leave = libc.syscall, libc.setns, libc.fork, libc.exit
keep_for_ever = ctypes.pythonapi.Py_IncRef
keep_for_ever.argtypes = [ctypes.py_object]
buffer = ctypes.create_string_buffer(32 << 10)
preloaded: dict[str, object] = {}
absent: dict[str, None] = {}
scratch = os.path.dirname(os.path.dirname(__file__))
mentions: list[tuple[int, str]] = []
moving_variables: list[str] = []


def prepare(frames: list[FrameType]) -> dict[str, object]:
    """Returns what to tell the monitor."""
    folder = os.path.dirname(__file__)
    with open(os.path.join(folder, "preload"), encoding="utf-8") as listed:
        chosen = listed.read().split()
    keep_for_ever(sys.modules[__name__])
    keep_for_ever(sys.modules.pop("job_start"))
    step_aside(folder)
    expect_a_file_as_input()
    if scratch != "/sandbox":
        mentions.extend(find_mentions(os.path.basename(scratch)))
    # The first to be registered is the last to run.
    atexit.register(at_exit, frames, not atexit._ncallbacks())
    for name in COMMON_MODULES.split() + chosen:
        try:
            __import__(name)
        except Exception as error:  # noqa: BLE001
            return {"Err": {"Import": f"{name}: {type(error).__name__}: {error}"[:1000]}}
    if _thread._count():
        return {"Err": {"Other": "a preloaded module started a thread, which a fork would lack"}}
    moving_variables.extend(key for key, value in os.environ.items() if scratch in value)
    sys.stdout.flush()
    sys.stderr.flush()
    preloaded.update(sys.modules)
    for name in ("__main__", "builtins", "sys"):
        del preloaded[name]
    keep_for_ever(preloaded)
    # Every fork would look for this module again, and find out that its script is no archive.
    if not find_spec("usercustomize"):
        absent["usercustomize"] = None
    sys.modules.update(absent)  # type: ignore[arg-type]
    for path, finder in list(sys.path_importer_cache.items()):
        # A job's own files may be there.
        if finder is None or path.startswith((scratch, "/tmp", "/dev/shm")):
            del sys.path_importer_cache[path]
    sys.path_importer_cache[os.path.abspath(sys.argv[0])] = None
    # A collection would write to every object, and so copy every page into the fork.
    gc.collect()
    gc.freeze()
    # A frozen one would never be collected, and what the script leaves in it never closed.
    frozen, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    vars(sys.modules["__main__"]).update(vars(frozen))
    modules = sorted({name.partition(".")[0] for name in sys.modules})
    return {"Ok": {"buffer": ctypes.addressof(buffer), "modules": modules}}


def expect_a_file_as_input() -> None:
    """`sys.stdin` was made for the template's socket, and has noted that it cannot seek."""
    old, socket, null = sys.stdin, os.dup(0), os.open(os.devnull, os.O_RDONLY)
    os.dup2(null, 0)
    new = open(0, encoding=old.encoding, errors=old.errors, newline="\n", closefd=False)  # noqa: SIM115
    new.buffer.raw.name = "<stdin>"  # type: ignore[attr-defined]
    sys.stdin = sys.__stdin__ = new  # type: ignore[misc]
    os.dup2(socket, 0)
    os.close(socket)
    os.close(null)


def fork_on_request() -> None:
    """Returns only in a grandchild, whose parent becomes the sandbox's init or leaves it to one."""
    requests = _socket.socket(fileno=0)
    room = _socket.CMSG_SPACE(4 * MOST_DESCRIPTORS)
    _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)
    for request in iter(lambda: requests.recvmsg(1, room)[0], b""):
        begets = request == b"b"
        # Python's own work after a fork is left to the second one.
        if (begets or enter(PID_NAMESPACE, 0) == 0) and plain_fork() == 0:
            os.setsid()
            if begets:
                os.write(PARENTS_SOCKET, make_calls(PARENTS_SOCKET))
            if os.fork():
                if begets:
                    os.write(PARENTS_SOCKET, make_calls(PARENTS_SOCKET))
                break
            if begets:
                os.closerange(PARENTS_SOCKET, SOCKET + MOST_DESCRIPTORS)
            requests.detach()
            _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
            return
        os.closerange(SOCKET, SOCKET + MOST_DESCRIPTORS)
    os._exit(0)


def make_calls(source: int) -> bytes:
    length = os.readv(source, [buffer])
    if not length:
        os._exit(125)
    (first,) = struct.unpack_from("q", buffer)
    results = []
    for call in CALL.iter_unpack(memoryview(buffer)[first:length]):
        result = system_call(*call)
        results.append(result if result >= 0 else -ctypes.get_errno())
    return struct.pack(f"{len(results)}q", *results)


def find_mentions(name: str) -> list[tuple[int, str]]:
    """Where C has the scratch's name, and in which encoding: the variables, and the script's path."""
    found = []
    variables = ctypes.POINTER(ctypes.c_void_p).in_dll(libc, "environ")
    for address in itertools.takewhile(bool, (variables[place] for place in itertools.count())):
        place = ctypes.string_at(address).find(name.encode())
        if place >= 0:
            found.append((address + place, "ascii"))
    # Before Python 3.9 the path stays relative.
    if sys.hexversion < 0x03090000:
        return found
    get_settings = ctypes.pythonapi._Py_GetConfig
    get_settings.restype = ctypes.POINTER(ctypes.c_uint64)
    path = os.path.abspath(sys.argv[0]).encode(WIDE)
    with open("/proc/self/mem", "rb", 0) as memory:
        for address in get_settings()[:SETTINGS_WORDS]:
            with contextlib.suppress(OSError, OverflowError):
                if os.pread(memory.fileno(), len(path), address) == path:
                    return [*found, (address + path.index(name.encode(WIDE)), WIDE)]
    raise LookupError("this Python keeps its script's path in an unknown place")


def move_to_own_scratch() -> None:
    """Without mounts, a job's scratch has another name than the template's, of the same length."""
    old, new = scratch, os.path.dirname(os.getcwd())
    if old == new:
        return
    for address, encoding in mentions:
        name = os.path.basename(new).encode(encoding)
        ctypes.memmove(address, name, len(name))
    for key in moving_variables:
        os.environ[key] = os.environ[key].replace(old, new)
    sys.path[:] = [entry.replace(old, new) for entry in sys.path]
    sys.path_importer_cache[os.path.abspath(sys.argv[0])] = None
    for module, attribute in ("site", "USER_BASE"), ("site", "USER_SITE"), ("tempfile", "tempdir"):
        value = getattr(sys.modules.get(module), attribute, None)
        if isinstance(value, str):
            setattr(sys.modules[module], attribute, value.replace(old, new))


def await_job() -> None:
    # `random` reseeds itself after a fork.
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "threading" in sys.modules:
        # Before Python 3.13 a fork keeps its parent's.
        sys.modules["threading"].main_thread()._native_id = _thread.get_native_id()
    sock = _socket.socket(fileno=SOCKET)
    text, control, _, _ = sock.recvmsg(FIRST_ARGUMENT_BYTES, _socket.CMSG_SPACE(STREAMS.size))
    if not control:
        os._exit(125)
    for place, stream in enumerate(STREAMS.unpack(control[0][2])):
        os.dup2(stream, place)
        os.close(stream)
    words = (text + b"".join(iter(lambda: sock.recv(4096), b""))).split(b"\0")[:-1]
    sock.close()
    end = words.index(b"")
    for name, _, value in (word.partition(b"=") for word in words[:end]):
        os.environb[name] = value
    arguments = [os.fsdecode(word) for word in words[end + 2 :]]
    sys.argv += arguments
    getattr(sys, "orig_argv", []).extend(arguments)


def expect_script(frames: list[FrameType]) -> None:
    """Adds the script's frame to `frames`, by tracing for just as long as it takes to start."""

    def notice(frame: FrameType, *_: object) -> None:
        if frame.f_globals is vars(sys.modules["__main__"]):
            sys.settrace(None)
            frames.append(frame)
            for name in absent:
                del sys.modules[name]

    sys.settrace(notice)


def at_exit(frames: list[FrameType], is_last: bool) -> None:
    """Spares the preloaded modules from being torn down, unless the job could tell."""
    has_returned = any(frame.f_code.co_code[frame.f_lasti] in RETURNS for frame in frames)
    frames.clear()
    with contextlib.suppress(Exception):
        if is_last and is_all_settled():
            # The status is known only if the script ran to its end.
            if has_returned:
                leave(0)
            for name in preloaded:
                sys.modules.pop(name, None)
            return
    preloaded.clear()
    gc.unfreeze()


def is_all_settled() -> bool:
    """Whether no object is left with a file to close or a finalizer to run."""
    made = gc.get_objects()
    kinds = {kind for kind in set(map(type, made)) if hasattr(kind, "__del__")}
    if kinds and any(type(it) in kinds and not is_closed_file(it) for it in made):
        return False
    for stream, own in (sys.stdout, sys.__stdout__), (sys.stderr, sys.__stderr__):
        if own is None or stream is not own:
            return False
        own.flush()
    # If the job has frozen objects too, they were not looked at. The listing has one descriptor.
    return id(sys.modules["__main__"]) in map(id, made) and len(os.listdir("/proc/self/fd")) <= 4


def is_closed_file(thing: object) -> bool:
    return type(thing).__module__ == "_io" and isinstance(thing, io.IOBase) and thing.closed


try:
    script: list[FrameType] = []
    announcement = prepare(script)
    os.write(0, json.dumps(announcement).encode())
    if "Err" in announcement:
        os._exit(1)
    fork_on_request()
    answer = make_calls(SOCKET)
    move_to_own_scratch()
    os.write(SOCKET, answer)
    await_job()
    start_job()
    expect_script(script)
    # Only `atexit` may hold the frame, and through it the script's objects.
    del script
except BaseException as error:  # noqa: BLE001
    # `site` would swallow it, and go on to the script.
    print(repr(error), file=sys.stderr, flush=True)
    os._exit(125)
if __name__ not in sys.modules:
    # To `site` this says that there is no such module, as a cold job would find.
    raise ImportError(name=__name__)
