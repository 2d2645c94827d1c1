//! Restrictions that are programs or settings of the project's own.

use crate::source::Span;

/// A file in the container that limits what the agent does.
#[derive(Clone, Debug)]
pub struct Guard {
    pub path: String,
    pub span: Span,
    /// A script in a program's place, rather than the agent's settings.
    pub is_wrapper: bool,
}

/// A program that stands between the user and the host's container engine.
#[derive(Clone, Debug)]
pub struct EngineFilter {
    /// Where it picks out the requests that create a container.
    pub span: Span,
    pub socket: Span,
    /// The ways to the host that its source does not name.
    pub unnamed: Vec<&'static str>,
}
