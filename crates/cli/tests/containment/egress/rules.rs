//! Which names, addresses and ports get through.

use std::net::TcpListener;

use super::internet::connected_as_everyone;
use super::python;
use crate::lab::{as_ordinary, eventually};
use crate::landlock::either;
use crate::network::serve;

#[test]
pub fn an_allowed_name_is_reached_and_no_other_is_even_looked_up() {
    connected_as_everyone(|lab, internet| {
        let secret = format!("secret{}.other.test", lab.name());
        let line = format!("curl -sS http://a.site.test https://A.Site.Test.; curl -sS {secret}");
        let ran = internet.inside(lab, "--allow-host a.site.test", &line);
        ran.failed_with("Could not resolve");
        assert_eq!(ran.stdout, "page\npage\n");
        assert_eq!(ran.network_denial("resolve", &secret)["count"], 1);
        assert!(ran.stderr.contains(&format!("denied lookup of {secret}\n")));
        assert!(
            ran.stderr
                .contains(&format!("fix:  --allow-host {secret}\n"))
        );
        assert_eq!(ran.hosts_reached(), ["a.site.test:80", "a.site.test:443"]);
        assert_eq!(ran.control("network", "state"), "enforced");
        assert!(!internet.log("dns").contains(&secret));

        let allowed = internet.inside(
            lab,
            &format!("--allow-host {secret}"),
            &format!("curl -sS {secret}"),
        );
        assert_eq!((allowed.ok(), allowed.stderr.as_str()), ("page", ""));
        eventually("the twin's lookup is logged", || {
            internet.log("dns").contains(&secret)
        });
    });
}

#[test]
pub fn wildcards_ports_groups_and_denials_decide_together() {
    connected_as_everyone(|lab, internet| {
        lab.file(
            "p.toml",
            "version = 1\n[network]\nallow = ['@site']\ndeny = ['no.site.test']\n\
             groups = { site = ['*.site.test'], more = ['other.test:7003'] }",
        );
        let places = "a.b.site.test/80 site.test/80 no.site.test/80 a.site.test/7003 other.test/7003 other.test/80";
        let line = format!(
            "for place in {places}; do bash -c \": </dev/tcp/$place\" 2>/dev/null; printf $?; done"
        );
        assert_eq!(lab.host(&line).ok(), "000000");
        let ran = internet.inside(lab, "--policy p.toml --allow-host @more", &line);
        assert_eq!(ran.ok(), "011101");
        assert_eq!(
            ran.network_denial("resolve", "no.site.test")["rule"],
            "the policy denies no.site.test"
        );
        let port = ran.network_denial("connect", "a.site.test:7003");
        assert_eq!(
            (&port["fix"], &port["count"]),
            (&"--allow-host a.site.test:7003".into(), &1.into())
        );
        assert_eq!(
            internet
                .inside(lab, "--policy p.toml --network open", &line)
                .ok(),
            "001000"
        );
        assert_eq!(
            internet
                .inside(lab, "--policy p.toml --network none", &line)
                .ok(),
            "111111"
        );
    });
}

#[test]
pub fn names_resolve_as_on_the_host_but_for_its_search_domains() {
    connected_as_everyone(|lab, internet| {
        let options = "--allow-host '*.site.test,listed.hosts.test,intranet,BÜCHER.other.test.'";
        let line = "curl -sS listed.hosts.test intranet lame.site.test xn--bcher-kva.other.test x.gone.site.test";
        let ran = internet.inside(lab, options, line);
        ran.failed_with("Could not resolve host: x.gone.site.test");
        assert_eq!(ran.stdout, "page\n".repeat(4));
        assert_eq!(ran.receipt["denials"], serde_json::json!([]));
        assert!(!internet.log("dns").contains("gone.site.test.corp.test"));
    });
}

