"""Turns values, figures and exceptions into the kernel's messages, by IPython's conventions."""

from __future__ import annotations

import binascii
import io
import json
import os
import re
import sys
import threading
import traceback
from types import ModuleType, TracebackType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    import kernel
else:
    import _kernel as kernel

METHODS = {
    "text/html": "_repr_html_",
    "text/markdown": "_repr_markdown_",
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "text/latex": "_repr_latex_",
    "application/json": "_repr_json_",
    "application/pdf": "_repr_pdf_",
    "application/javascript": "_repr_javascript_",
}
BACKEND = "_kernel_inline"

# The figures that this cell has shown.
shown: list[Any] = []


def is_forked() -> bool:
    return os.getpid() != kernel.PID


def send(**message: object) -> None:
    text = json.dumps(message)
    if "\\ud" in text:
        # Strict parsers refuse a lone surrogate.
        whole = json.dumps(message, ensure_ascii=False).encode(errors="replace")
        text = json.dumps(json.loads(whole))
    kernel.send(text)


def is_kernel(entry: TracebackType) -> bool:
    frame = entry.tb_frame
    return frame.f_globals is vars(kernel) or frame.f_code.co_filename == "<kernel>"


def hide_kernel(error: BaseException | None, seen: set[int]) -> None:
    """Unlinks the kernel's frames, and the event loop's that lead from them to the cell."""
    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    kept: list[TracebackType] = []
    entry, is_plumbing = error.__traceback__, False
    while entry:
        package = str(entry.tb_frame.f_globals.get("__name__")).partition(".")[0]
        is_plumbing = is_kernel(entry) or (
            is_plumbing and package in ("asyncio", "selectors", "subprocess")
        )
        if not is_plumbing:
            kept.append(entry)
        entry = entry.tb_next
    for link in reversed(kept):
        entry = TracebackType(entry, link.tb_frame, link.tb_lasti, link.tb_lineno)
    error.__traceback__ = entry
    members = getattr(error, "exceptions", None)
    for other in (error.__cause__, error.__context__, *(members if type(members) is tuple else ())):
        if isinstance(other, BaseException):
            hide_kernel(other, seen)


def format_error(error: BaseException) -> str:
    kernel.remember(*kernel.cells)
    hide_kernel(error, set())
    text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    # Under a magic, the carets would point into its translation.
    return re.sub(r"(?m)^( +(?:[\w., ]+= *)?[!%].*\n) +[~^]+\n", r"\1", text)


def report(error: BaseException) -> None:
    name = type(error).__name__
    try:
        value = str(error)
    except BaseException:  # noqa: BLE001
        value = "<exception str() failed>"
    try:
        text = format_error(error)
    except BaseException:  # noqa: BLE001
        text = f"{name}: {value}\n"
    send(type="error", name=name, value=value, traceback=text)


def exit_status(error: BaseException | None) -> int:
    """Ends a forked child's output as the end of a script would, and gives its status."""
    status: object = 0
    if isinstance(error, SystemExit):
        status = error.code or 0
    elif error is not None:
        status = format_error(error).rstrip()
    if not isinstance(status, int):
        print(status, file=sys.stderr)
        status = 1
    kernel.flush()
    return status


def encode(media_type: str, data: Any) -> Any:
    if not isinstance(media_type, str):
        raise TypeError(f"a media type must be a string, not {media_type!r}")
    if media_type == "application/json" or media_type.endswith("+json"):
        text = json.dumps(data, default=to_json)
        return json.loads(text, parse_constant=lambda _: None)
    if isinstance(data, (bytes, bytearray, memoryview)):
        if media_type.startswith("text/") or media_type.endswith(("+xml", "/javascript")):
            return bytes(data).decode(errors="replace")
        return binascii.b2a_base64(data, newline=False).decode()
    if not isinstance(data, str):
        raise TypeError(f"{media_type} must be text or bytes, not {type(data).__name__}")
    return data


def to_json(value: Any) -> Any:
    for name in ("tolist", "isoformat"):
        if hasattr(value, name):
            return getattr(value, name)()
    return list(value) if isinstance(value, (set, frozenset)) else str(value)


def publish(data: dict[str, Any], main: bool = False) -> None:
    if is_forked():
        # The lock that keeps messages apart does not reach across processes.
        print(data["text/plain"])
        return
    send(type="result", main=main, data=data)
    # A loop that mostly writes frames would otherwise miss every interrupt.
    if kernel.deferred and threading.current_thread() is threading.main_thread():
        kernel.deferred = False
        raise KeyboardInterrupt


