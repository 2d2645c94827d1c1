//! Runs several untrusted programs at once from a multithreaded tokio program.

use std::io;
use std::time::Duration;

use fumehood::{Command, Policy};

const SUBMISSIONS: [&str; 3] = [
    "echo $((6 * 7))",
    "while :; do :; done",
    "cat ~/.ssh/id_ed25519",
];

#[tokio::main]
#[expect(clippy::print_stdout, reason = "an example shows its results")]
async fn main() -> io::Result<()> {
    let runs = SUBMISSIONS.map(|source| {
        let mut command = Command::new("sh");
        command
            .args(["-c", source])
            .policy(Policy::strict().timeout(Duration::from_secs(1)));
        tokio::task::spawn_blocking(move || command.output())
    });
    for (source, run) in SUBMISSIONS.into_iter().zip(runs) {
        let output = run.await??;
        let printed = String::from_utf8_lossy(&output.stdout);
        println!(
            "{source:?}: {:?}, printed {printed:?}",
            output.receipt.outcome
        );
    }
    Ok(())
}
