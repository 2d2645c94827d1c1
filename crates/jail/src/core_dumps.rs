//! Keeps a crash from starting the host's core handler, which would parse the command's memory
//! outside the sandbox.

use fumehood_policy::{ControlReport, State};
use rustix::fs::CWD;
use rustix::process::{Resource, Rlimit};

use fumehood_sys::files;

/// The kernel starts a piped handler at every value of `RLIMIT_CORE` but this one, even at 0.
pub const LIMIT: u64 = 1;

/// Sets [`LIMIT`] for this process and its children, and returns whether it could. Raising a hard
/// limit of 0 takes `CAP_SYS_RESOURCE` on the host, which init does not have.
pub fn set_limit() -> bool {
    let both = Rlimit {
        current: Some(LIMIT),
        maximum: Some(LIMIT),
    };
    rustix::process::setrlimit(Resource::Core, both).is_ok()
}

/// An addition to the report on privileges, if a crash will reach the host's handler after all.
pub fn exposure(has_limit: bool) -> Option<ControlReport> {
    let pattern = files::read(CWD, "/proc/sys/kernel/core_pattern").ok()?;
    let missed = missed(&pattern, has_limit)?;
    let evidence = format!("core_pattern reads {}", pattern.trim());
    Some(ControlReport::new(State::Enforced, "", evidence).missing([missed]))
}

fn missed(pattern: &str, has_limit: bool) -> Option<&'static str> {
    match pattern.chars().next()? {
        '@' => Some("crashes, which reach the host's core handler: no limit applies to its socket"),
        '|' if !has_limit => Some(
            "crashes, which start the host's core handler while the hard limit on core dumps is 0: \
             lower only the soft one, with `ulimit -Sc 0`",
        ),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::missed;

    #[test]
    fn a_socket_is_always_reached_and_a_pipe_only_without_the_limit() {
        for (pattern, with_limit, without) in [
            ("core\n", false, false),
            ("\n", false, false),
            ("|/usr/bin/handler %p\n", false, true),
            ("@/run/handler\n", true, true),
            ("@@/run/handler\n", true, true),
        ] {
            let reached = [true, false].map(|has_limit| missed(pattern, has_limit).is_some());
            assert_eq!(reached, [with_limit, without], "{pattern}");
        }
    }
}