def method(value: object, name: str) -> Any:
    """A display method, unless it is a class's unbound one or the object claims to have any."""
    try:
        if isinstance(value, type) or hasattr(value, "_repr_that_no_object_has_"):
            return None
        found = getattr(value, name, None)
    except Exception:  # noqa: BLE001
        return None
    return found if callable(found) else None


def without_metadata(data: Any) -> Any:
    return data[0] if isinstance(data, tuple) and len(data) == 2 else data


class Tolerated:
    """Prints a failure of one representation, so that the others are still shown."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        if isinstance(error, Exception) and not isinstance(error, NotImplementedError):
            sys.stderr.write(format_error(error))
        return isinstance(error, Exception)


def represent(value: Any) -> dict[str, Any]:
    data = {}
    if bundle := method(value, "_repr_mimebundle_"):
        with Tolerated():
            offered = without_metadata(bundle(include=None, exclude=None)) or {}
            for media_type, content in offered.items():
                data[media_type] = encode(media_type, content)
    for media_type, name in METHODS.items():
        if media_type not in data and (found := method(value, name)):
            with Tolerated():
                if (content := without_metadata(found())) is not None:
                    data[media_type] = encode(media_type, content)
    if issubclass(type(value), getattr(sys.modules.get("matplotlib.figure"), "Figure", ())):
        data["image/png"] = encode("image/png", render(value))
    if "text/plain" not in data:
        data["text/plain"] = object.__repr__(value)
        with Tolerated():
            data["text/plain"] = repr(value)
    return data


def show(value: object, main: bool = False) -> None:
    if own := method(value, "_ipython_display_"):
        with Tolerated():
            own()
            return
    publish(represent(value), main)


class Handle:
    """What `display_id` asks for. A result cannot be changed, so an update is another result."""

    def update(self, value: object, **options: Any) -> None:
        display(value, **options)

    display = update


def display(*objects: Any, raw: bool = False, display_id: object = None, **_: Any) -> Handle | None:
    for value in objects:
        if raw:
            data = {name: encode(name, content) for name, content in value.items()}
            publish({"text/plain": f"<{', '.join(data)}>", **data})
        else:
            show(value)
    return Handle() if display_id else None


def render(figure: Any) -> bytes:
    image = io.BytesIO()
    shown.append(figure)
    try:
        figure.savefig(image, format="png", bbox_inches="tight")
    finally:
        figure.stale = False
    return image.getvalue()


def show_figures(*_: object, **__: object) -> None:
    """Shows the open figures, but for those shown already or blank, and closes them all."""
    figures = sys.modules["matplotlib._pylab_helpers"].Gcf
    managers = [
        manager
        for manager in figures.get_all_fig_managers()
        if isinstance(manager, sys.modules[BACKEND].FigureManager)
    ]
    try:
        for manager in sorted(managers, key=lambda manager: manager.num):
            figure = manager.canvas.figure
            # The background is a child too.
            if len(figure.get_children()) > 1 and (figure.stale or figure not in shown):
                show(figure)
    finally:
        shown.clear()
        for manager in managers:
            figures.destroy(manager.num)


def finish_figures() -> None:
    if BACKEND in sys.modules:
        show_figures()


def install_backend(matplotlib: Any) -> None:
    from importlib import import_module

    bases = import_module("matplotlib.backend_bases")
    agg = import_module("matplotlib.backends.backend_agg")
    methods = {"show": lambda self: show(self.canvas.figure)}
    manager = type("FigureManager", (bases.FigureManagerBase,), methods)
    canvas = type("FigureCanvas", (agg.FigureCanvasAgg,), {"manager_class": manager})
    backend = sys.modules[BACKEND] = ModuleType(BACKEND)
    vars(backend).update(FigureCanvas=canvas, FigureManager=manager, show=show_figures)
    matplotlib.rcParams["backend"] = f"module://{BACKEND}"


def adapt(module: ModuleType) -> None:
    """Leads the output of matplotlib or IPython here, just after it is imported."""
    if module.__name__ == "matplotlib":
        install_backend(module)
    else:
        vars(module).update(
            display=display,
            publish_display_data=lambda data, *_, **__: display(data, raw=True),
            clear_output=lambda wait=False: None,
        )
