//! Rewrites a fish script as the bash that does the same, with each word still at its own place.

use std::collections::HashSet;

use super::code::Code;
use crate::limits;
use crate::source::{File, range_in};

struct Writer<'a> {
    file: &'a File,
    code: Code,
    /// The variables that the script sets, each of which is a list.
    lists: HashSet<&'a str>,
    depth: usize,
}

pub fn to_bash(file: &File) -> Code {
    let mut writer = Writer {
        file,
        code: Code::verbatim("", file.span),
        lists: HashSet::new(),
        depth: 0,
    };
    writer.block(&file.text);
    writer.code
}

/// The length of the word that `text` starts with.
fn word_length(text: &str, stops: impl Fn(char) -> bool) -> usize {
    let (mut quote, mut open, mut escaped) = (None, 0_usize, false);
    for (at, character) in text.char_indices() {
        match character {
            _ if std::mem::take(&mut escaped) => {}
            '\\' => escaped = true,
            _ if quote == Some(character) => quote = None,
            _ if quote.is_some() => {}
            _ if open == 0 && stops(character) => return at,
            '"' | '\'' => quote = Some(character),
            '(' => open += 1,
            ')' => open = open.saturating_sub(1),
            _ => {}
        }
    }
    text.len()
}

/// The words of each statement.
fn statements(mut text: &str) -> Vec<Vec<&str>> {
    let (mut all, mut words, mut continues) = (Vec::new(), Vec::new(), false);
    while let Some(first) = text.chars().next() {
        let length = match first {
            // A comment does not end a continued line.
            '#' => text
                .find('\n')
                .map_or(text.len(), |end| end + usize::from(continues)),
            '\\' if text.starts_with("\\\n") => {
                continues = true;
                2
            }
            '\n' | ';' => {
                all.push(std::mem::take(&mut words));
                1
            }
            _ if first.is_whitespace() => first.len_utf8(),
            _ => {
                let length = word_length(text, |c| c.is_whitespace() || c == ';');
                words.extend(text.get(..length));
                continues = false;
                length
            }
        };
        text = text.get(length..).unwrap_or("");
    }
    all.push(words);
    all.retain(|words| !words.is_empty());
    all
}

fn name_length(text: &str) -> usize {
    text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .unwrap_or(text.len())
}

impl<'a> Writer<'a> {
    /// `written` is a slice of the file.
    fn copy(&mut self, written: &str) {
        self.code.push(
            written,
            self.file.span.part(range_in(&self.file.text, written)),
        );
    }

    /// Writes `text` in place of a slice of the file.
    fn put(&mut self, text: &str, written: &str) {
        self.code.push_at(
            text,
            self.file.span.part(range_in(&self.file.text, written)),
        );
    }

    fn block(&mut self, text: &'a str) {
        // What closes each open block, and what is still owed to the head of the last.
        let (mut closers, mut owed) = (Vec::new(), "");
        for words in statements(text) {
            let Some((head, rest)) = words.split_first() else {
                continue;
            };
            if matches!(*head, "and" | "or") {
                self.put(if *head == "and" { " && " } else { " || " }, head);
                if rest == ["begin"] {
                    self.put("{ :", head);
                    closers.push("}");
                } else {
                    self.pipeline(rest);
                }
                continue;
            }
            self.put(std::mem::take(&mut owed), head);
            self.put("\n", head);
            match (*head, rest) {
                ("function", [name, options @ ..]) => {
                    self.copy(name);
                    self.put("() { :", name);
                    let mut named = options.iter().skip_while(|word| {
                        !matches!(**word, "-a" | "--argument-names" | "--argument")
                    });
                    named.next();
                    let named = named.take_while(|word| !word.starts_with('-'));
                    for (index, name) in named.take(limits::LAUNCHER_LINES).enumerate() {
                        self.put(&format!("\nlocal {name}=\"${{{}}}\"", index + 1), name);
                    }
                    closers.push("}");
                }
                ("if", condition) | ("else", ["if", condition @ ..]) => {
                    self.put(if *head == "if" { "if " } else { "elif " }, head);
                    self.pipeline(condition);
                    closers.extend((*head == "if").then_some("fi"));
                    owed = "; then :";
                }
                ("else", _) => self.put("else :", head),
                ("while", condition) => {
                    self.put("while ", head);
                    self.pipeline(condition);
                    closers.push("done");
                    owed = "; do :";
                }
                ("for", _) => {
                    self.words(&words);
                    closers.push("done");
                    owed = "; do :";
                }
                ("switch", [subject, ..]) => {
                    self.put("case ", head);
                    self.word(subject);
                    self.put(" in", subject);
                    closers.push("esac");
                }
                // The grammar takes quadratic time to recover from many arms outside a switch.
                ("case", _) if closers.last() != Some(&"esac") => {}
                ("case", patterns) => {
                    if !self.code.text.ends_with(" in\n") {
                        self.put(";; ", head);
                    }
                    for (index, pattern) in patterns.iter().enumerate() {
                        self.put(if index > 0 { "|" } else { "" }, pattern);
                        self.copy(if pattern.contains('*') {
                            pattern.trim_matches(['"', '\''])
                        } else {
                            pattern
                        });
                    }
                    self.put(") :", head);
                }
                ("begin", _) => {
                    self.put("{ :", head);
                    closers.push("}");
                }
                ("end", _) => self.put(closers.pop().unwrap_or(""), head),
                _ => self.pipeline(&words),
            }
        }
    }

