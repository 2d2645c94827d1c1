//! The folder that a command starts in, by the path that its caller knows it by.

use std::path::{Path, PathBuf};

use fumehood_policy::Policy;

use crate::planted;
use crate::storage;
use crate::view::View;

/// `project` is the workspace's real path. With `is_in_scratch`, its copy is at another.
pub fn choose(
    view: &mut View,
    policy: &Policy,
    project: Option<&Path>,
    is_in_scratch: bool,
) -> PathBuf {
    let chosen = policy.process.cwd.as_deref();
    if is_in_scratch {
        let real = chosen
            .filter(|it| it.is_absolute())
            .and_then(|it| it.canonicalize().ok());
        let within = real
            .as_deref()
            .zip(project)
            .and_then(|(real, top)| real.strip_prefix(top).ok());
        return beneath(view.scratch.join(storage::PROJECT), within.or(chosen));
    }
    // A command is given its caller's folder only if that was granted.
    let current = || {
        std::env::current_dir()
            .ok()
            .filter(|it| view.is_granted(it))
    };
    let start = match project.map(Path::to_owned).or_else(current) {
        Some(real) => as_typed(view, policy, real),
        None => (view.image_directory.clone()).unwrap_or_else(|| view.work()),
    };
    let start = beneath(start, chosen);
    if let Some(Ok(route)) = chosen.map(|_| view.tracer.route_to(&start))
        && view.is_granted(&route.real)
    {
        view.add_links(&route);
    }
    start
}

/// Links `name` to the working folder, unless the host's files need that place. Returns the path to use.
/// An image that has a folder there keeps it, and that is then the working folder.
pub fn give_name(view: &mut View, directory: PathBuf, name: &Path) -> PathBuf {
    let mut shown = view.binds.keys().chain(view.links.keys());
    if shown.any(|it| it.starts_with(name) || name.starts_with(it)) {
        return directory;
    }
    let target = Some(directory).filter(|it| it != Path::new("/"));
    let target = target.unwrap_or_else(|| view.work());
    view.links.insert(name.into(), target);
    name.into()
}

fn beneath(start: PathBuf, chosen: Option<&Path>) -> PathBuf {
    chosen.map_or(start.clone(), |it| start.join(it).components().collect())
}

fn as_typed(view: &mut View, policy: &Policy, real: PathBuf) -> PathBuf {
    let named = policy.workspace.as_deref().unwrap_or(".".as_ref());
    let typed: PathBuf = planted::absolute(named)
        .unwrap_or_default()
        .components()
        .collect();
    // After `--workspace ..`, one of the folders above is the one.
    let plain = typed
        .ancestors()
        .filter(|it| it.iter().all(|name| name != ".."));
    for path in plain.take_while(|it| *it != real) {
        if let Some(route) = view.tracer.route_to(path).ok().filter(|it| it.real == real) {
            view.add_links(&route);
            return path.into();
        }
    }
    real
}
