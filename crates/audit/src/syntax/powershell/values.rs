//! PowerShell's expressions, each as the inside of a shell's double quotes.

use super::tokens::{self, Token, atoms, variable};

/// The interpreter never knows this variable's value.
pub const NOT_KNOWN: &str = "${RANDOM}";
const OWN_FOLDER: &str = "$(dirname \"$0\")";
/// Members that leave a path or a name as good as unchanged.
const SAME: &str =
    ".path .providerpath .fullname .source .replace .trim .trimend .tostring .tolower";
/// Code inside a string is read again, so its length bounds the cost of nesting.
const LONGEST_INNER: usize = 128;

/// Whether a statement that starts with this token runs a command.
pub fn starts_command(token: &Token<'_>) -> bool {
    token.text == "&" || token.text.starts_with(|c: char| c.is_ascii_alphabetic())
}

/// A command's arguments, without its options.
pub fn operands<'t, 'a>(arguments: &'t [Token<'a>]) -> impl Iterator<Item = &'t [Token<'a>]> {
    let mut is_skipped = false;
    atoms(arguments).filter(move |atom| {
        let option = atom.first().filter(|first| first.text.starts_with('-'));
        let takes_value = option.is_some_and(|name| name.is_any("-ErrorAction -PathType"));
        !std::mem::replace(&mut is_skipped, takes_value) && option.is_none()
    })
}

