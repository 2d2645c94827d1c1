//! Chooses the walls for a job.

use std::os::fd::BorrowedFd;

use fumehood_jail::{Job, Observers};
use fumehood_policy::{Backend, Receipt, ScanMode};

use crate::{docker, image, scan, stored};

/// Supervises `job` on this process's own streams, and ends it if `cancel` becomes readable.
/// The process must have one thread, and should only report and exit afterwards.
pub fn run_in_this_process(
    job: &Job,
    observers: Observers,
    cancel: Option<BorrowedFd<'_>>,
) -> Receipt {
    let scan = (job.policy.scan != ScanMode::Off).then(|| scan::of(job));
    let mut receipt = scan::refusal(&job.policy, scan.as_ref())
        .unwrap_or_else(|| execute(job, observers, cancel));
    receipt.scan = scan;
    receipt
}

fn execute(job: &Job, observers: Observers, cancel: Option<BorrowedFd<'_>>) -> Receipt {
    let policy = &job.policy;
    if policy.rootfs.is_some() {
        return in_an_image(job.clone(), observers, cancel);
    }
    let names_a_container = policy.image.is_some() || policy.runtime.is_some();
    match (policy.backend, names_a_container) {
        (Backend::Docker, _) | (Backend::Auto, true) => {
            docker::execute(job, observers.transcript, cancel)
        }
        (other, true) => Receipt::refused(
            other,
            format_args!("the {other} backend has no image or runtime\n  fix: --backend docker"),
        ),
        (_, false) => fumehood_jail::run(job, observers, cancel),
    }
}

fn in_an_image(mut job: Job, observers: Observers, cancel: Option<BorrowedFd<'_>>) -> Receipt {
    let mut warnings = Vec::new();
    let mut receipt = match image::provide(&mut job.policy, None, None, &mut warnings) {
        Ok(_held) if fumehood_sys::mount::tmpfs_has_user_attributes() => {
            fumehood_jail::run(&job, observers, cancel)
        }
        Ok(_held) => stored::run_in_the_store(&job, observers, cancel),
        Err(error) => Receipt::refused(job.policy.backend, error),
    };
    receipt.warnings.append(&mut warnings);
    receipt
}
