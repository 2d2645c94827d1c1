//! What one connection is waiting for, and for how long it may.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes, HttpBody};
use hyper::body::{Frame, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

const HEADER_PATIENCE: Duration = Duration::from_secs(10);
const IDLE_PATIENCE: Duration = Duration::from_secs(120);
/// For a client that takes none of its reply.
const UNREAD_PATIENCE: Duration = Duration::from_secs(120);
/// For any client, once the server is stopping.
pub const LAST_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// Between requests.
    Idle,
    Headers,
    Busy,
    /// The whole reply is in hyper's buffer.
    Sending,
}

pub struct Activity(Mutex<State>);

struct State {
    phase: Phase,
    since: Instant,
    blocked_since: Option<Instant>,
}

impl Activity {
    pub fn new() -> Self {
        Self(Mutex::new(State {
            phase: Phase::Headers,
            since: Instant::now(),
            blocked_since: None,
        }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn enter(&self, phase: Phase) {
        let mut state = self.state();
        (state.phase, state.since) = (phase, Instant::now());
    }

    fn advance(&self, from: Phase, to: Phase) {
        if self.state().phase == from {
            self.enter(to);
        }
    }

    /// Since when it has had no request, if it has none.
    pub fn unused_since(&self) -> Option<Instant> {
        let state = self.state();
        matches!(state.phase, Phase::Idle | Phase::Headers).then_some(state.since)
    }

    /// `stopping` is how long ago the server was told to stop.
    pub fn is_overdue(&self, stopping: Option<Duration>) -> bool {
        let state = self.state();
        let (spent, blocked) = (
            state.since.elapsed(),
            state.blocked_since.map(|it| it.elapsed()),
        );
        match (state.phase, stopping) {
            (Phase::Idle | Phase::Headers, Some(_)) => true,
            (Phase::Idle, None) => spent > IDLE_PATIENCE,
            (Phase::Headers, None) => spent > HEADER_PATIENCE,
            (_, Some(stopping)) => blocked.is_some_and(|it| it.min(stopping) > LAST_PATIENCE),
            (_, None) => blocked.is_some_and(|it| it > UNREAD_PATIENCE),
        }
    }

    fn note_write<T>(&self, written: Poll<T>) -> Poll<T> {
        let mut state = self.state();
        state.blocked_since = written
            .is_pending()
            .then(|| state.blocked_since.unwrap_or_else(Instant::now));
        written
    }
}

pub struct WatchedStream<'a>(pub &'a mut TcpStream, pub &'a Activity);

impl AsyncRead for WatchedStream<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut *self.0).poll_read(context, bytes);
        if read.is_ready() {
            self.1.advance(Phase::Idle, Phase::Headers);
        }
        read
    }
}

impl AsyncWrite for WatchedStream<'_> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut *self.0).poll_write_vectored(context, slices);
        self.1.note_write(written)
    }

    /// Otherwise hyper copies a reply, and the original gives up its place too soon.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.1.advance(Phase::Sending, Phase::Idle);
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0).poll_shutdown(context)
    }
}

pub struct WatchedBody(pub Body, pub Arc<Activity>);

impl HttpBody for WatchedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.0).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

impl Drop for WatchedBody {
    fn drop(&mut self) {
        self.1.advance(Phase::Busy, Phase::Sending);
    }
}
