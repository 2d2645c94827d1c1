//! A sandbox's files, as its own commands see them. A relative path starts at its working folder.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use fumehood_policy::Outcome;
use futures_util::{Stream, StreamExt, stream};
use serde::de::DeserializeOwned;

use super::child::{Child, Command, Control, Input, Output, Writer};
use super::fault::{Fault, Kind, Result};
use super::file_helper::FILE_HELPER;
use super::file_protocol::{Change, Entry, Fetched, MAX_FETCHED_BYTES, Request};
use super::supervisor::Supervisor;
use crate::budget::{Account, Held};
use crate::engine::on_disk;
use crate::task::Data;

const MAX_PATH_BYTES: usize = 4095;
const MAX_LINE_BYTES: usize = 64 << 10;
/// For all that is kept of one answer.
const MAX_ANSWER_BYTES: usize = 64 << 20;
/// A smaller upload is not worth adding up all of the files for.
const UNMEASURED_BYTES: u64 = 256 << 10;
const BYTES_OF_AN_ENTRY: usize = 128;
const PATIENCE: Duration = Duration::from_secs(120);
const TRANSFER_PATIENCE: Duration = Duration::from_secs(3600);

pub struct Files {
    supervisor: Arc<Supervisor>,
    account: Account,
}

/// What a helper says. The sandbox could have said it in the helper's place.
struct Answers {
    control: Control,
    output: Output,
    unread: Bytes,
}

fn garbled() -> Fault {
    Kind::Stopped.because("something in the sandbox has disturbed the reading of its files")
}

impl Answers {
    async fn bytes(&mut self, most: usize) -> Option<Bytes> {
        while self.unread.is_empty() {
            let piece = self.output.next().await?;
            self.unread = if piece.is_error {
                Bytes::new()
            } else {
                piece.bytes
            };
        }
        Some(self.unread.split_to(most.min(self.unread.len())))
    }

    /// Why it has no more to say, unless it had finished.
    async fn end(&self) -> Result<()> {
        let (kind, why) = match self.control.wait().await?.outcome {
            Outcome::Exited { code: 0 } => return Ok(()),
            Outcome::Limit {
                limit: fumehood_policy::Control::Disk,
            } => (
                Kind::TooLarge,
                "the disk limit has stopped the sandbox".into(),
            ),
            Outcome::Limit { limit } => (Kind::Stopped, format!("the {limit} limit was reached")),
            Outcome::Refused { reason } => (Kind::Stopped, reason),
            Outcome::Exited { code: 126 | 127 } => (
                Kind::Stopped,
                "no process can be started in the sandbox: it may be at its limit of tasks".into(),
            ),
            _ => (
                Kind::Stopped,
                "the sandbox stopped, or ended the process that reads its files".into(),
            ),
        };
        Err(kind.because(why))
    }

    /// `None` at the end.
    async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let mut line = Vec::new();
        while line.len() < MAX_LINE_BYTES {
            let Some(mut bytes) = self.bytes(usize::MAX).await else {
                return self.end().await.map(|()| None);
            };
            let Some(end) = bytes.iter().position(|it| *it == b'\n') else {
                line.extend_from_slice(&bytes);
                continue;
            };
            line.extend_from_slice(&bytes.split_to(end + 1));
            self.unread = bytes;
            let answer: Result<T> = serde_json::from_slice(&line).map_err(|_| garbled())?;
            return answer.map(Some).map_err(|fault| match fault.kind {
                // No sandbox may speak for the server.
                Kind::NoSuchSandbox
                | Kind::SandboxLost
                | Kind::Full
                | Kind::Unavailable
                | Kind::Failed => garbled(),
                _ => fault,
            });
        }
        Err(garbled())
    }

    async fn one<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.next().await?.ok_or_else(garbled)
    }

    /// The next of `left` bytes, and how many are then left. It is an error if there are fewer.
    async fn piece(&mut self, left: u64) -> Result<Option<(Bytes, u64)>> {
        if left == 0 {
            return Ok(None);
        }
        match self.bytes(left.try_into().unwrap_or(usize::MAX)).await {
            Some(bytes) => Ok(Some((bytes.clone(), left - bytes.len() as u64))),
            None => self
                .end()
                .await
                .and(Err(Kind::Stopped.because("the file shrank as it was read"))),
        }
    }
}

fn checked(path: &str) -> Result<String> {
    match path.len() > MAX_PATH_BYTES || path.contains('\0') {
        true => Err(Kind::Invalid.because("the path is too long, or holds a NUL")),
        false => Ok(path.into()),
    }
}

