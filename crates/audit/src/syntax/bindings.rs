//! Where the names of a program get their values: in assignments, loops and calls.

use std::cell::Cell;
use std::collections::HashMap;

use super::tokens::{Kind, Token};
use crate::limits;

/// The tokens that are searched for the items of one list.
const LONGEST_LIST: usize = 1024;

/// Each number is the index of a token.
#[derive(Clone, Copy)]
pub enum Binding<'a> {
    Value(usize),
    /// Each item of the list that starts here, or one field of each.
    Each(usize, Option<usize>),
    /// An argument of this function, by position.
    Parameter(&'a str, usize),
}

#[derive(Default)]
pub struct Bindings<'a> {
    tokens: &'a [Token<'a>],
    bound: HashMap<&'a str, Vec<(usize, Binding<'a>)>>,
    /// The items that are added to each list after it is made.
    appended: HashMap<&'a str, Vec<usize>>,
    /// The opening bracket of each call of a function.
    calls: HashMap<&'a str, Vec<usize>>,
    /// The tokens that may still be looked at. Any name can lead to a long list or a long string.
    steps_left: Cell<usize>,
}

impl<'a> Bindings<'a> {
    pub fn new(tokens: &'a [Token<'a>]) -> Self {
        let mut bindings = Self {
            tokens,
            steps_left: Cell::new(limits::PROGRAM_STEPS + 2 * tokens.len()),
            ..Self::default()
        };
        for (at, token) in tokens
            .iter()
            .enumerate()
            .filter(|(_, token)| token.kind == Kind::Name)
        {
            bindings.note(at, token);
        }
        bindings
    }

    /// Returns whether there were that many steps left.
    pub fn spend(&self, steps: usize) -> bool {
        let left = self.steps_left.get().saturating_sub(steps);
        self.steps_left.set(left);
        left > 0
    }

    /// Whether these names and marks come next. `_` stands for any token.
    pub fn has(&self, at: usize, pattern: &str) -> bool {
        pattern.split(' ').enumerate().all(|(offset, wanted)| {
            self.tokens
                .get(at + offset)
                .is_some_and(|token| wanted == "_" || token.is(wanted))
        })
    }

    fn bind(&mut self, name_at: usize, at: usize, binding: Binding<'a>) {
        if let Some(name) = self.tokens.get(name_at) {
            self.bound.entry(name.text).or_default().push((at, binding));
        }
    }

    fn note(&mut self, at: usize, token: &'a Token<'a>) {
        let has = |pattern| self.has(at + 1, pattern);
        let is_defined = at > 0
            && ["def", "func", "function", "fn"]
                .iter()
                .any(|word| self.has(at - 1, word));
        let parameters = match () {
            () if is_defined && has("(") => Some(at + 1),
            () if has(": = func (") => Some(at + 4),
            () if has("= (")
                && self
                    .tokens
                    .iter()
                    .skip(at)
                    .take(24)
                    .any(|token| token.is(">")) =>
            {
                Some(at + 2)
            }
            () => None,
        };
        let item = [". append (", ". push ("]
            .into_iter()
            .find(|call| has(call))
            .map(|_| at + 4);
        let item = item.or(has("= append ( _ ,").then_some(at + 6));
        let each = [
            (". each do | _ |", 5),
            (". each { | _ |", 5),
            (". forEach ( (", 5),
            (". forEach (", 4),
        ];
        let value = [
            ("= =", 0),
            ("=", 2),
            (": =", 3),
            (": _ =", 4),
            (": & _ =", 5),
            (", _ : =", 5),
        ];
        if let Some(bracket) = parameters {
            let names = self
                .items(bracket)
                .into_iter()
                .filter(|name| !self.has(*name, "self"));
            for (position, name) in names.collect::<Vec<_>>().into_iter().enumerate() {
                self.bind(name, at, Binding::Parameter(token.text, position));
            }
        } else if token.is("for") {
            self.note_loop(at);
        } else if let Some(item) = item {
            self.appended.entry(token.text).or_default().push(item);
        } else if let Some((_, offset)) = each.into_iter().find(|(call, _)| has(call)) {
            self.bind(at + offset, at, Binding::Each(at, None));
        } else if let Some((_, offset @ 1..)) = value.into_iter().find(|(marks, _)| has(marks)) {
            self.bind(at, at, Binding::Value(at + offset));
        } else if has("(") {
            self.calls.entry(token.text).or_default().push(at + 1);
        }
    }

    fn note_loop(&mut self, at: usize) {
        let head = self.tokens.iter().enumerate().skip(at + 1).take(12);
        let mut names = Vec::new();
        for (index, token) in head.filter(|(_, token)| token.kind == Kind::Name) {
            match token.text {
                "const" | "let" | "var" | "mut" => {}
                "in" | "of" | "range" => {
                    // Go's first name is the index.
                    let names = names
                        .get(usize::from(token.is("range"))..)
                        .unwrap_or_default();
                    for (field, name) in names.iter().enumerate() {
                        self.bind(
                            *name,
                            at,
                            Binding::Each(index + 1, (names.len() > 1).then_some(field)),
                        );
                    }
                    return;
                }
                _ => names.push(index),
            }
        }
    }

    /// The last binding before a use or, for a constant that is declared later, the first.
    pub fn of(&self, name: &str, used_at: usize) -> Option<Binding<'a>> {
        let all = self.bound.get(name)?;
        let before = all.partition_point(|(at, _)| *at < used_at).checked_sub(1);
        // A comprehension names its variable after the use.
        let next = all
            .get(before.map_or(0, |before| before + 1))
            .filter(|(at, binding)| {
                matches!(binding, Binding::Each(..))
                    && self
                        .tokens
                        .get(*at)
                        .is_some_and(|word| word.is("for") && !word.starts_line)
                    && *at < used_at + 16
            });
        next.or(all.get(before.unwrap_or(0)))
            .map(|(_, binding)| *binding)
    }

    /// Where each item starts, between the bracket at `open` and its partner.
    pub fn items(&self, open: usize) -> Vec<usize> {
        let (mut items, mut depth, mut starts) = (Vec::new(), 0_usize, false);
        for (at, token) in self.tokens.iter().enumerate().skip(open).take(LONGEST_LIST) {
            let mark = if token.kind == Kind::Mark {
                token.text
            } else {
                ""
            };
            if std::mem::take(&mut starts) && !matches!(mark, ")" | "]" | "}") {
                items.push(at);
            }
            match mark {
                "(" | "[" | "{" => depth += 1,
                ")" | "]" | "}" => depth = depth.saturating_sub(1),
                _ => {}
            }
            starts = at == open || depth == 1 && mark == ",";
            if depth == 0 || items.len() == limits::LAUNCHER_LINES || !self.spend(1) {
                break;
            }
        }
        items
    }

    /// The items of the list that is spelled out, or named, at `start`.
    pub fn list(&self, start: usize) -> Vec<usize> {
        let literal = |at: usize| {
            let at = at + usize::from(self.has(at, "&"));
            let forms = [("[ ] _ {", 3), ("vec ! [", 2), ("[", 0), ("(", 0), ("{", 0)];
            let (_, offset) = forms.into_iter().find(|(marks, _)| self.has(at, marks))?;
            Some(self.items(at + offset))
        };
        literal(start).unwrap_or_else(|| {
            let start = start + usize::from(self.has(start, "&"));
            let name = self.tokens.get(start).map_or("", |name| name.text);
            let made = match self.of(name, start) {
                Some(Binding::Value(at)) => literal(at),
                _ => None,
            };
            let added = self.appended.get(name).into_iter().flatten().copied();
            made.into_iter()
                .flatten()
                .chain(added)
                .take(limits::LAUNCHER_LINES)
                .collect()
        })
    }

    /// Whether the call that has an argument at `argument` passes true for the parameter `name`.
    pub fn passes_true(&self, name: &str, used_at: usize, argument: usize) -> bool {
        let Some(Binding::Parameter(function, position)) = self.of(name, used_at) else {
            return false;
        };
        let calls = self.calls.get(function).map_or(&[][..], Vec::as_slice);
        let call = calls
            .partition_point(|call| *call < argument)
            .checked_sub(1);
        let items = call
            .and_then(|call| calls.get(call))
            .map_or(Vec::new(), |call| self.items(*call));
        let by_name = items
            .iter()
            .find(|item| self.has(**item, name) && self.has(**item + 1, "="));
        let value = by_name
            .map(|item| item + 2)
            .or(items.get(position).copied());
        items.contains(&argument)
            && value.is_some_and(|at| self.has(at, "true") || self.has(at, "True"))
    }

    /// Where each of the values that a binding may have starts.
    pub fn values(&self, binding: Binding<'a>) -> Vec<usize> {
        match binding {
            Binding::Value(at) => vec![at],
            Binding::Each(list, None) => self.list(list),
            Binding::Each(list, Some(field)) => {
                let of_item = |item: usize| match self.has(item + 1, ":") {
                    true => Some(item + 2 * field),
                    false => self.items(item).get(field).copied(),
                };
                self.list(list).into_iter().filter_map(of_item).collect()
            }
            Binding::Parameter(function, position) => {
                let calls = self
                    .calls
                    .get(function)
                    .into_iter()
                    .flatten()
                    .take(limits::LAUNCHER_LINES);
                calls
                    .filter_map(|call| self.items(*call).get(position).copied())
                    .collect()
            }
        }
    }
}
