"""Runs before the model's Python, and saves each matplotlib figure that it shows or leaves open."""

import atexit
import itertools
import os
import sys
from typing import Any

IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
work = os.path.dirname(os.path.abspath(sys.argv[0]))
numbers = itertools.count(1)


def watch(pyplot: Any) -> None:
    savefig = pyplot.Figure.savefig

    def note_saving(figure: Any, fname: Any, *more: Any, **options: Any) -> Any:
        if isinstance(fname, (str, os.PathLike)):
            folder, name = os.path.split(os.path.abspath(fname))
            if folder == work and (name.lower().endswith(IMAGES) or "." not in name):
                figure._is_returned = True
        return savefig(figure, fname, *more, **options)

    def show(*_: Any, **__: Any) -> None:
        """Closes them, as the user of a window would have."""
        for figure in map(pyplot.figure, pyplot.get_fignums()):
            if not getattr(figure, "_is_returned", False):
                paths = (os.path.join(work, f"figure-{number:02}.png") for number in numbers)
                savefig(figure, next(path for path in paths if not os.path.exists(path)))
        pyplot.close("all")

    pyplot.Figure.savefig, pyplot.show = note_saving, show
    # This is after matplotlib's own, which closes every figure, and so runs before it.
    atexit.register(show)


class AwaitPyplot:
    def find_spec(self, name: str, *_: Any) -> Any:
        if name != "matplotlib.pyplot":
            return None
        sys.meta_path.remove(self)
        from importlib.util import find_spec

        spec: Any = find_spec(name)
        load = spec.loader.exec_module

        def load_and_watch(module: Any) -> None:
            load(module)
            watch(module)

        spec.loader.exec_module = load_and_watch
        return spec


if "matplotlib.pyplot" in sys.modules:
    watch(sys.modules["matplotlib.pyplot"])
else:
    sys.meta_path.insert(0, AwaitPyplot())
