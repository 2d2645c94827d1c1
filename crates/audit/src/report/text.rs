//! The terminal report, in the style of a compiler's messages.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::data::{Answers, Finding, Report, Status};
use crate::model::Severity;

pub fn render(report: &Report, colour: bool) -> String {
    let renderer = if colour {
        Renderer::styled()
    } else {
        Renderer::plain()
    }
    .term_width(400);
    let mut lines: Vec<_> = report.answers.iter().map(answers).collect();
    // The worst come last, next to the prompt.
    for finding in report
        .findings
        .iter()
        .rev()
        .filter(|finding| finding.new != Some(false))
    {
        lines.push(renderer.render(&[group(finding)]) + "\n");
    }
    for firewall in &report.firewalls {
        lines.push(format!(
            "firewall of `{}`: {}. {}",
            firewall.container,
            firewall.mode_name(),
            firewall.note
        ));
        if firewall.allowed_count > 0 {
            lines.push(format!("  {} allowed:", firewall.allowed_count));
        }
        let width = firewall
            .allowed
            .iter()
            .map(|allowed| allowed.host.len())
            .max()
            .unwrap_or(0);
        lines.extend(
            firewall
                .allowed
                .iter()
                .map(|allowed| format!("    {:width$}  {}", allowed.host, allowed.purpose)),
        );
    }
    for finding in &report.ignored {
        let place = finding
            .locations
            .first()
            .map(|location| location.place())
            .unwrap_or_default();
        lines.push(format!(
            "ignored: {place}: {}[{}]: {}",
            finding.severity.name(),
            finding.rule,
            finding.reason.as_deref().unwrap_or("")
        ));
    }
    for gap in report.not_analysed.iter().rev() {
        let place = gap.place().map(|place| place + ": ").unwrap_or_default();
        lines.push(format!(
            "{}: {place}{}",
            if gap.error { "error" } else { "not analysed" },
            gap.reason
        ));
    }
    lines.push(String::new());
    for (status, title) in [
        (Status::Passed, "passed"),
        (Status::Failed, "failed"),
        (Status::NotChecked, "not checked"),
    ] {
        let steps: Vec<_> = report
            .checklist
            .iter()
            .filter(|step| step.status == status)
            .map(|step| step.name.to_lowercase())
            .collect();
        lines.extend((!steps.is_empty()).then(|| format!("{title}: {}", steps.join(", "))));
    }
    let summary = &report.summary;
    let counts: Vec<_> = summary
        .counts()
        .iter()
        .filter(|(_, count)| *count > 0)
        .map(|(name, count)| format!("{name} {count}"))
        .collect();
    if let Some(new) = summary.new {
        lines.push(format!(
            "baseline: {new} new, {} known and not shown",
            report.findings.len() - new
        ));
    }
    lines.push(format!(
        "overall risk: {} (containers {}, {})",
        summary.risk_title(),
        summary.containers,
        if counts.is_empty() {
            "no findings".to_owned()
        } else {
            counts.join(", ")
        }
    ));
    lines.join("\n") + "\n"
}

fn answers(answers: &Answers) -> String {
    let mut text = format!("{} can:\n", answers.subject());
    for (question, answer) in answers.rows() {
        text.push_str(&format!(
            "  {question:28} {:8} {}\n",
            answer.word(),
            answer.reason
        ));
        for link in &answer.chain {
            text.push_str(&format!(
                "{:42}{}:{}: {}\n",
                "", link.path, link.line, link.label
            ));
        }
    }
    text
}

fn group(finding: &Finding) -> Group<'_> {
    let level = match finding.severity {
        Severity::Critical | Severity::High => Level::ERROR,
        Severity::Medium => Level::WARNING,
        Severity::Low | Severity::Info => Level::NOTE,
    };
    let snippets = finding
        .locations
        .iter()
        .enumerate()
        .map(|(index, location)| {
            let excerpt = &location.excerpt;
            let kind = if index == 0 {
                AnnotationKind::Primary
            } else {
                AnnotationKind::Context
            };
            let marked =
                kind.span(excerpt.before.len()..excerpt.before.len() + excerpt.marked.len());
            Snippet::source(excerpt.whole())
                .path(&location.path)
                .line_start(location.line)
                .annotation(
                    marked.label(Some(location.label.as_str()).filter(|label| !label.is_empty())),
                )
        });
    let fix = format!(
        "{}{}",
        finding.fix,
        if finding.fixable {
            " --fix does this."
        } else {
            ""
        }
    );
    Group::with_title(
        level
            .with_name(finding.severity.name())
            .primary_title(&finding.message)
            .id(finding.rule),
    )
    .elements(snippets)
    .element(Level::NOTE.with_name("why").message(wrapped(finding.why)))
    .element(Level::HELP.with_name("fix").message(wrapped(&fix)))
}

/// Breaks a paragraph into lines that fit a terminal after their label.
pub fn wrapped(paragraph: &str) -> String {
    let (mut text, mut width) = (String::new(), 0);
    for word in paragraph.split_whitespace() {
        if width > 0 {
            let fits = width + word.len() < 88;
            text.push(if fits { ' ' } else { '\n' });
            width = if fits { width + 1 } else { 0 };
        }
        text.push_str(word);
        width += word.len();
    }
    text
}
