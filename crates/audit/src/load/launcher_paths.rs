//! Where a path that a launcher names is: in the project, or among the mounts.

use crate::model::{HOST_CHOSEN, HOST_HOME, HOST_PROJECT};
use crate::paths;

/// The project's paths that a launcher may mean by `written`: from its own folder, or from the top.
pub fn in_project(launcher: &str, folder: &str, written: &str) -> Vec<String> {
    let path = paths::join(folder, written);
    let beside =
        paths::below(&path, HOST_CHOSEN).map(|rest| paths::join(paths::parent(launcher), rest));
    let from_top = paths::below(&path, HOST_PROJECT).or(paths::below(&path, HOST_CHOSEN));
    beside
        .into_iter()
        .chain(from_top.map(str::to_owned))
        .collect()
}

/// A path as a mount's source is written.
pub fn as_mounted(path: &str) -> String {
    let in_home = paths::below(path, HOST_HOME).map(|inside| paths::join("~", inside));
    let in_project = || {
        [HOST_PROJECT, HOST_CHOSEN]
            .iter()
            .find_map(|top| paths::below(path, top))
    };
    in_home.unwrap_or_else(|| in_project().unwrap_or(path).to_owned())
}
