//! Tells a link that an earlier run may have left, to lead fumehood somewhere else, from one that the
//! user made. Every path that a caller names is checked here before it is opened or granted.
//!
//! A link is suspect if it is in a project: the current folder, a write grant, the policy's folder, a
//! git working tree or a folder of packages. So is one that carries the guard's mark. A suspect link is
//! planted if it leads out of that project, to a folder above itself, or to what the default rules keep from a command. Links in
//! the home folder itself, in its dot folders and in the system are the user's.

use std::cell::OnceCell;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fmt, io};

use fumehood_policy::{Matcher, Pattern, Policy, Size, Tier, agent, shell_word};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, Stat, Timespec, Timestamps, UTIME_OMIT};

use crate::paths::{Links, trace};
use crate::refusal::Refusal;

/// The guard gives each link that it makes in a grant this part of a millisecond in its time.
const MARK_NANOSECONDS: i64 = 386_637;
const MILLISECOND: i64 = 1_000_000;
/// A package manager keeps these, though some are also kept in git.
const SYSTEM: &[&str] = &[
    "/dev",
    "/etc",
    "/nix",
    "/proc",
    "/run",
    "/sys",
    "/usr/bin",
    "/usr/lib",
    "/usr/local/bin",
];

fn marked(nanoseconds: i64) -> i64 {
    nanoseconds - nanoseconds % MILLISECOND + MARK_NANOSECONDS
}

fn is_marked(link: &Path) -> bool {
    (link.symlink_metadata()).is_ok_and(|it| marked(it.mtime_nsec()) == it.mtime_nsec())
}

fn is_the_systems(link: &Path) -> bool {
    SYSTEM.iter().any(|folder| link.starts_with(folder))
}

/// The times to give a link, so that a later run knows that a command made it.
pub fn marked_times(link: &Stat) -> Timestamps {
    Timestamps {
        last_access: Timespec {
            tv_sec: 0,
            tv_nsec: UTIME_OMIT,
        },
        last_modification: Timespec {
            tv_sec: link.st_mtime,
            tv_nsec: marked(link.st_mtime_nsec as i64),
        },
    }
}

#[derive(Debug)]
pub struct Planted {
    pub link: PathBuf,
    /// Where the whole path leads.
    pub real: PathBuf,
}

impl fmt::Display for Planted {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (link, real) = (self.link.display(), self.real.display());
        write!(
            formatter,
            "the link {link}, which an earlier run could have made, leads to {real}"
        )
    }
}

impl Planted {
    pub fn refusal(&self, doing: impl fmt::Display) -> Refusal {
        let real = self.real.to_string_lossy();
        Refusal::request(format!("cannot {doing}: {self}")).fix(format!(
            "if that is meant, name {} itself",
            shell_word(&real)
        ))
    }
}

/// Looks at the host only once it meets a link.
#[derive(Default)]
pub struct Projects<'a> {
    policy: Option<&'a Policy>,
    home: OnceCell<PathBuf>,
    named: OnceCell<Vec<PathBuf>>,
}

impl<'a> Projects<'a> {
    pub fn of(policy: &'a Policy) -> Self {
        Self {
            policy: Some(policy),
            ..Self::default()
        }
    }

    /// Returns the real path. What does not exist is taken for a folder.
    pub fn resolve(&self, path: &Path) -> io::Result<Result<PathBuf, Planted>> {
        let (real, links) = trace(&absolute(path)?)?;
        Ok(
            match self.planted_among(links.iter().map(|(link, _)| link.as_path()), &real) {
                Some(planted) => Err(planted),
                None => Ok(real),
            },
        )
    }

    /// The same for what is to be granted or shown. With a link of its own, a command could put any other
    /// part of the project in that one's place.
    pub fn resolve_grant(&self, path: &Path) -> io::Result<Result<PathBuf, Planted>> {
        let (real, links) = trace(&absolute(path)?)?;
        Ok(self.planted_or_marked(&links, &real).map_or(Ok(real), Err))
    }

    pub fn planted_or_marked(&self, links: &Links, real: &Path) -> Option<Planted> {
        let mut links = links.iter().map(|(link, _)| link.as_path());
        self.planted_among(links.clone(), real).or_else(|| {
            let link = links.find(|link| !is_the_systems(link) && is_marked(link))?;
            let (link, real) = (link.into(), real.into());
            Some(Planted { link, real })
        })
    }

