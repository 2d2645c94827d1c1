//! The tree that JSON and YAML are both read into.

use crate::source::{Span, Text};

#[derive(Clone, Debug)]
pub struct Node {
    pub kind: Kind,
    pub span: Span,
    /// Tagged `!reset` or `!override`: earlier Compose files' values for this key are dropped.
    pub replaces: bool,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Null,
    Scalar { value: String, quoted: bool },
    List(Vec<Node>),
    Map(Vec<(Text, Node)>),
}

impl Node {
    pub fn new(kind: Kind, span: Span) -> Self {
        Self {
            kind,
            span,
            replaces: false,
        }
    }

    pub fn entries(&self) -> &[(Text, Self)] {
        match &self.kind {
            Kind::Map(entries) => entries,
            _ => &[],
        }
    }

    /// The last of several equal keys wins, as in JavaScript.
    pub fn entry(&self, key: &str) -> Option<&(Text, Self)> {
        self.entries().iter().rfind(|(name, _)| name.value == key)
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entry(key)
            .map(|(_, node)| node)
            .filter(|node| !matches!(node.kind, Kind::Null))
    }

    pub fn at(&self, keys: &[&str]) -> Option<&Self> {
        keys.iter().try_fold(self, |node, key| node.get(key))
    }

    /// A list's items. Anything else stands for a list of itself.
    pub fn items(&self) -> &[Self] {
        match &self.kind {
            Kind::List(items) => items,
            Kind::Null => &[],
            _ => std::slice::from_ref(self),
        }
    }

    pub fn items_of(&self, key: &str) -> &[Self] {
        self.get(key).map_or(&[], Self::items)
    }

    pub fn entries_of(&self, key: &str) -> &[(Text, Self)] {
        self.get(key).map_or(&[], Self::entries)
    }

    pub fn as_str(&self) -> Option<&str> {
        match &self.kind {
            Kind::Scalar { value, .. } => Some(value),
            _ => None,
        }
    }

    pub fn text(&self) -> Option<Text> {
        self.as_str().map(|value| Text::new(value, self.span))
    }

    /// Roughly what it costs to copy the tree, in nodes.
    pub fn size(&self) -> usize {
        1 + match &self.kind {
            Kind::Null => 0,
            Kind::Scalar { value, .. } => value.len() / 64,
            Kind::List(items) => items.iter().map(Self::size).sum(),
            Kind::Map(entries) => entries.iter().map(|(_, node)| node.size()).sum(),
        }
    }

    pub fn is_map(&self) -> bool {
        matches!(self.kind, Kind::Map(_))
    }

    pub fn is_list(&self) -> bool {
        matches!(self.kind, Kind::List(_))
    }

    pub fn is_true(&self) -> bool {
        self.as_str().is_some_and(is_true)
    }
}

/// Compose also takes YAML 1.1's spellings.
pub fn is_true(value: &str) -> bool {
    ["true", "yes", "on", "y", "1"]
        .iter()
        .any(|word| value.eq_ignore_ascii_case(word))
}
