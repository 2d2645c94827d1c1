//! Adds to a finding the lines that set the variables in its place, where the edit often belongs.

use std::collections::HashMap;

use super::finding::Finding;
use crate::source::{File, Sources, Span};
use crate::syntax::words::is_listed;

/// The rules whose finding is about a path, a name or a version.
const RULES: &str = "host-credentials host-path broad-mount docker-socket host-socket writable-sandbox-config \
shared-credential-volume public-port end-of-life-image unpinned-image download-piped-to-shell unverified-download";
const MOST_PER_FINDING: usize = 2;

pub fn add(findings: &mut [Finding], sources: &Sources) {
    let mut files = HashMap::new();
    for finding in findings
        .iter_mut()
        .filter(|finding| is_listed(finding.rule.id, RULES))
    {
        let span = finding.span();
        let Some(file) = sources
            .file(span)
            .filter(|_| sources.text(span).contains('$'))
        else {
            continue;
        };
        let defined = files.entry(span.file).or_insert_with(|| definitions(file));
        let names = sources
            .text(span)
            .split('$')
            .skip(1)
            .map(|rest| name_at(rest.trim_start_matches(['{', '('])));
        let set = names
            .filter_map(|name| Some((name, (*defined.get(name)?)?)))
            .filter(|(_, set)| set.end <= span.start);
        for (name, set) in set.take(MOST_PER_FINDING) {
            finding.also(set, format!("`{name}` is set here"));
        }
    }
}

fn name_at(text: &str) -> &str {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .next()
        .unwrap_or("")
}

/// `None` for a name that is set more than once, since nothing here says which line counts.
fn definitions(file: &File) -> HashMap<&str, Option<Span>> {
    let mut defined = HashMap::new();
    for (line, span) in file.lines() {
        let keywords = ["ARG ", "ENV ", "export ", "local ", "readonly "];
        let code = keywords.iter().fold(line.trim_start(), |code, word| {
            code.trim_start_matches(word)
        });
        let name = name_at(code);
        let rest = code
            .get(name.len()..)
            .unwrap_or("")
            .trim_start_matches([' ', ':', '?']);
        if !name.is_empty() && rest.starts_with('=') {
            let start = line.len() - code.len();
            let place = span.part(start..start + name.len());
            defined
                .entry(name)
                .and_modify(|known| *known = None)
                .or_insert(Some(place));
        }
    }
    defined
}
