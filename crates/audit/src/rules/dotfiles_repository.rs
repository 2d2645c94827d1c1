use super::finding::{Check, Findings, Rule};
use crate::model::{Container, Severity};

pub const RULE: Rule = Rule {
    id: "dotfiles-repository",
    step: 11,
    title: "The project names a dotfiles repository",
    why: "It is cloned at its newest commit and its install script is run in the container, so \
          its owner decides what runs there.",
    when: "",
    fix: "Set dotfiles in your own editor settings, from a repository that you control.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for dotfiles in &container.dotfiles {
        let Some(repository) = &dotfiles.repository else {
            continue;
        };
        let in_clear = ["http://", "git://"]
            .iter()
            .any(|scheme| repository.value.starts_with(scheme));
        let how = if in_clear {
            ", over a connection that anyone on the way can alter"
        } else {
            ""
        };
        findings
            .add(
                Severity::Medium.raised_if(in_clear),
                repository.span,
                format!("code from `{}` is run as dotfiles{how}", repository.value),
            )
            .label(if dotfiles.effective {
                ""
            } else {
                "this key has no effect here, but would as an editor setting"
            })
            .uncertain_if(!dotfiles.effective);
    }
}
