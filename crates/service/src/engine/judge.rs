//! Runs a program on each case, and gives each a verdict.
//!
//! An expected answer stays in this process, or goes to the checker's sandbox. It never enters one
//! in which the program or its compiler runs.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

use fumehood_policy::{Control, Outcome};

use super::ceilings::Allowance;
use super::program::Program;
use super::session::{Ran, Role, Session, Step};
use crate::slots::Slot;
use crate::task::{Case, Data, Error, Graded, Grading, Stage, Verdict};

/// What a reply keeps of its cases' output, in equal parts. All of it is judged.
const MOST_KEPT_BYTES: usize = 32 << 20;
/// For each case, so that a thousand stay small.
const MOST_KEPT_DENIALS: usize = 20;
const MOST_FEEDBACK_BYTES: usize = 4 << 10;
/// The ICPC's problem package format chose statuses that no crash gives.
const ACCEPTED: i32 = 42;
const REJECTED: i32 = 43;
const MESSAGE_FILE: &str = "judgemessage.txt";
const CHECKERS_FILES: [&str; 2] = ["judge.in", "judge.ans"];

pub fn checkers_arguments() -> Vec<String> {
    Vec::from_iter(CHECKERS_FILES.into_iter().chain(["./"]).map(String::from))
}

pub struct Judge<'a> {
    pub grading: &'a Grading,
    pub program: &'a Program<'a>,
    /// One for each case.
    pub allowances: &'a [Allowance],
    pub checker: Option<(&'a Program<'a>, Allowance)>,
}

/// What the threads of one request share.
struct Progress {
    next: AtomicUsize,
    /// No case from here on counts.
    end: AtomicUsize,
    results: Mutex<BTreeMap<usize, Result<Graded, Error>>>,
}

