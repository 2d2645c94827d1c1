//! Landlock: a second layer inside a mount namespace, and the first where there is none.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use fumehood_policy::{Control, ControlReport, State};
use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
};
use rustix::fs::{CWD, OFlags};

use fumehood_plan::names::DEVICES;
use fumehood_plan::paths::is_within;
use fumehood_plan::refusal::{Refusal, Step, confirm};
use fumehood_plan::view::{Bind, Origin, View};
use fumehood_plan::{Plan, Purpose};
use fumehood_sys::files::open_without_links;
use fumehood_sys::{files, seccomp};

const FILES: Control = Control::Filesystem;
const MAKING: &str = "make Landlock's rules";
/// ABI 1 refuses every rename between folders.
const OLDEST_ABI: i32 = 2;
const NEWEST_ABI: i32 = 9;

type Rights = BitFlags<AccessFs>;

/// A folder of the host's that no rule covers, which shows whether Landlock holds.
pub struct Uncovered(OwnedFd, &'static str);

impl Uncovered {
    pub fn root(folder: OwnedFd) -> Self {
        Self(folder, "root")
    }

    pub fn proc(folder: OwnedFd) -> Self {
        Self(folder, "/proc")
    }

    fn own_root() -> Result<Self, Refusal> {
        open(Path::new("/")).map(Self::root)
    }
}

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

    fn enforce(
        self,
        ruleset: RulesetCreated,
        Uncovered(probe, name): Uncovered,
    ) -> Result<String, Refusal> {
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
            format_args!("Landlock let the host's {name} be opened"),
        )?;
        Ok(format!(
            "Landlock ABI {} refused to open the host's {name} by descriptor",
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
        .step(FILES, MAKING)
}

fn open(path: &Path) -> Result<OwnedFd, Refusal> {
    files::open(CWD, path, OFlags::PATH).step(FILES, format_args!("open {}", path.display()))
}

/// Should a mount or a descriptor be wrong, this still says no. Returns its rules too, unless the kernel
/// has no Landlock.
pub fn restrict(
    view: &View,
    probe: Uncovered,
) -> Result<(ControlReport, Option<OwnedFd>), Refusal> {
    let Some(kernel) = Kernel::ask() else {
        let evidence = "no Landlock of ABI 2 or later is offered";
        return Ok((ControlReport::new(State::Enforced, "", evidence), None));
    };
    let (write, write_files) = (kernel.write(), kernel.for_files(kernel.write()));
    let own = [
        ("/", kernel.read()),
        (if view.has_an_image() { "/" } else { "/tmp" }, write),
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
    let (rules, evidence) = (keep(&ruleset)?, kernel.enforce(ruleset, probe)?);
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
    kernel.enforce(with_rules(kernel.ruleset(), rules)?, Uncovered::own_root()?)?;
    Ok(true)
}

fn keep(ruleset: &RulesetCreated) -> Result<OwnedFd, Refusal> {
    let kept = ruleset.try_clone().ok().and_then(Option::<OwnedFd>::from);
    kept.ok_or_else(|| Refusal::of(FILES, "could not keep Landlock's rules for the command"))
}

/// The guard has the outer layer, which allows what is granted. The command has the inner one too,
/// which allows only reading: the guard makes every change and every connection for it.
pub struct Layers {
    kernel: Kernel,
    /// Whether a command's own layer keeps its signals from init. Otherwise the guard must.
    pub scopes_signals: bool,
    outer: RulesetCreated,
    inner: RulesetCreated,
}

impl Layers {
    /// Allows the host's files that the plan shows. Call it with the caller's uid, which can pass through
    /// the caller's home.
    pub fn of(plan: &Plan) -> Result<Self, Refusal> {
        let kernel = Kernel::ask().ok_or_else(|| {
            Refusal::of(FILES, "no Landlock of ABI 2 or later is offered")
                .fix("use Linux 5.19 or later, with landlock in the kernel's lsm= list")
        })?;
        let (view, mut layers) = (
            &plan.view,
            Self::empty(kernel, plan.purpose).step(FILES, MAKING)?,
        );
        layers.allow(
            open(Path::new("/proc"))?,
            AccessFs::ReadFile | AccessFs::ReadDir,
        )?;
        for device in DEVICES.iter().flat_map(|device| open(Path::new(device))) {
            layers.allow(device, kernel.for_files(kernel.write()))?;
        }
        for (path, bind) in (view.binds.iter())
            .filter(|(_, bind)| !bind.is_device() || bind.origin == Origin::Write)
        {
            let file = open_without_links(CWD, path)
                .step(FILES, format_args!("open {}", path.display()))?;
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
            layers.allow_all_but(&view.blanks, path, file, kernel.rights_to(bind))?;
        }
        for folder in view
            .listed
            .iter()
            .flat_map(|it| open_without_links(CWD, it))
        {
            layers.allow(folder, AccessFs::ReadDir.into())?;
        }
        Ok(layers)
    }

    fn empty(kernel: Kernel, purpose: Purpose) -> Result<Self, RulesetError> {
        let scopes = Scope::from_all(kernel.abi);
        // Commands have a layer each, which would keep them from signalling each other.
        let scopes_signals = purpose != Purpose::Lasting && scopes.contains(Scope::Signal);
        let scoped = |scopes: BitFlags<Scope>| match kernel.ruleset() {
            Ok(ruleset) if !scopes.is_empty() => ruleset.scope(scopes),
            ruleset => ruleset,
        };
        let mut inner = scoped(if scopes_signals {
            scopes
        } else {
            scopes & !Scope::Signal
        })?;
        let tcp = AccessNet::from_all(kernel.abi) & (AccessNet::BindTcp | AccessNet::ConnectTcp);
        if !tcp.is_empty() {
            inner = inner.handle_access(tcp)?;
        }
        Ok(Self {
            kernel,
            scopes_signals,
            outer: scoped(scopes)?.create()?,
            inner: inner.create()?,
        })
    }

    fn allow(&mut self, file: impl AsFd, rights: Rights) -> Result<(), Refusal> {
        add_rule(&mut self.outer, &file, rights)?;
        add_rule(
            &mut self.inner,
            &file,
            rights & (self.kernel.read() | AccessFs::IoctlDev),
        )
    }

    /// A rule cannot have an exception, so on the way to a blank each other entry gets its own.
    fn allow_all_but(
        &mut self,
        blanks: &[PathBuf],
        path: &Path,
        file: OwnedFd,
        rights: Rights,
    ) -> Result<(), Refusal> {
        if !blanks.iter().any(|blank| is_within(blank, path)) {
            return self.allow(file, rights);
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
                self.allow_all_but(blanks, &entry.path(), inner, rights)?;
            }
        }
        self.allow(file, AccessFs::ReadDir.into())
    }

    /// Adds what is the sandbox's own. With `opens_memory`, the guard may write in /proc.
    pub fn with_own(
        mut self,
        scratch: OwnedFd,
        terminal: Option<BorrowedFd<'_>>,
        opens_memory: bool,
    ) -> Result<Self, Refusal> {
        let use_files = self.kernel.for_files(self.kernel.write());
        self.allow(scratch, self.kernel.write())?;
        terminal.map_or(Ok(()), |it| self.allow(it, use_files))?;
        // The guard opens a terminal only for the holder of its other side.
        let for_the_guard = ["/dev/pts", "/dev/ptmx"]
            .into_iter()
            .chain(opens_memory.then_some("/proc"));
        for file in for_the_guard.flat_map(|path| open(Path::new(path))) {
            add_rule(&mut self.outer, file, use_files)?;
        }
        Ok(self)
    }

    /// Lets a program be run under the outer layer.
    pub fn with_program(mut self, program: BorrowedFd<'_>) -> Result<Self, Refusal> {
        add_rule(
            &mut self.outer,
            program,
            self.kernel.for_files(self.kernel.read()),
        )
        .map(|()| self)
    }

    pub fn restrict_to_the_grants(&self) -> Result<String, Refusal> {
        (self.kernel).enforce(
            self.outer.try_clone().step(FILES, MAKING)?,
            Uncovered::own_root()?,
        )
    }

    /// The outer layer and the inner one, for other processes to add.
    pub fn export(&self) -> Result<[OwnedFd; 2], Refusal> {
        Ok([keep(&self.outer)?, keep(&self.inner)?])
    }

    /// Returns the layer, to be added once more, and the evidence.
    pub fn restrict_to_reading(self, scratch: &Path) -> Result<(OwnedFd, String), Refusal> {
        let layer = keep(&self.inner)?;
        self.kernel.enforce(self.inner, Uncovered::own_root()?)?;
        let written = files::open(CWD, scratch.join("probe"), OFlags::WRONLY | OFlags::CREATE);
        confirm(
            FILES,
            is_refused(written),
            "Landlock let a write go round the guard",
        )?;
        Ok((layer, "it refused a write that went round the guard".into()))
    }
}

fn add_rule(ruleset: &mut RulesetCreated, file: impl AsFd, rights: Rights) -> Result<(), Refusal> {
    ruleset
        .add_rule(PathBeneath::new(file, rights))
        .map(drop)
        .step(FILES, MAKING)
}
