//! Puts what the guard saw into words, each with the narrowest change that would allow it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use fumehood_policy::{Denial, Matcher, Pattern, Remedy, Tier, agent, shell_word};
use syscalls::Sysno;

use fumehood_guard::{Event, Operation};
use fumehood_plan::Plan;
use fumehood_plan::rules::{Effect, Source};

const MAX_STAGED: usize = 20;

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

/// Libraries try these and carry on without them.
const TRIED: &[Sysno] = &[
    Sysno::clone3,
    Sysno::openat2,
    Sysno::io_uring_setup,
    Sysno::mbind,
    Sysno::set_mempolicy,
];

/// Beside those that the `agent` policy hides.
const MORE_CREDENTIALS: &[&str] = &[
    ".ssh",
    ".gnupg",
    ".aws",
    ".azure",
    ".kube",
    ".docker",
    "shadow",
    "shadow-",
    "gshadow",
    "environ",
    "*_history",
    "*token*",
    "*secret*",
    "*passw*",
    "*credential*",
    "auth.json",
    ".claude.json",
    "**/.config/gh",
    "**/.config/gcloud",
    "**/ssl/private",
    "**/etc/ssh",
    "*.sock",
];

pub struct Explainer {
    plan: Rc<Plan>,
    credentials: Option<Matcher>,
    staged: BTreeSet<String>,
}

impl Explainer {
    pub fn new(plan: Rc<Plan>) -> Self {
        Self {
            plan,
            credentials: None,
            staged: BTreeSet::new(),
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        (self.plan.warnings.iter().chain(&self.staged).cloned()).collect()
    }

    fn left_behind(&self, tree: &Path, path: &Path) -> String {
        let git = if tree == self.plan.rules.project {
            "git".into()
        } else {
            format!("git -C {}", shell_word(&self.shown(tree)))
        };
        let (shown, path) = (self.shown(&tree.join(path)), path.to_string_lossy());
        let word = shell_word(&path);
        format!(
            "git's index has changed for {shown}, which the command cannot write. If git meant to \
             write the file, `git commit -a` would undo that: outside, check `{git} diff {word}`, \
             and run `{git} restore {word}`"
        )
    }

    /// `None` for what is no denial, or is harmless probing.
    pub fn explain(&mut self, event: Event) -> Option<Denial> {
        match event {
            Event::Ruled {
                operation,
                path,
                label,
                why,
            } => self.ruled(operation, path.as_ref(), label, why),
            Event::Staged { tree, path } => {
                if self.staged.len() < MAX_STAGED {
                    self.staged
                        .insert(self.left_behind(tree.as_ref(), path.as_ref()));
                }
                None
            }
            Event::ReadOnly { path } => self.read_only(path.as_ref()),
            Event::Missing { operation, path } => self.missing(operation, path.as_ref()),
            Event::Denied(denial) => Some(denial),
            Event::HostPort(port) => Some(Denial::of_host_port(port)),
            Event::RefusedCall { number } => refused_call(number),
        }
    }

    fn shown(&self, path: &Path) -> String {
        let relative = path.strip_prefix(&self.plan.rules.project).ok();
        relative
            .filter(|relative| !relative.as_os_str().is_empty())
            .unwrap_or(path)
            .to_string_lossy()
            .into()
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
        let from = if label.source == Source::Agent {
            ", from the agent policy"
        } else {
            ""
        };
        let lift = format!("!{}", Pattern::text_for(path, &rules.project));
        let fix = match (label.source, label.effect) {
            (Source::Own, Effect::Hide) => "none: read it outside the sandbox".into(),
            (Source::Own, Effect::Protect) => "none: change it outside the sandbox".into(),
            (_, Effect::Hide) => format!(
                "--hide {}, which exposes what may be a credential",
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
        denial.remedy = (label.source != Source::Own).then(|| remedy(lift));
        Some(denial)
    }

    fn read_only(&mut self, path: &Path) -> Option<Denial> {
        // Python tries to leave one beside every module, and does without.
        if path.iter().any(|name| name == "__pycache__") || path.starts_with("/proc") {
            return None;
        }
        let existing = path
            .ancestors()
            .find_map(|above| above.canonicalize().ok())?;
        let rule = if self.plan.view.shows(&existing) {
            "it is read-only in the sandbox"
        } else {
            "no grant covers it"
        };
        Some(self.ungranted(Operation::Write, path, existing, rule))
    }

    fn missing(&mut self, operation: Operation, path: &Path) -> Option<Denial> {
        let real = match operation {
            Operation::Write => path
                .canonicalize()
                .or_else(|_| path.parent().unwrap_or(path).canonicalize()),
            _ => path.canonicalize(),
        };
        let real = real.ok().filter(|real| !self.plan.view.shows(real))?;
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

    fn ungranted(
        &mut self,
        operation: Operation,
        path: &Path,
        needed: PathBuf,
        rule: &str,
    ) -> Denial {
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
        let danger = if self.is_credential(&needed) {
            Some(("which exposes a credential", "it looks like a credential"))
        } else if holds_home || (needed.is_dir() && self.holds_credential(&needed)) {
            Some((
                "which exposes the credentials in it",
                "that folder holds credentials",
            ))
        } else if operation == Operation::Write && !self.plan.view.is_granted(&needed) {
            Some((
                "which lets the command leave files outside the project",
                "programs outside the sandbox may run what is left there",
            ))
        } else {
            None
        };
        if let Some((warning, why)) = danger {
            denial.fix += &format!(", {warning}");
            denial.why = Some(why.into());
        }
        if ["/tmp", "/var/tmp"]
            .iter()
            .any(|shared| needed == Path::new(shared))
        {
            denial.fix = format!("have it use $TMPDIR; or {}", denial.fix);
        }
        denial.remedy = Some(remedy(needed));
        denial
    }

    fn holds_credential(&mut self, folder: &Path) -> bool {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        entries
            .take(1000)
            .any(|entry| self.is_credential(&entry.path()))
    }

    fn is_credential(&mut self, path: &Path) -> bool {
        let matcher = self.credentials.get_or_insert_with(|| {
            let mut matcher = Matcher::new(true);
            let hidden = agent::HIDDEN.iter().flat_map(|group| group.patterns);
            for pattern in MORE_CREDENTIALS
                .iter()
                .chain(hidden)
                .filter_map(|text| text.parse::<Pattern>().ok())
            {
                matcher.add(
                    Tier::Default,
                    Path::new("/"),
                    Some(&pattern),
                    (!pattern.lifts).then_some(0),
                );
            }
            matcher
        });
        matcher.label_at(path).is_some()
    }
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
    let fix = "none: no policy allows this call, or these arguments to it";
    call.is_none_or(|call| !TRIED.contains(&call))
        .then(|| Denial::new("call", name, "the system call filter", fix))
}
