//! Firewalls that are written for nftables or ufw.

use crate::project::{DEVCONTAINER, Json, Project};

fn audit(script: &str, ruleset: &str) -> Json {
    let config = r#"{ "image": "debian:13", "remoteUser": "dev", "capAdd": ["NET_ADMIN"], "postStartCommand": "sudo bash net.sh" }"#;
    Project::new(&[
        (DEVCONTAINER, config),
        ("net.sh", script),
        ("rules.nft", ruleset),
    ])
    .json()
}

fn ruleset(family: &str, policy: &str, rule: &str) -> Json {
    let ruleset = format!(
        "flush ruleset
define WEB = {{ 80, 443 }}
table {family} box {{
  set good {{ type ipv4_addr; elements = {{ 192.0.2.1,
      192.0.2.2 }} }}
  chain out {{
    type filter hook output priority 0; policy {policy};
    oifname \"lo\" accept  # loopback
    ct state established, related accept
    {rule}
  }}
}}
"
    );
    audit("nft -f rules.nft", &ruleset)
}

#[test]
fn a_ruleset_is_judged_like_the_same_iptables_rules() {
    for (policy, rule, mode, allowed, is_hole) in [
        (
            "drop",
            "ip daddr @good tcp dport $WEB counter accept",
            "strict",
            &["192.0.2.1", "192.0.2.2"][..],
            false,
        ),
        (
            "drop",
            "ip daddr { a.org, b.org } accept",
            "strict",
            &["a.org", "b.org"],
            false,
        ),
        (
            "drop",
            "tcp dport $WEB accept comment \"web { }\"",
            "permissive",
            &[],
            true,
        ),
        (
            "drop",
            "meta l4proto { tcp, udp } th dport 22 accept",
            "permissive",
            &[],
            true,
        ),
        ("drop", "meta mark 7 accept", "not_analysed", &[], false),
        (
            "drop",
            "meta skuid proxy accept",
            "not_analysed",
            &[],
            false,
        ),
        (
            "accept",
            "log prefix \"out: \" reject with icmpx type admin-prohibited",
            "strict",
            &[],
            false,
        ),
        (
            "accept",
            "ip daddr 10.0.0.0/8 drop",
            "permissive",
            &[],
            false,
        ),
    ] {
        let report = ruleset("inet", policy, rule);
        let mut hosts = report.allowed();
        hosts.sort_unstable();
        assert_eq!((report.mode(), hosts.as_slice()), (mode, allowed), "{rule}");
        assert_eq!(
            report.of("firewall-open-port"),
            Vec::from_iter(is_hole.then_some("high rules.nft:10")),
            "{rule}"
        );
        assert!(report.of("firewall-no-ipv6").is_empty(), "{rule}");
    }
    assert_eq!(
        ruleset("ip", "drop", "").of("firewall-no-ipv6"),
        ["medium rules.nft:7"]
    );
    assert_eq!(
        ruleset("inet", "drop", "").of("firewall-editable")[1],
        "high net.sh:1"
    );
}

#[test]
fn single_commands_build_a_ruleset_too() {
    let report = audit(
        "nft add table inet box
nft add chain inet box out '{ type filter hook output priority 0 ; policy drop ; }'
nft add rule inet box out ip daddr @good accept
for host in a.org b.org; do nft add element inet box good { $(dig +short $host) }; done
nft add rule inet box out udp dport 53 accept",
        "",
    );
    assert_eq!(report.allowed(), ["a.org", "b.org"]);
    assert_eq!(report.of("firewall-open-dns"), ["medium net.sh:5"]);
    assert_eq!(
        audit("nft -f /etc/elsewhere.nft", "").mode(),
        "not_analysed"
    );
}

#[test]
fn ufw_is_followed() {
    let report = audit(
        "ufw default deny outgoing\nufw allow out to 192.0.2.1 port 443\nufw allow out 22/tcp\nufw --force enable",
        "",
    );
    assert_eq!(report.allowed(), ["192.0.2.1"]);
    assert_eq!(report.of("firewall-open-port"), ["high net.sh:3"]);
}
