//! A thread of init that makes the command's writes for it, if the rules allow them.
//!
//! It copies each argument once, resolves it to a descriptor, judges what was reached and acts on
//! that descriptor. It is inside the same mounts and Landlock as the command, with no capability,
//! so a mistake here reaches no further than the grants. Every change to a name passes through it,
//! one at a time, and the guards of runs that share a folder take turns. So nothing can be moved
//! between its judging and its acting.
//!
//! It takes on each caller's umask and working folder, and since containers deny `unshare`, all of
//! init does with it. Once the command has started, nothing else in init may depend on either.

mod bind;
mod caller;
mod change;
mod descriptors;
mod event;
mod filter;
mod git;
mod handoff;
mod hard_links;
mod host;
mod judge;
mod lower;
mod made;
mod masks;
mod memory;
mod moved;
mod moves;
mod names;
mod observe;
mod open;
mod reach;
mod redirects;
mod replace;
mod request;
mod resolve;
mod serve;
mod sizes;
mod tracers;
mod turns;
mod walk;
mod watches;

pub use event::{Event, IRREPLACEABLE, NEEDS_NAMESPACES, Operation, Report};
pub use filter::for_guard as own_filter;
pub use host::{Host, confirm_sockets, has_listener, judge_sockets};
pub use memory::Memory;
pub use serve::{Prepared, Started, canary, confirm_writes, judge_write, prepare};
