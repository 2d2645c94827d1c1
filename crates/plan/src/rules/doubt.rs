//! Whether some text could be a credential. It errs towards yes, and only ever narrows a list of what
//! is allowed.

const WORDS: &[&str] = &[
    "token",
    "secret",
    "passw",
    "passphrase",
    "credential",
    "bearer",
    "authorization",
    "apikey",
    "api_key",
    "api-key",
    "access_key",
    "private key",
    "cookie",
];
/// These count only as whole words.
const SHORT_WORDS: &[&str] = &["auth", "key", "login", "pass", "pw", "pwd"];
/// No word or version has as many letters and digits in a row.
const LONG_RUN: usize = 16;

pub fn looks_like_a_key(contents: &[u8]) -> bool {
    String::from_utf8_lossy(contents).contains("PRIVATE KEY-----")
}

pub fn may_hold_a_credential(text: &str) -> bool {
    let lower = text.to_lowercase();
    let is_random = |run: &str| {
        let changes_case = |pair: &[u8]| matches!(pair, [b'a'..=b'z', b'A'..=b'Z']);
        let humps = run
            .as_bytes()
            .windows(2)
            .filter(|pair| changes_case(pair))
            .count();
        run.len() >= LONG_RUN
            && (run.contains(|it: char| it.is_ascii_digit())
                || humps > 3
                || run.len() > 2 * LONG_RUN)
    };
    let is_login = |pair: &[&str]| matches!(pair, ["-u" | "--user", it] if it.contains(':'));
    let is_hex =
        |run: &str| run.len() > 2 * LONG_RUN && run.contains(|it: char| it.is_ascii_digit());
    let is_attached_password = |word: &str| word.starts_with("-p") && word.len() > 5;
    WORDS.iter().any(|word| lower.contains(word))
        || lower
            .split(|it: char| !it.is_ascii_alphanumeric())
            .any(|word| SHORT_WORDS.contains(&word))
        || text
            .split(|it: char| !it.is_ascii_hexdigit() && it != '-')
            .any(is_hex)
        || text.split_whitespace().any(is_attached_password)
        || text
            .split(|it: char| !it.is_ascii_alphanumeric())
            .any(is_random)
        || lower.split("://").skip(1).any(has_a_login_or_query)
        || Vec::from_iter(text.split_whitespace())
            .windows(2)
            .any(is_login)
}

/// Of what follows `://`. ssh's `git@` is nobody's own.
fn has_a_login_or_query(rest: &str) -> bool {
    let address = rest.split_whitespace().next().unwrap_or_default();
    let login = address
        .split('/')
        .next()
        .and_then(|host| host.rsplit_once('@'));
    login.is_some_and(|(login, _)| login != "git") || address.contains('?')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logins_and_random_text_are_doubted_and_ordinary_settings_are_not() {
        for text in [
            "https://me:decoy@a.example/",
            "https://decoy@a.example/",
            "https://a.example/?k=decoy",
            "!curl -u me:decoy a.example",
            "run --Token x",
            "openssl enc -pass pass:decoy",
            "!mysql -uroot -pdecoy",
            "https://a.example/00000000-aaaa-bbbb-cccc-000000000000/npm/",
            "ghp_0decoy0decoy0decoy0",
        ] {
            assert!(may_hold_a_credential(text), "{text}");
        }
        for text in [
            "ssh://git@a.example/",
            "git@a.example:",
            "log --graph --pretty=format:'%h %an <%ae>'",
            "push -u origin HEAD",
            "log -p --author=me",
            "https://a.example/@scope/",
        ] {
            assert!(!may_hold_a_credential(text), "{text}");
        }
    }
}
