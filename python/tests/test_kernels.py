"""The code interpreter's kernels, started directly and spoken to as the server does."""

import base64
import contextlib
import json
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from conftest import PATIENCE, cannot_run

KERNELS = Path(__file__).parents[2] / "crates/service/src/sandboxes/kernels"
# Other versions can be tried by naming them.
PYTHON = os.environ.get("KERNEL_PYTHON", sys.executable)
NODE = os.environ.get("KERNEL_NODE", "node")
FRAME = re.compile(rb"\x1e[0-9a-f]{16}([+.])(.*)\n")


@dataclass
class Reply:
    events: list = field(default_factory=list)
    stderr: str = ""

    def messages(self, kind):
        return [one for one in self.events if isinstance(one, dict) and one["type"] == kind]

    @property
    def stdout(self):
        return "".join(one for one in self.events if isinstance(one, str))

    @property
    def results(self):
        assert not self.messages("error"), self
        return [one["data"] for one in self.messages("result")]

    @property
    def text(self):
        assert not self.messages("error"), self
        main = [one["data"]["text/plain"] for one in self.messages("result") if one["main"]]
        assert len(main) <= 1
        return main[0] if main else None

    @property
    def error(self):
        (error,) = self.messages("error")
        return error


class Kernel:
    def __init__(self, words, home):
        self.home, self.count = home, 0
        self.process = subprocess.Popen(
            words,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=home,
            env={"HOME": str(home), "PATH": "/usr/bin:/bin", "PIP_NO_INDEX": "1"},
            start_new_session=True,
        )
        self.out, self.err = bytearray(), bytearray()

    def __enter__(self):
        return self

    def __exit__(self, *details):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.__exit__(*details)

    def read_until(self, holds):
        buffers = {self.process.stdout: self.out, self.process.stderr: self.err}
        while not holds():
            ready = select.select(list(buffers), [], [], PATIENCE)[0]
            assert ready, (self.out[-500:], self.err[-500:])
            for stream in ready:
                data = os.read(stream.fileno(), 1 << 16)
                assert data, (self.out[-500:], self.err[-2000:])
                buffers[stream] += data

    def interrupt(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def __call__(self, code, interrupt_at=None, **env):
        self.count += 1
        mark = f"{self.count:016x}"
        request = {"mark": mark, "code": code, "count": self.count, "env": env}
        self.process.stdin.write(json.dumps(request, ensure_ascii=False).encode() + b"\n")
        self.process.stdin.flush()
        if interrupt_at:
            self.read_until(lambda: interrupt_at.encode() in self.out)
            self.interrupt()
        done, end = f'\x1e{mark}.{{"type":"done"}}\n'.encode(), f"\x1e{mark}.\n".encode()
        self.read_until(lambda: done in self.out and end in self.err)
        out, _, self.out = self.out.partition(done)
        err, _, self.err = self.err.partition(end)
        reply, message, at = Reply(stderr=err.decode()), b"", 0
        for frame in FRAME.finditer(out):
            assert len(frame[0]) <= 4000
            reply.events.append(out[at : frame.start()].decode())
            message, at = message + frame[2], frame.end()
            if frame[1] == b".":
                reply.events.append(json.loads(message.decode("ascii"), parse_constant=pytest.fail))
                json.dumps(reply.events[-1], ensure_ascii=False).encode()
                message = b""
        assert not message
        reply.events = [event for event in [*reply.events, out[at:].decode()] if event]
        return reply


def python_kernel(home, program=PYTHON):
    texts = [(KERNELS / f"{name}.py").read_text() for name in ("kernel", "display", "magics")]
    return Kernel([program, "-c", *texts], home)


def node_kernel(home):
    if not shutil.which(NODE):
        cannot_run("there is no node")
    return Kernel([NODE, "-e", (KERNELS / "kernel.js").read_text()], home)


@pytest.fixture
def py(tmp_path):
    with python_kernel(tmp_path) as kernel:
        yield kernel


@pytest.fixture
def js(tmp_path):
    with node_kernel(tmp_path) as kernel:
        yield kernel


def test_python_gives_the_last_expression(py):
    assert py("x = 20\nx + 1").text == "21"
    assert py("_ * 2").text == "42"
    for silent in ("", "# nothing", "None", "x;", "('é', x) ; # quiet", "if x:\n    x"):
        assert py(silent).events == []
    assert py("'é😀' # ;").text == "'é😀'"
    assert py("'a' * 20000").text == repr("a" * 20000)
    assert py("  y = 1\n  y").text == "1"


def test_python_imports_little_for_a_plain_cell(py):
    code = "import sys; print(*sys.modules)"
    bare = subprocess.check_output([PYTHON, "-c", code], text=True, env={})
    py("1 + 1")
    added = set(py(code).stdout.split()) - set(bare.split())
    assert added <= {"_ast", "_json", "_kernel", "_bootlocale", "_locale"}


def test_python_cells_are_a_real_main_module(py):
    assert py("[name for name in dir() if name[0] != '_'], __name__").text == "([], '__main__')"
    py("from __future__ import annotations\ndef square(x: Missing):\n    return x * x")
    reply = py("""
import dataclasses, inspect, multiprocessing, pickle, sys
@dataclasses.dataclass
class Point:
    x: Missing
print(inspect.getsource(square), end="")
with multiprocessing.get_context("fork").Pool(2) as pool:
    squares = pool.map(square, [2, 3])
pickle.loads(pickle.dumps(Point(1))), squares, sys.argv""")
    assert reply.text == "(Point(x=1), [4, 9], [''])"
    assert reply.stdout == "def square(x: Missing):\n    return x * x\n"


def test_python_imports_new_files_but_they_do_not_shadow_the_kernels(py):
    assert py("import fresh").error["name"] == "ModuleNotFoundError"
    py("%%writefile fresh.py\nvalue = 7")
    py("%%writefile tempfile.py\nraise SystemError")
    assert py("import fresh; fresh.value").text == "7"
    assert py("%%sh\necho fine").stdout == "fine\n"


def test_python_errors_show_only_the_cells(py):
    py("def fail():\n    raise ValueError('bad \\ud800')")
    error = py("try:\n    fail()\nexcept ValueError as e:\n    raise KeyError(1) from e").error
    assert (error["name"], error["value"]) == ("KeyError", "1")
    assert re.findall(r'File "(.*)"', error["traceback"]) == ["<cell 2>", "<cell 1>", "<cell 2>"]
    assert "raise ValueError(" in error["traceback"]
    error = py("x = (1 +").error
    assert error["name"] == "SyntaxError"
    assert error["traceback"].count("File") == 1
    assert py("class E(Exception):\n    __str__ = None\nraise E").error["name"] == "E"
    assert py("exit(3)").error["name"] == "SystemExit"
    assert py("input()").error["name"] == "EOFError"


def test_python_keeps_order_and_survives_closed_streams(py):
    reply = py(
        "import os, sys\nprint('a', end=''); display(1); print('b'); os.system('cat; echo c')"
    )
    assert [one if isinstance(one, str) else one["main"] for one in reply.events] == [
        "a",
        False,
        "b\nc\n",
        True,
    ]
    assert py("sys.stdout.close(); os.close(1); os.close(2); os.close(0); 5").text == "5"
    reply = py("print('out'); print('err', file=sys.stderr, end='')")
    assert (reply.stdout, reply.stderr) == ("out\n", "err")


def test_python_threads_do_not_mix_their_messages(py):
    reply = py("""
from concurrent.futures import ThreadPoolExecutor
list(ThreadPoolExecutor(4).map(display, [letter * 50000 for letter in "abcdefgh"]));""")
    assert sorted(one["text/plain"] for one in reply.results) == [
        repr(letter * 50000) for letter in "abcdefgh"
    ]


def test_a_forked_child_ends_with_its_cell(py):
    reply = py("import os\nif not os.fork():\n    raise SystemExit(3)\nos.wait()[1] >> 8")
    assert reply.text == "3"
    assert py("child = os.fork()\nchild and os.wait()\n'once'").text == "'once'"


def test_python_awaits_on_one_loop(py):
    py("import asyncio\nawait asyncio.sleep(0)\ntask = asyncio.create_task(asyncio.sleep(0.01, 4))")
    assert py("asyncio.run(asyncio.sleep(0, 3))").text == "3"
    assert py("async with asyncio.Lock():\n    x = await task\nx").text == "4"
    assert py("await asyncio.sleep(0)\n1 / 0").error["traceback"].count("File") == 1


@pytest.mark.parametrize(
    "code",
    [
        "print('go')\nwhile True: pass",
        "print('go'); time.sleep(60)",
        "await asyncio.sleep(0); print('go')\nwhile True: pass",
        "asyncio.get_running_loop().call_soon(print, 'go'); await asyncio.sleep(60)",
        "while True: display('go' * 50000)",
        "!echo go; exec sleep 60",
    ],
)
def test_python_is_interrupted(py, code):
    py("import asyncio, time; kept = 1")
    error = py(code, interrupt_at="go").error
    assert error["name"] == "KeyboardInterrupt"
    assert "<string>" not in error["traceback"]
    py.interrupt()
    assert py("await asyncio.sleep(0, kept)").text == "1"


def test_shell_lines(py):
    reply = py(
        "for n in (1, 2):\n    !echo {n * 2} $n \\\n  it\\'s\nlines = !echo a; echo b\nlines"
    )
    assert (reply.stdout, reply.text) == ("2 1 it's\n4 2 it's\n", "['a', 'b']")
    assert (
        py("s = '''\n!no\n%no'''\n!true\nn = (7\n%n\n!= 0)\ns, n").text == r"('\n!no\n%no', True)"
    )
    assert py("def f(word):\n    !echo {word}\nf('local')").stdout == "local\n"
    assert py("!echo a b | awk '{print $2}'").stdout == "b\n"
    assert "line 3" in py("!true \\\n x\n1 / 0").error["traceback"]


def test_magics(py):
    assert py("!mkdir 'a b'\n%cd a b").stdout == f"{py.home}/a b\n"
    assert py("%env A=b c\n%env A").text == "'b c'"
    reply = py("%matplotlib inline\n%time x = 2\n%time x + 1")
    assert (reply.text, reply.stdout.count("Wall time")) == ("3", 2)
    reply = py("%%bash\ncat\necho $A\nexit 3")
    assert (reply.stdout, reply.error["name"]) == ("b c\n", "CalledProcessError")
    py("%%writefile note\n!one")
    py("%%writefile -a note\ntwo\n")
    assert (py.home / "a b/note").read_text() == "!one\ntwo\n"
    assert "%timeit is not supported" in py("%timeit 1").error["value"]
    assert py("import sys; 'matplotlib' in sys.modules").text == "False"


@pytest.mark.parametrize(
    ("program", "command"), [(PYTHON, "%pip install"), ("/usr/bin/python3", "!pip install --user")]
)
def test_pip_installs_under_home(tmp_path, program, command):
    with zipfile.ZipFile(tmp_path / "decoy-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("decoy.py", "")
        wheel.writestr(
            "decoy-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: decoy\nVersion: 1"
        )
        wheel.writestr("decoy-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("decoy-1.dist-info/RECORD", "")
    with python_kernel(tmp_path, program) as py:
        if py("import importlib.util; importlib.util.find_spec('pip')").text is None:
            pytest.skip(f"NOT RUN: {program} has no pip")
        reply = py(f"{command} --no-index decoy-1-py3-none-any.whl\nimport decoy; decoy.__file__")
        assert reply.text.startswith(f"'{tmp_path}/.local/")
        assert py("!python -c 'import decoy; print(1)'").stdout == "1\n"
    with python_kernel(tmp_path, program) as py:
        assert py("import decoy; decoy.__file__").text == reply.text


def test_display_conventions(py):
    reply = py("""
class Rich:
    def __repr__(self): return "rich"
    def _repr_mimebundle_(self, include, exclude): return {"text/html": "bundle"}, {}
    def _repr_html_(self): return "method"
    def _repr_png_(self): return b"png", {"width": 1}
    def _repr_json_(self): return {"a": float("nan")}
    def _repr_latex_(self): return None
    def _repr_svg_(self): raise ValueError("no svg")
Rich()""")
    assert reply.results == [
        {
            "text/plain": "rich",
            "text/html": "bundle",
            "image/png": "cG5n",
            "application/json": {"a": None},
        }
    ]
    assert "no svg" in reply.stderr
    assert py("Rich").results == [{"text/plain": "<class '__main__.Rich'>"}]
    reply = py("class Any:\n    def __getattr__(self, name): return lambda **_: 'x'\nAny()")
    assert list(reply.results[0]) == ["text/plain"]
    reply = py("class Own:\n    def _ipython_display_(self): display(1, 2)\nOwn()")
    assert reply.results == [{"text/plain": "1"}, {"text/plain": "2"}]
    reply = py("class Broken:\n    def __repr__(self): return 1 / 0\nBroken()")
    assert "Broken object" in reply.text
    assert "ZeroDivisionError" in reply.stderr
    reply = py("display({'text/html': '<b>'}, raw=True)")
    assert reply.results == [{"text/html": "<b>", "text/plain": "<text/html>"}]


def test_ipythons_display_is_the_kernels(py):
    package = py.home / "IPython/core"
    package.mkdir(parents=True)
    (package / "display_functions.py").write_text("display = print")
    (package.parent / "__init__.py").touch()
    (package.parent / "display.py").write_text("from .core.display_functions import display")
    assert py("from IPython.display import display\ndisplay(1)").results == [{"text/plain": "1"}]


def test_figures_frames_and_images(tmp_path):
    def images(code):
        reply = py(code)
        found = [base64.b64decode(one["image/png"]) for one in reply.results if "image/png" in one]
        assert all(image.startswith(b"\x89PNG") for image in found)
        return len(found)

    with python_kernel(tmp_path, sys.executable) as py:
        py(
            "import matplotlib.pyplot as plt\ndef draw(): return plt.figure().text(0, 0, 'a').figure"
        )
        assert images("draw(); plt.show(); draw(); draw();") == 3
        assert py("plt.get_fignums()").text == "[]"
        assert images("figure = draw(); figure") == 1
        assert images("figure") == 1
        assert images("plt.plot([1, 2]); plt.gcf().show()") == 1
        assert images("draw(); plt.close(); plt.figure();") == 0
        assert images("from PIL import Image; Image.new('RGB', (2, 2))") == 1
        (frame,) = py("import pandas; pandas.DataFrame({'a': [1]})").results
        assert "<table" in frame["text/html"]
        assert frame["text/plain"] == "   a\n0  1"


@pytest.mark.parametrize(
    ("start", "read", "linger"),
    [
        (
            python_kernel,
            "import os; print(os.environ.get('A', '-'), os.environ['PATH'])",
            "import threading; threading.Timer(600, print).start()",
        ),
        (
            node_kernel,
            "console.log(process.env.A ?? '-', process.env.PATH)",
            "setInterval(() => {}, 1000)",
        ),
    ],
)
def test_the_environment_is_one_cells_and_the_end_of_input_ends_all(tmp_path, start, read, linger):
    with start(tmp_path) as kernel:
        assert kernel(read, A="é", PATH="/x").stdout == "é /x\n"
        assert kernel(read).stdout == "- /usr/bin:/bin\n"
        kernel(linger)
        kernel.process.stdin.close()
        assert kernel.process.wait(PATIENCE) == 0


def test_javascript_declarations_persist_and_repeat(js):
    js("const a = 1, {b, c: [d] = [3], e = 0} = {b: 2}\nlet f = g()\nfunction g() { return h() }")
    js("function h() { return 4 }\nclass K { v = 5 }\nfor (var i = 0; i < 6; i++) { var j = i }")
    assert js("[a, b, d, e, g(), new K().v, i, j].join('')").text == "'12304565'"
    js("let a; var K = await 7; const h = () => 8; const crypto = 9; for (var k of [1]) ;")
    assert js("[a, K, g(), crypto, k]").text == "[ undefined, 7, 8, 9, 1 ]"
    assert js("{ let inner = 1 }; (() => { var inner })(); typeof inner").text == "'undefined'"
    assert js("let sum = 0; for await (const n of [1, 2]) sum += n\nsum // three").text == "3"


def test_javascript_results(js):
    assert js("undefined").events == js("const x = 1").events == js("").events == []
    assert js("{a: [1, NaN]}").results == [
        {"text/plain": "{ a: [ 1, NaN ] }", "application/json": {"a": [1, None]}}
    ]
    assert js("[1n]").results == [{"text/plain": "[ 1n ]"}]
    assert js("null").results == [{"text/plain": "null"}]
    assert js("new Promise((done) => setTimeout(done, 1, 'é😀'))").text == "'é😀'"
    reply = js("display({'image/png': Buffer.from('png'), 'text/plain': '\\ud800'}, {raw: true})")
    assert reply.results == [{"image/png": "cG5n", "text/plain": "\ufffd"}]
    reply = js("({[Symbol.for('Jupyter.display')]: async () => ({'text/html': '<b>'})})")
    assert reply.results[0]["text/html"] == "<b>"


def test_javascript_modules_come_from_the_current_folder(js):
    (js.home / "sub").mkdir()
    (js.home / "sub/one.js").write_text("module.exports = 1")
    (js.home / "sub/two.mjs").write_text("export default 2; export const three = 3")
    reply = js("process.chdir('sub'); require('./one') + (await import('./two.mjs')).default")
    assert (reply.text, reply.stderr) == ("3", "")
    assert js("import two, {three as t} from './two.mjs'\ntwo + t").text == "5"


def test_javascript_errors(js):
    js("\nfunction fail() { throw new RangeError('bad') }")
    for code in ("fail()", "await 0; fail()"):
        error = js(code).error
        assert (error["name"], error["value"]) == ("RangeError", "bad")
        places = [
            re.search(r"<cell \d+>:\d+", one)[0] for one in error["traceback"].split("\n")[1:]
        ]
        assert places == ["<cell 1>:2", f"<cell {js.count}>:1"]
    assert js("let = = 1").error["name"] == "SyntaxError"
    assert js("throw null").error["value"] == "null"
    reply = js(
        "setTimeout(fail); Promise.reject('lost'); await new Promise((f) => setTimeout(f, 5))"
    )
    assert "RangeError: bad" in reply.stderr
    assert "lost" in reply.stderr
    assert js("1").text == "1"


def test_javascript_keeps_order_and_its_requests(js):
    reply = js("console.log('a'.repeat(1e6)); display(1); process.stdout.write('b'); 2")
    assert reply.events[::2] == ["a" * 10**6 + "\n", "b"]
    assert js("require('child_process').execSync('cat', {stdio: 'inherit'}); 1").text == "1"
    assert js("require('fs').readFileSync(0, 'utf8')").text == "''"


@pytest.mark.parametrize(
    "code",
    [
        "console.log('go'); for (;;);",
        "for (;;) console.log('go')",
        "for (;;) display({'text/plain': 'go'.repeat(50000)}, {raw: true})",
        "for (;;) { await sleep(1); console.log('go') }",
        "await sleep(1); console.log('go'); for (;;);",
        "await sleep(1); console.log('go'); for (;;) await 0",
        "await new Promise(() => setTimeout(() => { console.log('go'); for (;;); }))",
    ],
)
def test_javascript_is_interrupted(js, code):
    js("const sleep = require('timers/promises').setTimeout; process.on('SIGINT', () => {}); 1")
    for _ in range(2):
        assert "interrupted" in js(code, interrupt_at="go").error["value"]
        reply = js("await sleep(5); console.log('kept')")
        assert (reply.stdout, reply.stderr) == ("kept\n", "")


def test_javascript_ignores_an_interrupt_between_cells(js):
    for code in ("1", "await 1"):
        js(code)
        js.interrupt()
        # The signal is handled on another thread, which may still find a cell to interrupt.
        js("1")
        assert js("2").text == "2"
