//! What /proc says of other processes.

use std::{fs, io};

/// Nearer generations come first.
pub fn descendants(pid: &str) -> Vec<String> {
    let (mut found, mut next) = (vec![pid.to_owned()], 0);
    while let Some(pid) = found.get(next) {
        let threads = fs::read_dir(format!("/proc/{pid}/task"))
            .into_iter()
            .flatten()
            .flatten();
        let lists =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
        found.extend(
            lists
                .collect::<String>()
                .split_whitespace()
                .map(String::from),
        );
        next += 1;
    }
    found.split_off(1)
}

pub fn mebibytes_of(pid: &str, key: &str) -> io::Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
    let kibibytes = status.lines().find_map(|line| {
        line.strip_prefix(key)?
            .split_whitespace()
            .next()?
            .parse::<f64>()
            .ok()
    });
    kibibytes
        .map(|kibibytes| kibibytes / 1024.0)
        .ok_or_else(|| io::Error::other(format!("no {key}")))
}
