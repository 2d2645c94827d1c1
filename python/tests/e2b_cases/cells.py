"""Cells, their contexts and their results."""

import base64
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import eventually
from e2b import exceptions as errors
from support import shell

pytest_plugins = ["own_fixtures"]


def test_cells_keep_their_variables_in_contexts(box):
    box.files.write("/home/user/in/file", "text")
    heard = []
    ran = box.run_code(
        "import os, sys; x = open('/home/user/in/file').read()\n"
        "print('a\\u2028b', os.environ['OF_SANDBOX'], os.environ['OWN']); sys.stderr.write('e'); x",
        envs={"OWN": "2"},
        on_stdout=heard.append,
    )
    assert (ran.text, ran.error, ran.execution_count, ran.logs.stderr) == ("'text'", None, 1, ["e"])
    assert "".join(map(str, heard)) == "a\u2028b 1 2\n"
    error = box.run_code("1 / 0").error
    assert error.name == "ZeroDivisionError" and "1 / 0" in error.traceback
    with pytest.raises(errors.TimeoutException):
        box.run_code("import time; time.sleep(600)", timeout=0.3)
    assert box.run_code("x").text == "'text'"
    assert box.run_code("let y = 6; y * 7", language="js").text == "42"

    context = box.create_code_context(cwd="/home/user/in")
    assert (context.language, context.cwd) == ("python", "/home/user/in")
    assert box.run_code("z = open('file').read(); x", context=context).error.name == "NameError"
    assert box.run_code("z", context=context).text == "'text'"
    box.restart_code_context(context)
    assert box.run_code("z", context=context).error.name == "NameError"
    assert {it.id for it in box.list_code_contexts()} == {"python", "javascript", context.id}
    box.remove_code_context(context)
    with pytest.raises(errors.NotFoundException):
        box.run_code("1", context=context)
    assert box.run_code("os._exit(1)").error.name == "InterpreterDied"

    with ThreadPoolExecutor() as pool:
        cell = pool.submit(box.run_code, "open('began', 'w'); import time; time.sleep(60)")
        eventually(lambda: box.files.exists("began"))
        box.kill()
        with pytest.raises(errors.SandboxException, match="killed"):
            cell.result()


def test_a_result_has_each_of_its_formats(local):
    [shown, value] = local.run_code(
        "class Rich:\n"
        "    def _repr_html_(self): return '<b>bold</b>'\n"
        "    def _repr_png_(self): return b'\\x89PNG'\n"
        "    def _repr_json_(self): return {'a': [1]}\n"
        "    def _repr_mimebundle_(self, **_): return {'text/csv': 'a,b'}\n"
        "display(Rich()); 7"
    ).results
    assert (shown.html, shown.json, shown.extra) == ("<b>bold</b>", {"a": [1]}, {"text/csv": "a,b"})
    assert base64.b64decode(shown.png) == b"\x89PNG" and not shown.is_main_result
    assert (value.text, value.is_main_result, value.formats()) == ("7", True, ["text"])
    where = "import sys; print(sys.prefix)"
    assert local.run_code(where).logs.stdout[0].strip() == shell(local, f"python3 -c '{where}'")
