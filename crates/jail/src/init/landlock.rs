//! Landlock: a second layer inside a mount namespace, and the first where there is none.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use fumehood_policy::{Control, ControlReport, State};
use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
};
use rustix::fs::{CWD, OFlags};

use fumehood_plan::names::DEVICES;
use fumehood_plan::refusal::{Refusal, Step, confirm};
use fumehood_plan::view::{Bind, Origin, View};
use fumehood_plan::{Plan, Purpose};
use fumehood_sys::files::open_without_links;
use fumehood_sys::{files, seccomp};

const FILES: Control = Control::Filesystem;
/// ABI 1 refuses every rename between folders.
const OLDEST_ABI: i32 = 2;
const NEWEST_ABI: i32 = 9;

type Rights = BitFlags<AccessFs>;

#[derive(Clone, Copy)]
struct Kernel {
    version: i32,
    abi: ABI,
}

impl Kernel {
    fn ask() -> Option<Self> {
        let version = seccomp::landlock_abi().min(NEWEST_ABI);
        (version >= OLDEST_ABI).then(|| Self {
            version,
            abi: ABI::from(version),
        })
    }

    fn read(self) -> Rights {
        AccessFs::from_read(self.abi)
    }

    /// Sockets that the sandbox makes need no right. A host's needs a grant of its very path.
    fn write(self) -> Rights {
        AccessFs::from_all(self.abi)
            & !(AccessFs::ResolveUnix | AccessFs::MakeBlock | AccessFs::MakeChar)
    }

    fn for_files(self, rights: Rights) -> Rights {
        rights & AccessFs::from_file(self.abi)
    }

    fn rights_to(self, bind: &Bind) -> Rights {
        match bind.origin {
            _ if bind.kind().is_socket() => AccessFs::from_file(self.abi),
            Origin::Write | Origin::Copy if bind.is_dir() => self.write(),
            Origin::Write => self.for_files(self.write()),
            _ if bind.is_dir() => self.read(),
            _ => self.for_files(self.read()),
        }
    }

    fn ruleset(self) -> Result<Ruleset, RulesetError> {
        Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(self.abi))
    }

    /// `probe` is a folder that no rule covers.
    fn enforce(self, ruleset: RulesetCreated, probe: impl AsFd) -> Result<String, Refusal> {
        let status = ruleset
            .restrict_self()
            .step(FILES, "apply Landlock")?
            .ruleset;
        confirm(
            FILES,
            status == RulesetStatus::FullyEnforced,
            "Landlock took only some of its rules",
        )?;
        confirm(
            FILES,
            is_refused(files::open(probe, ".", OFlags::RDONLY)),
            "Landlock let the host's root be opened",
        )?;
        Ok(format!(
            "Landlock ABI {} refused to open the host's root by descriptor",
            self.version
        ))
    }
}

fn is_refused(opened: std::io::Result<OwnedFd>) -> bool {
    opened.is_err_and(|error| error.raw_os_error() == Some(libc::EACCES))
}

fn with_rules<'a>(
    ruleset: Result<Ruleset, RulesetError>,
    mut rules: impl Iterator<Item = (BorrowedFd<'a>, Rights)>,
) -> Result<RulesetCreated, Refusal> {
    let add =
        |ruleset: RulesetCreated, (file, rights)| ruleset.add_rule(PathBeneath::new(file, rights));
    ruleset
        .and_then(Ruleset::create)
        .and_then(|ruleset| rules.try_fold(ruleset, add))
        .step(FILES, "make Landlock's rules")
}

fn open(path: &Path) -> Result<OwnedFd, Refusal> {
    files::open(CWD, path, OFlags::PATH).step(FILES, format_args!("open {}", path.display()))
}

/// Should a mount or a descriptor be wrong, this still says no. Returns its rules too, unless the kernel
/// has no Landlock.
pub fn restrict(
    view: &View,
    host_root: OwnedFd,
) -> Result<(ControlReport, Option<OwnedFd>), Refusal> {
    let Some(kernel) = Kernel::ask() else {
        let evidence = "no Landlock of ABI 2 or later is offered";
        return Ok((ControlReport::new(State::Enforced, "", evidence), None));
    };
    let (write, write_files) = (kernel.write(), kernel.for_files(kernel.write()));
    let own = [
        ("/", kernel.read()),
        ("/tmp", write),
        ("/dev/shm", write),
        ("/dev", write_files),
        ("/proc", write_files),
    ];
    let own = own
        .map(|(path, rights)| (Path::new(path), rights))
        .into_iter()
        .chain([(view.scratch.as_path(), write)]);
    let granted = view
        .grants()
        .map(|(path, bind)| (path.as_path(), kernel.rights_to(bind)));
    let rules: Vec<_> = own
        .chain(granted)
        .map(|(path, rights)| Ok((open(path)?, rights)))
        .collect::<Result<_, Refusal>>()?;
    let ruleset = with_rules(
        kernel.ruleset(),
        rules.iter().map(|(file, rights)| (file.as_fd(), *rights)),
    )?;
    let (rules, evidence) = (keep(&ruleset)?, kernel.enforce(ruleset, host_root)?);
    Ok((
        ControlReport::new(State::Enforced, "Landlock", evidence),
        Some(rules),
    ))
}

