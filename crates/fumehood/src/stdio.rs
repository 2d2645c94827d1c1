//! Where standard streams lead.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use fumehood_sys::channel::Fd;

/// Where a standard stream leads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stdio {
    /// To the caller's own, through a relay.
    Inherit,
    /// Nowhere.
    Null,
    /// To a pipe in [`Child`](crate::Child) or [`Process`](crate::Process).
    Piped,
}

impl Stdio {
    /// For a command whose output is collected.
    pub(crate) const COLLECTED: [Self; 3] = [Self::Null, Self::Piped, Self::Piped];

    /// Returns the supervisor's end, and the caller's if it is piped.
    pub(crate) fn open(
        self,
        inherited: impl AsFd,
        is_input: bool,
    ) -> io::Result<(Fd, Option<OwnedFd>)> {
        Ok(match self {
            Self::Inherit => (Fd::copy_of(inherited)?, None),
            Self::Null => (
                Fd(File::options()
                    .read(true)
                    .write(true)
                    .open("/dev/null")?
                    .into()),
                None,
            ),
            Self::Piped => match io::pipe()? {
                (reader, writer) if is_input => (Fd(reader.into()), Some(writer.into())),
                (reader, writer) => (Fd(writer.into()), Some(reader.into())),
            },
        })
    }

    pub(crate) fn for_helper(self) -> std::process::Stdio {
        match self {
            Self::Inherit => std::process::Stdio::inherit(),
            Self::Null => std::process::Stdio::null(),
            Self::Piped => std::process::Stdio::piped(),
        }
    }
}

/// Each that was chosen, or else the usual.
pub fn chosen_or(
    [stdin, stdout, stderr]: [Option<Stdio>; 3],
    [input, output, error]: [Stdio; 3],
) -> [Stdio; 3] {
    [
        stdin.unwrap_or(input),
        stdout.unwrap_or(output),
        stderr.unwrap_or(error),
    ]
}
