//! Bounds a sandbox's watches, and keeps the changes of those that a client polls.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::{Stream, StreamExt};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::fault::{Fault, Kind, Result};
use super::file_protocol::Change;
use super::files::Files;
use super::lease::random;
use crate::budget::{Account, Held};

/// Each is a process and an inotify instance, and the kernel allows one user few of those.
const MAX_WATCHES: usize = 8;
const MAX_UNREAD_BYTES: usize = 1 << 20;
const BYTES_OF_A_CHANGE: usize = 64;

pub struct Watchers {
    account: Account,
    places: Arc<Semaphore>,
    polled: Mutex<BTreeMap<String, Polled>>,
}

/// Dropping it ends the watch.
struct Polled {
    unread: Arc<Mutex<Unread>>,
    task: JoinSet<()>,
}

struct Unread {
    changes: Vec<Change>,
    held: Held,
    /// Why no more will come.
    end: Option<Fault>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn missing() -> Fault {
    Kind::NotFound.because("the sandbox has no such watcher")
}

impl Unread {
    fn add(&mut self, change: Change) -> Result<()> {
        let bytes = change.path.len() + BYTES_OF_A_CHANGE;
        if self.held.amount() + bytes > MAX_UNREAD_BYTES || self.held.grow(bytes).is_none() {
            let why = "the watcher has stopped, since too many of its changes were left unread";
            return Err(Kind::TooLarge.because(why));
        }
        self.changes.push(change);
        Ok(())
    }
}

async fn collect(changes: impl Stream<Item = Result<Change>>, unread: Arc<Mutex<Unread>>) {
    let mut changes = pin!(changes);
    let end = loop {
        let gone = || Err(Kind::NotFound.because("the folder that was watched has gone"));
        let change = changes.next().await.unwrap_or_else(gone);
        if let Err(fault) = change.and_then(|it| locked(&unread).add(it)) {
            break fault;
        }
    };
    locked(&unread).end = Some(end);
}

impl Watchers {
    pub(super) fn new(account: Account) -> Self {
        Self {
            account,
            places: Semaphore::new(MAX_WATCHES).into(),
            polled: Mutex::default(),
        }
    }

    fn full() -> Fault {
        Kind::Full.because(format!(
            "a sandbox has at most {MAX_WATCHES} watchers: stop one"
        ))
    }

    /// Returns once the folder is watched. The stream ends when that has gone.
    pub async fn follow(
        &self,
        files: &Files,
        path: &str,
        is_recursive: bool,
    ) -> Result<impl Stream<Item = Result<Change>> + use<>> {
        let place = (self.places.clone().try_acquire_owned()).map_err(|_| Self::full())?;
        Ok(files.watch(path, is_recursive).await?.inspect(move |_| {
            let _ = &place;
        }))
    }

    /// Returns the name to poll it by.
    pub async fn add(&self, files: &Files, path: &str, is_recursive: bool) -> Result<String> {
        let (name, changes) = (random(16)?, self.follow(files, path, is_recursive).await?);
        let mut polled = locked(&self.polled);
        // One that has ended has given up its place, but may still hold changes.
        if polled.len() >= MAX_WATCHES {
            return Err(Self::full());
        }
        let unread = Arc::new(Mutex::new(Unread {
            changes: Vec::new(),
            held: self.account.open(),
            end: None,
        }));
        let mut task = JoinSet::new();
        task.spawn(collect(changes, unread.clone()));
        polled.insert(name.clone(), Polled { unread, task });
        Ok(name)
    }

    /// The changes since the last call. After the last of them, it says why there are no more.
    pub fn take(&self, name: &str) -> Result<Vec<Change>> {
        let polled = locked(&self.polled);
        let mut unread = locked(&polled.get(name).ok_or_else(missing)?.unread);
        if let Some(end) = unread.end.as_ref().filter(|_| unread.changes.is_empty()) {
            return Err(end.clone());
        }
        unread.held = self.account.open();
        Ok(std::mem::take(&mut unread.changes))
    }

    /// Its place is free when this returns.
    pub async fn remove(&self, name: &str) -> Result<()> {
        let Polled { mut task, .. } = locked(&self.polled).remove(name).ok_or_else(missing)?;
        task.shutdown().await;
        Ok(())
    }
}
