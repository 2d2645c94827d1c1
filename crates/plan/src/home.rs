//! Tools look for their files under `~`, which inside is the sandbox's own.

use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};

use crate::environment::HostEnvironment;
use crate::view::View;

const MAX_LINKS: usize = 1000;
/// Tools must be able to write these, so a grant of the whole home does not link them.
const CACHES: &[&str] = &[".cache", ".cargo", ".gradle", ".local", ".m2", ".npm", "go"];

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
        links.push((PathBuf::new(), home.into()));
    }
    links.sort();
    links.dedup_by(|later, earlier| {
        later.0.starts_with(&earlier.0) && !earlier.0.as_os_str().is_empty()
    });
    let own = view.home();
    let generated = Vec::from_iter(
        view.files
            .iter()
            .filter_map(|file| file.path.strip_prefix(&own).ok()),
    );
    // Each with whether the caller named it.
    let mut pending =
        VecDeque::from_iter(links.into_iter().map(|(within, real)| (within, real, true)));
    while let Some((within, real, is_named)) = pending
        .pop_front()
        .filter(|_| view.home_links.len() < MAX_LINKS)
    {
        let is_taken = |it: &PathBuf| within.starts_with(it);
        let holds_a_link = view.home_links.keys().any(|it| it.starts_with(&within));
        if view.home_links.keys().any(is_taken)
            || generated.contains(&&*within)
            || (!is_named && CACHES.iter().any(|it| within == Path::new(it)))
        {
            continue;
        }
        // Nothing is made through a link. Tools also make files of their own in the home's dot folders.
        let is_dot_folder =
            !is_named && within.iter().count() == 1 && within.to_string_lossy().starts_with('.');
        let must_be_real = within.as_os_str().is_empty()
            || holds_a_link
            || generated.iter().any(|it| it.starts_with(&within));
        if must_be_real || (is_dot_folder && real.is_dir()) {
            // It may be a link that an earlier run left, to a folder whose names are not to be seen.
            let granted = real.canonicalize().ok().filter(|it| view.is_granted(it));
            let entries = (granted.into_iter().flat_map(|_| fs::read_dir(&real)))
                .flatten()
                .flatten()
                .take(MAX_LINKS);
            pending
                .extend(entries.map(|entry| (within.join(entry.file_name()), entry.path(), false)));
        } else {
            view.home_links.insert(within, real);
        }
    }
}
