//! Chooses who the command is on the host, and maps that into its user namespace.

use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};

use fumehood_policy::{Control, Policy};
use rustix::fs::{CWD, Gid, Uid};
use rustix::process::Pid;
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};

use fumehood_plan::Plan;
use fumehood_plan::refusal::{Refusal, Step};
use fumehood_plan::view::{Origin, View};
use fumehood_sys::{files, process};

/// Above what useradd, subordinate ranges and systemd's containers hand out. Each supervisor adds its
/// pid, so that sandboxes which run at once do not share the kernel's per-user quotas.
const DEDICATED_BASE: u32 = 0x7000_0000;
pub const NOBODY: u32 = 65534;
const NEWUIDMAP: &str = "/usr/bin/newuidmap";
const NEWGIDMAP: &str = "/usr/bin/newgidmap";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ids {
    pub uid: u32,
    pub gid: u32,
}

impl Ids {
    pub fn of_this_process() -> Self {
        Self {
            uid: rustix::process::geteuid().as_raw(),
            gid: rustix::process::getegid().as_raw(),
        }
    }

    /// What the command sees as its own, when its host ids would mean nothing to it.
    const ORDINARY: Self = Self {
        uid: 1000,
        gid: 1000,
    };
}

/// Why the command has the caller's own uid, where another was wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum NoOtherUid {
    PrivateGrants,
    NoneSubordinate,
    PrivateFiles,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// Root's choice: a uid that owns nothing.
    Dedicated,
    /// One of an ordinary user's subordinate uids.
    Subordinate,
    /// The caller's own.
    Own(Option<NoOtherUid>),
    /// Root's choice where a grant cannot be id-mapped.
    GrantOwner,
    /// Root's choice where the uid must be in the host's list of accounts.
    Nobody,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Identity {
    pub kind: Kind,
    pub host: Ids,
    pub inside: Ids,
    /// Whether this is the machine's real root, as opposed to the root of a container's namespace.
    pub is_host_root: bool,
}

impl Identity {
    pub fn choose(plan: &Plan) -> Self {
        let chosen = Self::for_an_ordinary_user(plan);
        match plan.policy.process.is_root() {
            true => Self {
                inside: Ids { uid: 0, gid: 0 },
                ..chosen
            },
            false => chosen,
        }
    }

    fn for_an_ordinary_user(plan: &Plan) -> Self {
        let (policy, view) = (&plan.policy, &plan.view);
        let own = Ids::of_this_process();
        let as_self = |why| Self {
            inside: if own.uid == 0 { Ids::ORDINARY } else { own },
            ..Self::other(Kind::Own(why), own)
        };
        if own.uid == 0 {
            let spare = spare_ids();
            return spare.map_or(as_self(None), |(uid, gid)| {
                Self::other(Kind::Dedicated, Ids { uid, gid })
            });
        }
        if !policy.subordinate_uid {
            return as_self(None);
        }
        // An ordinary user cannot make the id-mapped mounts that would let another uid in.
        if plan.storage.is_some()
            || view.has_an_image()
            || view
                .binds
                .values()
                .any(|bind| bind.origin == Origin::Write || !bind.is_public())
        {
            return as_self(Some(NoOtherUid::PrivateGrants));
        }
        match subordinate_ids(own.uid) {
            Some(ids) => Self::other(Kind::Subordinate, ids),
            None => as_self(Some(NoOtherUid::NoneSubordinate)),
        }
    }

