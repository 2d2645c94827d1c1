//! Asks the rules about a real path, and reports what they forbid.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashSet;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use fumehood_policy::{Backend, Denial, Position, Tier};
use rustix::fs::{Access, Stat};
use rustix::io::{Errno, Result};

use crate::caller::Caller;
use crate::event::{Event, Operation, Report};
use crate::git::store;
use crate::made::Made;
use crate::reach::Reach;
use crate::resolve::{Entry, Lookup};
use crate::turns::Turns;
use fumehood_plan::Plan;
use fumehood_plan::names::TEMPORARY;
use fumehood_plan::paths::is_within;
use fumehood_plan::rules::Rules;
use fumehood_plan::rules::git::{self, layout::Place, layout::Slot};
use fumehood_plan::view::View;

/// Protected in every run, so that there is always something harmless to probe with.
pub const CANARY: &str = ".guard";
/// The label of what no grant lets the command change, where no mount says so.
pub const OUTSIDE: usize = usize::MAX;

pub struct Judge {
    pub rules: Arc<Rules>,
    report: Report,
    /// The thread whose call is being judged.
    pub caller: i32,
    pub explains: bool,
    /// Only where there are no mounts.
    pub reach: Option<Reach>,
    view: View,
    has_layers: bool,
    pub made: RefCell<Made>,
    pub turns: Turns,
    canary: PathBuf,
    /// The grants, if no symbolic link may be put in them.
    without_links: Vec<PathBuf>,
    /// The call is one of the probes, and not the command's doing.
    pub is_probe: bool,
    /// The folders above the grants and the scratch. The rules go by path, so these must keep theirs.
    pub above_grants: HashSet<(u64, u64)>,
    /// A read grant's mount falls off if the host replaces what it is on.
    has_nested_read_grants: bool,
    blobs_of_masks: OnceCell<HashSet<Vec<u8>>>,
    /// The last thread to write in a git folder.
    last_in_git: Cell<i32>,
    /// Writes come in runs in one folder.
    last_folder: RefCell<(PathBuf, Position)>,
}

/// A real path, and the rule that forbids writing there, if any.
pub struct Verdict {
    pub path: PathBuf,
    pub label: Option<usize>,
    /// In a git folder. Unless any file may be there, `label` is set too.
    pub place: Option<Place>,
    is_on_the_way: bool,
    /// The rule for a program beneath it, in a working tree that the plan did not know.
    pub leads_to: Option<usize>,
}

impl Judge {
    pub fn new(plan: &Plan, report: Report) -> io::Result<Self> {
        let is_on_the_host = plan.backend == Backend::Landlock;
        let scratch = is_on_the_host.then_some(&plan.view.scratch);
        let tops = plan.view.grants().map(|(path, _)| path).chain(scratch);
        let above = tops.flat_map(|path| path.ancestors());
        let above_grants = above
            .filter_map(|folder| fs::metadata(folder).ok())
            .map(|folder| (folder.dev(), folder.ino()))
            .collect();
        Ok(Self {
            rules: Arc::clone(&plan.rules),
            report,
            caller: 0,
            explains: plan.traps.explains,
            is_probe: true,
            reach: is_on_the_host.then(|| Reach::new(plan)),
            view: plan.view.without_files(),
            has_layers: plan.traps.renames,
            made: RefCell::default(),
            turns: Turns::new(&plan.presence)?,
            canary: plan.view.scratch.join(CANARY),
            above_grants,
            has_nested_read_grants: plan.view.nested_read_grants().next().is_some(),
            without_links: Vec::from_iter(
                plan.view
                    .grants()
                    .map(|(path, _)| path.clone())
                    .filter(|_| !plan.policy.symlinks),
            ),
            blobs_of_masks: OnceCell::new(),
            last_in_git: Cell::new(0),
            last_folder: RefCell::new(("/".into(), plan.rules.protected.at(Path::new("/")))),
        })
    }

    pub fn report(&self, event: Event) {
        if !self.is_probe {
            (self.report)(event, self.caller);
        }
    }

    pub fn note_git(&self, verdict: &Verdict) {
        if (verdict.place.as_ref())
            .is_some_and(|it| store::is_a_filter(&self.made.borrow(), it, &verdict.path))
        {
            let path = verdict.path.clone().into();
            self.report(Event::Filtered { path });
        }
        let is_wanted = verdict.place.is_some() && !self.rules.git_warnings.is_empty();
        if is_wanted && self.last_in_git.replace(self.caller) != self.caller {
            self.report(Event::UsedGit);
        }
    }

    pub fn refuse(&self, denial: Denial) {
        self.report(Event::Denied(denial));
    }

    pub fn deny(&self, operation: Operation, path: &Path, label: usize) -> Errno {
        let path = path.into();
        self.report(if label == OUTSIDE {
            Event::ReadOnly { path }
        } else {
            Event::Ruled {
                operation,
                path,
                label,
                why: None,
            }
        });
        Errno::ACCESS
    }

    pub fn deny_in_git_folder(&self, operation: Operation, path: &Path, why: String) -> Errno {
        if let Some(git) = &self.rules.git {
            self.report(Event::Ruled {
                operation,
                path: path.into(),
                label: git.labels.folder,
                why: Some(why),
            });
        }
        Errno::ACCESS
    }

