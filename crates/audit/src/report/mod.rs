//! An audit's result as plain, printable data, and the formats that show it.
//!
//! Every string from an audited file passes the [`Redactor`] on its way in, so a format only has
//! to escape its own markup.

mod manual;
mod pages;
mod practices;
mod redact;
mod sarif;
mod text;

use serde::Serialize;

pub use manual::{explain, rules_manual};
pub use redact::{Redactor, printable};

use crate::catalog::hosts;
use crate::container::Container;
use crate::finding::{self, Confidence, Severity};
use crate::firewall::Mode;
use crate::load::{EVERY_STEP, Gap, Place};
use crate::source::{Sources, Span};
use crate::{Audit, rules};
use redact::Excerpt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Text { colour: bool },
    Json,
    Markdown,
    Sarif,
    Html,
}

#[derive(Serialize)]
pub struct Report {
    version: u8,
    summary: Summary,
    findings: Vec<Finding>,
    ignored: Vec<Finding>,
    not_analysed: Vec<NotAnalysed>,
    firewalls: Vec<FirewallSummary>,
    good_practices: Vec<String>,
    checklist: Vec<Step>,
    #[serde(skip)]
    project: String,
}

#[derive(Serialize)]
struct Summary {
    risk: &'static str,
    containers: usize,
    critical: usize,
    high: usize,
    medium: usize,
    low: usize,
    info: usize,
    ignored: usize,
    not_analysed: usize,
    errors: usize,
}

#[derive(Serialize)]
struct Finding {
    rule: &'static str,
    step: u8,
    severity: Severity,
    confidence: Confidence,
    message: String,
    why: &'static str,
    fix: String,
    fixable: bool,
    locations: Vec<Location>,
    /// Why the project ignores it.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

#[derive(Default, Serialize)]
struct Location {
    path: String,
    line: usize,
    /// In characters, from 1.
    column: usize,
    label: String,
    #[serde(skip)]
    excerpt: Excerpt,
}

#[derive(Serialize)]
struct NotAnalysed {
    step: u8,
    reason: String,
    /// A broken file or a passed limit, which makes the exit status 2.
    error: bool,
    path: Option<String>,
    line: Option<usize>,
    column: Option<usize>,
}

#[derive(Serialize)]
struct FirewallSummary {
    container: String,
    mode: Mode,
    note: String,
    allowed_count: usize,
    allowed: Vec<AllowedHost>,
}

#[derive(Serialize)]
struct AllowedHost {
    host: String,
    purpose: &'static str,
}

#[derive(Serialize)]
struct Step {
    step: u8,
    name: &'static str,
    status: Status,
    findings: usize,
    ignored: usize,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Passed,
    Failed,
    NotChecked,
}

struct Builder<'a> {
    sources: &'a Sources,
    redactor: Redactor<'a>,
}

impl Builder<'_> {
    fn location(&self, span: Span, label: &str) -> Location {
        let Some(file) = self.sources.file(span) else {
            return Location::default();
        };
        let (line, range) = file.line_at(span.start);
        let column = 1 + file
            .text
            .get(range.start..span.start)
            .map_or(0, |before| before.chars().count());
        Location {
            path: printable(&file.path),
            line,
            column,
            label: self.redactor.text(label),
            excerpt: self.redactor.excerpt(file, span),
        }
    }

    fn finding(&self, finding: &finding::Finding, reason: Option<&str>) -> Finding {
        Finding {
            rule: finding.rule.id,
            step: finding.step,
            severity: finding.severity,
            confidence: finding.confidence,
            message: self.redactor.text(&finding.message),
            why: finding.rule.why,
            fix: self.redactor.text(&finding.fix),
            fixable: finding.edit.is_some(),
            locations: finding
                .labels
                .iter()
                .map(|(span, label)| self.location(*span, label))
                .collect(),
            reason: reason.map(|reason| self.redactor.text(reason)),
        }
    }

    /// No excerpt is shown: in a file that did not parse, secrets cannot be told from the rest.
    fn not_analysed(&self, gap: &Gap) -> NotAnalysed {
        let (path, line, column) = match &gap.place {
            Place::Span(span) => {
                let location = self.location(*span, "");
                (
                    Some(location.path),
                    Some(location.line),
                    Some(location.column),
                )
            }
            Place::Path(path) => (Some(printable(path)), None, None),
            Place::Project => (None, None, None),
        };
        NotAnalysed {
            step: gap.step.max(1),
            reason: self.redactor.text(&gap.reason),
            error: gap.broken,
            path,
            line,
            column,
        }
    }

    fn firewall(&self, container: &Container) -> FirewallSummary {
        let firewall = &container.firewall;
        let (mode, note) = match (&firewall.kept_by, firewall.mode) {
            _ if container.is_isolated() => (
                Mode::Strict,
                "Docker gives this container no route out.".to_owned(),
            ),
            (Some(keeper), mode) => (
                mode,
                format!("It shares the network stack of `{keeper}`, which sets the rules."),
            ),
            (_, Mode::None) if firewall.unused_script.is_some() => (
                Mode::None,
                "A script exists, but nothing runs it.".to_owned(),
            ),
            (_, Mode::Strict) if container.lacks_net_admin() => (
                Mode::None,
                "The script cannot work without `NET_ADMIN`.".to_owned(),
            ),
            (_, Mode::Strict) => (
                Mode::Strict,
                "Outbound traffic is refused unless a rule allows it.".to_owned(),
            ),
            (_, Mode::NotAnalysed) => (
                Mode::NotAnalysed,
                "There may be a firewall, of a design that was not followed.".to_owned(),
            ),
            (_, mode) => (
                mode,
                "Outbound traffic is allowed to any address.".to_owned(),
            ),
        };
        let host = |allowed: &crate::firewall::Allowed| {
            let name = &allowed.host.value;
            let host = self.redactor.text(&if allowed.ranges {
                format!("ranges from {name}")
            } else {
                name.clone()
            });
            AllowedHost {
                host,
                purpose: hosts::purpose(name).unwrap_or("not known"),
            }
        };
        let allowed: Vec<_> = firewall.allowed.iter().map(host).collect();
        FirewallSummary {
            container: self.redactor.text(&container.name),
            mode,
            note: self.redactor.text(&note),
            allowed_count: allowed.len(),
            allowed,
        }
    }
}

