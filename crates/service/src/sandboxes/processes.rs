//! Commands that outlive the request that started them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use fumehood_policy::Receipt;
use futures_util::{Stream, StreamExt, stream};
use tokio::sync::mpsc;

use super::child::{Child, Command, Control, Input, Output, Piece, TerminalSize, Writer};
use super::fault::{Kind, Result};
use super::kept::Kept;
use super::supervisor::Supervisor;
use crate::budget::{Account, Held};

const MAX_RUNNING: usize = 64;
const MAX_ENDED: usize = 16;
const MAX_FOLLOWERS: usize = 16;
/// What a word takes beside its text.
const BYTES_OF_A_WORD: usize = 64;
/// Above any pid, so that `kill` in the sandbox cannot hit another process with one.
const FIRST_ID: u32 = 5_000_000;
/// How much of a command is kept, to list it by.
const SHOWN_BYTES: usize = 16 << 10;

#[derive(Debug, Clone)]
pub enum ProcessEvent {
    /// So many bytes of earlier output are no longer kept.
    Skipped(u64),
    Printed(Piece),
    /// The last.
    Ended(Result<Arc<Receipt>>),
}

pub struct Process {
    pub id: u32,
    /// As it was asked for, though what is very long is cut short.
    pub command: Command,
    /// A front end's own name for it.
    pub tag: Option<String>,
    state: Mutex<State>,
    /// Keeps one write from mixing with another.
    turn_to_write: tokio::sync::Mutex<()>,
}

struct State {
    control: Option<Arc<Control>>,
    input: Option<Arc<Writer>>,
    kept: Kept,
    followers: Vec<mpsc::Sender<ProcessEvent>>,
    end: Option<Result<Arc<Receipt>>>,
    /// Whether nobody saw it end, and when that was. The least are forgotten first.
    worth: Option<(bool, Instant)>,
}

/// One client's ways to the server's memory.
pub struct Accounts {
    pub requests: Account,
    pub kept_output: Account,
}

pub struct Processes {
    supervisor: Arc<Supervisor>,
    accounts: Accounts,
    all: Mutex<BTreeMap<u32, Arc<Process>>>,
    /// The next id. It is held while one starts.
    starting: tokio::sync::Mutex<u32>,
}

fn shown(command: &Command) -> Command {
    let mut room = SHOWN_BYTES;
    let mut cut = |text: &String| {
        let kept = text
            .get(..text.floor_char_boundary(room))
            .filter(|_| room > 0)?;
        room = room.saturating_sub(kept.len() + BYTES_OF_A_WORD);
        Some(kept.to_owned())
    };
    Command {
        cwd: command.cwd.as_ref().and_then(&mut cut),
        words: command.words.iter().map_while(&mut cut).collect(),
        env: (command.env.iter())
            .map_while(|(name, value)| Some((cut(name)?, cut(value)?)))
            .collect(),
        input: match &command.input {
            Input::Holding(_) => Input::Nothing,
            other => other.clone(),
        },
        ..*command
    }
}

impl Processes {
    pub(super) fn new(supervisor: Arc<Supervisor>, accounts: Accounts) -> Self {
        Self {
            supervisor,
            accounts,
            all: Mutex::default(),
            starting: FIRST_ID.into(),
        }
    }

    fn all(&self) -> MutexGuard<'_, BTreeMap<u32, Arc<Process>>> {
        self.all.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Also returns all of its events. `env` is what the command is listed with, and `command` has more.
    pub(super) async fn start(
        &self,
        command: Command,
        env: BTreeMap<String, String>,
        tag: Option<String>,
    ) -> Result<(Arc<Process>, impl Stream<Item = ProcessEvent> + use<>)> {
        let mut next = self.starting.lock().await;
        let (mut ended, running): (Vec<_>, Vec<_>) =
            self.list().into_iter().partition(|it| it.end().is_some());
        if running.len() >= MAX_RUNNING {
            let why = format!("a sandbox runs at most {MAX_RUNNING} processes: end one");
            return Err(Kind::Full.because(why));
        }
        ended.sort_by_cached_key(|it| it.state().worth);
        for old in ended.iter().rev().skip(MAX_ENDED) {
            self.all().remove(&old.id);
        }
        // It is in the server's memory, and no limit of the sandbox counts it.
        let held = self
            .accounts
            .requests
            .take(if let Input::Holding(bytes) = &command.input {
                bytes.len()
            } else {
                0
            });
        let held = held.ok_or_else(|| {
            Kind::Full.because("the server holds too much input: write it as the process runs")
        })?;
        let listed = shown(&Command {
            env,
            ..shown(&command)
        });
        let Child {
            control,
            input,
            output,
        } = Child::spawn(&self.supervisor, command).await?;
        let control = Arc::new(control);
        let process = Arc::new(Process {
            id: *next,
            command: listed,
            tag: tag.map(|it| it.chars().take(1000).collect()),
            state: Mutex::new(State {
                control: Some(control.clone()),
                input: input.map(Arc::new),
                kept: Kept::new(self.accounts.kept_output.open()),
                followers: Vec::new(),
                end: None,
                worth: None,
            }),
            turn_to_write: ().into(),
        });
        *next = next.checked_add(1).unwrap_or(FIRST_ID);
        let events = process.follow(false)?;
        self.all().insert(process.id, process.clone());
        tokio::spawn(process.clone().pass_on(output, control, held));
        Ok((process, events))
    }

