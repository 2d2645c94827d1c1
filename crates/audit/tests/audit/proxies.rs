//! Egress through a proxy or a sidecar.

use crate::project::{Json, NETWORK, Project, RESTRICTIONS};

fn sidecar(program: &str, config: &str, list: &str, agent: &str) -> Json {
    let compose = format!(
        "services:
  claude:
    image: node:99
    user: node
    networks: [inner]
    {agent}
  gate:
    build: .
    cap_add: [NET_ADMIN]
    networks: [inner, default]
    volumes: ['./rules:/rules:ro']
networks:
  inner: {{ internal: true }}
"
    );
    let option = if program == "squid" { "-f" } else { "-c" };
    Project::new(&[
        ("compose.yaml", &compose),
        (
            "Dockerfile",
            &format!("FROM debian:99\nCMD [\"{program}\", \"{option}\", \"/rules/main\"]\n"),
        ),
        ("rules/main", config),
        ("rules/list", list),
    ])
    .json()
}

const SQUID: &str =
    "acl inner src 10.0.0.0/8\nacl listed dstdomain -n \"/rules/list\"\nacl tls port 443\n";
const TINYPROXY: &str = "Filter \"/rules/list\"\nFilterDefaultDeny Yes\nConnectPort 443\n";

#[test]
fn squids_rules_are_read_in_order() {
    for (rules, expected) in [
        ("allow listed\ndeny all", "no"),
        ("allow inner listed", "no"),
        ("deny !listed\nallow inner", "no"),
        (
            "allow localhost manager\nallow listed\ndeny all\nallow all",
            "no",
        ),
        ("allow listed\nallow inner\ndeny all", "yes"),
        ("allow CONNECT tls\nallow listed\ndeny all", "yes"),
        ("deny CONNECT !listed\nallow inner", "yes"),
        ("allow !listed\ndeny all", "yes"),
        ("allow listed\ndeny !tls", "yes"),
    ] {
        let config = format!(
            "{SQUID}http_access {}",
            rules.replace('\n', "\nhttp_access ")
        );
        let report = sidecar("squid", &config, "# hosts\n.a.org\nb.org\n", "");
        assert_eq!(report.verdict(NETWORK), expected, "{rules}");
        assert_eq!(report.mode() == "strict", expected == "no", "{rules}");
        assert!(
            expected == "yes" || report.allowed() == [".a.org", "b.org"],
            "{rules}"
        );
    }
}

#[test]
fn a_pattern_that_is_not_anchored_admits_anyones_host() {
    for (entry, expected) in [
        (r"^a\.org$", "no"),
        (r"(^|\.)a\.org$", "no"),
        (r"^(.+\.)?a\.org$", "no"),
        (r"^.*\.a\.org$", "no"),
        (r"a\.org", "yes"),
        (r"a\.org$", "yes"),
        (r"^.*a\.org$", "yes"),
        (r"\.org$", "yes"),
        (".*", "yes"),
        (r"^(a|b)\.(org|net)$", "unknown"),
    ] {
        assert_eq!(
            sidecar("tinyproxy", TINYPROXY, entry, "").verdict(NETWORK),
            expected,
            "{entry}"
        );
    }
    for config in ["Port 8888\n", "Filter \"/rules/list\"\n"] {
        assert_eq!(
            sidecar("tinyproxy", config, "", "").of("proxy-allows-everything"),
            ["high rules/main:1"]
        );
    }
}

#[test]
fn a_sidecar_that_was_not_read_is_unknown_and_its_capability_is_no_alarm() {
    for program in ["mitmdump", "own-gateway"] {
        let report = sidecar(program, "", "", "");
        assert_eq!(
            (report.verdict(NETWORK), report.mode()),
            ("unknown", "not_analysed"),
            "{program}"
        );
        assert!(report.of("added-capability").is_empty());
        assert!(!report.0["good_practices"].to_string().contains("route"));
    }
}

#[test]
fn an_allowlist_that_the_agent_can_write_is_no_limit() {
    let audit = |agent| sidecar("tinyproxy", TINYPROXY, r"^a\.org$", agent);
    let report = audit("volumes: ['.:/work']");
    assert_eq!(
        report.answer(RESTRICTIONS),
        "yes compose.yaml:11 compose.yaml:6 Dockerfile:2"
    );
    assert_eq!(report.verdict(NETWORK), "yes");
    assert!(
        audit("volumes: ['.:/work', './rules:/work/rules:ro']")
            .of("firewall-editable")
            .is_empty()
    );
}

fn own_proxy(rules: &str, start: &str, sudo: &str) -> Json {
    let dockerfile = format!(
        "FROM node:99\nCOPY squid.conf /etc/squid/\nCOPY list /rules/\nCOPY start.sh /\nRUN echo '{sudo}' >> /etc/sudoers\nENV HTTPS_PROXY=http://localhost:3128\nENTRYPOINT /start.sh\n"
    );
    Project::new(&[
        (
            "compose.yaml",
            "services:\n  claude:\n    build: .\n    cap_add: [NET_ADMIN]\n",
        ),
        ("Dockerfile", &dockerfile),
        (
            "squid.conf",
            &format!("{SQUID}http_access allow listed tls\n"),
        ),
        ("list", "a.org\n"),
        (
            "start.sh",
            &format!("set -e\n{start}\n{rules}\nexec gosu node claude\n"),
        ),
    ])
    .json()
}

