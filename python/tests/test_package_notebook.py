"""How results draw themselves, as IPython asks them to."""

import base64
from html.parser import HTMLParser

import pytest
from IPython.core.formatters import DisplayFormatter

import fumehood

HOSTILE = "\"'></pre></iframe><script>decoy()</script><img src=x onerror=decoy()>"
ATTRIBUTES = {
    "div": set(),
    "pre": {"style"},
    "img": {"src", "style"},
    "iframe": {"sandbox", "srcdoc", "style"},
}


class Drawn(HTMLParser):
    """What a notebook is given. It fails on any markup that could run in the notebook's page."""

    def __init__(self, result):
        super().__init__()
        self.text, self.images, self.frames = "", [], []
        bundle, _ = DisplayFormatter().format(result)
        assert bundle.keys() == {"text/plain", "text/html"} and "\x1b" not in bundle["text/plain"]
        self.feed(bundle["text/html"].encode().decode())
        self.close()

    def handle_starttag(self, tag, attributes):
        found = dict(attributes)
        assert found.keys() == ATTRIBUTES[tag]
        if tag == "img":
            start, _, data = found["src"].partition(";base64,")
            assert start.startswith("data:image/")
            self.images.append(base64.b64decode(data, validate=True))
        if tag == "iframe":
            assert found["sandbox"] == "" and "default-src 'none'" in found["srcdoc"][:100]
            self.frames.append(found["srcdoc"])

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def sandbox():
    with fumehood.Sandbox.create(env={"HOSTILE": HOSTILE}) as made:
        assert made.cell("import os, sys; hostile = os.environ['HOSTILE']").ok
        yield made


def test_a_command_shows_its_output_as_text_and_how_it_ended(sandbox):
    ran = sandbox.exec('printf "\033[31m%s" "$HOSTILE"; echo "$HOSTILE" >&2; exit 3')
    assert Drawn(ran).text == f"{HOSTILE}{HOSTILE}\nexited with status 3"
    assert "denied execute" in Drawn(sandbox.exec([HOSTILE])).text
    assert Drawn(sandbox.exec("sleep 9", timeout=0.01)).text == "ended by the time limit"
    long = Drawn(sandbox.exec("seq 200000")).text
    assert len(long) < 60_000 and "are not drawn" in long and "\n200000\n" in long


def test_a_job_shows_its_verdict():
    graded = fumehood.run("print(1)", cases=[{"expected": "1"}, {"expected": "2"}])
    assert Drawn(graded).text.endswith("wrong_answer: 1 of 2 cases accepted")


def test_a_table_and_a_figure_are_drawn(sandbox):
    cell = sandbox.cell(
        "import pandas\ntable = pandas.DataFrame({'a': [1, 2]})\ntable.plot()\ntable"
    )
    drawn = Drawn(cell)
    assert cell.ok, cell.error
    assert [it[:4] for it in drawn.images] == [b"\x89PNG"]
    assert ["<th>a</th>" in it for it in drawn.frames] == [True]


def test_nothing_that_a_cell_shows_reaches_the_page(sandbox):
    cell = sandbox.cell("""
for name in ["text/html", "image/svg+xml", "image/png", "application/javascript", "text/markdown",
             "text/latex", "application/vnd.jupyter.widget-view+json", "text/plain", hostile]:
    display({name: hostile}, raw=True)
print(hostile, file=sys.stderr)
raise type(hostile, (Exception,), {})(hostile)""")
    drawn = Drawn(cell)
    assert len(cell.results) == 9 and cell.error.name == HOSTILE
    assert [it.endswith(HOSTILE) for it in drawn.frames] == [True]
    assert HOSTILE.encode() in drawn.images
    assert "<application/javascript>" in drawn.text and f"{HOSTILE}: {HOSTILE}" in drawn.text


def test_a_result_of_the_wrong_shape_is_still_drawn(sandbox):
    # A cell can write the interpreter's messages itself.
    message = (
        '{"type": "result", "main": true,'
        ' "data": {"text/plain": [1], "image/png": 2, "text/html": "\\ud800"}}'
    )
    cell = sandbox.cell(f"sys.modules['_kernel'].send({message!r})")
    assert (cell.value, cell.results[0]["text/plain"], len(Drawn(cell).frames)) == (None, [1], 1)