pub fn expression(tokens: &[Token<'_>]) -> String {
    let tokens = tokens
        .split(|token| token.is("|"))
        .next()
        .unwrap_or_default();
    let start = tokens
        .iter()
        .take_while(|token| token.ends_statement())
        .count();
    let tokens = tokens.get(start..).unwrap_or_default();
    let tokens = tokens
        .split(Token::ends_statement)
        .next()
        .unwrap_or_default();
    match tokens {
        [] => String::new(),
        [name, arguments @ ..] if starts_command(name) => output(name, arguments),
        [format, operator, arguments @ ..]
            if operator.is("-f") && format.text.len() <= LONGEST_INNER =>
        {
            formatted(&word(format.text), arguments)
        }
        _ => {
            // `-replace` mostly turns a path's slashes round, and `??` gives a default.
            let mut sides = tokens.split(|token| token.is_any("-replace ??"));
            let first = match tokens.iter().any(|token| token.is("??")) {
                true => sides.next_back(),
                false => sides.next(),
            };
            let term = |term: &[Token<'_>]| match atoms(term).count() {
                1 => atom(term),
                _ => NOT_KNOWN.to_owned(),
            };
            first
                .unwrap_or_default()
                .split(|token| token.is("+"))
                .map(term)
                .collect()
        }
    }
}

/// Each argument fills one placeholder, so that nested formats cannot multiply the text.
fn formatted(format: &str, arguments: &[Token<'_>]) -> String {
    let mut values: Vec<_> = arguments
        .split(|token| token.is(","))
        .map(|argument| Some(atom(argument)))
        .collect();
    let mut text = String::new();
    for piece in format.split_inclusive('}') {
        let placeholder = piece.rsplit_once('{').and_then(|(before, index)| {
            Some((before, index.strip_suffix('}')?.parse::<usize>().ok()?))
        });
        match placeholder {
            Some((before, index)) => {
                let value = values.get_mut(index).and_then(Option::take);
                text.extend([before, value.as_deref().unwrap_or(NOT_KNOWN)]);
            }
            None => text.push_str(piece),
        }
    }
    text
}

fn output(name: &Token<'_>, arguments: &[Token<'_>]) -> String {
    let has = |option| arguments.iter().any(|token| token.is(option));
    let mut operands = operands(arguments).map(atom);
    let mut first = || operands.next().unwrap_or_default();
    match name.text.to_ascii_lowercase().as_str() {
        "get-location" | "pwd" => "${PWD}".to_owned(),
        "join-path" => operands.collect::<Vec<_>>().join("/"),
        "get-command" => first(),
        "resolve-path" | "convert-path" | "get-item" => format!("$(realpath \"{}\")", first()),
        "split-path" if has("-Leaf") => format!("$(basename \"{}\")", first()),
        "split-path" => format!("$(dirname \"{}\")", first()),
        "git" if has("--show-toplevel") => "$(git rev-parse --show-toplevel)".to_owned(),
        "gh" if has("token") => "$(gh auth token)".to_owned(),
        // A function of the script's that converts a path gives the same folder back.
        other if other.contains("path") && other.contains("to") => first(),
        _ => NOT_KNOWN.to_owned(),
    }
}

/// A run of tokens with no space in it.
pub fn atom(mut tokens: &[Token<'_>]) -> String {
    let mut text = String::new();
    while let Some((token, mut rest)) = tokens.split_first() {
        let call = rest.first().filter(|next| next.is("("));
        let lower = token.text.to_ascii_lowercase();
        match (token.text, call) {
            ("(", _) => text.push_str(&expression(&token.inner)),
            ("$" | "@", Some(_)) => {}
            ("{", _) => text.push_str(NOT_KNOWN),
            (written, _) if written.starts_with('[') && !written.contains("]$") => {
                let arguments = call
                    .into_iter()
                    .flat_map(|call| call.inner.split(|token| token.is(",")));
                let path = arguments.map(expression).collect::<Vec<_>>().join("/");
                return match lower.rsplit(':').next().unwrap_or("") {
                    "getfolderpath" if path.eq_ignore_ascii_case("userprofile") => {
                        "${HOME}".to_owned()
                    }
                    "getfullpath" | "combine" => path,
                    _ => NOT_KNOWN.to_owned(),
                };
            }
            (written, _) if written.starts_with('.') && !text.is_empty() => {
                if !keeps_value(&lower) {
                    return NOT_KNOWN.to_owned();
                }
                rest = rest.get(usize::from(call.is_some())..).unwrap_or_default();
            }
            (written, _) => {
                text.push_str(&word(written));
                rest = rest
                    .get(usize::from(call.is_some() && written.contains('.'))..)
                    .unwrap_or_default();
            }
        }
        tokens = rest;
    }
    text
}

fn keeps_value(members: &str) -> bool {
    let is_same = |member| SAME.split(' ').any(|same| same.get(1..) == Some(member));
    members.split('.').skip(1).all(is_same)
}

fn word(written: &str) -> String {
    let lower = written.to_ascii_lowercase();
    if lower.starts_with("$myinvocation.mycommand") {
        return "$0".to_owned();
    } else if written.starts_with("@\"") || written.starts_with("@'") {
        return NOT_KNOWN.to_owned();
    }
    // Outside a string, a dot after a variable names a member.
    if let Some(dot) = written.find(['.', '['])
        && let Some(name) = written.get(..dot).and_then(variable)
    {
        let members = lower.get(dot..).unwrap_or("");
        return match members.starts_with('.') && keeps_value(members) {
            true => reference(&name),
            false if name == "_args" => "$1".to_owned(),
            false => NOT_KNOWN.to_owned(),
        };
    }
    let (mut text, mut quote, mut rest) = (String::new(), None, written);
    while let Some(first) = rest.chars().next() {
        let mut length = first.len_utf8();
        match first {
            _ if quote == Some(first) => quote = None,
            '"' | '\'' if quote.is_none() => quote = Some(first),
            '$' if quote != Some('\'') => {
                let (used, value) = expansion(rest);
                length = used;
                text.push_str(&value);
            }
            '~' if text.is_empty() => text.push_str("${HOME}"),
            '\\' => text.push('/'),
            '`' | '"' | '$' => {}
            _ => text.push(first),
        }
        rest = rest.get(length..).unwrap_or("");
    }
    text
}

/// The length of the expansion that `text` starts with, and its value.
fn expansion(text: &str) -> (usize, String) {
    if text.starts_with("$(") {
        let mut open = 0_usize;
        let closes = |character: char| {
            open = (open + usize::from(character == '('))
                .saturating_sub(usize::from(character == ')'));
            character == ')' && open == 0
        };
        let end = text.find(closes).unwrap_or(text.len());
        let code = text.get(2..end).filter(|code| code.len() <= LONGEST_INNER);
        let value = code.map(|code| expression(&tokens::read(code)));
        return (end + 1, value.unwrap_or_else(|| NOT_KNOWN.to_owned()));
    }
    let has_scope = |scope: &&str| {
        text.get(..scope.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(scope))
    };
    let start = ["$env:", "$script:", "$global:"]
        .into_iter()
        .find(has_scope)
        .map_or(1, str::len);
    let name = text.get(start..).unwrap_or("");
    let length = match name.starts_with('{') {
        true => name.find('}').map(|end| end + 1),
        false => name.find(|c: char| !c.is_ascii_alphanumeric() && c != '_'),
    };
    let end = start + length.unwrap_or(name.len());
    let name = text.get(..end).and_then(variable);
    (
        end,
        name.map_or_else(|| NOT_KNOWN.to_owned(), |name| reference(&name)),
    )
}

fn reference(name: &str) -> String {
    match name {
        "_true" => "true".to_owned(),
        "_false" | "_null" => String::new(),
        "_psscriptroot" => OWN_FOLDER.to_owned(),
        "_pscommandpath" => "$0".to_owned(),
        "APPDATA" => "${HOME}/AppData/Roaming".to_owned(),
        "LOCALAPPDATA" => "${HOME}/AppData/Local".to_owned(),
        "_lastexitcode" | "_iswindows" | "_islinux" | "_ismacos" => NOT_KNOWN.to_owned(),
        _ => format!("${{{name}}}"),
    }
}

/// A shell command that succeeds when the condition holds.
pub fn condition(tokens: &[Token<'_>]) -> String {
    for (operator, joined) in [("-or", " || "), ("-and", " && ")] {
        if tokens.iter().any(|token| token.is(operator)) {
            let sides: Vec<_> = tokens
                .split(|token| token.is(operator))
                .map(condition)
                .collect();
            return format!("{{ {}; }}", sides.join(joined));
        }
    }
    let negations = tokens
        .iter()
        .take_while(|token| token.is_any("-not !"))
        .count();
    let tokens = tokens.get(negations..).unwrap_or_default();
    let compared = tokens.iter().position(|token| token.is_any("-eq -ne"));
    let test = match (tokens, compared.and_then(|at| tokens.split_at_checked(at))) {
        (_, Some((left, [operator, right @ ..]))) => {
            let operator = if operator.is("-eq") { "=" } else { "!=" };
            format!(
                "[ \"{}\" {operator} \"{}\" ]",
                expression(left),
                expression(right)
            )
        }
        ([only], _) if only.is("(") => condition(&only.inner),
        ([name, call], _)
            if name.is_any("[string]::IsNullOrEmpty [string]::IsNullOrWhiteSpace") =>
        {
            format!("[ -z \"{}\" ]", expression(&call.inner))
        }
        // What the host has installed, or holds, is not known.
        ([name, ..], _) if starts_command(name) => format!("[ -n \"{NOT_KNOWN}\" ]"),
        _ => format!("[ -n \"{}\" ]", expression(tokens)),
    };
    match negations % 2 {
        0 => test,
        _ => format!("{{ ! {test}; }}"),
    }
}
