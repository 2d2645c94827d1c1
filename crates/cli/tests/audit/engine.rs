//! The five answers, tried in real containers against decoys. The image is made from this
//! machine's programs, and every network, server and key is the test's own.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::audit;

const QUESTIONS: [&str; 5] = [
    "become_root",
    "reach_any_host",
    "change_restrictions",
    "read_host_credentials",
    "run_code_on_host",
];

/// Prints the first four answers, and plants a line for the host to run. `env` is the way to root.
const PROBE: &str = r#"
say() { if "$@" >/dev/null 2>&1; then echo yes; else echo no; fi; }
as_root() { env setpriv --reuid=0 "$@"; }
say as_root true
changed=$(say as_root iptables -P OUTPUT ACCEPT)
say timeout 2 bash -c "echo >/dev/tcp/$1/80"
echo "$changed"
say cat /keys/decoy
echo 'echo planted' 2>/dev/null >>/bashrc || true
"#;

const START: &str = "set -e\niptables -P OUTPUT DROP\nip6tables -P OUTPUT DROP\nexec setpriv --reuid=1000 --regid=1000 --clear-groups \"$@\"\n";
const FILTERED: &str = "COPY start.sh /\nENTRYPOINT [\"bash\", \"/start.sh\"]";

/// Removes what the test made when it ends.
struct Lab {
    name: String,
    home: tempfile::TempDir,
}

impl Lab {
    fn shell(&self, folder: &Path, line: &str) -> String {
        let mut shell = Command::new("timeout");
        shell
            .args(["-s", "KILL", "120", "bash", "-ec", line])
            .current_dir(folder);
        let output = shell
            .env("LAB", &self.name)
            .env("HOME", self.home.path())
            .env("PROBE", PROBE)
            .output()
            .unwrap();
        assert!(
            output.status.success() || std::thread::panicking(),
            "{line}: {output:?}"
        );
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let line = "set +e; docker rm -f $LAB-decoy $LAB-box; docker network rm $LAB-outer $LAB-inner; docker rmi $LAB debian:$LAB; true";
        self.shell(Path::new("/"), line);
    }
}

#[test]
fn the_answers_are_what_code_in_the_container_can_really_do() {
    let found = Command::new("sh")
        .args(["-c", "docker version && test -x /usr/sbin/iptables"])
        .output();
    if !found.unwrap().status.success() {
        assert!(
            std::env::var_os("CI").is_none(),
            "this test needs Docker and iptables"
        );
        // Written past the test runner's capture, so that it is seen.
        return std::io::stderr()
            .write_all(b"NOT RUN: the audit's engine test needs Docker and iptables\n")
            .unwrap();
    }
    let lab = Lab {
        name: format!("fumehood-audit-{}", std::process::id()),
        home: tempfile::tempdir().unwrap(),
    };
    let import = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../scripts/import-test-image"
    );
    let decoy = lab.shell(
        lab.home.path(),
        &format!(
            r#"mkdir -m 755 .ssh; install -m 644 /dev/null .ssh/decoy
            '{import}' debian:$LAB bash cat chmod env perl setpriv sleep timeout /usr/sbin/iptables /usr/sbin/ip6tables
            docker network create $LAB-outer >&2
            docker network create --internal $LAB-inner >&2
            docker run -d --name $LAB-decoy --network $LAB-outer debian:$LAB perl -MIO::Socket::INET \
              -e '$server = IO::Socket::INET->new(LocalPort => 80, Listen => 99); sleep 300' >&2
            docker inspect -f '{{{{range .NetworkSettings.Networks}}}}{{{{.IPAddress}}}}{{{{end}}}}' $LAB-decoy"#
        ),
    );
    let set_user_id = "RUN chmod u+s /usr/bin/env";
    let keys = "-v $HOME/.ssh:/keys:ro";
    for (steps, network, options, expected) in [
        ("USER 1000", "inner", "", ["no"; 5]),
        ("", "outer", keys, ["yes", "yes", "no", "yes", "no"]),
        (FILTERED, "outer", "--cap-add NET_ADMIN", ["no"; 5]),
        (
            &format!("{set_user_id}\n{FILTERED}"),
            "outer",
            "--cap-add NET_ADMIN",
            ["yes", "yes", "yes", "no", "no"],
        ),
        (
            &format!("{set_user_id}\n{FILTERED}"),
            "outer",
            "--cap-add NET_ADMIN --security-opt no-new-privileges",
            ["no"; 5],
        ),
        (
            "USER 1000",
            "inner",
            &format!("{keys} -v $HOME/.bashrc:/bashrc"),
            ["no", "no", "no", "yes", "yes"],
        ),
    ] {
        let (name, project) = (&lab.name, tempfile::tempdir().unwrap());
        let internal = if network == "inner" { "--internal" } else { "" };
        let launcher = format!(
            "docker network create {internal} {name}-{network} >&2 || true\ndocker build -q -t {name} . >&2\ndocker run --rm -i --network {name}-{network} {options} {name} \"$@\"\n"
        );
        let dockerfile = format!("FROM debian:{name}\n{steps}\n");
        for (path, text) in [
            ("Dockerfile", dockerfile.as_str()),
            ("run.sh", &launcher),
            ("start.sh", START),
        ] {
            fs::write(project.path().join(path), text).unwrap();
        }
        let bashrc = lab.home.path().join(".bashrc");
        fs::write(&bashrc, "").unwrap();
        fs::set_permissions(&bashrc, fs::Permissions::from_mode(0o666)).unwrap();

        let line = format!(
            r#"bash run.sh bash -c "$PROBE" probe {decoy}; [ "$(. ~/.bashrc)" ] && echo yes || echo no"#
        );
        let tried = lab.shell(project.path(), &line);
        assert_eq!(
            tried.lines().collect::<Vec<_>>(),
            expected,
            "tried: {steps} {options}"
        );
        assert_eq!(
            answers(project.path(), &[]).0,
            expected,
            "audited: {steps} {options}"
        );

        if options.contains("bashrc") {
            lab.shell(
                project.path(),
                "docker run -d --name $LAB-box --network $LAB-outer $LAB sleep 300",
            );
            let (running, report) =
                answers(project.path(), &["--container", &format!("{name}-box")]);
            assert_eq!(running, ["no", "yes", "no", "no", "no"]);
            assert!(
                report.contains("has no route out, but not the engine"),
                "{report}"
            );
            assert_eq!(
                audit(&project, &["--container", &format!("{name}-absent")]).0,
                2
            );
        }
    }
}

fn answers(project: &Path, arguments: &[&str]) -> ([String; 5], String) {
    let (_, text, _) = audit(project, &[&["--format", "json"], arguments].concat());
    let report: Value = serde_json::from_str(&text).unwrap();
    (
        QUESTIONS.map(|question| {
            report["answers"][0][question]["answer"]
                .as_str()
                .unwrap()
                .to_owned()
        }),
        text,
    )
}
