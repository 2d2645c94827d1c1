//! One command in a sandbox, with its streams, for async code.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::body::Bytes;
use fumehood_jail::exec::Exec;
use fumehood_jail::resident::Reply;
use fumehood_jail::streams::{Screen, Source, Streams};
use fumehood_policy::{Policy, Receipt, check_variable_name};
use fumehood_runtime::handle::Running;
use fumehood_runtime::stored::Connection;
use fumehood_sys::channel::Fd;
use fumehood_sys::files;
use rustix::termios::Winsize;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::net::unix::pipe::{Receiver, Sender};

use super::fault::{Fault, Kind, Result};
use super::supervisor::Supervisor;

const PIECE_BYTES: usize = 64 << 10;
/// Linux takes no longer argument or variable.
const MOST_WORD_BYTES: usize = (128 << 10) - 1;
const MOST_BYTES_OF_WORDS: usize = 2 << 20;

#[derive(Debug, Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Debug, Clone, Default)]
pub enum Input {
    #[default]
    Nothing,
    Holding(Vec<u8>),
    /// To be written as it runs.
    Open,
    /// All three streams are one terminal, whose output counts as standard output.
    Terminal(TerminalSize),
}

#[derive(Debug, Clone, Default)]
pub struct Command {
    pub words: Vec<String>,
    /// A relative one starts at the working folder.
    pub cwd: Option<String>,
    pub env: BTreeMap<String, String>,
    pub input: Input,
    pub timeout: Option<Duration>,
    /// In bytes.
    pub output_limit: Option<u64>,
    /// It may then run in a sandbox that is far past its disk limit.
    pub adds_no_files: bool,
}

/// Some of what a command printed.
#[derive(Debug, Clone)]
pub struct Piece {
    pub is_error: bool,
    pub bytes: Bytes,
}

/// Dropping its control ends the command and its descendants, if it is still running.
pub struct Child {
    pub control: Control,
    pub input: Option<Writer>,
    pub output: Output,
}

pub struct Control {
    connection: Connection,
    /// A copy of its socket, which only tells when that can be read.
    watched: Receiver,
    /// The last receipt, if it came in place of another answer.
    early: OnceLock<Receipt>,
}

pub struct Writer(Sender);

/// Standard output and error, each until its end.
pub struct Output([Option<Receiver>; 2]);

pub fn check_variables(env: &BTreeMap<String, String>) -> Result<()> {
    for (name, value) in env {
        let name: String = name.chars().take(200).collect();
        check_variable_name(&name).map_err(|error| Kind::Invalid.because(error.to_string()))?;
        if value.contains('\0') {
            return Err(Kind::Invalid.because(format!("the value of {name} holds a NUL")));
        }
    }
    check_sizes(env.iter().map(|(name, value)| name.len() + 1 + value.len()))
}

fn check_sizes(sizes: impl Iterator<Item = usize> + Clone) -> Result<()> {
    if sizes.clone().any(|it| it > MOST_WORD_BYTES) || sizes.sum::<usize>() > MOST_BYTES_OF_WORDS {
        let why = "an argument or a variable is longer than 128 KiB, or all are longer than 2 MiB: pass a file";
        return Err(Kind::Invalid.because(why));
    }
    Ok(())
}

impl Command {
    fn check(&self) -> Result<()> {
        if self.words.first().is_none_or(String::is_empty) {
            return Err(Kind::Invalid.because("the command has no program"));
        }
        let words = self.words.iter().chain(&self.cwd);
        if words.clone().any(|it| it.contains('\0')) {
            return Err(Kind::Invalid.because("an argument or `cwd` holds a NUL"));
        }
        check_sizes(words.map(String::len)).and(check_variables(&self.env))
    }

    /// Returns the server's ends: standard input's if it has one, output's and error's.
    fn send(self, connection: &Connection) -> io::Result<(Option<OwnedFd>, [OwnedFd; 2])> {
        let ((output, its_output), (error, its_error)) = (io::pipe()?, io::pipe()?);
        let mut streams = Streams {
            input: Source::Shared(Fd(std::fs::File::open("/dev/null")?.into())),
            output: Fd(its_output.into()),
            error: Fd(its_error.into()),
            screen: None,
        };
        let mut input = None;
        match self.input {
            Input::Nothing => {}
            Input::Holding(bytes) => streams.input = Source::holding(&bytes)?,
            Input::Open => {
                let (its, writer) = io::pipe()?;
                (streams.input, input) = (Source::Pipe(Fd(its.into())), Some(writer.into()));
            }
            Input::Terminal(size) => {
                let master = connection.open_terminal()?;
                resize(&master, size)?;
                // Each stream that is a terminal here is the command's own terminal there.
                streams = Streams {
                    input: Source::Shared(Fd::copy_of(&master)?),
                    output: Fd::copy_of(&master)?,
                    error: Fd::copy_of(&master)?,
                    screen: Some(Screen {
                        master: Fd::copy_of(&master)?,
                        host: streams.output,
                        is_error: false,
                    }),
                };
                input = Some(master);
            }
        }
        let variables = self.env.into_iter();
        let exec = Exec {
            words: self.words.into_iter().map(Into::into).collect(),
            directory: self.cwd.map(Into::into),
            variables: (variables.map(|(name, value)| (name.into(), Some(value.into())))).collect(),
            timeout: self.timeout,
            own_output_limit: Some(self.output_limit.unwrap_or(u64::MAX)),
            is_served: true,
            ..Exec::default()
        };
        connection.spawn(exec, streams)?;
        Ok((input, [output.into(), error.into()]))
    }
}

