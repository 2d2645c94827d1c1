//! What an entry of a proxy's allowlist admits.

use super::config::Config;
use crate::model::Value;
use crate::source::Text;

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    /// A name, with a leading dot for the names below it.
    Domain,
    Glob,
    Regex,
}

/// Adds an entry to the allowlist. Returns how it admits hosts that anyone can name, if it does.
pub fn allow(config: &mut Config<'_>, entry: &Value, syntax: Syntax) -> Option<Text> {
    if !entry.is_known() {
        config.allow_computed(entry);
        return None;
    }
    let written = entry.text.split([' ', '\t']).next().unwrap_or("");
    let plain = match syntax {
        Syntax::Regex => written
            .trim_end_matches('$')
            .trim_end_matches("(:[0-9]+)?")
            .trim_end_matches(":443")
            .replace("\\.", ".")
            .replace("[.]", "."),
        _ => written.to_owned(),
    };
    let tail = plain
        .rsplit(|c: char| !c.is_ascii_alphanumeric() && !"-./:".contains(c))
        .next()
        .unwrap_or("");
    let (head, host) = (
        plain.strip_suffix(tail).unwrap_or(""),
        tail.trim_start_matches('.'),
    );
    let at_label = tail.starts_with('.')
        || [".)?", ".)*", ".)", ".|^)"]
            .iter()
            .any(|end| head.ends_with(end));
    let open = |how: &str| Some(Text::new(format!("`{written}` {how}"), entry.span));
    match syntax {
        _ if matches!(
            written,
            "." | "*" | ".*" | "^.*$" | ".+" | "all" | "0.0.0.0/0"
        ) =>
        {
            return open("matches every host");
        }
        _ if host.contains('.') => config.allow(host, at_label, entry.span),
        _ if at_label && !host.is_empty() && !head.contains('(') => {
            return open("matches a whole top-level domain");
        }
        Syntax::Regex if written.starts_with('^') && written.contains(['/', ':', '$']) => {
            config.loader.gap(
                2,
                entry.span,
                "which hosts this pattern allows was not understood",
            )
        }
        _ => {}
    }
    let is_url = written.contains("://");
    match syntax {
        Syntax::Regex if !written.contains('$') && !is_url => {
            open("is not anchored at its end, so it matches names under any domain")
        }
        Syntax::Regex
            if !at_label && !head.starts_with('^') && !head.contains("(^")
                || head.ends_with(".*") && !tail.starts_with('.') =>
        {
            open("is not anchored at its start, so it matches domains that anyone can register")
        }
        Syntax::Glob if written.ends_with('*') || head == "*" && !at_label => {
            open("matches domains that anyone can register")
        }
        _ => None,
    }
}
