//! Pulling from the world's registry, and the network inside an image.

use super::api::{API, SECRET, User, as_a_user};
use crate::images::layout;
use crate::lab::Ran;

const LOGIN: &str = r#"{"auths": {"https://basic.site.test:5443/v1/": {"auth": "bWU6ZGVjb3ktcGFzc3dvcmQ="}}, "credHelpers": {"token.site.test:5443": "mine"}}"#;
const HELPER: &str = "#!/bin/sh\n[ $1$(cat) = gettoken.site.test:5443 ] && echo '{\"Username\": \"me\", \"Secret\": \"decoy-password\"}'";

/// Returns its digest.
fn publish(user: &User) -> String {
    let native = "manifest(busybox(), [file('a', 'pulled')])";
    let digest = layout(
        user.lab,
        "image",
        &format!("write(latest=index(manifest(architecture='s390x'), {native}))"),
    );
    let place = user.internet.folder.join("layouts").join(user.lab.name());
    std::os::unix::fs::symlink(user.lab.home.join("image"), place).unwrap();
    digest
}

/// With an empty cache. `start` is the host's first label and the registry's habit.
fn pull(user: &User, before: &str, start: &str, version: &str) -> Ran {
    let reference = format!(
        "{}/{}{version}",
        start.replacen('/', ".site.test:5443/", 1),
        user.lab.name()
    );
    user.host(
        &format!(
            "rm -rf .cache; {before} fumehood run --receipt $RECEIPT --rootfs {reference} -- cat /a"
        ),
        "",
    )
}

fn requests(user: &User, with: &str) -> Vec<String> {
    let log = user.internet.log("registry");
    log.lines()
        .filter(|it| it.contains(&user.lab.name()) && it.contains(with))
        .map(Into::into)
        .collect()
}

#[test]
fn a_pull_logs_in_as_docker_would_and_a_redirect_gets_no_credential() {
    as_a_user(|user| {
        let digest = publish(user);
        let ran = pull(user, "", "open/plain", "");
        assert!(
            ran.ok() == "pulled" && ran.receipt["image"]["digest"] == digest,
            "{ran:#?}"
        );
        for start in ["basic/plain", "token/plain"] {
            pull(user, "", start, "").refused_with("docker login");
        }
        user.lab
            .file(".docker/config.json", &format!("\u{feff}{LOGIN}\r\n"));
        user.lab.file("../bin/docker-credential-mine", HELPER);
        pull(user, "", "token/plain", "").refused_with("docker-credential-mine was not asked");
        let helpers = format!("FUMEHOOD_CREDENTIAL_HELPERS={}", user.lab.bin().display());
        for start in ["basic/redirecting", "token/redirecting"] {
            assert_eq!(
                pull(user, &helpers, start, &format!("@{digest}")).ok(),
                "pulled"
            );
        }
        let redirected = requests(user, "other /v2/");
        assert!(
            redirected.len() == 6 && redirected.iter().all(|it| it.ends_with("None None")),
            "{redirected:#?}"
        );
    });
}

#[test]
fn a_login_goes_to_no_strangers_realm_and_into_no_message() {
    as_a_user(|user| {
        publish(user);
        let log_in = |host: &str| {
            let login = LOGIN
                .replace("basic", host)
                .replace("credHelpers", "unused");
            user.lab.file(".docker/config.json", &login);
            pull(user, "", &format!("{host}/plain"), "")
        };
        let has_sent_it = || {
            let log = user.internet.log("registry");
            (log.lines()).any(|it| {
                it.starts_with("login") && it.contains(&user.lab.name()) && it.contains("Basic")
            })
        };
        log_in("moved").refused_with("leaves logins to another server");
        log_in("careless").refused_with("your login in cleartext");
        assert!(!has_sent_it() && user.requests_with(&user.lab.name()).is_empty());
        assert!(log_in("token").ok() == "pulled" && has_sent_it());
        assert_eq!(log_in("hiding").ok(), "pulled");

        user.lab.file(
            ".docker/config.json",
            r#"{"auths": {"a.test": "decoy-password"}}"#,
        );
        let mirror =
            "FUMEHOOD_MIRRORS=open.site.test:5443=https://me:decoy-password@open.site.test:5443";
        for (before, said) in [("", "line 1, column"), (mirror, "holds a login")] {
            let ran = pull(user, before, "open/plain", "");
            ran.refused_with(said);
            assert!(!format!("{ran:?}").contains("decoy-password"), "{ran:#?}");
        }
    });
}

#[test]
fn a_registry_with_tls_leads_a_pull_to_no_server_without() {
    as_a_user(|user| {
        publish(user);
        let (starts, asked) = (["careless/plain", "open/luring"], || {
            user.requests_with(&user.lab.name()).len()
        });
        for start in starts {
            pull(user, "", start, "").refused_with("which has no TLS");
        }
        assert_eq!(asked(), 0);
        let insecure =
            r#"{"insecure-registries": ["careless.site.test:5443", "open.site.test:5443"]}"#;
        user.lab.file(".config/docker/daemon.json", insecure);
        for start in starts {
            pull(user, "", start, "");
        }
        assert_eq!(asked(), 2);
    });
}

