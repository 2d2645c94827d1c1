//! What a service takes from the networks, volumes, secrets and configs at the top of its file.

use crate::source::Span;
use crate::syntax::tree::Node;

/// Where a declared network or volume gets a name that is not prefixed with the project's.
pub fn shared(declaration: Option<&Node>) -> Option<Span> {
    let named = declaration?
        .get("name")
        .filter(|name| name.as_str().is_some_and(|name| !name.contains('$')));
    external(declaration).or(named).map(|node| node.span)
}

pub fn external(declaration: Option<&Node>) -> Option<&Node> {
    let node = declaration?.get("external")?;
    (node.is_true() || node.is_map()).then_some(node)
}

/// The secret or config that a service's item names, in the short or the long form.
pub fn source_name(item: &Node) -> Option<&str> {
    item.get("source").unwrap_or(item).as_str()
}
