//! Whether a program printed the expected answer.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const USUAL_TOLERANCE: f64 = 1e-6;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Comparison {
    /// Ignores line endings, spaces at the end of a line, and blank lines at the end.
    #[default]
    Lines,
    /// Byte for byte.
    Exact,
    /// Ignores all white space between words.
    Tokens,
    /// As `tokens`, but numbers may differ by the tolerance.
    Float,
}

impl Comparison {
    pub fn accepts(self, printed: &[u8], expected: &[u8], tolerance: f64) -> bool {
        // An editor may have put a byte order mark on the answer's file.
        let [printed_text, text] =
            [printed, expected].map(|it| it.strip_prefix(b"\xef\xbb\xbf").unwrap_or(it));
        match self {
            Self::Exact => printed == expected,
            Self::Lines => lines(printed_text).eq(lines(text)),
            Self::Tokens => tokens(printed_text).eq(tokens(text)),
            Self::Float => {
                let mut printed = tokens(printed_text);
                tokens(text).all(|it| {
                    printed
                        .next()
                        .is_some_and(|own| is_near(own, it, tolerance))
                }) && printed.next().is_none()
            }
        }
    }
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = text.trim_ascii_end().split(|byte| *byte == b'\n');
    lines
        .flat_map(|line| line.trim_ascii_end().split(|byte| *byte == b'\r'))
        .map(<[u8]>::trim_ascii_end)
}

fn tokens(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    (text.split(u8::is_ascii_whitespace)).filter(|token| !token.is_empty())
}

/// Whether it is negative, and its digits without leading zeros.
fn integer(token: &[u8]) -> Option<(bool, &str)> {
    let text = str::from_utf8(token).ok()?;
    let whole = text.trim_end_matches('0').strip_suffix('.').unwrap_or(text);
    let digits = whole.strip_prefix(['+', '-']).unwrap_or(whole);
    (!digits.is_empty() && digits.bytes().all(|it| it.is_ascii_digit())).then_some(())?;
    let digits = digits.trim_start_matches('0');
    Some((text.starts_with('-') && !digits.is_empty(), digits))
}

/// The tolerance is absolute up to 1, and relative beyond.
fn is_near(printed: &[u8], expected: &[u8], tolerance: f64) -> bool {
    let number = |token| {
        let parsed = str::from_utf8(token).ok()?.parse::<f64>().ok();
        parsed.filter(|it| it.is_finite())
    };
    // Past 2^53, integers that differ are the same float.
    if tolerance == 0.0
        && let Some((own, wanted)) = integer(printed).zip(integer(expected))
    {
        return own == wanted;
    }
    // A difference of exactly the tolerance must not fail by rounding.
    let most = tolerance + 4.0 * f64::EPSILON;
    printed == expected
        || (number(printed).zip(number(expected)))
            .is_some_and(|(own, wanted)| (own - wanted).abs() <= most * wanted.abs().max(1.0))
}

#[cfg(test)]
mod tests {
    use super::Comparison::{Exact, Float, Lines, Tokens};

    #[test]
    fn with_no_tolerance_large_integers_must_be_equal() {
        assert!(!Float.accepts(b"9007199254740993", b"9007199254740992", 0.0));
        assert!(!Float.accepts(&[b'1'; 50], &[&[b'1'; 49][..], b"2"].concat(), 0.0));
        assert!(!Float.accepts(b"9007199254740993.0", b"9007199254740992", 0.0));
        assert!(Float.accepts(b"+07 -0 2.50 10.00 .0", b"7 0 2.5 10 0", 0.0));
    }

    #[test]
    fn each_comparison_is_looser_than_the_last() {
        // With the number of comparisons that reject it.
        let pairs: &[(&[u8], &[u8], usize)] = &[
            (b"1 2\n", b"1 2\n", 0),
            (b"1 2 \t\n3", b"1 2\r\n3\r\n\r\n", 1),
            (b"1\n2\n", b"\xef\xbb\xbf1\r2\r", 1),
            (b"", b" \n", 1),
            (b" 1", b"1", 2),
            (b"1\n\n2", b"1\n2", 2),
            (b"1  2", b"1 2", 2),
            (b"0.500001 a", b"0.5 a", 3),
            (b"1000000900", b"1e9", 3),
            (b"-0.0", b"0", 3),
            (b"0.500002", b"0.5", 4),
            (b"nan", b"1", 4),
            (b"1", b"inf", 4),
            (b"1 2", b"1", 4),
            (b"1", b"1 2", 4),
            (b"12", b"1 2", 4),
            (b"yes", b"YES", 4),
            (b"\xfe", b"\xff", 4),
        ];
        for &(printed, expected, rejections) in pairs {
            let verdicts =
                [Exact, Lines, Tokens, Float].map(|it| it.accepts(printed, expected, 1e-6));
            assert_eq!(
                verdicts,
                [0, 1, 2, 3].map(|it| it >= rejections),
                "{}",
                printed.escape_ascii()
            );
        }
    }
}
