//! The judgement of all that was read back.

use std::collections::{BTreeMap, BTreeSet};

use fumehood_plan::refusal::{Finding, Refusal};
use fumehood_policy::{Control, ControlReport, State};

pub fn offer_waiver(control: Control, refusal: Refusal) -> Refusal {
    let fix = format!(
        "{}; or run without this control: --waive {control}",
        refusal.advice().unwrap_or_default()
    );
    Refusal {
        control: Some(control),
        ..refusal
    }
    .fix(fix)
}

/// Every control needs a finding, and each of its findings must be good, unless it is waived.
pub fn judge(
    findings: Vec<Finding>,
    waived: &BTreeSet<Control>,
) -> Result<BTreeMap<Control, ControlReport>, Refusal> {
    let mut merged: BTreeMap<Control, Result<ControlReport, Refusal>> = BTreeMap::new();
    for (control, later) in findings {
        let all = match merged.remove(&control) {
            Some(earlier) => earlier.and_then(|earlier| Ok(merge(earlier, later?))),
            None => later,
        };
        merged.insert(control, all);
    }
    let judge = |&control: &Control| {
        let missing = || Err(Refusal::of(control, "nothing was read back"));
        let found = merged.remove(&control).unwrap_or_else(missing);
        Ok((control, judge_one(control, found, waived)?))
    };
    Control::ALL.iter().map(judge).collect()
}

pub fn judge_one(
    control: Control,
    found: Result<ControlReport, Refusal>,
    waived: &BTreeSet<Control>,
) -> Result<ControlReport, Refusal> {
    found.or_else(|refusal| {
        if !waived.contains(&control) {
            return Err(offer_waiver(control, refusal));
        }
        let evidence = format!(
            "{}; fix: {}",
            refusal.problem,
            refusal.advice().unwrap_or_default()
        );
        Ok(ControlReport::new(State::Waived, "none", evidence))
    })
}

/// A control of several parts is as firm as its weakest.
fn merge(first: ControlReport, second: ControlReport) -> ControlReport {
    let state = match (first.state, second.state) {
        (State::Off, _) => return second,
        (_, State::Off) => return first,
        (State::Enforced, other) | (other, _) => other,
    };
    // A finding with no mechanism is more evidence of the one before.
    let joint = if second.mechanism.is_empty() {
        ""
    } else {
        ", and "
    };
    let more = (second.misses.iter()).filter(|missed| !first.misses.contains(missed));
    ControlReport::new(
        state,
        format!("{}{joint}{}", first.mechanism, second.mechanism),
        format!("{}; {}", first.evidence, second.evidence),
    )
    .missing(first.misses.iter().chain(more).map(String::as_str))
}
