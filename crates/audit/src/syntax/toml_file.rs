//! TOML, with the position of its first fault.

use super::error::SyntaxError;
use crate::source::File;

pub fn parse_toml<T: serde::de::DeserializeOwned>(file: &File) -> Result<T, SyntaxError> {
    toml::from_str(&file.text).map_err(|error| {
        SyntaxError::new(
            file.span.part(error.span().unwrap_or(0..0)),
            format!("invalid TOML: {}", error.message()),
        )
    })
}
