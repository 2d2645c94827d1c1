//! Takes the secrets out of what a server sends, in each form that it may echo them in.
//!
//! What replaces one has its length, so a `Content-Length` stays true.

use aho_corasick::{AhoCorasick, AhoCorasickKind, BuildError, MatchKind, packed};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use hyper::body::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// Whether the end of a piece is held back depends on no more of a secret than this. Otherwise a
/// command could learn all of it from the delays.
const TELLING_BYTES: usize = 4;
const SAMPLE_BYTES: usize = 8;
/// A shorter part of a secret could be guessed, or turn up by chance.
const LEAST_PART_BYTES: usize = 12;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

pub struct Needles {
    searcher: AhoCorasick,
    /// Many times as fast, and so asked first whether there is anything to find. It takes 64 needles.
    sieves: Option<Vec<packed::Searcher>>,
    /// Each with what replaces it.
    forms: Vec<(Vec<u8>, Vec<u8>)>,
    longest: usize,
    /// Samples this far apart leave no room for a needle that holds none of them whole.
    stride: Option<usize>,
    may_start: [bool; 256],
    may_follow: [bool; 256],
}

fn is_in(set: &[bool; 256], byte: &u8) -> bool {
    set.get(usize::from(*byte)) == Some(&true)
}

/// The characters of a value's Base64 that are the same whatever comes before and after, by its offset.
fn in_base64(engine: &impl Engine, value: &str) -> [String; 3] {
    [0, 1, 2].map(|offset: usize| {
        let whole = engine.encode(" ".repeat(offset) + value);
        let fixed = (8 * offset).div_ceil(6)..8 * (offset + value.len()) / 6;
        whole.get(fixed).unwrap_or_default().into()
    })
}

/// A server is sent it as it is or, in Basic authentication, as Base64, and may echo either in any form.
fn echoes_of(value: &str) -> impl Iterator<Item = String> {
    let sent = in_base64(&STANDARD_NO_PAD, value).into_iter();
    sent.chain([value.into()]).flat_map(|it| forms_of(&it))
}

/// In the same order for every value.
fn forms_of(value: &str) -> Vec<String> {
    let encoded = utf8_percent_encode(value, RESERVED).to_string();
    let in_json = value.replace('\\', "\\\\").replace('"', "\\\"");
    let mut forms = vec![value.into(), encoded, in_json.replace('/', "\\/"), in_json];
    forms.push(value.bytes().map(|it| format!("{it:02x}")).collect());
    forms.push(value.bytes().map(|it| format!("{it:02X}")).collect());
    forms.extend(in_base64(&STANDARD_NO_PAD, value));
    forms.extend(in_base64(&URL_SAFE_NO_PAD, value));
    forms
}

/// Servers escape punctuation in too many ways to list, and each leaves what is between as it was.
fn plain_parts_of(value: &str) -> impl Iterator<Item = String> {
    let parts = value.split(|it: char| !it.is_ascii_alphanumeric() && !"-_.".contains(it));
    parts
        .filter(|it| it.len() >= LEAST_PART_BYTES)
        .map(Into::into)
}