    /// Without a user namespace there are no id-mapped mounts, so root can take another uid only
    /// if that can use the files as they are.
    pub fn choose_on_host(policy: &Policy, view: &View) -> Self {
        let as_is = |kind, ids| Self {
            inside: ids,
            ..Self::other(kind, ids)
        };
        let own = Ids::of_this_process();
        let needed = CapabilitySet::SETUID
            | CapabilitySet::SETGID
            | CapabilitySet::KILL
            | CapabilitySet::CHOWN
            | CapabilitySet::DAC_OVERRIDE
            | CapabilitySet::FOWNER;
        if own.uid != 0
            || !rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(needed))
        {
            return as_is(Kind::Own(None), own);
        }
        let has_bits = |path: &Path, bits| {
            std::fs::metadata(path).is_ok_and(|metadata| metadata.mode() & bits == bits)
        };
        let is_reachable = |path: &Path| {
            path.ancestors()
                .skip(1)
                .all(|folder| has_bits(folder, 0o001))
        };
        let has_scratch = view
            .scratch
            .parent()
            .is_some_and(|folder| has_bits(folder, 0o003) && is_reachable(folder));
        let mut owners = view
            .grants()
            .filter(|(_, bind)| bind.origin == Origin::Write || !bind.is_public())
            .map(|(_, bind)| Ids {
                uid: bind.uid,
                gid: bind.gid,
            });
        let suits_anyone = || {
            view.binds.iter().all(|(path, bind)| {
                bind.origin == Origin::System || (bind.is_public() && is_reachable(path))
            })
        };
        match (owners.next(), spare_ids()) {
            (Some(owner), _) if has_scratch && owner.uid != 0 => as_is(Kind::GrantOwner, owner),
            (None, Some((uid, gid))) if has_scratch && suits_anyone() => {
                if policy.network.has_hosts() {
                    as_is(
                        Kind::Nobody,
                        Ids {
                            uid: NOBODY,
                            gid: NOBODY,
                        },
                    )
                } else {
                    as_is(Kind::Dedicated, Ids { uid, gid })
                }
            }
            _ => as_is(Kind::Own(Some(NoOtherUid::PrivateFiles)), own),
        }
    }

    pub fn other(kind: Kind, host: Ids) -> Self {
        // /proc belongs to the real root, who shows as nobody where it has no mapping.
        let is_host_root = host.uid != NOBODY
            && rustix::fs::stat("/proc").is_ok_and(|proc| proc.st_uid == host.uid);
        Self {
            kind,
            host,
            inside: Ids::ORDINARY,
            is_host_root,
        }
    }

    /// A rootless container has only one uid to spare, which all its sandboxes share.
    pub fn is_exclusive(&self) -> bool {
        self.kind == Kind::Dedicated && self.host.uid >= DEDICATED_BASE
    }

    pub fn description(&self) -> String {
        match self.kind {
            Kind::Dedicated => "a dedicated host uid that owns nothing".into(),
            Kind::Subordinate => "a subordinate uid of the caller".into(),
            Kind::Own(None) => "the caller's own uid".into(),
            Kind::Own(Some(why)) => {
                let why = match why {
                    NoOtherUid::PrivateGrants => {
                        "a subordinate uid could not use the granted files"
                    }
                    NoOtherUid::NoneSubordinate => "the host offers no subordinate uid",
                    NoOtherUid::PrivateFiles => "no other could use its grants and toolchains",
                };
                format!("the caller's own uid, because {why}")
            }
            Kind::GrantOwner => "the uid that owns the grant".into(),
            Kind::Nobody => "nobody, because ssh and its like need an account".into(),
        }
    }

    pub fn write_maps(&self, init: Pid) -> Result<(), Refusal> {
        let (inside, host) = (self.inside, self.host);
        let line = |inside, host| format!("{inside} {host} 1\n");
        self.write(init, line(inside.uid, host.uid), line(inside.gid, host.gid))
    }

    /// For a user namespace above a template and its jobs, in which every id is as on the host.
    pub fn write_unchanging_maps(&self, template: Pid) -> Result<(), Refusal> {
        let own = Ids::of_this_process();
        let unchanged = |file, id: fn(Ids) -> u32| {
            let one = |ids| id(ids)..id(ids).saturating_add(1);
            let extents = match self.kind {
                Kind::Own(_) => vec![one(own)],
                Kind::Subordinate => vec![one(own), one(self.host)],
                // Each of root's supervisors has a uid of its own.
                _ => mapped_ids(file),
            };
            let line = |ids: &Range<u32>| format!("{0} {0} {1}\n", ids.start, ids.len());
            extents.iter().map(line).collect()
        };
        self.write(
            template,
            unchanged("uid_map", |ids| ids.uid),
            unchanged("gid_map", |ids| ids.gid),
        )
    }

    fn write(&self, init: Pid, uids: String, gids: String) -> Result<(), Refusal> {
        let maps = [("uid_map", NEWUIDMAP, uids), ("gid_map", NEWGIDMAP, gids)];
        // A supervisor in a template's namespace has the right that the helpers would lend.
        let needs_helper = self.kind == Kind::Subordinate
            && !rustix::thread::capabilities(None)
                .is_ok_and(|sets| sets.effective.contains(CapabilitySet::SETUID));
        let write =
            |file: &str, text: &str| files::write(CWD, format!("/proc/{init}/{file}"), text);
        if matches!(self.kind, Kind::Own(_)) {
            write("setgroups", "deny").step(Control::Identity, "lock the supplementary groups")?;
        }
        for (file, helper, lines) in maps {
            if needs_helper {
                run_map_helper(helper, init, &lines)
                    .step(Control::Identity, format_args!("run {helper}"))
                    .map_err(|refusal| {
                        refusal.fix("set `subordinate_uid = false` in a policy file")
                    })?;
            } else {
                write(file, &lines).step(
                    Control::Identity,
                    format_args!("write the sandbox's {file}"),
                )?;
            }
        }
        Ok(())
    }

    /// A user namespace for an id-mapped mount, on which `owner`'s files are the command's and the
    /// command's are stored as `owner`'s. Other ids stay as they are.
    pub fn idmap_for(&self, owner: Ids) -> io::Result<OwnedFd> {
        process::user_namespace(|child| {
            for (file, owner, host) in [
                ("uid_map", owner.uid, self.host.uid),
                ("gid_map", owner.gid, self.host.gid),
            ] {
                files::write(
                    CWD,
                    format!("/proc/{child}/{file}"),
                    &swap_map(&mapped_ids(file), owner, host),
                )?;
            }
            Ok(())
        })
    }
}

