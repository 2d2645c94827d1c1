use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Means, Mode, Severity};

pub const RULE: Rule = Rule {
    id: "way-to-root",
    step: 5,
    title: "The user can become root without sudo",
    why: "An account file that the user can write, a known password, a set-user-ID program or \
        a script that root runs is as good as a root shell.",
    when: "A folder of the user's early on root's `PATH` counts, and so does a link that root \
           follows. \
           It is a note if it depends on what was not read, or on the same container being \
           started again.",
    fix: "Leave account files and root's scripts to root, lock the passwords, and set \
        `no-new-privileges`.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let severity = Severity::Medium
        .raised_if(container.agent.is_some() || container.firewall.mode == Mode::Strict);
    for way in container
        .escalations
        .iter()
        .filter(|way| way.means == Means::Files)
    {
        findings
            .add_chain(
                if way.certain {
                    severity
                } else {
                    Severity::Info
                },
                &way.chain,
            )
            .uncertain_if(!way.certain);
    }
}
