//! Lexical operations on `/`-separated paths, in the project or in a container.
//!
//! A project path is relative to the audited folder, which is `""`, and starts with `..` when
//! it leaves that folder.

/// `path` as seen from `folder`, without `.` and with as few `..` as possible.
pub fn join(folder: &str, path: &str) -> String {
    let folder = if path.starts_with('/') { "/" } else { folder };
    let absolute = folder.starts_with('/');
    let mut parts = Vec::new();
    for part in folder.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            ".." if absolute => {}
            _ => parts.push(part),
        }
    }
    format!("{}{}", if absolute { "/" } else { "" }, parts.join("/"))
}

pub fn parent(path: &str) -> &str {
    match path.rsplit_once('/') {
        Some(("", _)) => "/",
        Some((folder, _)) => folder,
        None => "",
    }
}

pub fn name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn leaves_project(path: &str) -> bool {
    path == ".." || path.starts_with("../") || path.starts_with('/')
}

/// The rest of `path` if it is `folder` or lies inside it.
pub fn below<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    if folder.is_empty() {
        return (!leaves_project(path)).then_some(path);
    }
    match path.strip_prefix(folder.trim_end_matches('/'))? {
        "" => Some(""),
        rest => rest.strip_prefix('/'),
    }
}

/// Whether either path is the other or lies inside it.
pub fn overlap(one: &str, other: &str) -> bool {
    below(one, other).or(below(other, one)).is_some()
}

/// Whether `text` fits a shell pattern of `*` and `?`.
pub fn glob_matches(pattern: &str, text: &str) -> bool {
    let (mut pattern, mut text) = (pattern.chars(), text.chars());
    let mut retry = None;
    loop {
        match (pattern.next(), text.clone().next()) {
            (Some('*'), _) => retry = Some((pattern.clone(), text.clone())),
            (None, None) => return true,
            (Some(wanted), Some(found)) if wanted == '?' || wanted == found => drop(text.next()),
            _ => {
                let Some((after_star, skipped)) = &mut retry else {
                    return false;
                };
                if skipped.next().is_none() {
                    return false;
                }
                (pattern, text) = (after_star.clone(), skipped.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joining_keeps_track_of_leaving_the_project() {
        assert_eq!(join(".devcontainer", ".."), "");
        assert_eq!(join(".devcontainer", "../../x"), "../x");
        assert_eq!(join("/a", "../../b/./c"), "/b/c");
        assert_eq!(join("a", "/etc"), "/etc");
    }

    #[test]
    fn below_compares_whole_components() {
        assert_eq!(below("/work/a", "/work"), Some("a"));
        assert_eq!(below("/workspace", "/work"), None);
        assert_eq!(below("/etc", "/"), Some("etc"));
        assert_eq!(below("../a", ""), None);
    }

    #[test]
    fn globs_backtrack() {
        assert!(glob_matches("*.s?", "a.b.sh"));
        assert!(glob_matches("a*", "a"));
        assert!(!glob_matches("*.sh", "a.shx"));
    }
}
