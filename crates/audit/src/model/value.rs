//! A shell value, as far as it can be known without running anything.

use std::rc::Rc;

use crate::source::{Span, Text, UNKNOWN, range_in};
use crate::{limits, paths};

const MOST_ORIGINS: usize = 1024;
/// A string's bytes times its origins, past which each of its words keeps all of them.
const LONGEST_SORTED: usize = 1 << 15;

/// Where the unknown stretches of a value come from.
#[derive(Debug)]
pub enum Origin {
    /// These names, or their addresses.
    Hosts(Vec<Text>),
    /// The reply from this URL.
    Fetched(Text),
    /// The container's own address, route or gateway.
    LocalNetwork,
    /// The name servers in `/etc/resolv.conf`.
    Resolver,
    /// A file that the project does not hold.
    Unreadable(String),
    /// A variable in the environment of whoever runs a launcher.
    HostVariable(String),
    /// A line of a launcher's settings, which its user may have written.
    Setting,
    /// What a container prints.
    Container,
    /// An argument that a launcher's user gives, which is not an option.
    Operand,
}

#[derive(Clone, Debug, Default)]
pub struct Value {
    pub text: String,
    pub span: Span,
    pub origins: Vec<Rc<Origin>>,
    /// Set while the value is exactly what was downloaded from this URL.
    pub download: Option<Rc<Text>>,
    /// Where the text from each offset on was written. Only launchers keep this, because they
    /// collect options in strings.
    pub places: Vec<(usize, Span)>,
}

impl Value {
    pub fn known(text: impl Into<String>, span: Span) -> Self {
        Self {
            text: text.into(),
            span,
            ..Self::default()
        }
    }

    pub fn unknown(span: Span) -> Self {
        Self::known(UNKNOWN, span)
    }

    pub fn from(origin: Origin, span: Span) -> Self {
        Self {
            origins: vec![Rc::new(origin)],
            ..Self::unknown(span)
        }
    }

