//! How the project builds an image.

use super::container::Variable;
use crate::source::Text;

#[derive(Clone, Debug, Default)]
pub struct Recipe {
    pub dockerfile: Text,
    pub context: String,
    pub target: Option<Text>,
    pub arguments: Vec<Variable>,
    /// A script builds it on the host, so it is not pulled.
    pub is_local: bool,
}
