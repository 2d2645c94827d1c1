//! What a fresh copy of the calling executable does in place of its `main`.

use std::io;
use std::os::fd::AsFd;

use fumehood_jail::remote::{self, Reply};
use fumehood_jail::{Job, Observers, resident, spawner, warm};
use fumehood_policy::{Backend, Receipt};
use fumehood_sys::channel::End;
use fumehood_sys::{files, startup};
use rustix::fs::{CWD, OFlags};

use crate::image;
use crate::order::MARKER;
pub use crate::order::{Order, command, spawn};
use crate::run::run_in_this_process;

fumehood_sys::before_main!(take_over_if_asked);

#[expect(
    clippy::exit,
    reason = "the caller's `main` must never run in the copy"
)]
fn take_over_if_asked() {
    if std::env::var_os(MARKER).is_some() && !startup::is_privileged_exec() {
        std::process::exit(if obey().is_ok() { 0 } else { 125 });
    }
}

fn obey() -> io::Result<()> {
    let order = End::<(), Order>::from(io::stdin().as_fd().try_clone_to_owned()?).receive()?;
    rustix::stdio::dup2_stdin(files::open(CWD, "/dev/null", OFlags::RDONLY)?)?;
    match order.ok_or(io::ErrorKind::InvalidData)? {
        Order::Run {
            job,
            input,
            replies,
        } => {
            rustix::stdio::dup2_stdin(input)?;
            let receipt = match serde_json::from_str::<Job>(&job) {
                Ok(job) => run_in_this_process(&job, Observers::default(), Some(replies.as_fd())),
                Err(error) => Receipt::refused(
                    Backend::Auto,
                    format_args!("the policy is not valid: {error}"),
                ),
            };
            replies.send(&Reply::Ended(receipt.into()))
        }
        Order::Supervise { mut setup, holder } => {
            match image::provide(&mut setup.policy, None, None, &mut Vec::new()) {
                Ok(_held) => remote::serve(&setup, &holder),
                Err(error) => {
                    holder.send(&Err(Receipt::refused(setup.policy.backend, error).into()))
                }
            }
        }
        #[cfg(feature = "images")]
        Order::Pull { request, answer } => image::obey(&request, &answer),
        #[cfg(feature = "images")]
        Order::Unpack(order) => fumehood_image::unpack::obey(order),
        Order::SpawnSupervisors(orders) => spawner::serve(&orders),
        Order::Reside(order) => {
            // It outlives its caller, whose own caller may be waiting for one of these to close.
            fumehood_sys::process::close_inherited()?;
            resident::serve(*order)
        }
        Order::MonitorTemplate {
            policy,
            words,
            preload,
            holder,
        } => warm::monitor_template(&policy, &words, &preload, &holder),
    }
}
