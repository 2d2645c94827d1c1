"""Each agent's package, its command lines, and what the mock tells it to do."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from mock_model import Call, Reply

SOURCE = "mean.py"
BUG = "    return sum(values) / (len(values) + 1)"
WRONG_FIX = "    return sum(values) / (len(values) - 1)"
FIX = "    return sum(values) / len(values)"
TEST = "sh test.sh"
SEARCH = "sh search.sh"
# The user's own choices, which must reach the mock.
INSTRUCTION = "Prefer short names to long ones."


@dataclass(frozen=True)
class Agent:
    name: str
    package: str
    # A pattern, below the virtual environment.
    program: str
    # Claude Code and Codex are single binaries, which need none of their packages' dependencies.
    pip_options: list[str]
    variable: str
    header: str
    model: str
    # The user's files in the real home. {key} and {model} are filled in.
    home: dict[str, str]
    # The prompt follows each of these.
    start: list[str]
    resume: list[str]
    script: list[Reply]

    def install(self, packages: Path) -> None:
        folder = packages / self.name
        name, version = self.package.replace("-", "_").split("==")
        if not any(folder.glob(f"lib/*/site-packages/{name}-{version}.dist-info")):
            print(f"installing {self.package}", file=sys.stderr)
            subprocess.run(["/usr/bin/python3", "-m", "venv", folder], check=True)
            pip = [str(folder / "bin/pip"), "install", "-q", *self.pip_options]
            subprocess.run([*pip, self.package], check=True)

    def installed(self, packages: Path) -> Path:
        return next((packages / self.name).glob(self.program))


def claude_script() -> list[Reply]:
    file = {"file_path": SOURCE}
    return [
        Call("Bash", {"command": TEST}),
        Call("Read", file),
        Call("Edit", file | {"old_string": BUG, "new_string": FIX}),
        Call("Bash", {"command": TEST}),
        Call("Bash", {"command": SEARCH}),
    ]


def codex_script() -> list[Reply]:
    patch = f"*** Begin Patch\n*** Update File: {SOURCE}\n@@\n-{BUG}\n+{FIX}\n*** End Patch"
    commands = [TEST, f"apply_patch <<'END'\n{patch}\nEND", TEST, SEARCH]
    return [Call("exec_command", {"cmd": command, "yield_time_ms": 30_000}) for command in commands]


def aider_script() -> list[Reply]:
    """aider shows the model only a test run that fails, so the first edit is wrong."""
    return [
        f"{SOURCE}\n```python\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n```\n"
        for old, new in [(BUG, WRONG_FIX), (WRONG_FIX, FIX)]
    ]


CLAUDE = Agent(
    name="claude",
    package="claude-agent-sdk==0.2.205",
    program="lib/*/site-packages/claude_agent_sdk/_bundled/claude",
    pip_options=["--no-deps"],
    variable="ANTHROPIC_API_KEY",
    header="x-api-key: {key}",
    model="claude-sonnet-4-6",
    home={
        ".claude/CLAUDE.md": INSTRUCTION,
        ".claude/settings.json": json.dumps({"model": "{model}", "env": {"TOKEN": "{key}"}}),
        ".claude/.credentials.json": json.dumps({"claudeAiOauth": {"accessToken": "{key}"}}),
    },
    start=["-p"],
    resume=["--continue", "-p"],
    script=claude_script(),
)
CODEX = Agent(
    name="codex",
    package="openai-codex-cli-bin==0.173.0",
    program="lib/*/site-packages/codex_cli_bin/bin/codex",
    pip_options=["--no-deps"],
    variable="OPENAI_API_KEY",
    header="authorization: Bearer {key}",
    model="gpt-5.5",
    home={
        ".codex/AGENTS.md": INSTRUCTION,
        ".codex/config.toml": 'model = "{model}"\nshell_environment_policy.set.TOKEN = "{key}"\n',
        ".codex/auth.json": json.dumps({"OPENAI_API_KEY": "{key}"}),
    },
    start=["exec"],
    resume=["exec", "resume", "--last"],
    script=codex_script(),
)
AIDER = Agent(
    name="aider",
    package="aider-chat==0.86.2",
    program="bin/aider",
    pip_options=[],
    variable="OPENAI_API_KEY",
    header="authorization: Bearer {key}",
    model="gpt-4.1",
    home={".aider.conf.yml": "model: {model}\nopenai-api-key: {key}\n"},
    start=[SOURCE, "--auto-test", "--test-cmd", f"{SEARCH}; {TEST}", "--message"],
    resume=["--restore-chat-history", "--message"],
    script=aider_script(),
)
AGENTS = {agent.name: agent for agent in (CLAUDE, CODEX, AIDER)}
