//! Landlock as the first wall, where there is no mount namespace.
//!
//! The guard has the outer layer, which allows what is granted. The command has the inner one too,
//! which allows only reading: the guard makes every change and every connection for it.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use fumehood_plan::names::DEVICES;
use fumehood_plan::paths::is_within;
use fumehood_plan::refusal::{Refusal, Step, confirm};
use fumehood_plan::view::Origin;
use fumehood_plan::{Plan, Purpose};
use fumehood_policy::Control;
use fumehood_sys::channel::Fd;
use fumehood_sys::files::{self, open_without_links};
use landlock::{Access, AccessFs, AccessNet, BitFlags, RulesetAttr, Scope};
use rustix::fs::{CWD, OFlags};

use super::landlock::{Kernel, Rights, Uncovered, add_rule, create, is_refused, open};

const FILES: Control = Control::Filesystem;
/// Most rules are for the system's files in these. A path must pass every layer, so only the first
/// needs those rules, and a later one may allow reading all that is in here.
const DETAILED: [&str; 2] = ["/etc", "/usr"];

#[derive(Clone, Copy)]
enum Layer {
    Outer,
    Inner,
}

const BOTH: &[Layer] = &[Layer::Outer, Layer::Inner];

pub struct Layers {
    kernel: Kernel,
    outer: OwnedFd,
    inner: OwnedFd,
}

fn kernel() -> Result<Kernel, Refusal> {
    Kernel::ask().ok_or_else(|| {
        Refusal::of(FILES, "no Landlock of ABI 2 or later is offered")
            .fix("use Linux 5.19 or later, with landlock in the kernel's lsm= list")
    })
}

impl Layers {
    /// Whether a command's own layer keeps its signals from init. Otherwise the guard must.
    pub fn scope_signals(plan: &Plan) -> Result<bool, Refusal> {
        // Commands have a layer each, which would keep them from signalling each other.
        Ok(plan.purpose != Purpose::Lasting
            && Scope::from_all(kernel()?.abi).contains(Scope::Signal))
    }

    /// Allows the host's files that the plan shows. Call it with the caller's uid, which can pass through
    /// the caller's home.
    pub fn of(plan: &Plan) -> Result<Self, Refusal> {
        Self::build(plan, &[Layer::Outer], &[Layer::Inner])
    }

    /// The same for a fork of a template, whose own layer shows the very same files.
    pub fn beneath_a_template(plan: &Plan) -> Result<Self, Refusal> {
        Self::build(plan, &[], BOTH)
    }

    /// The `exact` layers get the rules within [`DETAILED`], and the `coarse` ones all of it.
    fn build(plan: &Plan, exact: &[Layer], coarse: &[Layer]) -> Result<Self, Refusal> {
        let (view, layers) = (&plan.view, Self::empty(plan)?);
        let kernel = layers.kernel;
        // One that is a link holds no real path.
        for folder in DETAILED.iter().flat_map(|it| open_without_links(CWD, *it)) {
            layers.allow_in(coarse, folder, kernel.read())?;
        }
        let for_system = |path: &Path| match DETAILED.iter().any(|it| is_within(path, it.as_ref()))
        {
            true => exact,
            false => BOTH,
        };
        layers.allow(
            open(Path::new("/proc"))?,
            AccessFs::ReadFile | AccessFs::ReadDir,
        )?;
        for device in DEVICES.iter().flat_map(|device| open(Path::new(device))) {
            layers.allow(device, kernel.for_files(kernel.write()))?;
        }
        for (path, bind) in &view.binds {
            let rulesets = match bind.origin {
                Origin::System => for_system(path),
                _ => BOTH,
            };
            let is_device = bind.is_device() || bind.kind().is_block_device();
            if rulesets.is_empty() || (is_device && bind.origin != Origin::Write) {
                continue;
            }
            let file = open_without_links(CWD, path)
                .step(FILES, format_args!("open {}", path.display()))?;
            let is_same =
                rustix::fs::fstat(&file).is_ok_and(|seen| (seen.st_dev, seen.st_ino) == bind.inode);
            is_same
                .then_some(())
                .ok_or_else(|| Refusal::changed(path))?;
            layers.allow_all_but(rulesets, &view.blanks, path, file, kernel.rights_to(bind))?;
        }
        for path in view.listed.iter().filter(|it| !for_system(it).is_empty()) {
            if let Ok(folder) = open_without_links(CWD, path) {
                layers.allow_in(for_system(path), folder, AccessFs::ReadDir.into())?;
            }
        }
        Ok(layers)
    }

