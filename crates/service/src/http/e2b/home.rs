//! E2B's home folder, which here is the working folder, whatever path that has in the sandbox.

pub const HOME: &str = "/home/user";

/// The rest of a path that is relative, or beneath the home.
fn within(path: &str) -> Option<&str> {
    let beneath = |top| {
        let rest = path.strip_prefix(top)?;
        (rest.is_empty() || rest.starts_with('/')).then(|| rest.trim_start_matches('/'))
    };
    (beneath(HOME).or_else(|| beneath("~"))).or((!path.starts_with('/')).then_some(path))
}

/// For the files' routes. Through `~`, their replies name the home as commands do.
pub fn file(path: &str) -> String {
    within(path).map_or_else(|| path.into(), |rest| format!("~/{rest}"))
}

/// For a command or a context to start in. `None` is the home.
pub fn folder(path: Option<&str>) -> Option<String> {
    let folder = path.map(|it| within(it).unwrap_or(it));
    folder
        .filter(|it| !["", ".", "./"].contains(it))
        .map(Into::into)
}

/// The reverse of [`folder`].
pub fn shown(folder: Option<&str>) -> String {
    match folder {
        None => HOME.into(),
        Some(path) if path.starts_with('/') => path.into(),
        Some(rest) => format!("{HOME}/{rest}"),
    }
}
