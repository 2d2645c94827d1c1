//! A server's sandboxes, which run only while it does.

use fumehood_policy::Policy;
use fumehood_store::{Doing, Result, Stored};

use super::connection::Connection;
use super::create::first_that_starts;
pub use super::start::Server;
use super::start::{Need, claim, connect_to, start, stop};

/// Returns once it is running.
pub fn create(name: &str, policy: &Policy, server: &Server<'_>) -> Result<Stored> {
    let (busy, ()) = first_that_starts(Some(name), policy, false, None, &mut |_, _| {}, |busy| {
        start(busy, Need::Serving(server), &mut Vec::new())
    })?;
    Ok(busy.stored)
}

/// `policy` takes the place of the stored one, since the server's ceiling may have changed.
pub fn restart(stored: &Stored, policy: &Policy, server: &Server<'_>) -> Result<Connection> {
    let mut busy = stored.lock()?;
    // `fumehood exec` may have started it, under an earlier server's policy.
    stop(&busy)?;
    busy.stored.record.set_policy(policy)?;
    busy.stored.record.search_path = std::env::var("PATH").unwrap_or_default();
    busy.save(false)?;
    Ok(connect_to(&busy, Need::Serving(server), &mut Vec::new())?.0)
}

/// Its files are always copied. No disk limit covers a shared layer, so forks could pile those up.
pub fn fork(from: &Stored, name: &str) -> Result<Stored> {
    let mut busy = from.lock()?;
    let frozen = Connection::open(from)?.map(Connection::freeze).transpose();
    let frozen = frozen.doing("freeze the sandbox")?;
    let _stopped = frozen.is_none().then(|| claim(&busy)).transpose()?;
    Ok(busy.fork(name, false, &mut |_, _| {})?.stored)
}
