//! Behind a company's proxy and its certificate authority.

use super::internet::connected_as_everyone;

const PROXY: &str = "HTTPS_PROXY=http://worker:hunter2@203.0.113.80:3128";

#[test]
pub fn the_gate_uses_the_hosts_proxy_and_the_sandbox_never_sees_its_password() {
    connected_as_everyone(|lab, internet| {
        let options = "--allow-host far.site.test,far.site.test:7000";
        let fetch =
            "curl -sS https://far.site.test && bash -c 'head -1 </dev/tcp/far.site.test/7000'";
        internet
            .inside(lab, options, fetch)
            .failed_with("Could not resolve");
        let ran = internet.inside_after(
            PROXY,
            lab,
            options,
            &format!("{fetch}; env >&2; cat /proc/*/environ /etc/* >&2; true"),
        );
        assert_eq!(ran.ok(), "page\ngreeting");
        assert!(ran.stderr.contains("HOME=") && !format!("{ran:?}").contains("hunter2"));
        assert!(
            ran.control("network", "evidence")
                .contains("203.0.113.80:3128")
        );
    });
}

#[test]
pub fn no_proxy_goes_direct_and_the_rules_hold_behind_a_proxy() {
    connected_as_everyone(|lab, internet| {
        let before = format!("{PROXY} NO_PROXY=localhost,direct.site.test");
        let line = "curl -s https://direct.site.test https://other.test https://loop.site.test \
                    https://private.site.test https://mixed.site.test https://via.site.test";
        let ran = internet.inside_after(&before, lab, "--allow-host '*.site.test'", line);
        assert_eq!(ran.ok(), "page\npage");
        let log = internet.log("proxy");
        assert!(log.contains("via.site.test:443"), "{log}");
        for name in [
            "direct.site",
            "other.test",
            "loop.site",
            "private.site",
            "mixed.site",
        ] {
            assert!(!log.contains(name), "{log}");
        }
    });
}

#[test]
pub fn a_proxys_refusal_is_explained_without_its_password() {
    connected_as_everyone(|lab, internet| {
        for (proxy, url, expected) in [
            (
                "http://worker:hunter3@203.0.113.80:3128",
                "https://far.site.test",
                "the right user and password",
            ),
            (
                "http://worker:hunter2@203.0.113.80:3128",
                "http://far.site.test",
                "answered 403",
            ),
            (
                "http://worker:hunter2@203.0.113.80:1",
                "https://far.site.test",
                "is unreachable",
            ),
            (
                "socks5://worker:hunter2@203.0.113.80",
                "https://far.site.test",
                "is not an http:// proxy",
            ),
        ] {
            let before = format!("https_proxy={proxy}");
            let ran = internet.inside_after(
                &before,
                lab,
                "--allow-host far.site.test",
                &format!("curl -s {url}"),
            );
            assert!(ran.code != 0 && ran.stderr.contains(expected), "{ran:#?}");
            assert!(!format!("{ran:?}").contains("hunter"));
        }
    });
}

#[test]
pub fn the_hosts_authorities_are_trusted_without_the_keys_beside_them() {
    connected_as_everyone(|lab, internet| {
        let authority = std::fs::read_to_string(internet.folder.join("ca.pem")).unwrap();
        let key = "-----BEGIN PRIVATE KEY-----\ndecoy\n-----END PRIVATE KEY-----\n";
        lab.file(
            "certs/both.pem",
            &format!("{key}# ours\n{authority}{key}").replace('\n', "\r\n"),
        );
        lab.host("ln -s both.pem certs/$(openssl x509 -hash -noout -in certs/both.pem).0")
            .ok();
        let fetch =
            super::python(r#"import urllib.request as u; u.urlopen("https://a.site.test")"#);
        let run = |setting: &str| {
            let line = format!("{fetch} && ! grep -r decoy /etc/fumehood");
            lab.host_with(
                &format!(r#"{setting} fumehood run --allow-host a.site.test -c "$1""#),
                &[&line],
            )
        };
        run("").failed_with("CERTIFICATE_VERIFY_FAILED");
        run("SSL_CERT_FILE=certs/both.pem").ok();
        run("SSL_CERT_DIR=$PWD/certs").ok();
    });
}
