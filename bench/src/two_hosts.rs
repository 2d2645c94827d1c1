//! Two network namespaces that lead nowhere else. This program plays the host in one and the server in the
//! other, and then each client. It is started anew for each, with its group and its part in a variable.

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::race::succeed;

pub const PART: &str = "FUMEHOOD_BENCH_PART";
pub const SERVER: &str = "server.test";
pub const ROUNDS: usize = 9;

/// Runs in new namespaces, with this program as `$0`, and fumehood and the group after it.
const SET_UP: &str = r#"set -e
ulimit -n 8192
ip link set lo up
chmod 644 hosts
mount --bind hosts /etc/hosts
exec 3> >(FUMEHOOD_BENCH_PART="$2 server" exec unshare --net "$0")
while [ /proc/$!/ns/net -ef /proc/self/ns/net ]; do sleep 0.01; done
ip link add wire type veth peer name wire netns $!
ip address add 203.0.113.2/24 dev wire
ip link set wire up
nsenter --target $! --net sh -c 'ip address add 203.0.113.10/24 dev wire; ip link set wire up'
FUMEHOOD_BENCH_PART="$2 host" "$0" "$1" 3>&-"#;

/// The host and the server share their current folder.
pub fn start(group: &str, fumehood: &Path) -> io::Result<()> {
    let folder = tempfile::tempdir()?;
    std::fs::write(
        folder.path().join("hosts"),
        format!("203.0.113.10 {SERVER}\n"),
    )?;
    let mut unshare = Command::new("unshare");
    unshare.current_dir(&folder);
    unshare.envs((group == "secrets").then(|| ("SSL_CERT_FILE", folder.path().join("server.pem"))));
    unshare.env("KEY", "decoy-0123456789-abcdefghijklmnopqrstuvwxyz");
    unshare.args(["--net", "--mount", "bash", "-c", SET_UP]);
    succeed(
        unshare
            .args([&std::env::current_exe()?, fumehood])
            .arg(group),
    )
}

/// The medians of what a client prints: with no sandbox, and in one that has `option`.
pub fn measure(fumehood: &Path, option: &str, part: &str) -> io::Result<[f64; 2]> {
    let (this, mut inside) = (std::env::current_exe()?, Command::new(fumehood));
    inside.args(["run", option, "--env", PART, "--read"]);
    inside.arg(&this).arg("--").arg(&this);
    let mut lanes = [(Command::new(&this), Vec::new()), (inside, Vec::new())];
    for _ in 0..ROUNDS {
        for (client, figures) in &mut lanes {
            let output = client.env(PART, part).stderr(Stdio::inherit()).output()?;
            let figure = String::from_utf8_lossy(&output.stdout).trim().parse();
            figures.push(figure.map_err(|_| io::Error::other(format!("{client:?} failed")))?);
        }
    }
    Ok(lanes.map(|(_, figures)| median(figures)))
}

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures.get(figures.len() / 2).copied().unwrap_or(f64::NAN)
}
