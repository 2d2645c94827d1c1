//! What Python and JavaScript have in common: each call is traced to a dotted name, and looked up.

use std::collections::HashMap;

use tree_sitter::Node;

use crate::rule::{self, Hit, Table, is_listed};
use crate::shell;
use crate::syntax::{Parsed, children};

/// Keeps the cost of a long chain of calls in step with its length.
const MAX_CHAIN: usize = 16;
const MAX_NAME_BYTES: usize = 200;

pub trait Dialect {
    const RISKY: Table;
    /// Calls that return the module that their first argument names.
    const IMPORTERS: &str;
    /// Calls whose strings are paths.
    const TAKE_PATHS: &str;
    /// What a name that the file does not bind is a member of.
    const GLOBAL: &str;

    /// Records the names that `node` binds.
    fn bind<'a>(names: &mut Names<'a>, node: Node<'_>);
    /// The object and the member's name, if `node` takes a member.
    fn member<'a, 't>(parsed: &Parsed<'a>, node: Node<'t>) -> Option<(Node<'t>, &'a str)>;
    /// What is called, and with which arguments.
    fn call(node: Node<'_>) -> Option<(Node<'_>, Vec<Node<'_>>)>;
    fn module(name: &str) -> String {
        name.into()
    }
}

/// The file's names, without regard to scope or order.
pub struct Names<'a> {
    pub parsed: &'a Parsed<'a>,
    /// `None` for something of the file's own.
    meanings: HashMap<&'a str, Option<String>>,
    /// Modules whose every name is imported.
    pub starred: Vec<&'a str>,
}

/// The text of a string that has no substitution in it.
pub fn literal<'a>(parsed: &Parsed<'a>, node: Node<'_>) -> Option<&'a str> {
    let is_plain =
        |part: &Node<'_>| !["interpolation", "template_substitution"].contains(&part.kind());
    (is_string(node) && children(node).iter().all(is_plain)).then(|| unquoted(parsed.text(node)))
}

fn is_string(node: Node<'_>) -> bool {
    ["string", "template_string"].contains(&node.kind())
}

fn unquoted(string: &str) -> &str {
    let quoted = string.trim_start_matches(char::is_alphabetic);
    quoted
        .chars()
        .next()
        .map_or(quoted, |quote| quoted.trim_matches(quote))
}

impl<'a> Names<'a> {
    /// The first meaning that is known stands.
    pub fn set(&mut self, name: &'a str, meaning: Option<String>) {
        let known = self.meanings.entry(name).or_default();
        *known = known.take().or(meaning);
    }

    pub fn resolve<D: Dialect>(&self, node: Node<'_>) -> Option<String> {
        self.resolve_within::<D>(node, MAX_CHAIN)
    }

    fn resolve_within<D: Dialect>(&self, node: Node<'_>, steps: usize) -> Option<String> {
        let steps = steps.checked_sub(1)?;
        let inner = |node| self.resolve_within::<D>(node, steps);
        let name = if let Some((object, member)) = D::member(self.parsed, node) {
            format!(
                "{}.{}",
                inner(object)?,
                member.get(..member.len().min(MAX_NAME_BYTES))?
            )
        } else if let Some((callee, arguments)) = D::call(node) {
            let callee = inner(callee)?;
            match arguments
                .first()
                .and_then(|first| literal(self.parsed, *first))
            {
                Some(module) if is_listed(D::IMPORTERS, &callee) => D::module(module),
                _ => callee + "()",
            }
        } else {
            match node.kind() {
                "identifier" | "import" => self.meaning_of::<D>(self.parsed.text(node))?,
                "parenthesized_expression"
                | "sequence_expression"
                | "await"
                | "await_expression" => inner(children(node).pop()?)?,
                _ => return None,
            }
        };
        // The global object is a member of itself.
        let name = match name.strip_prefix(D::GLOBAL) {
            Some(".global" | ".globalThis" | ".window" | ".__builtins__") => D::GLOBAL.into(),
            _ => name,
        };
        Some(name).filter(|name| name.len() <= MAX_NAME_BYTES)
    }

    fn meaning_of<D: Dialect>(&self, name: &str) -> Option<String> {
        let mut starred = self
            .starred
            .iter()
            .take(MAX_CHAIN)
            .map(|module| format!("{module}.{name}"));
        // Under a `*` in the table, every name would match.
        let is_named = |full: &String| {
            D::RISKY
                .iter()
                .any(|(_, names)| names.split_whitespace().any(|listed| listed == full))
        };
        match self.meanings.get(name) {
            Some(meaning) => meaning.clone(),
            None => starred
                .find(is_named)
                .or_else(|| Some(format!("{}.{name}", D::GLOBAL))),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Strings {
    Text,
    Paths,
    Commands,
}

pub fn search<D: Dialect>(parsed: &Parsed<'_>) -> Vec<Hit> {
    let mut names = Names {
        parsed,
        meanings: HashMap::new(),
        starred: Vec::new(),
    };
    parsed.walk((), |node, ()| D::bind(&mut names, node));
    let mut hits = Vec::new();
    parsed.walk(Strings::Text, |node, strings| {
        if is_string(node) && strings != Strings::Text {
            let text = unquoted(parsed.text(node));
            if strings == Strings::Commands {
                hits.extend(shell::search_within(node, text, 0));
            }
            hits.extend(rule::names_credential(text).then(|| rule::CREDENTIAL_PATH.at(node, text)));
            return Strings::Text;
        }
        let Some((callee, arguments)) = D::call(node) else {
            return match node.kind() {
                "binary_operator" if parsed.field(node, "operator") == Some("/") => Strings::Paths,
                // A callback's strings are not its caller's.
                "statement_block" => Strings::Text,
                _ => strings,
            };
        };
        let Some(name) = names.resolve::<D>(callee) else {
            return Strings::Text;
        };
        let rule = if is_listed(D::IMPORTERS, &name) {
            let module = arguments.first().and_then(|first| literal(parsed, *first));
            module.map_or(Some(rule::DYNAMIC_IMPORT), |module| {
                module.ends_with(".node").then_some(rule::NATIVE_CODE)
            })
        } else {
            rule::look_up(D::RISKY, &name)
        };
        let shown = name
            .strip_prefix(D::GLOBAL)
            .map_or(name.as_str(), |rest| rest.trim_start_matches('.'));
        hits.extend(rule.map(|rule| rule.at(node, shown)));
        match rule {
            Some(rule) if rule.name == rule::PROCESS.name => Strings::Commands,
            _ if is_listed(D::TAKE_PATHS, &name) => Strings::Paths,
            _ => Strings::Text,
        }
    });
    hits
}