#[test]
fn a_registry_is_asked_for_a_layer_once_and_cannot_borrow_anothers() {
    as_a_user(|user| {
        publish(user);
        let blobs_from = |host: &str| {
            let (name, asked) = (user.lab.name(), format!("{host} /v2/plain/"));
            user.host(
                &format!("fumehood image pull {host}.site.test:5443/plain/{name}"),
                "",
            )
            .ok();
            requests(user, &asked)
                .iter()
                .filter(|it| it.contains("/blobs/") && !it.contains("bytes=0-0"))
                .count()
        };
        // The configuration is asked for each time, and the two layers once.
        assert_eq!(["open", "open", "second"].map(blobs_from), [3, 4, 3]);
        let of_another = format!(
            "fumehood image pull open.site.test:5443/lacking/{}",
            user.lab.name()
        );
        user.host(&of_another, "").failed_with("BLOB_UNKNOWN");
    });
}

#[test]
fn a_cached_layer_with_no_marks_still_runs_and_a_registry_must_send_it_again() {
    as_a_user(|user| {
        publish(user);
        let reference = format!("open.site.test:5443/plain/{}", user.lab.name());
        let blobs_after = |line: &str| {
            user.host(&format!("fumehood {line}"), "").ok();
            (requests(user, "/blobs/").iter())
                .filter(|it| !it.contains("bytes=0-0"))
                .count()
        };
        let pull = format!("image pull {reference}");
        assert_eq!(blobs_after(&pull), 3);
        let layers = ".cache/fumehood/images/layers";
        let trees = || user.host(&format!("ls -id {layers}/*/tree"), "").stdout;
        let unpacked = trees();
        user.host(&format!("rm {layers}/*/from-*"), "").ok();

        let run = format!("run --rootfs {reference} -- grep pulled /a");
        // The configuration is asked for at each pull, and the two layers until they are marked again.
        assert_eq!([&run, &pull, &pull].map(|it| blobs_after(it)), [3, 6, 7]);
        assert_eq!(trees(), unpacked);
    });
}

#[test]
fn a_pull_outlasts_a_busy_or_broken_server_and_believes_no_lying_one() {
    as_a_user(|user| {
        let digest = publish(user);
        for habit in ["busy", "breaking", "forgetful"] {
            assert_eq!(pull(user, "", &format!("open/{habit}"), "").ok(), "pulled");
        }
        assert_eq!(
            requests(user, "breaking")
                .iter()
                .filter(|it| it.contains("bytes="))
                .count(),
            3
        );

        let absent = pull(user, "", "open/plain/absent", "");
        absent.refused_with("NAME_UNKNOWN");
        assert!(!absent.stderr.contains('\x1b') && requests(user, "absent").len() == 1);
        pull(user, "", "open/endless", "").refused_with("passes 4 MiB");
        let other = format!("@sha256:{}", "0".repeat(64));
        pull(user, "", "open/lying", &other).refused_with("igest");
        layout(user.lab, "image", "image(busybox())");
        pull(user, "", "open/lying", "").refused_with("does not have that digest");
        assert!(
            !user
                .host("fumehood image ls", "")
                .ok()
                .contains(digest.get(7..19).unwrap())
        );
    });
}

#[test]
fn a_pull_uses_mirrors_proxies_and_private_authorities() {
    as_a_user(|user| {
        publish(user);
        let untrusting = "env -i HOME=$HOME PATH=$PATH";
        pull(user, untrusting, "open/plain", "").refused_with("SSL_CERT_FILE");
        user.host(
            "install -D $SSL_CERT_FILE .docker/certs.d/open.site.test:5443/ca.crt",
            "",
        )
        .ok();
        assert_eq!(pull(user, untrusting, "open/plain", "").ok(), "pulled");

        pull(user, "", "far/plain", "").refused_with("cannot pull");
        assert_eq!(
            pull(
                user,
                "HTTPS_PROXY=http://worker:hunter2@203.0.113.80:3128",
                "far/plain",
                ""
            )
            .ok(),
            "pulled"
        );
        let mirrors = "FUMEHOOD_MIRRORS=far.site.test:5443=https://open.site.test:1,far.site.test:5443=open.site.test:5443";
        assert_eq!(pull(user, mirrors, "far/plain", "").ok(), "pulled");

        // This world's resolver knows no Docker Hub.
        let hub = format!("fumehood run --rootfs plain/{} -- cat /a", user.lab.name());
        user.lab.file(".config/docker/daemon.json", "{}");
        user.host(&hub, "").refused_with("index.docker.io");
        user.lab.file(
            ".config/docker/daemon.json",
            r#"{"registry-mirrors": ["https://open.site.test:5443/"]}"#,
        );
        assert_eq!(user.host(&hub, "").ok(), "pulled");
        assert_eq!(user.host(&format!("unshare -Unc {hub}"), "").ok(), "pulled");
    });
}

#[test]
fn the_gate_and_its_secrets_work_in_an_image() {
    as_a_user(|user| {
        let libraries =
            "re.findall(r'/\\S+', subprocess.check_output(['ldd', '/usr/bin/curl'], text=True))";
        layout(
            user.lab,
            "image",
            &format!(
                "import re; image(busybox(), [program(it, it) for it in ['/usr/bin/curl', *{libraries}]], pack='')"
            ),
        );
        let (root, line) = (
            "--rootfs ./image --user root",
            format!("curl -sS http://www.site.test; get {API}"),
        );
        user.inside(root, &line).failed_with("Could not resolve");
        assert_eq!(
            user.inside(
                &format!("{root} {SECRET} --allow-host www.site.test"),
                &line
            )
            .ok(),
            "page\nwelcome in 2.0"
        );
    });
}