impl Needles {
    /// Takes each value with its stand-in.
    pub fn new<'a>(secrets: impl Iterator<Item = (&'a str, &'a str)>) -> Result<Self, BuildError> {
        let pairs = secrets.flat_map(|(value, stand_in)| {
            let parts = plain_parts_of(value).map(move |it| (it, stand_in.into()));
            echoes_of(value).zip(echoes_of(stand_in)).chain(parts)
        });
        let fit = |(form, other): (String, String)| {
            let other = other.bytes().cycle().take(form.len()).collect();
            (form.into_bytes(), other)
        };
        let mut forms: Vec<(Vec<u8>, Vec<u8>)> = pairs.map(fit).collect();
        forms.sort();
        forms.dedup_by(|one, other| one.0 == other.0);
        let needles = || forms.iter().map(|(needle, _)| needle);
        let is_usual = |byte: u8| byte.is_ascii_alphanumeric() || b"+/-_".contains(&byte);
        Ok(Self {
            searcher: AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                .kind(Some(AhoCorasickKind::ContiguousNFA))
                .build(needles())?,
            sieves: forms
                .chunks(64)
                .map(|it| packed::Searcher::new(it.iter().map(|(needle, _)| needle)))
                .collect(),
            longest: needles().map(Vec::len).max().unwrap_or(0),
            stride: (needles().map(Vec::len).min())
                .filter(|it| *it >= 2 * SAMPLE_BYTES && needles().all(|it| it.is_ascii()))
                .map(|shortest| shortest - SAMPLE_BYTES + 1),
            may_start: std::array::from_fn(|byte| {
                needles().any(|it| it.first() == Some(&(byte as u8)))
            }),
            may_follow: std::array::from_fn(|byte| {
                is_usual(byte as u8) || needles().any(|it| it.contains(&(byte as u8)))
            }),
            forms,
        })
    }

    /// Most large downloads are compressed, and samples show that they have no long enough word.
    /// Only the needles' alphabet is used, since the time taken must not tell a good guess from a bad one.
    fn has_no_room_in(&self, bytes: &[u8]) -> bool {
        let is_word = |sample: &[u8; SAMPLE_BYTES]| {
            let high_bits = u64::from_ne_bytes([0x80; SAMPLE_BYTES]);
            u64::from_ne_bytes(*sample) & high_bits == 0
                && sample.iter().all(|it| is_in(&self.may_follow, it))
        };
        self.stride.is_some_and(|stride| {
            !bytes
                .chunks(stride)
                .filter_map(<[u8]>::first_chunk)
                .any(is_word)
        })
    }

    pub fn scrub(&self, bytes: Bytes) -> Bytes {
        let is_clean = |all: &Vec<packed::Searcher>| all.iter().all(|it| it.find(&bytes).is_none());
        if self.has_no_room_in(&bytes) || self.sieves.as_ref().is_some_and(is_clean) {
            return bytes;
        }
        let mut copy = None;
        for found in self.searcher.find_iter(&bytes) {
            let place = copy
                .get_or_insert_with(|| bytes.to_vec())
                .get_mut(found.range());
            if let Some((place, (_, other))) = place.zip(self.forms.get(found.pattern().as_usize()))
            {
                place.copy_from_slice(other);
            }
        }
        copy.map_or(bytes, Bytes::from)
    }

    /// For a header's name, which has lost its case.
    pub fn is_in_any_case_in(&self, text: &str) -> bool {
        let has = |needle: &Vec<u8>| {
            text.as_bytes()
                .windows(needle.len())
                .any(|it| it.eq_ignore_ascii_case(needle))
        };
        self.forms.iter().any(|(needle, _)| has(needle))
    }

    /// How many bytes at the end could be the start of a secret.
    fn doubtful(&self, bytes: &[u8]) -> usize {
        let run = bytes
            .iter()
            .rev()
            .take(self.longest)
            .take_while(|it| is_in(&self.may_follow, it))
            .count();
        let could_start = |length: &usize| {
            let end = bytes.get(bytes.len() - length..).unwrap_or_default();
            let start = end.get(..TELLING_BYTES).unwrap_or(end);
            end.first().is_some_and(|it| is_in(&self.may_start, it))
                && self
                    .forms
                    .iter()
                    .any(|(needle, _)| needle.len() > *length && needle.starts_with(start))
        };
        (1..=run).rev().find(could_start).unwrap_or(0)
    }
}

/// For one stream, which may be cut anywhere.
#[derive(Default)]
pub struct Scrubber {
    held: Bytes,
}

