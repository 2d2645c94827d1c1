//! The files that a command needs to use the network: resolver settings and certificate authorities.

use std::ffi::OsString;
use std::fs;
use std::io::Read;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fumehood_policy::Network;

use crate::names::HOSTNAME;
use crate::planted::Projects;
use crate::refusal::Refusal;
use crate::rules::Rules;
use crate::trust::{self, BUNDLE_VARIABLES, MAX_BUNDLE_BYTES};
use crate::view::{NewFile, View};

/// Returns the variables to set.
pub fn expose(
    view: &mut View,
    projects: &Projects<'_>,
    network: &Network,
    has_mounts: bool,
) -> Result<Vec<(&'static str, OsString)>, Refusal> {
    for socket in &network.sockets {
        if !fs::metadata(socket).is_ok_and(|metadata| metadata.file_type().is_socket()) {
            let problem = format!("{} is not a Unix socket", socket.display());
            return Err(
                Refusal::request(problem).fix("name the socket itself, once its server runs")
            );
        }
        view.grant_named(projects, socket, true, &network.sockets)?;
    }
    if !network.has_hosts() {
        return Ok(Vec::new());
    }
    if let Some(path) = covered_settings(view, has_mounts) {
        let problem = format!("a grant covers {path}, so no allowed host would be found");
        return Err(
            Refusal::request(problem).fix("grant only the other files that the command needs")
        );
    }
    // The sandbox's own name is listed for both versions, so that it is never asked of DNS.
    let hosts = format!("127.0.0.1 localhost {HOSTNAME}\n::1 localhost ip6-localhost {HOSTNAME}\n");
    for file in [
        NewFile::new("/etc/hosts", hosts),
        NewFile::new(
            "/etc/nsswitch.conf",
            "passwd: files\ngroup: files\nhosts: files dns\n",
        ),
        NewFile::new(
            "/etc/resolv.conf",
            format!("nameserver {}\n", Network::NAME_SERVER),
        ),
    ] {
        view.files.retain(|earlier| earlier.path != file.path);
        let keeps_its_own = view.has_an_image() && file.path.ends_with("nsswitch.conf");
        view.files.extend((!keeps_its_own).then_some(file));
    }
    // One bundle then takes the place of them all.
    if network.intercepted().next().is_some() {
        return Ok(Vec::new());
    }
    copy_authorities(view)
}

/// A file of the resolver's for which a grant would show the host's own. Without mounts, the guard answers
/// for whichever name server is asked.
pub fn covered_settings(view: &View, has_mounts: bool) -> Option<&'static str> {
    let servers = has_mounts.then_some("/etc/resolv.conf");
    let mut files = ["/etc/hosts", "/etc/nsswitch.conf"]
        .into_iter()
        .chain(servers);
    files.find(|it| view.is_granted(it.as_ref()))
}

/// Makes their paths real, and refuses one that the command could read.
pub fn check_secret_files(
    network: &mut Network,
    view: &View,
    projects: &Projects<'_>,
    rules: &Rules,
    workspace: Option<&Path>,
) -> Result<(), Refusal> {
    for (name, file) in &mut network.secret_files {
        let doing = format!("read {name} from {}", file.display());
        if file.metadata().is_ok_and(|it| !it.is_file()) {
            return Err(
                Refusal::request(format!("cannot {doing}: it is not a regular file")).fix(format!(
                    "set the variable instead, as in {name}=$(COMMAND) fumehood ..."
                )),
            );
        }
        let resolved = projects
            .resolve(file)
            .map_err(|error| Refusal::request(format!("cannot {doing}: {error}")))?;
        *file = resolved.map_err(|planted| planted.refusal(&doing))?;
        // A plain private copy is made from the project, which is not shown itself.
        let is_in_reach = view.shows(file) || workspace.is_some_and(|it| file.starts_with(it));
        if is_in_reach && rules.hides(file).is_none() {
            let problem = format!(
                "the command could read {}, which holds the secret {name}",
                file.display()
            );
            return Err(Refusal::request(problem).fix("keep it outside the project and the grants"));
        }
        let has_grants = view.grants().next().is_some() || workspace.is_some();
        if has_grants && file.metadata().is_ok_and(|it| it.nlink() > 1) {
            let problem = format!(
                "{}, which holds the secret {name}, has another hard link, and a grant could hold that",
                file.display()
            );
            return Err(Refusal::request(problem).fix("name a copy of the file"));
        }
        let both =
            rustix::fs::fstat(std::io::stdin()).and_then(|it| Ok((it, rustix::fs::stat(&*file)?)));
        if both.is_ok_and(|(input, it)| (input.st_dev, input.st_ino) == (it.st_dev, it.st_ino)) {
            let problem =
                format!("the file that holds {name} is also the command's standard input");
            return Err(
                Refusal::request(problem).fix("name the file itself, and do not redirect from it")
            );
        }
    }
    Ok(())
}

