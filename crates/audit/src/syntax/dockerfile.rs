//! Splits a Dockerfile into instructions: continuation lines joined, comments dropped and
//! heredocs attached, with a position for every byte so that shell findings point at their line.

use super::code::Code;
use super::error::SyntaxError;
use crate::source::{File, Span, Text, range_in};

const KEYWORDS: &str = "ADD ARG CMD COPY ENTRYPOINT ENV EXPOSE FROM HEALTHCHECK LABEL MAINTAINER \
    ONBUILD RUN SHELL STOPSIGNAL USER VOLUME WORKDIR";

#[derive(Debug)]
pub struct Instruction {
    pub keyword: &'static str,
    /// Leading options such as `--from=build`.
    pub flags: Vec<Text>,
    pub arguments: Code,
    pub heredocs: Vec<Heredoc>,
    pub span: Span,
}

#[derive(Debug)]
pub struct Heredoc {
    pub body: Text,
    pub terminator: Text,
}

impl Instruction {
    pub fn flag(&self, name: &str) -> Option<&str> {
        self.flags
            .iter()
            .find_map(|flag| flag.value.strip_prefix(name)?.strip_prefix('='))
    }

    /// The arguments split at unquoted spaces, with their quotes.
    pub fn words(&self) -> Vec<Text> {
        words(&self.arguments.text)
            .into_iter()
            .map(|word| self.arguments.text_of(word))
            .collect()
    }

    /// The arguments, if they are written as a JSON array.
    pub fn exec_form(&self) -> Option<Vec<Text>> {
        let items: Vec<String> = serde_json::from_str(&self.arguments.text).ok()?;
        Some(
            items
                .into_iter()
                .map(|item| Text::new(item, self.arguments.span))
                .collect(),
        )
    }
}

pub fn parse(file: &File) -> Result<Vec<Instruction>, SyntaxError> {
    let escape = escape_character(&file.text);
    let is_content = |(line, _): &(&str, Span)| {
        !line.trim().is_empty() && !line.trim_start().starts_with('#') && !is_placeholder(line)
    };
    let mut lines = file.lines();
    let mut instructions = Vec::new();
    while let Some(first) = lines.find(is_content) {
        let mut code = Code::verbatim("", first.1);
        let mut next = Some(first);
        while let Some((line, span)) = next {
            let continued = line.trim_end().strip_suffix(escape);
            code.push(continued.unwrap_or(line), span);
            next = continued.and_then(|_| lines.find(is_content));
        }
        let mut instruction = instruction(&code)?;
        if matches!(instruction.keyword, "RUN" | "COPY" | "ADD" | "ONBUILD") {
            let words = instruction.words();
            for (index, word) in words.iter().enumerate() {
                let next = words.get(index + 1).map_or("", |next| &next.value);
                let Some(name) = heredoc_name(&word.value, next) else {
                    continue;
                };
                instruction
                    .heredocs
                    .push(heredoc(file, name, word.span, &mut lines)?);
            }
        }
        instructions.push(instruction);
    }
    match instructions
        .iter()
        .find(|instruction| instruction.keyword != "ARG")
    {
        Some(first) if first.keyword == "FROM" => Ok(instructions),
        first => Err(SyntaxError::new(
            first.map_or(file.span.part(0..0), |first| first.span),
            "a Dockerfile must start with FROM",
        )),
    }
}

fn escape_character(text: &str) -> char {
    let mut directives = text
        .lines()
        .map_while(|line| line.strip_prefix('#')?.split_once('='));
    let backtick = directives
        .any(|(name, value)| name.trim().eq_ignore_ascii_case("escape") && value.trim() == "`");
    if backtick { '`' } else { '\\' }
}

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    let (word, rest) = text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()));
    (word, rest.trim_start())
}

fn instruction(code: &Code) -> Result<Instruction, SyntaxError> {
    let (name, mut rest) = first_word(&code.text);
    let Some(keyword) = KEYWORDS
        .split_whitespace()
        .find(|keyword| keyword.eq_ignore_ascii_case(name))
    else {
        return Err(SyntaxError::new(
            code.text_of(name).span,
            "not a Dockerfile instruction",
        ));
    };
    let mut flags = Vec::new();
    while rest.starts_with("--") {
        let (flag, after) = first_word(rest);
        flags.push(code.text_of(flag));
        rest = after;
    }
    if rest.is_empty() {
        return Err(SyntaxError::new(
            code.span,
            format!("{keyword} needs an argument"),
        ));
    }
    Ok(Instruction {
        keyword,
        flags,
        arguments: code.slice(rest),
        heredocs: Vec::new(),
        span: code.span,
    })
}

/// The name may follow `<<` after a space, but then a number or a variable means a shift.
fn heredoc_name<'a>(word: &'a str, next: &'a str) -> Option<&'a str> {
    let attached = word
        .trim_start_matches(|c: char| c.is_ascii_digit())
        .strip_prefix("<<")?
        .trim_start_matches('-');
    let is_name = |next: &&str| {
        next.trim_matches(['"', '\''])
            .starts_with(|c: char| c.is_alphabetic() || c == '_')
            && !next.contains(')')
    };
    let name = if attached.is_empty() {
        Some(next).filter(is_name)?
    } else {
        attached
    };
    let name = name.trim_matches(['"', '\'']);
    (!name.is_empty() && !name.contains('<')).then_some(name)
}

fn heredoc<'a>(
    file: &File,
    name: &str,
    opener: Span,
    lines: &mut impl Iterator<Item = (&'a str, Span)>,
) -> Result<Heredoc, SyntaxError> {
    let mut start = None;
    for (line, span) in lines {
        let start = *start.get_or_insert(span.start);
        if line.trim() == name {
            let body = Text::new(
                file.text.get(start..span.start).unwrap_or(""),
                file.span.part(start..span.start),
            );
            return Ok(Heredoc {
                body,
                terminator: Text::new(name, span.part(range_in(line, line.trim()))),
            });
        }
    }
    Err(SyntaxError::new(opener, "this heredoc never ends"))
}

/// Splits at white space outside quotes and `${...}`.
pub fn words(text: &str) -> Vec<&str> {
    let (mut closer, mut previous) = (None, ' ');
    let split = |character: char| {
        let before = std::mem::replace(&mut previous, character);
        match (closer, character) {
            _ if before == '\\' && closer != Some('\'') => previous = ' ',
            (Some(wanted), _) if wanted == character => closer = None,
            (None, '"' | '\'') => closer = Some(character),
            (None, '{') if before == '$' => closer = Some('}'),
            (None, _) => return character.is_whitespace(),
            _ => {}
        }
        false
    };
    text.split(split).filter(|word| !word.is_empty()).collect()
}

/// A word without its quotes.
pub fn unquote(word: &str) -> String {
    let mut open = None;
    let keep = |character: &char| match (open, *character) {
        (None, '"' | '\'') => open.replace(*character).is_some(),
        (Some(quote), found) if quote == found => open.take().is_none(),
        _ => true,
    };
    word.chars().filter(keep).collect()
}

/// A line of a template that a script replaces with instructions.
pub fn is_placeholder(line: &str) -> bool {
    line.starts_with("{{") && line.trim_end().ends_with("}}")
}
