//! pnpm refuses a `node_modules` that was installed from a store at another path. So the sandbox's own,
//! empty store gets the path of the host's.

use std::path::PathBuf;

use crate::environment::HostEnvironment;
use crate::view::{NewFile, View};

/// The usual place of the user's store, if they have one there.
pub fn store(host: &HostEnvironment) -> Option<PathBuf> {
    let data =
        (host.path("XDG_DATA_HOME")).or_else(|| Some(host.path("HOME")?.join(".local/share")));
    let home = (host.path("PNPM_HOME")).or(data.map(|it| it.join("pnpm")))?;
    Some(home.join("store")).filter(|it| it.is_dir())
}

pub fn place_store(view: &mut View, host: &HostEnvironment, has_mounts: bool) -> Option<()> {
    let has_own_settings = || {
        host.in_home(".config/pnpm/rc")
            .is_some_and(|it| view.is_granted(&it) && it.exists())
    };
    let store = store(host).filter(|_| !has_own_settings())?;
    // A link that an earlier run left there must not choose what the sandbox's link covers.
    let route = view
        .tracer
        .route_to(&store)
        .ok()
        .filter(|it| it.real.ends_with("store"))?;
    let own = view.home().join(".cache/pnpm-store");
    let is_granted = view.is_writable(&route.real);
    let can_be_linked = has_mounts
        && !view.shows(&route.real)
        && !view
            .binds
            .keys()
            .chain(view.links.keys())
            .any(|it| it.starts_with(&route.real));
    if is_granted || can_be_linked {
        view.add_links(&route);
    }
    if can_be_linked {
        view.files.push(NewFile::new(own.join(".keep"), ""));
        view.links.insert(route.real, own.clone());
    }
    let chosen = if is_granted || can_be_linked {
        store
    } else {
        own
    };
    // Both formats read a string of JSON. pnpm 11 moved from the first to the second.
    let (quoted, folder) = (
        serde_json::to_string(&chosen).ok()?,
        view.home().join(".config/pnpm"),
    );
    view.files.extend([
        NewFile::new(folder.join("rc"), format!("store-dir={quoted}\n")),
        NewFile::new(folder.join("config.yaml"), format!("storeDir: {quoted}\n")),
    ]);
    Some(())
}
