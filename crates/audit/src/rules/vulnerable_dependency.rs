use super::finding::{Check, Findings, Rule};
use crate::model::{Advisory, Severity};

pub const RULE: Rule = Rule {
    id: "vulnerable-dependency",
    step: 8,
    title: "A locked package has a known vulnerability",
    why: "The OSV database lists an advisory for this exact version.",
    when: "Checked only with `--online`.",
    fix: "Update the package.",
    stricter_in_production: true,
    check: Check::Project(check),
};

fn check(findings: &mut Findings<'_>) {
    for vulnerable in &findings.project.vulnerabilities {
        let release = &vulnerable.package.release;
        let Some(worst) = vulnerable
            .advisories
            .iter()
            .rev()
            .max_by_key(|advisory| severity(advisory))
        else {
            continue;
        };
        let others: Vec<_> = vulnerable
            .advisories
            .iter()
            .filter(|other| other.id != worst.id && !worst.aliases.contains(&other.id))
            .map(|other| other.id.as_str())
            .collect();
        let summary = if worst.summary.is_empty() {
            String::new()
        } else {
            format!(": {}", worst.summary)
        };
        let finding = findings.add(
            severity(worst),
            vulnerable.package.span,
            format!(
                "`{}` {} is affected by {}{summary}",
                release.name, release.version, worst.id
            ),
        );
        if !others.is_empty() {
            finding.label(format!("also {}", others.join(", ")));
        }
        let fixed = worst.fixed_versions(&release.name);
        if !fixed.is_empty() {
            finding.fix(format!(
                "Update `{}`; {} is fixed in {}.",
                release.name,
                worst.id,
                fixed.join(", ")
            ));
        }
    }
}

fn severity(advisory: &Advisory) -> Severity {
    match advisory.id.starts_with("MAL-") {
        true => Severity::Critical,
        false => advisory.severity().unwrap_or(Severity::Medium),
    }
}
