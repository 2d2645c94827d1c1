//! Why a run cannot go on.

use std::fmt;
use std::path::Path;

use fumehood_policy::{Control, ControlReport, State, printable};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// No profile is to blame for these.
const SHORTAGES: [Errno; 5] = [
    Errno::NOSPC,
    Errno::DQUOT,
    Errno::MFILE,
    Errno::NFILE,
    Errno::NOMEM,
];

/// A step that failed, and how to mend it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Refusal {
    pub control: Option<Control>,
    pub problem: String,
    pub fix: Option<String>,
    /// The host does not offer the namespaces, so another backend may do.
    pub is_blocked: bool,
    /// The host has replaced a file since the plan was made, so a new plan may do.
    #[serde(default)]
    pub is_outdated: bool,
}

/// What was learnt about one control.
pub type Finding = (Control, Result<ControlReport, Refusal>);

impl Refusal {
    /// A fault in what was asked for, which is no control's failure.
    pub fn request(problem: impl Into<String>) -> Self {
        Self {
            control: None,
            problem: problem.into(),
            fix: None,
            is_blocked: false,
            is_outdated: false,
        }
    }

    pub fn of(control: Control, problem: impl Into<String>) -> Self {
        Self {
            control: Some(control),
            ..Self::request(problem)
        }
    }

    /// `path` is no longer the file that the plan saw.
    pub fn changed(path: &Path) -> Self {
        let problem = format!(
            "{} changed while the sandbox was being built",
            path.display()
        );
        Self::of(Control::Filesystem, problem).fix("try again, once nothing is replacing it")
    }

    pub fn fix(mut self, fix: impl Into<String>) -> Self {
        self.fix = Some(fix.into());
        self
    }

    pub fn blocked(self) -> Self {
        Self {
            is_blocked: true,
            ..self
        }
    }

    pub fn advice(&self) -> Option<&str> {
        let ends_with = |errno: &Errno| self.problem.ends_with(&errno.to_string());
        let usual = if SHORTAGES.iter().any(ends_with) {
            "free some of what that step ran out of, or raise the host's limit on it"
        } else {
            "allow that step in the container or security profile around fumehood"
        };
        self.fix.as_deref().or(self.control.map(|_| usual))
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(control) = self.control {
            write!(formatter, "the {control} control is not confirmed: ")?;
        }
        formatter.write_str(&printable(&self.problem))?;
        self.advice().map_or(Ok(()), |fix| {
            write!(formatter, "\n  fix: {}", printable(fix))
        })
    }
}

/// Names the step that an error came from.
pub trait Step<T> {
    fn step(self, control: Control, doing: impl fmt::Display) -> Result<T, Refusal>;
}

impl<T, E: fmt::Display> Step<T> for Result<T, E> {
    fn step(self, control: Control, doing: impl fmt::Display) -> Result<T, Refusal> {
        self.map_err(|error| Refusal::of(control, format!("could not {doing}: {error}")))
    }
}

/// Refuses unless an observation is as it should be.
pub fn confirm(control: Control, holds: bool, otherwise: impl fmt::Display) -> Result<(), Refusal> {
    if holds {
        return Ok(());
    }
    Err(Refusal::of(control, otherwise.to_string()))
}

/// The report of a limit that the policy does not set.
pub fn off() -> ControlReport {
    ControlReport::new(State::Off, "none", "the policy sets no limit")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shortage_is_not_blamed_on_a_profile() {
        let said = |errno| {
            let failed = Err::<(), _>(std::io::Error::from(errno));
            let refusal = failed.step(Control::Filesystem, "make a folder");
            refusal.unwrap_err().to_string()
        };
        assert!(said(Errno::PERM).contains("fix: allow that step"));
        assert!(said(Errno::NOSPC).contains("fix: free some"));
        assert!(said(Errno::MFILE).contains("fix: free some"));
    }
}
