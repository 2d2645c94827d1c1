//! The profile that lets fumehood use namespaces where AppArmor restricts them.

use std::path::Path;

use fumehood_policy::{Backend, shell_word};

const PROFILE: &str = include_str!("../apparmor/fumehood");
const USUAL_PLACES: &str = "/usr/{,local/}bin/fumehood";
const RESTRICTION: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";

pub fn profile_for(executable: &Path) -> Result<String, String> {
    let path = executable
        .to_str()
        .filter(|it| !it.contains(char::is_control));
    let path =
        path.ok_or("AppArmor cannot name this executable's path: move it to /usr/local/bin")?;
    let escaped = |it: char| {
        "\\\"*?[]{}^@"
            .contains(it)
            .then_some('\\')
            .into_iter()
            .chain([it])
    };
    let path = String::from_iter(path.chars().flat_map(escaped));
    Ok(PROFILE.replace(USUAL_PLACES, &format!("\"{path}\"")))
}

/// What to do, if that restriction is what keeps `backend` from being the better one.
pub fn advice(backend: Backend) -> Option<String> {
    let is_restricted = std::fs::read_to_string(RESTRICTION).is_ok_and(|it| it.trim() == "1");
    let executable = std::env::current_exe().ok();
    let executable = executable.filter(|_| is_restricted && backend == Backend::Landlock)?;
    Some(format!(
        "\nAppArmor keeps ordinary users from namespaces here. To let fumehood use them:\n  \
         {} doctor --apparmor | sudo tee /etc/apparmor.d/fumehood\n  \
         sudo apparmor_parser --replace /etc/apparmor.d/fumehood\n\
         Any program at that path gets the right, so keep fumehood where only root can write.\n",
        shell_word(&executable.to_string_lossy())
    ))
}