    pub fn of_entry(&self, caller: &Caller<'_>, entry: &Entry) -> Result<Verdict> {
        self.of_path(
            caller,
            caller.proc.path_of(&entry.folder)?.join(&entry.name),
        )
    }

    pub fn of_file(&self, caller: &Caller<'_>, file: impl AsFd) -> Result<Verdict> {
        let mut verdict = self.of_path(caller, caller.proc.path_of(&file)?)?;
        verdict.label = verdict.label.or_else(|| self.hides_open(&file));
        Ok(self.by_inode_too(verdict, || rustix::fs::fstat(file)))
    }

    /// The rule that hides a real path, even if the host has moved the file there since the start.
    pub fn hides(&self, real: &Path) -> Option<usize> {
        (self.rules.hides(real)).or_else(|| self.reach.as_ref()?.moved.hides(real))
    }

    pub fn is_blob_of_a_mask(&self, id: &[u8]) -> bool {
        (self
            .blobs_of_masks
            .get_or_init(|| self.rules.blobs_of_masks()))
        .contains(id)
    }

    pub fn hides_open(&self, file: impl AsFd) -> Option<usize> {
        self.reach.as_ref()?.moved.hides_open(file)
    }

    /// The top of a mount cannot be removed, moved or replaced.
    pub fn refuse_mount_point(&self, verdict: &Verdict) -> Result<()> {
        match self
            .reach
            .as_ref()
            .and_then(|it| it.mount_of(&verdict.path))
        {
            Some(top) if top == verdict.path => Err(Errno::BUSY),
            _ => Ok(()),
        }
    }

    /// A protected file may have had a second name before the run.
    pub fn by_inode_too(&self, verdict: Verdict, stat: impl FnOnce() -> Result<Stat>) -> Verdict {
        let linked = &self.rules.linked;
        let by_inode = || {
            stat()
                .ok()
                .and_then(|stat| linked.get(&(stat.st_dev, stat.st_ino)).copied())
        };
        Verdict {
            label: verdict
                .label
                .or_else(|| (!linked.is_empty()).then(by_inode)?),
            ..verdict
        }
    }

    pub fn of_path(&self, caller: &Caller<'_>, path: PathBuf) -> Result<Verdict> {
        caller.proc.refuse_own(&path)?;
        if path.as_os_str() == self.canary.as_os_str() || path.ends_with(TEMPORARY) {
            return Err(Errno::ACCESS);
        }
        Ok(self.verdict(path))
    }

    /// Whether a rule keeps the command from writing whatever it likes at a real path.
    pub fn is_ruled(&self, real: &Path) -> bool {
        self.verdict(real.into()).label.is_some()
    }

    pub fn is_in_own_layers(&self, real: &Path) -> bool {
        self.has_layers && !self.view.is_writable(real)
    }

    pub fn is_in_write_grant(&self, real: &Path) -> bool {
        (self.rules.git.as_ref()).is_some_and(|git| git.root_of(real).is_some())
    }

    /// A file cannot be moved or linked from one mount to another, where other rules hold. Programs know to copy.
    pub fn refuse_crossing(&self, from: &Verdict, to: &Verdict) -> Result<()> {
        match &self.reach {
            Some(reach) if reach.mount_of(&from.path) != reach.mount_of(&to.path) => {
                Err(Errno::XDEV)
            }
            _ => Ok(()),
        }
    }

    /// Whether the command can write there, if no rule forbids it.
    pub fn may_change(&self, real: &Path) -> bool {
        match &self.reach {
            Some(reach) => reach.may_change(real),
            None => {
                rustix::fs::access(real.parent().unwrap_or(real), Access::WRITE_OK).is_ok()
                    || self.view.is_writable(real)
            }
        }
    }

    /// Whether the command chooses what is there, while the host may have something else at that path.
    pub fn is_private(&self, real: &Path) -> bool {
        let is_own = self.view.has_an_image()
            || ["/tmp", "/dev"].iter().any(|it| real.starts_with(it))
            || is_within(real, &self.view.scratch);
        self.reach.is_none() && is_own && !self.view.shows(real)
    }

    /// The scratch's own name for a path in it. Any other name could be a host's folder too.
    pub fn in_scratch(&self, real: &Path) -> Option<PathBuf> {
        let scratch = &self.view.scratch;
        let is_alias =
            real.starts_with("/tmp") && self.is_private(real) && !self.view.has_an_image();
        match real.strip_prefix("/") {
            Ok(rest) if is_alias => Some(scratch.join(rest)),
            _ => is_within(real, scratch).then(|| real.into()),
        }
    }

    /// Whether what the command writes there can be seen at that path outside.
    pub fn is_left_on_the_host(&self, real: &Path) -> bool {
        self.view.is_writable(real)
            || self
                .reach
                .as_ref()
                .is_some_and(|reach| reach.may_change(real))
    }

