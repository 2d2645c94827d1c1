//! What an expression in a launcher's program comes to, as the inside of a shell's double quotes.

use std::cell::Cell;

use crate::syntax::bindings::{Binding, Bindings};
use crate::syntax::tokens::{Kind, Token};
use crate::syntax::words::contains_any;
use crate::syntax::words::is_listed;

/// The tokens of one value, and the names that it is traced through.
const LONGEST_VALUE: usize = 48;
const DEEPEST_VALUE: usize = 4;
/// The bytes of a string that could be a path or an option's value.
const LONGEST_STRING: usize = 1024;
/// The values that are traced in one file.
const MOST_TRACED: usize = 4096;
/// Methods that give the path that they are called on, or one below it.
const PATH_METHODS: &str = "join joinpath display resolve expanduser absolute as_posix clone to_string to_str to_string_lossy";
/// Functions that make one path of their arguments.
const JOINS: &str = "join Join joinpath resolve Path";
const PATH_MODULES: &str = "path filepath File posixpath";
/// A variable that is only named like a home folder. Mounted whole, it is often the sandbox's own.
const LIKELY_HOME: &str = "${_home}";

pub struct Values<'a> {
    pub tokens: &'a [Token<'a>],
    pub bindings: Bindings<'a>,
    traced: Cell<usize>,
    /// Which item of its list, or which call of its function, each name is taken from.
    choice: Cell<usize>,
    /// How many there were to choose from, and the token at which the first choice is written.
    choices: Cell<usize>,
    chosen: Cell<Option<usize>>,
}

