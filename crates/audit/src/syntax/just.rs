//! justfiles, as far as it takes to get each recipe's shell code.

use std::collections::HashMap;

use super::code::Code;
use super::dockerfile::words;
use super::recipe::Pieces;
use crate::limits;
use crate::source::{File, Span, range_in};

pub struct Justfile<'a> {
    file: &'a File,
    /// Each with the expression that defines it.
    variables: HashMap<&'a str, &'a str>,
    /// Those of the recipe that is being expanded, each with its default.
    parameters: HashMap<&'a str, Option<&'a str>>,
    depth: usize,
    pub steps: usize,
}

/// The first token of an expression, and the rest.
fn token(text: &str) -> (&str, &str) {
    let text = text.trim_start_matches(|c: char| c.is_whitespace() || c == '\\');
    let quote = ["\"\"\"", "'''", "```", "\"", "'", "`"]
        .into_iter()
        .find(|quote| text.starts_with(quote));
    let is_name = |c: char| c.is_alphanumeric() || "_-".contains(c);
    let length = match (quote, text.chars().next()) {
        (Some(quote), _) => text
            .get(quote.len()..)
            .and_then(|inner| inner.find(quote))
            .map_or(text.len(), |at| at + 2 * quote.len()),
        (None, Some(first)) if !is_name(first) => first.len_utf8(),
        (None, _) => text.find(|c| !is_name(c)).unwrap_or(text.len()),
    };
    text.split_at_checked(length).unwrap_or((text, ""))
}

impl<'a> Justfile<'a> {
    pub fn new(file: &'a File) -> Self {
        let definitions = file
            .lines()
            .filter(|(line, _)| !line.starts_with([' ', '\t', '#']))
            .filter_map(|(line, _)| {
                let (name, value) = line.split_once(":=")?;
                // An expression may go on past its line, and ends where no operator follows.
                Some((
                    name.split_whitespace().next_back()?,
                    file.text.get(range_in(&file.text, value).start..)?,
                ))
            });
        Self {
            file,
            variables: definitions.collect(),
            parameters: HashMap::new(),
            depth: 0,
            steps: 0,
        }
    }

    pub fn is_past_limit(&self) -> bool {
        self.steps > limits::SCRIPT_STEPS
    }

    fn span(&self, part: &str) -> Span {
        self.file.span.part(range_in(&self.file.text, part))
    }

