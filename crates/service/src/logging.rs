//! Writes this crate's `tracing` events as JSON lines. A reader that stalls loses lines, and holds
//! up no request.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

const MAX_WAITING_LINES: usize = 4096;
const LAST_LINES_PATIENCE: Duration = Duration::from_secs(1);

pub static LOST_LINES: AtomicU64 = AtomicU64::new(0);

/// Dropping it waits a moment for the last lines.
pub struct Logging {
    lines: Lines,
    ended: Receiver<()>,
}

/// `None` ends the log.
#[derive(Clone)]
struct Lines(SyncSender<Option<String>>);

pub fn start(write: fn(&str)) -> Result<Logging, String> {
    let (lines, waiting) = mpsc::sync_channel(MAX_WAITING_LINES);
    let (lines, (end, ended)) = (Lines(lines), mpsc::channel());
    let writer = std::thread::Builder::new().spawn(move || {
        (waiting.iter().map_while(|line| line)).for_each(|line| write(&line));
        drop(end);
    });
    writer.map_err(|error| format!("cannot start the log: {error}"))?;
    let sink = lines.clone();
    let json = tracing_subscriber::fmt()
        .json()
        .flatten_event(true)
        .with_target(false);
    // A library's events may quote a job or a password.
    let own = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::INFO);
    let _ = tracing::subscriber::set_global_default(
        json.with_writer(move || sink.clone()).finish().with(own),
    );
    Ok(Logging { lines, ended })
}

impl io::Write for Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if (self.0.try_send(Some(String::from_utf8_lossy(line).into()))).is_err() {
            LOST_LINES.fetch_add(1, Ordering::Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Logging {
    fn drop(&mut self) {
        let _ = self.lines.0.try_send(None);
        let _ = self.ended.recv_timeout(LAST_LINES_PATIENCE);
    }
}
