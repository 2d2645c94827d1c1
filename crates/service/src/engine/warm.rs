//! Keeps a template alive. While there is none, Python runs cold.

use std::ffi::OsString;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use fumehood_jail::warm::Unusable;
use fumehood_policy::Policy;
use fumehood_runtime::template::Template;

use crate::Log;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Default)]
struct State {
    template: Option<Arc<Template>>,
    is_finished: bool,
    restarter: Option<JoinHandle<()>>,
}

#[derive(Default)]
pub struct Warm {
    state: Mutex<State>,
    finished: Condvar,
}

impl Warm {
    /// Fails only if the operator named a module that cannot be imported.
    pub fn start(
        self: &Arc<Self>,
        policy: Policy,
        words: Vec<OsString>,
        preload: Vec<String>,
        log: Log,
    ) -> Result<(), String> {
        match Template::start(&policy, &words, &preload) {
            Ok(template) => self.state().template = Some(template.into()),
            Err(Unusable::Import(why)) => return Err(format!("cannot preload {why}")),
            Err(Unusable::Other(why)) => {
                log(&format!("Python will start afresh for each job: {why}"));
                return Ok(());
            }
        }
        let this = self.clone();
        let restarter =
            std::thread::Builder::new().spawn(move || this.keep(&policy, &words, &preload, log));
        self.state().restarter = Some(restarter.map_err(|error| error.to_string())?);
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn template(&self) -> Option<Arc<Template>> {
        self.state().template.clone()
    }

    fn keep(&self, policy: &Policy, words: &[OsString], preload: &[String], log: Log) {
        let mut pause = FIRST_PAUSE;
        loop {
            let born = Instant::now();
            self.template().inspect(|template| template.await_end());
            let dead = self.state().template.take();
            drop(dead);
            pause = if born.elapsed() > LONGEST_PAUSE {
                FIRST_PAUSE
            } else {
                LONGEST_PAUSE.min(pause * 2)
            };
            let waited = self
                .finished
                .wait_timeout_while(self.state(), pause, |it| !it.is_finished);
            if !waited.is_ok_and(|(_, waited)| waited.timed_out()) {
                return;
            }
            match Template::start(policy, words, preload) {
                Ok(template) => {
                    let mut state = self.state();
                    state.template = (!state.is_finished).then(|| template.into());
                    log("the Python template had ended, and was started again");
                }
                Err(Unusable::Import(why) | Unusable::Other(why)) => {
                    log(&format!(
                        "the Python template cannot be started again yet: {why}"
                    ));
                }
            }
        }
    }

    pub fn finish(&self) {
        let mut state = self.state();
        state.is_finished = true;
        state.template.iter().for_each(|template| template.stop());
        let restarter = state.restarter.take();
        drop(state);
        self.finished.notify_all();
        let _ = restarter.map(JoinHandle::join);
    }
}
