//! Judges the mounts that the kernel shows inside the container.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fumehood_plan::refusal::{Refusal, confirm};
use fumehood_policy::Control;

use super::flavor::{Flavor, SUBSCRIPTIONS};
use super::grants::{SCRATCH, SHARED_MEMORY};
use super::spec::{LEAST_SHARE, Spec};

const OPTIONS_FIX: &str = "use an engine and a runtime that apply a mount's options";

const KERNEL_FOLDERS: [&str; 2] = ["/proc", "/sys"];
/// What a runtime mounts in /dev. A rootless one cannot make devices, and mounts the host's.
const IN_DEV: [&str; 12] = [
    "", "console", "full", "mqueue", "null", "ptmx", "pts", "random", "shm", "tty", "urandom",
    "zero",
];
/// What Podman mounts in every container. It does not list these, nor what `mounts.conf` adds.
const PODMAN_FILES: &[&str] = &[
    "/",
    "/etc/group",
    "/etc/hostname",
    "/etc/hosts",
    "/etc/localtime",
    "/etc/passwd",
    "/etc/resolv.conf",
    "/run/.containerenv",
    "/run/podman-init",
];
const ESCAPES: [(&str, &str); 4] = [
    ("\\040", " "),
    ("\\011", "\t"),
    ("\\012", "\n"),
    ("\\134", "\\"),
];

/// The options of the topmost mount at each path.
pub struct Mounts<'a>(BTreeMap<PathBuf, &'a str>);

fn has(options: &str, wanted: &str) -> bool {
    options.split(',').any(|option| option == wanted)
}

/// The kernel gives a size in KiB, with a `k`.
fn number(options: &str, key: &str) -> Option<u64> {
    let value = options
        .split(',')
        .find_map(|it| it.strip_prefix(key)?.strip_prefix('='))?;
    match value.strip_suffix('k') {
        Some(kibibytes) => kibibytes.parse::<u64>().ok()?.checked_mul(1024),
        None => value.parse().ok(),
    }
}

impl<'a> Mounts<'a> {
    pub fn parse(rows: &[&'a str]) -> Self {
        Self(BTreeMap::from_iter(rows.iter().filter_map(|row| {
            let mut fields = row.split(' ');
            let (target, options) = (fields.nth(1)?.to_owned(), fields.nth(1)?);
            let target =
                (ESCAPES.iter()).fold(target, |text, (code, plain)| text.replace(code, plain));
            Some((PathBuf::from(target), options))
        })))
    }

    fn options(&self, path: &str) -> &str {
        self.0.get(Path::new(path)).copied().unwrap_or_default()
    }

    /// An engine makes only the top of a grant read-only, and not the mounts inside it. It may also
    /// mount things that it does not list.
    pub fn confirm_grants(
        &self,
        spec: &Spec,
        shows_subscriptions: bool,
    ) -> Result<&'static str, Refusal> {
        let control = Control::Filesystem;
        let is_read = self.0.contains_key(Path::new("/"));
        confirm(control, is_read, "the container's mounts cannot be read")?;
        for (path, options) in &self.0 {
            let grant = path.ancestors().find_map(|folder| spec.mounts.get(folder));
            let is_own = path == Path::new(SCRATCH)
                || IN_DEV
                    .iter()
                    .any(|own| *path == Path::new("/dev").join(own))
                || KERNEL_FOLDERS.iter().any(|own| path.starts_with(own));
            confirm(
                control,
                has(options, "ro") || grant.map_or(is_own, |grant| grant.writable),
                format_args!("{} is mounted writable in the container", path.display()),
            )
            .map_err(|refusal| {
                refusal.fix("if it lies in a --read grant, name it with --read too")
            })?;
            let is_masked = path.starts_with(SUBSCRIPTIONS) && !shows_subscriptions;
            let is_expected = grant.is_some()
                || is_own
                || is_masked
                || PODMAN_FILES.iter().any(|own| path == Path::new(own));
            confirm(
                control,
                is_expected || !spec.flavor.is_podman(),
                format_args!(
                    "the container has a mount at {}, which no grant asks for",
                    path.display()
                ),
            )
            .map_err(|refusal| refusal.fix("remove it from Podman's mounts.conf"))?;
        }
        Ok("inside, the root and every read grant are mounted read-only")
    }

    pub fn confirm_room(&self, spec: &Spec) -> Result<String, Refusal> {
        let sizes = self.confirm_sizes(spec)?;
        let inodes = self.confirm_number(SCRATCH, "nr_inodes", spec.room().inodes, 1)?;
        for path in [SCRATCH, SHARED_MEMORY] {
            let options = self.options(path);
            confirm(
                Control::Disk,
                has(options, "nosuid") && has(options, "nodev"),
                format_args!(
                    "inside, {path} is mounted with {options:?}, and needs nosuid and nodev"
                ),
            )
            .map_err(|refusal| refusal.fix(OPTIONS_FIX))?;
        }
        confirm(
            Control::Disk,
            spec.flavor != Flavor::RootlessDocker || has(self.options("/dev"), "ro"),
            "inside, the command could fill /dev",
        )
        .map_err(|refusal| refusal.fix(OPTIONS_FIX))?;
        Ok(format!("{sizes}, {inodes}"))
    }

    /// All that a runtime with a kernel of its own need show.
    pub fn confirm_sizes(&self, spec: &Spec) -> Result<String, Refusal> {
        // The kernel rounds a size up to a page.
        let scratch = self.confirm_number(SCRATCH, "size", spec.room().scratch, LEAST_SHARE)?;
        let shared = self.confirm_number(SHARED_MEMORY, "size", spec.room().shared, 1)?;
        Ok(format!("inside, {scratch}, {shared}"))
    }

    fn confirm_number(
        &self,
        path: &str,
        key: &str,
        most: u64,
        grain: u64,
    ) -> Result<String, Refusal> {
        let options = self.options(path);
        let seen = number(options, key)
            .filter(|seen| seen.checked_sub(most).is_some_and(|over| over < grain));
        seen.map(|seen| format!("{path} has {key}={seen}"))
            .ok_or_else(|| {
                let problem =
                    format!("inside, {path} is mounted with {options:?}, and needs {key}={most}");
                Refusal::of(Control::Disk, problem).fix(OPTIONS_FIX)
            })
    }
}
