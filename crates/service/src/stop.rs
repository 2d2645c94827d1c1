//! The word to stop: once to finish what was accepted, and again to leave at once.

use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;

/// From then on, the signal no longer ends the process.
pub fn take(kind: SignalKind) -> Result<Signal, String> {
    signal(kind).map_err(|error| format!("cannot take signals: {error}"))
}

#[derive(Clone)]
pub struct Stop(watch::Receiver<u8>);

impl Stop {
    /// With `ends_with_stdin`, the end of standard input is the second word. So is the end of
    /// `drain_timeout` after the first.
    pub fn watch(ends_with_stdin: bool, drain_timeout: Duration) -> Result<Self, String> {
        let (tell, told) = watch::channel(0u8);
        for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
            let mut signals = take(kind)?;
            let tell = tell.clone();
            tokio::spawn(async move {
                while signals.recv().await.is_some() {
                    tell.send_modify(|times| *times = times.saturating_add(1));
                }
            });
        }
        let (stop, insist) = (Self(told), tell.clone());
        let asked = stop.clone().asked();
        tokio::spawn(async move {
            asked.await;
            tokio::time::sleep(drain_timeout).await;
            insist.send_replace(2);
        });
        if ends_with_stdin {
            tokio::spawn(async move {
                let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await;
                tell.send_replace(2);
            });
        }
        Ok(stop)
    }

    pub fn is_asked(&self) -> bool {
        *self.0.borrow() > 0
    }

    pub async fn asked(mut self) {
        let _ = self.0.wait_for(|times| *times > 0).await;
    }

    pub async fn insisted(mut self) {
        let _ = self.0.wait_for(|times| *times > 1).await;
    }
}
