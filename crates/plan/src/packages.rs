//! Package managers that keep part of a project in the user's home, and write its path into the project.
//! The sandbox has another home, so each could leave a project that works on only one side.

use std::path::{Path, PathBuf};

use fumehood_policy::shell_word;

use crate::environment::HostEnvironment;
use crate::planted::read_text;
use crate::view::{NewFile, View};

/// In the user's home.
pub const YARN_CACHE: &str = ".yarn/berry/cache";
const PNPM_SETTINGS: &[&str] = &[
    ".config",
    ".config/pnpm",
    ".config/pnpm/rc",
    ".config/pnpm/config.yaml",
];
/// Pipenv's and PDM's. Each names an environment, or its Python.
const POINTERS: &[&str] = &[".venv", ".pdm-python"];
const MAX_POINTER_BYTES: u64 = 4096;

/// Returns warnings.
pub fn prepare(
    view: &mut View,
    host: &HostEnvironment,
    project: &Path,
    has_mounts: bool,
) -> Vec<String> {
    if !is_any_granted(view, host, PNPM_SETTINGS) {
        place_pnpm_store(view, host, project, has_mounts);
    }
    // Yarn writes where each package is into this file, so the packages have to be in the project.
    if project.join(".pnp.cjs").exists() && !is_any_granted(view, host, &[".yarnrc.yml"]) {
        let settings = NewFile::new(
            view.home().join(".yarnrc.yml"),
            "enableGlobalCache: false\n",
        );
        view.files.push(settings);
    }
    let pointers = POINTERS.iter().map(|it| project.join(it));
    Vec::from_iter(pointers.filter_map(|it| unseen_environment(view, project, &it)))
}

/// A generated file in the sandbox's home would take the place of such a grant.
fn is_any_granted(view: &View, host: &HostEnvironment, in_home: &[&str]) -> bool {
    let mut real = in_home
        .iter()
        .filter_map(|it| host.in_home(it)?.canonicalize().ok());
    real.any(|it| view.is_granted(&it))
}

/// The usual place of the user's store.
pub fn pnpm_store(host: &HostEnvironment) -> Option<PathBuf> {
    let data =
        (host.path("XDG_DATA_HOME")).or_else(|| Some(host.path("HOME")?.join(".local/share")));
    let home = (host.path("PNPM_HOME")).or(data.map(|it| it.join("pnpm")))?;
    Some(home.join("store"))
}

/// pnpm refuses a `node_modules` from a store at another path. So the sandbox's own, empty store gets the
/// path of the user's.
fn place_pnpm_store(
    view: &mut View,
    host: &HostEnvironment,
    project: &Path,
    has_mounts: bool,
) -> Option<()> {
    let store =
        pnpm_store(host).filter(|it| it.is_dir() || project.join("package.json").exists())?;
    make_usable(view, host, &store, has_mounts)?;
    // Both formats read a string of JSON. pnpm 11 moved from the first to the second.
    let (quoted, folder) = (
        serde_json::to_string(&store).ok()?,
        view.home().join(".config/pnpm"),
    );
    view.files.extend([
        NewFile::new(folder.join("rc"), format!("store-dir={quoted}\n")),
        NewFile::new(folder.join("config.yaml"), format!("storeDir: {quoted}\n")),
    ]);
    Some(())
}

/// Leads the path to a folder of the sandbox's own, unless a grant lets the command write the real one.
fn make_usable(
    view: &mut View,
    host: &HostEnvironment,
    store: &Path,
    has_mounts: bool,
) -> Option<()> {
    let (route, rest) = (store.ancestors())
        .find_map(|it| Some((view.tracer.route_to(it).ok()?, store.strip_prefix(it).ok()?)))?;
    let real = PathBuf::from_iter(route.real.iter().chain(rest));
    // A link that an earlier run left on the way must not choose where the sandbox's own goes.
    let is_in_home = host
        .home
        .as_ref()
        .is_some_and(|it| real.starts_with(it) && real != *it);
    (route.metadata.is_dir() && (route.links.is_empty() || is_in_home)).then_some(())?;
    if !view.is_writable(&real) {
        let mut shown = view.binds.keys().chain(view.links.keys());
        (has_mounts && !view.shows(&real) && !shown.any(|it| it.starts_with(&real)))
            .then_some(())?;
        let own = view.scratch.join("pnpm-store");
        view.files.push(NewFile::new(own.join(".keep"), ""));
        view.links.insert(real, own);
    }
    view.add_links(&route);
    Some(())
}

/// An earlier run could have written the pointer, so what it names is never shown unasked.
fn unseen_environment(view: &View, project: &Path, pointer: &Path) -> Option<String> {
    pointer.is_file().then_some(())?;
    let named = read_text(pointer, MAX_POINTER_BYTES).ok()?;
    let mut folders = Path::new(named.trim()).ancestors().take(3);
    let folder = folders.find(|it| it.is_absolute() && it.join("pyvenv.cfg").exists())?;
    let real = folder.canonicalize().ok()?;
    (!real.starts_with(project) && !view.shows(&real.join("pyvenv.cfg"))).then_some(())?;
    Some(format!(
        "{} names an environment that the command cannot see, and that its tool may replace: if it is this project's, add --read {}",
        pointer.file_name()?.display(),
        shell_word(&folder.to_string_lossy())
    ))
}
