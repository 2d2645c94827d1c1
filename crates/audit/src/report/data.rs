//! An audit's result as plain, printable data.

use serde::Serialize;

use super::redact::Excerpt;
use crate::model::{Mode, Severity, Verdict};
use crate::rules::finding::Confidence;

#[derive(Serialize)]
pub struct Report {
    pub(super) version: u8,
    pub(super) answers: Vec<Answers>,
    pub(super) summary: Summary,
    pub(super) findings: Vec<Finding>,
    pub(super) ignored: Vec<Finding>,
    pub(super) not_analysed: Vec<NotAnalysed>,
    pub(super) firewalls: Vec<FirewallSummary>,
    pub(super) good_practices: Vec<String>,
    pub(super) checklist: Vec<Step>,
    #[serde(skip)]
    pub(super) project: String,
    /// The audited folder, as seen from the top of its repository.
    #[serde(skip)]
    pub(super) prefix: String,
}

#[derive(Serialize)]
pub struct Answers {
    /// Empty if no container could be resolved.
    pub(super) container: String,
    pub(super) location: Option<Location>,
    pub(super) become_root: Answer,
    pub(super) reach_any_host: Answer,
    pub(super) change_restrictions: Answer,
    pub(super) read_host_credentials: Answer,
    pub(super) run_code_on_host: Answer,
}

#[derive(Serialize)]
pub struct Answer {
    pub(super) answer: Verdict,
    pub(super) reason: String,
    pub(super) chain: Vec<Location>,
}

impl Answers {
    pub(super) fn rows(&self) -> [(&'static str, &Answer); 5] {
        [
            ("become root", &self.become_root),
            ("reach any host", &self.reach_any_host),
            ("change its own restrictions", &self.change_restrictions),
            ("read the host's credentials", &self.read_host_credentials),
            ("run code on the host", &self.run_code_on_host),
        ]
    }

    pub(super) fn subject(&self) -> String {
        match &self.location {
            Some(location) => format!(
                "Code in `{}` (`{}:{}`)",
                self.container, location.path, location.line
            ),
            None => "Code in the container".to_owned(),
        }
    }
}

impl Answer {
    pub(super) fn word(&self) -> &'static str {
        match self.answer {
            Verdict::Yes => "yes",
            Verdict::No => "no",
            Verdict::Unknown => "unknown",
        }
    }
}

#[derive(Serialize)]
pub struct Summary {
    pub(super) risk: &'static str,
    pub(super) containers: usize,
    pub(super) critical: usize,
    pub(super) high: usize,
    pub(super) medium: usize,
    pub(super) low: usize,
    pub(super) info: usize,
    pub(super) ignored: usize,
    pub(super) not_analysed: usize,
    pub(super) errors: usize,
    /// With a baseline, how many findings it does not have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) new: Option<usize>,
}

#[derive(Serialize)]
pub struct Finding {
    pub(super) rule: &'static str,
    pub(super) step: u8,
    pub(super) severity: Severity,
    pub(super) confidence: Confidence,
    pub(super) message: String,
    pub(super) why: &'static str,
    pub(super) fix: String,
    pub(super) fixable: bool,
    pub(super) locations: Vec<Location>,
    pub(super) fingerprint: String,
    /// With a baseline, whether it lacks this finding.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) new: Option<bool>,
    /// Why the project ignores it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) reason: Option<String>,
}

#[derive(Default, Serialize)]
pub struct Location {
    pub(super) path: String,
    pub(super) line: usize,
    /// In characters, from 1.
    pub(super) column: usize,
    pub(super) label: String,
    #[serde(skip)]
    pub(super) excerpt: Excerpt,
}

#[derive(Serialize)]
pub struct NotAnalysed {
    pub(super) step: u8,
    pub(super) reason: String,
    /// A broken file or a passed limit, which makes the exit status 2.
    pub(super) error: bool,
    pub(super) path: Option<String>,
    pub(super) line: Option<usize>,
    pub(super) column: Option<usize>,
}

#[derive(Serialize)]
pub struct FirewallSummary {
    pub(super) container: String,
    pub(super) mode: Mode,
    pub(super) note: String,
    pub(super) allowed_count: usize,
    pub(super) allowed: Vec<AllowedHost>,
}

#[derive(Serialize)]
pub struct AllowedHost {
    pub(super) host: String,
    pub(super) purpose: &'static str,
}

#[derive(Serialize)]
pub struct Step {
    pub(super) step: u8,
    pub(super) name: &'static str,
    pub(super) status: Status,
    pub(super) findings: usize,
    pub(super) ignored: usize,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Passed,
    Failed,
    NotChecked,
}

impl Summary {
    pub(super) fn risk_title(&self) -> &'static str {
        match self.risk {
            "high" => "High",
            "medium" => "Medium",
            "low" => "Low",
            _ => "Unknown",
        }
    }

    pub(super) fn counts(&self) -> [(&'static str, usize); 8] {
        let Self {
            critical,
            high,
            medium,
            low,
            info,
            ignored,
            not_analysed,
            errors,
            ..
        } = *self;
        [
            ("critical", critical),
            ("high", high),
            ("medium", medium),
            ("low", low),
            ("info", info),
            ("ignored", ignored),
            ("not analysed", not_analysed),
            ("errors", errors),
        ]
    }
}

impl Location {
    pub(super) fn place(&self) -> String {
        format!("{}:{}:{}", self.path, self.line, self.column)
    }
}

impl NotAnalysed {
    pub(super) fn place(&self) -> Option<String> {
        let path = self.path.as_ref()?;
        Some(
            self.line
                .zip(self.column)
                .map_or(path.clone(), |(line, column)| {
                    format!("{path}:{line}:{column}")
                }),
        )
    }
}

impl FirewallSummary {
    pub(super) fn mode_name(&self) -> &'static str {
        match self.mode {
            Mode::Strict => "strict",
            Mode::Permissive => "permissive",
            Mode::None => "none",
            Mode::NotAnalysed => "not analysed",
        }
    }
}

impl Step {
    pub(super) fn verdict(&self) -> String {
        let ignored = if self.ignored > 0 {
            format!(", {} ignored", self.ignored)
        } else {
            String::new()
        };
        match self.status {
            Status::Passed => "passed".to_owned(),
            Status::Failed => format!("failed: {} found{ignored}", self.findings),
            Status::NotChecked => format!("not checked{ignored}"),
        }
    }
}