/// Root in a container lacks the capability to look into another uid's processes.
pub fn as_owner<T>(owner: Ids, look: impl FnOnce() -> T) -> T {
    let own = Ids::of_this_process();
    let _ = rustix::thread::set_thread_res_gid(None, Gid::from_raw(owner.gid), None);
    let _ = rustix::thread::set_thread_res_uid(None, Uid::from_raw(owner.uid), None);
    let seen = look();
    let _ = rustix::thread::set_thread_res_uid(None, Uid::from_raw(own.uid), None);
    let _ = rustix::thread::set_thread_res_gid(None, Gid::from_raw(own.gid), None);
    seen
}

/// The ids that exist in this process's user namespace.
fn mapped_ids(file: &str) -> Vec<Range<u32>> {
    let map = files::read(CWD, format!("/proc/self/{file}")).unwrap_or_default();
    let extent = |line: &str| {
        let mut numbers = line
            .split_whitespace()
            .map(|number| number.parse::<u32>().ok());
        let (first, count) = (numbers.next()??, numbers.nth(1)??);
        Some(first..first.saturating_add(count))
    };
    map.lines().filter_map(extent).collect()
}

/// Containers share the host's uids and not its pids, so each pid namespace starts at a place of its own.
fn offset_of_this_process() -> u32 {
    const BITS: u32 = 27;
    let namespace = rustix::fs::stat("/proc/self/ns/pid").map_or(0, |it| it.st_ino as u32);
    // Fibonacci hashing keeps the places of consecutive namespaces far apart.
    let start = namespace.wrapping_mul(0x9e37_79b9) >> (u32::BITS - BITS);
    (start + std::process::id()) % (1 << BITS)
}

/// A uid and a gid.
fn spare_ids() -> Option<(u32, u32)> {
    // A rootless container has only the low 65,536 ids, and the one below nobody is unassigned.
    let wanted = [DEDICATED_BASE + offset_of_this_process(), NOBODY - 1];
    let first_in = |file| {
        let mapped = mapped_ids(file);
        (wanted.into_iter()).find(|id| mapped.iter().any(|extent| extent.contains(id)))
    };
    first_in("uid_map").zip(first_in("gid_map"))
}

fn swap_map(mapped: &[Range<u32>], owner: u32, host: u32) -> String {
    let (low, high) = (owner.min(host), owner.max(host));
    let mut map = format!("{owner} {host} 1\n");
    for extent in mapped {
        for gap in [
            0..low,
            low.saturating_add(1)..high,
            high.saturating_add(1)..u32::MAX,
        ] {
            let (start, end) = (gap.start.max(extent.start), gap.end.min(extent.end));
            if start < end {
                map += &format!("{start} {start} {}\n", end - start);
            }
        }
    }
    map
}

fn subordinate_ids(uid: u32) -> Option<Ids> {
    // The helpers need their set-user-ID bit, which no_new_privs takes away.
    if !Path::new(NEWUIDMAP).exists() || rustix::thread::no_new_privs().ok()? {
        return None;
    }
    let number = uid.to_string();
    let passwd = files::read(CWD, "/etc/passwd").unwrap_or_default();
    let account = passwd
        .lines()
        .find(|line| line.split(':').nth(2) == Some(&number));
    let name = account.and_then(|line| line.split(':').next());
    let last_of_range = |file| {
        files::read(CWD, file).ok()?.lines().find_map(|line| {
            let mut fields = line.trim().split(':');
            fields
                .next()
                .filter(|owner| *owner == number || Some(*owner) == name)?;
            let (first, count): (u32, u32) =
                (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
            // The user's containers fill a range from its start.
            first.checked_add(count.checked_sub(1)?)
        })
    };
    Some(Ids {
        uid: last_of_range("/etc/subuid")?,
        gid: last_of_range("/etc/subgid")?,
    })
}

fn run_map_helper(helper: &str, init: Pid, lines: &str) -> io::Result<()> {
    let mut command = Command::new(helper);
    command
        .arg(init.to_string())
        .args(lines.split_whitespace())
        .env_clear()
        .stdin(Stdio::null());
    let output = command.output()?;
    if output.status.success() {
        return Ok(());
    }
    Err(io::Error::other(
        String::from_utf8_lossy(&output.stderr).trim(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idmap_moves_only_the_owner_and_stays_inside_each_extent() {
        assert_eq!(
            swap_map(&[0..1, 1..100], 5, 90),
            "5 90 1\n0 0 1\n1 1 4\n6 6 84\n91 91 9\n"
        );
        assert_eq!(swap_map(&[0..5, 5..10], 0, 9), "0 9 1\n1 1 4\n5 5 4\n");
    }
}
