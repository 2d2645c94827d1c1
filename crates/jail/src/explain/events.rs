//! Puts what the guard saw into words, each with the narrowest change that would allow it.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use fumehood_policy::{Denial, Pattern, Remedy, path_word, pathspec_word, shell_word};
use rustix::fs::Access;
use syscalls::Sysno;

use super::credentials::{holds_credential, is_credential};
use super::symptoms;
use fumehood_guard::{Event, IRREPLACEABLE, NEEDS_NAMESPACES, Operation};
use fumehood_plan::rules::{Effect, Source};
use fumehood_plan::{Plan, Purpose};

const NPMRC_IS_HIDDEN: &str = "the settings in .npmrc were not used, since that file is hidden; if it holds no credential, add --hide '!./.npmrc' --protect ./.npmrc";
const MAX_ABOUT_GIT: usize = 20;
const KEEPS_REPOSITORY: &str = "only the run that made a repository can remove it, and its other files may be gone: remove the rest outside";

/// Where interpreters, libraries and shells look for optional settings as they start.
const PROBED: &[&str] = &[
    "/proc",
    "/sys",
    "/dev",
    "/run/systemd",
    "/run/nscd",
    "/run/utmp",
    "/var/run",
    "/var/lib/sss",
    "/var/cache",
    "/etc/ld.so",
    "/etc/locale",
    "/etc/default/locale",
    "/etc/timezone",
    "/etc/gai.conf",
    "/etc/host.conf",
    "/etc/hosts",
    "/etc/nsswitch.conf",
    "/etc/resolv.conf",
    "/etc/machine-id",
    "/etc/selinux",
    "/etc/python",
    "/etc/pip.conf",
    "/etc/xdg",
    "/etc/perl",
    "/etc/git",
    "/etc/inputrc",
    "/etc/bash",
    "/etc/profile",
    "/etc/shells",
    "/etc/mime.types",
    "/etc/debian_version",
    "/etc/lsb-release",
    "/etc/mtab",
    "/etc/gcrypt",
    "/etc/gnutls",
    "/etc/gss",
    "/etc/magic",
];

/// Where programs try to keep a cache before they turn to the user's home.
const TRIED_FIRST: &[&str] = &["/var/cache", "/var/lib", "/usr/lib", "/usr/share"];

/// Libraries try these and carry on without them.
const TRIED: &[Sysno] = &[
    Sysno::clone3,
    Sysno::openat2,
    Sysno::io_uring_setup,
    Sysno::mbind,
    Sysno::set_mempolicy,
];

pub struct Explainer {
    plan: Rc<Plan>,
    /// A client of the service reads the denials, so none may depend on what else the host has.
    pub is_served: bool,
    has_used_git: bool,
    about_git: BTreeSet<String>,
}

impl Explainer {
    pub fn new(plan: Rc<Plan>, is_served: bool) -> Self {
        Self {
            plan,
            is_served,
            has_used_git: false,
            about_git: BTreeSet::new(),
        }
    }

    /// Whether tools do this all the time, and carry on.
    pub fn is_minor(&self, event: &Event) -> bool {
        match event {
            Event::Missing { operation, .. } => *operation == Operation::Look,
            Event::ReadOnly { path } => {
                TRIED_FIRST.iter().any(|it| Path::new(path).starts_with(it))
            }
            // Vim learns from this file whether it can write in a folder.
            Event::Ruled { path, .. } => Path::new(path).ends_with("4913"),
            Event::HostPort(_) => !self.plan.network.learning,
            _ => false,
        }
    }

    /// `words` are the command's.
    pub fn warnings(&self, words: &[OsString]) -> Vec<String> {
        let names = |programs: &[&str]| {
            words.iter().any(|word| {
                (word
                    .to_string_lossy()
                    .split(|it: char| !it.is_alphanumeric()))
                .any(|it| programs.contains(&it))
            })
        };
        // In a private copy no guard sees git at work.
        let may_have_used_git = self.has_used_git
            || (self.plan.storage.as_ref())
                .is_some_and(|it| it.is_under_review && self.plan.purpose == Purpose::Run)
            || names(&["git"]);
        // They take a file that they cannot open for an empty one.
        let rules = &self.plan.rules;
        let of_npm = (rules.hidden.contains_key(&rules.project.join(".npmrc"))
            && names(&["npm", "npx", "pnpm", "yarn"]))
        .then(|| NPMRC_IS_HIDDEN.to_owned());
        let of_git = self
            .plan
            .rules
            .git_warnings
            .iter()
            .filter(|_| may_have_used_git);
        (self
            .plan
            .warnings
            .iter()
            .chain(of_git)
            .chain(&self.about_git)
            .cloned())
        .chain(of_npm)
        .collect()
    }

