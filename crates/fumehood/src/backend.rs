//! Chooses the walls for a job.

use std::os::fd::BorrowedFd;

use fumehood_jail::Job;
use fumehood_policy::Receipt;

/// Supervises `job` on this process's own streams, and ends it if `cancel` becomes readable.
/// The process must have one thread, and should only report and exit afterwards.
pub fn run_in_this_process(job: &Job, cancel: Option<BorrowedFd<'_>>) -> Receipt {
    fumehood_jail::execute(job, cancel)
}
