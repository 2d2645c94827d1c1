//! What was not analysed.

use crate::source::Span;

/// The step of a gap that could hide anything, such as a missing Compose file.
pub const EVERY_STEP: u8 = 0;

pub const OPTIONAL_NETWORK_GAP: &str =
    "whether the container gets this network is only known at run time";

/// Something that was not analysed, or with `broken` a file that could not be.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Gap {
    pub step: u8,
    pub place: Place,
    pub reason: String,
    pub broken: bool,
}

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Place {
    Span(Span),
    Path(String),
    Project,
}

/// What a doubt is about. A doubt is too faint to be listed, and only turns "no" into "unknown".
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    /// How the container is started, on which every answer depends.
    Start,
    /// Who works in it, and whether its entrypoint runs.
    User,
    /// A way to root that `no-new-privileges` would close.
    SetUserId,
    Privileges,
    Network,
    Credentials,
    HostCode,
}
