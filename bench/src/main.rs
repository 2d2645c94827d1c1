//! Prints fumehood's times as ratios to a peer's, taken in the same run. Start it with
//! `scripts/bench`, which builds the release binary first.

#![expect(clippy::print_stdout, reason = "the table is this program's purpose")]

mod audit;
mod clean_room;
mod container;
mod grading;
mod heat;
mod image;
mod interpreter;
mod lasting;
mod network;
mod processes;
mod race;
mod secrets;
mod service;
mod stored;
mod two_hosts;
mod workspace;

use std::io;
use std::path::{Path, PathBuf};

type Group = fn(&Path) -> io::Result<()>;

const GROUPS: &[(&str, Group)] = &[
    ("start", clean_room::start_up),
    ("docker", container::start_up),
    ("image", image::start_and_pull),
    ("cpu", clean_room::cpu_bound),
    ("memory", clean_room::resident_memory),
    ("tree", workspace::start_up),
    ("files", workspace::files),
    ("build", workspace::build),
    ("network", network::gate),
    ("secrets", secrets::gate),
    ("agent", stored::agent),
    ("live", lasting::commands),
    ("stored", stored::commands),
    ("review", stored::review),
    ("review-large", stored::review_at_ten_times),
    ("latency", service::latency),
    ("service", service::jobs),
    ("cells", interpreter::cells),
    ("idle", interpreter::idle),
    ("grading", grading::cases_and_output),
    ("audit", audit::typical_project),
];

fn main() -> io::Result<()> {
    match std::env::var(two_hosts::PART)
        .unwrap_or_default()
        .split_once(' ')
    {
        Some(("secrets", part)) => return secrets::play(part),
        Some((_, part)) => return network::play(part),
        None => {}
    }
    let mut arguments = std::env::args().skip(1);
    let fumehood = arguments.next().map(PathBuf::from);
    let fumehood =
        fumehood.ok_or_else(|| io::Error::other("usage: fumehood-bench FUMEHOOD [GROUP...]"))?;
    let chosen: Vec<String> = arguments.collect();
    if let Some(unknown) = chosen
        .iter()
        .find(|chosen| GROUPS.iter().all(|(name, _)| name != chosen))
    {
        return Err(io::Error::other(format!(
            "there is no group named {unknown}"
        )));
    }
    for (name, group) in GROUPS {
        if chosen.is_empty() || chosen.iter().any(|chosen| chosen == name) {
            group(&fumehood.canonicalize()?)?;
        }
    }
    Ok(())
}
