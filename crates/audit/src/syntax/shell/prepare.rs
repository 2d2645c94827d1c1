//! What is done to shell code before it is parsed: the limits, and stand-ins for expansions that the
//! grammar rejects, so that one of them does not cost the whole script.

use crate::limits;

/// An expansion that is not closed within this many bytes is left alone.
const LONGEST: usize = 256;

/// Keeps every offset. `None` if there is nothing to replace.
pub fn plain_expansions(text: &str) -> Option<String> {
    let (mut mended, mut rest, mut changed) = (String::new(), text, false);
    while let Some((before, after)) = rest.split_once("${") {
        mended.extend([before, "${"]);
        rest = after;
        let Some((inside, after)) = end_of(rest).and_then(|end| rest.split_at_checked(end)) else {
            continue;
        };
        if is_exotic(inside) {
            mended.push_str(&stand_in(inside));
            (rest, changed) = (after, true);
        }
    }
    changed.then(|| mended + rest)
}

/// Blanks each comment in backquotes, which the grammar would read to the end of its line.
pub fn without_inline_comments(text: &str) -> String {
    let (mut plain, mut rest) = (String::with_capacity(text.len()), text);
    while let Some((before, after)) = rest.split_once(" `#") {
        let end = after.find(['`', '\n']).unwrap_or(after.len());
        let (comment, after) = after.split_at_checked(end).unwrap_or_default();
        match after.strip_prefix('`') {
            Some(_) => plain.extend([before, &" ".repeat(" `#`".len() + comment.len())]),
            None => plain.extend([before, " `#", comment]),
        }
        rest = after.strip_prefix('`').unwrap_or(after);
    }
    plain + rest
}

fn end_of(text: &str) -> Option<usize> {
    let (mut depth, mut escaped) = (0_usize, false);
    for (at, byte) in text.bytes().take(LONGEST).enumerate() {
        match byte {
            b'\n' => return None,
            _ if escaped => {}
            b'{' => depth += 1,
            b'}' if depth == 0 => return Some(at),
            b'}' => depth -= 1,
            _ => {}
        }
        escaped = byte == b'\\' && !escaped;
    }
    None
}

/// zsh's flags, nesting and modifiers, and patterns or defaults with the shell's own marks in them.
fn is_exotic(inside: &str) -> bool {
    inside.starts_with(['(', '$', '=', '~', '+'])
        || inside.contains([';', '\\', '\'', '|', '&', '<', '>'])
        || [":A", ":a", ":h", ":t"]
            .iter()
            .any(|modifier| inside.ends_with(modifier))
}

/// zsh's ways to write the script's own folder become Bash's. Anything else becomes unknown.
fn stand_in(inside: &str) -> String {
    let is_own_folder =
        inside.ends_with(":h") && (inside.starts_with("0:") || inside.contains("%x"));
    match is_own_folder && inside.len() >= 4 {
        true => format!("{:*<1$}", "0%/", inside.len()),
        false if inside.len() > 1 => format!("{:_<1$}", "!", inside.len()),
        false => "_".to_owned(),
    }
}

/// Counts without regard to quotes, so that the parser never sees what would cost it too much.
pub fn passed_limit(text: &str) -> Option<String> {
    let (mut open, mut words, mut previous) = (0_usize, 0, b'\n');
    for byte in text.bytes() {
        match byte {
            b'(' | b'{' => open += 1,
            b')' | b'}' => open = open.saturating_sub(1),
            b'\n' if previous == b'\\' => {}
            b'\n' | b';' => words = 0,
            b' ' | b'\t' if !previous.is_ascii_whitespace() => words += 1,
            _ => {}
        }
        if open > limits::SHELL_BRACKETS {
            return Some(format!("{} open brackets", limits::SHELL_BRACKETS));
        }
        if words > limits::SHELL_WORDS {
            return Some(format!("{} words in one command", limits::SHELL_WORDS));
        }
        previous = byte;
    }
    None
}
