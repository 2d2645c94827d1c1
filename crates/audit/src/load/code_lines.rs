//! Tells the lines of a script or program that do something from its comments, messages and help.

use crate::source::{File, Span};
use crate::syntax::words::{contains_any, is_listed, occurring_in};

/// A list or a function with one of these words over it is about what must not be granted.
const REFUSALS: &str = "deny denied block sensitive forbid exclu ignore mask hide hidden protect dangerous_ dangerouspath dangerousdir dangerousmount disallow unsafe refus reject skip_ usage help";

/// The first words of commands that only print or fail.
const MESSAGES: &str = "echo print printf println eprint eprintln log logger logging warn warning \
    error info die console raise throw assert";

/// Parts of the name of a function that only looks at its arguments.
const CHECKS: &str = "require check validate verify assert";

/// Ways to look for an option, or to describe one.
const MENTIONS: &str = "add_argument .option( == includes( Flags() ontains( _contain HasPrefix( \
    startswith( startsWith( starts_with( Placeholder( Description( help=";

const LONGEST_LINE: usize = 256;
/// A help text has one of its headings within this many bytes of its start.
const HELP_START: usize = 1024;

/// The lines that are neither comments, messages nor part of a list of refusals.
pub fn code_lines(file: &File) -> impl Iterator<Item = (&str, Span)> {
    let refusals = occurring_in(&file.text.to_ascii_lowercase(), REFUSALS);
    // The indentation of the line that starts such a list.
    let mut refusing = None;
    without_prose(file).filter_map(move |(line, span)| {
        let code = line.trim_start();
        let indentation = line.len() - code.len();

        if code.is_empty() || code.len() > LONGEST_LINE || is_message(code) {
            return None;
        }
        refusing = refusing.filter(|outer| indentation > *outer);
        if refusing.is_none()
            && contains_any(&code.to_ascii_lowercase().replace("helper", ""), &refusals)
        {
            refusing = Some(indentation);
        }
        refusing
            .is_none()
            .then(|| (code, span.part(indentation..line.len())))
    })
}

/// The lines outside help texts, Python's docstrings and Rust's tests, which come last.
fn without_prose(file: &File) -> impl Iterator<Item = (&str, Span)> {
    const QUOTES: &str = "\"\"\"";
    let (mut help_ends, mut in_string, mut in_docstring) = (None, false, false);
    let mut wants_value = false;
    let lines = file
        .lines()
        .take_while(|(line, _)| !line.starts_with("mod tests"));
    lines.filter(move |(line, span)| {
        if let Some(end) = help_ends {
            help_ends = Some(end).filter(|end| *end != line.trim());
            return false;
        }
        help_ends = starts_help(line, file.text.get(span.end..).unwrap_or(""));
        let starts_docstring = !in_string && !wants_value && line.trim_start().starts_with(QUOTES);
        let is_docstring = in_docstring || starts_docstring;
        wants_value = line.trim_end().ends_with(['(', '[', ',', '=', '\\']);
        in_string ^= line.contains(QUOTES) && line.matches(QUOTES).count() % 2 == 1;
        in_docstring = is_docstring && in_string;
        !is_docstring
    })
}

/// The word that ends the heredoc which `line` starts, if what follows is printed as help.
fn starts_help<'a>(line: &'a str, after: &str) -> Option<&'a str> {
    let (before, rest) = line.trim_start().strip_prefix("cat ")?.split_once("<<")?;
    let mut words = rest.trim_start_matches('-').split_whitespace();
    let end = words.next()?.trim_matches(['"', '\'', '\\']);
    let is_printed = words
        .chain(before.split_whitespace())
        .all(|word| word == ">&2");
    let start = after.get(..after.floor_char_boundary(HELP_START))?;
    let start = start.split(end).next()?.to_ascii_lowercase();
    (is_printed && contains_any(&start, "usage: examples: commands:")).then_some(end)
}

/// A line of help, or one that reads the launcher's own options.
pub fn is_about_options(code: &str) -> bool {
    let words = code
        .split(' ')
        .filter(|word| word.len() > 1 && word.chars().all(|c| c.is_ascii_lowercase()));
    words.count() > 2
        || code.starts_with('-')
            && (code.contains("  ")
                || code
                    .split(' ')
                    .next()
                    .is_some_and(|word| word.ends_with(')')))
        || code.contains("case ")
        || code.contains("grep ")
        || contains_any(code, MENTIONS)
}

/// Whether a line, without its indentation, is a comment or only prints or checks something.
pub fn is_message(code: &str) -> bool {
    // Python unpacks a list with `*(`.
    let is_comment = code.starts_with(['#', '*']) && !code.starts_with("*(");
    let after_tests = code.rsplit_once("] && ").filter(|_| code.starts_with('['));
    // A function may print options for its caller.
    let after_tests = after_tests.filter(|(_, command)| !contains_any(command, "\"- '-"));
    let code = after_tests.map_or(code, |(_, command)| command);
    let rest = code.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
    let name = code.strip_suffix(rest).unwrap_or("");
    let is_assignment = rest.trim_start_matches([' ', '+', ':']).starts_with('=');
    let first = code.split(|c: char| !c.is_ascii_lowercase()).next();
    let is_check = || {
        name.contains('_')
            && rest.starts_with(' ')
            && name.split('_').any(|word| is_listed(word, CHECKS))
            && !contains_any(name, "add and")
            && !contains_any(rest, "&& :/")
    };
    is_comment
        || ["//", "/*", "fmt.Print", "fmt.Fprint"]
            .iter()
            .any(|start| code.starts_with(start))
        || !is_assignment && (first.is_some_and(|word| is_listed(word, MESSAGES)) || is_check())
}