#[test]
fn without_mounts_a_grant_of_the_hosts_name_servers_does_not_go_round_the_gate() {
    connected_as_everyone(|lab, internet| {
        let secret = format!("secret{}.other.test", lab.name());
        let options = "--allow-host a.site.test --read /etc/resolv.conf --backend";
        let line = format!("head -1 /etc/resolv.conf; curl -sS http://a.site.test {secret}");
        let ran = internet.inside(lab, &format!("{options} landlock"), &line);
        ran.failed_with("Could not resolve");
        assert_eq!(ran.stdout, "nameserver 203.0.113.53\npage\n");
        assert!(!internet.log("dns").contains(&secret));
        (internet.inside(lab, &format!("{options} namespaces"), "true"))
            .refused_with("a grant covers /etc/resolv.conf");
    });
}

#[test]
pub fn a_raw_address_of_either_version_is_refused_at_once_unless_it_is_allowed() {
    // The first SYN is not repeated within the timeout, so a refusal is the answer to that one.
    let line = python(
        r#"for address in "203.0.113.10", "203.0.113.11", "::ffff:203.0.113.11", "2001:db8::10", "2001:db8::11":
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 900)
        print(client.connect_ex((address, 80)), end=" ")"#,
    );
    connected_as_everyone(|lab, internet| {
        let by_name = internet.inside(lab, "--allow-host a.site.test", &line);
        assert_eq!(by_name.ok(), "111 111 111 111 111");
        let fix = &by_name.network_denial("connect", "[2001:db8::11]:80")["fix"];
        assert_eq!(fix, "--allow-host '[2001:db8::11]:80'");
        let one_each = internet.inside(lab, "--allow-host 203.0.113.10,2001:db8::10", &line);
        assert_eq!(one_each.ok(), "0 111 111 0 111");
        let ranges = internet.inside(lab, "--allow-host 203.0.113.0/24,2001:db8::/64", &line);
        assert_eq!(ranges.ok(), "0 0 0 0 0");
    });
}

#[test]
pub fn either_ip_version_inside_reaches_either_outside() {
    connected_as_everyone(|lab, internet| {
        lab.host("curl -sS -4 six.site.test")
            .failed_with("Could not resolve");
        let line = "for version in -4 -6; do curl -sS $version https://six.site.test https://a.site.test; done";
        assert_eq!(
            internet
                .inside(lab, "--allow-host '*.site.test'", line)
                .ok()
                .lines()
                .count(),
            4
        );
    });
}

#[test]
pub fn a_tls_server_name_must_be_allowed_whatever_was_dialled() {
    connected_as_everyone(|lab, internet| {
        let front = format!("front{}.site.test", lab.name());
        let lines = [
            format!("curl -sS --connect-to ::a.site.test: https://{front}"),
            format!("curl -sS --connect-to ::203.0.113.10: https://{front}"),
            format!("curl -sS --connect-to ::a.site.test:8443 https://{front}"),
        ];
        let options = "--allow-host a.site.test,a.site.test:8443,203.0.113.10";
        for line in &lines {
            internet
                .inside(lab, options, line)
                .failed_with("it was the TLS server name");
        }
        assert!(!internet.log("servers").contains(&front));
        let all = lines.join(" && ") + " && curl -sS https://203.0.113.10";
        internet
            .inside(lab, &format!("{options},{front},{front}:8443"), &all)
            .ok();
        assert!(internet.log("servers").contains(&front));
    });
}

#[test]
pub fn no_name_leads_to_the_host_itself() {
    connected_as_everyone(|lab, internet| {
        let port = serve(TcpListener::bind("[::]:0").unwrap());
        let names = ["loop", "loop6", "mapped", "zero", "own", "own6"]
            .map(|name| format!("{name}.site.test:{port}"));
        let urls = format!(
            "{} 203.0.113.77:{port} 203.0.113.2:{port} '[2001:db8::2]:{port}'",
            names.join(" ")
        );
        let line = format!("curl -s {urls}");
        assert_eq!(lab.host(&line).ok(), "decoy".repeat(9));
        let options = format!(
            "--network open --allow-host {},0.0.0.0/0:{port}",
            names.join(",")
        );
        let ran = internet.inside(
            lab,
            &options,
            &format!("{line} mixed.site.test:{port} mixed.site.test"),
        );
        assert_eq!(ran.ok(), "page");
        for name in &names {
            ran.network_denial("connect", name);
        }
        let own = ran.network_denial("connect", &format!("203.0.113.2:{port}"));
        assert_eq!(
            own["fix"],
            format!("--host-port {port}, and connect to localhost")
        );
    });
}

