//! Tells what an installer put in one of the user's folders from the user's own scripts, which may hold
//! a credential.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use crate::environment::HostEnvironment;
use crate::executable::start_of;

/// Beneath the home, where installers put compiled programs.
const FOLDERS: &[&str] = &[
    ".local/bin",
    "go/bin",
    ".bun/bin",
    ".deno/bin",
    ".pixi/bin",
    ".cabal/bin",
    ".opencode/bin",
    ".local/share/pnpm",
];
const VARIABLES: &[&str] = &["GOBIN", "XDG_BIN_HOME", "UV_TOOL_BIN_DIR", "PIPX_BIN_DIR"];
/// pip sorts its record, so what it put outside the package comes first.
const RECORD_BYTES: u64 = 16 << 10;

pub fn is_an_installers_folder(real: &Path, host: &HostEnvironment) -> bool {
    let usual = FOLDERS.iter().filter_map(|it| host.in_home(it));
    (usual.chain(VARIABLES.iter().filter_map(|it| host.path(it)))).any(|it| it == real)
}

pub fn is_compiled(path: &Path) -> bool {
    start_of(path, 4) == b"\x7fELF"
}

/// The folder of packages that `npm -g`, yarn, pnpm or bun installed a program in.
pub fn global_node_modules(real: &Path) -> Option<&Path> {
    let is_global = |folder: &&Path| {
        let mut above = folder.ancestors().skip(1).take(2);
        folder.ends_with("lib/node_modules")
            || (folder.ends_with("node_modules") && above.any(|it| it.ends_with("global")))
    };
    real.ancestors().filter(is_global).last()
}

/// What `pip install --user` installed for one Python.
pub struct UserSite {
    /// From the folder that holds `bin`.
    pub within: PathBuf,
    pub scripts: BTreeSet<OsString>,
}

impl UserSite {
    pub fn all(base: &Path) -> Vec<Self> {
        let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        let pythons = entries(base.join("lib")).map(|entry| entry.file_name());
        let read = |python: OsString| {
            let within = Path::new("lib").join(python).join("site-packages");
            let packages = entries(base.join(&within)).map(|entry| entry.path());
            let records = packages.filter(|it| it.extension().is_some_and(|it| it == "dist-info"));
            let mut scripts = BTreeSet::new();
            for record in records.map(|it| start_of(&it.join("RECORD"), RECORD_BYTES)) {
                let record = String::from_utf8_lossy(&record);
                let names = record
                    .lines()
                    .filter_map(|line| line.strip_prefix("../../../bin/")?.split(',').next());
                scripts.extend(names.map(OsString::from));
            }
            Self { within, scripts }
        };
        pythons
            .filter(|name| name.as_encoded_bytes().starts_with(b"python3"))
            .map(read)
            .collect()
    }
}
