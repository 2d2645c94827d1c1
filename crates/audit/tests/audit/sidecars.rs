//! Proxies and gateways whose rules are code, or are in a format of their own.

use crate::project::{Json, NETWORK, Project};

const NETWORKS: &str = "networks:\n  inner: {internal: true}\n  outer: {}\n";

fn beside(sidecar: &str, mount: &str, files: &[(&str, &str)]) -> Json {
    let compose = format!(
        "services:\n  codex:\n    image: node:99\n    user: node\n    networks: [inner]\n    volumes: ['{mount}']\n  gate:\n    networks: [inner, outer]\n{sidecar}\n{NETWORKS}"
    );
    Project::new(&[&[("compose.yaml", compose.as_str())], files].concat()).json()
}

fn with_addon(mount: &str, name: &str) -> Json {
    let addon = format!(
        "from mitmproxy import http\ndef request(flow):\n    if flow.request.{name} not in ALLOWED:\n        flow.kill()\n"
    );
    let sidecar = "    image: mitmproxy/mitmproxy:99\n    command: mitmdump -s /gate.py\n    volumes: ['./gate.py:/gate.py:ro']";
    beside(sidecar, mount, &[("gate.py", &addon)])
}

#[test]
fn an_addon_that_trusts_the_host_header_is_loose() {
    assert_eq!(
        with_addon("data:/d", "pretty_host").of("proxy-loose-rule"),
        ["high gate.py:3"]
    );
    assert!(
        with_addon("data:/d", "host")
            .of("proxy-loose-rule")
            .is_empty()
    );
    assert_eq!(with_addon("data:/d", "host").verdict(NETWORK), "unknown");
}

#[test]
fn an_addon_in_the_workspace_is_editable() {
    assert_eq!(
        with_addon(".:/work", "host").of("firewall-editable"),
        ["high compose.yaml:11"]
    );
    assert!(
        with_addon(".:/work:ro", "host")
            .of("firewall-editable")
            .is_empty()
    );
}

#[test]
fn a_gateways_own_list_is_searched() {
    let report = |key: &str| {
        let list = format!("{key}:\n  - pastebin.com\n  - 0.0.0.0/0\n");
        beside(
            "    image: corp/gate:1\n    volumes: ['./policy.yaml:/p.yaml:ro']",
            "data:/d",
            &[("policy.yaml", &list)],
        )
    };
    assert_eq!(
        report("allow").of("firewall-shared-hosting"),
        ["medium policy.yaml:2"]
    );
    assert_eq!(
        report("allow").of("proxy-allows-everything"),
        ["medium policy.yaml:3"]
    );
    assert!(report("deny").of("firewall-shared-hosting").is_empty());
}

#[test]
fn a_name_server_that_forwards_the_root_zone_carries_data_out() {
    let report = |zone: &str| {
        let file = format!("{zone} {{\n  forward . 192.0.2.1\n}}\n");
        beside(
            "    image: coredns/coredns:99\n    volumes: ['./Corefile:/Corefile:ro']",
            "data:/d",
            &[("Corefile", &file)],
        )
        .of("firewall-open-dns")
    };
    assert_eq!(report(".:53"), ["info Corefile:2"]);
    assert!(report("example.org").is_empty());
}

#[test]
fn a_gateway_that_routes_everything_is_permissive() {
    let report = |rule: &str| {
        let script =
            format!("iptables -t nat -A POSTROUTING -j MASQUERADE\niptables -A FORWARD {rule}\n");
        let sidecar =
            "    image: debian:13\n    command: sh /up.sh\n    volumes: ['./up.sh:/up.sh:ro']";
        beside(sidecar, "data:/d", &[("up.sh", &script)]).of("firewall-permissive")
    };
    assert_eq!(report("-i eth0 -j ACCEPT"), ["high up.sh:2"]);
    assert!(report("-j DROP").is_empty());
}

#[test]
fn a_sidecars_secret_in_the_workspace_is_the_agents_too() {
    let report = |mount| {
        beside(
            "    image: corp/gate:1\n    volumes: ['./keys/api_token:/t:ro']",
            mount,
            &[],
        )
        .of("host-credentials")
    };
    assert_eq!(report(".:/work"), ["medium compose.yaml:10"]);
    assert!(report("./src:/work").is_empty());
}

#[test]
fn an_external_network_is_internal_if_the_project_makes_it_so() {
    let agent = (
        "compose.yaml",
        "services:\n  codex:\n    image: node:99\n    networks: [inner]\nnetworks:\n  inner: {external: true}\n",
    );
    let is_open = |other: (&str, &str)| {
        !Project::new(&[agent, other])
            .json()
            .of("no-firewall")
            .is_empty()
    };
    let owner = "services:\n  gate:\n    image: corp/gate:1\n    networks: [inner]\nnetworks:\n  inner: {name: inner, internal: true}\n";
    assert!(!is_open(("gate/compose.yaml", owner)));
    assert!(!is_open((
        "up.sh",
        "docker network create --internal inner\ndocker compose up"
    )));
    assert!(is_open((
        "up.sh",
        "docker network create inner\ndocker compose up"
    )));
}

#[test]
fn a_proxy_that_allows_the_metadata_service_or_a_whole_cloud_is_loose() {
    let squid = "acl ok dst 169.254.169.254\nacl wide dstdomain -n .microsoft.com\nhttp_access allow ok\nhttp_access allow wide\nhttp_access deny all\n";
    let report = beside(
        "    image: ubuntu/squid:99\n    volumes: ['./s.conf:/etc/squid/squid.conf:ro']",
        "data:/d",
        &[("s.conf", squid)],
    );
    assert!(
        report
            .of("proxy-loose-rule")
            .contains(&"high s.conf:1".to_owned())
    );
    assert_eq!(report.of("firewall-wildcard"), ["info s.conf:2"]);
}
