//! What sudo lets a container's user run.

use super::mount::Via;
use crate::source::Span;

#[derive(Clone, Debug, Default)]
pub struct SudoRule {
    /// `ALL`, or a program with any arguments that the rule fixes.
    pub command: String,
    /// The caller may choose the command's environment.
    pub setenv: bool,
    pub span: Span,
    pub via: Via,
    /// The account that it runs as, if that cannot be root.
    pub other_user: Option<String>,
    /// Where its script hands the caller's argument to the firewall.
    pub loosens: Option<Span>,
    /// The files that its script writes the caller's argument to.
    pub writes: Vec<String>,
}

impl SudoRule {
    pub fn for_everything(span: Span, via: Via) -> Self {
        Self {
            command: "ALL".to_owned(),
            span,
            via,
            ..Self::default()
        }
    }

    pub fn allows_everything(&self) -> bool {
        self.command == "ALL" && self.other_user.is_none()
    }

    /// sudoers lets the caller add arguments to a command that is written without any.
    pub fn has_open_arguments(&self) -> bool {
        self.command == self.program() || self.command.contains(['*', '^'])
    }

    pub fn program(&self) -> &str {
        self.command.split(' ').next().unwrap_or("")
    }
}
