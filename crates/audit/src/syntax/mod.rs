//! Parsers for the formats that describe a container. Every value keeps its position.

pub mod batch;
pub mod bindings;
pub mod code;
pub mod dockerfile;
pub mod dotenv;
pub mod embedded;
pub mod error;
pub mod fish;
pub mod inline_files;
pub mod interpolate;
pub mod json;
pub mod just;
pub mod make;
pub mod markdown;
pub mod nft;
pub mod powershell;
pub mod recipe;
pub mod shell;
pub mod template;
pub mod tokens;
pub mod toml_file;
pub mod tree;
pub mod words;
pub mod yaml;
