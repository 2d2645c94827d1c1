//! Makefiles, as far as it takes to get each recipe's shell code.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::code::Code;
use super::recipe::Pieces;
use super::words::is_listed;
use crate::limits;
use crate::source::{File, Span, range_in};

/// Reads the files that an `include` names, perhaps with a pattern.
pub type Include<'a> = &'a mut dyn FnMut(&str) -> Vec<Rc<File>>;

#[derive(Clone)]
struct Line {
    file: Rc<File>,
    span: Span,
}

impl Line {
    fn text(&self) -> &str {
        self.file
            .text
            .get(self.span.start..self.span.end)
            .unwrap_or("")
    }

    /// `part` must be a slice of the text.
    fn part(&self, part: &str) -> Self {
        Self {
            file: self.file.clone(),
            span: self.span.part(range_in(self.text(), part)),
        }
    }
}

#[derive(Default)]
pub struct Makefile {
    /// Each definition with what `+=` adds to it.
    variables: HashMap<String, Vec<Line>>,
    /// The keys whose `?=` gives way to the host's value.
    defaults: HashSet<String>,
    /// The variables whose value is a command's output, by `!=`.
    commands: HashSet<String>,
    /// The variables that a target or an unknown condition may set otherwise, each with where.
    contested: HashMap<String, Span>,
    /// Such a variable that the recipe being expanded uses.
    guessed: Option<Span>,
    recipes: Vec<Vec<Line>>,
    /// The variables that are being expanded, which may refer to themselves.
    expanding: Vec<String>,
    /// The arguments of the `$(call)` that is being expanded.
    arguments: Vec<Pieces>,
    /// The variable and the current item of each `$(foreach)` that is being expanded.
    items: Vec<(String, Pieces)>,
    pub steps: usize,
}

/// Lines with their continuations.
fn logical_lines(file: &Rc<File>) -> Vec<Line> {
    let (mut lines, mut continued) = (Vec::<Line>::new(), false);
    for (text, span) in file.lines() {
        match lines.last_mut().filter(|_| continued) {
            Some(line) => line.span.end = span.end,
            None => lines.push(Line {
                file: file.clone(),
                span,
            }),
        }
        continued = text.ends_with('\\');
    }
    lines
}

/// Splits at each `separator` outside brackets, and ends at a bracket that was never opened.
fn split_outside(text: &str, separator: char) -> Vec<&str> {
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0_usize);
    let mut end = text.len();
    for (at, character) in text.char_indices() {
        match character {
            '(' | '{' => depth += 1,
            ')' | '}' if depth == 0 => {
                end = at;
                break;
            }
            ')' | '}' => depth -= 1,
            _ if character == separator && depth == 0 => {
                parts.extend(text.get(start..at));
                start = at + 1;
            }
            _ => {}
        }
    }
    parts.extend(text.get(start..end));
    parts
}

impl Makefile {
    pub fn parse(file: &Rc<File>, include: Include<'_>) -> Self {
        let mut makefile = Self::default();
        makefile.read(file, include, 0);
        makefile
    }

    pub fn is_past_limit(&self) -> bool {
        self.steps > limits::SCRIPT_STEPS
    }

