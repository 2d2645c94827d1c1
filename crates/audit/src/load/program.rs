//! A launcher in a language other than shell. Its control flow is not followed: the options that
//! it spells out are collected into one `docker run`, for the shell interpreter.

use std::cell::Cell;
use std::collections::HashMap;

use crate::limits;
use crate::source::File;
use crate::syntax::code::Code;
use crate::syntax::tokens::{self, Kind, Token};

const VALUED: &[&str] = &[
    "-v",
    "--volume",
    "--mount",
    "-e",
    "--env",
    "--env-file",
    "--network",
    "--net",
    "--cap-add",
    "--cap-drop",
    "--security-opt",
    "--device",
    "--user",
    "--pid",
    "--memory",
    "--pids-limit",
    "--add-host",
    "--userns",
];
/// The tokens of one value, and the assignments that it is traced through.
const LONGEST_VALUE: usize = 32;
const DEEPEST_VALUE: usize = 2;
/// The assignments that are traced in one file.
const MOST_TRACED: usize = 4096;

struct Program<'a> {
    tokens: &'a [Token<'a>],
    /// Where the values that are given to each name start.
    assigned: HashMap<&'a str, Vec<usize>>,
    traced: Cell<usize>,
}

/// `None` if the file does not start a container with a mount.
pub fn as_script(file: &File) -> Option<Code> {
    let tokens = tokens::parse(file);
    let mut assigned: HashMap<_, Vec<_>> = HashMap::new();
    for (index, window) in tokens.windows(3).enumerate() {
        let start = match window {
            [_, equals, value] if equals.is("=") && !value.is("=") => index + 2,
            [_, colon, equals] if colon.is(":") && equals.is("=") => index + 3,
            _ => continue,
        };
        assigned
            .entry(window.first().map_or("", |name| name.text))
            .or_default()
            .push(start);
    }
    let program = Program {
        tokens: &tokens,
        assigned,
        traced: Cell::new(0),
    };
    let run = tokens
        .iter()
        .find(|token| token.kind == Kind::String && matches!(token.text, "run" | "create"))?;
    let (mut code, mut has_mount) = (Code::verbatim("", file.span), false);
    // The open blocks, each with its indentation and whether it asks for an option of the launcher.
    let mut blocks: Vec<(usize, bool)> = Vec::new();
    let mut count = 0;
    for (index, token) in tokens.iter().enumerate() {
        if token.starts_line {
            while blocks
                .pop_if(|(indentation, _)| *indentation >= token.indentation)
                .is_some()
            {}
            let is_inside = blocks.last().is_some_and(|(_, is_optional)| *is_optional);
            blocks.push((token.indentation, is_inside || program.is_optional(index)));
        }
        let Some((option, value)) = program.option(index).filter(|_| count < limits::MOUNTS) else {
            continue;
        };
        count += 1;
        has_mount |= matches!(option, "-v" | "--volume" | "--mount");
        let condition = if blocks.last().is_some_and(|(_, is_optional)| *is_optional) {
            "[ -n \"$ASKED\" ] && "
        } else {
            ""
        };

        for piece in [condition, "options+=(", option, " ", &value, ")\n"] {
            code.push_at(piece, token.span);
        }
    }
    code.push_at("docker run -it \"${options[@]}\" \"$IMAGE\"", run.span);
    has_mount.then_some(code)
}

