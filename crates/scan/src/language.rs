//! Telling which language code is in.

use std::path::Path;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    Python,
    JavaScript,
    Shell,
}

impl Language {
    /// As when a script is run, its `#!` line decides before its extension.
    pub(crate) fn of(path: &Path, source: &str) -> Option<Self> {
        match source
            .strip_prefix("#!")
            .and_then(|rest| rest.split(['\r', '\n']).next())
        {
            Some(line) if !line.trim().is_empty() => {
                let is_uv = |word: &str| word.rsplit('/').next() == Some("uv");
                let by_uv = line.split_whitespace().any(is_uv) && line.contains("--script");
                (line.split_whitespace().find_map(Self::run_by)).or(by_uv.then_some(Self::Python))
            }
            _ => Self::by_extension(path),
        }
    }

    pub fn by_extension(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_lowercase().as_str() {
            "py" => Some(Self::Python),
            "js" | "mjs" | "cjs" | "jsx" => Some(Self::JavaScript),
            "sh" | "bash" => Some(Self::Shell),
            _ => None,
        }
    }

    pub fn run_by(program: &str) -> Option<Self> {
        let name = program.rsplit('/').next()?;
        match name.trim_end_matches(|end: char| end.is_ascii_digit() || end == '.') {
            "python" | "pypy" => Some(Self::Python),
            "node" | "nodejs" => Some(Self::JavaScript),
            "sh" | "bash" | "dash" | "ash" | "ksh" | "zsh" => Some(Self::Shell),
            _ => None,
        }
    }

    /// Whether the word after `flag` is that option's value, and names no code.
    pub fn takes_setting_after(self, flag: &str) -> bool {
        match self {
            Self::Python => ["-W", "-X"].contains(&flag),
            Self::Shell => flag
                .strip_prefix('-')
                .is_some_and(|it| it.ends_with('o') && !it.contains(['-', 'c'])),
            Self::JavaScript => false,
        }
    }

    /// Whether its interpreter takes the word after `flag` for a program.
    pub fn takes_code_after(self, flag: &str) -> bool {
        match self {
            Self::JavaScript => ["-e", "-p", "--eval", "--print"].contains(&flag),
            _ => flag.starts_with('-') && !flag.starts_with("--") && flag.ends_with('c'),
        }
    }
}