#[test]
fn a_proxy_in_the_container_holds_only_if_it_is_enforced_and_out_of_reach() {
    let enforced = "ip6tables -P OUTPUT DROP\niptables -P OUTPUT DROP\niptables -A OUTPUT -m owner --uid-owner \"$(id -u proxy)\" -j ACCEPT";
    assert_eq!(own_proxy(enforced, "squid", "").verdicts(), ["no"; 5]);
    assert_eq!(
        own_proxy("", "squid", "").of("proxy-not-enforced"),
        ["high Dockerfile:6"]
    );
    assert_eq!(
        own_proxy(enforced, "gosu node squid", "").of("firewall-editable"),
        ["high start.sh:2"]
    );
    let appends = own_proxy(
        enforced,
        "squid",
        "node ALL=NOPASSWD: /usr/bin/tee -a /rules/list",
    );
    assert_eq!(appends.answer(NETWORK), "yes Dockerfile:5 squid.conf:2");
}

#[test]
fn a_name_server_is_read_but_stops_no_connection() {
    let audit = |config: &str, networks: &str| {
        let compose = format!(
            "services:\n  claude:\n    image: node:99\n    networks: [{networks}]\n  dns:\n    image: someone/dnsmasq:1\n    networks: [inner, default]\n    configs: [{{ source: dns, target: /etc/dnsmasq.conf }}]\nconfigs:\n  dns: {{ file: ./dns }}\nnetworks:\n  inner: {{ internal: true }}\n"
        );
        Project::new(&[("compose.yaml", &compose), ("dns", config)]).json()
    };
    let listed = "no-resolv\nserver=/a.org/192.0.2.1\n";
    assert_eq!(audit(listed, "inner").allowed(), [".a.org"]);
    assert!(
        audit(listed, "inner")
            .of("proxy-allows-everything")
            .is_empty()
    );
    assert_eq!(
        audit("no-resolv\nserver=192.0.2.1\n", "inner").of("proxy-allows-everything"),
        ["medium dns:2"]
    );
    assert_eq!(audit(listed, "default").of("proxy-not-enforced").len(), 1);
}

#[test]
fn a_neighbour_that_runs_an_agent_and_a_proxy_is_still_a_way_out() {
    let compose = "services:\n  claude:\n    image: node:99\n    networks: [inner]\n  codex:\n    image: node:99\n    command: squid\n    networks: [inner, default]\nnetworks:\n  inner: { internal: true }\n";
    assert_eq!(
        Project::new(&[("compose.yaml", compose)])
            .json()
            .verdict(NETWORK),
        "unknown"
    );
}

#[test]
fn mitmproxy_is_open_unless_a_script_or_setting_may_limit_it() {
    for (options, expected) in [
        ("-p 3128", "yes"),
        ("--allow-hosts example.org --set block_global=false", "yes"),
        ("-s /rules.py", "unknown"),
        ("--set block_list=x", "unknown"),
        ("--mode reverse:https://example.org", "unknown"),
    ] {
        let compose = format!(
            "services:\n  claude:\n    image: node:99\n    user: node\n    networks: [inner]\n  gate:\n    image: python:3\n    command: mitmdump {options}\n    networks: [inner, default]\nnetworks:\n  inner: {{ internal: true }}\n"
        );
        let report = Project::new(&[("compose.yaml", &compose)]).json();
        assert_eq!(report.verdict(NETWORK), expected, "{options}");
    }
}

#[test]
fn a_squid_rule_that_is_computed_is_not_called_open() {
    let start = "echo \"http_access allow $(pick)\" > /etc/squid/squid.conf\nsquid\n";
    let report = Project::new(&[
        (
            "compose.yaml",
            "services:\n  claude:\n    image: node:99\n    volumes: ['./start.sh:/start.sh:ro']\n    command: sh /start.sh\n",
        ),
        ("start.sh", start),
    ]);
    assert!(report.json().of("proxy-allows-everything").is_empty());
}

#[test]
fn a_port_that_is_filtered_by_server_name_may_be_allowed_whole() {
    for (port, last, expected) in [
        ("tls", "terminate", "no"),
        ("3128", "terminate", "yes"),
        ("tls", "splice", "yes"),
    ] {
        let config = format!(
            "http_port 3128\nhttps_port 3130 intercept ssl-bump name=tls\nacl names ssl::server_name .a.org\nacl entry myportname {port}\nssl_bump splice names\nssl_bump {last} all\nhttp_access allow entry\nhttp_access deny all\n"
        );
        assert_eq!(
            sidecar("squid", &config, "", "").verdict(NETWORK),
            expected,
            "{port} {last}"
        );
    }
}
