//! Rewrites a Windows batch file as the nearest bash, with each word still at its own place. Jumps
//! are not followed, so every line counts.

use super::code::Code;
use crate::limits;
use crate::source::{File, range_in};

const ENGINES: &[&str] = &["docker", "podman", "docker-compose"];
/// The interpreter never knows this variable's value.
const NOT_KNOWN: &str = "${RANDOM}";

struct Writer<'a> {
    file: &'a File,
    code: Code,
    /// For each open bracket, whether it belongs to an `if`.
    blocks: Vec<bool>,
}

pub fn to_bash(file: &File) -> Code {
    let mut writer = Writer {
        file,
        code: Code::verbatim("", file.span),
        blocks: Vec::new(),
    };
    let mut statement = Vec::new();
    for (line, _) in file.lines() {
        let continued = line.trim_end().strip_suffix('^');
        statement.extend(words(continued.unwrap_or(line)));
        if continued.is_none() {
            writer.statement(&std::mem::take(&mut statement));
        }
    }
    writer.code
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let separates = move |character: char| {
        is_quoted ^= character == '"';
        !is_quoted && character.is_whitespace()
    };
    line.split(separates).filter(|word| !word.is_empty())
}

/// Names ignore case.
fn variable(name: &str) -> Option<String> {
    let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then(|| name.to_ascii_uppercase())
}

/// A word as the inside of a shell's double quotes.
fn value(word: &str) -> String {
    let (mut text, mut rest) = (String::new(), word);
    while let Some(first) = rest.chars().next() {
        rest = rest.get(first.len_utf8()..).unwrap_or("");
        match first {
            '%' | '!' => {
                let (expanded, after) = expansion(first, rest);
                text.push_str(&expanded);
                rest = after;
            }
            '\\' => text.push('/'),
            '"' | '`' | '$' | '^' => {}
            _ => text.push(first),
        }
    }
    text
}

/// The value of what follows a `%` or `!`, and the text after it.
fn expansion(mark: char, text: &str) -> (String, &str) {
    if let Some(rest) = text.strip_prefix("~dp0") {
        return ("$(dirname \"$0\")/".to_owned(), rest);
    } else if let Some(rest) = text.strip_prefix('*') {
        return ("$@".to_owned(), rest);
    }
    let argument = text
        .strip_prefix("~f")
        .or(text.strip_prefix('~'))
        .unwrap_or(text);
    if let Some(rest) = argument.strip_prefix(|c: char| c.is_ascii_digit()) {
        return ("$1".to_owned(), rest);
    }
    let Some((inside, rest)) = text
        .split_once(mark)
        .filter(|(inside, _)| !inside.is_empty())
    else {
        return (NOT_KNOWN.to_owned(), "");
    };
    // What follows a colon mostly turns a path's slashes round, or cuts the last one off.
    let value = match inside.split(':').next().and_then(variable).as_deref() {
        Some("HOMEDRIVE") => String::new(),
        Some("USERPROFILE" | "HOMEPATH") => "${HOME}".to_owned(),
        Some("APPDATA") => "${HOME}/AppData/Roaming".to_owned(),
        Some("LOCALAPPDATA") => "${HOME}/AppData/Local".to_owned(),
        Some("CD") => "${PWD}".to_owned(),
        Some("ERRORLEVEL") | None => NOT_KNOWN.to_owned(),
        Some(name) => format!("${{{name}}}"),
    };
    (value, rest)
}

/// The test of an `if`, and the words after it.
fn condition<'w, 'a>(words: &'w [&'a str]) -> (String, &'w [&'a str]) {
    let is = |word: &str, keyword: &str| word.eq_ignore_ascii_case(keyword);
    let flags = words
        .iter()
        .take_while(|word| is(word, "not") || is(word, "/i"));
    let not = if flags.clone().any(|word| is(word, "not")) {
        "! "
    } else {
        ""
    };
    let equal = |left, right| format!("\"{}\" = \"{}\"", value(left), value(right));
    let unknown = format!("-n \"{NOT_KNOWN}\"");
    let (test, rest) = match words.get(flags.count()..).unwrap_or_default() {
        [first, name, rest @ ..] if is(first, "defined") => {
            (format!("-n \"{}\"", value(&format!("%{name}%"))), rest)
        }
        [first, _, rest @ ..] if is(first, "exist") || is(first, "errorlevel") => (unknown, rest),
        [left, "==", right, rest @ ..] => (equal(left, right), rest),
        [both, rest @ ..] if both.contains("==") => (
            both.split_once("==")
                .map_or(unknown, |(left, right)| equal(left, right)),
            rest,
        ),
        other => (unknown, other.get(3..).unwrap_or_default()),
    };
    (format!("[ {not}{test} ]"), rest)
}

