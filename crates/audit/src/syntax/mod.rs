//! Parsers for the formats that describe a container. Every value keeps its position.

pub mod code;
pub mod dockerfile;
pub mod dotenv;
pub mod interpolate;
pub mod json;
pub mod tree;
pub mod yaml;

use crate::limits;
use crate::source::Span;

#[derive(Debug)]
pub struct SyntaxError {
    pub span: Span,
    pub message: String,
}

impl SyntaxError {
    pub fn new(span: Span, message: impl Into<String>) -> Self {
        Self {
            span,
            message: message.into(),
        }
    }

    pub fn too_deep(span: Span) -> Self {
        Self::new(
            span,
            format!("nested deeper than the limit of {} levels", limits::NESTING),
        )
    }
}

pub fn parse_toml<T: serde::de::DeserializeOwned>(
    file: &crate::source::File,
) -> Result<T, SyntaxError> {
    toml::from_str(&file.text).map_err(|error| {
        SyntaxError::new(
            file.span.part(error.span().unwrap_or(0..0)),
            format!("invalid TOML: {}", error.message()),
        )
    })
}