impl<'a> Values<'a> {
    pub fn new(tokens: &'a [Token<'a>]) -> Self {
        Self {
            tokens,
            bindings: Bindings::new(tokens),
            traced: Cell::new(0),
            choice: Cell::new(0),
            choices: Cell::new(0),
            chosen: Cell::new(None),
        }
    }

    /// What `evaluate` gives for each pass of a loop or call of a function, each with the token of
    /// that item or argument.
    pub fn each(&self, evaluate: impl Fn() -> String) -> Vec<(String, Option<usize>)> {
        let mut all = Vec::new();
        self.choices.set(1);
        while all.len() < self.choices.get() && (self.bindings.spend(1) || all.is_empty()) {
            self.choice.set(all.len());
            let text = evaluate().replace(&format!("{LIKELY_HOME}/"), "${HOME}/");
            all.push((text, self.chosen.take()));
        }
        all
    }

    pub fn value(&self, start: usize, depth: usize) -> String {
        let (mut text, mut open) = (String::new(), 0_usize);
        let mut function = "";
        let has = |at, pattern| self.bindings.has(at, pattern);
        for (at, token) in self
            .tokens
            .iter()
            .enumerate()
            .skip(start)
            .take(LONGEST_VALUE)
        {
            if !self.bindings.spend(2 + token.text.len() / 16) {
                return "$UNKNOWN".to_owned();
            }
            let method = self.tokens.get(at + 2).filter(|_| has(at + 1, "."));
            if has(at + 1, "(") && !is_listed(function, JOINS) {
                function = token.text;
            }
            match (token.kind, token.text) {
                _ if token.starts_line && open == 0 && at > start => break,
                (Kind::String, "HOME") => text += "${HOME}",
                (Kind::String, name) if name.starts_with("XDG_") && well_known(name).is_some() => {
                    text += well_known(name).unwrap_or("")
                }
                (Kind::String, written) => {
                    text += &self.string(written, at, depth);
                    // The rest of a call that formats this string is its arguments.
                    if written.contains("%s") || written.contains("{}") || has(at + 1, ":") {
                        break;
                    }
                }
                (Kind::Mark, "(" | "[") => open += 1,
                (Kind::Mark, ")" | "]" | "}" | "," | ";") if open == 0 => break,
                (Kind::Mark, ":") if open == 0 && has(at + 1, "{") => break,
                (Kind::Mark, ")" | "]") => open -= 1,
                // The second argument of a look-up is its default.
                (Kind::Mark, ",") if is_listed(function, "get getenv fetch") => break,
                (Kind::Mark, ",") if !is_listed(function, JOINS) => return "${_result}".to_owned(),
                (Kind::Mark, "/" | ",") => text.push('/'),
                (
                    Kind::Name,
                    "if" | "or" | "for" | "expect" | "context" | "ok_or" | "unwrap_or_else",
                )
                | (Kind::Mark, "|" | "?") => break,
                (Kind::Name, "join" | "joinpath")
                    if !text.is_empty() && !text.ends_with([':', '=']) =>
                {
                    text.push('/')
                }
                (Kind::Name, name) if has(at + 1, "(") && makes_name(name) => {
                    return text + "${_result}";
                }
                (Kind::Name, name) if has(at + 1, "(") => text += well_known(name).unwrap_or(""),
                (Kind::Name, name) if is_listed(name, PATH_MODULES) && method.is_some() => {}
                (Kind::Name, _)
                    if has(at + 1, "!")
                        || has(at + 1, ": :")
                        || has(at + 1, "[")
                            && token.text.to_ascii_lowercase().starts_with("env") => {}
                (Kind::Name, name)
                    if method.is_none_or(|method| {
                        is_listed(method.text, PATH_METHODS) && has(at + 3, "(")
                    }) =>
                {
                    text += &self.variable(name, at, depth)
                }
                _ => {}
            }
            if text.len() > 256 {
                return "$UNKNOWN".to_owned();
            }
        }
        text
    }

    /// The string at `at`, with `{name}`, `${name}`, `#{name}`, `{}` and `%s` filled in.
    pub fn string(&self, written: &str, at: usize, depth: usize) -> String {
        if written.len() > LONGEST_STRING {
            return "$UNKNOWN".to_owned();
        }
        let written = written
            .replace("%s", "{}")
            .replace("#{", "{")
            .replace(['$', '"', '`', '\\'], "");
        let mut pieces = written.split('{').take(8);
        let first = pieces.next().unwrap_or("");
        let mut text = first
            .strip_prefix('~')
            .map_or(first.to_owned(), |rest| format!("${{HOME}}{rest}"));
        let mut arguments = written
            .contains("{}")
            .then(|| self.arguments(at))
            .into_iter()
            .flatten();
        for piece in pieces {
            let (inside, rest) = piece.split_once('}').unwrap_or(("?", piece));
            let argument = inside.is_empty().then(|| arguments.next()).flatten();
            text += &match argument.filter(|_| self.may_trace(depth)) {
                Some(argument) => self.value(argument, depth + 1),
                None => self.inline(inside, at, depth),
            };
            text += rest;
        }
        text
    }

    /// An expression inside a string, such as `home / '.ssh'` or `path.join(home, '.ssh')`.
    fn inline(&self, expression: &str, at: usize, depth: usize) -> String {
        if contains_any(expression, "environ getenv")
            && let Some(name) = expression.split('\'').nth(1)
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && !expression.contains('/')
        {
            return well_known(name).map_or_else(|| format!("${{{name}}}"), str::to_owned);
        }
        let parts = expression.split(['/', ',']).take(8).map(|part| {
            if let Some(known) = part
                .trim()
                .strip_suffix("()")
                .and_then(|call| well_known(call.rsplit(['.', '(']).next()?))
            {
                return known.to_owned();
            }
            let part = part.trim_matches([' ', ')', ']', '(']);
            let part = part.rsplit(['(', '[']).next().unwrap_or(part);
            match part.trim_matches('\'') {
                name if !expression.contains('\'')
                    || name == part && !part.starts_with('.')
                    || name == "HOME" =>
                {
                    self.variable(name, at, depth)
                }
                "~" => "${HOME}".to_owned(),
                literal => literal.to_owned(),
            }
        });
        parts.collect::<Vec<_>>().join("/")
    }

    /// Where the arguments that format the string at `at` start.
    fn arguments(&self, at: usize) -> Vec<usize> {
        let has = |at, pattern| self.bindings.has(at, pattern);
        match () {
            () if has(at + 1, ". format (") => self.bindings.items(at + 3),
            () if has(at + 1, "% (") => self.bindings.items(at + 2),
            () if has(at + 1, "%") => vec![at + 2],
            () if at > 0 && has(at - 1, "(") => {
                self.bindings.items(at - 1).into_iter().skip(1).collect()
            }
            () => Vec::new(),
        }
    }

    fn may_trace(&self, depth: usize) -> bool {
        self.traced.set(self.traced.get() + 1);
        depth < DEEPEST_VALUE && self.traced.get() < MOST_TRACED
    }

    fn variable(&self, written: &str, used_at: usize, depth: usize) -> String {
        let name = written.rsplit('.').next().unwrap_or(written);
        let traced = || {
            let binding = self
                .bindings
                .of(name, used_at)
                .filter(|_| self.may_trace(depth))?;
            let starts = self.bindings.values(binding);
            self.traced.set(self.traced.get() + starts.len() / 8);
            let is_assigned = matches!(binding, Binding::Value(_));
            let start = match starts.as_slice() {
                [only] => *only,
                _ => {
                    self.choices.set(self.choices.get().max(starts.len()));
                    *starts.get(self.choice.get())?
                }
            };
            if starts.len() > 1 || matches!(binding, Binding::Each(..)) {
                self.chosen.set(self.chosen.get().or(Some(start)));
            }
            // An assignment may be one of several, so it is trusted only to name a path.
            Some(self.value(start, depth + 1)).filter(|value| {
                let is_path = ["${HOME}", LIKELY_HOME, "${PWD}", "/", "."]
                    .iter()
                    .any(|start| value.starts_with(start));
                value.len() > 1 && (is_path || !is_assigned && !value.starts_with('$'))
            })
        };
        let plain = || name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let by_name = || match well_known(name)? {
            "${HOME}" if name != "HOME" => Some(LIKELY_HOME.to_owned()),
            known => Some(known.to_owned()),
        };
        traced()
            .or_else(by_name)
            .unwrap_or_else(|| format!("${{_{}}}", plain()))
    }
}

/// Whether a function turns a path into a name, which differs from one project to the next.
fn makes_name(function: &str) -> bool {
    let function = function.to_ascii_lowercase();
    let mut words = "hash digest md5 sha1 sha256 slug basename".split(' ');
    words.any(|word| function.contains(word))
}

fn well_known(name: &str) -> Option<&'static str> {
    match name.to_ascii_lowercase().as_str() {
        "home" | "homedir" | "home_dir" | "userhomedir" => Some("${HOME}"),
        "xdg_config_home" => Some("${HOME}/.config"),
        "xdg_data_home" => Some("${HOME}/.local/share"),
        "xdg_cache_home" => Some("${HOME}/.cache"),
        "cwd" | "getcwd" | "getwd" | "pwd" | "current_dir" => Some("${PWD}"),
        _ => None,
    }
}
