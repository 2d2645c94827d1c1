//! Matches many patterns against an absolute path, one name at a time.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::path::{Component, Path};

use super::sieve::Sieve;
use super::syntax::{Part, Pattern};

/// Whose a rule is. A later tier beats an earlier one, and within one a later rule does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Default,
    /// A default that follows from what is in the project, such as git's settings.
    Found,
    Chosen,
}

#[derive(Debug, Clone)]
struct Rule {
    parts: Vec<Part>,
    /// The caller's number for the rule. `None` lifts.
    label: Option<usize>,
    rank: (Tier, usize),
}

/// Of the rules that match a path or a folder above it, the last decides.
#[derive(Debug, Clone, Default)]
pub struct Matcher {
    rules: Vec<Rule>,
    ignores_case: bool,
}

/// How far matching has got at one path.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Position {
    /// Rules that could still match beneath, each with its next part.
    open: Vec<(usize, usize)>,
    /// For the names that those could match next.
    sieve: Option<Box<Sieve>>,
    decided_by: Option<usize>,
    /// A rule names this path on the way to another, so a link here would redirect that one.
    pub is_on_the_way: bool,
}

fn names(path: &Path) -> impl Iterator<Item = &OsStr> {
    path.components()
        .filter(|part| matches!(part, Component::Normal(_)))
        .map(Component::as_os_str)
}

/// Through upper case first, so that a long s becomes an s.
fn fold(text: &str) -> String {
    text.to_uppercase().to_lowercase()
}

impl Matcher {
    pub fn new(ignores_case: bool) -> Self {
        Self {
            rules: Vec::new(),
            ignores_case,
        }
    }

