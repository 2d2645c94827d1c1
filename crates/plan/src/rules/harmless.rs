//! Files that a default pattern matches, and whose contents show them to hold no secret.

use std::path::Path;
use std::sync::LazyLock;

use fumehood_policy::{Matcher, Pattern, Tier, agent};

use super::doubt::may_hold_a_credential;

/// Settings of npm, pnpm and yarn whose values are switches, versions, folders or addresses.
const NPM: &[&str] = &[
    "access",
    "audit",
    "audit-level",
    "auto-install-peers",
    "before",
    "color",
    "dedupe-peer-dependents",
    "enable-pre-post-scripts",
    "engine-strict",
    "fetch-retries",
    "fetch-timeout",
    "force",
    "foreground-scripts",
    "fund",
    "git-tag-version",
    "hoist",
    "hoist-pattern",
    "ignore-scripts",
    "ignore-workspace-root-check",
    "include",
    "include-workspace-root",
    "install-links",
    "install-strategy",
    "legacy-peer-deps",
    "link-workspace-packages",
    "lockfile",
    "lockfile-version",
    "loglevel",
    "manage-package-manager-versions",
    "message",
    "min-release-age",
    "minimum-release-age",
    "node-linker",
    "node-options",
    "node-version",
    "offline",
    "omit",
    "package-lock",
    "package-manager-strict",
    "prefer-dedupe",
    "prefer-offline",
    "prefer-workspace-packages",
    "progress",
    "provenance",
    "public-hoist-pattern",
    "registry",
    "resolution-mode",
    "save",
    "save-dev",
    "save-exact",
    "save-prefix",
    "save-workspace-protocol",
    "script-shell",
    "shamefully-hoist",
    "shared-workspace-lockfile",
    "shell-emulator",
    "strict-peer-dependencies",
    "strict-peer-deps",
    "strict-ssl",
    "tag",
    "tag-version-prefix",
    "update-notifier",
    "use-node-version",
    "workspaces",
    "workspaces-update",
];
/// The endings of the settings that tell a package where to download its programs.
const NPM_MIRRORS: &[&str] = &["_mirror", "-mirror", "_binary_site", "_binary_host"];
const PYPI: &[&str] = &["index-servers", "repository", "username"];
/// Logins go under `auths`, and proxies and headers can hold them too.
const DOCKER: &[&str] = &[
    "credHelpers",
    "credsStore",
    "currentContext",
    "detachKeys",
    "experimental",
    "features",
];

const SOURCES: &[&str] = &[
    "c", "cc", "cpp", "cs", "css", "go", "h", "html", "java", "js", "jsx", "md", "php", "py", "rb",
    "rs", "rst", "svg", "ts", "tsx", "txt",
];

/// The defaults that are meant for a file of that name, whatever folder it is in.
static BY_NAME: LazyLock<Matcher> = LazyLock::new(|| {
    let mut matcher = Matcher::new(true);
    let texts = agent::HIDDEN.iter().flat_map(|group| group.patterns);
    for text in texts.filter(|text| !text.contains('/')) {
        let pattern = text.parse::<Pattern>().ok();
        matcher.add(
            Tier::Default,
            "/".as_ref(),
            pattern.as_ref(),
            (!text.starts_with('!')).then_some(0),
        );
    }
    matcher
});

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Settings,
    /// Only a folder above it has a secret file's name.
    Other,
}

/// `None` unless it is harmless. `pattern` is the default that matched `path`, or a folder above it.
pub fn kind_of(path: &Path, pattern: &str, contents: &[u8]) -> Option<Kind> {
    let is_settings = [".npmrc", ".pypirc", ".docker/config.json"]
        .iter()
        .any(|it| path.ends_with(it));
    is_harmless(path, pattern, contents).then_some(if is_settings {
        Kind::Settings
    } else {
        Kind::Other
    })
}

fn is_harmless(path: &Path, pattern: &str, contents: &[u8]) -> bool {
    let (Ok(text), Some(name)) = (
        str::from_utf8(contents),
        path.file_name().and_then(|it| it.to_str()),
    ) else {
        return false;
    };
    let text = text.trim_start_matches('\u{feff}');
    match (pattern.trim_matches('"'), name) {
        (".npmrc", ".npmrc") => has_only(text, |key| {
            NPM.contains(&key.trim_end_matches("[]"))
                || (key.starts_with('@') && key.ends_with(":registry"))
                || NPM_MIRRORS.iter().any(|end| key.ends_with(end))
        }),
        (".pypirc", ".pypirc") => has_only(text, |key| PYPI.contains(&key)),
        (".docker/config.json", "config.json") => is_without_logins(text),
        (pattern, _) => {
            // A folder of this name is as a rule meant for secrets.
            !pattern.contains('/')
                && !pattern.starts_with(".env")
                && !pattern.starts_with("id_")
                && BY_NAME.label_at(&Path::new("/").join(name)).is_none()
                && is_ordinary(name, text)
        }
    }
}

/// For an INI file. An old credential is often left in a comment.
fn has_only(text: &str, is_known: impl Fn(&str) -> bool) -> bool {
    text.lines().all(|line| {
        let setting = line.trim().trim_start_matches(['#', ';']).split_once('=');
        let is_remark = line.trim().is_empty() || line.starts_with(['#', ';', '[', ' ', '\t']);
        let has_no_value = is_remark && !line.contains(':');
        setting.is_some_and(is_a_token_from_a_variable)
            || (!may_hold_a_credential(line)
                && setting.map_or(has_no_value, |(key, _)| is_known(key.trim())))
    })
}