/// Leaves this thread only reading beneath those of `folders` that exist. Returns whether it could.
pub fn allow_only_reading(folders: &[&Path]) -> Result<bool, Refusal> {
    let Some(kernel) = Kernel::ask() else {
        return Ok(false);
    };
    let folders = Vec::from_iter(folders.iter().filter_map(|folder| open(folder).ok()));
    let rules = folders
        .iter()
        .map(|folder| (folder.as_fd(), AccessFs::ReadFile.into()));
    kernel.enforce(with_rules(kernel.ruleset(), rules)?, open(Path::new("/"))?)?;
    Ok(true)
}

fn keep(ruleset: &RulesetCreated) -> Result<OwnedFd, Refusal> {
    let kept = ruleset.try_clone().ok().and_then(Option::<OwnedFd>::from);
    kept.ok_or_else(|| Refusal::of(FILES, "could not keep Landlock's rules for the command"))
}

/// The host's files that a sandbox without mounts may open.
pub struct Sources {
    kernel: Kernel,
    rules: Vec<(OwnedFd, Rights)>,
}

/// Call it with the caller's uid, which can pass through the caller's home.
pub fn open_sources(view: &View) -> Result<Sources, Refusal> {
    let kernel = Kernel::ask().ok_or_else(|| {
        Refusal::of(FILES, "no Landlock of ABI 2 or later is offered")
            .fix("use Linux 5.19 or later, with landlock in the kernel's lsm= list")
    })?;
    let mut sources = Sources {
        kernel,
        rules: vec![(
            open(Path::new("/proc"))?,
            AccessFs::ReadFile | AccessFs::ReadDir,
        )],
    };
    for device in DEVICES
        .iter()
        .filter_map(|device| open(Path::new(device)).ok())
    {
        sources
            .rules
            .push((device, kernel.for_files(kernel.write())));
    }
    for (path, bind) in view
        .binds
        .iter()
        .filter(|(_, bind)| !bind.is_device() || bind.origin == Origin::Write)
    {
        let file =
            open_without_links(CWD, path).step(FILES, format_args!("open {}", path.display()))?;
        let is_same =
            rustix::fs::fstat(&file).is_ok_and(|seen| (seen.st_dev, seen.st_ino) == bind.inode);
        confirm(
            FILES,
            is_same,
            format_args!(
                "{} changed while the sandbox was being built",
                path.display()
            ),
        )?;
        sources.add_all_but(&view.blanks, path, file, kernel.rights_to(bind));
    }
    Ok(sources)
}

impl Sources {
    /// A rule cannot have an exception, so on the way to a blank each other entry gets its own.
    fn add_all_but(
        &mut self,
        blanks: &[std::path::PathBuf],
        path: &Path,
        file: OwnedFd,
        rights: Rights,
    ) {
        if !blanks
            .iter()
            .any(|blank| fumehood_plan::paths::is_within(blank, path))
        {
            return self.rules.push((file, rights));
        }
        for entry in std::fs::read_dir(path).into_iter().flatten().flatten() {
            let rights = match entry.file_type() {
                Ok(kind) if kind.is_dir() => rights,
                Ok(kind) if kind.is_file() && !blanks.contains(&entry.path()) => {
                    self.kernel.for_files(rights)
                }
                _ => continue,
            };
            if let Ok(inner) = open_without_links(&file, Path::new(&entry.file_name())) {
                self.add_all_but(blanks, &entry.path(), inner, rights);
            }
        }
        self.rules.push((file, AccessFs::ReadDir.into()));
    }
}

