//! mitmproxy refuses nothing unless a script or a setting tells it to.

use crate::model::{Container, Invocation, Policy};
use crate::source::Text;

/// Options that do not limit where requests go. The two that list hosts only choose which are
/// decrypted.
const PASSIVE: &str = "-p -q -v -w --listen-port --listen-host --web-host --web-port --quiet --showhost \
    --ssl-insecure --no-web-open-browser --save-stream-file --allow-hosts --ignore-hosts";
const PASSIVE_SETTINGS: &str =
    "block_global ssl_insecure flow_detail termlog_verbosity web_password";

/// `None` if it may have rules, which are not read.
pub fn policy(container: &Container, run: &Invocation) -> Option<Policy> {
    let is_among = |word: &str, names: &str| {
        names
            .split(' ')
            .any(|name| word.split('=').next() == Some(name))
    };
    let mut words = run.words();
    while let Some(word) = words.next() {
        let is_passive = match word {
            "--set" => is_among(words.next()?, PASSIVE_SETTINGS),
            "--mode" | "-m" => matches!(words.next()?, "regular" | "transparent" | "socks5"),
            _ => !word.starts_with('-') || is_among(word, PASSIVE),
        };
        if !is_passive {
            return None;
        }
    }
    let mounts = container.mounts.iter().map(|mount| mount.target.as_str());
    let mut paths = mounts.chain(container.machine.files.entries().map(|(path, _)| path));
    let is_plain = run.name.starts_with("mitm")
        && run.arguments.iter().all(|word| word.is_known())
        && !paths.any(|path| path.contains(".mitmproxy"));
    is_plain.then(|| Policy::Open(Text::new("no script or setting limits it", run.span)))
}
