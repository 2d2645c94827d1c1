"""Runs Python cells: requests come on standard input, and messages leave in frames.

The arguments are the texts of display.py and magics.py. Every context pays for compiling this file
and for what it imports, so it keeps to C modules and leaves the rest to those two.
"""

import _ast
import _json
import _signal  # type: ignore[import-not-found]
import _thread
import builtins
import os
import site
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

PIECE = 4000 - len("\x1e0123456789abcdef+\n")
PLAIN = (int, float, complex, bool, str, bytes, list, tuple, dict, set)
CO_COROUTINE = 0x80
CO_FUTURES = 0x1FE0000
WATCHED = ("linecache", "matplotlib", "IPython.core.display", "IPython.core.display_functions")

PID = os.getpid()
REQUESTS, OUT, ERR = os.dup(0), os.dup(1), os.dup(2)
SOURCES = dict(zip(("display", "magics"), sys.argv[1:]))
# A virtual environment has no user site, so it gets a writable one of its own in this folder.
OVERLAY = f"{site.getuserbase()}/share/fumehood{sys.prefix}"
PACKAGES = site.getusersitepackages()
if not site.ENABLE_USER_SITE:
    PACKAGES = PACKAGES.replace(site.getuserbase(), OVERLAY, 1)

main = type(sys)("__main__")
cells: "dict[str, str]" = {}
parts: "dict[str, Any]" = {}
writing = _thread.RLock()
mark = ""
flags = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
deferred = False
loop: "Any" = None


def load(name: str) -> "Any":
    if name not in parts:
        part = type(sys)(f"_kernel_{name}")
        exec(compile(SOURCES[name], "<kernel>", "exec"), vars(part))  # noqa: S102
        parts[name] = part
    return parts[name]


def flush() -> None:
    for name in ("stdout", "stderr", "__stdout__", "__stderr__"):
        try:
            getattr(sys, name).flush()
        except Exception:  # noqa: BLE001, S110
            pass  # A cell can put anything there.


def flush_native() -> None:
    """C's buffers. Importing `ctypes` would slow every context, and what loads C code mostly has."""
    try:
        sys.modules["ctypes"].CDLL(None).fflush(None)
    except Exception:  # noqa: BLE001, S110
        pass


def write(descriptor: int, frame: str) -> None:
    while True:
        try:
            os.write(descriptor, frame.encode())
            return
        except BlockingIOError:  # Children share the pipe's flags.
            os.set_blocking(descriptor, True)


def send(message: str) -> None:
    with writing:
        flush()
        start = f"\x1e{mark}"
        for at in range(0, len(message), PIECE):
            more = "+" if at + PIECE < len(message) else "."
            write(OUT, f"{start}{more}{message[at : at + PIECE]}\n")


def interrupt(_number: int, frame: "FrameType | None") -> None:
    """Asks the stack whether a cell is running, since a flag would race with a second signal."""
    global deferred
    while frame and frame.f_code is not attempt.__code__:
        if frame.f_code is send.__code__ or frame.f_code is serve.__code__:
            deferred = True
            return
        frame = frame.f_back
    raise KeyboardInterrupt


def attempt(action: "Callable[[], object]") -> None:
    global deferred
    deferred = False
    action()


def remember(*names: str) -> None:
    """Gives cells' lines to tracebacks and to `inspect`."""
    cache = getattr(sys.modules.get("linecache"), "cache", None)
    if cache is not None:
        for name in names:
            lines = cells[name].replace("\r\n", "\n").split("\n")
            cache[name] = (len(cells[name]), None, [f"{line}\n" for line in lines], name)


class Watcher:
    """A finder and loader that adapts the `WATCHED` modules once something else imports them."""

    def __init__(self, loader: "Any" = None) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self.loader, name)

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name in WATCHED:
            for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
                spec: Any = hasattr(finder, "find_spec") and finder.find_spec(name, path, target)
                if spec:
                    spec.loader = spec.loader and Watcher(spec.loader)
                    return spec
        return None

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        if module.__name__ == "linecache":
            remember(*cells)
        else:
            load("display").adapt(module)


class Json:
    """The settings that the C scanner reads from a decoder."""

    strict = object_hook = object_pairs_hook = None
    parse_int, parse_float, parse_constant = int, float, float


def refresh_imports() -> None:
    if PACKAGES not in sys.path and os.path.isdir(PACKAGES):
        sys.path.insert(sys.path.index("") + 1 if "" in sys.path else 0, PACKAGES)
        site.addsitedir(PACKAGES)
    # `importlib.invalidate_caches` would import `importlib.metadata` and read archives again.
    finder: Any
    for path, finder in list(sys.path_importer_cache.items()):
        if finder is None or path[:1] != "/":
            sys.path_importer_cache.pop(path, None)
        elif hasattr(finder, "_path_mtime"):
            finder.invalidate_caches()


