//! What a container would run, in order, from its build to its last hook.

use std::rc::Rc;

use super::value::Value;
use crate::paths;
use crate::source::{File, Span, Text};

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Hook {
    Initialize,
    OnCreate,
    UpdateContent,
    PostCreate,
    PostStart,
    PostAttach,
}

impl Hook {
    pub const ALL: [Self; 6] = [
        Self::Initialize,
        Self::OnCreate,
        Self::UpdateContent,
        Self::PostCreate,
        Self::PostStart,
        Self::PostAttach,
    ];

    pub fn key(self) -> &'static str {
        match self {
            Self::Initialize => "initializeCommand",
            Self::OnCreate => "onCreateCommand",
            Self::UpdateContent => "updateContentCommand",
            Self::PostCreate => "postCreateCommand",
            Self::PostStart => "postStartCommand",
            Self::PostAttach => "postAttachCommand",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Build,
    /// A local feature's install script.
    Feature,
    Entrypoint,
    Hook(Hook),
    Dotfiles,
    /// A script, Makefile or justfile that starts containers from the host. With `options`, its user
    /// may have given any option or variable.
    Launch {
        options: bool,
    },
}

impl Phase {
    pub const HOST: Self = Self::Hook(Hook::Initialize);

    /// Whether this happens in the started container, rather than in its build or on the host.
    pub fn is_live(self) -> bool {
        !matches!(
            self,
            Self::Build | Self::Feature | Self::HOST | Self::Launch { .. }
        )
    }

    pub fn is_launch(self) -> bool {
        matches!(self, Self::Launch { .. })
    }

    /// The audit step that answers for code in this phase.
    pub fn step(self) -> u8 {
        match self {
            Self::Build | Self::Entrypoint => 8,
            Self::Hook(_) => 9,
            Self::Feature => 10,
            Self::Dotfiles => 11,
            Self::Launch { .. } => 1,
        }
    }
}

#[derive(Debug)]
pub struct RemoteCode {
    pub url: Rc<Text>,
    /// Saved to a file first, rather than fed straight to an interpreter.
    pub saved: bool,
}

/// One command, after `sudo`, `env` and similar wrappers are taken off.
#[derive(Debug)]
pub struct Invocation {
    /// The program's name without its folder.
    pub name: String,
    /// Its path, as it is written.
    pub program: String,
    pub arguments: Vec<Value>,
    pub input: Vec<Value>,
    /// The variables in capitals, where a launcher calls Compose.
    pub environment: Vec<(String, Value)>,
    pub span: Span,
    pub phase: Phase,
    pub as_root: bool,
    pub user: String,
    pub folder: String,
    /// `set -e` would end the script if this failed.
    pub fatal: bool,
    /// Followed by `|| true` or sent to the background, itself or in a caller at this place.
    pub shrugged: Option<Span>,
    pub remote_code: Option<RemoteCode>,
}

impl Invocation {
    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.arguments.iter().map(|argument| argument.text.as_str())
    }

    pub fn has(&self, word: &str) -> bool {
        self.words().any(|argument| argument == word)
    }

    pub fn operands(&self) -> impl Iterator<Item = &Value> {
        self.arguments
            .iter()
            .filter(|argument| !argument.text.starts_with('-'))
    }

    /// The value of the first of these options, written `-o value` or `--option=value`.
    pub fn option(&self, names: &[&str]) -> Option<Value> {
        option(&self.arguments, names)
    }

    pub fn uses_network(&self) -> bool {
        matches!(
            self.name.as_str(),
            "curl" | "wget" | "dig" | "nslookup" | "host" | "getent" | "drill" | "gh"
        )
    }
}

pub fn option(arguments: &[Value], names: &[&str]) -> Option<Value> {
    arguments
        .iter()
        .enumerate()
        .find_map(|(index, argument)| match argument.text.split_once('=') {
            Some((name, value)) if names.contains(&name) => Some(argument.with_text(value)),
            _ if names.contains(&argument.text.as_str()) => arguments.get(index + 1).cloned(),
            _ => None,
        })
}

#[derive(Debug)]
pub enum Event {
    Run(Invocation),
    Assign {
        name: String,
        value: Value,
    },
    /// A script or subshell starts. An `Exit` ends the innermost one.
    Enter,
    Leave,
    /// What follows runs only if the condition here holds, up to `Otherwise`.
    Fork(Span),
    Otherwise,
    Join,
    Exit {
        success: bool,
        span: Span,
    },
    /// The `Exit` above was only one way out of a loop or function, and the script goes on.
    Resume,
    /// What would run if the script ended early. Empty when the trap is removed.
    Trap(Vec<Event>),
    Open(Opened),
    /// `gosu`, `su` or the like runs a command as this user. With `replaces`, it follows `exec`.
    SwitchUser {
        user: Text,
        phase: Phase,
        replaces: bool,
        /// Its shell reads that user's profile first.
        logs_in: bool,
        /// An unread file that the user's name comes from.
        named_in: Option<String>,
    },
}

/// A path whose content decides what a command in the started container does.
#[derive(Debug)]
pub struct Steer {
    pub path: String,
    pub span: Span,
    /// The command's place in the trace.
    pub index: usize,
    pub as_root: bool,
    /// The command is part of every start.
    pub recurs: bool,
    /// If the path is run as a script, whether its commands were followed.
    pub script_is_known: Option<bool>,
}

/// A file that a script runs or reads.
#[derive(Debug)]
pub struct Opened {
    /// The path in the container.
    pub path: String,
    pub file: Option<Rc<File>>,
    pub span: Span,
    /// Where the path is written, which may be in a variable.
    pub named_at: Span,
    pub phase: Phase,
    pub executed: bool,
    /// A shell script whose commands follow in the trace.
    pub followed: bool,
    pub as_root: bool,
}

impl Opened {
    pub fn name(&self) -> &str {
        paths::name(&self.path)
    }
}

#[derive(Debug, Default)]
pub struct Trace {
    pub events: Vec<Event>,
}

impl Trace {
    pub fn invocations(&self) -> impl Iterator<Item = &Invocation> {
        self.events.iter().filter_map(|event| {
            if let Event::Run(invocation) = event {
                Some(invocation)
            } else {
                None
            }
        })
    }

    /// What its traps would run.
    pub fn trapped(&self) -> impl Iterator<Item = &Invocation> {
        let handlers = self.events.iter().flat_map(|event| match event {
            Event::Trap(handler) => handler.as_slice(),
            _ => &[],
        });
        handlers.filter_map(|event| match event {
            Event::Run(invocation) => Some(invocation),
            _ => None,
        })
    }

    pub fn opened(&self) -> impl Iterator<Item = &Opened> {
        self.events.iter().filter_map(|event| {
            if let Event::Open(opened) = event {
                Some(opened)
            } else {
                None
            }
        })
    }
}
