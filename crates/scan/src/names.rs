//! Traces an expression of Python or JavaScript to a dotted name, or to the text that it holds.

use std::collections::HashMap;

use tree_sitter::Node;

use crate::paths::{self, Access};
use crate::rule::{Table, is_listed};
use crate::syntax::{Parsed, children};

/// Keeps the cost of a long chain of calls in step with its length.
const MAX_CHAIN: usize = 16;
const MAX_NAME_BYTES: usize = 200;
const MAX_TEXT_BYTES: usize = 1024;
/// Stands for the part of a text that is known only at run time.
const UNKNOWN: &str = "…";

pub trait Dialect {
    const RISKY: Table;
    /// Modules with one use, so that even importing them is worth a look.
    const RISKY_MODULES: Table;
    /// Modules that it is odd to reach by a string, or to take a computed member of.
    const POWERFUL: &str;
    /// Modules that a name stands for even with no import, as in `node -e`.
    const AMBIENT: &str;
    /// Whether calling an importer is the usual way to import.
    const IMPORTS_BY_CALL: bool;
    /// Calls that return their argument, as far as its name goes.
    const WRAPPERS: &str;
    /// Calls that return their arguments as one path.
    const JOINERS: &str;
    /// Calls that read the path that comes first, those that change it, and those that change the second.
    const READERS: &str;
    const WRITERS: &str;
    const COPIERS: &str;
    /// Calls that return the module that their first argument names.
    const IMPORTERS: &str;
    /// Calls whose strings are paths.
    const TAKE_PATHS: &str;
    /// What a name that the file does not bind is a member of.
    const GLOBAL: &str;

    /// Records the names that `node` binds.
    fn bind<'a>(names: &mut Names<'a>, node: Node<'_>);
    /// The modules that `node` imports, if it is a statement that does.
    fn imports(parsed: &Parsed<'_>, node: Node<'_>) -> Vec<String>;
    /// The object and the member's name, if `node` takes a member. A computed one has no name.
    fn member<'a, 't>(parsed: &Parsed<'a>, node: Node<'t>) -> Option<(Node<'t>, Option<&'a str>)>;
    /// What is called, and with which arguments.
    fn call(node: Node<'_>) -> Option<(Node<'_>, Vec<Node<'_>>)>;
    fn module(name: &str) -> String {
        name.into()
    }
    /// One spelling for what has several.
    fn canonical(name: String) -> String;
}

/// The file's names, without regard to scope or order.
pub struct Names<'a> {
    pub parsed: &'a Parsed<'a>,
    /// `None` for something of the file's own.
    meanings: HashMap<&'a str, Option<String>>,
    texts: HashMap<&'a str, String>,
    /// Modules whose every name is imported.
    pub starred: Vec<&'a str>,
}

/// The text of a string that has no substitution in it.
pub fn literal<'a>(parsed: &Parsed<'a>, node: Node<'_>) -> Option<&'a str> {
    let is_plain =
        |part: &Node<'_>| !["interpolation", "template_substitution"].contains(&part.kind());
    (is_string(node) && children(node).iter().all(is_plain)).then(|| unquoted(parsed.text(node)))
}

pub fn is_string(node: Node<'_>) -> bool {
    ["string", "template_string"].contains(&node.kind())
}

pub fn unquoted(string: &str) -> &str {
    let quoted = string.trim_start_matches(char::is_alphabetic);
    quoted
        .chars()
        .next()
        .map_or(quoted, |quote| quoted.trim_matches(quote))
}

impl<'a> Names<'a> {
    pub fn of<D: Dialect>(parsed: &'a Parsed<'a>) -> Self {
        let mut names = Self {
            parsed,
            meanings: HashMap::new(),
            texts: HashMap::new(),
            starred: Vec::new(),
        };
        parsed.walk((), |node, ()| D::bind(&mut names, node));
        names
    }

    /// Of a name's texts, the first that is worth a look stands.
    pub fn set_text<D: Dialect>(&mut self, name: &'a str, value: Node<'_>) {
        let is_notable = |text: &String| paths::rule_for(text, Access::Write).is_some();
        if !self.texts.get(name).is_some_and(is_notable) {
            self.texts.insert(name, self.text::<D>(value));
        }
    }

