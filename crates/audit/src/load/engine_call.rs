//! The options and operands of a launcher's call to a container engine.

use super::env_file;
use super::mount::OPERAND;
use crate::catalog::engines::{self, Verb};
use crate::catalog::secrets;
use crate::model::{Invocation, Machine, Origin, Scope, Value, Variable};
use crate::source::{Sources, Span, Text, UNKNOWN};

/// A word, and the host's variables that flow into it.
pub type Word = (Text, Vec<String>);

pub fn all(machine: &Machine, verb: Verb) -> impl Iterator<Item = (&Invocation, &[Value])> {
    machine.trace.invocations().filter_map(move |run| {
        Some((
            run,
            engines::call(run).filter(|call| call.verb == verb)?.words,
        ))
    })
}

#[derive(Default)]
pub struct Arguments {
    /// Each option's words: its name, and its value if that is apart.
    pub options: Vec<Vec<Word>>,
    pub operands: Vec<Text>,
    /// A word that could be any options.
    pub unread: Option<Span>,
}

pub fn word(sources: &Sources, value: &Value) -> Word {
    let from_host: Vec<_> = value
        .host_variables()
        .filter(|name| *name != "@")
        .map(str::to_owned)
        .collect();
    let has_operand = value
        .origins
        .iter()
        .any(|origin| matches!(**origin, Origin::Operand));
    let (mut names, mut parts) = (from_host.iter(), value.text.split(UNKNOWN));
    let mut text = parts.next().unwrap_or("").to_owned();
    for known in parts {
        match names.next() {
            Some(name) => text.push_str(&format!("${{{name}}}")),
            None if has_operand => text.push_str(OPERAND),
            None => text.push_str("${...}"),
        }
        text.push_str(known);
    }
    // A word from a string of several has that string's span.
    let last_path = value.text.rsplit(':').find(|part| part.starts_with('/'));
    let is_wider = sources
        .text(value.span)
        .trim()
        .contains(char::is_whitespace);
    let last_name = last_path
        .and_then(|path| path.get(path.rfind('/')?..))
        .filter(|name| name.len() > 2);
    let assigned = value.text.split_inclusive('=').next();
    let parts = [last_path, last_name, assigned]
        .into_iter()
        .flatten()
        .filter(|_| !value.text.contains(' '));
    let found = [value.text.as_str()]
        .into_iter()
        .chain(parts)
        .find_map(|part| sources.find(value.span, part).filter(|_| is_wider));
    (Text::new(text, found.unwrap_or(value.span)), from_host)
}

impl Arguments {
    /// For `run` and `exec`, whose options end at the first operand.
    pub fn leading(sources: &Sources, words: &[Value]) -> Self {
        Self::read(sources, words, true)
    }

    /// For `build` and `network`, where `-t` and `-d` take values.
    pub fn anywhere(sources: &Sources, words: &[Value]) -> Self {
        Self::read(sources, words, false)
    }

    fn read(sources: &Sources, mut words: &[Value], stops: bool) -> Self {
        let mut arguments = Self::default();
        while let Some((first, rest)) = words.split_first() {
            words = rest;
            let is_option = first.text.starts_with('-') && first.text.len() > 1;
            if first.text.is_empty() {
                continue;
            } else if stops && !arguments.operands.is_empty() {
                arguments.operands.push(word(sources, first).0);
            } else if let Some((switches, option)) = split_switches(first).filter(|_| stops) {
                arguments.options.push(vec![word(sources, &switches)]);
                let value = rest.iter().take(1);
                arguments.options.push(
                    [&option]
                        .into_iter()
                        .chain(value)
                        .map(|value| word(sources, value))
                        .collect(),
                );
                words = rest.get(1..).unwrap_or_default();
            } else if is_option {
                // Only `build` gives `--ssh` a value.
                let is_switch = stops && first.text == "--ssh";
                let value = rest.first().filter(|next| {
                    engines::takes_value(&first.text) && !is_switch && !is_another_option(next)
                        || !stops && matches!(first.text.as_str(), "-t" | "-d")
                });
                words = rest.get(usize::from(value.is_some())..).unwrap_or_default();
                arguments.options.push(
                    [first]
                        .into_iter()
                        .chain(value)
                        .map(|value| word(sources, value))
                        .collect(),
                );
            } else if first.text.chars().all(|c| c == UNKNOWN)
                && stands_for_options(sources, first, rest)
            {
                // What the user adds on purpose is not the launcher's doing.
                let is_users = first.is_operand() || first.host_variables().next().is_some();
                arguments.unread = arguments.unread.or((!is_users).then_some(first.span));
            } else {
                arguments.operands.push(word(sources, first).0);
            }
        }
        arguments
    }

