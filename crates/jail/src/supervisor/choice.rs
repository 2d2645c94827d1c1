//! The two ways in, and the choice between the native backends, which is made by trying.

use std::os::fd::BorrowedFd;

use fumehood_policy::{Backend, Receipt, printable};

use super::standby::Standby;
use super::{Ended, supervise};
use crate::plan::Job;
use crate::sys::{self, seccomp::Probe};

/// Runs `job` on this process's standard streams, and ends it if `cancel` becomes readable.
///
/// This takes the process over: it must have one thread, its signals stay blocked, and threads may
/// be left waiting on its streams. Call it once, report, and exit.
pub fn execute(job: &Job, cancel: Option<BorrowedFd<'_>>) -> Receipt {
    on_the_best_backend(job, cancel, None).0
}

/// As [`execute`], but the arguments and files come once the walls are confirmed, and `report` is
/// called before they are taken down.
pub fn stand_by<T>(
    job: &Job,
    standby: &Standby,
    cancel: BorrowedFd<'_>,
    report: impl FnOnce(&Receipt) -> T,
) -> T {
    let (receipt, _leftovers) = on_the_best_backend(job, Some(cancel), Some(standby));
    report(&receipt)
}

fn on_the_best_backend(
    job: &Job,
    cancel: Option<BorrowedFd<'_>>,
    standby: Option<&Standby>,
) -> Ended {
    let attempt = |backend| supervise(job, backend, cancel, standby);
    let refused = |backend, reason: String| (Receipt::refused(backend, reason), None);
    let only =
        |backend| attempt(backend).unwrap_or_else(|refusal| refused(backend, refusal.to_string()));
    if job.policy.backend != Backend::Auto {
        return only(job.policy.backend);
    }
    // A container's filter shows at once. Other hosts let a namespace be made, and refuse its use.
    let blocked = if sys::seccomp::probe(Probe::Unshare) == Some(libc::EPERM) {
        "a filter around fumehood forbids them".into()
    } else {
        match attempt(Backend::Namespaces) {
            Err(refusal) if refusal.is_blocked => refusal.problem,
            ran => {
                return ran
                    .unwrap_or_else(|refusal| refused(Backend::Namespaces, refusal.to_string()));
            }
        }
    };
    attempt(Backend::Landlock).unwrap_or_else(|refusal| {
        let note = refusal.control.map(|_| {
            format!(
                "\n  note: this is the landlock backend, since namespaces are blocked: {}",
                printable(&blocked)
            )
        });
        refused(
            Backend::Landlock,
            format!("{refusal}{}", note.unwrap_or_default()),
        )
    })
}
