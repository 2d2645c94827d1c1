//! JSON as clients write it.

use std::borrow::Cow;

/// Replaces each escape of half a surrogate pair with U+FFFD. Python and JavaScript write those, as
/// when a model's answer was cut in the middle of a character, and no UTF-8 string can hold one.
pub fn mend_surrogates(json: &str) -> Cow<'_, str> {
    let unit = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix("\\u")?;
        u16::from_str_radix(digits, 16).ok()
    };
    let (mut mended, mut from) = (Cow::Borrowed(json), 0);
    for (at, _) in json.match_indices('\\') {
        if at < from {
            continue;
        }
        from = at + 2;
        match unit(at) {
            Some(0xd800..0xdc00) if matches!(unit(at + 6), Some(0xdc00..0xe000)) => from = at + 12,
            Some(0xd800..0xe000) => mended.to_mut().replace_range(at..at + 6, "\\ufffd"),
            _ => {}
        }
    }
    mended
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_lone_half_is_replaced() {
        let mended = super::mend_surrogates(r#""\ud83d\ude00 \uD83D \\ud83d \ude00\ud83d\é""#);
        assert_eq!(mended, r#""\ud83d\ude00 \ufffd \\ud83d \ufffd\ufffd\é""#);
    }
}