    /// `links` are those on the way to `real`.
    pub fn planted_among<'p>(
        &self,
        mut links: impl Iterator<Item = &'p Path>,
        real: &Path,
    ) -> Option<Planted> {
        let link = links.find(|link| {
            let projects = self.around(link);
            let leaves = projects.iter().any(|project| !real.starts_with(project));
            let widens =
                |project: &PathBuf| link.starts_with(real) || evades_a_rule(project, link, real);
            leaves || projects.first().is_some_and(widens)
        })?;
        Some(Planted {
            link: link.into(),
            real: real.into(),
        })
    }

    fn home(&self) -> &Path {
        let home = || env::home_dir().and_then(|home| home.canonicalize().ok());
        self.home.get_or_init(|| home().unwrap_or("/".into()))
    }

    fn named(&self) -> &[PathBuf] {
        self.named.get_or_init(|| {
            let beside_policy = self
                .policy
                .and_then(|policy| policy.file.as_deref()?.parent());
            let likely = [Path::new(".")]
                .into_iter()
                .chain(beside_policy)
                .flat_map(Path::canonicalize);
            let written = (self.policy.into_iter())
                .flat_map(|policy| policy.write.iter().chain(&policy.workspace))
                .flat_map(|path| path.canonicalize());
            // Nobody grants a whole home, and links out of one are common.
            likely
                .filter(|folder| !self.home().starts_with(folder))
                .chain(written)
                .collect()
        })
    }

    /// Whether a file is where a run could have been let write.
    pub fn hold(&self, file: &Path) -> bool {
        let is_in_a_project = || file.parent().is_some_and(|it| self.outermost(it).is_some());
        self.hold_a_program(file) || (!is_the_systems(file) && is_in_a_project())
    }

    /// The same, less the home's dot folders, where version managers are repositories.
    pub fn hold_a_program(&self, file: &Path) -> bool {
        !self.around(file).is_empty()
    }

    /// The projects that hold a link.
    fn around(&self, link: &Path) -> Vec<PathBuf> {
        let Some(parent) = link.parent().filter(|parent| *parent != Path::new("/")) else {
            return Vec::new();
        };
        let mut projects = Vec::from_iter(
            self.named()
                .iter()
                .filter(|it| parent.starts_with(it))
                .cloned(),
        );
        if is_the_systems(link) {
            return projects;
        }
        projects.extend(self.project_of(parent).map(Into::into));
        if is_marked(link) {
            projects.push(parent.into());
        }
        projects
    }

    /// Of the folders that are marked as projects and hold this one, since links between the parts of one are common.
    fn outermost<'p>(&self, folder: &'p Path) -> Option<&'p Path> {
        let is_project = |folder: &&Path| {
            [".git", "pyvenv.cfg", "package.json"]
                .iter()
                .any(|mark| folder.join(mark).symlink_metadata().is_ok())
        };
        let folders = folder
            .ancestors()
            .take_while(|it| !self.home().starts_with(it));
        folders.filter(is_project).last()
    }

    /// The same, unless the folder is in one of the home's dot folders.
    fn project_of<'p>(&self, folder: &'p Path) -> Option<&'p Path> {
        let in_home = (folder.strip_prefix(self.home()).ok()).and_then(|rest| rest.iter().next());
        match in_home {
            Some(name) if name.as_encoded_bytes().starts_with(b".") => None,
            _ => self.outermost(folder),
        }
    }

    /// The project that a real folder of programs belongs to, unless they were installed for any to use.
    pub fn of_programs<'p>(&self, folder: &'p Path) -> Option<&'p Path> {
        let is_a_managers = |it: &Path| it.with_file_name("shims").is_dir();
        let project = self.project_of(folder.parent()?.parent()?)?;
        (!is_the_systems(folder) && !folder.ancestors().any(is_a_managers)).then_some(project)
    }
}

/// Keeps the links on the way to the current folder. After `cd`, only the shell's `PWD` shows them.
pub fn absolute(path: &Path) -> io::Result<PathBuf> {
    let absolute = std::path::absolute(path)?;
    let (Some(typed), Ok(current)) = (env::var_os("PWD").map(PathBuf::from), env::current_dir())
    else {
        return Ok(absolute);
    };
    let is_current = typed != current
        && typed.is_absolute()
        && typed.canonicalize().is_ok_and(|it| it == current);
    Ok(if is_current && path.is_relative() {
        typed.join(path)
    } else {
        absolute
    })
}

/// Whether a link that no default rule covers leads to a path that one does.
fn evades_a_rule(project: &Path, link: &Path, real: &Path) -> bool {
    [agent::HIDDEN, agent::PROTECTED].into_iter().any(|groups| {
        let mut matcher = Matcher::new(false);
        let patterns = groups
            .iter()
            .flat_map(|group| group.patterns)
            .chain(&[".git"]);
        for pattern in patterns.filter_map(|text| text.parse::<Pattern>().ok()) {
            matcher.add(
                Tier::Default,
                project,
                Some(&pattern),
                (!pattern.lifts).then_some(0),
            );
        }
        // Some rules are for all that a folder holds.
        let is_ruled = |it: &Path| {
            matcher
                .label_at(it)
                .or(matcher.label_at(&it.join("any")))
                .is_some()
        };
        is_ruled(real) && !is_ruled(link)
    })
}

/// Opens a path that a caller has named. A link that appears after the check is not followed.
pub fn open(projects: &Projects<'_>, path: &Path, flags: OFlags, mode: Mode) -> io::Result<File> {
    let real = projects.resolve(path)?.map_err(|planted| {
        let real = planted.real.display();
        io::Error::other(format!("{planted}; if that is meant, name {real} itself"))
    })?;
    let flags = flags | OFlags::CLOEXEC;
    // A descriptor's link, such as /dev/stdin, may lead to a pipe or to a file that has no name.
    let is_descriptor = trace(&std::path::absolute(path)?)?
        .1
        .iter()
        .any(|(link, _)| link.starts_with("/proc"));
    Ok(File::from(if is_descriptor {
        rustix::fs::open(path, flags, mode)?
    } else {
        rustix::fs::openat2(CWD, real, flags, mode, ResolveFlags::NO_SYMLINKS)?
    }))
}

/// Reads a UTF-8 file that a caller has named, of at most `most` bytes.
pub fn read_text(path: &Path, most: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    let file = open(&Projects::default(), path, OFlags::RDONLY, Mode::empty())?;
    io::Read::read_to_end(&mut io::Read::take(file, most + 1), &mut bytes)?;
    if bytes.len() as u64 > most {
        return Err(io::Error::other(format!(
            "it is larger than {}",
            Size::Bytes(most)
        )));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8: save it as that"))
}
