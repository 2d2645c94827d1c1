//! What is said on standard error after a run. A run with nothing to explain says nothing.

use std::fmt::Display;

use fumehood_policy::{Control, Denial, Limits, Outcome, Receipt, State, printable};

/// The exit status when fumehood itself fails, which few commands have for their own.
pub const REFUSED: u8 = 125;
const MAX_DENIALS_SHOWN: usize = 10;

pub fn of(receipt: &Receipt, limits: &Limits) -> String {
    let mut text = receipt
        .scan
        .as_ref()
        .map(crate::scan::describe)
        .unwrap_or_default();
    for (control, report) in receipt
        .controls
        .iter()
        .filter(|(_, report)| report.state == State::Waived)
    {
        text += &format!(
            "fumehood: ran without the {control} control: {}\n",
            printable(&report.evidence)
        );
    }
    text.extend(receipt.denials.iter().take(MAX_DENIALS_SHOWN).map(denial));
    if let more @ 1.. = receipt.denials.len().saturating_sub(MAX_DENIALS_SHOWN) {
        text += &format!("fumehood: and {more} more denials; --receipt FILE lists them\n");
    }
    match &receipt.outcome {
        Outcome::Refused { reason } => text += &format!("fumehood: refused to run: {reason}\n"),
        Outcome::Limit { limit } => {
            text += &limit_reached(
                *limit,
                limits,
                receipt
                    .denials
                    .iter()
                    .any(|denial| denial.target == Denial::SCRATCH),
            )
        }
        _ => {}
    }
    for warning in &receipt.warnings {
        text += &format!("fumehood: warning: {}\n", printable(warning));
    }
    if let Some(error) = &receipt.output_error {
        text += &format!("fumehood: {}\n", printable(error));
    }
    text
}

fn denial(denial: &Denial) -> String {
    let times = if denial.count > 1 {
        format!(" ({} times)", denial.count)
    } else {
        String::new()
    };
    let [operation, target, rule, fix] =
        [&denial.operation, &denial.target, &denial.rule, &denial.fix].map(|text| printable(text));
    let operation = match operation.as_str() {
        "write" => "write to",
        "read" => "read of",
        "remove" => "removal of",
        "call" => "system call",
        "start" => "start of",
        "resolve" => "lookup of",
        "connect" => "connection to",
        "send" => "datagram to",
        "execute" => "execution of",
        other => other,
    };
    let why = (denial.why.as_deref())
        .map_or_else(String::new, |why| format!("  why:  {}\n", printable(why)));
    format!("fumehood: denied {operation} {target}{times}\n  rule: {rule}\n{why}  fix:  {fix}\n")
}

fn limit_reached(control: Control, limits: &Limits, scratch_is_full: bool) -> String {
    fn setting(flag: &str, value: Option<impl Display>) -> Option<(&str, String)> {
        value.map(|value| (flag, value.to_string()))
    }
    let setting = match control {
        Control::Memory => setting("--memory", limits.memory),
        Control::Time => setting("--timeout", limits.timeout),
        Control::Cpu => setting("--cpu-time", limits.cpu_time).or(setting("--cpus", limits.cpus)),
        Control::Tasks => setting("--tasks", limits.tasks),
        Control::Disk if scratch_is_full => setting("--disk", limits.disk),
        Control::Disk => setting("--file-size", limits.file_size),
        Control::Output => setting("--output", limits.output),
        _ => None,
    };
    let ended = format!("fumehood: the {control} limit ended the run\n");
    match setting {
        Some((flag, value)) => format!(
            "{ended}  rule: {flag} {value}\n  fix:  raise it, or lift it with {flag} none\n"
        ),
        None => ended,
    }
}
