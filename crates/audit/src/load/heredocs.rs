//! Dockerfiles and Compose files that a launcher writes out from its own text.

use super::engine_call;
use crate::loader::Loader;
use crate::model::{Content, HOST_PROJECT, Machine, Value};
use crate::source::{Span, UNKNOWN};
use crate::syntax::code::Code;
use crate::{limits, paths};

pub fn written_to(loader: &Loader, machine: &Machine, path: &str) -> Vec<Value> {
    match machine.files.get(path, &loader.sources) {
        Some(Content::Written(chunks)) => chunks,
        _ => Vec::new(),
    }
}

/// The scripts that a launcher writes below a folder of the host, by their paths there.
pub fn written_below(
    loader: &mut Loader,
    machine: &Machine,
    folder: &str,
) -> Vec<(String, Content)> {
    loader.spend(machine.files.size() / 4);
    let written = machine.files.entries().filter_map(|(path, content)| {
        let Content::Written(chunks) = content else {
            return None;
        };
        let is_script = chunks.first()?.text.starts_with("#!");
        let inside = paths::below(path, folder).filter(|_| is_script)?;
        loader.spend(chunks.iter().map(|chunk| 1 + chunk.weight()).sum());
        Some((inside.to_owned(), content.clone()))
    });
    written.take(limits::LAUNCHES).collect()
}

/// The heredocs among `chunks`, in the script's order, if they make a Dockerfile.
pub fn among(loader: &Loader, chunks: &[Value]) -> Vec<Span> {
    let is_heredoc = |span: &Span| {
        let Some(file) = loader.sources.file(*span) else {
            return false;
        };
        let before = file
            .text
            .get(..span.start)
            .unwrap_or("")
            .trim_end_matches([' ', '\t']);
        before.ends_with('\n') && loader.sources.text(*span).ends_with('\n')
    };
    let mut spans: Vec<_> = chunks
        .iter()
        .map(|chunk| chunk.span)
        .filter(is_heredoc)
        .collect();
    let marked = spans
        .iter()
        .copied()
        .find(|span| loader.sources.text(*span).contains("FROM "));
    spans.retain(|span| marked.is_some_and(|marked| marked.file == span.file));
    spans.sort();
    spans.dedup();
    spans
}

/// Lists what else goes into a file that is read from its heredocs.
pub fn note_the_rest(loader: &mut Loader, chunks: &[Value], heredocs: &[Span]) {
    let is_unread = |chunk: &&Value| {
        !heredocs.is_empty()
            && heredocs.binary_search(&chunk.span).is_err()
            && !chunk.text.trim().is_empty()
    };
    if let Some(chunk) = chunks.iter().find(is_unread) {
        loader.gap(
            8,
            chunk.span,
            "this is added to a file that the launcher writes, and was not read",
        );
    }
}

/// What a launcher writes as a Compose file, with each line at the place that it came from. `top`
/// is the project's top, as Compose is to find it.
pub fn expanded(
    loader: &mut Loader,
    machine: &Machine,
    chunks: &[Value],
    top: &str,
) -> Option<Code> {
    const RESTRICTIONS: &[&str] = &[
        "internal",
        "none",
        "no-new-privileges",
        "cap_drop",
        "read_only",
    ];
    let first = chunks.first()?.span;
    let mut code = Code::verbatim("", loader.sources.file(first)?.span);
    for chunk in chunks {
        let mut searched = chunk.span.start;
        for line in chunk.text.lines() {
            loader.spend(8 + chunk.weight() + (chunk.span.end - chunk.span.start) / 64);
            if loader.exhausted() {
                return None;
            }
            let known = line.trim_start_matches(UNKNOWN);
            let value = chunk.slice(known.trim_start());
            let place = Some(value.span)
                .filter(|span| span.file == first.file)
                .unwrap_or(first);
            if known.len() < line.len() {
                loader.gap(
                    6,
                    place,
                    "what the launcher adds to its Compose file here is only known at run time",
                );
            }
            // A restriction that may be left out is not counted on.
            let is_optional = machine.conditional.contains(&place);
            if value.text.is_empty()
                || is_optional && RESTRICTIONS.iter().any(|word| line.contains(word))
            {
                continue;
            }
            // A heredoc's lines all have its span, and each is looked for after the one before.
            let literal = value
                .places
                .get(1)
                .and_then(|(end, _)| value.text.get(..*end))
                .unwrap_or(&value.text);
            let is_inside = (place.start..place.end).contains(&searched);
            let rest = Span {
                start: if is_inside { searched } else { place.start },
                ..place
            };
            let found = loader
                .sources
                .find(rest, literal)
                .filter(|_| loader.sources.text(place).contains('\n'));
            searched = found.map_or(searched, |found| found.end);
            let text = engine_call::word(&loader.sources, &value)
                .0
                .value
                .replace(HOST_PROJECT, top);
            let indentation = " ".repeat(known.len() - value.text.len());
            code.push_at(&format!("{indentation}{text}\n"), found.unwrap_or(place));
        }
    }
    Some(code)
}
