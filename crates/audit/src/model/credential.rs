//! A secret or password written in a project.

use super::container::Scope;
use crate::source::Text;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Secrecy {
    /// Has a provider's format, with what it is.
    Token(&'static str),
    /// Random-looking, or a strong password.
    Secret,
    WeakPassword,
    UrlPassword,
    Placeholder,
}

#[derive(Debug)]
pub struct Credential {
    pub name: String,
    pub value: Text,
    pub kind: Secrecy,
    pub scope: Option<Scope>,
    /// The index of the container that gets it.
    pub container: Option<usize>,
}
