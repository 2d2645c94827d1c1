use super::finding::{Check, Findings, Rule};
use crate::catalog::hosts;
use crate::model::{Container, Phase, Severity};
use crate::source::UNKNOWN;

pub const RULE: Rule = Rule {
    id: "download-piped-to-shell",
    step: 8,
    title: "A download is run as it arrives",
    why: "Whoever controls that URL, now or later, runs code here.",
    when: "A version in the URL makes this less likely; the host or plain HTTP makes it worse.",
    fix: "Download a fixed version to a file, check it with `sha256sum -c`, and then run it.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for run in container.machine.trace.invocations() {
        let Some(code) = run.remote_code.as_ref().filter(|code| !code.saved) else {
            continue;
        };
        let url = &code.url.value;
        let is_version = |part: &str| {
            part.trim_start_matches('v')
                .starts_with(|c: char| c.is_ascii_digit())
                && part.contains('.')
                || part.len() == 40 && part.chars().all(|c| c.is_ascii_hexdigit())
        };
        let severity = match run.phase {
            Phase::HOST => Severity::Critical,
            _ if url.starts_with("http://") => Severity::High,
            _ => Severity::Low.raised_if(!url.split('/').skip(3).any(is_version)),
        };
        let host = hosts::of_url(url).replace(UNKNOWN, "...");
        let place = if run.phase == Phase::HOST {
            " on the host"
        } else {
            ""
        };
        findings
            .add(
                severity,
                code.url.span,
                format!("a script from `{host}` is run{place} without a check"),
            )
            .step(run.phase.step());
    }
}