    /// A condition decides which variables are set, but every recipe is kept.
    fn read(&mut self, file: &Rc<File>, include: Include<'_>, depth: usize) {
        let (mut lines, mut conditions) = (logical_lines(file).into_iter(), Vec::new());
        // For each open condition, whether one of its branches so far was taken.
        let mut taken = Vec::new();
        let mut in_rule = false;
        while let Some(line) = lines.next().filter(|_| !self.is_past_limit()) {
            self.steps += 1 + conditions.len() / 16;
            if line.text().starts_with('\t') && in_rule {
                if line.text().contains("$(MAKE)") {
                    self.note_overrides(&line);
                }
                self.recipes
                    .last_mut()
                    .into_iter()
                    .for_each(|recipe| recipe.push(line.clone()));
                continue;
            }
            let text = line.text().split('#').next().unwrap_or("").trim();
            let text = ["export ", "override "]
                .iter()
                .fold(text, |text, word| text.strip_prefix(word).unwrap_or(text));
            let (word, rest) = text
                .split_once([' ', '\t'])
                .map_or((text, ""), |(word, rest)| (word, rest.trim()));
            match word {
                "" => {}
                "ifdef" | "ifndef" | "ifeq" | "ifneq" => {
                    let holds = self.holds(word, &line.part(rest));
                    conditions.push(holds);
                    taken.push(holds);
                }
                "else" => {
                    let own = match rest.split_once(' ') {
                        Some((directive, rest)) => self.holds(directive, &line.part(rest.trim())),
                        None => Some(true),
                    };
                    if let Some((holds, taken)) = conditions.last_mut().zip(taken.last_mut()) {
                        (*holds, *taken) = match (*taken, own) {
                            (Some(true), _) | (_, Some(false)) => (Some(false), *taken),
                            (Some(false), _) => (own, own),
                            (None, _) => (None, own),
                        };
                    }
                }
                "endif" => drop((conditions.pop(), taken.pop())),
                "include" | "-include" | "sinclude" if depth < limits::REFERENCE_DEPTH => {
                    for path in self.expand(&line.part(rest)).text().split_whitespace() {
                        self.steps += 64;
                        if self.is_past_limit() {
                            break;
                        }
                        for included in include(path) {
                            self.steps += 64 + included.text.len() / 64;
                            if !self.is_past_limit() {
                                self.read(&included, include, depth + 1);
                            }
                        }
                    }
                }
                "define" => {
                    let body: Vec<_> = lines
                        .by_ref()
                        .take_while(|line| line.text().trim() != "endef")
                        .collect();
                    let whole = body.first().zip(body.last()).map(|(first, last)| Line {
                        span: first.span.to(last.span),
                        ..first.clone()
                    });
                    self.variables.insert(
                        rest.trim_end_matches([' ', ':', '=']).to_owned(),
                        Vec::from_iter(whole),
                    );
                }
                _ => in_rule = self.statement(&line.part(text), &conditions),
            }
        }
    }

    /// Takes an assignment, or starts a rule and returns `true`.
    fn statement(&mut self, line: &Line, conditions: &[Option<bool>]) -> bool {
        let assignment = line.text().split_once('=').map(|(left, value)| {
            (
                left,
                left.trim_end_matches([':', '?', '+', '!']).trim(),
                value,
            )
        });
        let Some((left, name, value)) =
            assignment.filter(|(_, name, _)| !name.contains([':', ' ']))
        else {
            self.note_overrides(line);
            let command = line
                .text()
                .split_once(';')
                .map(|(_, command)| line.part(command));
            self.recipes.push(Vec::from_iter(command));
            return true;
        };
        let is_set = self.variables.contains_key(name);
        let applies = !conditions.contains(&Some(false));
        if applies && !(left.ends_with('?') && is_set) {
            self.defaults
                .extend((left.ends_with('?') && is_ambient(name)).then(|| name.to_owned()));
            let definition = self.variables.entry(name.to_owned()).or_default();
            let value = value.trim();
            // `X := $(X) more` adds to the variable, as `+=` does.
            let added = value.strip_prefix(&format!("$({name})"));
            if !left.ends_with('+') && added.is_none() {
                let is_alike = |old: &Line| {
                    old.text() == value
                        || old.text().is_empty()
                        || is_listed(old.text(), "docker podman")
                };
                if conditions.contains(&None) && !definition.iter().all(is_alike) {
                    self.contested.insert(name.to_owned(), line.span);
                }
                definition.clear();
                match left.ends_with('!') {
                    true => self.commands.insert(name.to_owned()),
                    false => self.commands.remove(name),
                };
            }
            definition.push(line.part(added.unwrap_or(value)));
        }
        false
    }

    /// A target, or a recipe that calls make again, may give a variable another value.
    fn note_overrides(&mut self, line: &Line) {
        for before in line.text().rsplit('=').skip(1) {
            let name = before
                .trim_end_matches([':', '?', '+', ' '])
                .rsplit([' ', ':'])
                .next();
            self.contested
                .extend(name.map(|name| (name.to_owned(), line.span)));
        }
    }

