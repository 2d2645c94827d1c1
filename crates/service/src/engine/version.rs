//! A language's version, as its own program prints it and as Piston's clients ask for it.

use semver::{Version, VersionReq};

/// The first number with a dot in it, or else the first number.
pub fn printed_in(text: &str) -> Option<Version> {
    let numbers = text.split(|it: char| !it.is_ascii_digit() && it != '.');
    let mut numbers = numbers
        .map(|it| it.trim_matches('.'))
        .filter(|it| !it.is_empty());
    let number = numbers
        .clone()
        .find(|it| it.contains('.'))
        .or_else(|| numbers.next())?;
    let mut parts = number
        .split('.')
        .map(|part| part.parse().unwrap_or_default());
    let mut part = || parts.next().unwrap_or_default();
    Some(Version::new(part(), part(), part()))
}

/// `range` is in npm's notation, where a bare version is exact and a space means "and".
pub fn is_in(version: &Version, range: &str) -> bool {
    range.split("||").any(|alternative| {
        let (mut comparators, mut operator) = (Vec::new(), "");
        for word in alternative.split_whitespace() {
            if word.chars().all(|it| "<>=~^".contains(it)) {
                operator = word;
                continue;
            }
            let is_bare = operator.is_empty() && word.starts_with(|it: char| it.is_ascii_digit());
            comparators.push(format!("{}{word}", if is_bare { "=" } else { operator }));
            operator = "";
        }
        VersionReq::parse(&comparators.join(",")).is_ok_and(|wanted| wanted.matches(version))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_found_in_what_compilers_print() {
        for (text, version) in [
            ("cc (Debian 12.2.0-14+deb12u1) 12.2.0", "12.2.0"),
            ("go version go1.22 linux/amd64", "1.22.0"),
            ("x86_64-gcc 9.4.0.", "9.4.0"),
            ("javac 21", "21.0.0"),
        ] {
            assert_eq!(printed_in(text).unwrap().to_string(), version);
        }
    }

    #[test]
    fn ranges_mean_what_they_do_to_npm() {
        let version = Version::new(3, 11, 2);
        for range in [
            "*",
            "x",
            "3",
            "3.x",
            "3.11",
            "3.11.2",
            "^3.10.0",
            ">= 3.9 <4",
            "2 || 3",
        ] {
            assert!(is_in(&version, range), "{range}");
        }
        for range in ["3.10.0", "3.10", "~3.10", "2.x", ">3.9 <3.11", "new"] {
            assert!(!is_in(&version, range), "{range}");
        }
    }
}
