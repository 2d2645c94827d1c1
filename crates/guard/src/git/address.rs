//! Where a new remote or submodule may be. A push to a local path runs the hooks that are there.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::lifetime;
use super::pointer::fixed_path;
use crate::judge::Judge;
use fumehood_plan::rules::git::config::Entry;
use fumehood_plan::rules::git::is_git_folder;

type Judged = Result<(), &'static str>;

/// Otherwise a remote could have an address for its name, and stand in for that address.
pub fn judge_name(entry: &Entry) -> Judged {
    let is_plain = |name: &str| {
        name.starts_with(char::is_alphanumeric)
            && name
                .chars()
                .all(|it| it.is_alphanumeric() || "._-".contains(it))
    };
    (entry.section != "remote" || entry.subsection.as_deref().is_some_and(is_plain))
        .then_some(())
        .ok_or("a remote's name may have only letters, digits and ._-")
}

/// A relative path starts at `base`.
pub fn judge(judge: &Judge, base: &Path, address: &[u8]) -> Judged {
    let refusal = "an address must be https, ssh or a local path";
    let text = str::from_utf8(address).map_err(|_| refusal)?;
    let before_slash = text.split('/').next().unwrap_or(text);
    let host = match (text.split_once("://"), before_slash.split_once(':')) {
        (Some(("https" | "ssh", rest)), _) => rest.split('/').next().unwrap_or(rest),
        (Some(("file", path)), _) if path.starts_with('/') && !path.contains('%') => {
            return judge_path(judge, base, path);
        }
        // As in `git@example.com:team/project`. Two colons name a helper.
        (None, Some((host, path))) if !path.starts_with(':') => host,
        (None, None) if !text.starts_with(['~', '-']) => return judge_path(judge, base, text),
        _ => return Err(refusal),
    };
    // ssh hands the host and the user to a shell, where the user's settings have a ProxyCommand.
    let is_plain = |part: &str| {
        !part.is_empty()
            && !part.starts_with('-')
            && part
                .chars()
                .all(|it| it.is_ascii_alphanumeric() || "._-:[]".contains(it))
    };
    host.split('@').all(is_plain).then_some(()).ok_or(refusal)
}

fn judge_path(judge: &Judge, base: &Path, written: &str) -> Judged {
    let refusal = "a push there could run hooks that the command wrote";
    let real = fixed_path(base, written.as_bytes())
        .or_else(|| through_fixed_links(judge, &base.join(OsStr::from_bytes(written.as_bytes()))))
        .ok_or(refusal)?;
    // Through these, a path leads wherever its reader is.
    if ["/proc", "/dev"]
        .iter()
        .any(|folder| real.starts_with(folder))
    {
        return Err(refusal);
    }
    if judge.is_in_write_grant(&real) {
        let folder = [real.join(".git"), real]
            .into_iter()
            .find(|it| it.exists() && is_git_folder(it))
            .ok_or(refusal)?;
        let hook = folder.join("hooks/pre-receive");
        judge.is_ruled(&hook).then_some(()).ok_or(refusal)?;
        return lifetime::pin(judge, &folder);
    }
    // Git tries the path with `.git` after it too.
    let mut suffixed = real.clone().into_os_string();
    suffixed.push(".git");
    let candidates = [real.join(".git"), suffixed.into(), real];
    (!candidates.iter().any(|it| judge.is_left_on_the_host(it)))
        .then_some(())
        .ok_or(refusal)
}

/// The real path, if the command can change no link on the way, and no folder that a `..` leaves.
fn through_fixed_links(judge: &Judge, path: &Path) -> Option<std::path::PathBuf> {
    let (real, links) = fumehood_plan::paths::trace(path).ok()?;
    let is_fixed = |link: &Path| {
        !judge.may_change(link)
            && !judge.is_private(link)
            && !link.starts_with("/proc")
            && !link.starts_with("/dev")
    };
    // `git clone ../a` stores the current folder, with those words after it.
    let is_replaceable = |folder: &Path| {
        let real = folder.canonicalize();
        real.map_or(true, |real| {
            real.parent()
                .is_some_and(|it| judge.is_left_on_the_host(it))
        })
    };
    let mut left = path
        .ancestors()
        .filter(|it| it.ends_with(".."))
        .filter_map(Path::parent);
    let is_plain =
        !left.any(is_replaceable) && !path.as_os_str().as_bytes().iter().any(u8::is_ascii_control);
    (is_plain && links.iter().all(|(link, _)| is_fixed(link))).then_some(real)
}