    fn verdict(&self, path: PathBuf) -> Verdict {
        let matcher = &self.rules.protected;
        let position = match path.parent().zip(path.file_name()) {
            Some((folder, name)) => {
                let mut last = self.last_folder.borrow_mut();
                if last.0.as_os_str() != folder.as_os_str() {
                    *last = (folder.into(), matcher.at(folder));
                }
                matcher.step_to_file(&last.1, name)
            }
            None => matcher.at(&path),
        };
        let is_outside = match &self.reach {
            Some(reach) => !reach.may_change(&path),
            None => self.has_nested_read_grants && self.view.has_lost_its_mount(&path),
        };
        let unreachable = self.hides(&path).or(is_outside.then_some(OUTSIDE));
        let mut verdict = Verdict {
            path,
            label: unreachable.or(matcher.label(&position)),
            place: None,
            is_on_the_way: position.is_on_the_way,
            leads_to: None,
        };
        // The caller's own patterns, and what the plan found, beat the defaults.
        if let Some(git) = &self.rules.git
            && unreachable.is_none()
            && matcher.tier(&position) <= Some(Tier::Default)
        {
            self.apply_git(git, &mut verdict);
        }
        verdict
    }

    fn apply_git(&self, git: &git::Folders, verdict: &mut Verdict) {
        let (path, labels) = (&verdict.path, git.labels);
        match git.reach_of_programs(path) {
            Some(git::Reach::Within) => return verdict.label = Some(labels.named),
            Some(git::Reach::OnTheWay) => verdict.leads_to = Some(labels.named),
            None => {}
        }
        verdict.place = git.place(path).map(|place| match place.slot {
            Slot::File | Slot::FileOrFolder | Slot::Head => Place {
                slot: store::slot(&self.made.borrow(), &place, path),
                ..place
            },
            _ => place,
        });
        match verdict.place.as_ref().map(|place| place.slot) {
            Some(Slot::Folder | Slot::File | Slot::FileOrFolder | Slot::Head | Slot::Probe) => {
                verdict.label = None
            }
            Some(Slot::Hook) => verdict.label = Some(labels.hooks),
            Some(_) => verdict.label = Some(labels.folder),
            // Git treats the one in a fresh clone as hostile, and a checkout must be able to write it.
            None if path.ends_with(".gitmodules")
                && self
                    .made
                    .borrow()
                    .repositories
                    .contains(&path.with_file_name(".git")) =>
            {
                verdict.label = None;
            }
            None => {}
        }
    }

    pub fn enforce(&self, operation: Operation, verdict: &Verdict) -> Result<()> {
        verdict.label.map_or(Ok(()), |label| {
            Err(self.deny(operation, &verdict.path, label))
        })
    }

    /// A symbolic link must not stand where it would lead a protected path elsewhere.
    pub fn enforce_for_link(&self, verdict: &Verdict) -> Result<()> {
        let matcher = &self.rules.protected;
        let beneath = verdict.is_on_the_way.then(|| {
            matcher
                .label_named_beneath(&matcher.at(&verdict.path))
                .or(matcher.label_beneath(&matcher.at(&verdict.path)))
        });
        match verdict.label.or(beneath.flatten()).or(verdict.leads_to) {
            Some(label) => Err(self.deny(Operation::Write, &verdict.path, label)),
            None if self.forbids_link_at(&verdict.path) => Err(self.deny_link(&verdict.path)),
            None => Ok(()),
        }
    }

    /// The rule for which the next run must be able to see into a folder.
    pub fn needs_open(&self, verdict: &Verdict) -> Option<usize> {
        let matcher = &self.rules.protected;
        let in_git_folder = (self.rules.git.as_ref().filter(|_| verdict.place.is_some()))
            .map(|git| git.labels.folder);
        in_git_folder
            .or_else(|| matcher.label_named_beneath(&matcher.at(&verdict.path)))
            .or_else(|| self.rules.carried_from_beneath(&verdict.path))
    }

    pub fn forbids_link_at(&self, path: &Path) -> bool {
        self.without_links
            .iter()
            .any(|grant| is_within(path, grant))
    }

    pub fn deny_link(&self, path: &Path) -> Errno {
        let (rule, fix) = (
            "no symbolic link may be put in a write grant",
            "`symlinks = true` under [files] in a policy",
        );
        self.refuse(Denial::new("write", path.to_string_lossy(), rule, fix));
        Errno::ACCESS
    }

    /// Passes on what acting came to, and reports it if a read-only mount was in the way.
    pub fn outcome<T>(&self, verdict: &Verdict, acted: Result<T>) -> Result<T> {
        acted.inspect_err(|errno| {
            if *errno == Errno::ROFS {
                self.report(Event::ReadOnly {
                    path: verdict.path.clone().into(),
                });
            }
        })
    }

    /// Passes on what a lookup came to, and reports it if the host may have what it missed.
    pub fn found<T>(
        &self,
        operation: Operation,
        lookup: &Lookup<'_>,
        looked_up: Result<T>,
    ) -> Result<T> {
        if self.explains
            && matches!(looked_up, Err(Errno::NOENT))
            && let Some(path) = lookup.absolute()
        {
            self.report(Event::Missing {
                operation,
                path: path.into(),
            });
        }
        looked_up
    }
}