fn resize(terminal: impl AsFd, size: TerminalSize) -> io::Result<()> {
    let size = Winsize {
        ws_row: size.rows,
        ws_col: size.columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    Ok(rustix::termios::tcsetwinsize(terminal, size)?)
}

fn unblocked(descriptor: OwnedFd) -> io::Result<OwnedFd> {
    rustix::io::ioctl_fionbio(&descriptor, true)?;
    Ok(descriptor)
}

fn stopped(_: io::Error) -> Fault {
    Kind::Stopped.because("the sandbox stopped while the command was running")
}

impl Child {
    /// Starts the sandbox too, if that has stopped.
    pub async fn spawn(supervisor: &Arc<Supervisor>, command: Command) -> Result<Self> {
        command.check()?;
        let supervisor = supervisor.clone();
        let send = move || {
            let connection = supervisor.connect(!command.adds_no_files)?;
            Result::Ok((command.send(&connection).map_err(stopped)?, connection))
        };
        let ((input, [output, error]), connection) = tokio::task::spawn_blocking(send).await??;
        let watched = Receiver::from_owned_fd_unchecked(connection.as_fd().try_clone_to_owned()?)?;
        let writer = |it| {
            unblocked(it)
                .and_then(Sender::from_owned_fd_unchecked)
                .map(Writer)
        };
        let reader = |it| {
            unblocked(it)
                .and_then(Receiver::from_owned_fd_unchecked)
                .map(Some)
        };
        Ok(Self {
            control: Control {
                connection,
                watched,
                early: OnceLock::new(),
            },
            input: input.map(writer).transpose()?,
            output: Output([reader(output)?, reader(error)?]),
        })
    }
}

impl Control {
    pub fn signal(&self, number: i32) {
        self.connection.signal(number);
    }

    /// With its descendants. There is still a receipt to wait for.
    pub fn kill(&self) {
        let _ = self.connection.kill();
    }

    /// Fails if it must be given no more work.
    pub async fn wake(&self) -> Result<()> {
        self.connection.wake();
        loop {
            match self.next_reply().await? {
                Reply::Done => return Ok(()),
                Reply::Refused(why) => return Err(Kind::PermissionDenied.because(why.to_string())),
                Reply::Ended(receipt) => {
                    let _ = self.early.set(*receipt);
                    return Ok(());
                }
                _ => {}
            }
        }
    }

    async fn next_reply(&self) -> Result<Reply> {
        let receive = || match files::is_readable(&self.connection) {
            true => self.connection.receive(),
            false => Err(io::ErrorKind::WouldBlock.into()),
        };
        loop {
            self.watched.readable().await?;
            match self.watched.try_io(receive) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                reply => return reply.map_err(stopped),
            }
        }
    }

    /// Also says whether it is the last.
    async fn next_receipt(&self) -> Result<(Receipt, bool)> {
        if let Some(receipt) = self.early.get() {
            return Ok((receipt.clone(), true));
        }
        loop {
            match self.next_reply().await? {
                Reply::Ended(receipt) => return Ok((*receipt, true)),
                Reply::InterimReceipt(receipt) => return Ok((*receipt, false)),
                _ => {}
            }
        }
    }

    /// It comes only once the output has been read, or the command has been killed.
    pub async fn wait(&self) -> Result<Receipt> {
        loop {
            if let (receipt, true) = self.next_receipt().await? {
                return Ok(receipt);
            }
        }
    }

    /// Of its work since the last one. Also says whether it has ended meanwhile.
    pub async fn interim_receipt(&self, failure: Option<String>) -> Result<(Receipt, bool)> {
        self.connection.ask_for_interim_receipt(failure);
        self.next_receipt().await
    }
}

impl Writer {
    pub async fn write(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            // A terminal that nobody has open takes nothing, and gives no error.
            let is_closed = self.0.ready(Interest::WRITABLE).await?.is_write_closed();
            match self.0.try_write(bytes) {
                Ok(written) => bytes = bytes.get(written..).unwrap_or_default(),
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                Err(_) if is_closed => return Err(io::ErrorKind::BrokenPipe.into()),
                Err(_) => {}
            }
        }
        Ok(())
    }

    pub fn resize(&self, size: TerminalSize) -> io::Result<()> {
        resize(&self.0, size)
    }
}

/// Empty at its end. An idle stream holds no buffer.
async fn read(stream: &Option<Receiver>) -> Vec<u8> {
    let Some(stream) = stream else {
        return std::future::pending().await;
    };
    while stream.readable().await.is_ok() {
        let mut bytes = Vec::with_capacity(PIECE_BYTES);
        if !(stream.try_read_buf(&mut bytes))
            .is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock)
        {
            bytes.shrink_to_fit();
            return bytes;
        }
    }
    Vec::new()
}

impl Output {
    /// `None` once both streams have ended. Nothing is lost if the future is dropped.
    pub async fn next(&mut self) -> Option<Piece> {
        let [output, error] = &mut self.0;
        while output.is_some() || error.is_some() {
            let (is_error, bytes) = tokio::select! {
                bytes = read(output) => (false, bytes),
                bytes = read(error) => (true, bytes),
            };
            if !bytes.is_empty() {
                let bytes = bytes.into();
                return Some(Piece { is_error, bytes });
            }
            *(if is_error { &mut *error } else { &mut *output }) = None;
        }
        None
    }
}

pub fn check_no_secret(policy: &Policy, env: &BTreeMap<String, String>) -> Result<()> {
    let mut names = policy.network.secrets.iter().map(|it| &it.name);
    match names.find(|name| env.contains_key(*name)) {
        Some(name) => Err(Kind::Invalid.because(format!(
            "{name} is a secret, whose value may not enter the sandbox"
        ))),
        None => Ok(()),
    }
}
