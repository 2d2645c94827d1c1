//! Finds the toolchains on the caller's `PATH`.
//!
//! A toolchain is known by its layout, and only the parts that hold programs are shown. Any other
//! folder on `PATH`, such as ~/bin, stays hidden but for the one program that the caller named, and in
//! a workspace for the tools that an installer put there.

mod installed;
mod layouts;

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use self::installed::UserSite;
use self::layouts::{CREDENTIALS, LOCATIONS, LOOSE_TOOLS, MANAGER_PARTS, PREFIXES, SELECTORS};
use crate::environment::HostEnvironment;
use crate::executable::is_executable;
use crate::paths::{Route, is_within};
use crate::planted::{Planted, Projects, read_text};
use crate::rules;
use crate::view::{NewFile, Origin, View};

const NIX_STORE: &str = "/nix/store";
const MAX_VERSIONS_BYTES: u64 = 1 << 20;
/// In one toolchain. Each is a mount.
const MAX_SECRETS: usize = 200;
/// In one folder.
const MAX_TOOLS: usize = 500;

#[derive(Default)]
pub struct Found {
    /// The caller's `PATH`, less the folders that show nothing.
    pub search_path: Vec<PathBuf>,
    pub variables: Vec<(&'static str, OsString)>,
    pub warnings: Vec<String>,
}

struct Finder<'a> {
    view: &'a mut View,
    host: &'a HostEnvironment,
    projects: &'a Projects<'a>,
    found: Found,
    roots: BTreeSet<PathBuf>,
}

pub fn expose<'a>(
    view: &'a mut View,
    host: &'a HostEnvironment,
    projects: &'a Projects<'a>,
    program: &Path,
    with_all_tools: bool,
) -> Found {
    let mut finder = Finder {
        view,
        host,
        projects,
        found: Found::default(),
        roots: BTreeSet::new(),
    };
    let named = (program.file_name() == Some(program.as_os_str())).then_some(program);
    let mut wanted: Vec<&Path> = LOOSE_TOOLS.iter().map(Path::new).chain(named).collect();
    let (mut searched, mut folders) = (Vec::new(), Vec::new());
    for folder in &host.search_path {
        let Some(route) = finder.route_to(folder) else {
            continue;
        };
        let known = finder.adopt_folder(&route.real) || finder.view.shows(&route.real);
        let mut shows_something = known;
        // The first of each name on PATH is the one that would run outside.
        let is_new = !searched.contains(&route.real);
        searched.push(route.real.clone());
        if is_new && !known {
            shows_something |= finder.adopt_tools(&route.real, named, with_all_tools);
        }
        wanted.retain(|name| {
            if !is_new {
                return true;
            }
            let path = route.real.join(name);
            let is_here = is_executable(&path);
            shows_something |= is_here && finder.adopt_program(&path, true);
            !is_here
        });
        folders.push((folder, route, shows_something));
    }
    for (folder, route, shows_something) in folders {
        // It may lie in a toolchain that a later folder has led to.
        if shows_something || finder.view.shows(&route.real) {
            finder.view.add_links(&route);
            finder.found.search_path.push(folder.clone());
        }
    }
    if program.is_absolute() && is_executable(program) {
        finder.adopt_program(program, false);
    }
    finder.pass_variables();
    finder.found
}

