//! System V shared memory, which PostgreSQL cannot start without. Its keys and ids are the whole host's,
//! so the guard makes each segment, keeps the keys to itself, and lets only its own ids through.

use std::collections::HashMap;

use fumehood_plan::{Ceilings, Plan};
use fumehood_sys::notify::Answer;
use fumehood_sys::segment::Segment;
use rustix::io::{Errno, Result};
use syscalls::Sysno;

use crate::caller::Caller;
use crate::replace::errno;

pub const CALLS: [Sysno; 3] = [Sysno::shmget, Sysno::shmat, Sysno::shmctl];
/// The host has 4,096 in all.
const MAX_AT_ONCE: usize = 128;
/// An id comes round again after two million segments. A command that could make so many could hold up
/// a `shmat` that was let through until its id was that of a host's segment.
const MAX_EVER: u32 = 100_000;

struct Own {
    segment: Segment,
    key: i32,
    bytes: u64,
}

pub struct Segments {
    by_id: HashMap<i32, Own>,
    /// Removed by the command, and perhaps still attached.
    removed: Vec<Own>,
    made: u32,
    /// For all together, since one that the command has detached may not count as its memory.
    max_bytes: u64,
}

impl Segments {
    pub fn new(plan: &Plan) -> Self {
        Self {
            by_id: HashMap::new(),
            removed: Vec::new(),
            made: 0,
            max_bytes: plan.ceilings.memory.unwrap_or_else(Ceilings::ram),
        }
    }

    pub fn handle(&mut self, caller: &Caller<'_>, call: Sysno) -> Result<Answer> {
        let [first, second, third, ..] = caller.call.arguments;
        if call == Sysno::shmget {
            return self
                .get(first as i32, second, third as i32)
                .map(Answer::Number);
        }
        let own = self.by_id.get(&(first as i32)).ok_or(Errno::INVAL)?;
        match (call, second as i32) {
            (Sysno::shmat, _) => return Ok(Answer::Continue),
            (_, libc::IPC_STAT) => {
                caller.write(third, &own.segment.status(own.key).map_err(errno)?)?
            }
            (_, libc::IPC_RMID) => {
                self.removed.extend(self.by_id.remove(&(first as i32)));
                self.removed
                    .retain(|own| own.segment.is_attached_by_others());
            }
            _ => return Err(Errno::PERM),
        }
        Ok(Answer::Done)
    }

    fn get(&mut self, key: i32, bytes: u64, flags: i32) -> Result<i32> {
        let is_private = key == libc::IPC_PRIVATE;
        let is_exclusive = flags & libc::IPC_CREAT != 0 && flags & libc::IPC_EXCL != 0;
        match self
            .by_id
            .values()
            .find(|own| !is_private && own.key == key)
        {
            Some(_) if is_exclusive => return Err(Errno::EXIST),
            Some(own) => {
                return (bytes <= own.bytes)
                    .then_some(own.segment.id)
                    .ok_or(Errno::INVAL);
            }
            None if !is_private && flags & libc::IPC_CREAT == 0 => return Err(Errno::NOENT),
            None => {}
        }
        self.removed
            .retain(|own| own.segment.is_attached_by_others());
        let all = || self.by_id.values().chain(&self.removed);
        let total = all().map(|own| own.bytes).fold(bytes, u64::saturating_add);
        if total > self.max_bytes || all().count() >= MAX_AT_ONCE || self.made >= MAX_EVER {
            return Err(Errno::NOSPC);
        }
        let segment = Segment::create(bytes as usize).map_err(errno)?;
        let id = segment.id;
        self.made += 1;
        self.by_id.insert(
            id,
            Own {
                segment,
                key,
                bytes,
            },
        );
        Ok(id)
    }
}
