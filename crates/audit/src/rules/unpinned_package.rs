use super::finding::{Check, Findings, Rule};
use crate::catalog::commands;
use crate::model::{Container, Invocation, Severity, Variable};
use crate::source::{Span, UNKNOWN};
use crate::{limits, paths};

pub const RULE: Rule = Rule {
    id: "unpinned-package",
    step: 8,
    title: "A tool is installed at whatever version is newest",
    why: "No lockfile covers it, so a hijacked release is installed at the next build.",
    when: "An MCP server that an agent's settings start with `npx`, `bunx` or `uvx` counts too.",
    fix: "Name an exact version.",
    stricter_in_production: true,
    check: Check::Container(check),
};

fn check(container: &Container, findings: &mut Findings<'_>) {
    let sources = &findings.project.sources;
    let checks_out = container
        .machine
        .trace
        .invocations()
        .any(|run| run.name == "git" && run.has("checkout"));
    for run in container.machine.trace.invocations() {
        if let Some(url) = unpinned_clone(run).filter(|_| !checks_out) {
            findings
                .add(
                    Severity::Low,
                    run.span,
                    format!("`{}` is cloned at its newest commit", paths::name(url)),
                )
                .step(run.phase.step());
        }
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
            let finding = findings
                .add(
                    Severity::Low,
                    run.span,
                    format!("{first}{others} installed without a version"),
                )
                .step(run.phase.step());
            let line = |span: Span| sources.file(span).map(|file| file.line_at(span.start).0);
            let named = run.arguments.iter().filter(|word| {
                install.packages.contains(&word.text.as_str()) && floats(&word.text)
            });
            for word in named.take(4) {
                let is_used = |variable: &&Variable| {
                    variable.value.value == "latest"
                        && sources.text(word.span).contains(&variable.name.value)
                };
                let version = container
                    .variables
                    .iter()
                    .take(limits::MOUNTS)
                    .find(is_used);
                finding
                    .also(
                        Some(word.span).filter(|span| line(*span) != line(run.span)),
                        "this package",
                    )
                    .also(
                        version.map(|variable| variable.value.span),
                        "its version comes from here",
                    );
            }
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

fn unpinned_clone(run: &Invocation) -> Option<&str> {
    let is_floating = run.name == "git"
        && run.has("clone")
        && run.option(&["-b", "--branch", "--revision"]).is_none();
    run.words()
        .find(|word| is_floating && word.starts_with("https://") && !word.contains(UNKNOWN))
}
