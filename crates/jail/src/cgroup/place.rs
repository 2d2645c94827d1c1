//! Finds where this process may make cgroups, and makes them.

use std::path::{Path, PathBuf};

use rustix::fs::{Access, CWD};

use super::group::{self, Group, Version, memberships};
use super::{scope, unit};
use fumehood_sys::files;

const MOUNT: &str = "/sys/fs/cgroup";

fn is_unified() -> bool {
    Path::new(MOUNT).join("cgroup.controllers").exists()
}

fn own_membership() -> String {
    files::read(CWD, "/proc/self/cgroup").unwrap_or_default()
}

#[derive(Default)]
pub struct Placement {
    pub groups: Vec<Group>,
    /// Dropped after the groups, which must be gone before it can be undone.
    parent: Option<ParentCgroup>,
    /// Init need not be born in these, so they are made while it is busy.
    wanted_of_v1: Vec<&'static str>,
    wanted_of_v2: Vec<&'static str>,
    /// What the user can do about having no groups.
    pub obstacle: Option<String>,
}

impl Placement {
    /// Makes nothing that would stay if this process were killed.
    pub fn choose(wanted: &[&'static str], parent: Option<&Path>, may_ask_systemd: bool) -> Self {
        let mut placement = Self::default();
        if wanted.is_empty() {
            return placement;
        }
        if !is_unified() {
            placement.wanted_of_v1 = wanted.to_vec();
            return placement;
        }
        placement.wanted_of_v2 = wanted.to_vec();
        let given = parent.map(|path| Ok(ParentCgroup::at(path.into(), true)));
        match given.unwrap_or_else(|| ParentCgroup::find(wanted, may_ask_systemd)) {
            Ok(parent) => placement.parent = Some(parent),
            Err(obstacle) => placement.obstacle = obstacle,
        }
        placement
    }

    /// Whether this process must have no child until [`Self::make_v2`] has divided its cgroup.
    pub fn must_stay_alone(&self) -> bool {
        self.parent.as_ref().is_some_and(|it| !it.is_divided)
    }

    /// The groups in another process's `membership` whose paths hold `name`, only to be read.
    pub fn observe(membership: &str, name: &str) -> Self {
        let unified = is_unified();
        let version = if unified { Version::V2 } else { Version::V1 };
        let groups = memberships(membership).filter_map(|(names, path)| {
            let here = |wanted: &&str| unified || names.split(',').any(|name| name == *wanted);
            let controllers = ["memory", "pids", "cpu", "cpuacct"]
                .into_iter()
                .filter(here);
            let path = beneath(&Path::new(MOUNT).join(names), path).filter(|_| path.contains(name));
            Group::observe(path?, version, controllers.collect())
        });
        Self {
            groups: groups.collect(),
            ..Self::default()
        }
    }

    pub fn make_v1(&mut self) {
        let wanted = std::mem::take(&mut self.wanted_of_v1);
        if wanted.is_empty() {
            return;
        }
        let membership = own_membership();
        self.obstacle = check_delegated_in_v1(&membership).err();
        if self.obstacle.is_some() {
            return;
        }
        for (names, path) in memberships(&membership) {
            let here = |wanted: &&str| names.split(',').any(|name| name == *wanted);
            let controllers: Vec<&str> = wanted.iter().copied().filter(here).collect();
            if !controllers.is_empty()
                && let Some(parent) = beneath(&Path::new(MOUNT).join(names), path)
            {
                self.groups
                    .extend(Group::make(&parent, Version::V1, controllers));
            }
        }
    }

    pub fn make_v2(&mut self) {
        let wanted = &self.wanted_of_v2;
        self.parent = (self.parent.take()).and_then(|it| it.divided(wanted, true));
        let Some(ParentCgroup { path: parent, .. }) = &self.parent else {
            return;
        };
        let mut controllers = listed(parent, "cgroup.subtree_control", wanted);
        // Every v2 group counts processor time.
        controllers.push("cpuacct");
        self.groups
            .extend(Group::make(parent, Version::V2, controllers));
    }

    pub fn sweep(&self) {
        self.groups
            .iter()
            .filter_map(|group| group.path.parent())
            .for_each(group::sweep);
    }
}

/// systemd keeps the v1 hierarchies in step with one of its own, where it marks what is delegated.
fn check_delegated_in_v1(membership: &str) -> Result<(), String> {
    if !unit::is_systemd_running() {
        return Ok(());
    }
    let hybrid = Path::new(MOUNT).join("unified");
    let (mount, wanted) = if hybrid.exists() {
        (hybrid, "")
    } else {
        (Path::new(MOUNT).join("systemd"), "name=systemd")
    };
    let own = group_in(membership, &mount, wanted);
    own.map_or(Ok(()), |own| unit::check_delegated(&mount, &own, false))
}

/// The folder of a process's group in the hierarchy that has these `names`.
fn group_in(membership: &str, mount: &Path, names: &str) -> Option<PathBuf> {
    let (_, path) = memberships(membership).find(|(its, _)| *its == names)?;
    beneath(mount, path)
}

fn listed(group: &Path, file: &str, wanted: &[&'static str]) -> Vec<&'static str> {
    let text = files::read(CWD, group.join(file)).unwrap_or_default();
    let is_listed = |wanted: &&str| text.split_whitespace().any(|name| name == *wanted);
    wanted.iter().copied().filter(is_listed).collect()
}

/// A v2 group that hands its controllers down to groups that this process and its children make.
pub struct ParentCgroup {
    pub path: PathBuf,
    /// Until it is, it holds this process alone and hands nothing down.
    is_divided: bool,
    _vacancy: Option<Vacancy>,
}

impl ParentCgroup {
    /// For a service to call once, before it has any child.
    pub fn for_many_runs(may_ask_systemd: bool) -> Option<Self> {
        let wanted = ["memory", "pids", "cpu"];
        let found = is_unified().then(|| Self::find(&wanted, may_ask_systemd).ok())?;
        found?.divided(&wanted, true)
    }

    fn at(path: PathBuf, is_divided: bool) -> Self {
        Self {
            path,
            is_divided,
            _vacancy: None,
        }
    }

    /// A failure may come with advice.
    fn find(wanted: &[&'static str], may_ask_systemd: bool) -> Result<Self, Option<String>> {
        let mount = Path::new(MOUNT);
        let current = || group_in(&own_membership(), mount, "");
        let own = current().ok_or(None)?;
        let members = || files::read(CWD, own.join("cgroup.procs")).unwrap_or_default();
        let is_divided = !listed(&own, "cgroup.subtree_control", wanted).is_empty();
        let is_usable = rustix::fs::access(&own, Access::WRITE_OK).is_ok()
            && (is_divided || members().trim() == std::process::id().to_string());
        let has_systemd = unit::is_systemd_running();
        if is_usable && (!has_systemd || unit::check_delegated(mount, &own, true).is_ok()) {
            return Ok(Self::at(own, is_divided));
        }
        if !has_systemd || !may_ask_systemd {
            return Err(has_systemd.then(|| unit::undelegated(&own)));
        }
        // systemd removes the scope, with all that is in it, when this process ends.
        let scope = Self::at(scope::enter(mount, &own, current)?, false);
        scope.divided(wanted, false).ok_or(None)
    }

    fn divided(self, wanted: &[&'static str], restore: bool) -> Option<Self> {
        if self.is_divided {
            return Some(self);
        }
        let offered = listed(&self.path, "cgroup.controllers", wanted);
        Some(Self {
            _vacancy: Some(Vacancy::make(&self.path, &offered, restore)?),
            is_divided: true,
            path: self.path,
        })
    }
}

/// A path that climbs means that this process's cgroup is outside its cgroup namespace.
fn beneath(mount: &Path, path: &str) -> Option<PathBuf> {
    (!path.split('/').any(|name| name == "..")).then(|| mount.join(path.trim_start_matches('/')))
}

/// A v2 group can hand controllers down only while it holds no process. So if the supervisor is
/// alone in its own, it steps into a leaf for the length of the run.
struct Vacancy {
    own: PathBuf,
    leaf: Group,
    restore: bool,
}

impl Vacancy {
    fn make(own: &Path, controllers: &[&'static str], restore: bool) -> Option<Self> {
        let leaf = Group::make(own, Version::V2, controllers.to_vec()).ok()?;
        let mut vacancy = Self {
            own: own.to_owned(),
            leaf,
            restore: true,
        };
        files::write(&vacancy.leaf.dir, "cgroup.procs", "0").ok()?;
        vacancy.switch_controllers('+').ok()?;
        vacancy.restore = restore;
        Some(vacancy)
    }

    fn switch_controllers(&self, sign: char) -> std::io::Result<()> {
        let changes: String = self
            .leaf
            .controllers
            .iter()
            .map(|name| format!("{sign}{name} "))
            .collect();
        files::write(CWD, self.own.join("cgroup.subtree_control"), &changes)
    }
}

impl Drop for Vacancy {
    fn drop(&mut self) {
        if self.restore {
            let _ = self.switch_controllers('-');
            let _ = files::write(CWD, self.own.join("cgroup.procs"), "0");
        }
    }
}
