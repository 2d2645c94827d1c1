//! An audit's result, and the formats that show it.

pub mod baseline;
mod build;
pub mod data;
mod egress;
pub mod manual;
mod pages;
pub mod policy;
mod practices;
pub mod redact;
mod sarif;
mod text;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Text { colour: bool },
    Json,
    Markdown,
    Sarif,
    Html,
}

impl data::Report {
    pub fn render(&self, format: Format) -> String {
        match format {
            Format::Text { colour } => text::render(self, colour),
            Format::Json => json(self),
            Format::Sarif => json(&sarif::log(self)),
            Format::Markdown => pages::markdown(self),
            Format::Html => pages::html(self),
        }
    }
}

fn json(value: &impl Serialize) -> String {
    // Nothing in a report has keys that are not strings, the one way for this to fail.
    serde_json::to_string_pretty(value).unwrap_or_default() + "\n"
}
