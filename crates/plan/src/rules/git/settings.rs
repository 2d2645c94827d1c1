//! Gathers git's settings from the files that git would read. No program is run to do it.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use gix_glob::wildmatch::Mode;

use super::config::{self, Entry};
use super::file::{MAX_SETTINGS_BYTES, read_file};
use super::repository::Repository;
use crate::environment::HostEnvironment;
use crate::refusal::Refusal;

/// Git stops at the same depth.
const MAX_INCLUDE_DEPTH: usize = 10;
const MAX_FILES: usize = 1000;

/// Where the system's file is depends on how git was built.
const SYSTEM_FILES: &[&str] = &["/etc/gitconfig", "/usr/local/etc/gitconfig"];

/// Variables that stand in for a setting which names a program.
const VARIABLES: &[(&str, &str)] = &[
    ("EDITOR", "core.editor"),
    ("VISUAL", "core.editor"),
    ("GIT_EDITOR", "core.editor"),
    ("GIT_SEQUENCE_EDITOR", "sequence.editor"),
    ("PAGER", "core.pager"),
    ("GIT_PAGER", "core.pager"),
    ("GIT_SSH", "core.sshcommand"),
    ("GIT_SSH_COMMAND", "core.sshcommand"),
    ("GIT_ASKPASS", "core.askpass"),
    ("SSH_ASKPASS", "core.askpass"),
    ("GIT_EXTERNAL_DIFF", "diff.external"),
    ("GIT_PROXY_COMMAND", "core.gitproxy"),
    ("GIT_TEMPLATE_DIR", "init.templatedir"),
];

#[derive(Debug, Clone)]
pub struct Setting {
    pub entry: Entry,
    /// False under an `includeIf` whose condition does not hold now. It may after a change of branch.
    pub is_active: bool,
    /// Its real path. Empty for a variable.
    pub file: Rc<Path>,
}

#[derive(Debug, Default)]
pub struct Settings {
    pub all: Vec<Setting>,
    /// Every file that git would read, whether or not it exists.
    pub files: Vec<PathBuf>,
}

struct Reader<'a> {
    host: &'a HostEnvironment,
    repository: Option<&'a Repository>,
    found: Settings,
}

impl Settings {
    /// The system's and the user's. `repository` decides which conditions hold.
    pub fn of_user(
        host: &HostEnvironment,
        repository: Option<&Repository>,
    ) -> Result<Self, Refusal> {
        let system = match host.path("GIT_CONFIG_SYSTEM") {
            _ if env::var("GIT_CONFIG_NOSYSTEM").is_ok_and(is_true) => Vec::new(),
            Some(file) => vec![file],
            None => SYSTEM_FILES.iter().map(PathBuf::from).collect(),
        };
        let global = match host.path("GIT_CONFIG_GLOBAL") {
            Some(file) => vec![file],
            None => Vec::from_iter(
                users_file(host, "config")
                    .into_iter()
                    .chain(host.in_home(".gitconfig")),
            ),
        };
        let mut settings = Self::read(host, repository, system.into_iter().chain(global))?;
        let numbered = (0..).map_while(|number| {
            let part = |part| env::var_os(format!("GIT_CONFIG_{part}_{number}"));
            Entry::new(part("KEY")?.to_str()?, part("VALUE")?.as_bytes())
        });
        let named = (VARIABLES.iter())
            .filter_map(|(variable, key)| Entry::new(key, env::var_os(variable)?.as_bytes()));
        settings
            .all
            .extend(numbered.chain(named).map(|entry| Setting {
                entry,
                is_active: true,
                file: Path::new("").into(),
            }));
        Ok(settings)
    }

    pub fn of_repository(host: &HostEnvironment, repository: &Repository) -> Result<Self, Refusal> {
        Self::read(host, Some(repository), repository.settings_files())
    }

    fn read(
        host: &HostEnvironment,
        repository: Option<&Repository>,
        files: impl IntoIterator<Item = PathBuf>,
    ) -> Result<Self, Refusal> {
        let mut reader = Reader {
            host,
            repository,
            found: Self::default(),
        };
        for file in files {
            reader.read(&file, true, 0)?;
        }
        Ok(reader.found)
    }

    pub fn active(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        let active = self.all.iter().filter(|setting| setting.is_active);
        active.map(|setting| &setting.entry)
    }
}

/// A file in the user's folder of git settings.
pub fn users_file(host: &HostEnvironment, name: &str) -> Option<PathBuf> {
    let folder = host.path("XDG_CONFIG_HOME");
    Some(
        folder
            .or_else(|| host.in_home(".config"))?
            .join("git")
            .join(name),
    )
}