def wait_for(steps: "list[CodeType]", scope: "dict[str, Any]") -> object:
    import asyncio

    async def cell() -> object:
        for step in steps:
            value = eval(step, vars(main), scope)
            if step.co_flags & CO_COROUTINE:
                value = await value
        return value

    global loop
    if loop is None or loop.is_closed():
        loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    task = loop.create_task(cell())
    try:
        return loop.run_until_complete(task)
    finally:
        # An interrupted cell must not resume during a later one.
        if task.cancel():
            loop.run_until_complete(asyncio.wait([task], timeout=1))
        if task.done() and not task.cancelled():
            task.exception()


def evaluate(code: str, name: str, scope: "dict[str, Any]") -> object:
    """Runs the code, and gives the value of its last expression unless `;` follows that."""
    global flags
    cells[name] = code
    remember(name)
    try:
        tree: Any = compile(code, name, "exec", flags | _ast.PyCF_ONLY_AST, True)
    except SyntaxError:
        tree = None
    if tree is None:
        code = load("magics").translate(code)
        tree = compile(code, name, "exec", flags | _ast.PyCF_ONLY_AST, True)
    last: Any = tree.body.pop() if tree.body and type(tree.body[-1]) is _ast.Expr else None
    steps = [compile(tree, name, "exec", flags, True)]
    flags |= steps[0].co_flags & CO_FUTURES
    if last:
        tree = sys.modules["_ast"].Expression(last.value)
        steps.append(compile(tree, name, "eval", flags, True))
    if (steps[0].co_flags | steps[-1].co_flags) & CO_COROUTINE:
        value = wait_for(steps, scope)
    else:
        for step in steps:
            value = eval(step, vars(main), scope)
    rest = last and code.encode().splitlines()[last.end_lineno - 1][last.end_col_offset :]
    return None if rest and rest.lstrip()[:1] == b";" else value


def execute(request: "dict[str, Any]") -> None:
    os.environ.update(request.get("env") or ())
    refresh_imports()
    value = evaluate(request["code"].lstrip("\ufeff"), f"<cell {request['count']}>", vars(main))
    if value is None or os.getpid() != PID:
        return
    vars(main)["_"] = value
    if type(value) in PLAIN:
        data = '{"text/plain":' + _json.encode_basestring_ascii(repr(value))
        send('{"type":"result","main":true,"data":' + data + "}}")
    else:
        load("display").show(value, main=True)


def display(*objects: object, **options: "Any") -> "Any":
    """Shows each object as a result. With `raw=True`, each maps media types to data."""
    return load("display").display(*objects, **options)


def restore_streams() -> None:
    os.dup2(OUT, 1)
    os.dup2(ERR, 2)
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        try:
            if not getattr(getattr(sys, name), "closed", False):
                continue
        except (AttributeError, ValueError):  # Deleted or detached.
            pass
        file = descriptor or os.devnull
        stream = open(file, "rww"[descriptor], 1, "utf-8", "backslashreplace", None, not descriptor)  # noqa: SIM115
        setattr(sys, name, stream)


def answer(request: "dict[str, Any]") -> None:
    saved = {name: os.environ.get(name) for name in request.get("env") or ()}
    failure = None
    for action in (lambda: execute(request), lambda: parts and load("display").finish_figures()):
        try:
            attempt(action)
        except BaseException as error:  # noqa: BLE001
            failure = error if failure is None else failure
        if os.getpid() != PID:
            try:
                os._exit(load("display").exit_status(failure))
            finally:
                os._exit(1)
    _signal.signal(_signal.SIGINT, interrupt)
    if failure is not None:
        load("display").report(failure)
    for name, value in saved.items():
        if value is not None:
            os.environ[name] = value
        elif name in os.environ:
            del os.environ[name]
    flush()
    flush_native()
    restore_streams()
    write(ERR, f"\x1e{mark}.\n")
    send('{"type":"done"}')


def serve() -> None:
    global mark
    _signal.signal(_signal.SIGINT, interrupt)
    with open(os.devnull, "rb", 0) as nothing:
        os.dup2(nothing.fileno(), 0)
    stream: Any
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
        stream.reconfigure(write_through=True)  # Text then keeps its order with bytes.
    sys.argv = [""]
    sys.modules.update(_kernel=sys.modules["__main__"], __main__=main)
    sys.meta_path.insert(0, Watcher())
    vars(main)["__builtins__"] = builtins
    vars(builtins)["display"] = display
    # The current folder follows the standard library, so that no file there breaks the kernel.
    path = [entry for entry in sys.path if entry]
    at = next((at for at, entry in enumerate(path) if entry.endswith("-packages")), len(path))
    sys.path[:] = [*path[:at], "", *path[at:]]

    scan = _json.make_scanner(Json)  # type: ignore[arg-type]
    with open(REQUESTS, "rb") as requests:
        for line in requests:
            request = scan(line.decode(), 0)[0]
            mark = request["mark"]
            answer(request)
    _signal.signal(_signal.SIGINT, _signal.SIG_IGN)
    _thread.start_new_thread(limit_shutdown, ())


def limit_shutdown() -> None:
    """An ordinary exit flushes the cells' files, but would wait for their threads for ever."""
    time.sleep(1)
    os._exit(0)


if __name__ == "__main__":
    serve()
