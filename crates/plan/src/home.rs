//! Tools look for their files under `~`, which inside is the sandbox's own.

use std::fs;
use std::path::{Path, PathBuf};

use crate::environment::HostEnvironment;
use crate::view::View;

const MAX_LINKS: usize = 1000;

/// Links each grant beneath the real home from the same place in the sandbox's. `typed` are the paths
/// that the caller named, which may be links that lead out of the home.
pub fn link_grants<'a>(
    view: &mut View,
    host: &HostEnvironment,
    typed: impl Iterator<Item = &'a PathBuf>,
) {
    let Some(home) = host.home.as_deref().filter(|home| *home != Path::new("/")) else {
        return;
    };
    let as_set = host.path("HOME").unwrap_or_default();
    let typed = typed.filter_map(|path| {
        let within = path
            .strip_prefix(&as_set)
            .or(path.strip_prefix(home))
            .ok()?;
        let is_plain = within.iter().all(|name| name != "..");
        Some((
            within.to_owned(),
            path.canonicalize().ok().filter(|_| is_plain)?,
        ))
    });
    let mut links = Vec::from_iter(typed.filter(|(_, real)| view.is_granted(real)));
    let real = view.grants().map(|(path, _)| path);
    links
        .extend(real.filter_map(|path| Some((path.strip_prefix(home).ok()?.into(), path.clone()))));
    if view.is_granted(home) {
        // Tools must still be able to write their caches.
        let entries = fs::read_dir(home).into_iter().flatten().flatten();
        let entries = entries
            .filter(|entry| entry.file_name() != ".cache")
            .take(MAX_LINKS);
        links.extend(entries.map(|entry| (entry.file_name().into(), entry.path())));
    }
    links.sort();
    for (within, real) in links {
        let last = view.home_links.last_key_value();
        if !within.as_os_str().is_empty() && last.is_none_or(|(last, _)| !within.starts_with(last))
        {
            view.home_links.insert(within, real);
        }
    }
    // Nothing is made through a link, or in its place.
    let (own, links) = (view.home(), &view.home_links);
    let is_linked = |path: &Path| path.ancestors().any(|it| links.contains_key(it));
    (view.files).retain(|file| !file.path.strip_prefix(&own).is_ok_and(is_linked));
}
