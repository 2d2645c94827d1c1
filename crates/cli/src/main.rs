//! The `fumehood` command line: arguments in, text and an exit status out.

#![cfg_attr(all(target_env = "gnu", not(test)), no_main)]

mod agent;
mod apparmor;
mod audit;
mod devcontainer;
mod doctor;
mod image;
mod learn;
mod log;
mod manual;
mod network;
mod options;
mod policy;
mod print;
mod process;
mod record;
mod report;
mod run;
mod same_file;
mod say;
mod scan;
mod serve;
mod stored;
mod summary;
mod table;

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
    fumehood agent claude\n  \
    fumehood create fix --review && fumehood exec fix -- bash\n  \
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

/// Run a command in a sandbox that lasts
#[derive(Parser)]
#[command(bin_name = "fumehood exec")]
struct OnlyExec {
    #[command(flatten)]
    args: Box<stored::exec::Args>,
}

#[derive(Subcommand)]
enum Action {
    /// Run a command or a script in a fresh sandbox
    Run(Box<run::Args>),
    /// Run a coding agent on this project, without giving it your keys
    Agent(Box<agent::Args>),
    /// Make a sandbox that lasts, or fork one
    Create(Box<stored::create::Args>),
    /// Run a command in a sandbox that lasts
    Exec(Box<stored::exec::Args>),
    /// Let a sandbox that lasts reach more hosts, with no restart
    Allow(stored::allow::Args),
    /// List the sandboxes that last
    Ls(stored::list::Args),
    /// End a sandbox's processes, and keep its files
    Stop(stored::create::StopArgs),
    /// Remove a sandbox
    Rm(stored::create::RemoveArgs),
    /// Show what a sandbox has changed in its private copy
    Diff(stored::diff::Args),
    /// Bring those changes to the project
    Apply(stored::apply::Args),
    /// Restore what the last apply replaced
    Undo(stored::apply::UndoArgs),
    /// Pull, list and remove the images for --rootfs
    #[command(
        subcommand,
        after_help = "Examples:\n  fumehood image pull python:3.13\n  fumehood image ls"
    )]
    Image(image::Action),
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
    /// Run code for HTTP clients, in fresh sandboxes or in ones that last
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

#[cfg(all(target_env = "gnu", not(test)))]
fumehood_sys::lean_main!(main);

fn main() -> ExitCode {
    let (first, rest) = (
        std::env::args_os().nth(1).unwrap_or_default(),
        std::env::args_os().skip(1),
    );
    if first == fumehood_service::FILE_HELPER {
        return fumehood_service::help_with_files()
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    // Describing every other command's options to the parser would slow each command's start.
    let parsed = match first.to_str() {
        Some("run") => match run::Args::of_a_bare_command(std::env::args_os().skip(2)) {
            Some(args) => Ok(Action::Run(args.into())),
            None => OnlyRun::try_parse_from(rest).map(|only| Action::Run(only.args)),
        },
        Some("exec") => OnlyExec::try_parse_from(rest).map(|only| Action::Exec(only.args)),
        _ => Cli::try_parse().map(|cli| cli.action),
    };
    let failing = match &parsed {
        Ok(action) => action.failing_status(),
        // Any other status could be taken for the command's own.
        Err(_) if first == "run" || first == "exec" || first == "agent" => summary::REFUSED,
        Err(_) => 2,
    };
    let status = match parsed {
        // Each page of the large frame that the others share would be a fault.
        Ok(Action::Run(args)) => run::run(*args),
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
    #[inline(never)]
    fn perform(self) -> ExitCode {
        match self {
            Self::Run(args) => run::run(*args),
            Self::Agent(args) => agent::run(*args),
            Self::Allow(args) => stored::allow::allow(&args),
            Self::Create(args) => stored::create::create(*args),
            Self::Exec(args) => stored::exec::exec(&args),
            Self::Ls(args) => stored::list::list(&args),
            Self::Stop(args) => stored::create::stop(&args),
            Self::Rm(args) => stored::create::remove(&args),
            Self::Diff(args) => stored::diff::diff(&args),
            Self::Apply(args) => stored::apply::apply(&args),
            Self::Undo(args) => stored::apply::undo(&args),
            Self::Image(action) => image::run(action),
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
            Self::Run(_)
            | Self::Exec(_)
            | Self::Agent(_)
            | Self::Policy(policy::Action::Learn(_)) => summary::REFUSED,
            Self::Audit(_) | Self::Scan(_) | Self::Serve(_) | Self::Worker(_) | Self::Mcp(_) => 2,
            _ => 1,
        }
    }
}
