use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Severity};

pub const RULE: Rule = Rule {
    id: "dotfiles-install-command",
    step: 11,
    title: "The project sets a dotfiles install command",
    why: "It runs in the container with the user's credentials, and a script that it names lives \
          outside the project, where it cannot be audited.",
    when: "",
    fix: "Leave the command to each user, and put set-up that the project needs in a hook.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for command in container
        .dotfiles
        .iter()
        .filter_map(|dotfiles| dotfiles.install_command.as_ref())
    {
        let as_root = command.value.split_whitespace().any(|word| word == "sudo");
        findings.add(
            Severity::Low.raised_if(as_root),
            command.span,
            format!(
                "a dotfiles install command is run{}",
                if as_root { " as root" } else { "" }
            ),
        );
    }
}
