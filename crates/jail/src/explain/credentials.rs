//! Tells, by its name, whether granting a path would expose a credential.

use std::path::Path;
use std::sync::LazyLock;

use fumehood_policy::{Matcher, Pattern, Tier, agent};

/// Beside those that the `agent` policy hides.
const MORE_CREDENTIALS: &[&str] = &[
    ".ssh",
    ".gnupg",
    ".aws",
    ".azure",
    ".kube",
    ".docker",
    "shadow",
    "shadow-",
    "gshadow",
    "environ",
    "*_history",
    "*token*",
    "*secret*",
    "*passw*",
    "*credential*",
    "auth.json",
    ".claude.json",
    "**/.config/gh",
    "**/.config/gcloud",
    "**/ssl/private",
    "**/etc/ssh",
    "*.sock",
];

static MATCHER: LazyLock<Matcher> = LazyLock::new(|| {
    let mut matcher = Matcher::new(true);
    let hidden = agent::HIDDEN.iter().flat_map(|group| group.patterns);
    for pattern in MORE_CREDENTIALS
        .iter()
        .chain(hidden)
        .filter_map(|text| text.parse::<Pattern>().ok())
    {
        matcher.add(
            Tier::Default,
            Path::new("/"),
            Some(&pattern),
            (!pattern.lifts).then_some(0),
        );
    }
    matcher
});

pub fn is_credential(path: &Path) -> bool {
    MATCHER.label_at(path).is_some()
}

pub fn holds_credential(folder: &Path) -> bool {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.take(1000).any(|entry| is_credential(&entry.path()))
}
