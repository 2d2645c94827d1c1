//! Makes the report. Every string from an audited file passes the [`Redactor`] on its way in, so a
//! format only has to escape its own markup.

use super::baseline::{self, Baseline};
use super::data::{
    AllowedHost, Answer, Answers, Finding, FirewallSummary, Location, NotAnalysed, Report, Status,
    Step, Summary,
};
use super::redact::Redactor;
use super::{egress, practices};
use crate::catalog::hosts;
use crate::model::{
    self, Allowed, Chain, Container, EVERY_STEP, Gap, Mode, Place, Project, Severity,
};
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
            fingerprint: String::new(),
            new: None,
            reason: reason.map(|reason| self.redactor.text(reason)),
        }
    }

    fn answer(&self, answer: &model::Answer) -> Answer {
        Answer {
            answer: answer.verdict,
            reason: self.redactor.text(&answer.chain.summary),
            chain: answer
                .chain
                .links
                .iter()
                .map(|(span, says)| self.location(*span, says))
                .collect(),
        }
    }

    fn answers(&self, project: &Project) -> Vec<Answers> {
        let of = |name: &str, location, answers: [&model::Answer; 5]| {
            let [
                become_root,
                reach_any_host,
                change_restrictions,
                read_host_credentials,
                run_code_on_host,
            ] = answers.map(|answer| self.answer(answer));
            Answers {
                container: self.redactor.text(name),
                location,
                become_root,
                reach_any_host,
                change_restrictions,
                read_host_credentials,
                run_code_on_host,
            }
        };
        let mut all: Vec<_> = project
            .answered()
            .map(|container| {
                let model::Answers {
                    root,
                    network,
                    restrictions,
                    credentials,
                    host,
                } = &container.answers;
                let name = match &container.aside {
                    Some(aside) => {
                        format!("{}, {}", container.name, aside.to_string().replace('`', ""))
                    }
                    None => container.name.clone(),
                };
                of(
                    &name,
                    Some(self.location(container.span, "")),
                    [root, network, restrictions, credentials, host],
                )
            })
            .collect();
        if all.is_empty() {
            all.push(of(
                "",
                None,
                [&model::Answer::unknown(Chain::new(
                    "no container could be resolved from these files",
                )); 5],
            ));
        }
        all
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
        let (mode, note) = egress::describe(container);
        let host = |allowed: &Allowed| {
            let name = &allowed.host.value;
            let host = self.redactor.text(&if allowed.ranges {
                format!("ranges from {name}")
            } else if allowed.subdomains {
                format!(".{name}")
            } else {
                name.clone()
            });
            AllowedHost {
                host,
                purpose: hosts::purpose(name).unwrap_or("not known"),
            }
        };
        let allowed: Vec<_> = container.allowed().map(host).collect();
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
    /// Leaves out what a baseline has.
    pub(crate) fn worst(&self) -> Option<Severity> {
        self.findings
            .iter()
            .filter(|finding| finding.new != Some(false))
            .map(|finding| finding.severity)
            .max()
    }

    pub(crate) fn new(project: &Project, judged: &Judged, baseline: Option<&Baseline>) -> Self {
        let builder = Builder {
            sources: &project.sources,
            redactor: Redactor::new(project),
        };
        let mut findings: Vec<_> = judged
            .findings
            .iter()
            .map(|finding| builder.finding(finding, None))
            .collect();
        let mut ignored: Vec<_> = judged
            .ignored
            .iter()
            .map(|(finding, reason)| builder.finding(finding, Some(reason)))
            .collect();
        baseline::fingerprint(findings.iter_mut().chain(&mut ignored));
        baseline
            .iter()
            .for_each(|baseline| baseline.mark(&mut findings));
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
        let is_unread = |container: &Container| {
            container.is_workplace() && egress::describe(container).0 == Mode::NotAnalysed
                || container.is_image_only && container.agent.is_some()
        };
        let is_whole = errors == 0
            && project.gaps.iter().all(|gap| gap.step != EVERY_STEP)
            && !project.answered().any(is_unread);
        let summary = Summary {
            risk: match judged.findings.iter().map(|finding| finding.severity).max() {
                Some(Severity::Critical | Severity::High) => "high",
                Some(Severity::Medium) => "medium",
                _ if is_whole => "low",
                _ => "unknown",
            },
            new: baseline.map(|_| {
                findings
                    .iter()
                    .filter(|finding| finding.new == Some(true))
                    .count()
            }),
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
            container.is_workplace()
                || container.firewall.mode != Mode::None
                    && (!container.egress.is_gateway || container.is_filtered())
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
            answers: builder.answers(project),
            prefix: printable(&project.prefix),
            checklist: (1..).zip(rules::STEPS).map(step).collect(),
            good_practices: practices::observed(project)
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