impl Scrubber {
    /// Returns what can be passed on now.
    pub fn push(&mut self, needles: &Needles, piece: Bytes) -> Bytes {
        let whole = if self.held.is_empty() {
            piece
        } else {
            [&self.held[..], &piece].concat().into()
        };
        let mut cut = whole.len() - needles.doubtful(&whole);
        // One secret may end where another, or a longer form of it, could start.
        let near = cut.saturating_sub(needles.longest);
        let found = needles
            .searcher
            .find_iter(whole.get(near..).unwrap_or_default());
        for range in found.map(|it| near + it.start()..near + it.end()) {
            cut = if range.contains(&cut) {
                range.start
            } else {
                cut
            };
        }
        self.held = Bytes::copy_from_slice(whole.get(cut..).unwrap_or_default());
        needles.scrub(whole.slice(..cut))
    }

    /// Call it only if the stream has ended well.
    pub fn finish(&mut self, needles: &Needles) -> Bytes {
        needles.scrub(std::mem::take(&mut self.held))
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_form_of_a_secret_passes_however_the_stream_is_cut(
            value in "sk-[a-zA-Z0-9/+\"]{12,40}", before in "[a-z -]{0,9}", after in "[a-z -]{0,9}", cuts in prop::collection::vec(1..30usize, 1..9),
        ) {
            let needles = Needles::new([(value.as_str(), "standin0123456789")].into_iter()).unwrap();
            let around = format!("{before}{value}{after}");
            let text = [around.repeat(2), STANDARD_NO_PAD.encode(&around), URL_SAFE_NO_PAD.encode(&around)].join(" ");
            let (mut scrubber, mut rest, mut passed) = (Scrubber::default(), Bytes::from(text.clone()), Vec::new());
            for cut in cuts.iter().cycle().take(text.len()) {
                passed.extend(scrubber.push(&needles, rest.split_to(rest.len().min(*cut))));
            }
            passed.extend(scrubber.finish(&needles));
            prop_assert_eq!(&passed, &needles.scrub(text.clone().into()));
            let passed = String::from_utf8(passed).unwrap();
            prop_assert!(passed.len() == text.len() && passed.starts_with(&(before + "standin0")));
            prop_assert!(forms_of(&value).iter().all(|form| !passed.contains(form)));
        }
    }

    #[test]
    fn a_secret_of_any_length_is_found_at_any_place_in_binary_data() {
        for length in 8..60 {
            let value = String::from_iter("sk-decoy.".chars().cycle().take(length));
            let needles = Needles::new([(value.as_str(), "standin")].into_iter()).unwrap();
            assert_eq!(needles.has_no_room_in(&[0xff; 200]), length >= 16);
            for (form, other) in &needles.forms {
                for (before, after) in (0..length * 2).flat_map(|it| [(it, 0), (it, 9)]) {
                    let among = |it: &[u8]| [&vec![0xff; before], it, &vec![0; after]].concat();
                    assert_eq!(needles.scrub(among(form).into()), among(other));
                }
            }
        }
    }

    #[test]
    fn no_way_of_escaping_punctuation_lets_a_secret_through() {
        let needles = Needles::new([("a/decoy0123456789+b=", "standin")].into_iter()).unwrap();
        for echo in [
            "a%2fdecoy0123456789%2bb%3d",
            "a/decoy0123456789%2Bb%3D",
            r"a/decoy0123456789\u002Bb\u003d",
        ] {
            let wanted = echo.replace("decoy0123456789", "standinstandins");
            assert_eq!(needles.scrub(echo.into()), wanted);
        }
        let hex = "612F6465636F79303132333435363738392B623D";
        assert_eq!(
            needles.scrub(hex.into()),
            "7374616E64696E7374616E64696E7374616E6469"
        );
    }

    #[test]
    fn what_is_held_back_says_nothing_of_a_secret_but_its_start() {
        let needles = Needles::new([("sk-a-decoy-decoy", "standin")].into_iter()).unwrap();
        let passed = |piece: &'static str| Scrubber::default().push(&needles, piece.into());
        assert_eq!(
            (passed("a sk-a-dec"), passed("a sk-a-xyz")),
            ("a ".into(), "a ".into())
        );
        assert_eq!(passed("data: sk-a\n\n"), "data: sk-a\n\n");
    }
}
