//! Writes the built-in filter, with a profile stacked on it, as one profile for a container.
//!
//! An engine takes a single profile, whose rules have no order and compare each argument once. So
//! each call's arguments are cut, a bit at a time, into regions that do not overlap and have one
//! answer each. A region is one masked comparison for each argument.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use syscalls::Sysno;

use super::format::name_of;
use super::stack::Profile;
use crate::refusal::Refusal;
use crate::seccomp::compile::{Action, Relation, Rule, Test};
use crate::seccomp::rules::{self, Options, UNLISTED};

const ARCHITECTURE: &str = if cfg!(target_arch = "x86_64") {
    "SCMP_ARCH_X86_64"
} else {
    "SCMP_ARCH_AARCH64"
};

/// A rule costs the engine about four of the kernel's 4096 instructions.
const MAX_REGIONS: usize = 900;

/// The bits that are fixed in each argument, and their values.
#[derive(Clone, Default)]
struct Region(BTreeMap<u8, (u64, u64)>);

/// A bit of an argument that an answer depends on.
struct Undecided(u8, u64);

impl Region {
    fn passes(&self, test: &Test) -> Result<bool, Undecided> {
        let shift = if test.high_half { 32 } else { 0 };
        let (fixed, bits) = self.0.get(&test.argument).copied().unwrap_or_default();
        let free = !((fixed >> shift) as u32) & test.mask;
        let least = (bits >> shift) as u32 & test.mask;
        let (surely, surely_not) = match test.relation {
            Relation::Equal | Relation::Unequal => {
                let differs = test.value & !free != least;
                (free == 0 && !differs, differs)
            }
            Relation::AtLeast | Relation::Below => (least >= test.value, least | free < test.value),
        };
        match free.checked_ilog2() {
            Some(top) if !surely && !surely_not => {
                Err(Undecided(test.argument, 1 << (top + shift)))
            }
            _ => Ok(surely == matches!(test.relation, Relation::Equal | Relation::AtLeast)),
        }
    }

    fn answer(&self, rule: &Rule) -> Result<Action, Undecided> {
        for case in &rule.cases {
            let mut results = case.tests.iter().map(|test| self.passes(test));
            if !results.clone().any(|result| matches!(result, Ok(false))) {
                return results
                    .try_for_each(|result| result.map(drop))
                    .map(|()| case.action);
            }
        }
        Ok(rule.otherwise)
    }

    fn halves(self, Undecided(argument, bit): Undecided) -> [Self; 2] {
        [0, bit].map(|value| {
            let mut half = self.clone();
            let (fixed, bits) = half.0.entry(argument).or_default();
            (*fixed, *bits) = (*fixed | bit, *bits | value);
            half
        })
    }

    fn comparisons(&self) -> Vec<Value> {
        let comparison = |(index, (mask, bits)): (&u8, &(u64, u64))| {
            let op = "SCMP_CMP_MASKED_EQ";
            json!({ "index": index, "op": op, "value": mask, "valueTwo": bits })
        };
        self.0.iter().map(comparison).collect()
    }
}

/// Where a built-in rule reads only an argument's low half, the kernel drops the other. Taking that
/// as zero gives a call the answer of one that does the same thing, and saves most of the regions.
fn narrowed(custom: &Rule, built_in: &Rule) -> Rule {
    let is_dropped = |test: &Test| test.high_half && reads_as_int(built_in, test.argument);
    let mut rule = custom.clone();
    for case in &mut rule.cases {
        for test in case.tests.iter_mut().filter(|test| is_dropped(test)) {
            test.mask = 0;
        }
    }
    rule
}

pub(super) fn reads_as_int(rule: &Rule, argument: u8) -> bool {
    let tests = rule.cases.iter().flat_map(|case| &case.tests);
    let halves = tests
        .filter(|test| test.argument == argument)
        .map(|test| test.high_half);
    halves.max() == Some(false)
}

/// What the kernel would answer, were `custom` installed after `built_in`.
fn stacked(built_in: Action, custom: Action) -> Action {
    std::cmp::min_by_key(custom, built_in, |action| action.leniency())
}

fn spelt(action: Action) -> (&'static str, Option<i32>) {
    match action {
        Action::Allow => ("SCMP_ACT_ALLOW", None),
        Action::Log => ("SCMP_ACT_LOG", None),
        Action::Errno(errno) => ("SCMP_ACT_ERRNO", Some(errno)),
        Action::Trap => ("SCMP_ACT_TRAP", None),
        Action::KillThread => ("SCMP_ACT_KILL", None),
        _ => ("SCMP_ACT_KILL_PROCESS", None),
    }
}

pub fn for_container(options: Options, profile: Option<&Profile>) -> Result<Value, Refusal> {
    let (built_in, no_table) = (rules::table(options), BTreeMap::new());
    let custom = profile.map_or(&no_table, |profile| &profile.table);
    let unlisted = Rule::always(UNLISTED);
    let custom_unlisted = Rule::always(profile.map_or(Action::Allow, |profile| profile.unlisted));
    let default = stacked(UNLISTED, custom_unlisted.otherwise);

    let (mut whole_calls, mut entries) = (BTreeMap::<_, Vec<&str>>::new(), Vec::new());
    let mut regions_left = MAX_REGIONS;
    // Docker 20.10 drops `defaultErrnoRet`, and its EPERM for `clone3` would stop every thread from
    // starting. So each call is listed, even if its answer is the default.
    for number in 0..=Sysno::last().id().cast_unsigned() {
        let Some(name) = name_of(number) else {
            continue;
        };
        let below = built_in.get(&number).unwrap_or(&unlisted);
        let above = &narrowed(custom.get(&number).unwrap_or(&custom_unlisted), below);
        let mut regions = vec![Region::default()];
        while let Some(region) = regions.pop() {
            let answer = region
                .answer(below)
                .and_then(|first| Ok(stacked(first, region.answer(above)?)));
            match answer {
                Ok(action) if region.0.is_empty() => {
                    whole_calls.entry(spelt(action)).or_default().push(name);
                }
                Ok(action) => entries.push(entry(&[name], spelt(action), region.comparisons())),
                Err(bit) => {
                    regions_left = regions_left
                        .checked_sub(1)
                        .ok_or_else(|| too_complex(name))?;
                    regions.extend(region.halves(bit));
                }
            }
        }
    }
    let whole_calls = whole_calls.into_iter();
    entries.extend(whole_calls.map(|(action, names)| entry(&names, action, Vec::new())));
    let (action, errno) = spelt(default);
    Ok(json!({
        "defaultAction": action,
        "defaultErrnoRet": errno,
        "architectures": [ARCHITECTURE],
        "syscalls": entries,
    }))
}

fn entry(names: &[&str], (action, errno): (&str, Option<i32>), comparisons: Vec<Value>) -> Value {
    json!({ "names": names, "action": action, "errnoRet": errno, "args": comparisons })
}

fn too_complex(call: &str) -> Refusal {
    Refusal::request(format!(
        "the seccomp profile's argument rules, up to those for {call}, are too many to merge with \
         the built-in filter for a container"
    ))
    .fix("compare fewer arguments, or use --backend namespaces")
}
