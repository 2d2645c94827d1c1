use std::collections::HashMap;

use super::finding::{Check, Finding, Findings, Rule};
use crate::model::{Answer, Container, Severity};
use crate::source::Span;

pub const RULE: Rule = Rule {
    id: "unreported-access",
    step: 6,
    title: "One of the five answers is yes, and no other rule reports the cause",
    why: "The rating and the exit status come from the findings, so they would be milder than \
          what code in the container can do.",
    when: "In a container with an agent or a firewall, running code on the host is high, and any \
           other yes is medium. Elsewhere, running code on the host and reading its credentials \
           are medium. If another rule reports the cause more mildly, that finding is raised \
           instead.",
    fix: "Remove the mount, variable or grant that is marked, or mount it read-only if the risk \
          is what the container writes.",
    stricter_in_production: false,
    check: Check::Last(check),
};

/// The rules that can report the cause of each answer. One that ends in `-` stands for a family.
const ROOT: &str = "root- sudo- passwordless-sudo way-to-root docker-socket privileged";
const NETWORK: &str = "no-firewall firewall- proxy- host-network root-defeats-firewall \
    sudo-defeats-firewall way-to-root docker-socket host-socket privileged added-capability";
const RESTRICTIONS: &str = "firewall-editable proxy-not-enforced root- sudo- way-to-root \
    passwordless-sudo writable-sandbox-config host-command docker-socket host-socket privileged \
    added-capability";
const CREDENTIALS: &str = "host-credentials forwarded-secret hardcoded-secret \
    env-file-not-ignored broad-mount host-socket docker-socket privileged added-capability";
const HOST: &str = "writable-sandbox-config host-command host-path broad-mount host-socket \
    docker-socket privileged added-capability";

struct Question<'a> {
    answer: &'a Answer,
    can: &'static str,
    step: u8,
    rules: &'static str,
    /// The least severity of a yes.
    least: Option<Severity>,
}

fn questions(container: &Container) -> [Question<'_>; 5] {
    let (answers, is_sandbox) = (&container.answers, container.is_sandbox());
    let in_sandbox = is_sandbox.then_some(Severity::Medium);
    let on_host = Some(Severity::Medium.raised_if(is_sandbox));
    [
        (&answers.host, "run code on the host", 6, HOST, on_host),
        (
            &answers.credentials,
            "read the host's credentials",
            6,
            CREDENTIALS,
            Some(Severity::Medium),
        ),
        (
            &answers.restrictions,
            "change its own restrictions",
            6,
            RESTRICTIONS,
            in_sandbox,
        ),
        (&answers.network, "reach any host", 2, NETWORK, in_sandbox),
        (&answers.root, "become root", 5, ROOT, in_sandbox),
    ]
    .map(|(answer, can, step, rules, least)| Question {
        answer,
        can,
        step,
        rules,
        least,
    })
}

fn is_among(finding: &Finding, rules: &str) -> bool {
    let id = finding.rule.id;
    rules
        .split(' ')
        .any(|rule| id == rule || rule.ends_with('-') && id.starts_with(rule))
}

fn check(earlier: &mut [Finding], findings: &mut Findings<'_>) {
    // One place may have many findings of a rule, and the most severe stands for them all.
    let mut marking: HashMap<Span, HashMap<&str, usize>> = HashMap::new();
    for (index, finding) in earlier.iter().enumerate() {
        for (span, _) in &finding.labels {
            let worst = marking
                .entry(*span)
                .or_default()
                .entry(finding.rule.id)
                .or_insert(index);
            if earlier
                .get(*worst)
                .is_some_and(|known| known.severity < finding.severity)
            {
                *worst = index;
            }
        }
    }
    for container in findings.project.answered().filter(|it| it.aside.is_none()) {
        let mut added = Vec::new();
        for question in questions(container) {
            let Some(least) = question.least.filter(|_| question.answer.is_yes()) else {
                continue;
            };
            let chain = &question.answer.chain;
            let marked = chain.links.iter().filter_map(|(span, _)| marking.get(span));
            let cause = marked
                .flat_map(HashMap::values)
                .filter_map(|index| Some((*index, earlier.get(*index)?)))
                .filter(|(_, finding)| is_among(finding, question.rules))
                .max_by_key(|(index, finding)| (finding.severity, *index))
                .map(|(index, _)| index);
            let span = chain.span().unwrap_or(container.span);
            if let Some(finding) = cause.and_then(|index| earlier.get_mut(index)) {
                finding.severity = finding.severity.max(least);
            } else if !added.contains(&span) {
                added.push(span);
                let message = format!(
                    "`{}` can {}: {}",
                    container.name, question.can, chain.summary
                );
                let finding = findings.add(least, span, message).step(question.step);
                for (span, says) in &chain.links {
                    finding.also(*span, says);
                }
            }
        }
    }
}
