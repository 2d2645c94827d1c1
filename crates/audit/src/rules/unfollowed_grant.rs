use std::collections::HashSet;

use super::finding::{Check, Finding, Findings, ON_REQUEST, Rule};
use crate::catalog::host_paths;
use crate::model::{
    Container, ENGINE_GRANT, MatchKind, NETWORK_GRANT, PRIVILEGED_GRANT, PROMPTS_GRANT, Severity,
    TextMatch,
};
use crate::source::Span;

pub const RULE: Rule = Rule {
    id: "unfollowed-grant",
    step: 1,
    title: "A launcher spells out a grant, in code that was not followed",
    why: "The line gives a container more of the host. Which container gets it, and on what \
          condition, could not be worked out, so it can only turn an answer of no into unknown.",
    when: "Reported only where an agent works, and if no other finding marks the line. A mount of \
           credentials is high if it is writable or outbound traffic is open. A line that only an option \
           leads to is a note.",
    fix: "Check when this line applies, and remove it if the agent's container gets it by default.",
    stricter_in_production: true,
    check: Check::Last(check),
};

fn check(earlier: &mut [Finding], findings: &mut Findings<'_>) {
    let project = findings.project;
    let with_agent = project
        .containers
        .iter()
        .filter(|container| container.agent.is_some());
    // A program's container has more lines than the others.
    let Some(container) = with_agent.max_by_key(|container| container.text_matches.len()) else {
        return;
    };
    let line = |span: Span| Some((span.file, project.sources.file(span)?.line_at(span.start).0));
    let marked = earlier
        .iter()
        .flat_map(|finding| &finding.labels)
        .map(|(span, _)| *span);
    let mounted = project
        .containers
        .iter()
        .flat_map(|container| &container.mounts)
        .map(|mount| mount.span);
    let known: HashSet<_> = marked.chain(mounted).filter_map(line).collect();
    let rules: HashSet<_> = earlier
        .iter()
        .filter(|finding| finding.severity > Severity::Info)
        .map(|finding| (finding.rule.id, finding.span().file))
        .collect();
    for found in &container.text_matches {
        if let Some((severity, what)) = judge(container, found)
            && !container.has_followed(found.span)
            && !is_reported(container, found, &rules)
            && line(found.span).is_some_and(|line| !known.contains(&line))
        {
            match found.is_on_request {
                true => findings
                    .add(
                        Severity::Info,
                        found.span,
                        format!("on request, this line {what}"),
                    )
                    .label(ON_REQUEST),
                false => findings.add(
                    severity,
                    found.span,
                    format!("this line {what}, if it applies"),
                ),
            }
            .uncertain_if(true);
        }
    }
}

/// Whether another line's finding says the same, as for a call of a helper function. This line
/// may still grant more, so the answers keep their doubt. `rules` have a finding in those files.
fn is_reported(container: &Container, found: &TextMatch, rules: &HashSet<(&str, usize)>) -> bool {
    match &found.what {
        MatchKind::Grant(_, what) => {
            let rule = match what.as_str() {
                PRIVILEGED_GRANT => "privileged",
                NETWORK_GRANT => "host-network",
                ENGINE_GRANT => "docker-socket",
                PROMPTS_GRANT => "agent-skips-permissions",
                _ => "",
            };
            let mut opt_ins = container.opt_ins.iter();
            rules.contains(&(rule, found.span.file))
                || opt_ins
                    .any(|opt_in| opt_in.span.file == found.span.file && opt_in.value == *what)
        }
        MatchKind::Mount { path, .. } => container
            .mounts
            .iter()
            .any(|mount| mount.host_path() == Some(path)),
        _ => false,
    }
}

fn judge(container: &Container, found: &TextMatch) -> Option<(Severity, String)> {
    match &found.what {
        MatchKind::Unattended if found.is_on_request => {
            Some((Severity::Info, PROMPTS_GRANT.to_owned()))
        }
        MatchKind::Grant(severity, what) => Some((*severity, what.clone())),
        MatchKind::Mount { path, read_only } => {
            let (held, _) = host_paths::credentials(path, *read_only)?;
            let planted = host_paths::settings_that_run(path)
                .filter(|_| !read_only)
                .map(|what| format!(", and where the container can plant {what}"));
            Some((
                Severity::Medium.raised_if(!read_only || container.has_open_egress()),
                format!(
                    "mounts `{path}`, which holds {held}{}",
                    planted.unwrap_or_default()
                ),
            ))
        }
        _ => None,
    }
}