fn check_fit(size: u64, room: u64) -> Result<()> {
    let left = room >> 10;
    let why = || format!("the upload does not fit in the {left} KiB that the disk limit leaves");
    (size + 2 * UNMEASURED_BYTES <= room)
        .then_some(())
        .ok_or_else(|| Kind::TooLarge.because(why()))
}

fn count(held: &mut Held, bytes: usize) -> Result<()> {
    if held.amount().saturating_add(bytes) > MAX_ANSWER_BYTES {
        return Err(Kind::TooLarge.because("the answer is too large: ask for less"));
    }
    (held.grow(bytes))
        .ok_or_else(|| Kind::Full.because("the server holds too many replies: try again"))
}

/// Returns false if the helper has stopped reading, and then its answer says why.
async fn send(writer: &Writer, contents: impl Stream<Item = Result<Bytes>>) -> Result<bool> {
    let mut contents = pin!(contents);
    while let Some(bytes) = contents.next().await.transpose()? {
        for piece in bytes.chunks(1 << 20) {
            let length = u32::try_from(piece.len()).unwrap_or_default().to_be_bytes();
            if writer.write(&[&length, piece].concat()).await.is_err() {
                return Ok(false);
            }
        }
    }
    Ok(writer.write(&[0; 4]).await.is_ok())
}

impl Files {
    pub(super) fn new(supervisor: Arc<Supervisor>, account: Account) -> Self {
        Self {
            supervisor,
            account,
        }
    }

    async fn ask(&self, request: &Request, timeout: Option<Duration>) -> Result<(Writer, Answers)> {
        let command = Command {
            words: vec![self.supervisor.host.fumehood.clone(), FILE_HELPER.into()],
            input: Input::Open,
            timeout,
            adds_no_files: matches!(
                request,
                Request::Read(_) | Request::Stat(_) | Request::List { .. } | Request::Remove(_)
            ),
            ..Command::default()
        };
        let Child {
            control,
            input,
            output,
        } = Child::spawn(&self.supervisor, command).await?;
        let (input, mut line) = (
            input.ok_or_else(garbled)?,
            serde_json::to_vec(request).unwrap_or_default(),
        );
        line.push(b'\n');
        // If it did not start, its receipt says why.
        let _ = input.write(&line).await;
        let unread = Bytes::new();
        Ok((
            input,
            Answers {
                control,
                output,
                unread,
            },
        ))
    }

    async fn entry(&self, request: Request) -> Result<Entry> {
        self.ask(&request, Some(PATIENCE)).await?.1.one().await
    }

    pub async fn stat(&self, path: &str) -> Result<Entry> {
        self.entry(Request::Stat(checked(path)?)).await
    }

    /// With the folders above it. It is an error if it exists.
    pub async fn make_folder(&self, path: &str) -> Result<Entry> {
        self.entry(Request::MakeFolder(checked(path)?)).await
    }

    pub async fn rename(&self, from: &str, to: &str) -> Result<Entry> {
        let (from, to) = (checked(from)?, checked(to)?);
        self.entry(Request::Move { from, to }).await
    }

    /// A folder goes with all that is in it.
    pub async fn remove(&self, path: &str) -> Result<Entry> {
        self.entry(Request::Remove(checked(path)?)).await
    }

    /// By path. A depth of 1 is the folder's own entries. They are counted until the second result is dropped.
    pub async fn list(&self, path: &str, depth: u32) -> Result<(Vec<Entry>, Held)> {
        let path = checked(path)?;
        let (_, mut answers) = self
            .ask(&Request::List { path, depth }, Some(PATIENCE))
            .await?;
        let (mut entries, mut held) = (Vec::new(), self.account.open());
        while let Some(entry) = answers.next::<Entry>().await? {
            let link = entry.link.as_ref().map_or(0, String::len);
            count(&mut held, entry.path.len() + link + BYTES_OF_AN_ENTRY)?;
            entries.push(entry);
        }
        entries.sort_by(|one, other| one.path.cmp(&other.path));
        Ok((entries, held))
    }

    /// The stream has as many bytes as the entry says, or else ends with an error.
    pub async fn read(
        &self,
        path: &str,
    ) -> Result<(Entry, impl Stream<Item = Result<Bytes>> + use<>)> {
        let (_, mut answers) = self
            .ask(&Request::Read(checked(path)?), Some(TRANSFER_PATIENCE))
            .await?;
        let entry: Entry = answers.one().await?;
        let bytes = stream::try_unfold((answers, entry.size), async |(mut answers, left)| {
            Ok(answers
                .piece(left)
                .await?
                .map(|(bytes, left)| (bytes, (answers, left))))
        });
        Ok((entry, bytes))
    }