    /// The path or other text that `node` gives, as far as the file shows.
    pub fn text<D: Dialect>(&self, node: Node<'_>) -> String {
        self.text_within::<D>(node, &mut { 4 * MAX_CHAIN })
    }

    fn text_within<D: Dialect>(&self, node: Node<'_>, steps: &mut usize) -> String {
        let Some(left) = steps.checked_sub(1) else {
            return UNKNOWN.into();
        };
        *steps = left;
        let mut join = |parts: Vec<Node<'_>>, between| {
            let parts = parts.into_iter().take(MAX_CHAIN);
            Vec::from_iter(parts.map(|part| self.text_within::<D>(part, steps))).join(between)
        };
        let cut = |text: &str| {
            let end = text.floor_char_boundary(MAX_TEXT_BYTES);
            text.get(..end).unwrap_or_default().to_owned()
        };
        let text = match (node.kind(), self.parsed.field(node, "operator")) {
            _ if is_string(node) => return cut(unquoted(self.parsed.text(node))),
            ("identifier", _) => self.texts.get(self.parsed.text(node)).cloned(),
            ("keyword_argument", _) => {
                Some(join(Vec::from_iter(node.child_by_field_name("value")), ""))
            }
            ("parenthesized_expression" | "concatenated_string", _) => {
                Some(join(children(node), ""))
            }
            ("binary_operator" | "binary_expression", Some("+" | "%")) => {
                Some(join(children(node), ""))
            }
            ("binary_operator", Some("/")) => Some(join(children(node), "/")),
            _ => D::call(node).and_then(|(callee, arguments)| {
                let method = D::member(self.parsed, callee);
                if let Some((template, Some("format"))) = method {
                    return Some(join(vec![template], ""));
                }
                let name = self
                    .resolve::<D>(callee)
                    .filter(|name| is_listed(D::JOINERS, name))?;
                let object = method
                    .filter(|_| name.contains("()"))
                    .map(|(object, _)| object);
                Some(join(
                    Vec::from_iter(object.into_iter().chain(arguments)),
                    "/",
                ))
            }),
        };
        text.map_or(UNKNOWN.into(), |text| cut(&text))
    }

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
            let member = member?;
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
                _ if is_listed(D::WRAPPERS, &callee) => inner(*arguments.first()?)?,
                _ => callee + "()",
            }
        } else {
            match node.kind() {
                "identifier" | "import" => self.meaning_of::<D>(self.parsed.text(node))?,
                "parenthesized_expression"
                | "sequence_expression"
                | "await"
                | "await_expression" => inner(children(node).pop()?)?,
                // Dividing a path gives a path.
                "binary_operator" if self.parsed.field(node, "operator") == Some("/") => {
                    inner(node.child_by_field_name("left")?).filter(|name| name.ends_with("()"))?
                }
                _ => return None,
            }
        };
        // The global object is a member of itself.
        let name = match name.strip_prefix(D::GLOBAL) {
            Some(".global" | ".globalThis" | ".window" | ".__builtins__") => D::GLOBAL.into(),
            Some(rest) => match rest.strip_prefix('.') {
                Some(module) if is_listed(D::AMBIENT, module) => module.into(),
                _ => name,
            },
            None => name,
        };
        Some(D::canonical(name)).filter(|name| name.len() <= MAX_NAME_BYTES)
    }

    fn meaning_of<D: Dialect>(&self, name: &str) -> Option<String> {
        let mut starred = self
            .starred
            .iter()
            .take(MAX_CHAIN)
            .map(|module| format!("{module}.{name}"));
        // Under a `*` in the table, every name would match.
        let is_named = |full: &String| {
            let lists = D::RISKY.iter().map(|(_, names)| *names);
            (lists.chain([D::JOINERS]).flat_map(str::split_whitespace)).any(|listed| listed == full)
        };
        match self.meanings.get(name) {
            Some(meaning) => meaning.clone(),
            None => starred
                .find(is_named)
                .or_else(|| Some(format!("{}.{name}", D::GLOBAL))),
        }
    }
}
