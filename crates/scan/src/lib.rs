//! An advisory look at Python, JavaScript and shell, on their syntax trees. It runs none of it.

mod calls;
mod javascript;
mod language;
mod names;
mod paths;
mod python;
mod rule;
mod shell;
mod syntax;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use fumehood_policy::{Finding, Scan, Size};

pub use language::Language;
use rule::Hit;
use syntax::Parsed;

const MAX_FILE_BYTES: u64 = 8 << 20;
const MAX_FINDINGS_IN_A_FILE: usize = 1000;
const MAX_SUBJECT_CHARACTERS: usize = 120;

/// `run_as` is the language of the interpreter that is given the file, which heeds no `#!` line.
pub fn file(path: &Path, run_as: Option<Language>, scan: &mut Scan) {
    match read(path) {
        Ok(bytes) => contents(path, &bytes, run_as, scan),
        Err(error) => scan.skip(&path.to_string_lossy(), error),
    }
}

pub fn contents(path: &Path, bytes: &[u8], run_as: Option<Language>, scan: &mut Scan) {
    let shown = path.to_string_lossy();
    if bytes.len() as u64 > MAX_FILE_BYTES {
        let most = Size::Bytes(MAX_FILE_BYTES);
        return scan.skip(&shown, format_args!("it is larger than {most}"));
    }
    let source = encoding_rs::UTF_8.decode(bytes).0;
    match run_as.or_else(|| Language::of(path, &source)) {
        Some(language) => text(&shown, &source, language, scan),
        None => scan.skip(
            &shown,
            "neither a #! line nor its extension says Python, JavaScript or shell",
        ),
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    // Reading a pipe would leave nothing of it to run.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn text(path: &str, source: &str, language: Language, scan: &mut Scan) {
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let Some(parsed) = Parsed::new(&source, language) else {
        return scan.skip(path, "it took too long to parse");
    };
    if let Some(line) = parsed.first_faulty_line() {
        scan.skip(
            path,
            format_args!("part of it does not parse, from line {line}"),
        );
    }
    let mut hits = match language {
        Language::Python => calls::search::<python::Python>(&parsed),
        Language::JavaScript => calls::search::<javascript::JavaScript>(&parsed),
        Language::Shell => shell::search(&parsed, 0),
    };
    hits.sort_by_key(|hit| (hit.start, hit.rule.name));
    hits.dedup_by_key(|hit| (hit.start, hit.rule.name));
    if hits.len() > MAX_FINDINGS_IN_A_FILE {
        hits.truncate(MAX_FINDINGS_IN_A_FILE);
        scan.skip(
            path,
            format_args!("only its first {MAX_FINDINGS_IN_A_FILE} findings are listed"),
        );
    }
    let (mut place, mut line, mut column) = (0, 1, 1);
    for Hit {
        rule,
        start,
        subject,
    } in hits
    {
        for character in source.get(place..start).unwrap_or_default().chars() {
            (line, column) = if character == '\n' {
                (line + 1, 1)
            } else {
                (line, column + 1)
            };
        }
        place = start;
        let mut finding = Finding::default();
        (finding.path, finding.line, finding.column) = (path.into(), line, column);
        (finding.rule, finding.reason, finding.suggestion) =
            (rule.name.into(), rule.reason.into(), rule.suggestion.into());
        finding.subject = subject;
        scan.findings.push(finding);
    }
}