    /// The size of the largest upload. A file that it replaces stays until it is whole.
    async fn room(&self) -> Result<u64> {
        let supervisor = self.supervisor.clone();
        let room = tokio::task::spawn_blocking(move || supervisor.room()).await??;
        Ok(room.map_or(u64::MAX, |it| it.try_into().unwrap_or(0)))
    }

    /// Makes the folders above it. If `contents` fail, the path stays as it was.
    pub async fn write(
        &self,
        path: &str,
        contents: impl Stream<Item = Result<Bytes>>,
    ) -> Result<Entry> {
        let request = Request::Write {
            paths: vec![checked(path)?],
            marks_programs: false,
        };
        let (writer, mut answers) = self.ask(&request, Some(TRANSFER_PATIENCE)).await?;
        // It is refused before the disk limit would stop the whole sandbox.
        let counted = stream::try_unfold(
            (Box::pin(contents), 0, None),
            async |(mut pieces, size, mut room)| {
                let Some(piece) = pieces.next().await.transpose()? else {
                    return Ok(None);
                };
                let size = size + piece.len() as u64;
                if size > UNMEASURED_BYTES && room.is_none() {
                    room = Some(self.room().await?);
                }
                room.map_or(Ok(()), |room| check_fit(size, room))?;
                Ok(Some((piece, (pieces, size, room))))
            },
        );
        send(&writer, counted).await?;
        answers.one().await
    }

    /// Each that is a script or an ELF file can be run. Returns their entries.
    pub(super) async fn write_all(&self, files: Vec<(String, Data)>) -> Result<Vec<Entry>> {
        let size = on_disk(files.iter().map(|(_, it)| it.0.len() as u64));
        if size > UNMEASURED_BYTES {
            check_fit(size, self.room().await?)?;
        }
        let (paths, contents): (Vec<_>, Vec<_>) = files.into_iter().unzip();
        let (wanted, marks_programs) = (paths.len(), true);
        let request = Request::Write {
            paths,
            marks_programs,
        };
        let (writer, mut answers) = self.ask(&request, Some(PATIENCE)).await?;
        let sending = async {
            for Data(bytes) in contents {
                if !send(&writer, stream::iter([Ok(bytes.into())])).await? {
                    break;
                }
            }
            Ok(())
        };
        let hearing = async {
            let (mut entries, mut held) = (Vec::new(), self.account.open());
            while entries.len() < wanted {
                let entry: Entry = answers.one().await?;
                count(&mut held, entry.path.len())?;
                entries.push(Entry {
                    link: None,
                    ..entry
                });
            }
            Ok(entries)
        };
        tokio::try_join!(sending, hearing).map(|((), entries)| entries)
    }

    /// Returns once the folder is watched. The stream ends when that has gone.
    pub async fn watch(
        &self,
        path: &str,
        is_recursive: bool,
    ) -> Result<impl Stream<Item = Result<Change>> + use<>> {
        let path = checked(path)?;
        let (_, mut answers) = self
            .ask(&Request::Watch { path, is_recursive }, None)
            .await?;
        answers.one::<Entry>().await?;
        Ok(stream::try_unfold(answers, async |mut answers| {
            Ok(answers.next().await?.map(|change| (change, answers)))
        }))
    }

    /// Each file that the patterns match, or why it was skipped, and what counts them.
    pub(super) async fn fetch(
        &self,
        patterns: Vec<String>,
        but: String,
    ) -> Result<(BTreeMap<String, std::result::Result<Data, String>>, Held)> {
        let (_, mut answers) = self
            .ask(&Request::Fetch { patterns, but }, Some(PATIENCE))
            .await?;
        let (mut all, mut held) = (BTreeMap::new(), self.account.open());
        while let Some(Fetched { path, size }) = answers.next().await? {
            let length = *size.as_ref().unwrap_or(&0);
            let why = size.as_ref().err().map_or(0, String::len);
            let most = usize::try_from(length.min(MAX_FETCHED_BYTES * 4)).unwrap_or(usize::MAX);
            count(
                &mut held,
                most.saturating_add(path.len() + why + BYTES_OF_AN_ENTRY),
            )?;
            let (mut left, mut bytes) = (length, Vec::new());
            while let Some((piece, rest)) = answers.piece(left).await? {
                bytes.extend_from_slice(&piece);
                left = rest;
            }
            all.insert(path, size.map(|_| Data(bytes)));
        }
        Ok((all, held))
    }
}
