//! Standard output for the MCP library, which goes on serving when a reply cannot be written.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncWrite, Stdout};
use tokio::sync::watch;

pub struct Watched {
    stdout: Stdout,
    failure: watch::Sender<Option<io::Error>>,
}

/// The receiver is told when a write fails.
pub fn watched() -> (Watched, watch::Receiver<Option<io::Error>>) {
    let (failure, failures) = watch::channel(None);
    let stdout = tokio::io::stdout();
    (Watched { stdout, failure }, failures)
}

impl Watched {
    fn tell<T>(&self, polled: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        polled.map_err(|error| {
            let kind = error.kind();
            self.failure.send_replace(Some(error));
            kind.into()
        })
    }
}

impl AsyncWrite for Watched {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.stdout).poll_write(context, bytes);
        self.tell(polled)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.stdout).poll_flush(context);
        self.tell(polled)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}
