//! The `fumehood` command line: arguments in, text and an exit status out.

mod audit;
mod devcontainer;
mod doctor;
mod learn;
mod log;
mod manual;
mod network;
mod options;
mod policy;
mod print;
mod record;
mod report;
mod run;
mod same_file;
mod scan;
mod serve;
mod summary;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Run untrusted code inside walls that the kernel enforces.
#[derive(Parser)]
#[command(
    name = "fumehood",
    version,
    after_help = "Examples:\n  \
    fumehood run untrusted.py\n  \
    fumehood run --workspace . -- make test\n  \
    fumehood audit .\n  \
    fumehood serve --policy strict"
)]
struct Cli {
    #[command(subcommand)]
    action: Action,
}

/// Run a command or a script in a fresh sandbox
#[derive(Parser)]
#[command(bin_name = "fumehood run")]
struct OnlyRun {
    #[command(flatten)]
    args: Box<run::Args>,
}

#[derive(Subcommand)]
enum Action {
    /// Run a command or a script in a fresh sandbox
    Run(Box<run::Args>),
    /// Check a dev container or agent sandbox for leaks, without running it
    Audit(audit::Args),
    /// Point out what is risky in Python, JavaScript or shell, without running it
    Scan(scan::Args),
    /// Show what this host can enforce, by running a sandbox
    Doctor(doctor::Args),
    /// Show, check, learn or import a policy
    #[command(
        subcommand,
        after_help = "Examples:\n  \
        fumehood policy show --policy strict --memory 64m\n  \
        fumehood policy check fumehood.toml\n  \
        fumehood policy learn --workspace . -- make test"
    )]
    Policy(policy::Action),
    /// Run code for HTTP clients, each request in a fresh sandbox
    Serve(Box<serve::ServeArgs>),
    /// Run the jobs that `serve --queue` puts on NATS
    Worker(Box<serve::WorkerArgs>),
    /// Offer run and audit tools to an agent, over MCP on the standard streams
    Mcp(Box<serve::McpArgs>),
    /// Print a shell's completions
    Completions(manual::CompletionArgs),
    /// Print the manual page
    #[command(after_help = "Example:\n  fumehood man > ~/.local/share/man/man1/fumehood.1")]
    Man,
}

fn main() -> ExitCode {
    let is_run = std::env::args_os().nth(1).is_some_and(|word| word == "run");
    // Describing every other command's options to the parser would slow each run's start.
    let parsed = if is_run {
        OnlyRun::try_parse_from(std::env::args_os().skip(1)).map(|only| Action::Run(only.args))
    } else {
        Cli::try_parse().map(|cli| cli.action)
    };
    let failing = match &parsed {
        Ok(action) => action.failing_status(),
        // Any other status of `run` could be taken for the command's own.
        Err(_) if is_run => run::REFUSED,
        Err(_) => 2,
    };
    let status = match parsed {
        Ok(action) => action.perform(),
        Err(mistake) if mistake.use_stderr() => {
            let _ = mistake.print();
            failing.into()
        }
        Err(help) => {
            print::out_with(|| help.print());
            ExitCode::SUCCESS
        }
    };
    print::failure().map_or(status, |failure| {
        print::error(failure);
        failing.into()
    })
}

impl Action {
    fn perform(self) -> ExitCode {
        match self {
            Self::Run(args) => run::run(*args),
            Self::Audit(args) => audit::run(args),
            Self::Scan(args) => scan::run(&args),
            Self::Doctor(args) => doctor::run(&args),
            Self::Policy(action) => policy::run(action),
            Self::Serve(args) => serve::serve(*args),
            Self::Worker(args) => serve::work(*args),
            // Its library prints through `io::stdout`.
            Self::Mcp(_) if !print::check_stdout() => ExitCode::FAILURE,
            Self::Mcp(args) => serve::mcp(*args),
            Self::Completions(args) => manual::completions(&args, Cli::command()),
            Self::Man => manual::man(Cli::command()),
        }
    }

    /// The status by which this subcommand says that it could not do its job.
    fn failing_status(&self) -> u8 {
        match self {
            Self::Run(_) | Self::Policy(policy::Action::Learn(_)) => run::REFUSED,
            Self::Audit(_) | Self::Scan(_) | Self::Serve(_) | Self::Worker(_) | Self::Mcp(_) => 2,
            Self::Doctor(_) | Self::Policy(_) | Self::Completions(_) | Self::Man => 1,
        }
    }
}
