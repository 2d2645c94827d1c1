//! Makes text from audited files safe to print: no secrets, and no control characters.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use crate::catalog::{command_passwords, secrets};
use crate::model::Project;
use crate::source::{File, Span, printable, range_in};

const MASK: &str = "[hidden]";
/// How many bytes of a long line are shown on each side of a span, and of the span.
const SHOWN: usize = 120;

type Masks = Vec<Range<usize>>;

/// One line of a file, in three parts.
#[derive(Clone, Debug, Default)]
pub struct Excerpt {
    pub before: String,
    pub marked: String,
    pub after: String,
}

impl Excerpt {
    pub fn whole(&self) -> String {
        format!("{}{}{}", self.before, self.marked, self.after)
    }
}

pub struct Redactor<'a> {
    /// Where credentials are written, by file.
    places: HashMap<usize, Masks>,
    /// Values too particular to be anything else, which are hidden wherever they appear.
    values: HashSet<&'a str>,
    /// What to hide in each line that has been shown, by file and the line's start.
    lines: RefCell<HashMap<(usize, usize), Masks>>,
}

impl<'a> Redactor<'a> {
    pub fn new(project: &'a Project) -> Self {
        let mut places: HashMap<_, Vec<_>> = HashMap::new();
        for credential in &project.credentials {
            places
                .entry(credential.value.span.file)
                .or_default()
                .push(credential.value.span.start..credential.value.span.end);
        }
        places
            .values_mut()
            .for_each(|ranges| *ranges = merged(std::mem::take(ranges)));
        let values = project
            .credentials
            .iter()
            .filter(|credential| secrets::is_real(credential))
            .map(|credential| credential.value.value.as_str());
        Self {
            places,
            values: values.collect(),
            lines: RefCell::default(),
        }
    }

    /// For a message, which names secrets but should never have been given one.
    pub fn text(&self, text: &str) -> String {
        let masks = merged(self.unmistakable(text));
        let end = text.floor_char_boundary(SHOWN * 5);
        masked(text, 0..end, &masks) + if end < text.len() { "..." } else { "" }
    }

    /// For a line of a file.
    pub fn line(&self, line: &str) -> String {
        masked(
            line,
            0..line.len(),
            &merged([self.unmistakable(line), by_name(line)].concat()),
        )
    }

    pub fn excerpt(&self, file: &File, span: Span) -> Excerpt {
        let (_, range) = file.line_at(span.start);
        let line = file.text.get(range.clone()).unwrap_or("");
        let within = |offset: usize| line.floor_char_boundary(offset.saturating_sub(range.start));
        let mut lines = self.lines.borrow_mut();
        let masks = lines.entry((span.file, range.start)).or_insert_with(|| {
            let places = self.places.get(&span.file).map_or(&[][..], Vec::as_slice);
            let places = places
                .iter()
                .skip(places.partition_point(|place| place.end <= range.start))
                .take_while(|place| place.start <= range.end);
            merged(
                [
                    self.unmistakable(line),
                    by_name(line),
                    places
                        .map(|place| within(place.start)..within(place.end))
                        .collect(),
                ]
                .concat(),
            )
        });
        // A mask that the span only touches is taken into it, so that it is shown once.
        let around = |offset: usize| {
            masks
                .get(masks.partition_point(|mask| mask.end <= offset))
                .filter(|mask| mask.start < offset)
        };
        let start = around(within(span.start)).map_or(within(span.start), |mask| mask.start);
        let end = within(span.end.min(span.start + SHOWN));
        let end = around(end).map_or(end, |mask| mask.end).max(start);
        let (first, last) = (
            line.floor_char_boundary(start.saturating_sub(SHOWN)),
            line.floor_char_boundary(end + SHOWN),
        );
        let dots = |cut: bool| if cut { "..." } else { "" };
        Excerpt {
            before: format!("{}{}", dots(first > 0), masked(line, first..start, masks)),
            marked: masked(line, start..end, masks),
            after: masked(line, end..last, masks) + dots(last < line.len()),
        }
    }

    fn unmistakable(&self, text: &str) -> Masks {
        let is_random = |word: &str| {
            word.len() >= 20
                && word.contains(char::is_uppercase)
                && word.contains(char::is_lowercase)
                && word.contains(char::is_numeric)
                && secrets::looks_generated(word)
        };
        let known = text
            .split(|c: char| c.is_whitespace() || "\"'`=:,@".contains(c))
            .filter(|word| self.values.contains(word));
        let random = text
            .split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|word| is_random(word));
        let words = known.chain(random).map(|word| range_in(text, word));
        words
            .chain(secrets::tokens(text).map(|(range, _)| range))
            .chain(secrets::url_passwords(text))
            .collect()
    }
}

/// What follows a secret's name, however the assignment is spelled.
fn by_name(line: &str) -> Masks {
    let mut masks: Masks = Vec::new();
    for word in line
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-')
        .filter(|word| word.len() > 1)
    {
        let end = range_in(line, word).end;
        let is_option = word.starts_with("--")
            || matches!(word, "Bearer" | "Basic")
            || line.trim_start().starts_with("ENV ");
        let is_login = matches!(word, "-u" | "--user") && line.contains("curl");
        if masks.last().is_some_and(|mask| mask.end >= end)
            || !(secrets::names_secret(word) || matches!(word, "Bearer" | "Basic") || is_login)
        {
            continue;
        }
        let rest = line
            .get(end..)
            .unwrap_or("")
            .trim_start_matches(['"', '\''])
            .trim_start();
        let assigned = rest
            .strip_prefix(":-")
            .or(rest.strip_prefix(['=', ':']))
            .or((is_option || is_login).then_some(rest));
        let Some(value) = assigned.map(|value| value.trim_start().trim_start_matches('\\')) else {
            continue;
        };
        let value = match value.split_at_checked(1) {
            Some((quote @ ("\"" | "'"), inner)) => inner.split(quote).next(),
            _ => value
                .split(|c: char| c.is_whitespace() || "\"'}".contains(c))
                .next(),
        };
        masks.extend(
            value
                .filter(|value| !value.is_empty() && !value.starts_with(['$', '{']))
                .map(|value| range_in(line, value)),
        );
    }
    masks.extend(
        command_passwords::find(line)
            .into_iter()
            .map(|password| range_in(line, password)),
    );
    masks
}

fn merged(mut masks: Masks) -> Masks {
    masks.retain(|mask| !mask.is_empty());
    masks.sort_by_key(|mask| mask.start);
    masks.dedup_by(|next, earlier| {
        let overlaps = next.start <= earlier.end;
        if overlaps {
            earlier.end = earlier.end.max(next.end);
        }
        overlaps
    });
    masks
}

fn masked(text: &str, range: Range<usize>, masks: &[Range<usize>]) -> String {
    let (mut shown, mut at) = (String::new(), range.start);
    let first = masks.partition_point(|mask| mask.end <= range.start);
    for mask in masks
        .iter()
        .skip(first)
        .take_while(|mask| mask.start < range.end && !range.is_empty())
    {
        shown.push_str(text.get(at..mask.start).unwrap_or(""));
        shown.push_str(MASK);
        at = mask.end;
    }
    printable(&(shown + text.get(at..range.end).unwrap_or("")))
}