impl Judge<'_> {
    /// Also uses slots that nobody else wants. The result is as if the cases had run in order.
    pub fn grade(&self, session: &mut Session<'_>, slot: &Slot) -> Result<Vec<Graded>, Error> {
        let count = self.grading.cases.len();
        let progress = &Progress {
            next: 0.into(),
            end: count.into(),
            results: Mutex::default(),
        };
        let left = || {
            progress
                .end
                .load(Ordering::SeqCst)
                .saturating_sub(progress.next.load(Ordering::SeqCst))
        };
        std::thread::scope(|scope| {
            loop {
                for spare in (1..left()).map_while(|_| slot.another()) {
                    let mut session = session.sibling();
                    let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
                        while self.take_a_case(&mut session, progress) && !spare.is_wanted() {}
                    });
                }
                if !self.take_a_case(session, progress) || left() == 0 {
                    break;
                }
                slot.give_way();
            }
        });
        let mut results = progress
            .results
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let end = progress.end.load(Ordering::SeqCst);
        let result = |number| {
            results
                .remove(&number)
                .filter(|_| number < end)
                .unwrap_or(Ok(Graded::default()))
        };
        (0..count).map(result).collect()
    }

    /// Returns whether there was one.
    fn take_a_case(&self, session: &mut Session<'_>, progress: &Progress) -> bool {
        let number = progress.next.fetch_add(1, Ordering::SeqCst);
        let case = self
            .grading
            .cases
            .get(number)
            .zip(self.allowances.get(number));
        let Some((case, allowance)) = case.filter(|_| number < progress.end.load(Ordering::SeqCst))
        else {
            return false;
        };
        let graded = self.grade_one(session, number, case, *allowance);
        let goes_on =
            |it: &Graded| it.verdict == Verdict::Accepted || !self.grading.stop_at_first_failure;
        if !graded.as_ref().is_ok_and(goes_on) {
            progress.end.fetch_min(number + 1, Ordering::SeqCst);
        }
        (progress
            .results
            .lock()
            .unwrap_or_else(PoisonError::into_inner))
        .insert(number, graded);
        session.tidy();
        true
    }

    fn grade_one(
        &self,
        session: &mut Session<'_>,
        number: usize,
        case: &Case,
        allowance: Allowance,
    ) -> Result<Graded, Error> {
        let Ran {
            mut stage, stdout, ..
        } = session.run(&Step {
            stdin: &case.stdin.0,
            role: Role::Case,
            ..self.program.step(allowance)
        })?;
        let (mut feedback, grading) = (None, self.grading);
        let verdict = match (
            self.failure(&stage, allowance),
            self.checker,
            &case.expected,
        ) {
            (Some(verdict), ..) => verdict,
            (None, Some(checker), _) => {
                let (verdict, said) = check(session, checker, number, case, &stdout)?;
                feedback = Some(said);
                verdict
            }
            (None, None, Some(expected))
                if !grading
                    .compare
                    .accepts(&stdout, &expected.0, grading.tolerance) =>
            {
                Verdict::WrongAnswer
            }
            (None, None, _) => Verdict::Accepted,
        };
        // Java and Python exit with 0 if only a thread of the program's has failed.
        let has_lost_a_thread = || stage.stderr().contains("Exception in thread");
        let verdict = match verdict {
            Verdict::WrongAnswer
                if has_lost_a_thread() && self.program.has_run_out_of_memory(&stage) =>
            {
                Verdict::MemoryLimit
            }
            other => other,
        };
        stage.receipt.denials.truncate(MOST_KEPT_DENIALS);
        stage.receipt.denials.shrink_to_fit();
        let is_truncated = stage.truncate(MOST_KEPT_BYTES / 2 / grading.cases.len().max(1));
        Ok(Graded {
            verdict,
            stage: Some(stage),
            is_truncated,
            feedback,
        })
    }

    fn failure(&self, stage: &Stage, allowance: Allowance) -> Option<Verdict> {
        let used = u128::from(stage.receipt.usage.cpu_ms);
        Some(match &stage.receipt.outcome {
            Outcome::Limit {
                limit: Control::Time | Control::Cpu,
            } => Verdict::TimeLimit,
            Outcome::Limit {
                limit: Control::Memory,
            } => Verdict::MemoryLimit,
            Outcome::Limit {
                limit: Control::Output | Control::Disk,
            } => Verdict::OutputLimit,
            // It ended between two of the supervisor's looks.
            _ if (allowance.limits.cpu_time).is_some_and(|most| used > most.0.as_millis()) => {
                Verdict::TimeLimit
            }
            outcome if outcome.success() => return None,
            _ if self.program.has_run_out_of_memory(stage) => Verdict::MemoryLimit,
            _ => Verdict::RuntimeError,
        })
    }
}

fn check(
    session: &mut Session<'_>,
    (checker, allowance): (&Program<'_>, Allowance),
    number: usize,
    case: &Case,
    printed: &[u8],
) -> Result<(Verdict, String), Error> {
    let given = [
        case.stdin.clone(),
        case.expected.clone().unwrap_or_default(),
    ];
    let allowance = allowance.with_room_for(&given.each_ref().map(|it| it.0.len() as u64));
    let mut files = checker.files.clone();
    files.extend(CHECKERS_FILES.map(String::from).into_iter().zip(given));
    let ran = session.run(&Step {
        files: Some(&files),
        stdin: printed,
        fetch: &[MESSAGE_FILE.into()],
        role: Role::Case,
        ..checker.step(allowance)
    })?;
    let written = ran.files.get(MESSAGE_FILE).and_then(Data::as_text);
    let mut said = written.map_or_else(|| ran.stage.text(|_| true), String::from);
    said.truncate(said.floor_char_boundary(MOST_FEEDBACK_BYTES));
    said.shrink_to_fit();
    let ending = match ran.stage.receipt.outcome {
        Outcome::Exited { code: ACCEPTED } => return Ok((Verdict::Accepted, said)),
        Outcome::Exited { code: REJECTED } => return Ok((Verdict::WrongAnswer, said)),
        Outcome::Limit { limit } => format!("passed the {limit} limit"),
        other => format!("ended with status {}", other.exit_code()),
    };
    Err(Error::Invalid(format!(
        "on cases[{number}] the checker {ending}, and not with {ACCEPTED} to accept or {REJECTED} to reject: {said}"
    )))
}
