"""Making, finding, forking and ending sandboxes."""

from datetime import UTC, datetime, timedelta, timezone

import e2b
import pytest
from e2b import exceptions as errors
from e2b_code_interpreter import Sandbox
from support import listed, shell

pytest_plugins = ["own_fixtures"]


def seconds_left(box):
    return (box.get_info().end_at - datetime.now(UTC)).total_seconds()


def test_a_sandbox_is_made_found_extended_forked_and_killed(each):
    metadata = {"a b&c=d": "é+%20", "e2b.token": "chosen", "token": "chosen"}
    box = e2b.Sandbox.create(timeout=100, metadata=metadata, memory_mb=256, envs={"A": "b"})
    info = box.get_info()
    assert (info.metadata, info.template_id, info.memory_mb) == (metadata, "base", 256)
    assert box._envd_access_token != "chosen" and box.is_running() and 50 < seconds_left(box) <= 100
    box.files.write("file", "parent")
    again = e2b.Sandbox.connect(box.sandbox_id, timeout=5)
    assert again.files.read("file") == "parent" and seconds_left(box) > 50
    box.connect(timeout=1000)
    assert seconds_left(box) > 900
    with pytest.raises(errors.SandboxException, match="at most 1h"):
        box.set_timeout(7200)

    one, other = box.fork(count=2)
    one.files.write("file", "child")
    assert [shell(it, "cat ~/file; echo $A") for it in (box, one)] == ["parentb", "childb"]
    assert one._envd_access_token != box._envd_access_token
    with Sandbox.create() as last:
        ids = [it.sandbox_id for it in (box, one, other, last)]
        assert listed(limit=3, order="asc") == [ids[:3], ids[3:]]
        assert listed(limit=2) == [ids[:1:-1], ids[1::-1]]
        after = last.get_info().started_at.astimezone(timezone(timedelta(hours=-3)))
        for query, found in (
            ({"metadata": metadata}, ids[:3]),
            ({"metadata": {"token": "other"}}, []),
            ({"template": "code-interpreter-v1"}, ids[3:]),
            ({"started_after": after}, ids[3:]),
            ({"state": [e2b.SandboxState.PAUSED]}, []),
        ):
            assert listed(query=e2b.SandboxQuery(**query), order="asc") == [found]
        assert listed(api_key="decoy-polite") == [[]]

    other.set_timeout(0)
    assert one.kill() and not one.kill() and not one.is_running() and not other.is_running()
    with pytest.raises(errors.SandboxNotFoundException):
        e2b.Sandbox.connect(other.sandbox_id)
    for use_it in lambda: shell(one, "true"), lambda: one.files.read("file"):
        with pytest.raises(errors.SandboxNotRunningException):
            use_it()
    sleeping = box.commands.run("sleep 60", background=True)
    box.kill()
    with pytest.raises(errors.SandboxNotRunningException):
        sleeping.wait()


def test_an_idempotency_key_makes_one_sandbox(each):
    with Sandbox.create(idempotency_key="a") as box, Sandbox.create(idempotency_key="b") as other:
        assert Sandbox.create(idempotency_key="a").sandbox_id == box.sandbox_id != other.sandbox_id
        with pytest.raises(errors.SandboxException, match="another request"):
            Sandbox.create(idempotency_key="a", timeout=9)


def test_what_is_not_supported_says_so(local):
    for act in (
        local.pause,
        local.create_snapshot,
        local.get_metrics,
        lambda: local.list_snapshots().next_items(),
        lambda: Sandbox.delete_snapshot("name"),
        lambda: local.set_paused_retention(60),
        lambda: local.update_network({"allow_internet_access": False}),
        lambda: local.connect(on_resume={"action": "reboot", "memory_mb": 512}),
        lambda: shell(local, "id", user="root"),
        lambda: local.files.read("file", user="root"),
        lambda: local.files.list("/", user="root"),
        lambda: e2b.Volume.create("name"),
        lambda: e2b.Secret.create("name", "decoy"),
        lambda: e2b.Template.exists("name"),
        lambda: e2b.Template.build(e2b.Template().from_image("debian"), "name"),
        lambda: Sandbox.create(lifecycle={"on_timeout": "pause"}),
        lambda: Sandbox.create(volume_mounts={"/mnt": "name"}),
        lambda: Sandbox.create(mcp={"fetch": {}}),
        lambda: Sandbox.create(network={"allow_out": ["example.com"]}),
        lambda: Sandbox.create(network={"allow_public_traffic": True}),
        lambda: Sandbox.create(allow_internet_access=True),
    ):
        with pytest.raises(Exception, match="fumehood does not support"):
            act()
    for act, words in (
        (lambda: Sandbox.create("other"), "no image"),
        (lambda: Sandbox.create(memory_mb=4096), "only lower"),
        (lambda: local.run_code("1", language="r"), "python or javascript"),
        (lambda: local.files.write("file", "", metadata={"a": "b"}), "0.6.2"),
        (lambda: local.files.watch_dir(".", include_entry=True), "entry info"),
    ):
        with pytest.raises(errors.SandboxException, match=words):
            act()
    assert local.get_host(80).endswith(".invalid") and listed() == [[local.sandbox_id]]
