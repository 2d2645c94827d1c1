//! SARIF 2.1.0, as GitHub's code scanning reads it.

use serde::Serialize;
use serde_json::{Value, json};

use super::data::{Finding, Location, NotAnalysed, Report};
use crate::model::Severity;
use crate::rules::finding::Rule;
use crate::{paths, rules};

/// A struct keeps its fields in order, so that the answers come first.
#[derive(Serialize)]
pub struct Log {
    #[serde(rename = "$schema")]
    schema: &'static str,
    version: &'static str,
    runs: [Run; 1],
}

#[derive(Serialize)]
struct Run {
    properties: Value,
    #[serde(flatten)]
    rest: Value,
}

pub fn log(report: &Report) -> Log {
    let rules: Vec<_> = rules::ALL
        .iter()
        .map(|rule| describe(rule, report))
        .collect();
    let notifications: Vec<_> = report
        .not_analysed
        .iter()
        .map(|gap| notification(gap, &report.prefix))
        .collect();
    let results = |findings: &[Finding]| {
        Value::from_iter(
            findings
                .iter()
                .map(|finding| result(finding, &report.prefix)),
        )
    };
    let run = Run {
        // Code scanning disregards `suppressions`, and would open an alert for an ignored result.
        properties: json!({ "answers": report.answers, "ignored": results(&report.ignored) }),
        rest: json!({
            "tool": { "driver": { "name": "fumehood", "version": env!("CARGO_PKG_VERSION"), "rules": rules } },
            // Uploads for different folders of a repository would otherwise replace each other.
            "automationDetails": { "id": paths::join("fumehood", &report.prefix) + "/" },
            "columnKind": "unicodeCodePoints",
            "invocations": [{
                "executionSuccessful": report.summary.errors == 0,
                "toolExecutionNotifications": notifications,
            }],
            "results": results(&report.findings),
        }),
    };
    Log {
        schema: "https://json.schemastore.org/sarif-2.1.0.json",
        version: "2.1.0",
        runs: [run],
    }
}

/// Code scanning takes an alert's severity from its rule, so a rule gets that of its worst finding.
fn describe(rule: &Rule, report: &Report) -> Value {
    let own = report
        .findings
        .iter()
        .filter(|finding| finding.rule == rule.id);
    let score = match own.map(|finding| finding.severity).max() {
        Some(Severity::Critical) => "9.5",
        Some(Severity::High) => "8.0",
        Some(Severity::Medium) | None => "5.5",
        Some(Severity::Low) => "2.0",
        Some(Severity::Info) => "0.1",
    };
    json!({
        "id": rule.id,
        "shortDescription": { "text": rule.title },
        "fullDescription": { "text": rule.why },
        "help": { "text": rule.fix },
        "properties": { "tags": ["security"], "security-severity": score },
    })
}

/// In a SARIF message, square brackets make a link and braces a placeholder.
fn message(text: &str) -> Value {
    let text = text
        .replace('\\', "\\\\")
        .replace('[', "\\[")
        .replace(']', "\\]");
    json!({ "text": text.replace('{', "{{").replace('}', "}}") })
}

fn physical(prefix: &str, path: &str, line: usize, column: usize) -> Value {
    let encode = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("%{byte:02X}")
        }
    };
    let uri: String = paths::join(prefix, path).bytes().map(encode).collect();
    json!({
        "artifactLocation": { "uri": if uri.is_empty() { "." } else { &uri } },
        "region": { "startLine": line, "startColumn": column },
    })
}

fn result(finding: &Finding, prefix: &str) -> Value {
    let location = |(id, location): (usize, &Location)| {
        json!({
            "id": id,
            "physicalLocation": physical(prefix, &location.path, location.line, location.column),
            "message": message(if location.label.is_empty() { "here" } else { &location.label }),
        })
    };
    let locations = || finding.locations.iter().enumerate().map(location);
    let mut result = json!({
        "ruleId": finding.rule,
        "level": match finding.severity {
            Severity::Critical | Severity::High => "error",
            Severity::Medium => "warning",
            Severity::Low | Severity::Info => "note",
        },
        "message": message(&format!("{}. Fix: {}", finding.message, finding.fix)),
        "locations": Value::from_iter(locations().take(1)),
        "relatedLocations": Value::from_iter(locations().skip(1)),
        "partialFingerprints": { "primaryLocationLineHash": finding.fingerprint },
        "properties": { "severity": finding.severity, "confidence": finding.confidence, "step": finding.step },
    });
    let state = finding.new.map(|new| {
        (
            "baselineState",
            json!(if new { "new" } else { "unchanged" }),
        )
    });
    let suppression = finding.reason.as_ref().map(|reason| {
        (
            "suppressions",
            json!([{ "kind": "inSource", "justification": reason }]),
        )
    });
    if let Some(fields) = result.as_object_mut() {
        fields.extend(
            state
                .into_iter()
                .chain(suppression)
                .map(|(key, value)| (key.to_owned(), value)),
        );
    }
    result
}

fn notification(gap: &NotAnalysed, prefix: &str) -> Value {
    let (line, column) = (gap.line.unwrap_or(1), gap.column.unwrap_or(1));
    let location =
        |path: &String| json!({ "physicalLocation": physical(prefix, path, line, column) });
    json!({
        "level": if gap.error { "error" } else { "note" },
        "message": message(&gap.reason),
        "locations": Value::from_iter(gap.path.iter().map(location)),
    })
}
