//! A supervisor whose sandbox another process holds.
//!
//! The holder has one channel for the sandbox, and one for each command. Closing either ends what it
//! stands for, so nothing outlives its holder.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;

use fumehood_policy::{Backend, Receipt};
use fumehood_sys::channel::End;
use serde::{Deserialize, Serialize};

use crate::exec::Exec;
use crate::protocol::{Fetched, Id};
use crate::sandbox::{Event, Observers, Sandbox, Setup};
use crate::streams::Streams;

/// The backend of a confirmed sandbox, or the receipt of a refusal.
pub type Created = Result<Backend, Box<Receipt>>;
pub type HolderEnd = End<Spawn, Created>;
pub type SupervisorEnd = End<Created, Spawn>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Spawn {
    pub exec: Exec,
    pub streams: Streams,
    pub replies: End<Reply, ()>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Fetched(Fetched),
    /// The sandbox failed beneath the command.
    Lost,
    /// The last.
    Ended(Box<Receipt>),
}

/// Returns once the walls are down.
pub fn serve(setup: &Setup, holder: &SupervisorEnd) -> io::Result<()> {
    serve_in(Sandbox::create(setup), holder)
}

pub(crate) fn serve_in(
    created: Result<Sandbox, Box<Receipt>>,
    holder: &SupervisorEnd,
) -> io::Result<()> {
    let mut sandbox = match created {
        Ok(sandbox) => sandbox,
        Err(refusal) => return holder.send(&Err(refusal)),
    };
    holder.send(&Ok(sandbox.plan().backend))?;
    // Each with whether its holder has asked to end it.
    let mut commands: BTreeMap<Id, (End<Reply, ()>, bool)> = BTreeMap::new();
    loop {
        let wanted = Vec::from_iter(commands.iter().filter(|(_, (_, is_killed))| !is_killed));
        let (ids, mut watched): (Vec<Id>, Vec<_>) = wanted
            .iter()
            .map(|(id, (replies, _))| (**id, replies.as_fd()))
            .unzip();
        watched.push(holder.as_fd());
        match sandbox.wait(&watched)? {
            Event::Readable(place) => match ids.get(place) {
                Some(&id) => {
                    commands
                        .entry(id)
                        .and_modify(|(_, is_killed)| *is_killed = true);
                    sandbox.kill(id);
                }
                None => {
                    let Some(Spawn {
                        exec,
                        streams,
                        replies,
                    }) = holder.receive()?
                    else {
                        break;
                    };
                    commands.insert(
                        sandbox.spawn(exec, streams, Observers::default()),
                        (replies, false),
                    );
                }
            },
            Event::Fetched(id, fetched) => {
                let _ =
                    (commands.get(&id)).map(|(replies, _)| replies.send(&Reply::Fetched(fetched)));
            }
            Event::Ended(id, receipt) => {
                let lost = commands.get(&id).filter(|_| sandbox.is_lost(&receipt));
                let _ = lost.map(|(replies, _)| replies.send(&Reply::Lost));
                let _ =
                    (commands.remove(&id)).map(|(replies, _)| replies.send(&Reply::Ended(receipt)));
            }
            Event::Stopped(..) => {}
            Event::Over => return Ok(()),
        }
    }
    for (id, receipt) in sandbox.end() {
        let _ = (commands.get(&id)).map(|(replies, _)| replies.send(&Reply::Ended(receipt.into())));
    }
    Ok(())
}
