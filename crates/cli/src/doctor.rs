//! `fumehood doctor`.

use std::process::ExitCode;

use fumehood::{Command, Control, Outcome, Policy, Receipt, State};
use fumehood_policy::{Backend, printable};

use crate::{apparmor, print};

const DYNAMIC: &str = "
This executable is linked dynamically, so it starts more slowly and may not run inside an image.
For a static one, install a wheel, or run `cargo install --locked --path crates/cli` in a clone.
";

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print an AppArmor profile that lets this executable use namespaces
    #[arg(long, conflicts_with = "json")]
    apparmor: bool,
}

pub fn run(args: &Args) -> ExitCode {
    if args.apparmor {
        return print_profile();
    }
    let receipt = trial();
    let ready = receipt.outcome.success()
        && receipt
            .controls
            .values()
            .all(|report| report.state != State::Waived);
    if args.json {
        let report = serde_json::json!({
            "version": 1,
            "ready": ready,
            "backend": receipt.backend,
            "outcome": receipt.outcome,
            "controls": receipt.controls,
        });
        print::out(format_args!("{report:#}\n"));
    } else {
        print::out(
            describe(&receipt, ready) + &apparmor::advice(receipt.backend).unwrap_or_default(),
        );
        if !cfg!(target_feature = "crt-static") {
            print::out(DYNAMIC);
        }
    }
    if ready {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

fn print_profile() -> ExitCode {
    let executable = std::env::current_exe().map_err(|error| error.to_string());
    match executable.and_then(|it| apparmor::profile_for(&it)) {
        Ok(profile) => {
            print::out(profile);
            ExitCode::SUCCESS
        }
        Err(error) => {
            print::error(error);
            ExitCode::FAILURE
        }
    }
}

/// Runs `true` with every limit set. Every control is waived, so that one failure hides no other.
fn trial() -> Receipt {
    let limited = Policy::strict().cpus(0.5);
    let policy = Control::ALL.iter().copied().fold(limited, Policy::waive);
    match Command::new("true").policy(policy).output() {
        Ok(output) => output.receipt,
        Err(error) => Receipt::refused(Backend::Auto, error),
    }
}

fn describe(receipt: &Receipt, ready: bool) -> String {
    let mut text = format!("backend: {}\n\n", receipt.backend);
    for (control, report) in &receipt.controls {
        let (control, evidence) = (control.to_string(), printable(&report.evidence));
        text += &match report.state {
            State::Waived => format!("{control:<12} MISSING     {evidence}\n"),
            state => format!(
                "{control:<12} {:<11} {}\n{:<24} {evidence}\n",
                state.to_string(),
                report.mechanism,
                ""
            ),
        };
        for missed in &report.misses {
            text += &format!("{:<24} misses {}\n", "", printable(missed));
        }
    }
    text + &match &receipt.outcome {
        _ if ready => "\nReady: a trial run confirmed every control.\n".into(),
        Outcome::Refused { reason } => format!("Not ready: {reason}\n"),
        outcome if outcome.success() => {
            "\nNot ready: a run is refused until each missing control is mended or waived.\n".into()
        }
        outcome => format!(
            "\nNot ready: `true` ended with status {} in the trial run.\n",
            outcome.exit_code()
        ),
    }
}
