//! Keeps templates alive, and lends them. While there is none, Python runs cold.

use std::ffi::OsString;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{JoinHandle, Scope};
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

/// One template, or one for each slot if a template can serve only one sandbox at a time.
#[derive(Default)]
pub struct Templates(Vec<Arc<Warm>>);

/// The right to a template's forks, for as long as one sandbox lasts.
pub struct Lease {
    pub template: Arc<Template>,
    /// Its lender, if nobody else may have it meanwhile.
    exclusive: Option<Arc<Warm>>,
}

#[derive(Default)]
struct Warm {
    state: Mutex<State>,
    finished: Condvar,
    is_lent: AtomicBool,
}

impl Templates {
    /// Fails only if the operator named a module that cannot be imported.
    pub fn start(
        policy: &Policy,
        words: &[OsString],
        preload: &[String],
        slots: usize,
        log: Log,
    ) -> Result<Self, String> {
        let start = || {
            let warm = Arc::<Warm>::default();
            warm.start(policy.clone(), words.into(), preload.into(), log)
                .map(|()| warm)
        };
        let mut all = Self(vec![start()?]);
        if all.are_exclusive() {
            std::thread::scope(|scope| {
                let starting =
                    (1..slots).map(|_| std::thread::Builder::new().spawn_scoped(scope, start));
                let starting = Vec::from_iter(starting.flatten());
                all.0
                    .extend(starting.into_iter().filter_map(|it| it.join().ok()?.ok()));
            });
        }
        Ok(all)
    }

    pub fn any(&self) -> Option<Arc<Template>> {
        self.0.iter().find_map(|warm| warm.template())
    }

    pub fn are_exclusive(&self) -> bool {
        self.any()
            .is_some_and(|it| it.handle.is_for_one_at_a_time())
    }

    pub fn lease(&self) -> Option<Lease> {
        self.0.iter().find_map(|warm| {
            let template = warm.template()?;
            let exclusive = template.handle.is_for_one_at_a_time().then(|| warm.clone());
            let is_taken = exclusive.is_some() && warm.is_lent.swap(true, Ordering::SeqCst);
            (!is_taken).then(|| Lease {
                template,
                exclusive,
            })
        })
    }

    pub fn finish(&self) {
        self.0.iter().for_each(|warm| warm.finish());
    }
}

impl Lease {
    pub fn is_exclusive(&self) -> bool {
        self.exclusive.is_some()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        (self.exclusive.iter()).for_each(|warm| warm.is_lent.store(false, Ordering::SeqCst));
    }
}

impl Warm {
    fn start(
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
        let restarter = std::thread::Builder::new().spawn(move || {
            std::thread::scope(|scope| this.keep(scope, &policy, &words, &preload, log));
        });
        self.state().restarter = Some(restarter.map_err(|error| error.to_string())?);
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn template(&self) -> Option<Arc<Template>> {
        self.state().template.clone()
    }

    fn keep<'s>(
        &self,
        scope: &'s Scope<'s, '_>,
        policy: &Policy,
        words: &[OsString],
        preload: &[String],
        log: Log,
    ) {
        let mut pause = FIRST_PAUSE;
        loop {
            let born = Instant::now();
            self.template().inspect(|template| template.await_end());
            let dead = self.state().template.take();
            // Its monitor may stay for as long as its forks do.
            let _ = std::thread::Builder::new().spawn_scoped(scope, || drop(dead));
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

    fn finish(&self) {
        let mut state = self.state();
        state.is_finished = true;
        state.template.iter().for_each(|template| template.stop());
        let restarter = state.restarter.take();
        drop(state);
        self.finished.notify_all();
        let _ = restarter.map(JoinHandle::join);
    }
}