#[test]
pub fn a_private_address_needs_an_exact_name_or_a_range() {
    connected_as_everyone(|lab, internet| {
        let line = "curl -sS private.site.test";
        for vague in ["--allow-host '*.site.test'", "--network open"] {
            internet
                .inside(lab, vague, line)
                .failed_with("fix:  --allow-host private.site.test:80");
        }
        internet
            .inside(lab, "--network open", "curl -sS 10.77.0.10")
            .failed_with("is a private address");
        for meant in ["private.site.test:80", "'*.site.test,10.77.0.0/24'"] {
            assert_eq!(
                internet
                    .inside(lab, &format!("--allow-host {meant}"), line)
                    .ok(),
                "page"
            );
        }
    });
}

#[test]
pub fn datagrams_are_refused_even_when_the_network_is_open() {
    connected_as_everyone(|lab, internet| {
        let send = |word: &str| {
            python(&format!(
                r#"for family, host in (socket.AF_INET, "a.site.test"), (socket.AF_INET6, "2001:db8::10"):
    client = socket.socket(family, socket.SOCK_DGRAM)
    client.settimeout(30); client.connect_ex((host, 443))
    try: client.sendto(b"{word}", (host, 443)); client.recv(9)
    except TimeoutError: pass
    except OSError: print("refused", end=" ")"#
            ))
        };
        let ran = internet.inside(lab, "--network open", &send("inside"));
        assert_eq!(ran.ok(), "refused refused");
        ran.network_denial("send", either("a.site.test:443", "198.18.0.2:443"));
        ran.network_denial("send", "[2001:db8::10]:443");
        lab.host("printf outside >/dev/udp/203.0.113.10/443").ok();
        eventually("the twin arrives", || {
            internet.log("servers").contains("datagram outside")
        });
        assert!(!internet.log("servers").contains("datagram inside"));
    });
}

#[test]
pub fn a_flood_of_denied_names_is_bounded_and_stays_text() {
    let line = python(
        r#"client = socket.socket(socket.AF_INET, socket.SOCK_DGRAM); client.settimeout(30)
client.connect((open("/etc/resolv.conf").read().split()[1] if socket.gethostname() == "fumehood" else "127.0.0.1", 53))
client.send(b"junk")
for label in [b"\x1b[2J$(id)"] + [b"n%d" % number for number in range(1500)]:
    client.send(b"id\1\0\0\1\0\0\0\0\0\0" + bytes([len(label)]) + label + b"\4test\0\0\x10\0\1")
    assert client.recv(512)[3] & 15 == 3"#,
    );
    connected_as_everyone(|lab, internet| {
        let ran = internet.inside(lab, "--allow-host a.site.test", &line);
        ran.ok();
        assert_eq!(ran.network_denial("other", "further targets")["count"], 501);
        assert!(ran.stderr.contains(r"\u{1b}[2J$(id).test") && ran.stderr.lines().count() < 60);
        assert!(!internet.log("dns").contains("n1499.test"));
    });
}

#[test]
fn a_mistaken_flag_says_what_to_type_and_runs_nothing() {
    as_ordinary(|lab| {
        for (flags, expected) in [
            ("--allow-host https://a.site.test/v1", "write a.site.test"),
            ("--allow-host localhost:5432", "--host-port 5432"),
            ("--host-port 8080:80", "write one port"),
            ("--publish 0.0.0.0:8080:80", "write PORT or HOST_PORT:PORT"),
            ("--publish 8080 --host-port 8080", "lead back to itself"),
            (
                "--allow-host a.site.test --read /etc",
                "a grant covers /etc/hosts",
            ),
        ] {
            lab.inside(flags, "echo ran").refused_with(expected);
        }
    });
}
