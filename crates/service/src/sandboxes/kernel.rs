//! An interpreter that runs cells, one at a time.

use std::collections::BTreeMap;
use std::time::Duration;

use fumehood_policy::{Control, ControlReport, Outcome, Receipt, State, Time};
use rustix::process::Signal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::{Instant, sleep, sleep_until};

use super::child::{Child, Piece};
use super::fault::{Kind, Result};
use super::frames::{Frames, Item};
use super::lease::random;
use super::supervisor::Host;
use crate::budget::Held;
use crate::engine::Decoders;
use crate::json::mend_surrogates;
use crate::task::Chunk;

const PYTHON: &str = concat!(
    include_str!("kernels/kernel.py"),
    "\0",
    include_str!("kernels/display.py"),
    "\0",
    include_str!("kernels/magics.py"),
);
/// Takes that text from standard input, which is quicker than from the arguments.
const PYTHON_LOADER: &str = "import os, sys
text, size = b'', int(sys.argv[1])
while len(text) < size: text += os.read(0, size - len(text)) or sys.exit()
text, *sys.argv[1:] = text.decode().split('\\0')
exec(text)";
const JAVASCRIPT: &str = include_str!("kernels/kernel.js");

/// After an interrupt: the wait for a second one, and from that for the kill.
const PATIENCE: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(2)];
const WAKING_PATIENCE: Duration = Duration::from_secs(60);
/// An error is told even when the output has no more room.
const MOST_SPARE_BYTES: usize = 256 << 10;
const BYTES_OF_AN_EVENT: usize = 128;
const MOST_LAST_WORDS: usize = 4096;
/// What is printed between cells is dropped, and no faster than a piece in this time.
const DRAINING_PAUSE: Duration = Duration::from_millis(10);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    Python,
    JavaScript,
}

impl Language {
    pub fn parse(name: &str) -> Result<Self> {
        match name.trim().to_lowercase().as_str() {
            "python" | "python3" | "py" => Ok(Self::Python),
            "javascript" | "js" | "node" => Ok(Self::JavaScript),
            other => Err(Kind::Invalid.because(format!(
                "cells are in python or javascript, and not in \"{other:.100}\": run that as a command"
            ))),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::JavaScript => "javascript",
        }
    }

