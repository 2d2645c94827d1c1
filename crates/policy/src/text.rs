//! Putting other people's text into messages.

use std::borrow::Cow;

/// Whether it could move a terminal's cursor, start a line or reorder what is shown.
fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line of JSON with the same meaning, and safe to show. JSON itself escapes only ASCII's controls.
pub fn printable_json(json: &str) -> String {
    let escaped = |character: char| {
        if is_active(character) {
            format!("\\u{:04x}", u32::from(character))
        } else {
            character.into()
        }
    };
    json.chars().map(escaped).collect()
}

/// Escapes whatever a terminal would act on.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_active(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Quotes `word` so that pasting it into a shell gives that one word and runs nothing.
pub fn shell_word(word: &str) -> Cow<'_, str> {
    let plain = |character: char| character.is_alphanumeric() || "/._-+:@,=".contains(character);
    if !word.is_empty() && word.chars().all(plain) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''")).into()
}

/// The same for a file's name, which no program may take for an option.
pub fn path_word(path: &str) -> String {
    let start = if path.starts_with(['-', '+', '=', '@']) {
        "./"
    } else {
        ""
    };
    shell_word(&format!("{start}{path}")).into()
}

/// The same for git, which also takes a name for a pattern.
pub fn pathspec_word(path: &str) -> String {
    match path.starts_with(':') || path.contains(['*', '?', '[', '\\']) {
        true => shell_word(&format!(":(literal){path}")).into(),
        false => path_word(path),
    }
}

/// The candidate that `typed` is most likely a misspelling of.
pub fn closest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&typed, candidate), candidate))
        .filter(|(similarity, _)| *similarity > 0.8)
        .max_by(|left, right| left.0.total_cmp(&right.0))
        .map(|(_, candidate)| candidate)
}

/// Says what is wrong in the TOML `text`, and on which line.
pub fn toml_problem(text: &str, error: &toml::de::Error) -> String {
    let before = error.span().and_then(|span| text.get(..span.start));
    let line = before.unwrap_or_default().matches('\n').count() + 1;
    format!("line {line}: {}", error.message())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_line_breaks_become_text_and_other_scripts_stay() {
        assert_eq!(
            printable("a\x1b[2J\n\u{9b}\u{202e}"),
            r"a\u{1b}[2J\n\u{9b}\u{202e}"
        );
        assert_eq!(printable("日本語 é"), "日本語 é");
    }

    #[test]
    fn shell_words_cannot_run_anything() {
        assert_eq!(shell_word("/a/b.txt"), "/a/b.txt");
        assert_eq!(shell_word("$(id) it's"), r"'$(id) it'\''s'");
        assert_eq!(shell_word(""), "''");
        assert_eq!(
            ["a-b", "--output=/a"].map(path_word),
            ["a-b", "./--output=/a"]
        );
        assert_eq!(
            ["-a", "*", ":/"].map(pathspec_word),
            ["./-a", "':(literal)*'", "':(literal):/'"]
        );
    }
}
