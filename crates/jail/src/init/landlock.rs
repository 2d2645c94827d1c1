//! Landlock's rights and rulesets, and its use as a second wall inside a mount namespace.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use fumehood_policy::{Control, ControlReport, State};
use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetError,
};
use rustix::fs::{CWD, OFlags};

use fumehood_plan::refusal::{Refusal, Step, confirm};
use fumehood_plan::view::{Bind, Origin, View};
use fumehood_sys::{files, seccomp};

const FILES: Control = Control::Filesystem;
const MAKING: &str = "make Landlock's rules";
/// ABI 1 refuses every rename between folders.
const OLDEST_ABI: i32 = 2;
const NEWEST_ABI: i32 = 9;

pub(super) type Rights = BitFlags<AccessFs>;

/// A folder of the host's that no rule covers, which shows whether Landlock holds.
pub struct Uncovered(OwnedFd, &'static str);

impl Uncovered {
    pub fn root(folder: OwnedFd) -> Self {
        Self(folder, "root")
    }

    pub fn proc(folder: OwnedFd) -> Self {
        Self(folder, "/proc")
    }

    pub(super) fn own_root() -> Result<Self, Refusal> {
        open(Path::new("/")).map(Self::root)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Kernel {
    version: i32,
    pub(super) abi: ABI,
}

impl Kernel {
    pub(super) fn ask() -> Option<Self> {
        let version = seccomp::landlock_abi().min(NEWEST_ABI);
        (version >= OLDEST_ABI).then(|| Self {
            version,
            abi: ABI::from(version),
        })
    }

    pub(super) fn read(self) -> Rights {
        AccessFs::from_read(self.abi)
    }

    /// Sockets that the sandbox makes need no right. A host's needs a grant of its very path.
    pub(super) fn write(self) -> Rights {
        AccessFs::from_all(self.abi)
            & !(AccessFs::ResolveUnix | AccessFs::MakeBlock | AccessFs::MakeChar)
    }

    pub(super) fn for_files(self, rights: Rights) -> Rights {
        rights & AccessFs::from_file(self.abi)
    }

    pub(super) fn rights_to(self, bind: &Bind) -> Rights {
        match bind.origin {
            _ if bind.kind().is_socket() => AccessFs::from_file(self.abi),
            Origin::Write | Origin::Copy if bind.is_dir() => self.write(),
            Origin::Write => self.for_files(self.write()),
            _ if bind.is_dir() => self.read(),
            _ => self.for_files(self.read()),
        }
    }

    pub(super) fn ruleset(self) -> Result<Ruleset, RulesetError> {
        Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(self.abi))
    }

    pub(super) fn enforce(
        self,
        ruleset: &OwnedFd,
        Uncovered(probe, name): Uncovered,
    ) -> Result<String, Refusal> {
        rustix::thread::set_no_new_privs(true).step(FILES, "set no_new_privs")?;
        seccomp::add_landlock_layer(ruleset.as_fd()).step(FILES, "apply Landlock")?;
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

pub(super) fn is_refused(opened: std::io::Result<OwnedFd>) -> bool {
    opened.is_err_and(|error| error.raw_os_error() == Some(libc::EACCES))
}

/// It fails unless the kernel handles every right that was asked for.
pub(super) fn create(ruleset: Result<Ruleset, RulesetError>) -> Result<OwnedFd, Refusal> {
    let created = ruleset.and_then(Ruleset::create).step(FILES, MAKING)?;
    Option::from(created).ok_or_else(|| Refusal::of(FILES, "Landlock made no ruleset"))
}

pub(super) fn add_rule(ruleset: &OwnedFd, file: impl AsFd, rights: Rights) -> Result<(), Refusal> {
    seccomp::add_landlock_rule(ruleset.as_fd(), file.as_fd(), rights.bits()).step(FILES, MAKING)
}

pub(super) fn open(path: &Path) -> Result<OwnedFd, Refusal> {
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
    let rules = create(kernel.ruleset())?;
    for (path, rights) in own.chain(granted) {
        add_rule(&rules, open(path)?, rights)?;
    }
    let evidence = kernel.enforce(&rules, probe)?;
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
    let rules = create(kernel.ruleset())?;
    for folder in folders.iter().flat_map(|folder| open(folder)) {
        add_rule(&rules, folder, AccessFs::ReadFile.into())?;
    }
    kernel.enforce(&rules, Uncovered::own_root()?)?;
    Ok(true)
}
