//! Loads a profile, and checks that a program could start under it.

use std::collections::BTreeSet;
use std::path::Path;

use fumehood_policy::{Denial, Outcome};
use fumehood_sys::seccomp::{Instruction, PROFILE_SIGNATURE_CALL, SIGNATURE_ERRNO};

use super::format::{self, MAX_INSTRUCTIONS, number_of};
use crate::refusal::Refusal;
use crate::seccomp::compile::{Action, Rule, Table, compile};
use crate::seccomp::rules::{self, Options, UNLISTED};

pub(super) const MAX_PROFILE_BYTES: u64 = 1 << 20;

/// No program can start, or end with a status, without these.
pub(super) const ESSENTIAL: &[&str] = &["execve", "exit_group"];

/// What the loader and the C library call as a program starts, and cannot do without.
pub(super) const LOADER_NEEDS: &[&str] = &[
    "openat",
    "read",
    "fstat",
    "newfstatat",
    "mmap",
    "mprotect",
    "close",
    "arch_prctl",
    "futex",
];

/// What they also call, and go on without unless it kills them.
pub(super) const LOADER_TRIES: &[&str] = &[
    "brk",
    "access",
    "faccessat",
    "pread64",
    "munmap",
    "set_tid_address",
    "set_robust_list",
    "rseq",
    "prlimit64",
    "getrandom",
];

#[derive(Debug)]
pub struct Profile {
    pub(super) name: String,
    pub(super) table: Table,
    /// The answer to the calls that are not in `table`.
    pub(super) unlisted: Action,
    /// Names in denying rules that this architecture has no call for.
    pub(super) unknown_names: BTreeSet<String>,
    pub(super) program: Vec<Instruction>,
}

impl Profile {
    pub fn load(path: &Path) -> Result<Self, Refusal> {
        let name = path.display().to_string();
        let profile = crate::planted::read_text(path, MAX_PROFILE_BYTES)
            .map_err(|error| error.to_string())
            .and_then(|text| Self::parse(name.clone(), &text))
            .map_err(|why| {
                Refusal::request(format!("cannot use the seccomp profile {name}: {why}"))
            })?;
        profile.require(ESSENTIAL, "no command can start and end")?;
        Ok(profile)
    }

    pub(super) fn parse(name: String, text: &str) -> Result<Self, String> {
        let format::Rules {
            mut table,
            default,
            unknown_names,
        } = format::read(text)?;
        for number in rules::table(Options::default()).into_keys() {
            table.entry(number).or_insert(Rule::always(default));
        }
        // Libraries fall back from `clone3` and its like only on ENOSYS, which the built-in filter
        // answers them with. Another error would replace that, and forbid nothing more.
        let unlisted = if matches!(default, Action::Errno(_)) {
            UNLISTED
        } else {
            default
        };
        let signature = Rule::always(Action::Errno(SIGNATURE_ERRNO));
        table.insert(PROFILE_SIGNATURE_CALL, signature);
        let program = compile(&table, unlisted);
        if program.len() > MAX_INSTRUCTIONS {
            return Err(format::TOO_COMPLEX.into());
        }
        Ok(Self {
            name,
            table,
            unlisted,
            unknown_names,
            program,
        })
    }

    pub fn program(&self) -> &[Instruction] {
        &self.program
    }

    pub fn description(&self) -> String {
        let mut text = format!("the profile {}", self.name);
        if !self.unknown_names.is_empty() {
            let names = Vec::from_iter(self.unknown_names.iter().take(20).map(String::as_str));
            text += &format!(
                " (this architecture has no call named {})",
                names.join(", ")
            );
        }
        text
    }

    /// Those of `calls` whose every answer is one that `stops`.
    pub(super) fn stopped<'a>(
        &self,
        calls: &[&'a str],
        stops: impl Fn(Action) -> bool,
    ) -> Vec<&'a str> {
        let is_stopped = |name: &&str| {
            let rule = number_of(name).and_then(|number| self.table.get(&number));
            rule.is_some_and(|rule| {
                stops(rule.otherwise) && rule.cases.iter().all(|case| stops(case.action))
            })
        };
        calls.iter().copied().filter(is_stopped).collect()
    }

    /// Those of `calls` that are denied whatever their arguments.
    pub fn denied<'a>(&self, calls: &[&'a str]) -> Vec<&'a str> {
        self.stopped(calls, |action| !action.lets_through())
    }

    /// Refuses a profile that denies any of `calls`, without which `consequence`.
    pub fn require(&self, calls: &[&str], consequence: &str) -> Result<(), Refusal> {
        let denied = self.denied(calls).join(", ");
        if denied.is_empty() {
            return Ok(());
        }
        let problem = format!(
            "the seccomp profile {} denies {denied}, without which {consequence}",
            self.name
        );
        Err(Refusal::request(problem).fix(format!("allow {denied} in the profile")))
    }

    /// The calls that keep a dynamically linked program from reaching `main`.
    pub fn obstacles_to_loading(&self) -> Vec<&'static str> {
        let kills = |action: Action| action.leniency() < UNLISTED.leniency();
        [self.denied(LOADER_NEEDS), self.stopped(LOADER_TRIES, kills)].concat()
    }

    /// Explains a failure that looks like the profile's doing. A static program may need none of
    /// the loader's calls, so their denial is no reason to refuse a run beforehand.
    pub fn blame(&self, outcome: &Outcome) -> Option<Denial> {
        let status = i32::from(outcome.exit_code());
        let obstacles = self.obstacles_to_loading().join(", ");
        let rule = format!("the seccomp profile {}", self.name);
        let failed_to_load = [
            127,
            128 + libc::SIGSYS,
            128 + libc::SIGSEGV,
            128 + libc::SIGABRT,
            // On aarch64 glibc's last resort is a breakpoint.
            128 + libc::SIGTRAP,
        ];
        if !obstacles.is_empty() && failed_to_load.contains(&status) {
            let fix = format!("allow {obstacles}, which most programs call as they start");
            return Some(Denial::new("call", obstacles, rule, fix));
        }
        (status == 128 + libc::SIGSYS).then(|| {
            let fix = "answer with SCMP_ACT_ERRNO instead, and the command can say what failed";
            Denial::new("call", "that is answered with a kill or a trap", rule, fix)
        })
    }
}
