//! Reads Docker's profile format, with the meaning that Docker, runc and libseccomp give it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::IgnoredAny;

use syscalls::Sysno;

use crate::seccomp::compile::{Action, Case, Relation, Rule, Table, Test};

/// The kernel's limit on one filter.
pub(super) const MAX_INSTRUCTIONS: usize = 4096;

/// libseccomp, and so every profile, has one name for a call that aarch64 names otherwise.
pub(super) fn number_of(name: &str) -> Option<u32> {
    let renamed = || "fstatat".parse().ok().filter(|_| name == "newfstatat");
    let call: Sysno = name.parse().ok().or_else(renamed)?;
    Some(call.id().cast_unsigned())
}

pub(super) fn name_of(number: u32) -> Option<&'static str> {
    match Sysno::new(number as usize)?.name() {
        "fstatat" => Some("newfstatat"),
        name => Some(name),
    }
}

pub const TOO_COMPLEX: &str =
    "its argument rules need more than the 4096 instructions that the kernel takes";

/// As Go names it.
const ARCHITECTURE: &str = if cfg!(target_arch = "x86_64") {
    "amd64"
} else {
    "arm64"
};
const MAX_ERRNO: u16 = 4095;

/// A misspelt key would silently drop rules, so even the keys that change nothing are listed.
/// Only the native architecture is ever allowed, whichever a profile names.
#[derive(Deserialize)]
#[serde(
    rename_all = "camelCase",
    deny_unknown_fields,
    expecting = "a seccomp profile"
)]
struct Document {
    default_action: ActionName,
    default_errno_ret: Option<u16>,
    syscalls: Option<Vec<Entry>>,
    #[serde(rename = "architectures")]
    _architectures: Option<IgnoredAny>,
    #[serde(rename = "archMap")]
    _arch_map: Option<IgnoredAny>,
    #[serde(rename = "flags")]
    _flags: Option<IgnoredAny>,
    /// Podman writes each error's name beside its number.
    #[serde(rename = "defaultErrno")]
    _default_errno: Option<IgnoredAny>,
    #[serde(rename = "comment", alias = "_comment", alias = "description")]
    _comment: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a rule")]
struct Entry {
    name: Option<String>,
    names: Option<Vec<String>>,
    action: ActionName,
    errno_ret: Option<u16>,
    args: Option<Vec<Comparison>>,
    includes: Option<Circumstances>,
    excludes: Option<Circumstances>,
    #[serde(rename = "errno")]
    _errno: Option<IgnoredAny>,
    #[serde(rename = "comment", alias = "_comment", alias = "description")]
    _comment: Option<IgnoredAny>,
}

#[derive(Clone, Copy, Deserialize)]
enum ActionName {
    #[serde(rename = "SCMP_ACT_ALLOW")]
    Allow,
    #[serde(rename = "SCMP_ACT_LOG")]
    Log,
    #[serde(rename = "SCMP_ACT_ERRNO")]
    Errno,
    #[serde(rename = "SCMP_ACT_TRACE")]
    Trace,
    #[serde(rename = "SCMP_ACT_TRAP")]
    Trap,
    #[serde(rename = "SCMP_ACT_KILL", alias = "SCMP_ACT_KILL_THREAD")]
    KillThread,
    #[serde(rename = "SCMP_ACT_KILL_PROCESS")]
    KillProcess,
}

impl ActionName {
    fn with(self, errno: Option<u16>) -> Result<Action, String> {
        Ok(match (self, errno) {
            (_, Some(errno)) if errno > MAX_ERRNO => {
                return Err(format!(
                    "{errno} is no error number: the largest is {MAX_ERRNO}"
                ));
            }
            (Self::Allow, _) => Action::Allow,
            (Self::Log, _) => Action::Log,
            (Self::Errno, _) => Action::Errno(errno.map_or(libc::EPERM, i32::from)),
            // What the kernel answers when there is no tracer, and a sandbox has none.
            (Self::Trace, _) => Action::Errno(libc::ENOSYS),
            (Self::Trap, _) => Action::Trap,
            (Self::KillThread, _) => Action::KillThread,
            (Self::KillProcess, _) => Action::KillProcess,
        })
    }
}

#[derive(Deserialize)]
#[serde(
    rename_all = "camelCase",
    deny_unknown_fields,
    expecting = "a comparison"
)]
struct Comparison {
    index: u8,
    #[serde(default)]
    value: u64,
    #[serde(default)]
    value_two: u64,
    op: Operator,
}

#[derive(Clone, Copy, Deserialize)]
enum Operator {
    #[serde(rename = "SCMP_CMP_EQ")]
    Equal,
    #[serde(rename = "SCMP_CMP_NE")]
    Unequal,
    #[serde(rename = "SCMP_CMP_LT")]
    Below,
    #[serde(rename = "SCMP_CMP_LE")]
    AtMost,
    #[serde(rename = "SCMP_CMP_GE")]
    AtLeast,
    #[serde(rename = "SCMP_CMP_GT")]
    Above,
    #[serde(rename = "SCMP_CMP_MASKED_EQ")]
    MaskedEqual,
}

/// Holds if all the tests in any one list do.
type Alternatives = Vec<Vec<Test>>;

