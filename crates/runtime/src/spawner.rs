//! A service's hold on the process that forks its supervisors.

use std::io;
use std::process::{Child, Stdio};
use std::sync::{Mutex, PoisonError};

use fumehood_jail::Setup;
use fumehood_jail::spawner::Order;
use fumehood_sys::channel::{self, End};

use crate::handle::Sandbox;
use crate::helper;

/// It is started when it is first needed, and again if it has died.
#[derive(Default)]
pub struct Spawner(Mutex<Option<Running>>);

struct Running {
    orders: End<Order, ()>,
    process: Child,
}

impl Spawner {
    /// Returns at once, while the walls are being built.
    pub fn make(&self, setup: Setup) -> io::Result<Sandbox> {
        let (supervisor, holder) = channel::pair()?;
        let order = Order { setup, holder };
        let mut running = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if running
            .as_ref()
            .is_none_or(|running| running.orders.send(&order).is_err())
        {
            let (orders, its_end) = channel::pair()?;
            let process = helper::spawn(
                helper::Order::SpawnSupervisors(its_end),
                Stdio::null(),
                Stdio::null(),
            )?;
            let new = Running { orders, process };
            new.orders.send(&order)?;
            // The old one may be alive, with supervisors that it would wait for.
            let _ = running.as_mut().map(|old| old.process.kill());
            *running = Some(new);
        }
        Ok(Sandbox::held_by(supervisor))
    }

    /// Returns once every supervisor has ended.
    pub fn finish(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.orders.hang_up();
        let _ = self.process.wait();
    }
}