/// A value as a path, with `~` for the home folder. It may be relative.
pub fn path_in(value: &[u8], host: &HostEnvironment) -> Option<PathBuf> {
    let value = value.strip_prefix(b":(optional)").unwrap_or(value);
    let path = Path::new(OsStr::from_bytes(value));
    match path.strip_prefix("~") {
        Ok(rest) => Some(host.home.as_ref()?.join(rest)),
        Err(_) => in_anothers_home(path).or((!value.is_empty()).then(|| path.into())),
    }
}

/// For a path that starts with `~NAME`.
fn in_anothers_home(path: &Path) -> Option<PathBuf> {
    let mut parts = path.iter();
    let user = parts.next()?.to_str()?.strip_prefix('~')?;
    let accounts = std::fs::read_to_string("/etc/passwd").ok()?;
    let account = accounts
        .lines()
        .find(|it| it.split(':').next() == Some(user))?;
    Some(Path::new(account.split(':').nth(5)?).join(parts))
}

/// As git reads a Boolean.
fn is_true(text: String) -> bool {
    ["true", "yes", "on"].contains(&text.to_lowercase().as_str())
        || text.parse().is_ok_and(|it: i64| it != 0)
}

impl Reader<'_> {
    fn read(&mut self, file: &Path, is_active: bool, depth: usize) -> Result<(), Refusal> {
        let refuse = |why: &dyn std::fmt::Display| {
            let file = file.display();
            Refusal::request(format!(
                "could not read git's settings in {file}, to protect what they name: {why}"
            ))
            .fix("mend that file")
        };
        if depth > MAX_INCLUDE_DEPTH || self.found.files.len() == MAX_FILES {
            return Err(refuse(&"there are too many includes"));
        }
        self.found.files.push(file.into());
        let bytes = match read_file(file, MAX_SETTINGS_BYTES) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == std::io::ErrorKind::FileTooLarge => {
                return Err(refuse(&error));
            }
            // Git, run by the same user, gets nothing from it either.
            Err(_) => return Ok(()),
        };
        let folder = file.parent().unwrap_or(file);
        let real = Rc::<Path>::from(file.canonicalize().unwrap_or_default());
        for entry in config::parse(&bytes).map_err(|error| refuse(&error))? {
            if !entry.is_among(&["include.path", "includeif.*.path"]) {
                self.found.all.push(Setting {
                    entry,
                    is_active,
                    file: real.clone(),
                });
            } else if let Some(included) = path_in(&entry.value, self.host) {
                let holds =
                    (entry.subsection).is_none_or(|condition| self.holds(&condition, folder));
                self.read(&folder.join(included), is_active && holds, depth + 1)?;
            }
        }
        Ok(())
    }

    /// The condition of an `includeIf` in a file in `folder`.
    fn holds(&self, condition: &str, folder: &Path) -> bool {
        let (Some(repository), Some((kind, pattern))) =
            (self.repository, condition.split_once(':'))
        else {
            return false;
        };
        let matches = |pattern: &str, text: &[u8], mode| {
            let pattern = [pattern, if pattern.ends_with('/') { "**" } else { "" }].concat();
            let mode = mode | Mode::NO_MATCH_SLASH_LITERAL;
            gix_glob::wildmatch(pattern.as_str().into(), text.into(), mode)
        };
        match kind {
            "gitdir" | "gitdir/i" => {
                let home = self.host.home.as_deref().unwrap_or(Path::new("/"));
                let pattern = match pattern.split_once('/') {
                    Some(("~", rest)) => format!("{}/{rest}", home.display()),
                    Some((".", rest)) => format!("{}/{rest}", folder.display()),
                    Some(("", _)) => pattern.into(),
                    _ => format!("**/{pattern}"),
                };
                let mut mode = Mode::empty();
                mode.set(Mode::IGNORE_CASE, kind == "gitdir/i");
                matches(&pattern, repository.folder.as_os_str().as_bytes(), mode)
            }
            "onbranch" => {
                (repository.branch()).is_some_and(|it| matches(pattern, &it, Mode::empty()))
            }
            "hasconfig" => pattern
                .strip_prefix("remote.*.url:")
                .is_some_and(|pattern| {
                    let entries = repository.own_entries();
                    let mut urls = entries.iter().filter(|it| it.is_among(&["remote.*.url"]));
                    urls.any(|url| matches(pattern, &url.value, Mode::empty()))
                }),
            _ => false,
        }
    }
}
