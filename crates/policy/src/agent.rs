//! What the `agent` policy hides and protects. In each list, a later pattern beats an earlier one.

/// Patterns that share a reason.
pub struct Group {
    pub why: &'static str,
    pub patterns: &'static [&'static str],
}

/// Folders of other people's packages and of build output. They are large, and packages ship
/// files with any name.
const DEPENDENCIES: Group = Group {
    why: "",
    patterns: &[
        "!**/node_modules/*",
        "!**/site-packages/*",
        "!**/.venv/*",
        "!**/.tox/*",
        "!**/.nox/*",
        "!**/__pycache__/*",
        "!**/target/debug",
        "!**/target/release",
        "!**/target/*/debug",
        "!**/target/*/release",
    ],
};

pub const HIDDEN: &[Group] = &[
    Group {
        why: "it usually holds secrets",
        patterns: &[
            ".env",
            ".env.*",
            "*.env",
            ".dev.vars",
            "*.tfstate",
            "*.tfstate.backup",
        ],
    },
    Group {
        why: "",
        patterns: &[
            "!*example*.env",
            "!.env*.example",
            "!.env*.sample",
            "!.env*.template",
            "!.env*.dist",
        ],
    },
    Group {
        why: "it looks like a private key",
        patterns: &[
            "*.key",
            "*.pem",
            "*.p12",
            "*.pfx",
            "*.jks",
            "*.ppk",
            "id_rsa*",
            "id_dsa*",
            "id_ecdsa*",
            "id_ed25519*",
            "!id_*.pub",
        ],
    },
    Group {
        why: "it holds credentials",
        patterns: &[
            "**/.ssh/*",
            "**/.gnupg/*",
            "**/.aws/*",
            "**/.azure/*",
            "**/.kube/config",
            "**/.docker/config.json",
            "**/.config/gcloud/*",
            "**/.config/gh/hosts.yml",
            "**/.cargo/credentials*",
            ".netrc",
            ".npmrc",
            ".pypirc",
            ".pgpass",
            ".git-credentials",
            ".vault-token",
            ".credentials.json",
            "credentials.json",
            "service-account*.json",
            "client_secret*.json",
        ],
    },
    DEPENDENCIES,
    Group {
        why: "",
        patterns: &["!**/.git/*"],
    },
];

pub const GIT_WOULD_RUN: &str = "git would run it, or what it names, outside the sandbox";

pub const PROTECTED: &[Group] = &[
    Group {
        why: "a shell would run it outside the sandbox",
        patterns: &[
            ".bashrc",
            ".bash_profile",
            ".bash_login",
            ".bash_logout",
            ".bash_aliases",
            ".profile",
            ".zshrc",
            ".zshenv",
            ".zprofile",
            ".zlogin",
            ".zlogout",
            "**/.config/fish",
            ".envrc",
            ".direnv",
            "mise.toml",
            ".mise.toml",
            "mise.local.toml",
            ".mise.local.toml",
        ],
    },
    Group {
        why: "an editor would obey it outside the sandbox",
        patterns: &[
            ".vscode",
            "*.code-workspace",
            ".idea",
            ".zed",
            ".helix",
            ".exrc",
            ".nvim.lua",
            ".nvimrc",
            ".vimrc",
            ".dir-locals.el",
        ],
    },
    Group {
        why: "a coding agent would obey it outside the sandbox",
        patterns: &[
            ".mcp.json",
            ".claude",
            ".claude.json",
            ".cursor",
            ".codex",
            ".gemini",
            ".windsurf",
            ".continue",
            ".aider.conf.yml",
            "opencode.json",
        ],
    },
    Group {
        why: "it decides what a dev container runs and may reach",
        patterns: &[".devcontainer", ".devcontainer.json"],
    },
    Group {
        why: "it decides where fumehood sends an agent's keys",
        patterns: &["**/.config/fumehood"],
    },
    Group {
        why: GIT_WOULD_RUN,
        patterns: &[".gitconfig", "**/.config/git", ".gitmodules"],
    },
    Group {
        why: "a hook manager would run it, or what it names, outside the sandbox",
        patterns: &[
            ".githooks",
            ".git-hooks",
            ".pre-commit-config.y*ml",
            "prek.toml",
            ".husky",
            ".huskyrc*",
            "husky.config.*",
            ".lefthook*",
            "lefthook*.y*ml",
            "lefthook*.toml",
            "lefthook*.json*",
            "**/.config/lefthook*",
            ".overcommit.yml",
            ".local-overcommit.yml",
            ".simple-git-hooks.*",
            "simple-git-hooks.*js",
            "simple-git-hooks.json",
            ".lintstagedrc*",
            "lint-staged.config.*",
            ".nano-staged.*",
            ".cargo-husky",
            ".rusty-hook.toml",
            "rusty-hook.toml",
            "hk.pkl",
            "hk.local.pkl",
            "captainhook.json",
            "grumphp*.y*ml*",
        ],
    },
    DEPENDENCIES,
    // Git follows its index into a nested repository, so these hold among dependencies too.
    Group {
        why: "git would take the folder for a repository, and obey a config file in it",
        patterns: &["HEAD"],
    },
    Group {
        why: GIT_WOULD_RUN,
        patterns: &[".git"],
    },
    // What is inside a git folder has an allowlist of its own.
    Group {
        why: "",
        patterns: &["!**/.git/*"],
    },
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_default_is_a_valid_pattern_and_is_in_the_manual() {
        let manual = include_str!("../../../docs/workspace.md");
        for text in HIDDEN
            .iter()
            .chain(PROTECTED)
            .flat_map(|group| group.patterns)
        {
            assert!(text.parse::<crate::Pattern>().is_ok(), "{text}");
            let name = text
                .trim_start_matches('!')
                .trim_start_matches("**/")
                .trim_end_matches("/*");
            assert!(manual.contains(&format!("`{name}`")), "{name}");
        }
    }
}