impl Report {
    pub(crate) fn new(audit: &Audit) -> Self {
        let project = &audit.project;
        let builder = Builder {
            sources: &project.sources,
            redactor: Redactor::new(project),
        };
        let findings: Vec<_> = audit
            .findings
            .iter()
            .map(|finding| builder.finding(finding, None))
            .collect();
        let ignored: Vec<_> = audit
            .ignored
            .iter()
            .map(|(finding, reason)| builder.finding(finding, Some(reason)))
            .collect();
        let mut not_analysed: Vec<_> = audit
            .gaps
            .iter()
            .map(|gap| builder.not_analysed(gap))
            .collect();
        not_analysed.sort_by_key(|gap| !gap.error);
        let count = |severity| {
            findings
                .iter()
                .filter(|finding| finding.severity == severity)
                .count()
        };
        let errors = not_analysed.iter().filter(|gap| gap.error).count();
        let summary = Summary {
            risk: match audit.worst() {
                Some(Severity::Critical | Severity::High) => "high",
                Some(Severity::Medium) => "medium",
                _ => "low",
            },
            containers: project.containers.len(),
            critical: count(Severity::Critical),
            high: count(Severity::High),
            medium: count(Severity::Medium),
            low: count(Severity::Low),
            info: count(Severity::Info),
            ignored: ignored.len(),
            not_analysed: not_analysed.len() - errors,
            errors,
        };
        let has_firewall_story = |container: &&Container| {
            container.is_workplace() || container.firewall.mode != Mode::None
        };
        let firewalls: Vec<_> = project
            .containers
            .iter()
            .filter(has_firewall_story)
            .map(|container| builder.firewall(container))
            .collect();
        let is_run_known = project
            .containers
            .iter()
            .any(|container| !container.is_image_only);
        let step = |(step, name): (u8, &'static str)| {
            let of_step = |findings: &[Finding]| {
                findings
                    .iter()
                    .filter(|finding| finding.step == step && finding.severity > Severity::Info)
                    .count()
            };
            let has_gap = audit
                .gaps
                .iter()
                .any(|gap| gap.step == step || gap.step == EVERY_STEP);
            let is_open = step == 2
                && (firewalls.is_empty()
                    || firewalls
                        .iter()
                        .any(|firewall| firewall.mode != Mode::Strict));
            let status = match (of_step(&findings), of_step(&ignored)) {
                (0, 0) if !has_gap && !is_open && (is_run_known || !matches!(step, 4 | 6 | 7)) => {
                    Status::Passed
                }
                (0, _) => Status::NotChecked,
                _ => Status::Failed,
            };
            Step {
                step,
                name,
                status,
                findings: of_step(&findings),
                ignored: of_step(&ignored),
            }
        };
        Self {
            version: 1,
            checklist: (1..).zip(rules::STEPS).map(step).collect(),
            good_practices: practices::observed(audit)
                .iter()
                .map(|practice| builder.redactor.text(practice))
                .collect(),
            project: printable(
                &project
                    .sources
                    .root()
                    .file_name()
                    .unwrap_or_default()
                    .to_string_lossy(),
            ),
            summary,
            findings,
            ignored,
            not_analysed,
            firewalls,
        }
    }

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

impl Summary {
    fn risk_title(&self) -> &'static str {
        match self.risk {
            "high" => "High",
            "medium" => "Medium",
            _ => "Low",
        }
    }

    fn counts(&self) -> [(&'static str, usize); 8] {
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
    fn place(&self) -> String {
        format!("{}:{}:{}", self.path, self.line, self.column)
    }
}

impl NotAnalysed {
    fn place(&self) -> Option<String> {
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
    fn mode_name(&self) -> &'static str {
        match self.mode {
            Mode::Strict => "strict",
            Mode::Permissive => "permissive",
            Mode::None => "none",
            Mode::NotAnalysed => "not analysed",
        }
    }
}

impl Step {
    fn verdict(&self) -> String {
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