    fn comparable<'a>(&self, name: &'a OsStr) -> Cow<'a, OsStr> {
        if self.ignores_case {
            Cow::Owned(fold(&name.to_string_lossy()).into())
        } else {
            name.into()
        }
    }

    /// Adds `pattern` beneath `base`, or else `base` itself. A `label` of `None` lifts.
    pub fn add(
        &mut self,
        tier: Tier,
        base: &Path,
        pattern: Option<&Pattern>,
        label: Option<usize>,
    ) {
        let folded: Option<Pattern> = pattern
            .filter(|_| self.ignores_case)
            .and_then(|pattern| fold(&pattern.text).parse().ok());
        let parts = folded
            .as_ref()
            .or(pattern)
            .map_or(&[][..], |pattern| &pattern.parts);
        self.add_ranked(base, parts, label, (tier, self.rules.len()));
    }

    fn add_ranked(
        &mut self,
        base: &Path,
        rest: &[Part],
        label: Option<usize>,
        rank: (Tier, usize),
    ) {
        let base = names(base).map(|name| Part::Name(self.comparable(name).into_owned()));
        let parts = base.chain(rest.iter().cloned()).collect();
        self.rules.push(Rule { parts, label, rank });
    }

    /// Makes what holds at `link`, a symbolic link, hold at its `target` too.
    pub fn add_alias(&mut self, link: &Position, target: &Path) {
        let ends = link.decided_by.map(|rule| (rule, usize::MAX));
        for &(rule, next) in link.open.iter().chain(&ends) {
            let Some(Rule {
                parts,
                label,
                rank: (tier, order),
            }) = self.rules.get(rule).cloned()
            else {
                continue;
            };
            let rest = parts.get(next..).unwrap_or_default();
            // What matches at any depth does so at the target already, and a link lifts nothing.
            if rest.first() != Some(&Part::AnyDepth) && label.is_some() {
                self.add_ranked(target, rest, label, (tier.max(Tier::Found), order));
            }
        }
    }

    pub fn ignores_case(&self) -> bool {
        self.ignores_case
    }

    pub fn is_empty(&self) -> bool {
        self.rules.iter().all(|rule| rule.label.is_none())
    }

    pub fn at(&self, path: &Path) -> Position {
        let root = Position {
            open: (0..self.rules.len()).map(|rule| (rule, 0)).collect(),
            ..Position::default()
        };
        names(path).fold(root, |position, name| self.step(&position, name))
    }

    fn rank(&self, rule: Option<usize>) -> Option<(Tier, usize)> {
        self.rules.get(rule?).map(|rule| rule.rank)
    }

    pub fn step(&self, from: &Position, name: &OsStr) -> Position {
        let (mut to, mut sieve) = (self.advance(from, name, true), Sieve::default());
        for &(index, next) in &to.open {
            let rest = self
                .rules
                .get(index)
                .and_then(|rule| rule.parts.get(next..));
            let part = rest
                .into_iter()
                .flatten()
                .find(|part| !matches!(part, Part::AnyDepth));
            part.into_iter().for_each(|part| sieve.add(part));
        }
        to.sieve = Some(sieve.into());
        to
    }

    /// A cheaper step, to what has nothing beneath it.
    pub fn step_to_file(&self, from: &Position, name: &OsStr) -> Position {
        self.advance(from, name, false)
    }

    fn advance(&self, from: &Position, name: &OsStr, goes_on: bool) -> Position {
        let name = self.comparable(name);
        let open = Vec::with_capacity(if goes_on { from.open.len() } else { 0 });
        let mut to = Position {
            open,
            sieve: None,
            decided_by: from.decided_by,
            is_on_the_way: false,
        };
        if !goes_on
            && from
                .sieve
                .as_ref()
                .is_some_and(|sieve| !sieve.passes(&name))
        {
            return to;
        }
        for &(index, mut next) in &from.open {
            let Some(rule) = self.rules.get(index) else {
                continue;
            };
            let mut keep_open = |next| {
                // Threads of one rule are side by side and in order, and two `**` can meet.
                if goes_on && to.open.last().is_none_or(|last| *last < (index, next)) {
                    to.open.push((index, next));
                }
            };
            if matches!(rule.parts.get(next), Some(Part::AnyDepth)) {
                keep_open(next);
                next += 1;
            }
            if !rule.parts.get(next).is_some_and(|part| part.matches(&name)) {
                continue;
            }
            if next + 1 < rule.parts.len() {
                keep_open(next + 1);
                to.is_on_the_way |=
                    rule.label.is_some() && Some(rule.rank) >= self.rank(from.decided_by);
            } else if Some(rule.rank) >= self.rank(to.decided_by) {
                to.decided_by = Some(index);
            }
        }
        to
    }

    /// The label of the rule that holds at a position, unless it is lifted.
    pub fn label(&self, position: &Position) -> Option<usize> {
        self.rules.get(position.decided_by?)?.label
    }

    pub fn label_at(&self, path: &Path) -> Option<usize> {
        self.label(&self.at(path))
    }

    /// Whose rule decided, be it one that holds or one that lifts.
    pub fn tier(&self, position: &Position) -> Option<Tier> {
        self.rank(position.decided_by).map(|(tier, _)| tier)
    }

    pub fn is_lifted(&self, position: &Position) -> bool {
        position.decided_by.is_some() && self.label(position).is_none()
    }

    /// The rules that could still decide beneath a position, each with its next part.
    fn contenders(&self, position: &Position) -> impl Iterator<Item = (&Rule, Option<&Part>)> {
        let decided = self.rank(position.decided_by);
        position.open.iter().filter_map(move |&(index, next)| {
            let rule = self
                .rules
                .get(index)
                .filter(|rule| Some(rule.rank) >= decided)?;
            Some((rule, rule.parts.get(next)))
        })
    }

    /// The label of a rule that could hold beneath a position.
    pub fn label_beneath(&self, position: &Position) -> Option<usize> {
        self.contenders(position).find_map(|(rule, _)| rule.label)
    }

    /// As `label_beneath`, of a rule that has named the position and is not just passing with `**`.
    pub fn label_named_beneath(&self, position: &Position) -> Option<usize> {
        self.contenders(position)
            .filter(|(_, next)| *next != Some(&Part::AnyDepth))
            .find_map(|(rule, _)| rule.label)
    }

    /// Whether a later rule could lift the one that holds, somewhere beneath.
    pub fn may_lift_beneath(&self, position: &Position) -> bool {
        self.contenders(position)
            .any(|(rule, _)| rule.label.is_none())
    }
}
