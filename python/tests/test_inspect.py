"""The provider for inspect-ai: that project's own checks, and whole evaluations."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

import anyio
import pytest
from conftest import IS_SOAK, PATIENCE, cannot_run, descendants, is_alive, output_of
from inspect_ai.util import (
    OutputLimitExceededError,
    SandboxEnvironmentSpec,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
)
from inspect_ai.util._sandbox.limits import override_max_exec_output_size
from inspect_ai.util._sandbox.self_check import *

from fumehood import AsyncSandbox, Client, Error
from fumehood.inspect import FumehoodConfig
from fumehood.inspect import FumehoodSandboxEnvironment as Provider

pytestmark = pytest.mark.anyio

HERE = Path(__file__).parent
NEED_TWO_USERS = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@contextlib.asynccontextmanager
async def task(config):
    await Provider.task_init("task", config)
    try:
        yield
    finally:
        await Provider.task_cleanup("task", config, True)


@contextlib.asynccontextmanager
async def sample(config):
    environments = await Provider.sample_init("task", config, {})
    try:
        yield environments["default"]
    finally:
        await Provider.sample_cleanup("task", config, environments, False)


@pytest.fixture(scope="module")
async def shared():
    async with task(None), sample(None) as environment:
        yield environment


@pytest.fixture
async def sandbox_env(request, shared):
    if request.node.originalname in NEED_TWO_USERS:
        reason = "it makes a second account as root, and a sandbox has one user"
        request.applymarker(
            pytest.mark.xfail(reason=reason, raises=SandboxUserUnsupportedError, strict=True)
        )
    return shared


async def test_the_one_user_may_be_named(shared):
    for user in ("sandbox", "1000"):
        await shared.write_file("mine", user, user=user)
        assert await shared.read_file("mine", user=user) == user
        assert (await shared.exec(["whoami"], user=user)).stdout == "sandbox\n"
    for call in (shared.read_file("mine", user="root"), shared.write_file("mine", "", user="0")):
        with pytest.raises(SandboxUserUnsupportedError):
            await call


async def test_a_models_mistakes_are_failed_commands(shared):
    missing = await shared.exec(["absent"])
    assert missing.returncode == 127 and "absent: no such command" in missing.stderr
    assert "cannot enter" in (await shared.exec(["true"], cwd="absent")).stderr
    assert "NUL" in (await shared.exec(["echo", "\0"])).stderr
    assert (await shared.exec(["sh", "-c", "/etc/passwd"])).returncode == 126
    with pytest.raises(FileNotFoundError) as raised:
        await shared.read_file("absent")
    assert raised.value.filename == "absent"


async def test_too_much_output_ends_the_command(shared):
    with override_max_exec_output_size(1024), pytest.raises(OutputLimitExceededError) as raised:
        await shared.exec(["yes"])
    assert (raised.value.limit_str, raised.value.truncated_output) == ("1 KiB", "y\n" * 512)


async def test_a_policy_sets_the_user_and_the_limits_and_its_server_ends(tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text(
        'version = 1\nprocess.user = "root"\n'
        'limits = { timeout = "2s500ms", output = "64k", memory = "128m" }'
    )
    before = set(descendants(os.getpid()))
    async with task(str(policy)), sample(str(policy)) as environment:
        assert (await environment.exec(["id", "-u"], user="root")).stdout == "0\n"
        with pytest.raises(SandboxTimeoutError, match="after 2.5 seconds") as raised:
            await environment.exec(["sh", "-c", "echo so far; sleep 60"], timeout=600)
        assert (raised.value.reason, raised.value.truncated_output) == ("command", "so far\n")
        with pytest.raises(OutputLimitExceededError, match="64KiB"):
            await environment.exec(["yes"])
        greedy = await environment.exec(
            ["dd", "if=/dev/zero", "of=/dev/null", "bs=256M", "count=1"]
        )
        assert greedy.returncode == 137 and "memory limit" in greedy.stderr
        assert (await environment.exec(["true"])).success
        started = set(descendants(os.getpid())) - before
    assert started and not any(map(is_alive, started))


async def test_a_sample_on_a_server_is_deleted_even_if_it_is_cancelled(each_backend):
    url = each_backend.url
    async with task(url):
        with anyio.CancelScope() as scope:
            async with sample(url) as environment:
                listed = await AsyncSandbox.list(client=Client(url))
                assert environment.sandbox.id in [it.id for it in listed]
                with pytest.raises(SandboxUserUnsupportedError):
                    await environment.exec(["true"], user="absent")
                scope.cancel()
                await environment.exec(["sleep", "200"])
        for call in (environment.exec(["true"]), environment.read_file("a")):
            with pytest.raises(SandboxUnavailableError, match="not found"):
                await call


async def test_an_image_is_the_root(tmp_path):
    for path in ["/bin/cat", *output_of("ldd", "/bin/cat").split()]:
        if path.startswith("/"):
            output_of("cp", "-L", "--parents", path, tmp_path)
    (tmp_path / "mark").write_text("of the image")
    config = FumehoodConfig(image=str(tmp_path))
    async with task(config), sample(config) as environment:
        assert (await environment.exec(["/bin/cat", "/mark"])).stdout == "of the image"
        await environment.write_file("/opt/new", "writable")
        assert await environment.read_file("/opt/new") == "writable"


async def test_a_configuration_survives_a_log_and_a_bad_one_fails_the_task():
    spec = SandboxEnvironmentSpec("fumehood", FumehoodConfig(policy="strict", image="debian"))
    assert SandboxEnvironmentSpec.model_validate_json(spec.model_dump_json()) == spec
    with pytest.raises(ValueError, match="operator's"):
        FumehoodConfig(policy="strict", url="http://127.0.0.1:1")
    with pytest.raises(Error, match="absent.toml"):
        await Provider.task_init("task", "absent.toml")


def evaluate(folder, *words):
    """It runs with a clean environment, in a network namespace that leads nowhere."""
    apart = ["unshare", "--net", *(["--map-current-user", "--keep-caps"] if os.getuid() else [])]
    if subprocess.run([*apart, "true"], timeout=PATIENCE, check=False).returncode:
        cannot_run("it needs a network namespace")
    kept = {it: os.environ[it] for it in ("PATH", "XDG_STATE_HOME")}
    kept["DOCKER_CONFIG"] = os.environ.get("DOCKER_CONFIG", str(Path.home() / ".docker"))
    command = [*apart, sys.executable, HERE / "inspect_evaluation.py", *map(str, words)]
    return json.loads(output_of(*command, cwd=folder, env={**kept, "HOME": str(folder)}))


def test_an_evaluation_finds_the_provider_by_its_name(tmp_path):
    ran = evaluate(tmp_path, 4, "fumehood")
    assert ran["accuracy"] == 0.75
    for (listing, _, answer), number in zip(ran["tools"], "0249", strict=True):
        assert listing == "given\nprepared\n"
        assert "absent: No such file" in answer and answer.endswith(number)


@pytest.mark.skipif(not IS_SOAK, reason="it is slow: set SOAK")
def test_an_evaluation_gives_the_same_on_docker(tmp_path):
    if subprocess.run(["docker", "compose", "version"], timeout=PATIENCE, check=False).returncode:
        cannot_run("it needs Docker with the Compose plugin")
    image, compose = f"fumehood-test-{secrets.token_hex(4)}", tmp_path / "compose.yaml"
    service = {
        "image": image,
        "x-local": True,
        "init": True,
        "command": "tail -f /dev/null",
        "working_dir": "/work",
        "network_mode": "none",
        "stop_grace_period": "1s",
    }
    compose.write_text(json.dumps({"services": {"default": service}}))
    programs = "bash python3 base64 cat chmod cp env head id ls mkdir rm tail tee timeout touch"
    output_of(HERE.parents[1] / "scripts/import-test-image", image, *programs.split())
    try:
        on_docker = evaluate(tmp_path, 20, "docker", compose)
    finally:
        output_of("docker", "rmi", image)
    ours = evaluate(tmp_path, 20, "fumehood")
    print(f"fumehood: {ours.pop('seconds')} s, Docker: {on_docker.pop('seconds')} s")
    assert ours == on_docker and ours["accuracy"] == 0.75
