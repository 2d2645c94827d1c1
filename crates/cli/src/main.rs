//! The `fumehood` command line: arguments in, text and an exit status out.

use clap::Parser;

/// Run untrusted code inside walls that the kernel enforces.
#[derive(Parser)]
#[command(name = "fumehood", version)]
struct Cli {}

fn main() {
    Cli::parse();
}
