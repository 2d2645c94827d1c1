//! A small internet of the tests' own: a "host" network namespace, joined by a veth pair to a
//! "world" with the servers. Neither has a route to anywhere else. `world.sh` lists who is where.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use nix::sched::{CloneFlags, setns, unshare};

use crate::lab::{Lab, as_everyone, cannot_run};
use crate::{landlock, warm};

pub struct Internet {
    /// Holds `ca.pem`, `id`, `www` and the servers' logs.
    pub folder: PathBuf,
    namespaces: [File; 2],
    /// Ends, with all its servers, when this process closes its standard input.
    _world: Child,
}

static INTERNET: LazyLock<Internet> = LazyLock::new(|| on_own_thread(Internet::start));

/// Namespaces belong to a thread, and to the processes that it starts.
fn on_own_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Internet {
    fn start() -> Self {
        unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS).unwrap();
        let namespaces =
            ["net", "mnt"].map(|kind| File::open(format!("/proc/thread-self/ns/{kind}")).unwrap());
        let folder = tempfile::Builder::new()
            .prefix("fumehood-internet")
            .tempdir_in("/var/tmp");
        let folder = folder.unwrap().keep();
        for (name, text) in [
            ("host.sh", include_str!("host.sh")),
            ("world.sh", include_str!("world.sh")),
            ("servers.py", include_str!("servers.py")),
            ("registry.py", include_str!("registry.py")),
            ("api.js", include_str!("api.js")),
        ] {
            fs::write(folder.join(name), text).unwrap();
        }
        let host = format!(
            "/proc/{}/fd/{}",
            std::process::id(),
            namespaces[0].as_raw_fd()
        );
        let mut world = Command::new("bash")
            .args(["host.sh", &host])
            .env_clear()
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .current_dir(&folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut said = String::new();
        BufReader::new(world.stdout.take().unwrap())
            .read_line(&mut said)
            .unwrap();
        assert_eq!(said, "ready\n", "scripts/setup installs the servers");
        Self {
            folder,
            namespaces,
            _world: world,
        }
    }

    /// `dns`, `proxy`, `servers`, `api` or `registry`. All tests share them.
    pub fn log(&self, name: &str) -> String {
        fs::read_to_string(self.folder.join(format!("{name}.log"))).unwrap()
    }

    /// A line that makes the host's programs trust the world's certificates.
    pub fn trust(&self) -> String {
        let names = [
            "SSL_CERT_FILE",
            "CURL_CA_BUNDLE",
            "GIT_SSL_CAINFO",
            "NODE_EXTRA_CA_CERTS",
            "PIP_CERT",
            "CARGO_HTTP_CAINFO",
        ];
        String::from_iter(
            names.map(|name| format!("export {name}={}/ca.pem; ", self.folder.display())),
        )
    }
}

/// Runs `test` on the host of that internet.
pub fn connected(test: impl FnOnce(&Internet) + Send) {
    if !rustix::process::geteuid().is_root() {
        return cannot_run("making its network needs root");
    }
    let (internet, is_landlock) = (&*INTERNET, landlock::IS_CHOSEN.get());
    let is_warm = warm::IS_CHOSEN.get();
    on_own_thread(|| {
        landlock::IS_CHOSEN.set(is_landlock);
        warm::IS_CHOSEN.set(is_warm);
        unshare(CloneFlags::CLONE_FS).unwrap();
        for namespace in &internet.namespaces {
            setns(namespace, CloneFlags::empty()).unwrap();
        }
        test(internet);
    });
}

pub fn connected_as_everyone(test: impl Fn(&Lab, &Internet) + Sync) {
    connected(|internet| as_everyone(|lab| test(lab, internet)));
}
