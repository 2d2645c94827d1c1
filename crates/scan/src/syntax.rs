//! Parsing, and walking a tree of any depth.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

use crate::Language;

const MAX_PARSE_TIME: Duration = Duration::from_secs(10);

pub struct Parsed<'a> {
    source: &'a str,
    tree: Tree,
}

pub fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk())
        .filter(|child| child.kind() != "comment")
        .collect()
}

impl<'a> Parsed<'a> {
    pub fn new(source: &'a str, language: Language) -> Option<Self> {
        let grammar = match language {
            Language::Python => tree_sitter_python::LANGUAGE,
            Language::JavaScript => tree_sitter_javascript::LANGUAGE,
            Language::Shell => tree_sitter_bash::LANGUAGE,
        };
        let mut parser = Parser::new();
        parser.set_language(&grammar.into()).ok()?;
        let started = Instant::now();
        let mut watch = |_: &ParseState| {
            if started.elapsed() < MAX_PARSE_TIME {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        };
        let mut read = |start: usize, _| source.as_bytes().get(start..).unwrap_or_default();
        let options = ParseOptions::new().progress_callback(&mut watch);
        Some(Self {
            source,
            tree: parser.parse_with_options(&mut read, None, Some(options))?,
        })
    }

    pub fn text(&self, node: Node<'_>) -> &'a str {
        self.source.get(node.byte_range()).unwrap_or_default()
    }

    pub fn field(&self, node: Node<'_>, name: &str) -> Option<&'a str> {
        node.child_by_field_name(name).map(|child| self.text(child))
    }

    /// Visits each node in the order of the text. What `visit` returns is given to the node's children.
    pub fn walk<'t, C: Copy>(&'t self, outermost: C, mut visit: impl FnMut(Node<'t>, C) -> C) {
        let mut pending = vec![(self.tree.root_node(), outermost)];
        while let Some((node, context)) = pending.pop() {
            let inner = visit(node, context);
            pending.extend(children(node).into_iter().rev().map(|child| (child, inner)));
        }
    }

    pub fn first_faulty_line(&self) -> Option<usize> {
        let mut node = Some(self.tree.root_node()).filter(Node::has_error)?;
        while let Some(child) = node.children(&mut node.walk()).find(Node::has_error) {
            node = child;
        }
        Some(node.start_position().row + 1)
    }
}
