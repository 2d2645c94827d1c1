//! The rules' pages, for `--explain` and for `docs/audit-rules.md`.

use super::text::wrapped;
use crate::rules::finding::Rule;
use crate::rules::{self, STEPS};

fn page(rule: &Rule) -> String {
    let stricter = if rule.stricter_in_production {
        "`--production` raises its severity."
    } else {
        ""
    };
    let about = format!("{}. {} {} {stricter}", rule.title, rule.why, rule.when);
    format!(
        "{}\n\n{}\n",
        wrapped(&about),
        wrapped(&format!("Fix: {}", rule.fix))
    )
}

/// A rule's page. If there is no such rule, the error lists those that there are.
pub fn explain(id: &str) -> Result<String, Vec<&'static str>> {
    let rule =
        rules::find(id).ok_or_else(|| rules::ALL.iter().map(|rule| rule.id).collect::<Vec<_>>())?;
    let step = STEPS.get(usize::from(rule.step) - 1).unwrap_or(&"");
    Ok(format!(
        "{} (step {}, {step})\n\n{}",
        rule.id,
        rule.step,
        page(rule)
    ))
}

/// Every rule's page, as Markdown.
pub fn rules_manual() -> String {
    let mut manual = "# Audit rules\n\n`fumehood audit --explain RULE` prints any one of these. The page is written from\n\
        `crates/audit/src/rules` by `UPDATE_DOCS=1 cargo test -p fumehood-audit manual`.\n"
        .to_owned();
    for (step, name) in (1..).zip(STEPS) {
        manual.push_str(&format!("\n## {step}. {name}\n"));
        for rule in rules::ALL.iter().filter(|rule| rule.step == step) {
            manual.push_str(&format!("\n### {}\n\n{}", rule.id, page(rule)));
        }
    }
    manual
}