    fn left_behind(&self, tree: &Path, path: &Path) -> String {
        let git = if tree == self.plan.rules.project {
            "git".into()
        } else {
            format!("git -C {}", path_word(&self.shown(tree)))
        };
        let (shown, path) = (self.shown(&tree.join(path)), path.to_string_lossy());
        let word = pathspec_word(&path);
        format!(
            "git's index has changed for {shown}, which the command cannot write. If git meant to \
             write the file, `git commit -a` would undo that: outside, check `{git} diff {word}`, \
             and only if you want that change, run `{git} restore {word}`"
        )
    }

    fn warn(&mut self, warning: String) -> Option<Denial> {
        // A flood of warnings must not hide that there are others.
        let is_full = self.about_git.len() >= MAX_ABOUT_GIT && !self.about_git.contains(&warning);
        self.about_git.insert(match is_full {
            true => "more has changed in git's index or folder than is listed here: check `git diff HEAD`".into(),
            false => warning,
        });
        None
    }

    /// `None` for what is no denial, or is harmless probing.
    pub fn explain(&mut self, event: Event) -> Option<Denial> {
        match event {
            Event::Ruled {
                operation,
                path,
                label,
                why,
            } => self
                .removed_repository(operation, path.as_ref(), why.as_deref())
                .or_else(|| self.ruled(operation, path.as_ref(), label, why)),
            Event::Staged { tree, path } => self.warn(self.left_behind(tree.as_ref(), path.as_ref())),
            Event::Unwatched { path } => {
                let shown = self.shown(path.as_ref());
                self.warn(format!(
                    "git's index now hides changes to {shown} from `git status`: outside, run \
                     `git update-index --no-assume-unchanged -- {0}; git update-index --no-skip-worktree -- {0}`",
                    shell_word(&shown)
                ))
            }
            Event::Trusted => self.warn(
                "git's index has the command's word for an old file's size and times, so `git status` \
                 could miss a change: outside, run `git ls-files -s | git update-index --index-info; git status`"
                    .into(),
            ),
            Event::Filtered { path } => self.warn(format!(
                "the command has changed {}, which decides what your git shows or checks out: read it",
                self.shown(path.as_ref())
            )),
            Event::ReadOnly { path } => self.read_only(path.as_ref()),
            Event::Missing { operation, path } => self.missing(operation, path.as_ref()),
            Event::Denied(denial) => Some(denial),
            Event::UsedGit => {
                self.has_used_git = true;
                None
            }
            Event::HostPort(port) => self.host_port(port),
            Event::RefusedCall { number } => refused_call(number),
        }
    }

    /// Unless it is to be learnt, or a client would hear of it, it counts only if the host has a server there.
    fn host_port(&self, port: u16) -> Option<Denial> {
        let network = &self.plan.network;
        let is_listed = network.host_port_for(port).is_some()
            || network.host_ports.iter().any(|it| it.get() == port);
        (!is_listed && (network.learning || self.is_served || fumehood_guard::has_listener(port)))
            .then(|| Denial::of_host_port(port))
    }

    fn shown(&self, path: &Path) -> String {
        let relative = path.strip_prefix(&self.plan.rules.project).ok();
        relative
            .filter(|relative| !relative.as_os_str().is_empty())
            .unwrap_or(path)
            .to_string_lossy()
            .into()
    }

    /// `rm -r` of a clone is refused for each of these files, which is one denial to the user.
    fn removed_repository(
        &self,
        operation: Operation,
        path: &Path,
        why: Option<&str>,
    ) -> Option<Denial> {
        let rules = &self.plan.rules;
        let folder = path.ancestors().take(3).find(|it| it.ends_with(".git"))?;
        let is_sample = path.extension().is_some_and(|it| it == "sample");
        let is_kept = is_sample || why == Some(IRREPLACEABLE);
        let is_nested = folder.parent() != Some(&rules.project) && folder != path;
        (operation == Operation::Remove && is_kept && is_nested).then_some(())?;
        let label = rules.git.as_ref()?.labels.folder;
        self.ruled(operation, folder, label, Some(KEEPS_REPOSITORY.into()))
    }

