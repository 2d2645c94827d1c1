//! Chooses the walls for a job.

use std::os::fd::BorrowedFd;

use fumehood_jail::Job;
use fumehood_policy::{Backend, Receipt, Scan, ScanMode};

use crate::docker;

/// Supervises `job` on this process's own streams, and ends it if `cancel` becomes readable.
/// The process must have one thread, and should only report and exit afterwards.
pub fn run_in_this_process(job: &Job, cancel: Option<BorrowedFd<'_>>) -> Receipt {
    let mode = job.policy.scan;
    let scan = (mode != ScanMode::Off).then(|| crate::scan::of(job));
    let mut receipt = if mode == ScanMode::Refuse && scan != Some(Scan::default()) {
        let reason = "the policy runs only code that scans whole and clean\n  fix: change the code, or set `scan = \"warn\"` in the policy";
        Receipt::refused(job.policy.backend, reason)
    } else {
        execute(job, cancel)
    };
    receipt.scan = scan;
    receipt
}

fn execute(job: &Job, cancel: Option<BorrowedFd<'_>>) -> Receipt {
    let policy = &job.policy;
    let names_a_container = policy.image.is_some() || policy.runtime.is_some();
    match (policy.backend, names_a_container) {
        (Backend::Docker, _) | (Backend::Auto, true) => docker::execute(job, cancel),
        (other, true) => Receipt::refused(
            other,
            format_args!("the {other} backend has no image or runtime\n  fix: --backend docker"),
        ),
        (_, false) => fumehood_jail::execute(job, cancel),
    }
}