    /// Those that run, and the last few that have ended.
    pub fn list(&self) -> Vec<Arc<Process>> {
        self.all().values().cloned().collect()
    }

    pub fn get(&self, id: u32) -> Result<Arc<Process>> {
        let missing = || Kind::NotFound.because(format!("the sandbox has no process {id}"));
        self.all().get(&id).cloned().ok_or_else(missing)
    }
}

impl Process {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A slow follower holds the process up, as a pipe would. With none, only the end is kept.
    async fn pass_on(self: Arc<Self>, mut output: Output, control: Arc<Control>, input: Held) {
        while let Some(piece) = output.next().await {
            let followers = self.state().keep(&piece);
            for follower in followers {
                let _ = follower.send(ProcessEvent::Printed(piece.clone())).await;
            }
        }
        let end = control.wait().await.map(Arc::new);
        drop((control, input));
        let followers = {
            let mut state = self.state();
            (state.end, state.control, state.input) = (Some(end.clone()), None, None);
            let is_unseen = state.followers.iter().all(mpsc::Sender::is_closed);
            state.worth = Some((is_unseen, Instant::now()));
            std::mem::take(&mut state.followers)
        };
        for follower in followers {
            let _ = follower.send(ProcessEvent::Ended(end.clone())).await;
        }
    }

    /// With `from_the_start`, what is kept of its earlier output comes first.
    pub fn follow(&self, from_the_start: bool) -> Result<impl Stream<Item = ProcessEvent> + use<>> {
        let (mut state, mut past) = (self.state(), Vec::new());
        if from_the_start {
            let skipped = state.kept.skipped;
            past.extend((skipped > 0).then_some(ProcessEvent::Skipped(skipped)));
            past.extend(state.kept.pieces().cloned().map(ProcessEvent::Printed));
        }
        state.followers.retain(|it| !it.is_closed());
        let (follower, mut events) = mpsc::channel(2);
        match state.end.clone() {
            Some(end) => past.push(ProcessEvent::Ended(end)),
            None if state.followers.len() < MAX_FOLLOWERS => state.followers.push(follower),
            None => {
                let why = format!("a process has at most {MAX_FOLLOWERS} followers");
                return Err(Kind::Full.because(why));
            }
        }
        Ok(stream::iter(past).chain(stream::poll_fn(move |waker| events.poll_recv(waker))))
    }

    /// `None` while it runs.
    pub fn end(&self) -> Option<Result<Arc<Receipt>>> {
        self.state().end.clone()
    }

    fn control(&self) -> Result<Arc<Control>> {
        let ended = || Kind::Stopped.because(format!("process {} has ended", self.id));
        self.state().control.clone().ok_or_else(ended)
    }

    fn input(&self) -> Result<Arc<Writer>> {
        self.control()?;
        let closed = || Kind::Invalid.because("the process's standard input is not open");
        self.state().input.clone().ok_or_else(closed)
    }

    /// Waits while the process does not read.
    pub async fn write(&self, bytes: &[u8]) -> Result<()> {
        let _turn = self.turn_to_write.lock().await;
        let closed = |_| Kind::Stopped.because("the process has closed its standard input");
        self.input()?.write(bytes).await.map_err(closed)
    }

    pub fn close_input(&self) -> Result<()> {
        if matches!(self.command.input, Input::Terminal(_)) {
            return Err(Kind::Invalid.because("a terminal cannot be closed: send it Ctrl-D"));
        }
        self.state().input = None;
        Ok(())
    }

    pub fn resize(&self, size: TerminalSize) -> Result<()> {
        let no_terminal = |_| Kind::Invalid.because("the process has no terminal");
        self.input()?.resize(size).map_err(no_terminal)
    }

    /// SIGKILL ends its descendants too.
    pub fn signal(&self, number: i32) -> Result<()> {
        match rustix::process::Signal::from_named_raw(number) {
            Some(rustix::process::Signal::KILL) => self.control()?.kill(),
            Some(_) => self.control()?.signal(number),
            None => return Err(Kind::Invalid.because(format!("{number} is no signal"))),
        }
        Ok(())
    }
}

impl State {
    /// Returns who is to be told of it.
    fn keep(&mut self, piece: &Piece) -> Vec<mpsc::Sender<ProcessEvent>> {
        self.kept.add(piece);
        self.followers.retain(|it| !it.is_closed());
        self.followers.clone()
    }
}