    fn ruled(
        &self,
        operation: Operation,
        path: &Path,
        label: usize,
        why: Option<String>,
    ) -> Option<Denial> {
        let rules = &self.plan.rules;
        let label = rules.labels.get(label)?;
        let (verb, remedy): (_, fn(String) -> Remedy) = match label.effect {
            Effect::Hide => ("hide", Remedy::Hide),
            Effect::Protect => ("protect", Remedy::Protect),
        };
        let verb = if label.opens { "mask" } else { verb };
        let from = match label.source {
            Source::Agent => ", from the agent policy",
            Source::Secrets => ", from @secrets",
            _ => "",
        };
        // The next run would make up another name.
        let is_ruled = |folder: &&Path| rules.protected.label_at(folder).is_some();
        let folder = path
            .parent()
            .filter(is_ruled)
            .filter(|_| is_temporary(path));
        let own = Pattern::text_for(folder.unwrap_or(path), &rules.project);
        let lift = format!("!{own}");
        // A mask would put a lifted one back.
        let flag = if label.opens { "--mask" } else { "--hide" };
        let fix = match (label.source, label.effect) {
            (Source::Own, Effect::Hide) => "none: read it outside the sandbox".into(),
            (Source::Own, Effect::Protect) => "none: change it outside the sandbox".into(),
            (_, Effect::Hide) if operation == Operation::Read && !label.opens => format!(
                "--mask {}, with which it opens and shows nothing; or --hide {}, which exposes what may be a credential",
                shell_word(&own),
                shell_word(&lift)
            ),
            (_, Effect::Hide) => format!(
                "{flag} {}, which exposes what may be a credential",
                shell_word(&lift)
            ),
            (_, Effect::Protect) => format!("--protect {}", shell_word(&lift)),
        };
        let mut denial = Denial::new(
            name_of(operation),
            self.shown(path),
            format!("{verb} {}{from}", label.subject),
            fix,
        );
        let usual = Some(label.why).filter(|why| !why.is_empty());
        denial.why = why.or(Some(
            usual
                .unwrap_or("the policy keeps it from the command")
                .into(),
        ));
        denial.remedy = (label.source != Source::Own && !label.opens).then(|| remedy(lift));
        Some(denial)
    }

    fn read_only(&self, path: &Path) -> Option<Denial> {
        // Python tries to leave one beside every module, and does without.
        let is_cache = path.iter().any(|name| name == "__pycache__");
        let is_probe = path
            .file_name()
            .and_then(OsStr::to_str)
            .is_some_and(is_pnpms_probe);
        if is_cache || is_probe || path.starts_with("/proc") {
            return None;
        }
        if path.starts_with("/dev/pts") {
            let rule = "without namespaces, a process can open only its own terminal by its path";
            return Some(Denial::new(
                "write",
                self.shown(path),
                rule,
                NEEDS_NAMESPACES,
            ));
        }
        let rule = |real: &Path| match self.plan.view.shows(real) {
            true => "it is read-only in the sandbox",
            false => "no grant covers it",
        };
        if self.is_served {
            let fix = "write beneath the working folder or $TMPDIR; or have the server grant it with --write";
            return Some(Denial::new("write", self.shown(path), rule(path), fix));
        }
        let existing = path
            .ancestors()
            .find_map(|above| above.canonicalize().ok())?;
        let rule = rule(&existing);
        Some(self.ungranted(Operation::Write, path, existing, rule))
    }

    /// What is missing inside is a denial only if the host has it.
    fn missing(&self, operation: Operation, path: &Path) -> Option<Denial> {
        if self.is_served {
            return None;
        }
        let real = match operation {
            Operation::Write => path
                .canonicalize()
                .or_else(|_| path.parent().unwrap_or(path).canonicalize()),
            _ => path.canonicalize(),
        };
        let view = &self.plan.view;
        let real = real
            .ok()
            .filter(|real| !view.shows(real) && !view.may_be_the_images(real))
            .filter(|real| !real.starts_with(&view.scratch))?;
        let is_probed = |path: &Path| {
            PROBED.iter().any(|start| {
                path.as_os_str()
                    .as_encoded_bytes()
                    .starts_with(start.as_bytes())
            })
        };
        let is_the_sandboxs_own = ["/tmp", "/var/tmp", "/etc", "/"]
            .iter()
            .any(|own| real == Path::new(own));
        (!is_probed(path) && !is_probed(&real) && !is_the_sandboxs_own)
            .then(|| self.ungranted(operation, path, real, "no grant covers it"))
    }

