//! The command's environment: a short safe list, and what the policy adds.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use fumehood_policy::Policy;

use crate::names::USER;
use crate::refusal::Refusal;

/// How to show text and time. None names a person, a place on the host or a secret.
const PASSED: &[&str] = &[
    "TERM",
    "COLORTERM",
    "NO_COLOR",
    "TZ",
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
];

pub const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";

const SYSTEM_PATH: &[&str] = &["/usr/local/bin", "/usr/bin", "/bin"];

/// What planning needs from the caller's environment.
pub struct HostEnvironment {
    pub home: Option<PathBuf>,
    pub search_path: Vec<PathBuf>,
}

impl HostEnvironment {
    pub fn read() -> Self {
        let mut search_path: Vec<PathBuf> = Vec::new();
        for folder in env::split_paths(&env::var_os("PATH").unwrap_or_default()) {
            if folder.is_absolute() && !search_path.contains(&folder) {
                search_path.push(folder);
            }
        }
        let home = env::var_os("HOME").and_then(|home| std::fs::canonicalize(home).ok());
        Self { home, search_path }
    }

    /// A variable that holds an absolute path.
    pub fn path(&self, variable: &str) -> Option<PathBuf> {
        env::var_os(variable)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    }

    pub fn in_home(&self, relative: &str) -> Option<PathBuf> {
        self.home.as_ref().map(|home| home.join(relative))
    }
}

fn policy_value(name: &str, value: &Option<String>) -> Option<OsString> {
    value
        .clone()
        .map(OsString::from)
        .or_else(|| env::var_os(name))
}

pub fn search_path(policy: &Policy, visible: &[PathBuf]) -> Vec<PathBuf> {
    if let Some(path) = policy
        .env
        .get("PATH")
        .and_then(|value| policy_value("PATH", value))
    {
        return env::split_paths(&path).collect();
    }
    let system = SYSTEM_PATH
        .iter()
        .map(PathBuf::from)
        .filter(|folder| !visible.contains(folder));
    visible.iter().cloned().chain(system).collect()
}

pub fn for_command(
    policy: &Policy,
    search_path: &[PathBuf],
    directory: &Path,
    home: PathBuf,
    of_toolchains: Vec<(&str, OsString)>,
) -> Result<Vec<CString>, Refusal> {
    let user = if policy.process.is_root() {
        "root"
    } else {
        USER
    };
    let own = [
        ("HOME", home.into()),
        ("LOGNAME", user.into()),
        ("PATH", env::join_paths(search_path).unwrap_or_default()),
        ("PWD", directory.into()),
        ("USER", user.into()),
    ];
    variables(policy, own.into_iter().chain(of_toolchains))
}

/// The name and the value of a NAME=VALUE.
pub fn split(assignment: &CStr) -> (&OsStr, &OsStr) {
    let mut parts = (assignment.to_bytes().splitn(2, |byte| *byte == b'=')).map(OsStr::from_bytes);
    (
        parts.next().unwrap_or_default(),
        parts.next().unwrap_or_default(),
    )
}

/// The safe list, then a backend's `own` variables, then the policy's, as NAME=VALUE.
pub fn variables<'a>(
    policy: &Policy,
    own: impl IntoIterator<Item = (&'a str, OsString)>,
) -> Result<Vec<CString>, Refusal> {
    let mut variables = BTreeMap::from([("LANG", "C.UTF-8".into())]);
    variables.extend(
        PASSED
            .iter()
            // An image need not have the host's locales.
            .filter(|name| policy.rootfs.is_none() || !name.starts_with('L'))
            .filter_map(|name| Some((*name, env::var_os(name)?))),
    );
    variables.extend(own.into_iter().map(|(name, value)| (name as &str, value)));
    let secrets = policy.network.secrets.iter();
    variables.extend(secrets.map(|it| (it.name.as_str(), it.stand_in().into())));
    let chosen = policy.env.iter();
    for (name, value) in
        chosen.filter_map(|(name, it)| Some((name.as_str(), policy_value(name, it)?)))
    {
        match variables.get_mut(name).filter(|_| name == JAVA_OPTIONS) {
            // A later option beats an earlier one.
            Some(own) => own.extend([OsStr::new(" "), &value]),
            None => drop(variables.insert(name, value)),
        }
    }
    let assignment = |(name, value): (&str, OsString)| {
        CString::new([name.as_bytes(), b"=", &value.into_vec()].concat())
            .map_err(|_| Refusal::request(format!("the value of {name} holds a NUL byte")))
    };
    variables.into_iter().map(assignment).collect()
}

/// No name is a pattern, though one may look like it.
pub fn warnings(policy: &Policy) -> Vec<String> {
    let passed = policy
        .env
        .iter()
        .filter(|(name, value)| value.is_none() && name.contains('*'));
    (passed.map(|(name, _)| format!("{name} passes no variable: name each one in full"))).collect()
}
