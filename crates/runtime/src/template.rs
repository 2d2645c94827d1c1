//! A service's hold on a warm Python. Dropping it ends the template, but none of its forks.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::process::{Child, Stdio};
use std::time::Duration;

use fumehood_jail::warm::{self, Started, Unusable};
use fumehood_policy::Policy;
use fumehood_sys::channel::{self, End};
use fumehood_sys::files;

use crate::helper::{self, Order};

const IMPORT_PATIENCE: Duration = Duration::from_secs(300);

pub struct Template {
    pub handle: warm::Template,
    modules: Vec<String>,
    monitor: Monitor,
}

struct Monitor {
    channel: End<(), Started>,
    process: Child,
}

impl Template {
    /// `words` are the command line of a cold job. Returns once the imports are made.
    pub fn start(
        policy: &Policy,
        words: &[OsString],
        preload: &[String],
    ) -> Result<Self, Unusable> {
        let other = |error: io::Error| Unusable::Other(error.to_string());
        let monitor = Monitor::start(policy, words, preload).map_err(other)?;
        let has_spoken =
            files::wait_readable([Some(monitor.channel.as_fd())], Some(IMPORT_PATIENCE));
        if has_spoken.map_err(other)? != [true] {
            let seconds = IMPORT_PATIENCE.as_secs();
            return Err(Unusable::Import(format!(
                "they took over {seconds} seconds"
            )));
        }
        match monitor.channel.receive().map_err(other)? {
            Some(started) => started.map(|(handle, modules)| Self {
                handle,
                modules,
                monitor,
            }),
            _ => Err(Unusable::Other("its monitor ended".into())),
        }
    }

    pub fn has_imported(&self, module: &str) -> bool {
        self.modules.iter().any(|name| name == module)
    }

    /// Returns once the template has died or been stopped.
    pub fn await_end(&self) {
        let _ = self.monitor.channel.receive();
    }

    pub fn stop(&self) {
        self.monitor.stop();
    }
}

impl Monitor {
    fn start(policy: &Policy, words: &[OsString], preload: &[String]) -> io::Result<Self> {
        let (channel, holder) = channel::pair()?;
        let order = Order::MonitorTemplate {
            policy: policy.clone().into(),
            words: words.into(),
            preload: preload.into(),
            holder,
        };
        let process = helper::spawn(order, Stdio::null(), Stdio::null())?;
        Ok(Self { channel, process })
    }

    fn stop(&self) {
        self.channel.hang_up();
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.stop();
        let _ = self.process.wait();
    }
}