/// The guard has the outer layer, which allows what is granted. The command has the inner one too,
/// which allows only reading: the guard makes every change and every connection for it.
pub struct Layers {
    kernel: Kernel,
    /// Commands have a layer each, which would keep them from signalling each other.
    is_lasting: bool,
    scratch: std::path::PathBuf,
    rules: Vec<(OwnedFd, Rights)>,
}

impl Layers {
    pub fn new(
        plan: &Plan,
        sources: Sources,
        scratch: OwnedFd,
        terminal: Option<BorrowedFd<'_>>,
    ) -> Result<Self, Refusal> {
        let Sources { kernel, mut rules } = sources;
        rules.push((scratch, kernel.write()));
        if let Some(terminal) = terminal {
            rules.push((
                terminal
                    .try_clone_to_owned()
                    .step(FILES, "keep the terminal")?,
                kernel.for_files(kernel.write()),
            ));
        }
        Ok(Self {
            kernel,
            is_lasting: plan.purpose == Purpose::Lasting,
            scratch: plan.view.scratch.clone(),
            rules,
        })
    }

    /// Whether a command's own layer keeps its signals from init. Otherwise the guard must.
    pub fn scopes_signals(&self) -> bool {
        !self.is_lasting && Scope::from_all(self.kernel.abi).contains(Scope::Signal)
    }

    fn ruleset(&self, is_inner: bool) -> Result<Ruleset, RulesetError> {
        let (ruleset, mut scopes) = (self.kernel.ruleset()?, Scope::from_all(self.kernel.abi));
        scopes.set(
            Scope::Signal,
            scopes.contains(Scope::Signal) && (!is_inner || self.scopes_signals()),
        );
        if scopes.is_empty() {
            Ok(ruleset)
        } else {
            ruleset.scope(scopes)
        }
    }

    /// `program` may be run under it too.
    fn outer(
        &self,
        opens_memory: bool,
        program: Option<BorrowedFd<'_>>,
    ) -> Result<RulesetCreated, Refusal> {
        // The guard opens a terminal only for the holder of its other side.
        let for_the_guard = ["/dev/pts", "/dev/ptmx"]
            .into_iter()
            .chain(opens_memory.then_some("/proc"));
        let for_the_guard =
            Vec::from_iter(for_the_guard.filter_map(|path| open(Path::new(path)).ok()));
        let use_files = self.kernel.for_files(self.kernel.write());
        let rules = (self
            .rules
            .iter()
            .map(|(file, rights)| (file.as_fd(), *rights)))
        .chain(for_the_guard.iter().map(|file| (file.as_fd(), use_files)))
        .chain(program.map(|file| (file, self.kernel.for_files(self.kernel.read()))));
        with_rules(self.ruleset(false), rules)
    }

    pub fn restrict_to_the_grants(
        &self,
        opens_memory: bool,
        program: Option<BorrowedFd<'_>>,
    ) -> Result<String, Refusal> {
        (self.kernel).enforce(self.outer(opens_memory, program)?, open(Path::new("/"))?)
    }

    /// The outer layer and the inner one, for other processes to add.
    pub fn export(
        &self,
        opens_memory: bool,
        init: BorrowedFd<'_>,
    ) -> Result<[OwnedFd; 2], Refusal> {
        Ok([
            keep(&self.outer(opens_memory, Some(init))?)?,
            keep(&self.inner()?)?,
        ])
    }

    fn inner(&self) -> Result<RulesetCreated, Refusal> {
        let tcp =
            AccessNet::from_all(self.kernel.abi) & (AccessNet::BindTcp | AccessNet::ConnectTcp);
        let ruleset = self.ruleset(true).and_then(|ruleset| {
            if tcp.is_empty() {
                Ok(ruleset)
            } else {
                ruleset.handle_access(tcp)
            }
        });
        let kept = self.kernel.read() | AccessFs::IoctlDev;
        let rules = self.rules.iter();
        with_rules(
            ruleset,
            rules.map(|(file, rights)| (file.as_fd(), *rights & kept)),
        )
    }

    /// Returns the layer, to be added once more, and the evidence.
    pub fn restrict_to_reading(self) -> Result<(OwnedFd, String), Refusal> {
        let ruleset = self.inner()?;
        let layer = keep(&ruleset)?;
        self.kernel.enforce(ruleset, open(Path::new("/"))?)?;
        let written = files::open(
            CWD,
            self.scratch.join("probe"),
            OFlags::WRONLY | OFlags::CREATE,
        );
        confirm(
            FILES,
            is_refused(written),
            "Landlock let a write go round the guard",
        )?;
        Ok((layer, "it refused a write that went round the guard".into()))
    }
}
