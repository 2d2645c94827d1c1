//! Signs that a coding agent runs in a container.

use crate::source::Text;
use crate::syntax::words::{contains_any, is_listed};

/// Parts of the names of agents' packages, installers, extensions, features and settings.
const MARKS: &str = "claude-code claude.ai/install /.claude claude_code claude_config \
    @openai/codex features/codex /.codex openai.chatgpt gemini-cli /.gemini \
    aider-chat aider-install aider.chat opencode cursor-agent \
    cursor.com/install claude-dev roo-cline kilo-code @github/copilot \
    copilot-cli @sourcegraph/amp qwen-code block/goose openhands /.aider \
    pi-coding-agent charmland/crush ampcode.com/install factory.ai/cli \
    mistral-vibe kimi-cli openclaw clawdbot kiro-cli @continuedev/cli \
    hermes-agent @augmentcode/auggie forgecode /.config/goose";

const UNATTENDED: &[&str] = &[
    "--dangerously-skip-permissions",
    "bypassPermissions",
    "--dangerously-bypass-approvals-and-sandbox",
    "danger-full-access",
    "--yolo",
    "--allow-all-tools",
    "--approval-mode=yolo",
    "--approval-mode yolo",
    "--yes-always",
    "yes-always: true",
    "--full-auto",
    "approval_policy=\"never\"",
    "approval_policy=never",
    "GOOSE_MODE: auto",
    "GOOSE_MODE=auto",
    "approval_policy = 'never'",
    "--ask-for-approval=never",
    "--skip-permissions-unsafe",
    "--trust-all-tools",
    "--dangerously-allow-all",
    "approval_policy = \"never\"",
    "--ask-for-approval never",
    "\"permission\": \"allow\"",
    "\"approvalMode\": \"yolo\"",
    "\"autoAccept\": true",
];

const PROGRAMS: &[&str] = &[
    "claude",
    "codex",
    "gemini",
    "opencode",
    "aider",
    "copilot",
    "goose",
    "qwen",
    "openhands",
    "openclaw",
    "clawdbot",
    "kiro",
];

pub fn is_program(name: &str) -> bool {
    PROGRAMS.contains(&name) || name == "cursor-agent"
}

pub fn names_agent(text: &str) -> bool {
    // No mark is shorter, and most words of a command are.
    text.len() > 6 && contains_any(&text.to_ascii_lowercase(), MARKS)
}

/// Whether a word of `text` is the name of an agent's program.
pub fn runs_agent(text: &str) -> bool {
    let mut words = text.split(|c: char| !c.is_ascii_alphanumeric());
    words.any(|word| {
        PROGRAMS
            .iter()
            .any(|program| word.eq_ignore_ascii_case(program))
    })
}

/// Whether an agent's program is any part of a name in lower case, as in `codexbox`.
pub fn is_in_name(name: &str) -> bool {
    PROGRAMS.iter().any(|program| name.contains(program))
}

/// The option in `text` that stops an agent from asking before it acts.
pub fn unattended_option(text: &str) -> Option<&'static str> {
    UNATTENDED
        .iter()
        .copied()
        .find(|option| text.contains(option))
}

pub fn is_unattended_setting(name: &str, value: &str) -> bool {
    let switch = name.ends_with("allowDangerouslySkipPermissions")
        || name.starts_with("chat.tools.") && name.ends_with("autoApprove")
        || name.starts_with("AIDER_YES");
    switch && value == "true"
        || name == "GOOSE_MODE" && value == "auto"
        || unattended_option(value).is_some()
}

/// `name` is in lower case.
pub fn is_settings_file(folder: &str, name: &str) -> bool {
    let is_settings =
        name.contains("settings") && name.ends_with(".json") || name.ends_with("config.toml");
    matches!(
        name,
        "opencode.json" | "opencode.jsonc" | "managed-settings.json"
    ) || name == ".aider.conf.yml"
        || is_settings && (runs_agent(name) || runs_agent(crate::paths::name(folder)))
}

/// The first entry in an agent's settings that lets it run any command without asking.
pub fn broad_grant(settings: &str) -> Option<&str> {
    const RUNS_ANYTHING: &[&str] = &[
        "", "bash", "sh", "sudo", "python", "python3", "node", "npx", "curl", "wget", "docker",
        "env", "xargs",
    ];
    let is_broad = |entry: &&str| {
        let command = entry
            .strip_prefix("Bash(")
            .and_then(|rest| rest.strip_suffix("*)"));
        matches!(*entry, "Bash" | "*" | "run_shell_command")
            || command.is_some_and(|command| {
                RUNS_ANYTHING.contains(&command.trim_end_matches([':', ' ']))
            })
    };
    let listed = ["\"allow\":", "\"allowedTools\":", "\"allowed\":"]
        .iter()
        .find_map(|key| settings.split_once(key)?.1.split(']').next());
    let for_opencode = || {
        ["\"bash\": \"allow\"", "\"*\": \"allow\""]
            .iter()
            .find_map(|entry| settings.matches(entry).next())
    };
    listed
        .and_then(|list| list.split('"').skip(1).step_by(2).find(is_broad))
        .or_else(for_opencode)
}

/// Whether a variable is for a model provider, whose key an agent needs.
pub fn is_models_key(name: &str) -> bool {
    [
        "ANTHROPIC",
        "CLAUDE",
        "OPENAI",
        "GEMINI",
        "GOOGLE_API",
        "CODEX",
        "OPENROUTER",
    ]
    .iter()
    .any(|provider| name.contains(provider))
}

pub fn is_upkeep(word: &str) -> bool {
    is_listed(
        word,
        "curl wget mv cp ln rm mkdir chmod chown install update upgrade",
    )
}

/// Whether a command line runs an agent, and does not only fetch, move or update one.
pub fn starts_agent(words: &[Text]) -> bool {
    let line: Vec<_> = words.iter().map(|word| word.value.as_str()).collect();
    line.join(" ").split([';', '&', '|', '\n']).any(|command| {
        let mut words = command.split_whitespace();
        runs_agent(command) && !words.any(is_upkeep)
    })
}
