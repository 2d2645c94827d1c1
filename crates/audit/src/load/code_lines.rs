//! Tells the lines of a script or program that do something from its comments, messages and help.

use crate::source::{File, Span};
use crate::syntax::words::contains_any;
use crate::syntax::words::is_listed;

/// A list or a function with one of these words over it is about what must not be granted.
const REFUSALS: &str = "deny denied block sensitive forbid exclu ignore mask hide hidden protect dangerous_ dangerouspath dangerousdir dangerousmount disallow unsafe refus reject skip_ usage help";

/// The first words of commands that only print or fail.
const MESSAGES: &str = "echo print printf println eprint eprintln log logger logging warn warning \
    error info die console raise throw assert";

const LONGEST_LINE: usize = 256;

/// The lines that are neither comments, messages nor part of a list of refusals.
pub fn code_lines(file: &File) -> impl Iterator<Item = (&str, Span)> {
    // The indentation of the line that starts such a list.
    let mut refusing = None;
    // Tests come last in a Rust file.
    let lines = file
        .lines()
        .take_while(|(line, _)| !line.starts_with("mod tests"));
    lines.filter_map(move |(line, span)| {
        let code = line.trim_start();
        let indentation = line.len() - code.len();

        if code.is_empty() || code.len() > LONGEST_LINE || is_message(code) {
            return None;
        }
        let lower = code.to_ascii_lowercase().replace("helper", "");
        refusing = refusing.filter(|outer| indentation > *outer);
        if refusing.is_none() && contains_any(&lower, REFUSALS) {
            refusing = Some(indentation);
        }
        refusing
            .is_none()
            .then(|| (code, span.part(indentation..line.len())))
    })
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
        || [
            "add_argument",
            ".option(",
            "==",
            "case ",
            "includes(",
            "grep ",
            "Flags()",
        ]
        .iter()
        .any(|word| code.contains(word))
}

/// Whether a line, without its indentation, is a comment or only prints something.
pub fn is_message(code: &str) -> bool {
    let rest = code.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
    let is_assignment = rest.trim_start_matches([' ', '+', ':']).starts_with('=');
    let first = code.split(|c: char| !c.is_ascii_lowercase()).next();
    // Python unpacks a list with `*(`.
    let is_comment = code.starts_with(['#', '*']) && !code.starts_with("*(");
    is_comment
        || ["//", "/*", "fmt.Print", "fmt.Fprint"]
            .iter()
            .any(|start| code.starts_with(start))
        || !is_assignment && first.is_some_and(|word| is_listed(word, MESSAGES))
}
