//! What the gate holds of a sandbox.

use std::os::fd::OwnedFd;

/// The gate's footholds in a sandbox. Each socket must be non-blocking.
#[derive(Default)]
pub struct Inside {
    /// A UDP socket at which the sandbox's DNS queries arrive.
    pub(crate) stub: Option<OwnedFd>,
    /// Whether the sandbox can connect to IPv6 stand-ins.
    pub(crate) has_v6: bool,
    pub(crate) host_ports: Vec<OwnedFd>,
    pub(crate) taps: Vec<OwnedFd>,
    pub(crate) supply: Option<OwnedFd>,
    pub(crate) handover: Option<OwnedFd>,
}

impl Inside {
    /// For a sandbox whose guard sends sockets over `link`, and publishes its own ports.
    pub fn handed_over(link: OwnedFd) -> Self {
        Self {
            handover: Some(link),
            ..Self::default()
        }
    }
}
