//! `fumehood scan`.

use std::path::PathBuf;
use std::process::ExitCode;

use fumehood_policy::{Scan, printable, printable_json};

use crate::{print, same_file};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  fumehood scan setup.py install.sh\n\n\
                  Exit status: 0 if nothing was found, 1 for findings, 2 if a file could not be scanned whole.")]
pub struct Args {
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> ExitCode {
    let files = args
        .files
        .iter()
        .map(|file| ("a file to scan", file.clone()));
    if let Err(error) = same_file::check_stdout(files) {
        print::error(error);
        return ExitCode::from(2);
    }
    let mut scan = Scan::default();
    for file in &args.files {
        fumehood_scan::file(file, None, &mut scan);
    }
    if args.json {
        let report = serde_json::json!({
            "version": 1, "findings": scan.findings, "not_scanned": scan.not_scanned, "note": Scan::CAVEAT,
        });
        print::out(printable_json(&report.to_string()) + "\n");
    } else {
        print::out(describe(&scan));
    }
    ExitCode::from(if scan.not_scanned.is_empty() {
        u8::from(!scan.findings.is_empty())
    } else {
        2
    })
}

pub fn describe(scan: &Scan) -> String {
    let found = scan.findings.iter().map(|found| {
        format!(
            "{}:{}:{}: {}: `{}` {}\n  suggestion: {}\n",
            printable(&found.path),
            found.line,
            found.column,
            found.rule,
            printable(&found.subject),
            found.reason,
            found.suggestion
        )
    });
    let skipped = (scan.not_scanned.iter()).map(|skipped| {
        format!(
            "{}: not scanned: {}\n",
            printable(&skipped.path),
            printable(&skipped.reason)
        )
    });
    let count = match scan.findings.len() {
        0 => "No findings".into(),
        1 => "1 finding".into(),
        count => format!("{count} findings"),
    };
    format!(
        "{}{count}. {}\n",
        String::from_iter(found.chain(skipped)),
        Scan::CAVEAT
    )
}
