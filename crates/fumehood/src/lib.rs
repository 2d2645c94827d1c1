//! Run untrusted code inside walls that the Linux kernel enforces, with a receipt of what held.
//!
//! ```
//! use fumehood::{Command, Control, Policy, State};
//!
//! let output = Command::new("echo").arg("hello").policy(Policy::strict()).output()?;
//! assert!(output.receipt.outcome.success());
//! assert_eq!(output.stdout, b"hello\n");
//! assert_eq!(output.receipt.controls[&Control::Network].state, State::Enforced);
//! # std::io::Result::Ok(())
//! ```
//!
//! A control that cannot be confirmed stops the run before the command starts, and the receipt's
//! outcome is then [`Outcome::Refused`].
//!
//! Each run is supervised by a fresh copy of the calling executable, which this crate takes over
//! before `main`. So the caller is never forked and may have any number of threads, and there is
//! nothing to install. The calls block: from async code, use `spawn_blocking`.

#![warn(missing_docs)]

mod backend;
mod child;
mod command;
mod docker;
mod helper;
mod load;
mod policy;
mod qinglong;
mod scan;
#[allow(missing_docs, reason = "it is internal")]
mod standby;
#[allow(missing_docs, reason = "it is internal")]
mod template;

pub use child::{Child, Output};
pub use command::{Command, Stdio};
pub use fumehood_policy::{
    Backend, Control, ControlReport, Denial, Finding, Image, Outcome, Receipt, Scan, State,
    Traffic, Unscanned, Usage,
};
pub use load::PolicyError;
pub use policy::Policy;

/// For fumehood's own command line and service. Nothing here is promised.
#[doc(hidden)]
pub mod internal {
    pub use fumehood_jail::desk::Unusable;
    pub use fumehood_jail::parts::Blocking;
    pub use fumehood_jail::parts::planted::{self, read_text};
    pub use fumehood_jail::{
        Excerpt, Job, Nursery, OnDenial, Program, Transcript, before_main, resolve_without_plugins,
    };

    pub use crate::backend::run_in_this_process;
    pub use crate::load::{load_policy, resolve_path};
    pub use crate::scan::{of_delivered as scan_delivered, refusal as scan_refusal};
    pub use crate::standby::{Delivery, Finished, Sandbox};
    pub use crate::template::Template;
}
