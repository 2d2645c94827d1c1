//! YAML with anchors, merge keys and Compose's tags.

use std::collections::{HashMap, HashSet};

use granit_parser::{Event, Marker, Parser, ScalarStyle};

use super::code::Code;
use super::error::SyntaxError;
use super::tree::{Kind, Node};
use crate::limits;
use crate::source::{File, Span};

/// Every document in the file.
pub fn parse(file: &File) -> Result<Vec<Node>, SyntaxError> {
    parse_code(&Code::verbatim(&file.text, file.span))
}

/// The same, for text that a script puts together.
pub fn parse_code(code: &Code) -> Result<Vec<Node>, SyntaxError> {
    let offset = |marker: &Marker| marker.byte_offset().unwrap_or(marker.index());
    let mut builder = Builder::default();
    for next in Parser::new_from_str(&code.text) {
        let (event, range) = next.map_err(|error| {
            let at = offset(error.marker());
            SyntaxError::new(
                code.span_of(at..at),
                format!("invalid YAML: {}", error.info()),
            )
        })?;
        builder.accept(
            &event,
            code.span_of(offset(&range.start)..offset(&range.end)),
        )?;
    }
    Ok(builder.documents)
}

/// A node with what it would cost to copy.
#[derive(Clone)]
struct Measured {
    node: Node,
    bytes: usize,
    height: usize,
}

struct Collection {
    measured: Measured,
    children: Vec<Node>,
    anchor: Option<usize>,
}

#[derive(Default)]
struct Builder {
    open: Vec<Collection>,
    anchors: HashMap<usize, Measured>,
    copied: usize,
    documents: Vec<Node>,
}

impl Builder {
    fn accept(&mut self, event: &Event<'_>, span: Span) -> Result<(), SyntaxError> {
        let tag = event.tag().map(|tag| tag.suffix());
        let measure = |kind, bytes: usize| {
            let replaces = matches!(tag, Some("reset" | "override"));
            Measured {
                node: Node {
                    kind,
                    span,
                    replaces,
                },
                bytes: bytes + 16,
                height: 1,
            }
        };
        let mut open = |kind| {
            self.open.push(Collection {
                measured: measure(kind, 0),
                children: Vec::new(),
                anchor: event.anchor_id(),
            });
            if self.open.len() > limits::NESTING {
                Err(SyntaxError::too_deep(span))
            } else {
                Ok(())
            }
        };
        match event {
            Event::SequenceStart { .. } => open(Kind::List(Vec::new())),
            Event::MappingStart { .. } => open(Kind::Map(Vec::new())),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => self.close(),
            Event::Alias { anchor_id, .. } => {
                let target = self.anchors.get(anchor_id).cloned();
                let target =
                    target.ok_or_else(|| SyntaxError::new(span, "an alias refers to itself"))?;
                if self.open.len() + target.height > limits::NESTING {
                    return Err(SyntaxError::too_deep(span));
                }
                self.charge(target.bytes, span)?;
                self.add(target, None)
            }
            _ => {
                let Some((value, style)) = event.scalar() else {
                    return Ok(());
                };
                let quoted = !matches!(style, ScalarStyle::Plain { .. });
                let null = tag == Some("reset") || !quoted && matches!(value, "" | "~" | "null");
                let kind = if null {
                    Kind::Null
                } else {
                    Kind::Scalar {
                        value: value.to_owned(),
                        quoted,
                    }
                };
                self.add(measure(kind, value.len()), event.anchor_id())
            }
        }
    }

    fn charge(&mut self, bytes: usize, span: Span) -> Result<(), SyntaxError> {
        self.copied += bytes;
        if self.copied > limits::ALIAS_BYTES {
            let limit = limits::ALIAS_BYTES >> 20;
            return Err(SyntaxError::new(
                span,
                format!("aliases expand past the limit of {limit} MiB"),
            ));
        }
        Ok(())
    }

    fn close(&mut self) -> Result<(), SyntaxError> {
        let Some(Collection {
            mut measured,
            children,
            anchor,
        }) = self.open.pop()
        else {
            return Ok(());
        };
        let node = &mut measured.node;
        node.span = children
            .last()
            .map_or(node.span, |last| node.span.to(last.span));
        node.kind = if node.is_map() {
            mapping(children)?
        } else {
            Kind::List(children)
        };
        self.add(measured, anchor)
    }

    fn add(&mut self, child: Measured, anchor: Option<usize>) -> Result<(), SyntaxError> {
        if let Some(anchor) = anchor {
            self.charge(child.bytes, child.node.span)?;
            self.anchors.insert(anchor, child.clone());
        }
        match self.open.last_mut() {
            Some(parent) => {
                parent.measured.bytes += child.bytes;
                parent.measured.height = parent.measured.height.max(child.height + 1);
                parent.children.push(child.node);
            }
            None => self.documents.push(child.node),
        }
        Ok(())
    }
}

/// Pairs keys with values. A mapping's own keys beat merged ones, and earlier merges beat later.
fn mapping(children: Vec<Node>) -> Result<Kind, SyntaxError> {
    let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    let mut children = children.into_iter();
    while let (Some(key), Some(value)) = (children.next(), children.next()) {
        let Some(key) = key.text() else { continue };
        if key.value == "<<" {
            merged.push(value);
        } else if seen.insert(key.value.clone()) {
            entries.push((key, value));
        } else {
            return Err(SyntaxError::new(
                key.span,
                "invalid YAML: this key is already defined",
            ));
        }
    }
    let inherited = merged.iter().flat_map(Node::items).flat_map(Node::entries);
    entries.extend(
        inherited
            .filter(|(key, _)| seen.insert(key.value.clone()))
            .cloned(),
    );
    Ok(Kind::Map(entries))
}
