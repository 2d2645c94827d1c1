//! Changes a stored sandbox's policy. Only a caller outside can, since no grant shows the store.

use std::fs::File;
use std::io::Write;
use std::time::SystemTime;

use fumehood_plan::refusal::Refusal;
use fumehood_policy::{HostRule, Policy};
use fumehood_store::{Agent, Doing, Result, Stored};

use super::connection::Connection;
use super::start::stop;

const LOG: &str = "allowed.jsonl";
const SESSIONS: &str = "sessions";

/// A running sandbox takes them at once, and every later start has them.
pub fn allow(stored: &Stored, hosts: &[&str]) -> Result<()> {
    let mut busy = stored.lock()?;
    let mut policy = busy.stored.record.policy()?;
    let before = policy.network.allow.clone();
    (policy.network.allow(hosts.iter().copied()))
        .map_err(|error| Refusal::request(error.to_string()))?;
    let added = Vec::from_iter(policy.network.allow.difference(&before).cloned());
    let mut narrowed = policy.network.urls.iter().map(|it| &it.endpoint.host);
    if let Some(host) = narrowed.find(|host| {
        added
            .iter()
            .any(|rule| rule.to_string().split(':').next() == Some(&host.to_string()))
    }) {
        let refusal = Refusal::request(format!(
            "{host} has URL rules, which a rule for the whole host does not widen"
        ));
        return Err(refusal
            .fix("make a sandbox with another --allow-url")
            .into());
    }
    let entry = serde_json::json!({
        "version": 1,
        "time": humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
        "event": "allow",
        "hosts": Vec::from_iter(added.iter().map(HostRule::to_string)),
    });
    if !added.is_empty() {
        let log = File::options()
            .create(true)
            .append(true)
            .open(stored.folder.join(LOG));
        (log.and_then(|mut log| log.write_all(format!("{entry}\n").as_bytes())))
            .doing("log the change")?;
        busy.stored.record.set_policy(&policy)?;
        busy.save(true)?;
    }
    let Some(connection) = Connection::open(stored)?.filter(|_| !added.is_empty()) else {
        return Ok(());
    };
    let refusal = |_| {
        let name = &stored.name;
        Refusal::request(format!(
            "{name} will have that from its next start, but has no gate to take it now"
        ))
        .fix(format!("fumehood stop {name}"))
    };
    Ok(connection.allow(added).map_err(refusal)?)
}

/// Gives an agent's sandbox this policy, and stops it if that is a change. Until the returned file is closed,
/// no other session can do so.
pub fn begin_session(stored: &mut Stored, policy: &Policy, agent: Agent) -> Result<File> {
    let mut busy = stored.lock()?;
    let sessions = File::options()
        .create(true)
        .append(true)
        .open(stored.folder.join(SESSIONS));
    let sessions = sessions.doing("open the sandbox's sessions")?;
    let record = &busy.stored.record;
    let is_same = |it: &Agent| {
        (&it.program, &it.instructions) == (&agent.program, &agent.instructions)
            && (&it.base_urls, &it.url_variables) == (&agent.base_urls, &agent.url_variables)
    };
    let earlier = record.policy()?;
    if (earlier.to_toml(), &earlier.file) != (policy.to_toml(), &policy.file)
        || !record.agent.as_ref().is_some_and(is_same)
    {
        let refusal = |_| {
            Refusal::request(format!(
                "{} must restart to change, and another session is using it",
                stored.name
            ))
            .fix("end that session, or start a second sandbox with --name")
        };
        sessions.try_lock().map_err(refusal)?;
        stop(&busy)?;
        let record = &mut busy.stored.record;
        record.set_policy(policy)?;
        (record.agent, record.search_path) =
            (Some(agent), std::env::var("PATH").unwrap_or_default());
        busy.save(true)?;
    }
    sessions
        .lock_shared()
        .doing("lock the sandbox's sessions")?;
    *stored = busy.stored;
    Ok(sessions)
}

/// Takes what [`begin_session`] returned. After the last session nothing is left running that could use its
/// keys, and the next one brings its own.
pub fn end_session(stored: &Stored, session: File) -> Result<()> {
    let busy = stored.lock()?;
    match session.try_lock() {
        Ok(()) => stop(&busy),
        Err(_) => Ok(()),
    }
}