impl Finder<'_> {
    /// `links` are those on the way to `stop`.
    fn planted_on(&self, links: &[(PathBuf, PathBuf)], stop: &Path) -> Option<Planted> {
        // What is shown already can be reached by any link.
        (!links.is_empty() && !self.view.shows(stop)).then(|| {
            (self.projects).planted_among(links.iter().map(|(link, _)| link.as_path()), stop)
        })?
    }

    fn leave_out(&mut self, path: &Path, why: impl Display) {
        let warning = format!("{} is not shown to the command: {why}", path.display());
        self.found
            .warnings
            .extend((!self.found.warnings.contains(&warning)).then_some(warning));
    }

    /// `None` if the folder is missing, or is behind a planted link.
    fn route_to(&mut self, folder: &Path) -> Option<Route> {
        let route = self.view.tracer.route_to(folder).ok()?;
        let is_new = !route.links.is_empty() && !self.view.shows(&route.real);
        let planted = is_new.then(|| (self.projects).planted_or_marked(&route.links, &route.real));
        let Some(planted) = planted.flatten() else {
            return Some(route);
        };
        self.leave_out(folder, &planted);
        None
    }

    /// Shows all the tools that were installed in a real folder, or else what the named one needs.
    fn adopt_tools(&mut self, folder: &Path, named: Option<&Path>, wants_all: bool) -> bool {
        let named = named.filter(|name| folder.join(name).exists());
        if named.is_none() && !wants_all {
            return false;
        }
        let is_installers = installed::is_an_installers_folder(folder, self.host);
        let mut scripts = BTreeSet::new();
        let base = folder.parent().filter(|_| is_installers);
        for site in base.into_iter().flat_map(UserSite::all) {
            if wants_all || named.is_some_and(|it| site.scripts.contains(it.as_os_str())) {
                self.adopt_user_site(base.unwrap_or(folder), &site.within);
                scripts.extend(site.scripts);
            }
        }
        let entries = wants_all.then(|| fs::read_dir(folder).ok()).flatten();
        let mut shows_any = false;
        for entry in entries.into_iter().flatten().flatten().take(MAX_TOOLS) {
            let path = entry.path();
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            let is_whole = (!is_link && scripts.contains(&entry.file_name()))
                || (is_installers && installed::is_compiled(&path));
            shows_any |= (is_link || is_whole)
                && is_executable(&path)
                && self.adopt_program(&path, is_whole);
        }
        shows_any
    }

    /// The sandbox's own stays writable, and leads on to the host's.
    fn adopt_user_site(&mut self, base: &Path, within: &Path) {
        let Some(route) = self
            .route_to(&base.join(within))
            .filter(|it| it.links.is_empty())
        else {
            return;
        };
        let hex = String::from_iter(
            route
                .real
                .as_os_str()
                .as_encoded_bytes()
                .iter()
                .map(|it| format!("\\x{it:02x}")),
        );
        let line = format!("import os, site; site.addsitedir(os.fsdecode(b'{hex}'))\n");
        let place = self
            .view
            .home()
            .join(".local")
            .join(within)
            .join("host.pth");
        self.view.files.push(NewFile::new(place, line));
        self.view.add(route, Origin::Toolchain);
    }

    /// Shows the toolchains that a program leads through. With `alone`, a program that belongs to
    /// none is shown by itself.
    fn adopt_program(&mut self, path: &Path, alone: bool) -> bool {
        let Ok(route) = self.view.tracer.route_to(path) else {
            return false;
        };
        // An environment's Python is always a link out of it. So a planted link may lead to an
        // installed toolchain, but not to a lone file or to another project's environment.
        let planted = self.planted_on(&route.links, &route.real);
        for (passed, stop) in route.stops().enumerate() {
            let folder = stop.parent().unwrap_or(stop);
            let is_anothers = |planted: &Planted| {
                !planted.link.starts_with(folder)
                    && (folder.with_file_name("pyvenv.cfg").exists()
                        || self.projects.of_programs(folder).is_some())
            };
            let before = route.links.get(..passed).unwrap_or_default();
            match self.planted_on(before, stop).filter(is_anothers) {
                Some(planted) => self.leave_out(path, planted),
                None => _ = self.adopt_folder(folder),
            }
        }
        if let Some(packages) =
            installed::global_node_modules(&route.real).filter(|_| planted.is_none())
            && !self.view.shows(packages)
        {
            self.view.add_entry(packages.into(), Origin::Toolchain);
        }
        match path.file_name().and_then(OsStr::to_str) {
            Some("uv") => self.adopt_uv_pythons(),
            Some("rustup") => self.adopt_rustup(),
            _ => {}
        }
        let shown = (alone && planted.is_none()) || self.view.shows(&route.real);
        if shown {
            self.view.add(route, Origin::Toolchain);
        } else if let Some(planted) = planted.filter(|_| alone) {
            self.leave_out(path, &planted);
        }
        shown
    }

    /// Shows the toolchain that a real folder of programs belongs to, if any.
    fn adopt_folder(&mut self, folder: &Path) -> bool {
        // The system is shown already.
        if is_within(folder, "/usr".as_ref()) {
            return false;
        }
        if is_within(folder, NIX_STORE.as_ref()) {
            self.view.add_entry(NIX_STORE.into(), Origin::Toolchain);
            return true;
        }
        if let Some(root) = self.manager_of(folder) {
            self.adopt_manager(root);
            return true;
        }
        let in_bin = folder.ends_with("bin") || folder.ends_with("condabin");
        let Some(prefix) = folder
            .parent()
            .filter(|prefix| in_bin && self.may_be_root(prefix))
        else {
            return false;
        };
        if self.roots.contains(prefix) {
            return true;
        }
        let is_cargo =
            prefix.ends_with(".cargo") || self.host.path("CARGO_HOME").as_deref() == Some(prefix);
        let marked = || {
            PREFIXES
                .iter()
                .copied()
                .find(|(mark, _)| prefix.join(mark).exists())
        };
        let Some((mark, parts)) = is_cargo.then_some(("", ["bin"].as_slice())).or_else(marked)
        else {
            return false;
        };
        // A run in a project could have put the mark there, to have the project's sources shown.
        let is_a_project = || {
            (prefix.join(".git").exists() && self.projects.hold_a_program(folder))
                || (parts.contains(&"src") && self.projects.of_programs(folder).is_some())
        };
        if !self.view.shows(prefix) && is_a_project() {
            self.leave_out(
                prefix,
                "it is a project, so it needs a grant, as with --read",
            );
            return false;
        }
        self.add_parts(prefix, parts);
        self.found.variables.extend(match mark {
            // With a final colon, Ruby adds its own folders.
            "specifications" => Some((
                "GEM_PATH",
                [prefix.as_os_str(), ":".as_ref()].into_iter().collect(),
            )),
            "bin/volta-shim" => Some(("VOLTA_HOME", prefix.into())),
            _ => None,
        });
        // A virtual environment borrows the rest from the Python that made it.
        if mark == "pyvenv.cfg" {
            self.adopt_program(&folder.join("python"), false);
        }
        true
    }

    /// The home folders hold far more than a toolchain.
    fn may_be_root(&self, folder: &Path) -> bool {
        let home = self.host.home.as_deref().unwrap_or(Path::new("/"));
        !home.starts_with(folder) && folder != home.join(".local")
    }

    fn manager_of<'p>(&self, folder: &'p Path) -> Option<&'p Path> {
        let is_manager = |root: &Path| {
            root.join("shims").is_dir()
                && ["versions", "installs"]
                    .iter()
                    .any(|name| root.join(name).is_dir())
        };
        let part = folder
            .ancestors()
            .find(|part| part.ends_with("shims") || part.ends_with("installs"));
        (part.and_then(Path::parent))
            .filter(|root| {
                self.roots.contains(*root) || (self.may_be_root(root) && is_manager(root))
            })
            // pyenv's own programs, and each of its versions, may be on PATH beside its shims.
            .or_else(|| {
                folder
                    .ancestors()
                    .find(|root| self.roots.contains(*root) && self.view.shows(folder))
            })
    }

    fn adopt_manager(&mut self, root: &Path) {
        if !self.add_parts(root, MANAGER_PARTS) {
            return;
        }
        let installs = subfolders(&root.join("installs")).flat_map(|tool| subfolders(&tool));
        for version in subfolders(&root.join("versions")).chain(installs) {
            for name in CREDENTIALS {
                self.view.blank(version.join(name));
            }
        }
        let name = root.file_name().unwrap_or_default().to_string_lossy();
        let variables: &[&str] = match name.trim_start_matches('.') {
            "pyenv" => &["PYENV_ROOT"],
            "rbenv" => &["RBENV_ROOT"],
            _ if root.join("installs").is_dir() => &["ASDF_DATA_DIR", "MISE_DATA_DIR"],
            _ => &[],
        };
        self.found
            .variables
            .extend(variables.iter().map(|name| (*name, root.into())));
        if variables.contains(&"MISE_DATA_DIR") {
            self.copy_version_choices();
        }
    }

    /// asdf's and mise's shims read the chosen versions from the home folder.
    fn copy_version_choices(&mut self) {
        let Some(home) = &self.host.home else { return };
        if let Ok(versions) = read_text(&home.join(".tool-versions"), MAX_VERSIONS_BYTES) {
            self.view.files.push(NewFile::new(
                self.view.home().join(".tool-versions"),
                versions,
            ));
        }
        let config = self
            .host
            .path("XDG_CONFIG_HOME")
            .unwrap_or_else(|| home.join(".config"));
        let mise = read_text(&config.join("mise/config.toml"), MAX_VERSIONS_BYTES).ok();
        if let Some(mut table) = mise.and_then(|text| text.parse::<toml::Table>().ok()) {
            // Its other tables set environment variables, which are often secrets.
            table.retain(|key, _| key == "tools");
            let path = self.view.home().join(".config/mise/config.toml");
            self.view.files.push(NewFile::new(path, table.to_string()));
        }
    }

    fn adopt_rustup(&mut self) {
        let home = self
            .host
            .path("RUSTUP_HOME")
            .or_else(|| self.host.in_home(".rustup"));
        if let Some(route) = home.and_then(|home| self.route_to(&home)) {
            self.add_parts(
                &route.real,
                &["toolchains", "update-hashes", "settings.toml"],
            );
            self.found
                .variables
                .push(("RUSTUP_HOME", route.real.into()));
        }
    }

    fn adopt_uv_pythons(&mut self) {
        let data = self
            .host
            .path("XDG_DATA_HOME")
            .or_else(|| self.host.in_home(".local/share"));
        let pythons = self
            .host
            .path("UV_PYTHON_INSTALL_DIR")
            .or(data.map(|data| data.join("uv/python")));
        if let Some(route) = pythons.and_then(|pythons| self.route_to(&pythons)) {
            self.found
                .variables
                .push(("UV_PYTHON_INSTALL_DIR", route.real.clone().into()));
            self.view.add(route, Origin::Toolchain);
        }
    }

    /// Returns false if `root` was added before, or is left out.
    fn add_parts(&mut self, root: &Path, parts: &[&str]) -> bool {
        if !self.roots.insert(root.to_owned()) || !self.blank_secrets(root, parts) {
            return false;
        }
        for part in parts {
            self.view.add_entry(root.join(part), Origin::Toolchain);
        }
        true
    }

    /// A run in a project could have marked a folder as a toolchain, to read what was hidden from it there.
    /// Returns false if that cannot be prevented.
    fn blank_secrets(&mut self, root: &Path, parts: &[&str]) -> bool {
        if self.view.shows(root) || !self.projects.hold_a_program(&root.join("bin")) {
            return true;
        }
        let secrets = rules::secrets_in(root, parts);
        if let Some((closed, _)) = secrets.iter().find(|(_, (_, it))| it.is_dir()) {
            self.leave_out(
                root,
                format_args!("{} cannot be searched for secrets", closed.display()),
            );
            return false;
        }
        if secrets.len() > MAX_SECRETS {
            self.leave_out(
                root,
                format_args!("over {MAX_SECRETS} of its files look like secrets"),
            );
            return false;
        }
        secrets.into_keys().for_each(|file| self.view.blank(file));
        true
    }

    fn pass_variables(&mut self) {
        for name in SELECTORS {
            self.found
                .variables
                .extend(std::env::var_os(name).map(|value| (*name, value)));
        }
        for name in LOCATIONS {
            let Some(location) = self.host.path(name) else {
                continue;
            };
            if let Some(route) = self.route_to(&location.join("bin"))
                && (self.adopt_folder(&route.real) || self.view.shows(&route.real))
            {
                self.view.add_links(&route);
                self.found.variables.push((name, location.into()));
            }
        }
    }
}

fn subfolders(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
}
