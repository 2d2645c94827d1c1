use super::finding::{Check, Findings, Rule};
use crate::catalog::commands;
use crate::model::{Container, Severity};
use crate::source::UNKNOWN;

pub const RULE: Rule = Rule {
    id: "unpinned-package",
    step: 8,
    title: "A tool is installed at whatever version is newest",
    why: "No lockfile covers it, so a hijacked release is installed at the next build.",
    when: "",
    fix: "Name an exact version.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    for run in container.machine.trace.invocations() {
        let Some(install) = commands::install(run).filter(|install| install.unlocked) else {
            continue;
        };
        let floating: Vec<_> = install
            .packages
            .iter()
            .filter(|package| floats(package))
            .map(|package| format!("`{package}`"))
            .collect();
        if let Some(first) = floating.first() {
            let others = if floating.len() > 1 {
                format!(" and {} more are", floating.len() - 1)
            } else {
                " is".to_owned()
            };
            findings
                .add(
                    Severity::Low,
                    run.span,
                    format!("{first}{others} installed without a version"),
                )
                .step(run.phase.step());
        }
    }
}

fn floats(package: &str) -> bool {
    let is_local = package.starts_with(['.', '/'])
        || package.contains("://")
        || [".whl", ".tgz", ".tar.gz", ".gem"]
            .iter()
            .any(|ending| package.ends_with(ending));
    let version = package
        .trim_start_matches('@')
        .split_once(['@', '=', ':'])
        .map(|(_, version)| version);
    let is_installer = matches!(package, "pip" | "setuptools" | "wheel");
    !is_local
        && !is_installer
        && !package.contains(UNKNOWN)
        && version
            .is_none_or(|version| matches!(version, "" | "latest" | "next" | "main" | "master"))
}
