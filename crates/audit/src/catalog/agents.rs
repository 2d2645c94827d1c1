//! Signs that a coding agent runs in a container.

/// Parts of the names of agents' packages, installers, extensions, features and settings.
const MARKS: &[&str] = &[
    "claude-code",
    "claude.ai/install",
    "/.claude",
    "claude_code",
    "claude_config",
    "@openai/codex",
    "features/codex",
    "/.codex",
    "openai.chatgpt",
    "gemini-cli",
    "/.gemini",
    "aider-chat",
    "aider-install",
    "aider.chat",
    "opencode",
    "cursor-agent",
    "cursor.com/install",
    "claude-dev",
    "roo-cline",
    "kilo-code",
    "@github/copilot",
    "copilot-cli",
    "@sourcegraph/amp",
    "qwen-code",
    "block/goose",
    "openhands",
];

const UNATTENDED: &[&str] = &[
    "--dangerously-skip-permissions",
    "bypassPermissions",
    "--dangerously-bypass-approvals-and-sandbox",
    "danger-full-access",
    "--yolo",
    "--allow-all-tools",
];

pub fn names_agent(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    MARKS.iter().any(|mark| text.contains(mark))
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
        || name.starts_with("chat.tools.") && name.ends_with("autoApprove");
    switch && value == "true" || unattended_option(value).is_some()
}
