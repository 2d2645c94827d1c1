//! The project's lists of hosts, for a sandbox whose filter takes its hosts from a file that is
//! made at run time.

use crate::load::discover::Found;
use crate::loader::Loader;
use crate::model::{Allowed, Container, Value};
use crate::{limits, paths};

pub fn likely_allowed(loader: &mut Loader, container: &Container, found: &Found) -> Vec<Allowed> {
    if container.agent.is_none()
        || container.has_direct_route()
        || container.gaps.iter().all(|gap| gap.step != 2)
    {
        return Vec::new();
    }
    let is_list = |path: &&String| {
        let name = paths::name(path).to_ascii_lowercase();
        ["allow", "whitelist"]
            .iter()
            .any(|word| name.contains(word))
            && ["example", "sample", "disallow"]
                .iter()
                .all(|word| !path.contains(word))
    };
    let mut allowed = Vec::new();
    for path in found
        .proxy_files
        .iter()
        .filter(is_list)
        .take(limits::LAUNCHES)
    {
        let Ok(file) = loader.sources.read(path, limits::SEARCHED_BYTES) else {
            continue;
        };
        loader.spend(8 + file.text.len() / 16);
        let hosts = Value::known(&file.text, file.span).host_names().into_iter();
        allowed.extend(hosts.take(limits::MOUNTS).map(|host| Allowed {
            host,
            ranges: false,
            subdomains: false,
        }));
    }
    allowed
}
