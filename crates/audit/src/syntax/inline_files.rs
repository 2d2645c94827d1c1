//! The Compose files and Dockerfiles that a script or a program holds as heredocs or long strings.

use super::code::Code;
use crate::source::{File, Span};

/// How a string of several lines opens and closes.
const QUOTES: &[(&str, &str)] = &[("r#\"", "\"#"), ("\"\"\"", "\"\"\""), ("`", "`")];

/// The rest of each heredoc or string, from its first line that starts with `first`.
pub fn starting_with<'a>(file: &'a File, first: &'a str) -> impl Iterator<Item = Span> + 'a {
    let mut lines = file.lines();
    std::iter::from_fn(move || {
        loop {
            let (line, span) = lines.next()?;
            let Some((closer, inside)) = opened_by(line) else {
                continue;
            };
            let is_quote = QUOTES.iter().any(|(_, quote)| *quote == closer);
            let mut start = inside.starts_with(first).then(|| span.end - inside.len());
            let end = lines.find_map(|(line, span)| {
                let end = if is_quote {
                    line.find(closer)
                } else {
                    (line.trim() == closer).then_some(0)
                };
                start = start.or(line.starts_with(first).then_some(span.start));
                Some(span.start + end?)
            })?;
            if let Some(start) = start.filter(|start| *start < end) {
                return Some(Span { start, end, ..span });
            }
        }
    })
}

/// What closes the heredoc or string that a line leaves open, and the part of it in that line.
fn opened_by(line: &str) -> Option<(&str, &str)> {
    if line.trim_start().starts_with(['#', '/']) {
        return None;
    }
    let heredoc = line.split_once("<<").and_then(|(_, rest)| {
        let rest = rest.trim_start_matches(['-', ' ', '"', '\'']);
        let name = rest
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .next()?;
        name.starts_with(|c: char| c.is_ascii_uppercase() || c == '_')
            .then_some((name, ""))
    });
    heredoc.or_else(|| {
        QUOTES.iter().find_map(|(opener, closer)| {
            let (_, inside) = line.split_once(opener)?;
            (!inside.contains(closer)).then_some((*closer, inside))
        })
    })
}

/// Such a Compose file, without the lines that are left to a variable or a command.
pub fn as_yaml(file: &File, span: Span) -> Code {
    let mut code = Code::verbatim(
        "",
        Span {
            end: span.start,
            ..span
        },
    );
    let mut start = span.start;
    for line in file
        .text
        .get(span.start..span.end)
        .unwrap_or("")
        .split_inclusive('\n')
    {
        let place = Span {
            start,
            end: start + line.len(),
            ..span
        };
        start = place.end;
        if line.trim_start().starts_with(['$', '%', '{']) && !line.trim_end().ends_with(':') {
            continue;
        }
        let mut at = 0;
        for piece in line
            .split_inclusive("$(pwd)")
            .flat_map(|piece| piece.split_inclusive("%s"))
        {
            let (known, value) = match (piece.strip_suffix("$(pwd)"), piece.strip_suffix("%s")) {
                (Some(known), _) => (known, "${PWD}"),
                (_, Some(known)) => (known, "${_value}"),
                _ => (piece, ""),
            };
            code.push(known, place.part(at..at + known.len()));
            code.push_at(value, place.part(at + known.len()..at + piece.len()));
            at += piece.len();
        }
    }
    code
}
