//! Makes the report. Every string from an audited file passes the [`Redactor`] on its way in, so a
//! format only has to escape its own markup.

use super::data::{
    AllowedHost, Finding, FirewallSummary, Location, NotAnalysed, Report, Status, Step, Summary,
};
use super::practices;
use super::redact::Redactor;
use crate::catalog::hosts;
use crate::model::{Allowed, Container, EVERY_STEP, Gap, Mode, Place, Project, Severity};
use crate::rules::finding::{self, Judged};
use crate::rules::{self};
use crate::source::{Sources, Span, printable};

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
        let host = |allowed: &Allowed| {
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
    pub(crate) fn new(project: &Project, judged: &Judged) -> Self {
        let builder = Builder {
            sources: &project.sources,
            redactor: Redactor::new(project),
        };
        let findings: Vec<_> = judged
            .findings
            .iter()
            .map(|finding| builder.finding(finding, None))
            .collect();
        let ignored: Vec<_> = judged
            .ignored
            .iter()
            .map(|(finding, reason)| builder.finding(finding, Some(reason)))
            .collect();
        let mut not_analysed: Vec<_> = project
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
            risk: match judged.findings.iter().map(|finding| finding.severity).max() {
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
            let has_gap = project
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
            good_practices: practices::observed(project, judged)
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
}