    /// Each recipe as one script.
    pub fn scripts(&mut self) -> Vec<Code> {
        let file = self.file;
        let lines: Vec<_> = file.lines().map(|(line, _)| line).collect();
        let mut scripts = Vec::new();
        for recipe in lines.chunk_by(|_, next| next.starts_with([' ', '\t']) || next.is_empty()) {
            let Some((header, body)) = recipe
                .split_first()
                .filter(|(header, _)| !header.contains(":="))
            else {
                continue;
            };
            let Some((signature, _)) = header.rsplit_once(':').filter(|_| !header.starts_with('#'))
            else {
                continue;
            };
            let parameter = |word: &'a str| {
                let (name, default) = word
                    .split_once('=')
                    .map_or((word, None), |(name, default)| (name, Some(default)));
                (name.trim_start_matches(['*', '+', '$']), default)
            };
            self.parameters = words(signature)
                .into_iter()
                .skip(1)
                .map(parameter)
                .collect();
            let mut script = Pieces::of("set -e\n", self.span(header));
            for line in body {
                self.interpolate(line.trim_start(), &mut script);
                script.push(
                    "\n",
                    Span {
                        start: self.span(line).end,
                        ..file.span
                    },
                );
            }
            // An exported variable is the shell's too.
            let text = script.text();
            let mut exports = Pieces::default();
            let mut names: Vec<_> = text
                .split('$')
                .skip(1)
                .map(|after| token(after.trim_start_matches('{')).0)
                .collect();
            names.sort_unstable();
            names.dedup();
            for name in names {
                if let Some(mut expression) = self.variables.get(name).copied() {
                    let span = self.span(token(expression).0);
                    exports.push(&format!("{name}=\""), span);
                    exports.append(self.expression(&mut expression));
                    exports.push("\"\n", span);
                }
            }
            exports.append(script.without_marks(&['@']));
            scripts.push(exports.code(file.span));
        }
        scripts
    }

    fn interpolate(&mut self, mut line: &'a str, script: &mut Pieces) {
        while let Some((before, (mut expression, after))) = line
            .split_once("{{")
            .and_then(|(before, rest)| Some((before, rest.split_once("}}")?)))
        {
            script.push(before, self.span(before));
            let mut reference = self.span(expression);
            reference.start = reference.start.saturating_sub(2);
            script.insert(&self.expression(&mut expression), reference);
            line = after;
        }
        script.push(line, self.span(line));
    }

    fn take(&mut self, text: &mut &'a str, wanted: &str) -> bool {
        let (next, rest) = token(text);
        self.steps += 1 + next.len() / 64;
        if next == wanted {
            *text = rest;
        }
        next == wanted
    }

    /// Reads terms that `+` or `/` join.
    fn expression(&mut self, text: &mut &'a str) -> Pieces {
        let mut value = Pieces::default();
        self.depth += 1;
        while self.depth < limits::NESTING && !self.is_past_limit() {
            let term = self.term(text);
            self.steps += term.weight();
            value.append(term);
            if self.take(text, "/") {
                value.push("/", self.span(text));
            } else if !self.take(text, "+") {
                break;
            }
        }
        self.depth -= 1;
        value
    }

    /// What only the host knows becomes the shell code that asks for it.
    fn term(&mut self, text: &mut &'a str) -> Pieces {
        let first;
        (first, *text) = token(text);
        let span = self.span(first);
        match first {
            _ if first.starts_with('`') => {
                Pieces::of(&format!("$({})", first.trim_matches('`')), span)
            }
            _ if first.starts_with(['"', '\'']) => {
                let inner = first.trim_matches(if first.starts_with('"') { '"' } else { '\'' });
                Pieces::of(
                    &inner.replace("\\\n", "  ").replace('\n', " "),
                    self.span(inner),
                )
            }
            "(" => {
                let value = self.expression(text);
                self.take(text, ")");
                value
            }
            "if" => self.conditional(text),
            _ if self.take(text, "(") => self.function(first, text),
            _ => match (self.parameters.get(first), self.variables.get(first)) {
                (Some(Some(expression)), _) | (None, Some(expression)) => {
                    self.expression(&mut { *expression })
                }
                _ => Pieces::of("${1}", span),
            },
        }
    }

    /// A condition that depends on the host takes the side that adds more.
    fn conditional(&mut self, text: &mut &'a str) -> Pieces {
        let left = self.expression(text).text();
        let negated = self.take(text, "!");
        while self.take(text, "=") || self.take(text, "~") {}
        let right = self.expression(text).text();
        let side = |this: &mut Self, text: &mut &'a str| {
            let is_block = this.take(text, "{");
            let value = this.expression(text);
            if is_block {
                this.take(text, "}");
            }
            value
        };
        let then = side(self, text);
        self.take(text, "else");
        let otherwise = side(self, text);
        let is_known = !left.contains('$') && !right.contains('$');
        let holds = if is_known {
            (left == right) != negated
        } else {
            then.text().len() >= otherwise.text().len()
        };
        if holds { then } else { otherwise }
    }

    fn function(&mut self, name: &'a str, text: &mut &'a str) -> Pieces {
        let mut arguments = Vec::new();
        while !self.take(text, ")") {
            arguments.push(self.expression(text));
            if !self.take(text, ",") {
                self.take(text, ")");
                break;
            }
        }
        let shell = |code: &str| Pieces::of(code, self.span(name));
        match (name, arguments.as_slice()) {
            ("env" | "env_var" | "env_var_or_default", [variable, default @ ..]) => {
                match default.first().filter(|default| !default.text().is_empty()) {
                    Some(default) if variable.text() != "HOME" => default.clone(),
                    _ => shell(&format!("${{{}}}", variable.text())),
                }
            }
            ("justfile_directory" | "justfile_dir" | "source_directory" | "source_dir", _) => {
                shell("${PWD}")
            }
            ("invocation_directory" | "invocation_dir" | "invocation_directory_native", _) => {
                shell("${1}")
            }
            ("home_directory" | "home_dir", _) => shell("${HOME}"),
            ("config_directory" | "config_dir", _) => shell("${HOME}/.config"),
            ("cache_directory" | "cache_dir", _) => shell("${HOME}/.cache"),
            ("absolute_path" | "canonicalize" | "clean" | "quote" | "trim", [only]) => only.clone(),
            ("join", parts) => shell(&parts.iter().map(Pieces::text).collect::<Vec<_>>().join("/")),
            _ => shell("$(unknown)"),
        }
    }
}