    pub(super) fn words(self, host: &Host) -> Vec<String> {
        let size = PYTHON.len().to_string();
        let words = match self {
            Self::Python => vec![&*host.python, "-c", PYTHON_LOADER, &size],
            Self::JavaScript => vec![&*host.node, "-e", JAVASCRIPT],
        };
        words.into_iter().map(Into::into).collect()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct CellError {
    pub name: String,
    pub value: String,
    pub traceback: String,
}

#[derive(Debug)]
pub struct CellResult {
    /// Whether it is the value of the last expression.
    pub is_main: bool,
    /// By media type. Each is JSON, which is left unparsed so that it takes no more room than was counted.
    pub data: BTreeMap<String, Box<RawValue>>,
}

impl CellResult {
    /// `None` unless it has a string of that media type.
    pub fn text(&self, media_type: &str) -> Option<String> {
        serde_json::from_str(&mend_surrogates(self.data.get(media_type)?.get())).ok()
    }
}

pub struct CellEnd {
    /// The cell's number in its context, from 1.
    pub count: u64,
    pub error: Option<CellError>,
    /// Whether the variables of earlier cells are gone.
    pub is_state_lost: bool,
    pub receipt: Receipt,
    /// Counts the cell's output against the server's memory.
    pub _held: Held,
}

pub enum CellEvent {
    Printed(Chunk),
    Result(CellResult),
    /// The last.
    Ended(Result<Box<CellEnd>>),
}

/// One cell, as the kernel is to run it.
pub struct Job {
    pub code: String,
    pub env: BTreeMap<String, String>,
    pub timeout: Option<Duration>,
    pub output_limit: usize,
    pub held: Held,
    /// If its receiver goes, the cell is interrupted.
    pub events: UnboundedSender<CellEvent>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum MessageType {
    Result,
    Error,
    Done,
}

#[derive(Deserialize)]
struct Message {
    r#type: MessageType,
    #[serde(default)]
    main: bool,
}

#[derive(Deserialize)]
struct Bundle<'a> {
    #[serde(borrow)]
    data: &'a RawValue,
}

/// The server keeps these for each cell, so the interpreter's own receipt does not have them.
fn limits_of(job: &Job) -> impl Iterator<Item = (Control, ControlReport)> {
    let time = job.timeout.map(|it| (Control::Time, Time(it).to_string()));
    let bytes = Some(job.output_limit).filter(|it| *it != usize::MAX);
    let output = bytes.map(|it| (Control::Output, format!("{it} bytes")));
    time.into_iter().chain(output).map(|(control, limit)| {
        let mechanism = "the server interrupts the cell, and kills its interpreter if it goes on";
        let evidence = format!("the limit is {limit}");
        (
            control,
            ControlReport::new(State::Supervised, mechanism, evidence),
        )
    })
}

pub struct Kernel {
    child: Child,
    mark: String,
    /// What it must read before its first cell.
    unsent: &'static str,
    /// Of standard output and error.
    frames: [Frames; 2],
}

/// What has come of the cell that is running.
struct Progress {
    job: Job,
    decoders: Decoders,
    /// `None` while the rest of one that is too large is passed over.
    message: Option<Vec<u8>>,
    error: Option<CellError>,
    is_done: [bool; 2],
    printed: usize,
    limit: Option<Control>,
}

impl Progress {
    fn has_room_for(&mut self, bytes: usize) -> bool {
        self.printed = self.printed.saturating_add(bytes);
        let fits = self.printed <= self.job.output_limit
            && self.job.held.grow(bytes + BYTES_OF_AN_EVENT).is_some();
        if !fits {
            self.printed = usize::MAX;
            self.limit.get_or_insert(Control::Output);
        }
        fits
    }

    fn print(&mut self, is_error: bool, bytes: &[u8], is_last: bool) {
        let room = self.job.output_limit.saturating_sub(self.printed);
        let (kept, rest) = bytes.split_at(room.min(bytes.len()));
        if (is_last || self.has_room_for(kept.len()))
            && let Some(chunk) = self.decoders.decode(is_error, kept, is_last)
        {
            let _ = self.job.events.send(CellEvent::Printed(chunk));
        }
        if !rest.is_empty() {
            self.has_room_for(rest.len());
        }
    }

    fn take(&mut self, is_error: bool, item: Item) {
        match item {
            Item::Text(bytes) => self.print(is_error, &bytes, false),
            Item::Frame { .. } if is_error => self.is_done[1] = true,
            Item::Frame { piece, is_last } => {
                let mut message = self.message.take();
                message.iter_mut().for_each(|it| it.extend(&piece));
                let is_small = message
                    .as_ref()
                    .is_some_and(|it| it.len() <= MOST_SPARE_BYTES);
                message = message.filter(|_| is_small || self.has_room_for(piece.len()));
                if is_last {
                    message
                        .replace(Vec::new())
                        .inspect(|whole| self.hear(whole));
                }
                self.message = message;
            }
        }
    }

    /// What is not a message is ignored, since the cell's own code could have written it.
    fn hear(&mut self, json: &[u8]) {
        let Ok(Message { r#type, main }) = serde_json::from_slice(json) else {
            return;
        };
        match r#type {
            MessageType::Done => self.is_done[0] = true,
            MessageType::Error => self.error = serde_json::from_slice(json).ok(),
            MessageType::Result => {
                if self.has_room_for(json.len().min(MOST_SPARE_BYTES))
                    && let Some(data) = media_in(json)
                {
                    let result = CellResult {
                        is_main: main,
                        data,
                    };
                    let _ = self.job.events.send(CellEvent::Result(result));
                }
            }
        }
    }
}

/// `None` if it has so many types that their names would take more room than was counted.
fn media_in(json: &[u8]) -> Option<BTreeMap<String, Box<RawValue>>> {
    struct Few;
    impl<'de> serde::de::Visitor<'de> for Few {
        type Value = BTreeMap<String, Box<RawValue>>;

        fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            formatter.write_str("data by media type")
        }

        fn visit_map<M: serde::de::MapAccess<'de>>(
            self,
            mut map: M,
        ) -> std::result::Result<Self::Value, M::Error> {
            const MOST_TYPES: usize = 32;
            std::iter::from_fn(|| map.next_entry().transpose())
                .take(MOST_TYPES)
                .collect()
        }
    }
    let Bundle { data } = serde_json::from_slice(json).ok()?;
    serde::Deserializer::deserialize_map(data, Few).ok()
}

fn error(name: &str, value: String, cause: Option<CellError>) -> CellError {
    CellError {
        name: name.into(),
        value,
        traceback: cause.map(|it| it.traceback).unwrap_or_default(),
    }
}

fn death(receipt: &Receipt) -> CellError {
    let how = match &receipt.outcome {
        Outcome::Exited { code: 126 | 127 } if !receipt.denials.is_empty() => {
            let why = receipt
                .denials
                .iter()
                .map(|it| format!("{}: {}", it.target, it.rule));
            format!("did not start ({})", Vec::from_iter(why).join("; "))
        }
        Outcome::Exited { code } => format!("exited with status {code}"),
        Outcome::Signaled { signal } => format!("was ended by signal {signal}"),
        Outcome::Limit { limit } => format!("was ended by the {limit} limit"),
        Outcome::Refused { reason } => format!("did not start ({reason})"),
        _ => "ended".into(),
    };
    let value = format!("the interpreter {how}. Its variables are gone, and the files stay");
    error("InterpreterDied", value, None)
}

impl Kernel {
    pub fn new(child: Child, language: Language) -> Result<Self> {
        let mark = random(16)?;
        Ok(Self {
            child,
            frames: [Frames::new(&mark), Frames::new(&mark)],
            mark,
            unsent: if language == Language::Python {
                PYTHON
            } else {
                ""
            },
        })
    }

