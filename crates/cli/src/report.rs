//! The receipt for people, in Markdown. Text that is not fumehood's own appears only as code.

use std::ffi::OsString;

use fumehood_jail::Job;
use fumehood_jail::streams::{Excerpt, Transcript};
use fumehood_plan::Program;
use fumehood_policy::{Denial, Outcome, Receipt, Scan, Traffic, printable, shell_word};

const MAX_DENIALS_SHOWN: usize = 100;

/// There is no job if the policy was faulty.
pub fn of(receipt: &Receipt, job: Option<&Job>, transcript: Option<&Transcript>) -> String {
    let mut blocks = vec!["# fumehood run".to_owned()];
    blocks.extend(job.map(|job| code_block(&command_line(job))));
    blocks.push("## Outcome".into());
    blocks.extend(outcome(receipt));
    let lost = receipt.output_error.as_deref().map(code);
    blocks.extend(lost.map(|error| format!("Some of its output was lost: {error}")));
    let ran = !matches!(receipt.outcome, Outcome::Refused { .. });
    if ran {
        blocks.extend(["## Controls".into(), controls(receipt)]);
        blocks.extend(["## Denials".into(), denials(&receipt.denials)]);
    }
    if let Some(scan) = &receipt.scan {
        blocks.extend(["## Scan".into(), Scan::CAVEAT.into(), scan_findings(scan)]);
    }
    if !receipt.hosts.is_empty() {
        blocks.extend(["## Hosts reached".into(), hosts(&receipt.hosts)]);
    }
    if let Some(transcript) = transcript.filter(|_| ran) {
        let titles = ["## Standard output", "## Standard error"];
        for (title, excerpt) in titles.into_iter().zip(transcript.excerpts()) {
            blocks.push(title.into());
            blocks.extend(stream(excerpt));
        }
    }
    blocks.join("\n\n") + "\n"
}

fn command_line(job: &Job) -> String {
    let (Program::Command(first) | Program::Script(first)) = &job.program;
    let quoted = |word: &OsString| shell_word(&word.to_string_lossy()).into_owned();
    Vec::from_iter([first].into_iter().chain(&job.arguments).map(quoted)).join(" ")
}

fn outcome(receipt: &Receipt) -> [String; 2] {
    let ending = match &receipt.outcome {
        Outcome::Refused { reason } => {
            return ["fumehood refused to run it.".into(), code_block(reason)];
        }
        Outcome::Signaled { signal } => format!("Signal {signal} ended the command."),
        Outcome::Limit { limit } => format!("The {limit} limit ended the run."),
        other => format!("The command exited with status {}.", other.exit_code()),
    };
    let usage = receipt.usage;
    let facts = [
        format!("- Backend: {}", receipt.backend),
        format!("- Time: {} ms", usage.wall_ms),
        format!("- CPU time: {} ms", usage.cpu_ms),
        format!(
            "- Peak memory: {:.1} MiB",
            usage.peak_memory_bytes as f64 / f64::from(1 << 20)
        ),
    ];
    let image = (receipt.image.iter()).map(|image| {
        format!(
            "\n- Image: {} ({})",
            code(&image.reference),
            code(&image.digest)
        )
    });
    [ending, facts.join("\n") + &String::from_iter(image)]
}

fn controls(receipt: &Receipt) -> String {
    let items = receipt.controls.iter().map(|(control, report)| {
        let misses = (report.misses.iter()).map(|missed| format!("\n  - Misses: {}", code(missed)));
        format!(
            "- **{control}**: {}\n  - Mechanism: {}\n  - Evidence: {}{}",
            report.state,
            code(&report.mechanism),
            code(&report.evidence),
            String::from_iter(misses)
        )
    });
    Vec::from_iter(items).join("\n")
}

fn denials(all: &[Denial]) -> String {
    if all.is_empty() {
        return "None were recorded. Most calls that a wall stops just fail, and the command's own errors say so.".into();
    }
    let shown = all.iter().take(MAX_DENIALS_SHOWN).map(|denial| {
        format!(
            "- {}\n  - Times: {}\n  - Rule: {}\n  - Fix: {}",
            code(&format!("{} {}", denial.operation, denial.target)),
            denial.count,
            code(&denial.rule),
            code(&denial.fix)
        )
    });
    let more = (all.len() > MAX_DENIALS_SHOWN)
        .then(|| format!("- And {} more.", all.len() - MAX_DENIALS_SHOWN));
    Vec::from_iter(shown.chain(more)).join("\n")
}

fn scan_findings(scan: &Scan) -> String {
    let found = scan.findings.iter().map(|found| {
        let place = code(&format!("{}:{}", found.path, found.line));
        format!(
            "- {place}: {} {}\n  - Suggestion: {}",
            code(&found.subject),
            found.reason,
            found.suggestion
        )
    });
    let skipped = (scan.not_scanned.iter()).map(|skipped| {
        format!(
            "- Not scanned: {}, {}",
            code(&skipped.path),
            code(&skipped.reason)
        )
    });
    let items = Vec::from_iter(found.chain(skipped));
    if items.is_empty() {
        "Nothing was found.".into()
    } else {
        items.join("\n")
    }
}

fn hosts(all: &[Traffic]) -> String {
    let rows = all.iter().map(|row| {
        format!(
            "- {}, port {}: {} connections, {} bytes sent, {} received",
            code(&row.host),
            row.port,
            row.connections,
            row.sent_bytes,
            row.received_bytes
        )
    });
    Vec::from_iter(rows).join("\n")
}

fn stream(excerpt: Excerpt) -> Vec<String> {
    let Excerpt {
        mut start,
        left_out,
        end,
    } = excerpt;
    let block = |bytes: &[u8]| code_block(&String::from_utf8_lossy(bytes));
    if start.is_empty() {
        return vec!["Nothing.".into()];
    }
    if left_out == 0 {
        start.extend(end);
        return vec![block(&start)];
    }
    let gap = format!("{left_out} bytes are left out here.");
    vec![block(&start), gap, block(&Vec::from(end))]
}

/// Indented, not fenced, so that no line passes for a heading even in the raw file.
fn code_block(text: &str) -> String {
    let indent = |line: &str| {
        let cells = Vec::from_iter(line.split('\t').map(printable));
        format!("    {}", cells.join("\t"))
    };
    Vec::from_iter(text.lines().map(indent)).join("\n")
}

/// One line, between more backticks than it has in a row.
fn code(text: &str) -> String {
    let runs = text.split(|character| character != '`').map(str::len);
    let ticks = "`".repeat(runs.max().unwrap_or(0) + 1);
    let padding = if ticks.len() > 1 || text.is_empty() {
        " "
    } else {
        ""
    };
    format!("{ticks}{padding}{}{padding}{ticks}", printable(text))
}
