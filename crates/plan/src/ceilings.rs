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
}

impl Ceilings {
    pub fn of(policy: &Policy) -> Self {
        let machine = rustix::system::sysinfo();
        let ram = machine.totalram.saturating_mul(machine.mem_unit.into());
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
        }
    }
}
