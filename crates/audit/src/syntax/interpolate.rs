//! `$NAME` and `${NAME:-default}`, as Compose and Dockerfiles write them.
//!
//! A variable with no known value stays in the text as `${NAME}`. The auditor's own environment
//! is never consulted.

use crate::limits;

/// Most hosts set this, so its default is only there for those that do not.
pub const SSH_AGENT: &str = "SSH_AUTH_SOCK";

#[derive(Default)]
pub struct Expanded {
    pub value: String,
    /// The variables that had no value here, whether or not a default stood in.
    pub unset: Vec<String>,
}

pub fn is_symbolic(value: &str) -> bool {
    value.contains("${")
}

pub fn expand(text: &str, lookup: &dyn Fn(&str) -> Option<String>) -> Expanded {
    let mut expanded = Expanded::default();
    expand_into(text, lookup, &mut expanded, 0);
    expanded
}

fn expand_into(
    mut text: &str,
    lookup: &dyn Fn(&str) -> Option<String>,
    out: &mut Expanded,
    depth: usize,
) {
    let name_length = |text: &str| {
        text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .unwrap_or(text.len())
    };
    while let Some((before, after)) = text.split_once('$') {
        out.value.push_str(before);
        if depth > limits::NESTING || out.value.len() > limits::VALUE_BYTES {
            return out.value.push_str("${...}");
        }
        let (expression, rest) = match after.strip_prefix('{') {
            Some(inner) => until_closing_brace(inner),
            None => after.split_at(name_length(after)),
        };
        let (name, modifier) = expression.split_at(name_length(expression));
        if name.is_empty() || name.starts_with(|c: char| c.is_ascii_digit()) {
            out.value.push('$');
            out.value.push_str(expression);
            text = rest
                .strip_prefix('$')
                .filter(|_| expression.is_empty())
                .unwrap_or(rest);
            continue;
        }
        text = rest;
        let value = lookup(name);
        if value.is_none() {
            out.unset.push(name.to_owned());
        }
        let strict = modifier.strip_prefix(':');
        let value = value.filter(|value| strict.is_none() || !value.is_empty());
        match (strict.unwrap_or(modifier).split_at_checked(1), value) {
            (Some(("-", _)), None) if name == SSH_AGENT => {
                out.value.push_str(&format!("${{{name}}}"))
            }
            (Some(("-", word)), None) | (Some(("+", word)), Some(_)) => {
                expand_into(word, lookup, out, depth + 1)
            }
            (Some(("+", _)), None) => {}
            (None | Some(("-" | "?", _)), Some(value)) => out.value.push_str(&value),
            _ => out.value.push_str(&format!("${{{name}}}")),
        }
    }
    out.value.push_str(text);
}

fn until_closing_brace(text: &str) -> (&str, &str) {
    let mut depth = 1_usize;
    let closes = |character| {
        depth = depth + usize::from(character == '{') - usize::from(character == '}');
        depth == 0
    };
    text.split_once(closes).unwrap_or((text, ""))
}

#[cfg(test)]
mod tests {
    #[test]
    fn defaults_nest_and_unknown_names_stay_symbolic() {
        let lookup = |name: &str| (name == "A").then(|| "1".to_owned());
        let expanded = super::expand("$A ${B:-${A}x} ${C} $$D ${A:+y}${E:+z} ${F:?no}", &lookup);
        assert_eq!(expanded.value, "1 1x ${C} $D y ${F}");
        assert_eq!(expanded.unset, ["B", "C", "E", "F"]);
    }
}
