//! What changes when an image takes the place of the host's system.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use fumehood_policy::{Backend, Policy, Rootfs, Unpacked};

use crate::names::SCRATCH;
use crate::refusal::Refusal;
use crate::view::{NewFile, View};

const SEARCH_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// apt checks that it has become another user, and there is none.
const FOR_APT: &str = "APT::Sandbox::User \"root\";\n";

/// The policy's image, if it has one and `backend` can mount it.
pub fn of(policy: &Policy, backend: Backend) -> Result<Option<&Unpacked>, Refusal> {
    match (&policy.rootfs, backend == Backend::Namespaces) {
        (None, false) if policy.process.is_root() => Err(Refusal::request(format!(
            "--user root needs a user namespace, which the {backend} backend lacks"
        ))
        .fix("allow user namespaces, as `fumehood doctor` explains; or leave it out")),
        (None, _) => Ok(None),
        (Some(_), false) => Err(needs_namespaces()),
        (Some(Rootfs { image, reference }), true) => image
            .as_ref()
            .map(Some)
            .ok_or_else(|| Refusal::request(format!("{reference} has not been pulled"))),
    }
}

pub fn needs_namespaces() -> Refusal {
    Refusal::request("--rootfs needs the namespaces backend, and that is blocked or was not chosen")
        .fix(Rootfs::WAYS_FORWARD)
}

/// The sandbox has its own there, so the image cannot choose such a folder for anything.
fn is_covered(path: &Path) -> bool {
    ["/dev", "/proc", "/sys", SCRATCH]
        .iter()
        .any(|it| path.starts_with(it))
}

pub fn view(image: &Unpacked) -> View {
    let mut view = View::default();
    let startup = &image.startup;
    view.other_home = startup.home.clone().filter(|it| !is_covered(it));
    view.image_directory = Some(
        Some(startup.directory.clone())
            .filter(|it| !is_covered(it))
            .unwrap_or("/".into()),
    );
    view
}

pub fn search_path(image: &Unpacked) -> Vec<PathBuf> {
    let own = image.startup.env.iter().rfind(|(name, _)| name == "PATH");
    std::env::split_paths(own.map_or(SEARCH_PATH, |(_, value)| value)).collect()
}

/// Beside those that every command has.
pub fn variables<'a>(
    view: &mut View,
    image: &'a Unpacked,
    is_root: bool,
) -> Vec<(&'a str, OsString)> {
    let is_settled = |name: &str| ["HOME", "PATH", "PWD"].contains(&name);
    let own = image
        .startup
        .env
        .iter()
        .filter(|(name, _)| !is_settled(name));
    let mut variables = Vec::from_iter(own.map(|(name, value)| (name.as_str(), value.into())));
    if is_root {
        let file = NewFile::new("/dev/.apt.conf", FOR_APT);
        variables.insert(0, ("APT_CONFIG", file.path.clone().into()));
        view.files.push(file);
    }
    variables
}

/// Of a root whose own layer is in memory.
pub fn limitation() -> Option<String> {
    let warning = "before Linux 6.6, a folder of the image cannot be replaced or moved here, though it can in `run` and in a stored sandbox";
    (!fumehood_sys::mount::tmpfs_has_user_attributes()).then(|| warning.into())
}