/// As in `//HOST/:_authToken=${NPM_TOKEN}`.
fn is_a_token_from_a_variable((key, value): (&str, &str)) -> bool {
    let registry = key.trim().strip_suffix(":_authToken");
    let name = (value.trim().strip_prefix("${")).and_then(|it| it.strip_suffix('}'));
    registry
        .is_some_and(|it| it.starts_with("//") && !may_hold_a_credential(&format!("https:{it}")))
        && name.is_some_and(|it| {
            it.chars()
                .all(|it| matches!(it, 'A'..='Z' | '0'..='9' | '_'))
        })
}

fn is_without_logins(text: &str) -> bool {
    use serde_json::Value;
    let is_empty = |value: &Value| value.as_object().is_some_and(|it| it.is_empty());
    let is_harmless = |(key, value): (&String, &Value)| match key.as_str() {
        "auths" => value
            .as_object()
            .is_some_and(|it| it.values().all(is_empty)),
        key => DOCKER.contains(&key),
    };
    let parsed = serde_json::from_str::<Value>(text).unwrap_or_default();
    parsed
        .as_object()
        .is_some_and(|it| it.iter().all(is_harmless))
}

/// For a file in a folder that has a secret file's name. Such a folder may hold one file for each
/// environment or each password, and those seldom have an extension.
fn is_ordinary(name: &str, text: &str) -> bool {
    let sets_a_variable = |line: &str| {
        let (variable, _) = line
            .trim()
            .trim_start_matches("export ")
            .split_once(['=', ':'])
            .unwrap_or_default();
        let variable = variable.trim().trim_matches('"');
        !variable.is_empty()
            && !variable.contains(|it: char| it.is_lowercase() || it.is_whitespace())
    };
    let is_a_lone_word =
        !text.trim().contains(char::is_whitespace) && !text.trim().chars().all(char::is_alphabetic);
    Path::new(name)
        .extension()
        .and_then(|it| it.to_str())
        .is_some_and(|it| SOURCES.contains(&it))
        && !is_a_lone_word
        && !may_hold_a_credential(name)
        && !may_hold_a_credential(text)
        && !text.lines().any(sets_a_variable)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_known_to_be_harmless_is_spared() {
        for (path, pattern, text, expected) in [
            (".npmrc", ".npmrc", "save-exact=true", true),
            (
                ".npmrc",
                ".npmrc",
                "\u{feff}# pins\r\nsave-exact = true \r\n\r\n@a:registry=https://a.example/\r\n",
                true,
            ),
            (".npmrc", ".npmrc", "//a.example/:_authToken=decoy", false),
            (
                ".npmrc",
                ".npmrc",
                "//a.example/:_authToken=${NPM_TOKEN}",
                true,
            ),
            (
                ".npmrc",
                ".npmrc",
                "//a.example/:_authToken=${A}decoy",
                false,
            ),
            (
                ".npmrc",
                ".npmrc",
                "//a.example/:_authToken=${A:-decoy}",
                false,
            ),
            (
                ".npmrc",
                ".npmrc",
                "//me:decoy@a.example/:_authToken=${A}",
                false,
            ),
            (
                ".npmrc",
                ".npmrc",
                "node-options=--max-old-space-size=4096",
                true,
            ),
            (
                ".npmrc",
                ".npmrc",
                "electron_mirror=https://a.example/",
                true,
            ),
            (
                ".npmrc",
                ".npmrc",
                "electron_mirror=https://a.example/?k=decoy",
                false,
            ),
            (".npmrc", ".npmrc", "# _auth=decoy", false),
            (
                ".npmrc",
                ".npmrc",
                "registry=https://me:decoy@a.example/",
                false,
            ),
            (".npmrc", ".npmrc", "unknown=decoy", false),
            (".npmrc", ".npmrc", "decoy", false),
            (".ssh/.npmrc", ".ssh/*", "save-exact=true", false),
            (
                ".pypirc",
                ".pypirc",
                "[distutils]\nindex-servers =\n  a\n[a]\nrepository = https://a.example/",
                true,
            ),
            (".pypirc", ".pypirc", "[a]\npassword: decoy", false),
            (
                ".docker/config.json",
                ".docker/config.json",
                r#"{"auths":{"a":{}},"credsStore":"pass"}"#,
                true,
            ),
            (
                ".docker/config.json",
                ".docker/config.json",
                r#"{"auths":{"a":{"auth":"decoy"}}}"#,
                false,
            ),
            (".env", ".env", "DEBUG=1", false),
            (
                "gym.env/grid.py",
                "*.env",
                "def step(x):\n    y = x\n",
                true,
            ),
            ("talk.key/notes.txt", "*.key", "Say hello.", true),
            ("talk.key/a.key", "*.key", "decoy", false),
            (".env.d/db.txt", ".env.*", "decoy", false),
            ("a.env/db.txt", "*.env", "dec0y!", false),
            ("a.env/db.js", "*.env", "const DB_PASS = 1", false),
            (".env/production", ".env", "decoy", false),
            (".env/load.sh", ".env", "export DB=decoy", false),
            (".env/db_password.txt", ".env", "decoy", false),
            (".ssh/notes.txt", ".ssh/*", "Say hello.", false),
        ] {
            assert_eq!(
                is_harmless(path.as_ref(), pattern, text.as_bytes()),
                expected,
                "{path}: {text}"
            );
        }
    }
}
