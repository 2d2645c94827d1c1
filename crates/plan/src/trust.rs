//! Makes a sandbox's programs trust the authority that its gate has made.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fumehood_policy::Policy;
use serde::{Deserialize, Serialize};
use sha1::{Digest, Sha1};

use crate::planted::Projects;
use crate::rules::git::read_file;
use crate::view::{NewFile, View};

/// With these, a host tells its programs to trust its company's authority.
pub const BUNDLE_VARIABLES: &[&str] = &[
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
    "NPM_CONFIG_CAFILE",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "npm_config_cafile",
];
/// For all the variables together. A bundle of every public authority is a quarter of a mebibyte.
pub const MAX_BUNDLE_BYTES: u64 = 16 << 20;
const SYSTEM_BUNDLES: &[&str] = &[
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// The name of the folder, in a scratch or in /etc.
pub const FOLDER: &str = "authorities";
const BUNDLE: &str = "bundle.pem";
/// Debian's wget heeds none of the variables.
const FOR_WGET: &str = "wgetrc";
const FOR_JAVA: &str = "bundle.jks";

/// Certificates, as DER.
#[derive(Default, Serialize, Deserialize)]
pub struct Authorities {
    /// Those that may vouch for a server that is sent a secret.
    pub trusted: Vec<Vec<u8>>,
    /// Those in files that a sandbox could have written, which only a sandbox's own programs are given.
    pub doubtful: Vec<Vec<u8>>,
    pub warning: Option<String>,
}

/// The system's authorities, and those that the caller's variables name.
pub fn of_the_host(projects: &Projects<'_>) -> Authorities {
    let named = BUNDLE_VARIABLES.iter().filter_map(std::env::var_os);
    let named = named.flat_map(|value| Vec::from_iter(std::env::split_paths(&value)));
    let system = SYSTEM_BUNDLES
        .iter()
        .map(PathBuf::from)
        .find(|it| it.exists());
    let within = |path: PathBuf| match std::fs::read_dir(&path) {
        Ok(entries) => Vec::from_iter(entries.flatten().map(|it| it.path())),
        Err(_) => vec![path],
    };
    // The system's bundle has what is in its folder, which takes hundreds of reads.
    let named = named.filter(|it| system.as_deref().and_then(Path::parent) != Some(it));
    let is_safe =
        |file: &PathBuf| matches!(projects.resolve(file), Ok(Ok(real)) if !projects.hold(&real));
    let named = BTreeSet::from_iter(named).into_iter().flat_map(within);
    let named = named.filter(|it| Some(it) != system.as_ref());
    let (safe, others): (Vec<_>, Vec<_>) = named.partition(is_safe);
    let trusted = in_files(safe.into_iter().chain(system.clone()));
    let mut doubtful = in_files(others.iter().cloned());
    doubtful.retain(|it| trusted.binary_search(it).is_err());
    let warning = others.first().filter(|_| !doubtful.is_empty()).map(|file| {
        format!(
            "{} is in a project, so no server that only it vouches for is sent a secret; to trust it, keep it elsewhere",
            file.display()
        )
    });
    Authorities {
        trusted,
        doubtful,
        warning,
    }
}

/// The certificates in PEM files, as DER.
pub fn in_files(files: impl Iterator<Item = PathBuf>) -> Vec<Vec<u8>> {
    let mut all = Vec::new();
    for bytes in files.flat_map(|file| read_file(&file, MAX_BUNDLE_BYTES)) {
        let text = String::from_utf8_lossy(&bytes);
        let bodies = text
            .split("-----BEGIN CERTIFICATE-----")
            .skip(1)
            .filter_map(|it| it.split('-').next());
        all.extend(
            bodies
                .flat_map(|body| STANDARD.decode(String::from_iter(body.split_ascii_whitespace()))),
        );
    }
    all.sort();
    all.dedup();
    all
}

fn folder(view: &View, has_mounts: bool) -> PathBuf {
    if has_mounts {
        Path::new("/etc")
    } else {
        &view.scratch
    }
    .join(FOLDER)
}

/// Those that name a file, and so can lead to the sandbox's bundle.
fn own_variables() -> impl Iterator<Item = &'static str> {
    (BUNDLE_VARIABLES.iter().copied()).filter(|it| *it != "SSL_CERT_DIR")
}

/// About the policy's own variables that take the place of [`variables`].
pub fn warning(policy: &Policy) -> Option<String> {
    let name = own_variables().find(|it| policy.env.contains_key(*it))?;
    Some(format!(
        "with your {name}, programs will not trust the gate at a host that has a secret or a URL rule: drop its --env, since the sandbox's own holds the authorities that it names outside"
    ))
}

/// Also returns Java's option.
pub fn variables(view: &View, has_mounts: bool) -> (Vec<(&'static str, OsString)>, String) {
    let folder = folder(view, has_mounts);
    let for_java = format!(
        "-Djavax.net.ssl.trustStore=\"{}\"",
        folder.join(FOR_JAVA).display()
    );
    (
        own_variables()
            .map(|name| (name, folder.join(BUNDLE).into()))
            .chain([("SYSTEM_WGETRC", folder.join(FOR_WGET).into())])
            .collect(),
        for_java,
    )
}

pub fn files<'a>(
    view: &View,
    has_mounts: bool,
    authorities: impl Iterator<Item = &'a Vec<u8>> + Clone,
) -> [NewFile; 3] {
    let (folder, mut pem) = (folder(view, has_mounts), Vec::new());
    for certificate in authorities.clone() {
        let text = STANDARD.encode(certificate);
        let lines = Vec::from_iter(text.as_bytes().chunks(64)).join(&b'\n');
        pem.extend(
            [
                b"-----BEGIN CERTIFICATE-----\n",
                &lines[..],
                b"\n-----END CERTIFICATE-----\n",
            ]
            .concat(),
        );
    }
    [
        NewFile::new(
            folder.join(FOR_WGET),
            format!("ca_certificate = {}\n", folder.join(BUNDLE).display()),
        ),
        NewFile::new(folder.join(BUNDLE), pem),
        NewFile::new(folder.join(FOR_JAVA), key_store(authorities)),
    ]
}

/// In the JKS format, which every Java reads without a password.
fn key_store<'a>(authorities: impl Iterator<Item = &'a Vec<u8>> + Clone) -> Vec<u8> {
    const TRUSTED_CERTIFICATE: u32 = 2;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store = [0xfeed_feed, 2, authorities.clone().count() as u32]
        .map(u32::to_be_bytes)
        .concat();
    for (number, certificate) in authorities.enumerate() {
        let (alias, date, length) = (
            text(&number.to_string()),
            [0; 8],
            (certificate.len() as u32).to_be_bytes(),
        );
        store.extend(
            [
                &TRUSTED_CERTIFICATE.to_be_bytes()[..],
                &alias,
                &date,
                &text("X.509"),
                &length,
                certificate,
            ]
            .concat(),
        );
    }
    // The format's own digest, with the password that every Java's store has.
    let password = Vec::from_iter("changeit".encode_utf16().flat_map(u16::to_be_bytes));
    let digest = Sha1::new()
        .chain_update(password)
        .chain_update("Mighty Aphrodite")
        .chain_update(&store);
    store.extend(digest.finalize());
    store
}
