//! Telling secrets from settings, placeholders and defaults.

use std::ops::Range;

use crate::model::{Credential, Secrecy};
use crate::source::{UNKNOWN, range_in};
use crate::syntax::words::{contains_any, is_listed};

/// A provider's prefix, the least length of a whole token, and what it is.
const TOKENS: &[(&str, usize, &str)] = &[
    ("sk-ant-", 30, "an Anthropic key"),
    ("sk-", 35, "an API key"),
    ("sk_live_", 24, "a Stripe key"),
    ("rk_live_", 24, "a Stripe key"),
    ("ghp_", 30, "a GitHub token"),
    ("gho_", 30, "a GitHub token"),
    ("ghs_", 30, "a GitHub token"),
    ("ghu_", 30, "a GitHub token"),
    ("github_pat_", 40, "a GitHub token"),
    ("glpat-", 24, "a GitLab token"),
    ("AKIA", 20, "an AWS access key"),
    ("ASIA", 20, "an AWS access key"),
    ("AIza", 39, "a Google API key"),
    ("xoxb-", 24, "a Slack token"),
    ("xoxp-", 24, "a Slack token"),
    ("npm_", 40, "an npm token"),
    ("pypi-", 50, "a PyPI token"),
    ("hf_", 34, "a Hugging Face token"),
    ("dckr_pat_", 30, "a Docker token"),
    ("tskey-", 30, "a Tailscale key"),
];

const DEFAULTS: &str = "postgres postgresql mysql mariadb mongo mongodb redis root admin guest \
    user test testing dev development local example demo default docker vscode node minio \
    minioadmin rabbitmq wordpress grafana elastic neo4j qwerty letmein welcome app toor";

fn has_any(text: &str, parts: &[&str]) -> bool {
    let text = text.to_ascii_lowercase();
    parts.iter().any(|part| text.contains(part))
}

/// The words of `DB_PASSWORD`, `db-password` or `dbPassword`, in upper case.
fn words(name: &str) -> Vec<String> {
    let (mut spaced, mut previous) = (String::new(), ' ');
    for character in name.chars() {
        if character.is_ascii_uppercase() && previous.is_ascii_lowercase() {
            spaced.push(' ');
        }
        spaced.push(character.to_ascii_uppercase());
        previous = character;
    }
    spaced
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_owned)
        .collect()
}

pub fn names_password(name: &str) -> bool {
    let words = words(name);
    let is_password = |word: &String| {
        word.ends_with("PASSWORD")
            || matches!(
                word.as_str(),
                "PASS" | "PASSWD" | "PASSPHRASE" | "PW" | "REQUIREPASS"
            )
            || word == "PWD" && words.len() > 1
    };
    words.iter().any(is_password) && !names_setting(&words)
}

pub fn names_secret(name: &str) -> bool {
    const PUBLIC_KEYS: &[&str] = &[
        "PUBLIC",
        "PUB",
        "PUBLISHABLE",
        "GPG",
        "PGP",
        "ANON",
        "CACHE",
        "PARTITION",
        "SORT",
        "PRIMARY",
        "ROUTING",
        "APT",
        "SITE",
        "CONFIG",
    ];
    let words = words(name);
    let has = |wanted: &[&str]| words.iter().any(|word| wanted.contains(&word.as_str()));
    let is_key = has(&["KEY"]) && words.len() > 1 && !has(PUBLIC_KEYS);
    let is_secret = has(&[
        "SECRET",
        "TOKEN",
        "APIKEY",
        "AUTHTOKEN",
        "AUTHKEY",
        "CREDENTIAL",
        "CREDENTIALS",
        "PAT",
    ]);
    names_password(name) || (is_key || is_secret) && !names_setting(&words)
}

/// Whether a variable of this name often has a secret among other things, as a database's URL does.
pub fn may_hold_secret(name: &str) -> bool {
    const SIGNS: &str = "DATABASE_URL DB_URL REDIS_URL _URI DSN CONNECTION WEBHOOK COOKIE AUTH SERVICE_ACCOUNT _SESSION JWT";
    contains_any(name, SIGNS) && !name.contains("AUTHOR")
}

/// Whether a variable's name shows that it holds no secret.
pub fn is_plain_setting(name: &str) -> bool {
    const WORDS: &str = "TERM COLORTERM TZ TIMEZONE LANG LANGUAGE LC UID GID PUID PGID USERNAME \
        EMAIL HOME PWD CWD FOLDER ROOT WORKSPACE WORKDIR PROJECT SHELL EDITOR VISUAL PAGER DISPLAY \
        COLUMNS LINES COLOR CI DEBUG VERBOSE LEVEL MODEL REGION PROFILE PROXY HOSTNAME BRANCH OS";
    let words = words(name);
    names_setting(&words) || words.iter().any(|word| is_listed(word, WORDS))
}

/// Whether a secret's name is that of a service outside the project.
pub fn is_providers(name: &str) -> bool {
    const PROVIDERS: &str =
        "GH GITHUB GITLAB AWS AZURE GOOGLE NPM PYPI CARGO HF DOCKER SLACK VAULT";
    name.split('_').any(|word| is_listed(word, PROVIDERS)) && !names_password(name)
}

pub fn names_secret_file(name: &str) -> bool {
    const FILES: &str = ".env .netrc .git-credentials .credentials.json credentials.json .claude.json auth.json \
id_rsa id_ecdsa id_ed25519 .ssh .pypirc .aws";
    is_listed(name, FILES)
        || !name.contains('.') && (name.ends_with("password") || name.ends_with("token"))
}

