//! Why a file did not parse.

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