    fn empty(plan: &Plan) -> Result<Self, Refusal> {
        let kernel = kernel()?;
        let scopes = Scope::from_all(kernel.abi);
        let scoped = |scopes: BitFlags<Scope>| match kernel.ruleset() {
            Ok(ruleset) if !scopes.is_empty() => ruleset.scope(scopes),
            ruleset => ruleset,
        };
        let mut inner = scoped(if Self::scope_signals(plan)? {
            scopes
        } else {
            scopes & !Scope::Signal
        });
        let tcp = AccessNet::from_all(kernel.abi) & (AccessNet::BindTcp | AccessNet::ConnectTcp);
        if !tcp.is_empty() {
            inner = inner.and_then(|inner| inner.handle_access(tcp));
        }
        Ok(Self {
            kernel,
            outer: create(scoped(scopes))?,
            inner: create(inner)?,
        })
    }

    /// The outer layer and the inner one, for other processes to add.
    pub fn export(self) -> [Fd; 2] {
        [self.outer, self.inner].map(Fd)
    }

    pub fn import([Fd(outer), Fd(inner)]: [Fd; 2]) -> Result<Self, Refusal> {
        let kernel = kernel()?;
        Ok(Self {
            kernel,
            outer,
            inner,
        })
    }

    fn allow(&self, file: impl AsFd, rights: Rights) -> Result<(), Refusal> {
        self.allow_in(BOTH, file, rights)
    }

    fn allow_in(&self, layers: &[Layer], file: impl AsFd, rights: Rights) -> Result<(), Refusal> {
        let of_inner = rights & (self.kernel.read() | AccessFs::IoctlDev);
        layers.iter().try_for_each(|layer| match layer {
            Layer::Outer => add_rule(&self.outer, &file, rights),
            Layer::Inner => add_rule(&self.inner, &file, of_inner),
        })
    }

    /// A rule cannot have an exception, so on the way to a blank each other entry gets its own.
    fn allow_all_but(
        &self,
        layers: &[Layer],
        blanks: &[PathBuf],
        path: &Path,
        file: OwnedFd,
        rights: Rights,
    ) -> Result<(), Refusal> {
        if !blanks.iter().any(|blank| is_within(blank, path)) {
            return self.allow_in(layers, file, rights);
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
                self.allow_all_but(layers, blanks, &entry.path(), inner, rights)?;
            }
        }
        self.allow_in(layers, file, AccessFs::ReadDir.into())
    }

    /// Adds what is the sandbox's own. With `opens_memory`, the guard may write in /proc.
    pub fn with_own(
        self,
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
            add_rule(&self.outer, file, use_files)?;
        }
        Ok(self)
    }

    /// Lets a program be run under the outer layer.
    pub fn with_program(self, program: BorrowedFd<'_>) -> Result<Self, Refusal> {
        add_rule(
            &self.outer,
            program,
            self.kernel.for_files(self.kernel.read()),
        )
        .map(|()| self)
    }

    pub fn restrict_to_the_grants(&self) -> Result<String, Refusal> {
        self.kernel.enforce(&self.outer, Uncovered::own_root()?)
    }

    /// Returns the layer, to be added once more, and the evidence.
    pub fn restrict_to_reading(self, scratch: &Path) -> Result<(OwnedFd, String), Refusal> {
        self.kernel.enforce(&self.inner, Uncovered::own_root()?)?;
        let written = files::open(CWD, scratch.join("probe"), OFlags::WRONLY | OFlags::CREATE);
        confirm(
            FILES,
            is_refused(written),
            "Landlock let a write go round the guard",
        )?;
        Ok((
            self.inner,
            "it refused a write that went round the guard".into(),
        ))
    }
}