impl Comparison {
    /// The 64-bit comparison, as tests of halves.
    fn alternatives(&self) -> Alternatives {
        use Relation::{AtLeast, Below, Equal, Unequal};
        let half = |high_half, relation, mask: u64, value: u64| {
            let shift = if high_half { 32 } else { 0 };
            let (mask, value) = ((mask >> shift) as u32, ((value & mask) >> shift) as u32);
            Test {
                argument: self.index,
                high_half,
                mask,
                relation,
                value,
            }
        };
        let high = |relation, value| half(true, relation, u64::MAX, value);
        let low = |relation, value| half(false, relation, u64::MAX, value);
        let below = |n| vec![vec![high(Below, n)], vec![high(Equal, n), low(Below, n)]];
        let at_least = |n| {
            vec![
                vec![high(AtLeast, n), high(Unequal, n)],
                vec![high(Equal, n), low(AtLeast, n)],
            ]
        };
        let value = self.value;
        match self.op {
            Operator::Equal => vec![vec![low(Equal, value), high(Equal, value)]],
            Operator::Unequal => vec![vec![low(Unequal, value)], vec![high(Unequal, value)]],
            Operator::Below => below(value),
            Operator::AtLeast => at_least(value),
            Operator::AtMost => value.checked_add(1).map_or(vec![Vec::new()], below),
            Operator::Above => value.checked_add(1).map_or(Vec::new(), at_least),
            Operator::MaskedEqual => {
                let halves = [false, true].map(|high| half(high, Equal, value, self.value_two));
                vec![halves.into_iter().filter(|test| test.mask != 0).collect()]
            }
        }
    }
}

/// Every comparison must hold, unless an argument is compared twice: then any one will do.
fn alternatives(comparisons: &[Comparison]) -> Result<Alternatives, String> {
    let indexes: BTreeSet<u8> = comparisons.iter().map(|each| each.index).collect();
    if let Some(index @ 6..) = indexes.last() {
        return Err(format!(
            "a call has no argument {index}: they run from 0 to 5"
        ));
    }
    let each = comparisons.iter().map(Comparison::alternatives);
    if indexes.len() < comparisons.len() {
        return Ok(each.flatten().collect());
    }
    Ok(each.fold(vec![Vec::new()], |so_far, next| {
        let extend =
            |tests: &Vec<Test>| Vec::from_iter(next.iter().map(|more| [&tests[..], more].concat()));
        so_far.iter().flat_map(extend).collect()
    }))
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Circumstances {
    caps: Option<Vec<String>>,
    arches: Option<Vec<String>>,
    min_kernel: Option<String>,
}

fn kernel_version(text: &str) -> Option<(u32, u32)> {
    let mut numbers = text.split(|character: char| !character.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

impl Circumstances {
    /// Whether each that is stated holds. A sandbox has no capabilities.
    fn facts(&self) -> Result<Vec<bool>, String> {
        let stated = |list: &&Vec<String>| !list.is_empty();
        let caps = self.caps.as_ref().filter(stated).map(|_| false);
        let arches = self.arches.as_ref().filter(stated);
        let arches = arches.map(|names| names.iter().any(|name| name == ARCHITECTURE));
        let kernel = match self.min_kernel.as_deref() {
            None | Some("") => None,
            Some(least) => {
                let wrong = || format!("minKernel is {least:?}, not a version such as \"4.8\"");
                let running = kernel_version(&rustix::system::uname().release().to_string_lossy());
                Some(running >= Some(kernel_version(least).ok_or_else(wrong)?))
            }
        };
        Ok([caps, arches, kernel].into_iter().flatten().collect())
    }
}

pub struct Rules {
    pub table: Table,
    pub default: Action,
    pub unknown_names: BTreeSet<String>,
}

pub fn read(text: &str) -> Result<Rules, String> {
    let text = text.trim_start_matches('\u{feff}');
    let document: Document = serde_json::from_str(text).map_err(|error| error.to_string())?;
    let default = document.default_action.with(document.default_errno_ret)?;
    let (mut unconditional, mut unknown_names) = (BTreeMap::new(), BTreeSet::new());
    let (mut conditional, mut cases) = (BTreeMap::<u32, Vec<Case>>::new(), 0);
    for (place, entry) in (1..).zip(document.syscalls.unwrap_or_default()) {
        let in_rule = |why: String| format!("rule {place}: {why}");
        let names = Vec::from_iter(entry.names.into_iter().flatten().chain(entry.name));
        if names.is_empty() {
            return Err(in_rule("it has no \"names\"".into()));
        }
        let action = entry.action.with(entry.errno_ret).map_err(in_rule)?;
        let comparisons = entry.args.unwrap_or_default();
        let alternatives = alternatives(&comparisons).map_err(in_rule)?;
        let required = entry
            .includes
            .unwrap_or_default()
            .facts()
            .map_err(in_rule)?;
        let excluding = entry
            .excludes
            .unwrap_or_default()
            .facts()
            .map_err(in_rule)?;
        if required.contains(&false) || excluding.contains(&true) || action == default {
            continue;
        }
        for name in names {
            match number_of(&name) {
                None if action.lets_through() => {}
                None => drop(unknown_names.insert(name)),
                Some(number) if comparisons.is_empty() => {
                    unconditional.entry(number).or_insert(action);
                }
                Some(number) => {
                    cases += alternatives.len();
                    if cases > MAX_INSTRUCTIONS {
                        return Err(TOO_COMPLEX.into());
                    }
                    let more = alternatives
                        .iter()
                        .cloned()
                        .map(|tests| Case { tests, action });
                    conditional.entry(number).or_default().extend(more);
                }
            }
        }
    }
    let mut table = Table::new();
    for (number, mut cases) in conditional {
        // libseccomp leaves it open which of two overlapping rules wins. Here the stricter does.
        cases.sort_by_key(|case| case.action.leniency());
        table.insert(
            number,
            Rule {
                cases,
                otherwise: default,
            },
        );
    }
    // As in libseccomp, a call's first rule with no comparisons replaces all its others.
    table.extend(
        unconditional
            .into_iter()
            .map(|(number, action)| (number, Rule::always(action))),
    );
    Ok(Rules {
        table,
        default,
        unknown_names,
    })
}
