//! The values that limits are written in.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A value that could not be understood, with what to write instead.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ValueError(pub(crate) String);

fn invalid(text: &str, kind: &str, examples: &str) -> ValueError {
    ValueError(format!("{text:?} is not {kind}: write {examples}"))
}

/// A number of bytes, in binary units.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Size {
    Bytes(u64),
    PercentOfRam(u8),
}

impl Size {
    const MAX_BYTES: u64 = 1 << 60;

    pub const fn mebibytes(count: u64) -> Self {
        Self::Bytes(count << 20)
    }

    pub fn bytes(self, ram_bytes: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::PercentOfRam(percent) => (ram_bytes / 100 * u64::from(percent)) >> 20 << 20,
        }
    }
}

impl FromStr for Size {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let size = match text.strip_suffix('%') {
            Some(percent) => (percent.trim().parse().ok())
                .filter(|percent| (1..=100).contains(percent))
                .map(Self::PercentOfRam),
            None => (parse_size::Config::new()
                .with_binary()
                .parse_size(text)
                .ok())
            .filter(|bytes| (1..=Self::MAX_BYTES).contains(bytes))
            .map(Self::Bytes),
        };
        size.ok_or_else(|| invalid(text, "a size", "512k, 256m, 2g, 75% (of RAM) or none"))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::PercentOfRam(percent) => write!(formatter, "{percent}%"),
            Self::Bytes(bytes) => {
                let (shift, unit) = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")]
                    .into_iter()
                    .find(|(shift, _)| bytes != 0 && bytes.trailing_zeros() >= *shift)
                    .unwrap_or((0, "B"));
                write!(formatter, "{}{unit}", bytes >> shift)
            }
        }
    }
}

/// A length of time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Time(pub Duration);

impl FromStr for Time {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        const TEN_YEARS: Duration = Duration::from_secs(10 * 366 * 24 * 3600);
        let duration = match text.parse::<f64>() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            // The parser reads "5M" as five months, which nobody means here.
            Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
        };
        duration
            .filter(|duration| (Duration::from_millis(1)..=TEN_YEARS).contains(duration))
            .map(Self)
            .ok_or_else(|| invalid(text, "a duration", "500ms, 10s, 5m, 2h or none"))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = humantime::format_duration(self.0).to_string();
        formatter.write_str(&text.replace(' ', ""))
    }
}

/// A number of processes and threads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Count(pub u32);

impl FromStr for Count {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        (text.parse().ok())
            .filter(|count| (1..=4_000_000).contains(count))
            .map(Self)
            .ok_or_else(|| invalid(text, "a task count", "1 to 4000000, or none"))
    }
}

impl fmt::Display for Count {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// A share of the processor, where 1 is one whole core.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Cpus(pub f64);

impl FromStr for Cpus {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        (text.parse().ok())
            .filter(|cpus| (0.01..=100_000.0).contains(cpus))
            .map(Self)
            .ok_or_else(|| invalid(text, "a number of CPUs", "0.5, 2 or none (at least 0.01)"))
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// Lets two values of one limit be compared.
pub trait Amount: Copy + fmt::Display {
    fn amount(self, ram_bytes: u64) -> f64;
}

impl Amount for Size {
    fn amount(self, ram_bytes: u64) -> f64 {
        self.bytes(ram_bytes) as f64
    }
}

impl Amount for Time {
    fn amount(self, _: u64) -> f64 {
        self.0.as_secs_f64()
    }
}

impl Amount for Count {
    fn amount(self, _: u64) -> f64 {
        self.0.into()
    }
}

impl Amount for Cpus {
    fn amount(self, _: u64) -> f64 {
        self.0
    }
}

/// A ceiling, or `none`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limit<T>(pub Option<T>);

impl<T: FromStr<Err = ValueError>> FromStr for Limit<T> {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("none") {
            return Ok(Self(None));
        }
        text.parse().map(|value| Self(Some(value)))
    }
}

impl<T: fmt::Display> fmt::Display for Limit<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(value) => value.fmt(formatter),
            None => formatter.write_str("none"),
        }
    }
}

impl<T: fmt::Display> Serialize for Limit<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = self.to_string();
        match text.parse::<u32>() {
            Ok(number) => serializer.serialize_u32(number),
            Err(_) => serializer.serialize_str(&text),
        }
    }
}

impl<'de, T: FromStr<Err = ValueError>> Deserialize<'de> for Limit<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(
            untagged,
            expecting = "a limit is a number, or text such as \"256m\", \"10s\" or \"none\""
        )]
        enum Written {
            Text(String),
            Whole(i64),
            Fraction(f64),
        }
        let text = match Written::deserialize(deserializer)? {
            Written::Text(text) => text,
            Written::Whole(number) => number.to_string(),
            Written::Fraction(number) => number.to_string(),
        };
        text.parse().map_err(de::Error::custom)
    }
}

#[cfg(any(test, feature = "schema"))]
impl<T> schemars::JsonSchema for Limit<T> {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Limit".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "type": ["string", "number"], "exclusiveMinimum": 0 })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn sizes_are_binary_however_the_unit_is_spelt() {
        for text in ["256m", "256M", "256MB", "256MiB", "256 mb", "0.25g"] {
            assert_eq!(text.parse(), Ok(Size::Bytes(268_435_456)), "{text}");
        }
        assert_eq!("75%".parse::<Size>().unwrap().bytes(400 << 20), 300 << 20);
    }

    #[test]
    fn a_bare_duration_is_seconds() {
        for (text, millis) in [
            ("500ms", 500),
            ("10", 10_000),
            ("1.5", 1_500),
            ("1.5s", 1_500),
            ("5m", 300_000),
            ("5M", 300_000),
            ("1m30s", 90_000),
        ] {
            assert_eq!(text.parse(), Ok(Time(Duration::from_millis(millis))));
        }
    }

    #[test]
    fn zero_negative_and_huge_values_are_refused() {
        for text in ["", "0", "-1", "nan", "inf", "1e99", "lots", "1,5g"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
            assert!(text.parse::<Time>().is_err(), "{text}");
            assert!(text.parse::<Count>().is_err(), "{text}");
            assert!(text.parse::<Cpus>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn what_is_shown_reads_back(number in 1u64..1 << 20, shift in 0u32..18) {
            let size = Size::Bytes(number << (2 * shift));
            prop_assert_eq!(size.to_string().parse(), Ok(size));
            let time = Time(Duration::from_millis(number << shift));
            prop_assert_eq!(time.to_string().parse(), Ok(time));
        }
    }
}
