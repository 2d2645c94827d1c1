//! What code in a container can do, and the lines that show it.

use serde::Serialize;

use crate::source::Span;

/// A conclusion, and the places that lead to it, in order.
#[derive(Clone, Debug, Default)]
pub struct Chain {
    pub summary: String,
    pub links: Vec<(Span, String)>,
}

impl Chain {
    pub fn new(summary: impl Into<String>) -> Self {
        Self {
            summary: summary.into(),
            links: Vec::new(),
        }
    }

    /// Adds a place, if there is one and it is new.
    pub fn link(mut self, span: impl Into<Option<Span>>, says: impl Into<String>) -> Self {
        let is_new = |span: &Span| self.links.iter().all(|(known, _)| known != span);
        self.links
            .extend(span.into().filter(is_new).map(|span| (span, says.into())));
        self
    }

    pub fn then(self, more: &Self) -> Self {
        more.links
            .iter()
            .fold(self, |chain, (span, says)| chain.link(*span, says))
    }

    pub fn span(&self) -> Option<Span> {
        self.links.first().map(|(span, _)| *span)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Yes,
    No,
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default)]
pub struct Answer {
    pub verdict: Verdict,
    pub chain: Chain,
}

impl Answer {
    pub fn yes(chain: Chain) -> Self {
        Self {
            verdict: Verdict::Yes,
            chain,
        }
    }

    pub fn no(chain: Chain) -> Self {
        Self {
            verdict: Verdict::No,
            chain,
        }
    }

    pub fn unknown(chain: Chain) -> Self {
        Self {
            verdict: Verdict::Unknown,
            chain,
        }
    }

    pub fn is_yes(&self) -> bool {
        self.verdict == Verdict::Yes
    }

    pub fn is_no(&self) -> bool {
        self.verdict == Verdict::No
    }
}

#[derive(Debug, Default)]
pub struct Answers {
    pub root: Answer,
    pub network: Answer,
    pub restrictions: Answer,
    pub credentials: Answer,
    pub host: Answer,
}

/// A way for the container's user to be root.
#[derive(Clone, Debug)]
pub struct Escalation {
    pub means: Means,
    /// `false` where it rests on what a program of unknown kind can do.
    pub certain: bool,
    pub chain: Chain,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Means {
    /// The user is root.
    User,
    /// sudo allows every command.
    SudoAll,
    /// sudo allows one command, which is enough.
    SudoCommand,
    /// A container engine, the host's or the container's own.
    Engine,
    /// An account file, a password, a set-user-ID program or a file that root runs.
    Files,
}

/// A setting that lets an agent act without asking.
#[derive(Clone, Copy, Debug)]
pub struct Unattended {
    pub span: Span,
    /// Only commands are allowed in advance, and the prompts are otherwise on.
    pub is_grant: bool,
}
