//! What is left of a launcher whose control flow hides its `docker run`: its assignments and its
//! calls of the engine, in the order in which they are written.

use crate::catalog::engines;
use crate::limits;
use crate::loader::Loader;
use crate::source::File;
use crate::syntax::code::Code;

pub const GAP: &str = "this starts a container in a way that could not be followed, so only the options that the script spells out were read";

/// The lines of one statement.
const LONGEST_STATEMENT: usize = 128;

pub fn script(loader: &mut Loader, file: &File) -> Code {
    let (mut assignments, mut launches) = (Vec::new(), Vec::new());
    let mut lines = file.lines();
    while let Some((first, mut span)) = lines.next() {
        let start = first.trim_start();
        let is_launch = engines::starts_launch(start);
        if !is_launch && !is_assignment(start) {
            continue;
        }
        let is_array = start.trim_end().ends_with("=(");
        let mut last = start;
        for _ in 0..LONGEST_STATEMENT {
            let goes_on = last.ends_with('\\') || is_array && !last.trim_end().ends_with(')');
            let Some((line, more)) = goes_on.then(|| lines.next()).flatten() else {
                break;
            };
            (last, span) = (line, span.to(more));
        }
        let code = Code::verbatim(loader.sources.text(span), span);
        loader.spend(limits::INSTRUCTION_STEPS + code.text.len() / 16);
        if loader.exhausted() {
            break;
        }
        // Each is parsed alone, so that one that the grammar rejects does not take others with it.
        if loader.scripts.parse(&code).unparsed.is_none() {
            if is_launch {
                &mut launches
            } else {
                &mut assignments
            }
            .push(code);
        }
    }
    let mut script = Code::verbatim("", file.span);
    for code in assignments.iter().chain(&launches) {
        script.push(&code.text, code.span);
        script.push("\n", code.span.part(code.text.len()..code.text.len()));
    }
    script
}

fn is_assignment(line: &str) -> bool {
    let keywords = ["local ", "export ", "declare ", "readonly ", "-a "];
    let line = keywords
        .iter()
        .fold(line, |line, word| line.trim_start_matches(word));
    line.split_once('=').is_some_and(|(name, _)| {
        let name = name.trim_end_matches('+');
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    })
}
