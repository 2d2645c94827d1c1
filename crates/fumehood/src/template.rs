//! A service's hold on a warm Python. Dropping it ends the template, but none of its forks.

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, Stdio};
use std::time::Duration;

use fumehood_jail::Job;
use fumehood_jail::desk::{self, FromSupervisor, ServiceEnd, TemplateFacts, Unusable};
use fumehood_jail::parts::files;

use crate::helper::{self, Order};

const IMPORT_PATIENCE: Duration = Duration::from_secs(300);

pub struct Template {
    pub(crate) facts: TemplateFacts,
    pub(crate) descriptors: Vec<OwnedFd>,
    keeper: Keeper,
}

struct Keeper {
    desk: ServiceEnd,
    process: Child,
}

impl Template {
    /// `job` is the command line of a cold job. Returns once the imports are made.
    pub fn start(job: &Job, preload: &[String]) -> Result<Self, Unusable> {
        let other = |error: io::Error| Unusable::Other(error.to_string());
        let keeper = Keeper::start(job, preload).map_err(other)?;
        let has_spoken = files::wait_readable([Some(keeper.desk.as_fd())], Some(IMPORT_PATIENCE));
        if has_spoken.map_err(other)? != [true] {
            let seconds = IMPORT_PATIENCE.as_secs();
            return Err(Unusable::Import(format!(
                "they took over {seconds} seconds"
            )));
        }
        match keeper.desk.receive().map_err(other)? {
            Some((FromSupervisor::Template(facts), descriptors)) => Ok(Self {
                facts: facts?,
                descriptors,
                keeper,
            }),
            _ => Err(Unusable::Other("its keeper ended".into())),
        }
    }

    pub fn has_imported(&self, module: &str) -> bool {
        self.facts.modules.iter().any(|name| name == module)
    }

    /// Returns once the template has died or been stopped.
    pub fn await_end(&self) {
        let _ = self.keeper.desk.receive();
    }

    pub fn stop(&self) {
        self.keeper.stop();
    }
}

impl Keeper {
    fn start(job: &Job, preload: &[String]) -> io::Result<Self> {
        let (desk, its_desk) = desk::pair()?;
        let order = Order::KeepTemplate(Cow::Borrowed(job), preload.into());
        let nothing = File::open("/dev/null")?;
        let descriptors = [nothing.as_fd(), its_desk.as_fd()];
        let (process, _) = helper::spawn(&order, &descriptors, Stdio::null(), Stdio::null())?;
        Ok(Self { desk, process })
    }

    fn stop(&self) {
        let _ = rustix::net::shutdown(&self.desk, rustix::net::Shutdown::Both);
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.stop();
        let _ = self.process.wait();
    }
}
