//! How the project builds an image.

use super::container::Variable;
use super::filesystem::Content;
use crate::source::{Span, Text};

#[derive(Clone, Debug, Default)]
pub struct Recipe {
    pub dockerfile: Text,
    pub context: String,
    pub target: Option<Text>,
    pub arguments: Vec<Variable>,
    /// A script builds it on the host, so it is not pulled.
    pub is_local: bool,
    /// Where that script writes the Dockerfile out, if it does.
    pub heredocs: Vec<Span>,
    /// The files that it writes into the context, by their paths there.
    pub written: Vec<(String, Content)>,
    /// The script finds the Dockerfile in the current folder, so it is run in the project.
    pub is_built_in_place: bool,
}