    /// `None` if that depends on the host.
    fn holds(&mut self, directive: &str, condition: &Line) -> Option<bool> {
        if directive.ends_with("def") {
            let name = condition.text();
            return (!is_ambient(name))
                .then(|| self.variables.contains_key(name) == (directive == "ifdef"));
        }
        let sides = split_outside(condition.text().strip_prefix('(')?, ',');
        let [left, right] = [sides.first()?, sides.get(1)?]
            .map(|side| self.expand(&condition.part(side.trim())).text());
        (!left.contains("$(") && !right.contains("$(")).then(|| {
            let value = |side: &str| {
                if side.starts_with("${") {
                    String::new()
                } else {
                    side.to_owned()
                }
            };
            (value(&left) == value(&right)) == (directive == "ifeq")
        })
    }

    fn expand(&mut self, line: &Line) -> Pieces {
        let (mut pieces, mut rest) = (Pieces::default(), line.text());
        while let Some((before, after)) = rest.split_once('$').filter(|_| !self.is_past_limit()) {
            pieces.push(before, line.part(before).span);
            let inner = after
                .strip_prefix(['(', '{'])
                .and_then(|inner| split_outside(inner, '\0').first().copied());
            let length = inner.map_or(after.chars().next().map_or(0, char::len_utf8), |inner| {
                inner.len() + 2
            });
            let name = inner.or(after.get(..length)).unwrap_or("");
            let mut reference = line.part(after).span;
            reference.start = reference.start.saturating_sub(1);
            let value = match name {
                "$" => Pieces::of("$", reference),
                _ if self.expanding.len() >= limits::NESTING => Pieces::default(),
                _ => {
                    self.expanding.push(name.to_owned());
                    let value = self.reference(&line.part(name));
                    self.expanding.pop();
                    value
                }
            };
            self.steps += value.weight() + length / 64;
            pieces.insert(&value, reference);
            rest = after.get(length..).unwrap_or("");
        }
        pieces.push(rest, line.part(rest).span);
        pieces
    }

    fn variable(&mut self, name: &str, span: Span) -> Pieces {
        if let Some(argument) = name
            .parse::<usize>()
            .ok()
            .map(|position| self.arguments.get(position))
        {
            return argument.cloned().unwrap_or_default();
        }
        if let Some((_, item)) = self.items.iter().rfind(|(variable, _)| variable == name) {
            return item.clone();
        }
        let is_circular = self.expanding.iter().filter(|outer| *outer == name).count() > 1;
        let Some(definition) = self.variables.get(name).filter(|_| !is_circular).cloned() else {
            // The shell gives an unset variable the meaning that make would: the host's.
            return match name {
                "CURDIR" => Pieces::of("${PWD}", span),
                "MAKEFILE_LIST" => Pieces::of("${PWD}/Makefile", span),
                "MAKE" => Pieces::of("make", span),
                _ if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => {
                    Pieces::of(&format!("${{{name}}}"), span)
                }
                _ => Pieces::of("$(unknown)", span),
            };
        };
        // Another tag or platform gives the same sandbox.
        let last_word = name.rsplit(['_', '-']).next().unwrap_or(name);
        if !is_listed(
            last_word,
            "TAG VERSION PLATFORM ARCH TARGETPLATFORM TARGETARCH GOARCH",
        ) {
            self.guessed = self.guessed.or(self.contested.get(name).copied());
        }
        let mut value = Pieces::default();
        for (index, line) in definition.iter().enumerate() {
            value.push(if index > 0 { " " } else { "" }, line.span);
            let mut expanded = self.expand(line);
            if index == 0 && self.commands.contains(name) {
                expanded = Pieces::of(&format!("$({})", expanded.text()), line.span);
            }
            self.steps += expanded.weight();
            value.append(expanded);
        }
        if self.defaults.contains(name) {
            return Pieces::of(&format!("${{{name}:-{}}}", value.text()), span);
        }
        value
    }