    fn ungranted(&self, operation: Operation, path: &Path, needed: PathBuf, rule: &str) -> Denial {
        let (flag, remedy): (_, fn(PathBuf) -> Remedy) = if operation == Operation::Write {
            ("--write", Remedy::Write)
        } else {
            ("--read", Remedy::Read)
        };
        let mut denial = Denial::new(
            name_of(operation),
            self.shown(path),
            rule,
            format!("{flag} {}", shell_word(&needed.to_string_lossy())),
        );
        let holds_home = std::env::home_dir().is_some_and(|home| home.starts_with(&needed))
            || needed == Path::new("/etc");
        if needed == Path::new("/") {
            denial.fix = "create its folder on the host, and grant that with --write".into();
            return denial;
        }
        if operation == Operation::Write && rustix::fs::access(&needed, Access::WRITE_OK).is_err() {
            denial.fix = "none: you cannot write there outside the sandbox either".into();
            return denial;
        }
        let is_shared = ["/tmp", "/var/tmp"]
            .iter()
            .any(|it| needed == Path::new(it));
        let danger = if is_shared {
            Some((
                "which shares that folder with the host's programs",
                "the host's programs keep their own files there",
            ))
        } else if is_credential(&needed) {
            Some(("which exposes a credential", "it looks like a credential"))
        } else if holds_home || (needed.is_dir() && holds_credential(&needed)) {
            Some((
                "which exposes the credentials in it",
                "that folder holds credentials",
            ))
        } else if operation == Operation::Write && !self.plan.view.is_granted(&needed) {
            Some((
                "which lets the command leave files outside the project",
                "programs outside the sandbox may run what is left there",
            ))
        } else if operation == Operation::Write && self.plan.policy.preset.starts_with("qinglong") {
            Some((
                "which lets a script take over other tasks, or the panel",
                "the panel and its tasks run or obey what is there",
            ))
        } else if operation == Operation::Write {
            Some((
                "which lets the command change what it could only read",
                "programs outside the sandbox may run what is left there",
            ))
        } else {
            None
        };
        if let Some((warning, why)) = danger {
            denial.fix += &format!(", {warning}");
            denial.why = Some(why.into());
        }
        if is_shared {
            // Java's attach API has /tmp built in. Mockito uses it to load its agent.
            let instead = match path.to_string_lossy().starts_with("/tmp/.java_pid") {
                true => "load the agent at the start, with -javaagent",
                false => "have it use $TMPDIR",
            };
            denial.fix = format!("{instead}; or {}", denial.fix);
        }
        denial.remedy = Some(remedy(needed));
        denial
    }
}

/// pnpm tries to make one in each folder above the project, to find a place for its store.
fn is_pnpms_probe(name: &str) -> bool {
    let parts = name.strip_prefix("_tmp_").and_then(|it| it.split_once('_'));
    parts.is_some_and(|(process, random)| process.parse::<u32>().is_ok() && random.len() == 32)
}

/// Whether a file's name was probably made up for this run.
fn is_temporary(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_random = |run: &str| {
        let kinds = [
            char::is_ascii_digit,
            char::is_ascii_uppercase,
            char::is_ascii_lowercase,
        ];
        let inner = || run.chars().skip(1);
        let [digits, upper, lower] = kinds.map(|kind| inner().filter(kind).count());
        run.len() >= 6 && (digits > 1 || (upper > 0 && lower > 0))
    };
    let is_named_so = name.contains("tmp")
        || (name.starts_with("sed") && name.len() == 9)
        || name.ends_with(".swp");
    path.symlink_metadata().is_err()
        && (is_named_so
            || name
                .split(|it: char| !it.is_ascii_alphanumeric())
                .any(is_random))
}

fn name_of(operation: Operation) -> &'static str {
    match operation {
        Operation::Write => "write",
        Operation::Remove => "remove",
        Operation::Read | Operation::Look => "read",
        Operation::Execute => "execute",
    }
}

fn refused_call(number: u32) -> Option<Denial> {
    let call = Sysno::new(number as usize);
    let name = call.map_or_else(|| format!("number {number}"), |call| call.name().into());
    match call {
        Some(Sysno::ptrace | Sysno::process_vm_readv | Sysno::process_vm_writev) => {
            return Some(symptoms::of_ptrace());
        }
        Some(Sysno::unshare | Sysno::clone) => return Some(symptoms::of_namespaces()),
        _ => {}
    }
    let fix = "none: no policy allows this call, or these arguments to it";
    call.is_none_or(|call| !TRIED.contains(&call))
        .then(|| Denial::new("call", name, "the system call filter", fix))
}
