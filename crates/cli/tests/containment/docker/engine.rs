//! Finds the engine under test, and gives it an image made from this machine's programs.

use std::fmt::Write;
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs};

use crate::lab::PROBE;

const PROGRAMS: &str = "bash cat chmod cksum curl cut dd echo env grep head id ipcs kill ln ls mkdir mv \
                        perl python3 rm seq setsid sleep tail touch uname xargs yes";

pub struct Engine {
    pub image: String,
    /// The start of a script: it sets `$docker` to the client, and what that needs to find the engine.
    pub preamble: String,
    pub is_podman: bool,
    pub is_rootless: bool,
    pub has_cgroups: bool,
    /// Podman 4 leaves the scratch to the owner of the image's /tmp.
    pub gives_the_scratch_away: bool,
    /// The group that may use its socket. Podman has none.
    pub group: Option<u32>,
    /// Removes the image when its input closes, as this process ends.
    _janitor: Child,
}

fn answer(client: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(client).args(arguments).output().ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    output.status.success().then(|| text.trim().into())
}

pub static ENGINE: LazyLock<Option<Engine>> = LazyLock::new(|| {
    let named = env::var("FUMEHOOD_DOCKER").unwrap_or("docker".into());
    let client = answer("sh", &["-c", r#"command -v "$0""#, &named])?;
    let info = answer(&client, &["info", "--format={{json .}}"])?;
    let info: serde_json::Value = serde_json::from_str(&info).ok()?;
    let is_podman = info["host"].is_object();
    let is_rootless = info["host"]["security"]["rootless"] == true
        || info["SecurityOptions"].to_string().contains("rootless");
    let is_v2 = info["host"]["cgroupVersion"] == "v2" || info["CgroupVersion"] == "2";

    // A lab has its own home, and none of this process's variables.
    let mut preamble = format!("docker='{client}'\n");
    let mut group = None;
    if is_podman {
        for name in [
            "HOME",
            "XDG_RUNTIME_DIR",
            "CONTAINERS_CONF",
            "CONTAINERS_STORAGE_CONF",
        ] {
            if let Ok(value) = env::var(name) {
                writeln!(preamble, "export {name}='{value}'").unwrap();
            }
        }
    } else {
        let host = ["context", "inspect", "--format={{.Endpoints.docker.Host}}"];
        let host = env::var("DOCKER_HOST")
            .ok()
            .or_else(|| answer(&client, &host))?;
        group = Some(fs::metadata(host.strip_prefix("unix://")?).ok()?.gid());
        writeln!(preamble, "export DOCKER_HOST=${{DOCKER_HOST:-'{host}'}}").unwrap();
    }

    let image = format!("fumehood-test-{}", std::process::id());
    let janitor = Command::new("sh")
        .args(["-c", r#"read -r _; "$1" rmi "$0""#, &image, &client])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn();
    import(&client, &image);
    Some(Engine {
        image,
        preamble,
        is_podman,
        is_rootless,
        has_cgroups: is_v2 || !is_rootless,
        gives_the_scratch_away: !info["version"]["Version"].to_string().starts_with("\"4."),
        group,
        _janitor: janitor.unwrap(),
    })
});

fn import(client: &str, image: &str) {
    let folder = tempfile::tempdir().unwrap();
    let probe = folder.path().join("probe");
    std::os::unix::fs::symlink(&*PROBE, &probe).unwrap();
    let script = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../scripts/import-test-image"
    );
    let imported = Command::new(script)
        .env("FUMEHOOD_DOCKER", client)
        .arg(image)
        .args(PROGRAMS.split_whitespace())
        .arg(probe)
        .status();
    assert!(imported.unwrap().success());
}
