//! The Markdown and HTML reports, which have the same sections.

use askama::Template;

use super::data::{Finding, Report, Status};
use crate::model::Severity;

#[derive(Template)]
#[template(path = "report.html")]
struct Html<'a> {
    report: &'a Report,
}

#[derive(Template)]
#[template(path = "report.md", escape = "none")]
struct Markdown<'a> {
    report: &'a Report,
}

// Rendering into a string cannot fail.
pub fn html(report: &Report) -> String {
    Html { report }.render().unwrap_or_default() + "\n"
}

pub fn markdown(report: &Report) -> String {
    Markdown { report }
        .render()
        .unwrap_or_default()
        .trim_end()
        .to_owned()
        + "\n"
}

impl Report {
    fn between(&self, least: Severity, most: Severity) -> Vec<&Finding> {
        self.findings
            .iter()
            .filter(|finding| (least..=most).contains(&finding.severity))
            .collect()
    }

    fn critical_issues(&self) -> Vec<&Finding> {
        self.between(Severity::Critical, Severity::Critical)
    }

    fn high_issues(&self) -> Vec<&Finding> {
        self.between(Severity::High, Severity::High)
    }

    fn warnings(&self) -> Vec<&Finding> {
        self.between(Severity::Medium, Severity::Medium)
    }

    fn recommendations(&self) -> Vec<&Finding> {
        self.between(Severity::Info, Severity::Low)
    }
}

impl Status {
    fn mark(self) -> char {
        match self {
            Self::Passed => '✓',
            Self::Failed => '✗',
            Self::NotChecked => '?',
        }
    }

    fn class(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::NotChecked => "unchecked",
        }
    }
}

/// A message's stretches, each with whether it stood between backticks.
fn stretches(message: &str) -> Vec<(bool, &str)> {
    message
        .split('`')
        .enumerate()
        .map(|(index, text)| (index % 2 == 1, text))
        .filter(|(_, text)| !text.is_empty())
        .collect()
}

/// A Markdown code span, with a fence longer than any run of backticks in `text`.
fn code(text: &str) -> String {
    let fence = "`".repeat(1 + text.split(|c| c != '`').map(str::len).max().unwrap_or(0));
    let padding = if text.contains('`') || text.is_empty() {
        " "
    } else {
        ""
    };
    format!("{fence}{padding}{text}{padding}{fence}")
}

/// A message as Markdown: code spans, and text in which nothing is markup or becomes a link.
fn prose(message: &str) -> String {
    let (mut markdown, mut after_code) = (String::new(), false);
    for (is_code, text) in stretches(message) {
        if is_code {
            // Two code spans that touch would be read as one with other fences.
            markdown.push_str(if after_code { " " } else { "" });
            markdown.push_str(&code(text));
        } else {
            let mut characters = text.chars().peekable();
            while let Some(character) = characters.next() {
                let joins = matches!(character, '.' | ':')
                    && characters.peek().is_some_and(|next| *next != ' ');
                markdown.extend((joins || "\\*_[]<>&|~#!$@".contains(character)).then_some('\\'));
                markdown.push(character);
            }
        }
        after_code = is_code;
    }
    markdown
}
