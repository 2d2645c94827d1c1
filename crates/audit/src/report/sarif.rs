//! SARIF 2.1.0, for code scanning services.

use serde_json::{Value, json};

use super::data::{Finding, Location, NotAnalysed, Report};
use crate::model::Severity;
use crate::rules;
use crate::rules::finding::Rule;

pub fn log(report: &Report) -> Value {
    let rule = |rule: &Rule| json!({ "id": rule.id, "shortDescription": { "text": rule.title }, "fullDescription": { "text": rule.why }, "help": { "text": rule.fix }, "properties": { "tags": ["security"] } });
    let driver = json!({ "name": "fumehood", "version": env!("CARGO_PKG_VERSION"), "rules": rules::ALL.iter().map(rule).collect::<Vec<_>>() });
    let notifications: Vec<_> = report.not_analysed.iter().map(notification).collect();
    let run = json!({
        "tool": { "driver": driver },
        "columnKind": "unicodeCodePoints",
        "invocations": [{ "executionSuccessful": report.summary.errors == 0, "toolExecutionNotifications": notifications }],
        "results": report.findings.iter().chain(&report.ignored).map(result).collect::<Vec<_>>(),
    });
    json!({ "$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run] })
}

/// In a SARIF message, square brackets make a link and braces a placeholder.
fn message(text: &str) -> Value {
    json!({ "text": text.replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]").replace('{', "{{").replace('}', "}}") })
}

fn physical(path: &str, line: usize, column: usize) -> Value {
    let encode = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("%{byte:02X}")
        }
    };
    json!({ "artifactLocation": { "uri": path.bytes().map(encode).collect::<String>() }, "region": { "startLine": line, "startColumn": column } })
}

fn result(finding: &Finding) -> Value {
    let location = |(id, location): (usize, &Location)| json!({ "id": id, "physicalLocation": physical(&location.path, location.line, location.column), "message": message(if location.label.is_empty() { "here" } else { &location.label }) });
    let locations = || finding.locations.iter().enumerate().map(location);
    json!({
        "ruleId": finding.rule,
        "level": match finding.severity {
            Severity::Critical | Severity::High => "error",
            Severity::Medium => "warning",
            Severity::Low | Severity::Info => "note",
        },
        "message": message(&format!("{}. Fix: {}", finding.message, finding.fix)),
        "locations": locations().take(1).collect::<Vec<_>>(),
        "relatedLocations": locations().skip(1).collect::<Vec<_>>(),
        "suppressions": finding.reason.iter().map(|reason| json!({ "kind": "inSource", "justification": reason })).collect::<Vec<_>>(),
        "properties": { "severity": finding.severity, "confidence": finding.confidence, "step": finding.step },
    })
}

fn notification(gap: &NotAnalysed) -> Value {
    let location = gap.path.iter().map(|path| json!({ "physicalLocation": physical(path, gap.line.unwrap_or(1), gap.column.unwrap_or(1)) }));
    json!({ "level": if gap.error { "error" } else { "note" }, "message": message(&gap.reason), "locations": location.collect::<Vec<_>>() })
}