/// A secret that some service issued. A password may be the project's own.
pub fn names_key(name: &str) -> bool {
    names_secret(name) && !names_password(name)
}

pub fn names_env_file(name: &str) -> bool {
    name.ends_with(".env") || name.starts_with(".env.")
}

/// `PASSWORD_FILE` and `TOKEN_TTL` say something about a secret without holding one.
fn names_setting(words: &[String]) -> bool {
    const LAST: &str = "FILE PATH DIR URL URI ENDPOINT NAME ID TYPE LENGTH SIZE TTL EXPIRY \
        EXPIRES EXPIRATION TIMEOUT LIMIT FPR FINGERPRINT SHA SHA256 VERSION ENABLED REQUIRED \
        HEADER PREFIX METHOD MODE HELPER STORE PROVIDER ALGORITHM ENCRYPTION SERVER HOST PORT MS \
        MINUTES SECONDS HOURS DAYS IN SOCK COMMAND USER";
    words
        .last()
        .is_some_and(|last| is_listed(last.as_str(), LAST))
        || words.iter().any(|word| {
            matches!(
                word.as_str(),
                "ALLOW" | "RANDOM" | "MAX" | "USE" | "ENABLE" | "DISABLE"
            )
        })
}

/// Written out in the file, as opposed to a reference, a path, a switch or a blank to fill in.
pub fn is_literal(value: &str) -> bool {
    let is_reference = value.contains(UNKNOWN)
        || has_any(value, &["${", "$(", "{{", "op://", "vault:"])
        || value.starts_with(['$', '/', '~', '<', '[', '%'])
        || value.starts_with("./");
    let is_switch = matches!(
        value.to_ascii_lowercase().as_str(),
        "" | "true" | "false" | "yes" | "no" | "none" | "null" | "0" | "1" | "on" | "off"
    );
    !is_reference && !is_switch
}

pub fn is_placeholder(value: &str) -> bool {
    has_any(
        value,
        &[
            "your",
            "xxx",
            "placeholder",
            "replace",
            "example",
            "dummy",
            "fake",
            "sample",
            "todo",
            "...",
            "***",
            "here",
            "redacted",
        ],
    )
}

/// Among the first that anyone would try.
pub fn is_default(value: &str) -> bool {
    let stem = value
        .to_ascii_lowercase()
        .replace('@', "a")
        .replace('0', "o");
    let lower = value.to_ascii_lowercase();
    is_listed(
        lower.trim_end_matches(|c: char| !c.is_ascii_alphabetic()),
        DEFAULTS,
    ) || has_any(
        &stem,
        &[
            "password",
            "passwd",
            "changeme",
            "change-me",
            "change_me",
            "secret",
            "12345",
        ],
    ) || stem.ends_with("pass")
}

/// Long and varied enough to have been generated.
pub fn looks_generated(value: &str) -> bool {
    let class = |c: char| u8::from(c.is_ascii_digit()) + 2 * u8::from(c.is_ascii_uppercase());
    let changes = value
        .chars()
        .zip(value.chars().skip(1))
        .filter(|(one, next)| class(*one) != class(*next))
        .count();
    value.len() >= 16
        && changes * 5 >= value.len()
        && !value.contains(' ')
        && !is_placeholder(value)
}

pub fn is_weak(value: &str) -> bool {
    !looks_generated(value)
        && (is_default(value)
            || value.len() < 12
            || !value.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase()))
}

/// The provider tokens in `text`, with what each is.
pub fn tokens(text: &str) -> impl Iterator<Item = (Range<usize>, &'static str)> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_')
        .filter(|word| word.len() >= 20)
        .filter_map(move |word| {
            let word = word.trim_start_matches('-');
            let (.., what) = TOKENS
                .iter()
                .find(|(prefix, length, _)| word.starts_with(prefix) && word.len() >= *length)?;
            let varied = word.contains(|c: char| c.is_ascii_digit())
                && !has_any(word, &["xxxx", "example", "your", "0000000"]);
            varied.then(|| (range_in(text, word), *what))
        })
}

/// The passwords in `scheme://user:password@host` URLs.
pub fn url_passwords(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.split("://").skip(1).filter_map(move |rest| {
        let authority = rest
            .split(|c: char| c.is_whitespace() || "/\"'".contains(c))
            .next()?;
        let (credentials, _) = authority.rsplit_once('@')?;
        let after_user = if credentials.starts_with("${") {
            credentials.split_once('}')?.1
        } else {
            credentials
        };
        Some(range_in(text, after_user.split_once(':')?.1))
    })
}

pub fn is_real(credential: &Credential) -> bool {
    matches!(credential.kind, Secrecy::Token(_) | Secrecy::Secret)
        || credential.kind == Secrecy::UrlPassword && !is_weak(&credential.value.value)
}
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_of_secrets_are_told_from_names_of_settings() {
        for name in [
            "PGPASSWORD",
            "db.password",
            "apiKey",
            "GH_TOKEN",
            "SECRET_KEY_BASE",
            "MYSQL_PWD",
        ] {
            assert!(names_secret(name), "{name}");
        }
        for name in [
            "PWD",
            "KEY_FPR",
            "PASSWORD_FILE",
            "GPG_KEY",
            "MAX_TOKEN",
            "TOKENIZERS",
            "NOPASSWD",
            "MYSQL_ALLOW_EMPTY_PASSWORD",
        ] {
            assert!(!names_secret(name), "{name}");
        }
    }
}
