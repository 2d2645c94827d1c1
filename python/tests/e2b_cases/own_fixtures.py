"""Servers and sandboxes for the cases."""

import os

import pytest
from e2b_code_interpreter import Sandbox
from support import clustered, serving, use


@pytest.fixture(scope="module")
def single():
    with serving() as server:
        yield server


@pytest.fixture(scope="module")
def queued(tmp_path_factory):
    with clustered(tmp_path_factory.mktemp("nats"), "--backlog", 16) as made:
        yield made


@pytest.fixture(params=["single", "queued"])
def each(request):
    """Through the queue, a sandbox is made at one front end and used at the other."""
    if request.param == "single":
        return use(request.getfixturevalue("single"))
    (first, second), _ = request.getfixturevalue("queued")
    use(second)
    os.environ["E2B_API_URL"] = first.url
    return second


@pytest.fixture
def box(each):
    with Sandbox.create(envs={"OF_SANDBOX": "1"}) as made:
        yield made


@pytest.fixture
def local(single):
    use(single)
    with Sandbox.create() as made:
        yield made
