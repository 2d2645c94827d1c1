//! Shell syntax.

pub mod ast;
pub mod parse;
mod parse_word;
mod prepare;