    fn pipeline(&mut self, words: &[&'a str]) {
        let is_operator = |word: &&str| matches!(*word, "&&" | "||" | "|");
        for words in words.split_inclusive(is_operator) {
            match words.split_last().filter(|(last, _)| is_operator(last)) {
                Some((operator, command)) => {
                    self.command(command);
                    self.put(&format!(" {operator} "), operator);
                }
                None => self.command(words),
            }
        }
    }

    fn command(&mut self, mut words: &[&'a str]) {
        if let [not @ "not", rest @ ..] = words {
            self.put("! ", not);
            words = rest;
        }
        match words {
            [head @ "set", rest @ ..] => self.set(head, rest),
            [
                head @ "status",
                "filename" | "current-filename" | "-f" | "--current-filename",
            ] => self.put("echo \"$0\"", head),
            [head @ "status", "dirname"] => self.put("dirname \"$0\"", head),
            // Looking for an option among the arguments is asking for it.
            [head @ "contains", .., "$argv"] => self.put("test -n \"$ASKED\"", head),
            _ => self.words(words),
        }
    }

    fn set(&mut self, head: &'a str, words: &[&'a str]) {
        let count = words
            .iter()
            .take_while(|word| word.starts_with('-'))
            .count();
        let Some((options, [name, values @ ..])) = words.split_at_checked(count) else {
            return self.put(":", head);
        };
        let has = |letter: char, long: &str| {
            options.iter().any(|option| {
                *option == long || !option.starts_with("--") && option.contains(letter)
            })
        };
        let plain = name.get(..name_length(name)).unwrap_or("");
        if has('q', "--query") {
            let plain = if plain == "argv" { "1" } else { plain };
            return self.put(&format!("test -n \"${plain}\""), name);
        }
        if plain != *name || plain == "argv" {
            return self.put(":", head);
        }
        self.lists.insert(plain);
        self.copy(plain);
        let adds = has('a', "--append") || has('p', "--prepend");
        self.put(if adds { "+=(" } else { "=(" }, name);
        self.words(values);
        self.put(")", values.last().unwrap_or(name));
    }

    fn words(&mut self, words: &[&'a str]) {
        for word in words {
            self.word(word);
            self.put(" ", word);
        }
    }

    fn word(&mut self, word: &'a str) {
        if let Some(name) = word
            .strip_prefix('$')
            .filter(|name| *name == "argv" || self.lists.contains(name))
        {
            let all = if name == "argv" {
                "\"$@\"".to_owned()
            } else {
                format!("\"${{{name}[@]}}\"")
            };
            return self.put(&all, word);
        }
        let (mut rest, mut quote) = (word, None);
        while let Some(first) = rest.chars().next() {
            let after = rest.get(first.len_utf8()..).unwrap_or("");
            let (length, replacement) = match first {
                '\\' => (1 + after.chars().next().map_or(0, char::len_utf8), None),
                '"' | '\'' if quote.is_none_or(|open| open == first) => {
                    quote = quote.xor(Some(first));
                    (1, None)
                }
                '$' if quote != Some('\'') && after.starts_with("argv") => {
                    let index = after
                        .strip_prefix("argv[")
                        .and_then(|rest| rest.get(..rest.floor_char_boundary(16))?.split_once(']'));
                    match index {
                        Some((index, _)) if index.parse::<u8>().is_ok() => {
                            (7 + index.len(), Some(format!("${{{index}}}")))
                        }
                        _ => (
                            index.map_or(5, |(index, _)| 7 + index.len()),
                            Some("$@".to_owned()),
                        ),
                    }
                }
                '$' if quote.is_none() && after.starts_with('(') => (1, Some(String::new())),
                '(' if quote.is_none() => {
                    let (inner, after) = after
                        .split_at_checked(word_length(after, |c| c == ')'))
                        .unwrap_or_default();
                    self.substitution(rest.get(..1).unwrap_or(rest), inner);
                    rest = after.get(1..).unwrap_or("");
                    continue;
                }
                _ => (first.len_utf8(), None),
            };
            let (written, after) = rest.split_at_checked(length).unwrap_or((rest, ""));
            match replacement {
                Some(text) => self.put(&text, written),
                None => self.copy(written),
            }
            rest = after;
        }
    }

    fn substitution(&mut self, bracket: &'a str, inner: &'a str) {
        self.put("$(", bracket);
        if self.depth < limits::NESTING / 8 {
            self.depth += 1;
            self.block(inner);
            self.depth -= 1;
        } else {
            self.put("unread", bracket);
        }
        self.put(")", inner);
    }
}
