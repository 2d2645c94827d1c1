//! What is known at one point of a replay.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::analysis::firewall::iptables::Table;
use crate::analysis::firewall::nftables::Ruleset;
use crate::loader::Loader;
use crate::model::{Failure, Firewall, Input, Value};
use crate::source::Span;

/// The state along one path through the scripts.
#[derive(Clone, Default)]
pub struct Path {
    pub v4: Rc<Table>,
    pub v6: Rc<Table>,
    pub closed: bool,
    /// A trap closes the firewall if the script ends early.
    pub guarded: bool,
    /// `Some(success)` once the innermost script has exited.
    pub exited: Option<bool>,
}

/// A script or subshell that is under way.
#[derive(Default)]
pub struct Frame {
    pub guarded_outside: bool,
    /// Its early ends so far with the firewall open. They count if it goes on to close it.
    pub failures: Vec<Failure>,
    pub used_network: bool,
    pub inputs: Vec<Input>,
    pub sets_rules: bool,
    /// Whether it is a script of its own, rather than a subshell of one.
    pub is_script: bool,
}

pub struct Fork {
    /// The side that is not being played.
    pub other: Path,
    pub condition: Span,
    /// Skipping the set-up because it is already done leaves nothing open.
    pub is_recheck: bool,
}

pub struct Replay<'a> {
    pub loader: &'a mut Loader,
    /// Who works in the container, if anyone does.
    pub user: Option<&'a str>,
    pub firewall: Firewall,
    pub path: Path,
    pub forks: Vec<Fork>,
    /// The latest command looked for a rule that is already set.
    pub rechecking: bool,
    pub frames: Vec<Frame>,
    pub sets: BTreeMap<String, Vec<(Value, Span)>>,
    pub ruleset: Ruleset,
    /// The ports that go to a transparent proxy.
    pub redirected: Vec<String>,
    pub first_rule: Option<Span>,
    /// The call of a script that refuses some traffic, if its failure is ignored.
    pub ignored_call: Option<Span>,
    /// The place in the trace of the last command that touches the rules.
    pub last_rule: usize,
    pub not_understood: Option<Span>,
    /// The first command that opens the closed firewall.
    pub reopened: Option<Span>,
    /// A script that sets rules may have ended early, as one does that finds them in place.
    pub may_skip: bool,
}

impl<'a> Replay<'a> {
    pub fn new(loader: &'a mut Loader, user: Option<&'a str>) -> Self {
        Self {
            loader,
            firewall: Firewall::default(),
            user,
            path: Path::default(),
            forks: Vec::new(),
            rechecking: false,
            frames: Vec::new(),
            sets: BTreeMap::new(),
            ruleset: Ruleset::default(),
            redirected: Vec::new(),
            first_rule: None,
            ignored_call: None,
            last_rule: 0,
            not_understood: None,
            reopened: None,
            may_skip: false,
        }
    }
}
