//! `fumehood audit`

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use fumehood_audit::{Audit, Format, Options, Severity};
use fumehood_policy::printable;

use crate::{print, same_file};

const FINDINGS: u8 = 1;
const COULD_NOT_AUDIT: u8 = 2;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    fumehood audit .\n  \
    fumehood audit --format sarif --fail-on medium > audit.sarif\n\n\
    Exit status: 0 if clean, 1 for findings at or above --fail-on, 2 if it could not audit.")]
pub struct Args {
    /// A project's folder, or one devcontainer.json, Compose file, Dockerfile or launcher
    #[arg(default_value = ".")]
    path: PathBuf,
    /// The kind of report
    #[arg(long, value_enum, default_value = "text")]
    format: FormatName,
    /// Exit with 1 if a finding is at least this severe
    #[arg(long, value_name = "SEVERITY", default_value = "high", value_parser = severity())]
    fail_on: Severity,
    /// Fail only on findings that this earlier JSON report does not have
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Audit this running container, and show where it differs from the files
    #[arg(long, value_name = "NAME", conflicts_with_all = ["fix", "diff"])]
    container: Option<String>,
    /// Judge more strictly, as for a deployment
    #[arg(long)]
    production: bool,
    /// Add hardening advice that applies to almost any container
    #[arg(long)]
    pedantic: bool,
    /// Report findings even where the project ignores them
    #[arg(long)]
    no_ignores: bool,
    /// Skip a file or folder, given by a pattern for its path in the project
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Send the names and versions in lockfiles to OSV, to find known vulnerabilities
    #[arg(long)]
    online: bool,
    /// The OSV server for --online
    #[arg(
        long,
        value_name = "URL",
        default_value = "https://api.osv.dev",
        requires = "online"
    )]
    osv_url: String,
    /// Apply the safe mechanical fixes, then report what is left
    #[arg(long)]
    fix: bool,
    /// Show what --fix would change, and change nothing
    #[arg(long, conflicts_with = "format")]
    diff: bool,
    /// Print a rule's page
    #[arg(long, value_name = "RULE")]
    explain: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatName {
    Text,
    Json,
    Markdown,
    Sarif,
    Html,
}

fn severity() -> impl TypedValueParser<Value = Severity> {
    PossibleValuesParser::new(Severity::NAMES)
        .try_map(|name| Severity::from_name(&name).ok_or("not a severity"))
}

pub fn run(args: Args) -> ExitCode {
    let status = audit(&args).unwrap_or_else(|error| {
        print::err(format_args!("fumehood: {error}\n"));
        COULD_NOT_AUDIT
    });
    ExitCode::from(status)
}

fn audit(args: &Args) -> Result<u8, Box<dyn std::error::Error>> {
    if let Some(rule) = &args.explain {
        let page = fumehood_audit::explain(rule).map_err(|rules| {
            format!(
                "there is no rule {rule:?}; the rules are:\n  {}",
                rules.join("\n  ")
            )
        })?;
        print::out(page);
        return Ok(0);
    }
    let baseline = args
        .baseline
        .iter()
        .map(|path| ("the baseline", path.clone()));
    same_file::check_stdout(baseline.chain([("the file to audit", args.path.clone())]))?;
    let options = Options {
        production: args.production,
        pedantic: args.pedantic,
        no_ignores: args.no_ignores,
        exclude: args.exclude.clone(),
        osv_url: args.online.then(|| args.osv_url.clone()),
    };
    if args.fix && !args.diff {
        for path in Audit::of(
            &args.path,
            &Options {
                osv_url: None,
                ..options.clone()
            },
        )?
        .fix()?
        {
            print::error(format_args!("fixed {path}"));
        }
    }
    let mut audit = match &args.container {
        Some(name) => Audit::of_container(&args.path, &describe(name)?, &options)?,
        None => Audit::of(&args.path, &options)?,
    };
    if let Some(baseline) = &args.baseline {
        audit = audit.with_baseline(baseline)?;
    }
    if args.diff {
        print::out(audit.diff()?);
        if audit.is_incomplete() {
            print::error("some files could not be audited; run without --diff to see why");
        }
    } else {
        print::out(audit.report().render(format(args.format)));
    }
    Ok(match audit.worst() {
        _ if audit.is_incomplete() => COULD_NOT_AUDIT,
        Some(worst) if worst >= args.fail_on => FINDINGS,
        _ => 0,
    })
}

/// What the engine says of a container, and then of its networks.
fn describe(name: &str) -> Result<String, String> {
    let container = inspect("container", &[name])?;
    let parsed: serde_json::Value = serde_json::from_str(&container).unwrap_or_default();
    let networks = parsed
        .pointer("/0/NetworkSettings/Networks")
        .and_then(|networks| networks.as_object());
    let names: Vec<_> = networks
        .into_iter()
        .flatten()
        .map(|(name, _)| name.as_str())
        .collect();
    // The report lists a network that the engine does not describe.
    let networks = if names.is_empty() {
        None
    } else {
        inspect("network", &names).ok()
    };
    Ok(container + &networks.unwrap_or_default())
}

fn inspect(kind: &str, names: &[&str]) -> Result<String, String> {
    let ask = |engine| {
        Command::new(engine)
            .args([kind, "inspect", "--"])
            .args(names)
            .stdin(Stdio::null())
            .output()
    };
    let output = ask("docker")
        .or_else(|_| ask("podman"))
        .map_err(|error| format!("cannot run docker or podman: {error}"))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(format!(
            "cannot inspect the container: {}",
            printable(complaint.trim())
        ));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn format(name: FormatName) -> Format {
    match name {
        FormatName::Text => Format::Text {
            colour: io::stdout().is_terminal()
                && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        },
        FormatName::Json => Format::Json,
        FormatName::Markdown => Format::Markdown,
        FormatName::Sarif => Format::Sarif,
        FormatName::Html => Format::Html,
    }
}
