//! What `--explain` adds. The kernel enforces all of this itself, and the guard only reports it.

use rustix::fs::Access;
use rustix::io::{Errno, Result};

use crate::caller::Caller;
use crate::event::{Event, Operation};
use crate::judge::Judge;
use crate::request::At;
use crate::resolve::{Lookup, Reached};
use fumehood_plan::seccomp::{Action, Table, UNLISTED};
use fumehood_sys::notify::Call;

/// Fails as the built-in filter would have.
pub fn refused_call(judge: &Judge, built_in: &Table, call: &Call) -> Result<()> {
    match built_in
        .get(&call.number)
        .map_or(UNLISTED, |rule| rule.action_for(call.arguments))
    {
        Action::Allow => Ok(()),
        action => {
            judge.report(Event::RefusedCall {
                number: call.number,
            });
            Err(if let Action::Errno(errno) = action {
                Errno::from_raw_os_error(errno)
            } else {
                Errno::NOSYS
            })
        }
    }
}

pub fn look(judge: &Judge, caller: &Caller<'_>, operation: Operation, at: At) {
    let Ok(lookup) = Lookup::read(caller, at) else {
        return;
    };
    let reached = match judge.found(
        operation,
        &lookup,
        lookup.reach(true).and_then(Reached::into_file),
    ) {
        Ok(file) if operation != Operation::Look => caller.proc.path_of(file).ok(),
        // A hidden folder stops the lookup short.
        Err(Errno::ACCESS) => lookup
            .absolute()
            .and_then(|path| path.ancestors().find_map(|above| above.canonicalize().ok())),
        _ => None,
    };
    let Some(path) = reached else { return };
    if judge.rules.opens(&path) {
        return;
    }
    let is_shut = || judge.reach.is_some() || rustix::fs::access(&path, Access::READ_OK).is_err();
    if let Some(label) = judge.hides(&path).filter(|_| is_shut()) {
        judge.deny(operation, &path, label);
    } else if judge
        .reach
        .as_ref()
        .is_some_and(|reach| !reach.may_read(&path))
    {
        judge.report(Event::Missing {
            operation,
            path: path.into(),
        });
    }
}