    /// Drops what is printed between cells. Returns if the kernel ends.
    pub async fn rest(&mut self) {
        while let Some(Piece { is_error, bytes }) = self.child.output.next().await {
            let [of_output, of_error] = &mut self.frames;
            (if is_error { of_error } else { of_output }).add(&bytes);
            sleep(DRAINING_PAUSE).await;
        }
    }

    /// Call it before each cell. Fails if the kernel must be given none.
    pub async fn woken(self) -> Result<Self> {
        let woken = tokio::time::timeout(WAKING_PATIENCE, self.child.control.wake()).await;
        woken.map_err(|_| Kind::Stopped.because("the sandbox does not answer"))??;
        Ok(self)
    }

    /// Returns the kernel, if it lives on.
    pub async fn run(mut self, job: Job, count: u64, was_state_lost: bool) -> Option<Self> {
        let (started, events) = (Instant::now(), job.events.clone());
        let mut progress = Progress {
            job,
            decoders: Decoders::new(),
            message: Some(Vec::new()),
            error: None,
            is_done: [false; 2],
            printed: 0,
            limit: None,
        };
        let has_answered = self.attend(&mut progress, count).await;
        [false, true]
            .into_iter()
            .for_each(|is_error| progress.print(is_error, &[], true));
        let Progress {
            job,
            error: said,
            limit,
            ..
        } = progress;
        let last_words = said.as_ref().map(|CellError { traceback, .. }| {
            let start =
                traceback.ceil_char_boundary(traceback.len().saturating_sub(MOST_LAST_WORDS));
            traceback.get(start..).unwrap_or_default().into()
        });
        let ended = match has_answered {
            true => self.child.control.interim_receipt(last_words).await,
            false => self.end().await.map(|receipt| (receipt, true)),
        };
        let lives = ended.as_ref().is_ok_and(|(_, has_ended)| !has_ended);
        let end = ended.map(|(mut receipt, has_ended)| {
            let state = match has_ended {
                true => "It did not stop, so its interpreter was ended. The variables are gone, and the files stay",
                false => "It was interrupted, and the variables are kept",
            };
            let error = match limit.filter(|_| !matches!(receipt.outcome, Outcome::Limit { .. })) {
                Some(limit) => {
                    receipt.outcome = Outcome::Limit { limit };
                    let name = if limit == Control::Time { "TimeoutError" } else { "OutputLimitError" };
                    Some(error(name, format!("the cell passed its {limit} limit. {state}"), said))
                }
                None if has_ended => Some(death(&receipt)),
                None => said,
            };
            receipt.controls.extend(limits_of(&job));
            receipt.usage.wall_ms = started.elapsed().as_millis().try_into().unwrap_or(u64::MAX);
            Box::new(CellEnd {
                count,
                error,
                is_state_lost: was_state_lost || has_ended,
                receipt,
                _held: job.held,
            })
        });
        let _ = events.send(CellEvent::Ended(end));
        lives.then_some(self)
    }

    /// One that has closed its streams may still be running, with nobody to time it.
    async fn end(&self) -> Result<Receipt> {
        let control = &self.child.control;
        tokio::select! {
            receipt = control.wait() => return receipt,
            () = sleep(PATIENCE[0]) => control.kill(),
        }
        control.wait().await
    }

    /// Returns whether the kernel has said that the cell is done. If not, it has ended.
    async fn attend(&mut self, progress: &mut Progress, count: u64) -> bool {
        let Child {
            control,
            input,
            output,
        } = &mut self.child;
        let Job {
            code,
            env,
            timeout,
            events,
            ..
        } = &mut progress.job;
        let request = serde_json::json!({ "mark": self.mark, "code": std::mem::take(code), "count": count, "env": env });
        let (request, events) = (
            format!("{}{request}\n", std::mem::take(&mut self.unsent)),
            events.clone(),
        );
        let mut sending =
            std::pin::pin!(async { input.as_ref()?.write(request.as_bytes()).await.ok() });
        let mut alarm = timeout.and_then(|it| Instant::now().checked_add(it));
        let (mut is_sent, mut interrupts) = (false, 0);
        while progress.is_done != [true; 2] {
            tokio::select! {
                biased;
                _ = &mut sending, if !is_sent => { is_sent = true; continue }
                () = sleep_until(alarm.unwrap_or_else(Instant::now)), if alarm.is_some() => {
                    progress.limit.get_or_insert(Control::Time);
                }
                () = events.closed(), if interrupts == 0 => {}
                piece = output.next() => {
                    let Some(Piece { is_error, bytes }) = piece else { return false };
                    let [of_output, of_error] = &mut self.frames;
                    let items = (if is_error { of_error } else { of_output }).add(&bytes);
                    items.into_iter().for_each(|item| progress.take(is_error, item));
                    if interrupts > 0 || progress.limit.is_none() || progress.is_done[0] {
                        continue;
                    }
                }
            }
            alarm = PATIENCE.get(interrupts).map(|wait| Instant::now() + *wait);
            match alarm {
                Some(_) => control.signal(Signal::INT.as_raw()),
                None => control.kill(),
            }
            interrupts += 1;
        }
        if interrupts > PATIENCE.len() || !is_sent {
            control.kill();
            return false;
        }
        true
    }
}
