//! The files that start fumehood. A command that could change one would run outside the next time.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::environment::HostEnvironment;
use crate::paths::trace;
use crate::view::View;

const NAME: &str = "fumehood";

/// Those that a write grant holds, or holds a link to. With `even_absent`, also each place on `PATH`
/// where a new one could be put.
pub fn in_write_grants(view: &View, host: &HostEnvironment, even_absent: bool) -> Vec<PathBuf> {
    if !view.has_writable_grant() {
        return Vec::new();
    }
    let started_as = OsStr::from_bytes(rustix::param::linux_execfn().to_bytes());
    let mut files = BTreeSet::from_iter(
        env::current_exe()
            .into_iter()
            .chain([started_as.into()])
            .chain(launcher()),
    );
    files.retain(|file| file.is_file());
    let folders = host
        .search_path
        .iter()
        .filter(|folder| view.is_writable(folder));
    let on_path = folders.map(|folder| folder.join(NAME));
    files.extend(on_path.filter(|file| even_absent || file.symlink_metadata().is_ok()));
    let is_held = |file: &PathBuf| {
        trace(file).is_ok_and(|(real, links)| {
            view.is_writable(&real) || links.iter().any(|(link, _)| view.is_writable(link))
        })
    };
    let mut held = Vec::from_iter(
        files
            .into_iter()
            .flat_map(std::path::absolute)
            .filter(is_held),
    );
    held.extend(Vec::from_iter(
        held.iter().flat_map(|file| python_package(file)),
    ));
    held
}

/// For a backend that can protect only what exists.
pub fn existing(view: &View) -> Vec<PathBuf> {
    in_write_grants(view, &HostEnvironment::read(), false)
}

/// The program that started this one, and the script that it runs, if its first argument is one.
fn launcher() -> Vec<PathBuf> {
    let Some(parent) = rustix::process::getppid() else {
        return Vec::new();
    };
    let parent = Path::new("/proc").join(parent.to_string());
    let words = fs::read(parent.join("cmdline")).unwrap_or_default();
    let mut arguments = words.split(|byte| *byte == 0).skip(1);
    let script = arguments.find(|word| !word.starts_with(b"-") || *word == b"-c");
    let script = script.and_then(|word| {
        Some(
            fs::read_link(parent.join("cwd"))
                .ok()?
                .join(OsStr::from_bytes(word)),
        )
    });
    fs::read_link(parent.join("exe"))
        .into_iter()
        .chain(script)
        .collect()
}

/// The wheel puts the command in an environment's `bin`, and the module that starts it beside that.
fn python_package(file: &Path) -> Vec<PathBuf> {
    let environment = file
        .parent()
        .filter(|bin| file.ends_with(NAME) && bin.ends_with("bin"));
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let versions = environment
        .into_iter()
        .flat_map(|bin| entries(bin.with_file_name("lib")));
    let packages = versions.flat_map(|version| entries(version.path().join("site-packages")));
    let is_own = |name: &OsStr| name == NAME || name.as_bytes().starts_with(b"fumehood-");
    packages
        .filter(|it| is_own(&it.file_name()))
        .map(|it| it.path())
        .collect()
}
