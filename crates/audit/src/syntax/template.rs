//! A file with Go, Jinja or Handlebars placeholders, as the nearest plain text.

use super::code::Code;
use crate::source::{File, range_in};
use crate::syntax::words::is_listed;

const DIRECTIVES: &str = "if else end range with define block template include";

/// Every branch is kept, each loop runs once, and each value becomes a variable that nothing sets.
/// `None` if the file has no placeholder.
pub fn fill(file: &File) -> Option<Code> {
    if !file.text.contains("{{") && !file.text.contains("{%") {
        return None;
    }
    let mut code = Code::verbatim("", file.span);
    for (line, span) in file.lines() {
        let place = |part: &str| span.part(range_in(line, part));
        let mut rest = line;
        // A tag alone on its line stands for whole lines, which are not known.
        if next_tag(line.trim())
            .is_some_and(|(before, _, after)| before.is_empty() && after.is_empty())
        {
            continue;
        }
        while let Some((before, tag, after)) = next_tag(rest) {
            code.push(before, place(before));
            if let Some(name) = variable(tag) {
                code.push_at(&format!("${{_{name}}}"), place(tag));
            }
            rest = after;
        }
        code.push(rest, place(rest));
        code.push("\n", span.part(line.len()..line.len()));
    }
    Some(code)
}

fn next_tag(text: &str) -> Option<(&str, &str, &str)> {
    let start = text
        .as_bytes()
        .windows(2)
        .position(|pair| matches!(pair, b"{{" | b"{%"))?;
    let (before, rest) = text.split_at_checked(start)?;
    let closer = if rest.starts_with("{{") { "}}" } else { "%}" };
    let (tag, after) = rest.split_at_checked(rest.find(closer)? + closer.len())?;
    Some((before, tag, after))
}

/// The name of the value that a tag prints. `None` if it only steers the template.
fn variable(tag: &str) -> Option<&str> {
    let inside = tag.strip_prefix("{{")?.trim_start_matches(['-', '~', ' ']);
    let mut words = inside.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let first = words.next().unwrap_or("");
    if inside.starts_with(['#', '/', '!']) || inside.contains(":=") || is_listed(first, DIRECTIVES)
    {
        return None;
    }
    let value = inside.split('|').next().unwrap_or(inside);
    let mut names = value.rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    Some(names.find(|name| !name.is_empty()).unwrap_or("item"))
}

pub fn is_template(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, ending)| {
        [
            "j2", "jinja", "jinja2", "hbs", "tmpl", "tpl", "template", "in",
        ]
        .contains(&ending)
    })
}
