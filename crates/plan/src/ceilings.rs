//! A policy's limits in the kernel's units.

use std::time::Duration;

use fumehood_policy::{Policy, Size};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Ceilings {
    pub memory: Option<u64>,
    pub tasks: Option<u64>,
    pub cpus: Option<f64>,
    pub cpu_time: Option<Duration>,
    pub timeout: Option<Duration>,
    pub disk: Option<u64>,
    pub file_size: Option<u64>,
    pub output: Option<u64>,
    /// `None` leaves the caller's, and `u64::MAX` is no limit.
    pub stack: Option<u64>,
}

impl Ceilings {
    /// The machine's, in bytes.
    pub fn ram() -> u64 {
        let machine = rustix::system::sysinfo();
        machine.totalram.saturating_mul(machine.mem_unit.into())
    }

    pub fn of(policy: &Policy) -> Self {
        let ram = Self::ram();
        let bytes = |size: Option<Size>| size.map(|size| size.bytes(ram));
        // The kernel counts these in pages, and must read back exactly what it was given.
        let page = rustix::param::page_size() as u64;
        let pages = |size| bytes(size).map(|bytes| (bytes - bytes % page).max(page));
        let limits = policy.limits;
        Self {
            memory: pages(limits.memory),
            tasks: limits.tasks.map(|count| count.0.into()),
            cpus: limits.cpus.map(|cpus| cpus.0),
            cpu_time: limits.cpu_time.map(|time| time.0),
            timeout: limits.timeout.map(|time| time.0),
            disk: pages(limits.disk),
            file_size: bytes(limits.file_size),
            output: bytes(limits.output),
            stack: (policy.process.stack).map(|limit| pages(limit.0).unwrap_or(u64::MAX)),
        }
    }
}
