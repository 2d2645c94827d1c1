//! The commands that a README shows.

use super::code::Code;
use crate::source::File;

/// The fenced and the indented blocks of a Markdown file.
pub fn code_blocks(file: &File) -> Vec<Code> {
    let (mut blocks, mut open, mut is_fenced) = (Vec::new(), None::<Code>, false);
    for (line, span) in file.lines() {
        let is_fence = line.trim_start().starts_with("```");
        is_fenced ^= is_fence;
        if is_fence || !is_fenced && !line.starts_with("    ") {
            blocks.extend(open.take());
            continue;
        }
        // A prompt and a `<placeholder>` are blanked in place, so positions still hold.
        let line = if line.trim_start().starts_with("$ ") {
            line.replacen('$', " ", 1)
        } else {
            line.to_owned()
        };
        open.get_or_insert_with(|| Code::verbatim("", span))
            .push(&(line.replace(['<', '>'], "_") + "\n"), span);
    }
    blocks.extend(open);
    blocks
}