impl Writer<'_> {
    fn put(&mut self, text: &str, word: &str) {
        self.code
            .push_at(text, self.file.span.part(range_in(&self.file.text, word)));
    }

    fn statement(&mut self, mut words: &[&str]) {
        let mut inline = 0;
        while let Some((&first, rest)) = words.split_first() {
            words = match (
                first.trim_start_matches('@').to_ascii_lowercase().as_str(),
                rest,
            ) {
                (")", [word, "("])
                    if word.eq_ignore_ascii_case("else") && self.blocks.last() == Some(&true) =>
                {
                    return self.put("else :\n", first);
                }
                (")", _) => {
                    if self.blocks.pop() == Some(true) {
                        self.put("fi\n", first);
                    }
                    rest
                }
                (name, _) if inline == 0 && (name == "rem" || name.starts_with("::")) => return,
                ("else" | "call" | "wsl", _) => rest,
                ("if", _) if self.blocks.len() + inline < limits::NESTING => {
                    let (test, rest) = condition(rest);
                    self.put(&format!("if {test}; then :\n"), first);
                    if rest == ["("] && inline == 0 {
                        return self.blocks.push(true);
                    }
                    inline += 1;
                    rest
                }
                (name, _) if name.len() > 1 && name.starts_with('(') && inline > 0 => {
                    let mut sides = words.splitn(2, |word| word.eq_ignore_ascii_case("else"));
                    self.bracketed(sides.next().unwrap_or_default());
                    self.put("else :\n", first);
                    self.bracketed(sides.next().unwrap_or_default());
                    return (0..inline).for_each(|_| self.put("fi\n", first));
                }
                _ => {
                    self.commands(words);
                    if words.last() == Some(&"(") {
                        self.blocks.push(false);
                    }
                    (0..inline).for_each(|_| self.put("fi\n", first));
                    return;
                }
            };
        }
    }

    /// One command in brackets, on the line of its `if`.
    fn bracketed(&mut self, words: &[&str]) {
        let words: Vec<_> = words
            .iter()
            .map(|word| word.trim_matches(['(', ')']))
            .filter(|word| !word.is_empty())
            .collect();
        self.commands(&words);
    }

    fn commands(&mut self, words: &[&str]) {
        for command in words.split(|word| matches!(*word, "&" | "&&")) {
            if let Some((first, rest)) = command.split_first() {
                self.command(
                    &first.trim_start_matches('@').to_ascii_lowercase(),
                    first,
                    rest,
                );
            }
        }
    }

    fn command(&mut self, name: &str, first: &str, arguments: &[&str]) {
        let is_own = |word: &&&str| {
            !word
                .trim_start_matches(['1', '2'])
                .starts_with(['>', '|', '&'])
        };
        let arguments = arguments
            .get(..arguments.iter().take_while(is_own).count())
            .unwrap_or_default();
        let name = name.trim_end_matches(".exe");
        let program = match name {
            "set" => return self.set(arguments),
            "cd" | "pushd" => "cd".to_owned(),
            _ if ENGINES.contains(&name) => name.to_owned(),
            _ if name.starts_with(['%', '!']) => value(first),
            _ => return,
        };
        self.put(&program, first);
        for word in arguments
            .iter()
            .filter(|word| !word.eq_ignore_ascii_case("/d"))
        {
            self.put(" ", word);
            // A variable alone may hold several options.
            match word.starts_with(['%', '!'])
                && word.ends_with(['%', '!', '*'])
                && !word.contains([':', '\\'])
            {
                true => self.put(&value(word), word),
                false => self.put(&format!("\"{}\"", value(word)), word),
            }
        }
        self.put("\n", first);
    }

    fn set(&mut self, arguments: &[&str]) {
        let is_computed = arguments.first().is_some_and(|word| word.starts_with('/'));
        let Some([first, rest @ ..]) = arguments.get(usize::from(is_computed)..) else {
            return;
        };
        let Some((name, start)) = first.trim_start_matches('"').split_once('=') else {
            return;
        };
        let Some(name) = variable(name) else {
            return;
        };
        self.put(&format!("export {name}=\""), first);
        if is_computed {
            self.put(NOT_KNOWN, first);
        } else {
            self.put(&value(start), start);
            for word in rest {
                self.put(&format!(" {}", value(word)), word);
            }
        }
        self.put("\"\n", rest.last().unwrap_or(first));
    }
}