    /// The values of an option, whether attached or apart.
    pub fn all<'a>(&'a self, names: &'a [&str]) -> impl Iterator<Item = Word> + 'a {
        self.options
            .iter()
            .filter_map(|option| match option.as_slice() {
                [(name, _), value] => names.contains(&name.value.as_str()).then(|| value.clone()),
                [(both, from_host)] => {
                    let short = both
                        .value
                        .split_at_checked(2)
                        .filter(|(name, rest)| names.contains(name) && !rest.starts_with('='));
                    let (_, value) = short
                        .or(both.value.split_once('='))
                        .filter(|(name, _)| names.contains(name))?;
                    Some((Text::new(value, both.span), from_host.clone()))
                }
                _ => None,
            })
    }

    pub fn value(&self, names: &[&str]) -> Option<Text> {
        self.all(names).last().map(|(text, _)| text)
    }

    pub fn has_switch(&self, long: &str, letter: char) -> bool {
        let mut names = self
            .options
            .iter()
            .filter_map(|option| option.first())
            .map(|(name, _)| name.value.as_str());
        names.any(|name| {
            name == long
                || !name.starts_with("--") && engines::is_switch(name) && name.contains(letter)
        })
    }
}

/// `-itv` as `-it` and `-v`.
fn split_switches(word: &Value) -> Option<(Value, Value)> {
    let switches = word.text.strip_suffix(['v', 'e', 'p', 'u', 'w'])?;
    let option = format!("-{}", word.text.get(switches.len()..)?);
    (engines::is_switch(switches) && !switches.starts_with("--"))
        .then(|| (word.with_text(switches), word.with_text(&option)))
}

/// An option that is not in the table may be a switch, so it must not swallow the next.
fn is_another_option(word: &Value) -> bool {
    let name = word.text.trim_start_matches('-');
    name.len() < word.text.len() && name.starts_with(|c: char| c.is_ascii_alphabetic())
}

/// Whether a word that is wholly unknown is more likely options than the image.
fn stands_for_options(sources: &Sources, word: &Value, rest: &[Value]) -> bool {
    let names = |word: &Value, parts: &[&str]| {
        let written = sources.text(word.span).to_ascii_lowercase();
        parts.iter().any(|part| written.contains(part))
    };
    let image = ["image", "img"];
    let options = [
        "arg", "opt", "flag", "mount", "vol", "env", "[@]", "extra", "-e ", "-v ",
    ];
    let is_followed = rest.first().is_some_and(|next| {
        let is_command = next.text.contains([' ', UNKNOWN])
            || next.text.starts_with(['/', '.'])
            || next.text.ends_with("sh")
            || !next.text.contains([':', '/', '-']);
        next.text.starts_with('-') && next.text != "-c"
            || names(next, &image)
            || !is_command && !next.text.starts_with('-')
    });
    // The image is never followed by an option that only the engine has.
    let is_engines = |next: &Value| {
        matches!(
            next.text.split('=').next(),
            Some(
                "--rm"
                    | "-it"
                    | "--mount"
                    | "--volume"
                    | "--network"
                    | "--cap-add"
                    | "--cap-drop"
                    | "--security-opt"
                    | "--workdir"
                    | "--env-file"
            )
        )
    };
    let mut known = rest
        .iter()
        .take(8)
        .skip_while(|next| next.text.chars().all(|c| c == UNKNOWN));
    known.next().is_some_and(is_engines)
        || !rest.is_empty()
            && (names(word, &options) && !names(word, &image)
                || is_followed && !names(word, &["image", "img", "tag", "container", "name"]))
}

/// `NAME=value`, or a name alone that the host fills in.
pub fn variable(text: Text, mut from_host: Vec<String>, scope: Scope) -> Variable {
    let Some((name, value)) = text.value.split_once('=') else {
        return env_file::passed_through(text, scope);
    };
    if from_host.is_empty() && (value == "${...}" || value == OPERAND) {
        from_host.push(name.to_owned());
    }
    Variable {
        name: Text::new(name, text.span),
        value: Text::new(value, text.span),
        from_host,
        scope,
    }
}

/// The host's secrets that a container gets on its command line, or as its input.
pub fn secrets_given(sources: &Sources, command: &[Text], run: &Invocation) -> Vec<Variable> {
    let input = run.input.iter().map(|chunk| word(sources, chunk).0);
    let secrets = command.iter().cloned().chain(input).filter_map(|word| {
        let mut names = word
            .value
            .split("${")
            .skip(1)
            .filter_map(|rest| rest.split('}').next());
        let name = names.find(|name| secrets::names_secret(name))?;
        Some(env_file::secret(Text::new(name, word.span)))
    });
    secrets.collect()
}
