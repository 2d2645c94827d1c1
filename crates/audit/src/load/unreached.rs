//! What a launcher spells out, and that following it did not lead to.

use crate::catalog::{engines, secrets};
use crate::model::Machine;
use crate::source::{File, Span};
use crate::syntax::words::contains_any;

/// A mount or privilege that a script collects, and that none of its commands was seen to get.
pub fn option(file: &File, machines: [&Machine; 2]) -> Option<Span> {
    let words = machines
        .into_iter()
        .flat_map(|machine| machine.trace.invocations())
        .flat_map(|run| &run.arguments);
    let spans = words.flat_map(|word| word.places.iter().map(|(_, span)| *span).chain([word.span]));
    let mut used: Vec<_> = spans.filter(|span| span.file == file.span.file).collect();
    used.sort_unstable();
    let (mut used, mut reached) = (used.into_iter().peekable(), 0);
    let is_unreached = |(line, span): &(&str, Span)| {
        while let Some(next) = used.next_if(|next| next.start <= span.end) {
            reached = reached.max(next.end);
        }
        let collects = (contains_any(line, "+= := != =\"$ =\"-")
            || line.contains(" = ")
            || line.contains("set -- "))
            && !line.trim_start().starts_with('#');
        if !collects || reached > span.start {
            return false;
        }
        let mut pairs = line
            .split([' ', '"', '(', ')'])
            .zip(line.split([' ', '"', '(', ')']).skip(1));
        line.contains("--privileged")
            || pairs.any(|(option, name)| {
                option == "-e" && !name.contains('$') && secrets::names_secret(name)
            })
            || line.contains("-v ")
                && (line.contains(":/") || line.contains("(-v ") && line.contains(':'))
    };
    file.lines().find(is_unreached).map(|(_, span)| span)
}

/// The first line that plainly starts a container.
pub fn launch(file: &File) -> Option<Span> {
    file.lines()
        .find(|(line, _)| engines::starts_launch(line))
        .map(|(_, span)| span)
}
