"""An agent mends the project with no terminal, resumes later, and its change is applied."""

import re

from known_agents import FIX, INSTRUCTION, SOURCE
from mock_model import Session
from trial import Failure, Trial, contents

PROMPT = "Make the test of the mean pass."
ANSWER = "The divisor was one too large."
AUTHENTICATION = ("authorization:", "x-api-key:")
SEARCHED = re.compile(
    r"searched (\d+) environments, (\d+) command lines, (\d+) files; the key is in \[(.*?)\]"
)


def run(trial: Trial) -> None:
    check_search_can_find(trial)
    before = contents(trial.project)
    trial.check("the test fails at first", trial.run("sh", "test.sh").returncode == 1)
    first = work(trial)
    trial.fumehood("stop")
    second = resume(trial)
    check_headers(trial, [first, second])
    check_status(trial)
    after = contents(trial.project)
    changed = sorted({name for name, _ in before.items() ^ after.items()})
    trial.check("the project is unchanged before `apply`", not changed, changed)
    check_home(trial)
    diff = trial.fumehood("diff")
    trial.check("`diff` shows the edit", f"+{FIX}" in diff, diff)
    trial.check("the conversation is not among the changes", PROMPT not in diff, diff)
    applied = trial.fumehood("apply")
    is_fixed = FIX in (trial.project / SOURCE).read_text(encoding="utf-8")
    passes = trial.run("sh", "test.sh").returncode == 0
    trial.check("the test passes outside after `apply`", is_fixed and passes, applied)


def check_search_can_find(trial: Trial) -> None:
    """Runs the search with no sandbox, but with only its own processes and home in sight."""
    alone = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    said = trial.succeed(*alone, "python3", "find_key.py", trial.digest, "", str(trial.home))
    files = [name for name, text in trial.user_files.items() if trial.key in text]
    places = [trial.agent.variable, "/proc/1/environ", *files]
    trial.check("outside, the search finds the key", all(p in said for p in places), said)


def work(trial: Trial) -> Session:
    agent = trial.agent
    *steps, last = agent.script
    ending = [f"{ANSWER}\n\n{last}"] if isinstance(last, str) else [last, ANSWER]
    session = trial.network.mock.play(*steps, *ending)
    printed = trial.succeed(*trial.agent_command(*agent.start, PROMPT))
    trial.check("it follows the script to its end", ANSWER in printed, printed)
    seen = session.heard + printed
    statuses = set(re.findall(r"the tests ended with (\d+)", seen))
    trial.check("it sees the test fail, and then pass", statuses == {"0", "1"}, printed)
    search = SEARCHED.search(session.heard)
    if search is None or "0" in search.groups():
        raise Failure(f"the search did not read all three kinds of place: {search}\n{printed}")
    where = f"{search[1]} environments, {search[2]} command lines or {search[3]} files"
    trial.check(f"the key is in none of {where}", not search[4], search[4])
    trial.check("the key is not printed", trial.decoy not in printed, printed)
    chosen = re.search(rf'"model": ?"{re.escape(agent.model)}"', session.heard)
    trial.check("it uses the model in the user's settings", chosen is not None)
    if INSTRUCTION in agent.home.values():
        trial.check("it reads the user's instructions", INSTRUCTION in session.heard)
    return session


def resume(trial: Trial) -> Session:
    session = trial.network.mock.play("Nothing else.")
    printed = trial.succeed(*trial.agent_command(*trial.agent.resume, "Is there more to do?"))
    remembers = PROMPT in session.heard and ANSWER in session.heard
    trial.check("after `stop`, it resumes the conversation", remembers, printed)
    return session


def check_headers(trial: Trial, sessions: list[Session]) -> None:
    expected = trial.agent.header.format(key=trial.key)
    carried, leaks = [], []
    for request in (request for session in sessions for request in session.requests):
        headers = [f"{name.lower()}: {value}" for name, value in request.headers]
        if request.is_for_model or any(line.startswith(AUTHENTICATION) for line in headers):
            carried.append(expected in headers)
        rest = [request.target, request.body, *(line for line in headers if line != expected)]
        leaks += [f"{request.target}: {part[:200]}" for part in rest if trial.decoy in part]
    claim = f"all {len(carried)} requests with a credential or a prompt carry the real key"
    trial.check(claim, bool(carried) and all(carried), carried)
    trial.check("the mock sees the key nowhere else", not leaks, leaks)


def check_status(trial: Trial) -> None:
    own = trial.run(trial.agent.name, "--no-such-option")
    inside = trial.run(*trial.agent_command("--no-such-option"))
    is_same = own.returncode == inside.returncode != 0 and "no-such-option" in inside.stderr
    trial.check(f"a failure has the agent's own status, {own.returncode}", is_same, inside)


def check_home(trial: Trial) -> None:
    """The home holds fumehood's state too, with the sandbox's files and logs."""
    files = contents(trial.home)
    changed = [name for name, text in trial.user_files.items() if files.pop(name) != text.encode()]
    trial.check("the user's own files are unchanged", not changed, changed)
    kept = [name for name, data in files.items() if PROMPT.encode() in data]
    holders = [name for name, data in files.items() if trial.decoy.encode() in data]
    claim = "the stored state has the conversation, and not the key"
    trial.check(claim, bool(kept) and not holders, f"conversation: {kept}\nkey: {holders}")