/// They are copied, not shown, since a private key often lies in the same file or folder.
fn copy_authorities(view: &mut View) -> Result<Vec<(&'static str, OsString)>, Refusal> {
    let mut variables = Vec::new();
    let mut copies: Vec<(OsString, PathBuf)> = Vec::new();
    let mut allowance = MAX_BUNDLE_BYTES;
    for &variable in BUNDLE_VARIABLES {
        let Some(value) = std::env::var_os(variable) else {
            continue;
        };
        if let Some((_, copy)) = copies.iter().find(|(earlier, _)| *earlier == value) {
            variables.push((variable, copy.into()));
            continue;
        }
        let paths = Vec::from_iter(std::env::split_paths(&value));
        let is_shown = |path: &PathBuf| {
            path.is_absolute()
                && view.shows(path)
                && path
                    .canonicalize()
                    .is_ok_and(|real| view.shows(&real) && !view.is_granted(&real))
        };
        if paths.iter().all(is_shown) {
            variables.push((variable, value));
            continue;
        }
        let copy = view.scratch.join(trust::FOLDER).join(variable);
        let before = view.files.len();
        for (source, place) in paths.iter().flat_map(|path| files_at(path, &copy)) {
            let mut bytes = Vec::new();
            let _ = fs::File::open(source).map(|file| file.take(allowance).read_to_end(&mut bytes));
            allowance = allowance.saturating_sub(bytes.len() as u64);
            if allowance == 0 {
                let problem = format!(
                    "with {variable}, the host's certificate authorities pass {} MiB",
                    MAX_BUNDLE_BYTES >> 20
                );
                return Err(
                    Refusal::request(problem).fix("point it at certificates alone, or unset it")
                );
            }
            let certificates = certificates_in(&String::from_utf8_lossy(&bytes));
            view.files
                .extend((!certificates.is_empty()).then(|| NewFile::new(place, certificates)));
        }
        if view.files.len() > before {
            variables.push((variable, copy.clone().into()));
            copies.push((value, copy));
        }
    }
    Ok(variables)
}

/// A regular file, or those in a folder, each with its place in the sandbox.
fn files_at(path: &Path, copy: &Path) -> Vec<(PathBuf, PathBuf)> {
    let mut files = match fs::read_dir(path) {
        Ok(entries) => Vec::from_iter(
            (entries.flatten()).map(|entry| (entry.path(), copy.join(entry.file_name()))),
        ),
        Err(_) => vec![(path.into(), copy.into())],
    };
    files.retain(|(source, _)| source.is_file());
    files
}

fn certificates_in(pem: &str) -> String {
    let certificate = |block: &str| {
        let (label, rest) = block.split_once("-----")?;
        let (body, _) = rest.split_once("-----END ")?;
        ["CERTIFICATE", "TRUSTED CERTIFICATE"]
            .contains(&label)
            .then(|| format!("-----BEGIN {label}-----{body}-----END {label}-----\n"))
    };
    pem.split("-----BEGIN ")
        .skip(1)
        .filter_map(certificate)
        .collect()
}
