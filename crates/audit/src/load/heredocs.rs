//! Dockerfiles and Compose files that a launcher writes out from its own text.

use crate::loader::Loader;
use crate::model::{Content, Machine, Value};
use crate::source::Span;

pub fn written_to(loader: &Loader, machine: &Machine, path: &str) -> Vec<Value> {
    match machine.files.get(path, &loader.sources) {
        Some(Content::Written(chunks)) => chunks,
        _ => Vec::new(),
    }
}

/// The heredocs among `chunks`, in the script's order, if one has `mark` in it.
pub fn among(loader: &Loader, chunks: &[Value], mark: &str) -> Vec<Span> {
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
        .find(|span| loader.sources.text(*span).contains(mark));
    spans.retain(|span| marked.is_some_and(|marked| marked.file == span.file));
    spans.sort();
    spans.dedup();
    spans
}

/// Lists what else goes into a file that is read from its heredocs.
pub fn note_the_rest(loader: &mut Loader, step: u8, chunks: &[Value], heredocs: &[Span]) {
    let is_unread = |chunk: &&Value| {
        !heredocs.is_empty()
            && heredocs.binary_search(&chunk.span).is_err()
            && !chunk.text.trim().is_empty()
    };
    if let Some(chunk) = chunks.iter().find(is_unread) {
        loader.gap(
            step,
            chunk.span,
            "this is added to a file that the launcher writes, and was not read",
        );
    }
}
