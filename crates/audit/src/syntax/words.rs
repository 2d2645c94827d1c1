//! Lists of words that are written as one string, with spaces between them.

pub fn is_listed(word: &str, list: &str) -> bool {
    // Most words are in no list, and a search is much quicker than splitting it.
    list.contains(word) && list.split_ascii_whitespace().any(|listed| listed == word)
}

/// Whether one of the list's words occurs anywhere in `text`.
pub fn contains_any(text: &str, list: &str) -> bool {
    list.split_ascii_whitespace()
        .any(|word| text.contains(word))
}

/// The list's words that occur in `text`, so that a search of its lines need only try those.
pub fn occurring_in(text: &str, list: &str) -> String {
    let words = list.split_ascii_whitespace();
    let found: Vec<_> = words.filter(|word| text.contains(word)).collect();
    found.join(" ")
}
