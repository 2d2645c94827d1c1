"""A program that names all that version 0.1.0 of the package promised."""

import asyncio
import os

import pytest
from conftest import Server

import fumehood
from fumehood import BatchError, Client, Error, Job, Limits, Result

LIMITS = Limits(
    memory="128m",
    tasks=16,
    cpus=1.0,
    cpu_time=60,
    timeout="60s",
    disk=1 << 20,
    file_size="1m",
    output="1m",
)


def test_a_job_takes_every_option_and_its_result_has_every_field():
    result = fumehood.run(
        "import os, sys; print(input(), sys.argv[1]); os.rename('a', 'b'); os.symlink('b', 'c')",
        language="python",
        args=["x"],
        stdin=b"6",
        files={"a": b"\xff"},
        fetch=["b", "c"],
        **LIMITS,
    )
    assert isinstance(result, Result)
    assert (result.ok, result.exit_code, result.limit) == (True, 0, None)
    assert (result.stdout, result.stderr, result.files) == ("6 x\n", "", {"b": b"\xff"})
    assert (list(result.skipped), result.stage, result.compile) == (["c"], "run", None)
    assert result.receipt["outcome"] == {"kind": "exited", "code": 0}

    late = fumehood.run(command=["sleep", "30"], timeout=0.1)
    assert (late.ok, late.exit_code, late.limit) == (False, None, "time")
    built = fumehood.run("int main() { return 3; }", language="c", compile_limits={"timeout": 60})
    assert (built.exit_code, built.compile.ok) == (3, True)
    assert fumehood.run("?", language="c").stage == "compile"


def use(client):
    jobs = ["print(input())", Job(code="print(input())", stdin="own")]
    options = {"concurrency": 2, "progress": False, "stdin": "shared"}
    results = [
        client.run(code="print(1)"),
        asyncio.run(client.run_async("print(2)")),
        *client.run_many(jobs, **options),
        *asyncio.run(client.run_many_async(jobs, **options)),
    ]
    assert [it.stdout.strip() for it in results] == ["1", "2", "shared", "own", "shared", "own"]


def test_the_module_and_each_kind_of_client_have_the_same_four_calls(tmp_path):
    use(fumehood)
    with Client(policy="strict", preload=["json"]) as client:
        use(client)
    (tmp_path / "token").write_text("decoy")
    with Server("--token-file", tmp_path / "token") as server:
        client = Client(url=server.url, token="decoy")
        use(client)
        client.close()


def test_a_job_that_does_not_run_is_an_error():
    with pytest.raises(Error):
        fumehood.run("", language="absent")
    with pytest.raises(BatchError) as caught:
        fumehood.run_many(["", Job(code="", language="absent")], progress=False)
    assert isinstance(caught.value, Error)
    assert [type(it) for it in caught.value.results] == [Result, Error]


def test_a_token_may_come_through_a_pipe():
    reading, writing = os.pipe()
    os.write(writing, b"decoy")
    os.close(writing)
    with Server("--cold", "--token-file", f"/dev/fd/{reading}", pass_fds=[reading]) as server:
        assert Client(url=server.url, token="decoy").run("print(1)").ok
    os.close(reading)


def test_a_server_with_no_home_first_says_where_it_listens():
    with Server("--cold", env={"PATH": "/usr/bin:/bin"}) as server:
        assert server.said[0] == server.greeting
        assert "XDG_STATE_HOME" in server.post({}, "/v1/sandboxes").text