    /// Something computed from `inputs`. Host names in them are remembered, so an allowlist
    /// survives whatever `sed`, `jq` or `dig` does to it.
    pub fn derived<'a>(inputs: impl IntoIterator<Item = &'a Self>, span: Span) -> Self {
        let mut derived = Self::unknown(span);
        for input in inputs {
            derived.inherit(input);
            let names = input.host_names();
            if !names.is_empty() && derived.origins.len() < MOST_ORIGINS {
                derived.origins.push(Rc::new(Origin::Hosts(names)));
            }
        }
        derived
    }

    pub fn joined<'a>(
        values: impl IntoIterator<Item = &'a Self>,
        separator: &str,
        span: Span,
    ) -> Self {
        let mut joined = Self::known("", span);
        for (index, value) in values.into_iter().enumerate() {
            if index == 0 {
                joined.span = value.span;
            } else {
                joined.text.push_str(separator);
                joined.span = joined.span.to(value.span);
            }
            joined.push(value);
        }
        joined
    }

    pub fn push(&mut self, more: &Self) {
        if self.text.trim_start().is_empty() {
            self.download.clone_from(&more.download);
        } else if !more.text.trim().is_empty() {
            self.download = None;
        }
        if self.text.len() + more.text.len() > limits::VALUE_BYTES {
            self.text = UNKNOWN.into();
            self.places.clear();
        } else {
            let room = MOST_ORIGINS.saturating_sub(self.places.len());
            let places = more.places.iter().take(room);
            self.places
                .extend(places.map(|(at, span)| (at + self.text.len(), *span)));
            self.text.push_str(&more.text);
        }
        self.inherit(more);
    }

    fn inherit(&mut self, other: &Self) {
        let own = self.origins.len();
        for origin in other.origins.iter().take(MOST_ORIGINS.saturating_sub(own)) {
            if !self
                .origins
                .iter()
                .take(own)
                .any(|known| Rc::ptr_eq(known, origin))
            {
                self.origins.push(origin.clone());
            }
        }
    }

    pub fn unread_files(&self) -> impl Iterator<Item = &str> {
        self.origins.iter().filter_map(|origin| match &**origin {
            Origin::Unreadable(path) => Some(path.as_str()),
            _ => None,
        })
    }

    pub fn is_from_unread_file(&self) -> bool {
        self.unread_files().next().is_some()
    }

    pub fn is_setting(&self) -> bool {
        self.text.chars().eq([UNKNOWN])
            && self
                .origins
                .iter()
                .any(|origin| matches!(**origin, Origin::Setting))
    }

    pub fn is_from_container(&self) -> bool {
        self.origins
            .iter()
            .any(|origin| matches!(**origin, Origin::Container))
    }

    pub fn with_text(&self, text: &str) -> Self {
        Self {
            text: text.to_owned(),
            span: self.span,
            origins: self.origins.clone(),
            download: self.download.clone(),
            places: Vec::new(),
        }
    }

    /// `part`, a slice of the text, at the place where it was written.
    pub fn slice(&self, part: &str) -> Self {
        let range = range_in(&self.text, part);
        let first = self.places.partition_point(|(at, _)| *at <= range.start);
        let places = self.places.iter().skip(first.saturating_sub(1));
        let places: Vec<_> = places
            .take_while(|(at, _)| *at < range.end)
            .map(|(at, span)| (at.saturating_sub(range.start), *span))
            .collect();
        Self {
            span: places.first().map_or(self.span, |(_, span)| *span),
            places,
            ..self.with_text(part)
        }
    }

    /// One word of a string of options, without the host's variables that are in its other words.
    pub fn word(&self, part: &str) -> Self {
        let mut word = self.slice(part);
        if self.origins.is_empty() || self.text.len() * self.origins.len() > LONGEST_SORTED {
            return word;
        }
        // A variable with a default may be in a word that is known.
        let has_defaults = self.text.matches(UNKNOWN).count() < self.host_variables().count();
        let may_hold = |name: &str| {
            let is_elsewhere = self.text.contains(&format!(" {name}="));
            match part.contains(UNKNOWN) {
                true => !is_elsewhere || !part.contains('='),
                false => !is_elsewhere && has_defaults,
            }
        };
        word.origins.retain(|origin| match &**origin {
            Origin::HostVariable(name) => part.contains(name) || may_hold(name),
            _ => true,
        });
        word
    }

    /// Whether this starts with an operand of a launcher.
    pub fn is_operand(&self) -> bool {
        self.text.starts_with(UNKNOWN)
            && self
                .origins
                .iter()
                .any(|origin| matches!(**origin, Origin::Operand))
    }

    pub fn host_variables(&self) -> impl Iterator<Item = &str> {
        self.origins.iter().filter_map(|origin| match &**origin {
            Origin::HostVariable(name) => Some(name.as_str()),
            _ => None,
        })
    }

    pub fn is_known(&self) -> bool {
        !self.text.contains(UNKNOWN)
    }

    /// The text for a message, with `...` for what is unknown.
    pub fn shown(&self) -> String {
        self.text.replace(UNKNOWN, "...")
    }

    /// What handling this value costs, in interpreter steps.
    pub fn weight(&self) -> usize {
        self.text.len() / 64 + (self.origins.len() + self.places.len()) / 4
    }

    /// The host names and address ranges written in the value, outside comments.
    pub fn host_names(&self) -> Vec<Text> {
        if !self.text.contains('.') {
            return Vec::new();
        }
        // A whole file's text lines up with its span, but for line breaks at its end.
        let is_verbatim = self.span.start == 0 && self.span.end >= self.text.len();
        let lines = self
            .text
            .lines()
            .map(|line| line.split('#').next().unwrap_or(line));
        let words = lines
            .flat_map(|line| line.split(|c: char| c.is_whitespace() || "\"',;|=:()[]".contains(c)));
        let names = words.map(|word| {
            word.strip_prefix("//")
                .map_or(word, |url| url.split('/').next().unwrap_or(url))
        });
        let is_address = |word: &str| {
            word.split('/')
                .next()
                .is_some_and(|address| address.parse::<std::net::Ipv4Addr>().is_ok())
        };
        names
            .filter(|name| is_host_name(name) || is_address(name))
            .map(|name| {
                Text::new(
                    name,
                    if is_verbatim {
                        self.span.part(range_in(&self.text, name))
                    } else {
                        self.span
                    },
                )
            })
            .collect()
    }
}

/// A dotted name, perhaps with a leading wildcard, that does not look like a file's.
pub fn is_host_name(word: &str) -> bool {
    const FILE_ENDINGS: &[&str] = &[
        "txt", "json", "conf", "list", "log", "yml", "yaml", "toml", "lock", "tmp", "cfg", "env",
    ];
    let name = word.strip_prefix("*.").unwrap_or(word);
    let is_label = |label: &str| {
        !label.is_empty()
            && !label.starts_with('-')
            && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    name.rsplit_once('.').is_some_and(|(_, last)| {
        last.len() > 1
            && last.chars().all(|c| c.is_ascii_alphabetic())
            && !FILE_ENDINGS.contains(&last)
    }) && name.split('.').all(is_label)
}

/// `None` if that is only known at run time.
pub fn fits_pattern(subject: &Value, pattern: &Value) -> Option<bool> {
    if pattern.text == "*" {
        return Some(true);
    }
    if subject.is_operand() && pattern.text.starts_with('-') {
        return Some(false);
    }
    let decidable = subject.is_known()
        && pattern.is_known()
        && !pattern.text.contains(['[', '('])
        && pattern.text.len() < 256;
    decidable.then(|| paths::glob_matches(&pattern.text, &subject.text))
}
