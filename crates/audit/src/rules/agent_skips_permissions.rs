use super::finding::{Check, Findings, Rule};
use crate::catalog::agents;
use crate::model::{Container, Content, Severity};
use crate::source::Span;

pub const RULE: Rule = Rule {
    id: "agent-skips-permissions",
    step: 5,
    title: "An agent acts without asking, in a container that is open",
    why: "With its prompts off, the container is all that stands between a prompt injection and \
          your data. This one does not restrict outbound traffic.",
    when: "",
    fix: "Restrict outbound traffic first, or leave the prompts on.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    if !container.has_open_egress() {
        return;
    }
    let mut places = container.unattended_settings.clone();
    let sources = &findings.project.sources;
    let trace = &container.machine.trace;
    let written = container
        .machine
        .files
        .entries()
        .filter_map(|(_, content)| {
            if let Content::Written(chunks) = content {
                Some(chunks)
            } else {
                None
            }
        })
        .flatten();
    for value in trace
        .invocations()
        .flat_map(|run| &run.arguments)
        .chain(written)
    {
        places.extend(
            agents::unattended_option(&value.text).map(|option| sources.narrow(value.span, option)),
        );
    }
    // Scripts in other languages are not followed, so their text is searched.
    for file in trace
        .opened()
        .filter(|opened| opened.executed && !opened.followed)
        .filter_map(|opened| opened.file.as_ref())
    {
        let code = file.lines().filter(|(line, _)| {
            line.contains(['=', ':']) && !line.trim_start().starts_with(['#', '/'])
        });
        places.extend(
            code.filter_map(|(line, span)| {
                Some(sources.narrow(span, agents::unattended_option(line)?))
            })
            .find(|span| {
                sources
                    .text(Span {
                        start: span.start.saturating_sub(1),
                        ..*span
                    })
                    .starts_with(['"', '\''])
            }),
        );
    }
    if let Some(first) = places.first() {
        findings.add(
            Severity::Medium,
            *first,
            "the agent's permission prompts are off, and outbound traffic is open",
        );
    }
}
