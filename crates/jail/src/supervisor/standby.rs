//! Holds a confirmed sandbox until a service has a job for it.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use fumehood_policy::Control;

use crate::channel::SupervisorEnd;
use crate::desk::{Arrangement, DeskEnd, FromSupervisor, ToSupervisor};
use crate::plan::Purpose;
use crate::refusal::{Refusal, Step};
use crate::sys::files;
use crate::warm::Template;

pub struct Standby {
    pub(super) desk: DeskEnd,
    pub(super) arrangement: Arrangement,
    pub(super) template: Option<Template>,
}

pub(super) struct Delivery {
    pub parcel: OwnedFd,
    pub timeout: Option<Duration>,
}

impl Standby {
    /// `of_template` are the descriptors that the template's keeper sent, if the run is to be warm.
    pub fn new(desk: DeskEnd, arrangement: Arrangement, of_template: Vec<OwnedFd>) -> Self {
        let buffer = arrangement.template_buffer;
        Self {
            desk,
            template: buffer.and_then(|buffer| Template::new(buffer, of_template)),
            arrangement,
        }
    }

    pub(super) fn purpose(&self) -> Purpose {
        match self.template {
            Some(_) => Purpose::Warm,
            None => Purpose::Standby,
        }
    }

    pub(super) fn await_delivery(
        &self,
        init: &SupervisorEnd,
        cancel: Option<BorrowedFd<'_>>,
    ) -> Result<Delivery, Refusal> {
        let control = Control::Processes;
        (self.desk.send(&FromSupervisor::Ready)).step(control, "reach the service")?;
        let watched = [Some(self.desk.as_fd()), Some(init.as_fd()), cancel];
        let woken = files::wait_readable(watched, None).step(control, "wait for a job")?;
        let word = (woken == [true, false, false]).then(|| self.desk.receive());
        if let Some(Ok(Some((ToSupervisor::Deliver { timeout }, mut descriptors)))) = word
            && let Some(parcel) = descriptors.pop()
        {
            return Ok(Delivery { parcel, timeout });
        }
        Err(Refusal::request("the sandbox ended before its job came"))
    }
}