impl Program<'_> {
    /// Whether a line is a condition, other than that a file or a variable is there.
    fn is_optional(&self, index: usize) -> bool {
        let line = self
            .tokens
            .iter()
            .enumerate()
            .skip(index)
            .take_while(|(at, token)| *at == index || !token.starts_line);
        let mut names = line
            .map(|(_, token)| token)
            .filter(|token| token.kind == Kind::Name)
            .map(|token| token.text.to_ascii_lowercase());
        names
            .next()
            .is_some_and(|first| matches!(first.as_str(), "if" | "elif" | "case"))
            && !names.any(|name| {
                [
                    "exist", "is_dir", "isdir", "is_file", "isfile", "stat", "env", "key", "token",
                ]
                .iter()
                .any(|sign| name.contains(sign))
            })
    }

    /// The option that a string is, with its value as a shell word.
    fn option(&self, index: usize) -> Option<(&str, String)> {
        let token = self
            .tokens
            .get(index)
            .filter(|token| token.kind == Kind::String)?;
        let (option, value) = match token.text.split_once('=') {
            _ if token.text == "--privileged" && !self.is_declared(index) => {
                return Some((token.text, String::new()));
            }
            Some((option, value)) if VALUED.contains(&option) => (
                option,
                interpolated(value, &mut |name| self.variable(name, index, 0)),
            ),
            None if self.is_declared(index) || !self.tokens.get(index + 1)?.is(",") => return None,
            None if VALUED.contains(&token.text) => (token.text, self.value(index + 2, 0)),
            _ => return None,
        };
        let is_value = !value.is_empty()
            && !value.starts_with('-')
            && (option != "-v" || value.contains([':', '$']));
        let is_the_users = matches!(option, "--cap-add" | "--device") && value.starts_with('$');
        (is_value && !is_the_users).then(|| (option, format!("\"{value}\"")))
    }

    /// Whether a string declares an option of the launcher itself.
    fn is_declared(&self, index: usize) -> bool {
        let before = self
            .tokens
            .get(index.saturating_sub(4)..index)
            .unwrap_or_default();
        before
            .iter()
            .any(|token| token.is("add_argument") || token.is("option") || token.is("Option"))
    }

    fn value(&self, start: usize, depth: usize) -> String {
        let (mut text, mut open) = (String::new(), 0_usize);
        for (index, token) in self
            .tokens
            .iter()
            .enumerate()
            .skip(start)
            .take(LONGEST_VALUE)
        {
            let next = |mark| self.tokens.get(index + 1).is_some_and(|next| next.is(mark));
            match (token.kind, token.text) {
                _ if token.starts_line && open == 0 && index > start => break,
                (Kind::String, written) => {
                    text += &interpolated(written, &mut |name| self.variable(name, start, depth));
                    // The rest of a call that formats this string is its arguments.
                    if written.contains("%s") || written.contains("{}") {
                        break;
                    }
                }
                (Kind::Mark, "(" | "[") => open += 1,
                (Kind::Mark, ")" | "]" | "}" | "," | ";") if open == 0 => break,
                (Kind::Mark, ")" | "]") => open -= 1,
                (Kind::Mark, "/" | ",") => text.push('/'),
                (Kind::Name, "if" | "or") => break,
                (Kind::Name, name) if next("(") => text += well_known(name).unwrap_or(""),
                (Kind::Name, name) if !next(".") && !next("!") => {
                    text += &self.variable(name, start, depth)
                }
                _ => {}
            }
            if text.len() > 256 {
                return "$UNKNOWN".to_owned();
            }
        }
        text
    }

    fn variable(&self, name: &str, used_at: usize, depth: usize) -> String {
        let traced = || {
            let starts = self
                .assigned
                .get(name)
                .filter(|_| depth < DEEPEST_VALUE && self.traced.get() < MOST_TRACED)?;
            self.traced.set(self.traced.get() + 1);
            let start = starts.get(
                starts
                    .partition_point(|start| *start < used_at)
                    .checked_sub(1)?,
            )?;
            Some(self.value(*start, depth + 1)).filter(|value| {
                value.starts_with("${HOME}")
                    || value.starts_with("${PWD}")
                    || value.starts_with('/') && value.len() > 1
            })
        };
        let plain = || {
            name.rsplit('.')
                .next()
                .unwrap_or(name)
                .replace(|c: char| !c.is_ascii_alphanumeric(), "_")
        };
        well_known(name)
            .map(str::to_owned)
            .or_else(traced)
            .unwrap_or_else(|| format!("${{_{}}}", plain()))
    }
}

fn well_known(name: &str) -> Option<&'static str> {
    match name
        .trim_end_matches("()")
        .rsplit('.')
        .next()?
        .to_ascii_lowercase()
        .as_str()
    {
        "home" | "homedir" | "home_dir" | "userhomedir" => Some("${HOME}"),
        "cwd" | "getcwd" | "getwd" | "pwd" | "current_dir" => Some("${PWD}"),
        _ => None,
    }
}

/// A string as the inside of a shell's double quotes, with `{name}` and `${name}` looked up.
fn interpolated(written: &str, look_up: &mut dyn FnMut(&str) -> String) -> String {
    let written = written
        .replace("%s", "{}")
        .replace(['$', '"', '`', '\\'], "");
    let mut pieces = written.split('{').take(8);
    let first = pieces.next().unwrap_or("");
    let mut text = first
        .strip_prefix('~')
        .map_or(first.to_owned(), |rest| format!("${{HOME}}{rest}"));
    for piece in pieces {
        let (name, rest) = piece.split_once('}').unwrap_or(("", piece));
        text += &(look_up(name) + rest);
    }
    text
}