    /// What stands between `$(` and `)`. A function becomes the shell code that does the same.
    fn reference(&mut self, inner: &Line) -> Pieces {
        let Some((function, rest)) = inner.text().split_once([' ', '\t']) else {
            let name = self.expand(inner).text();
            return self.variable(&name, inner.span);
        };
        let written = if function == "shell" {
            vec![rest]
        } else {
            split_outside(rest, ',')
        };
        if let ("foreach", [name, list, body]) = (function, written.as_slice()) {
            return self.for_each(name.trim(), &inner.part(list), &inner.part(body));
        }
        let arguments: Vec<_> = written
            .iter()
            .map(|argument| self.expand(&inner.part(argument.trim())))
            .collect();
        let argument = |index: usize| arguments.get(index).cloned().unwrap_or_default();
        let shell = |before: &str, after: &str| {
            Pieces::of(
                &format!("$({before}{}){after}", argument(0).text()),
                inner.span,
            )
        };
        match function {
            "shell" => shell("", ""),
            "notdir" => shell("basename ", ""),
            "dir" => shell("dirname ", "/"),
            "abspath" | "realpath" => shell("realpath ", ""),
            "strip" | "wildcard" | "firstword" | "lastword" => argument(0),
            "patsubst" if written.first() == Some(&"%/") => argument(2),
            "or" => arguments
                .iter()
                .find(|value| is_set(&value.text()))
                .or(arguments.last())
                .cloned()
                .unwrap_or_default(),
            "if" => argument(if is_set(&argument(0).text()) { 1 } else { 2 }),
            "call" => {
                let name = argument(0).text();
                let outer = std::mem::replace(&mut self.arguments, arguments);
                let value = self.variable(&name, inner.span);
                self.arguments = outer;
                value
            }
            "error" | "info" | "warning" | "eval" => Pieces::default(),
            "addprefix" => {
                // The space that ends a prefix such as `-v ` is part of it.
                let space = if written.first().is_some_and(|prefix| prefix.ends_with(' ')) {
                    " "
                } else {
                    ""
                };
                let (prefix, mut all) = (argument(0).text(), Pieces::default());
                for item in argument(1)
                    .text()
                    .split_whitespace()
                    .take(limits::LAUNCHER_LINES)
                {
                    all.push(&format!("{prefix}{space}{item} "), inner.span);
                }
                all
            }
            _ if rest.contains("MAKECMDGOALS") => Pieces::of("${MAKE_ARGUMENTS}", inner.span),
            _ => Pieces::of("$(unknown)", inner.span),
        }
    }

    fn for_each(&mut self, name: &str, list: &Line, body: &Line) -> Pieces {
        let mut all = Pieces::default();
        for item in self
            .expand(list)
            .text()
            .split_whitespace()
            .take(limits::LAUNCHER_LINES)
        {
            self.items
                .push((name.to_owned(), Pieces::of(item, body.span)));
            let pass = self.expand(body);
            self.items.pop();
            self.steps += pass.weight();
            all.append(pass);
            all.push(" ", body.span);
        }
        all
    }

    /// Each recipe as one script, with a variable in it whose value is only one of several.
    pub fn scripts(&mut self) -> Vec<(Code, Option<Span>)> {
        let mut scripts = Vec::new();
        for recipe in std::mem::take(&mut self.recipes) {
            let Some(file) = recipe.first().map(|line| line.file.span) else {
                continue;
            };
            self.guessed = None;
            let mut script = Pieces::of("set -e\n", file);
            for line in &recipe {
                let command = line.part(line.text().trim_start_matches(['\t', ' ', '@', '-', '+']));
                script.append(self.expand(&command).without_marks(&['@']));
                script.push(
                    "\n",
                    Span {
                        start: line.span.end,
                        ..line.span
                    },
                );
            }
            scripts.push((script.code(file), self.guessed));
        }
        scripts
    }
}

/// Whether a condition's text is surely, or on most hosts, not empty.
fn is_set(text: &str) -> bool {
    let is_switch =
        text.starts_with("${") && text.strip_suffix('}').is_some_and(|name| !is_ambient(name));
    !text.trim().is_empty() && !is_switch
}

/// The host's keys and agents are usually set, and a switch is not.
fn is_ambient(name: &str) -> bool {
    let name = name.split(':').next().unwrap_or(name);
    ["KEY", "TOKEN", "SECRET", "SOCK"]
        .iter()
        .any(|word| name.ends_with(word))
}
