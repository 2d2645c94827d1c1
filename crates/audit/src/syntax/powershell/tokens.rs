//! Splits PowerShell into words and bracketed groups, in one pass.

use crate::limits;

pub struct Token<'a> {
    /// As written. For a group, only its opening bracket.
    pub text: &'a str,
    pub inner: Vec<Token<'a>>,
    /// No space stands before it.
    pub is_glued: bool,
}

impl Token<'_> {
    pub fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    pub fn is_any(&self, words: &str) -> bool {
        words.split(' ').any(|word| self.is(word))
    }

    pub fn ends_statement(&self) -> bool {
        matches!(self.text, "\n" | ";")
    }
}

pub fn read(mut text: &str) -> Vec<Token<'_>> {
    group(&mut text, 0)
}

/// Reading stops at a bracket that is nested past the limit.
fn group<'a>(rest: &mut &'a str, depth: usize) -> Vec<Token<'a>> {
    let (mut tokens, mut is_glued) = (Vec::<Token<'a>>::new(), false);
    while let Some(first) = rest.chars().next() {
        let through = |end: &str| rest.find(end).map_or(rest.len(), |at| at + end.len());
        let continues = || {
            tokens
                .last()
                .is_some_and(|last| last.is_any(", | + = += -and -or"))
        };
        let (length, is_token) = match first {
            '#' => (rest.find('\n').unwrap_or(rest.len()), false),
            '<' if rest.starts_with("<#") => (through("#>"), false),
            '`' if rest.starts_with("`\n") => (2, false),
            '\n' => (1, !continues()),
            _ if first.is_whitespace() => (first.len_utf8(), false),
            '@' if rest.starts_with("@\"\n") => (through("\n\"@"), true),
            '@' if rest.starts_with("@'\n") => (through("\n'@"), true),
            '+' if rest.starts_with("+=") => (2, true),
            '(' | ')' | '{' | '}' | ',' | ';' | '|' | '=' | '!' => (1, true),
            _ => (word_length(rest).max(first.len_utf8()), true),
        };
        let (text, after) = rest.split_at_checked(length).unwrap_or((rest, ""));
        *rest = after;
        let inner = match text {
            ")" | "}" if depth > 0 => break,
            "(" | "{" if depth >= limits::NESTING => {
                *rest = "";
                break;
            }
            "(" | "{" => group(rest, depth + 1),
            _ => Vec::new(),
        };
        if is_token {
            tokens.push(Token {
                text,
                inner,
                is_glued,
            });
        }
        is_glued = is_token;
    }
    tokens
}

fn word_length(text: &str) -> usize {
    let (mut closer, mut open, mut escaped, mut previous) = (None, 0_usize, false, ' ');
    let is_variable = text.starts_with(['$', '[']);
    for (at, character) in text.char_indices() {
        let next = text.get(at + character.len_utf8()..).unwrap_or("");
        match character {
            _ if std::mem::take(&mut escaped) => {}
            '`' if closer.is_none() && next.starts_with('\n') => return at,
            '`' if closer != Some('\'') => escaped = true,
            // Code inside a string may have quotes of its own.
            '(' if closer == Some('"') && (previous == '$' || open > 0) => open += 1,
            ')' if open > 0 => open -= 1,
            _ if open > 0 => {}
            _ if closer == Some(character) => closer = None,
            _ if closer.is_some() => {}
            '"' | '\'' => closer = Some(character),
            '{' if previous == '$' => closer = Some('}'),
            '=' if is_variable => return at,
            '+' if is_variable && next.starts_with('=') => return at,
            _ if character.is_whitespace() || "(){},;|".contains(character) => return at,
            _ => {}
        }
        previous = character;
    }
    text.len()
}

/// The tokens in runs that have no space in them.
pub fn atoms<'t, 'a>(tokens: &'t [Token<'a>]) -> impl Iterator<Item = &'t [Token<'a>]> {
    tokens.chunk_by(|_, next| next.is_glued)
}

/// The name that `$name`, `@name`, `${name}` or `[type]$script:name` has in bash.
pub fn variable(written: &str) -> Option<String> {
    let written = match written.starts_with('[') {
        true => written.rsplit(']').next()?,
        false => written,
    };
    let name = written.strip_prefix(['$', '@'])?.trim_matches(['{', '}']);
    let (scope, name) = name.split_once(':').unwrap_or(("", name));
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return None;
    }
    // PowerShell ignores the case of names.
    let upper = name.to_ascii_uppercase();
    Some(match upper.as_str() {
        "HOME" | "USERPROFILE" => "HOME".to_owned(),
        _ if upper == "PWD" || scope.eq_ignore_ascii_case("env") => upper,
        _ => format!("_{}", name.to_ascii_lowercase()),
    })
}
