"""Commands and terminals."""

import e2b
import pytest
from conftest import eventually
from e2b import exceptions as errors
from support import SIZE, shell

pytest_plugins = ["own_fixtures"]


def test_commands_run_in_the_foreground_and_the_background(box):
    assert shell(box, "echo $OF_SANDBOX$OWN $HOME; pwd", envs={"OWN": "2"}).split() == [
        "12",
        "/home/user",
        "/home/user",
    ]
    assert shell(box, "test ~sandbox -ef ~ && cat && pwd", cwd="/tmp", user="user") == "/tmp"
    assert len(shell(box, "head -c 3000000 /dev/zero")) == 3_000_000
    with pytest.raises(e2b.CommandExitException) as failed:
        shell(box, "echo out; echo é >&2; exit 3")
    assert (failed.value.exit_code, failed.value.stdout, failed.value.stderr) == (3, "out\n", "é\n")
    with pytest.raises(errors.InvalidArgumentException, match="not a folder"):
        shell(box, "true", cwd="/home/user/missing")
    with pytest.raises(errors.TimeoutException):
        shell(box, "sleep 60", timeout=0.3)
    eventually(lambda: box.commands.list() == [])
    daemon = shell(box, "sleep 60 >/dev/null 2>&1 & echo $!", timeout=0)
    assert shell(box, f"kill {daemon} && echo lived") == "lived"

    cat = box.commands.run("cat", background=True, stdin=True, envs={"A": "b"})
    [info] = box.commands.list()
    assert (info.pid, info.args[-1], info.envs) == (cat.pid, "cat", {"A": "b"})
    cat.disconnect()
    cat = box.commands.connect(cat.pid)
    cat.send_stdin("one ")
    box.commands.stream_input(cat.pid, ["two ", b"three"])
    cat.close_stdin()
    assert cat.wait().stdout == "one two three"

    sleeping = box.commands.run("sleep 60", background=True)
    with pytest.raises(errors.InvalidArgumentException, match="not open"):
        box.commands.stream_input(sleeping.pid, ["text"])
    assert sleeping.kill()
    with pytest.raises(e2b.CommandExitException, match="code -1"):
        sleeping.wait()
    assert not sleeping.kill()
    with pytest.raises(errors.NotFoundException):
        box.commands.connect(sleeping.pid)


def test_a_terminal_is_typed_at_and_resized(box):
    terminal, shown = box.pty.create(SIZE, envs={"A": "b"}), []
    box.pty.resize(terminal.pid, e2b.PtySize(rows=30, cols=100))
    box.pty.send_stdin(terminal.pid, b'echo "<$(stty size) $A $TERM>"; exit\n')
    assert terminal.wait(on_pty=shown.append).exit_code == 0
    assert b"<30 100 b xterm-256color>" in b"".join(shown)
    assert box.pty.kill(box.pty.create(SIZE).pid)
