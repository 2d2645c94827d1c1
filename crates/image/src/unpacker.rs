//! Starts an unpacker, feeds it, and reads its answer.

use std::fs;
use std::io::{self, PipeWriter, Read};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use fumehood_store::random_id;
use fumehood_sys::channel::Fd;
use fumehood_sys::folders;
use serde::de::DeserializeOwned;

use crate::cache::Cache;
use crate::source::fault;
use crate::unpack::{Contents, Order, Task};

/// Gives the command for a fresh process that obeys the order.
pub type Unpacker = fn(Order) -> io::Result<Command>;

const PIPE_BYTES: usize = 1 << 20;
const MAX_CONTENTS_BYTES: u64 = 256 << 10;
const MAX_MEMBERS_BYTES: u64 = 64 << 20;

/// The cache, with the means to parse hostile archives in it.
#[derive(Clone, Copy)]
pub struct Unpackers<'a> {
    pub cache: &'a Cache,
    pub start: Unpacker,
}

impl Unpackers<'_> {
    /// Whether one can be confined here.
    pub fn try_one(self) -> io::Result<()> {
        self.in_a_draft(|draft| self.ask::<(), Contents>(draft, Task::Unpack, |_| Ok(())))
            .map(drop)
    }

    /// The draft is a folder with an empty `tree`. It is removed afterwards, unless `act` has moved it.
    pub fn in_a_draft<T>(self, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let draft = (self.cache.folder("partial")).join(random_id().map_err(io::Error::other)?);
        let acted = fs::create_dir_all(draft.join("tree")).and_then(|()| act(&draft));
        let _ = folders::remove(&draft);
        acted
    }

    /// Returns the result of `feed`, and the answer. The unpacker's root is the draft's `tree`.
    ///
    /// It gets a pipe even if the input is a file, since it could link a file into its root and write to it.
    pub fn ask<Fed, Answer: DeserializeOwned>(
        self,
        draft: &Path,
        task: Task,
        feed: impl FnOnce(PipeWriter) -> io::Result<Fed>,
    ) -> io::Result<(Fed, Answer)> {
        let (input, pipe) = io::pipe()?;
        let _ = rustix::pipe::fcntl_setpipe_size(&pipe, PIPE_BYTES);
        let most = match task {
            Task::Unpack => MAX_CONTENTS_BYTES,
            Task::List { .. } => MAX_MEMBERS_BYTES,
        };
        let order = Order {
            folder: draft.join("tree"),
            input: Fd(input.into()),
            task,
        };
        let child = (self.start)(order)?
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        match (feed(pipe), answer_of(child, most)) {
            (Err(error), answer) if error.kind() == io::ErrorKind::BrokenPipe => {
                answer.and(Err(error))
            }
            (fed, answer) => Ok((fed?, answer?)),
        }
    }
}

fn answer_of<T: DeserializeOwned>(mut child: Child, most: u64) -> io::Result<T> {
    let mut text = Vec::new();
    let read = (child.stdout.take()).map(|it| it.take(most).read_to_end(&mut text));
    // Nothing may write to its files from here on.
    let _ = child.kill();
    child.wait().and(read.transpose())?;
    let answer = serde_json::from_slice::<Result<T, String>>(&text);
    answer
        .unwrap_or(Err("its unpacker died, perhaps for want of memory".into()))
        .map_err(fault)
}
