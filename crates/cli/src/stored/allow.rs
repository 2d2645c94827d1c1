//! `fumehood allow`.

use std::process::ExitCode;

use fumehood_runtime::stored::{self, Stored};

use crate::say;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  fumehood allow fix example.com @github")]
pub struct Args {
    name: String,
    /// As for --allow-host
    #[arg(value_name = "HOST[:PORT]", required = true, value_delimiter = ',')]
    hosts: Vec<String>,
}

pub fn allow(args: &Args) -> ExitCode {
    let hosts = Vec::from_iter(args.hosts.iter().map(String::as_str));
    say::outcome(1, |_| {
        stored::allow(&Stored::open(&args.name)?, &hosts).map(|()| ExitCode::SUCCESS)
    })
}
