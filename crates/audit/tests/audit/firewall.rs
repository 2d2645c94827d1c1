//! Following a firewall script's order and branches.

use crate::project::{DEVCONTAINER, Json, Project};

fn started_by(hook: &str, script: &str) -> Json {
    let config = format!(
        r#"{{ "image": "debian:13", "remoteUser": "dev", "capAdd": ["NET_ADMIN"], "containerEnv": {{ "MODE": "open" }}, {hook} }}"#
    );
    Project::new(&[(DEVCONTAINER, &config), ("net.sh", script)]).json()
}

fn audit(script: &str) -> Json {
    started_by(r#""postStartCommand": "sudo bash net.sh""#, script)
}

fn mode(report: &Json) -> &str {
    report.mode()
}

fn allowed(report: &Json) -> Vec<&str> {
    report.allowed()
}

#[test]
fn the_mode_is_what_the_last_reachable_rule_leaves() {
    for (script, expected) in [
        ("iptables -P OUTPUT DROP", "strict"),
        ("iptables -A OUTPUT -j REJECT", "strict"),
        (
            "iptables -P OUTPUT DROP\niptables -P OUTPUT ACCEPT",
            "permissive",
        ),
        (
            "iptables -P OUTPUT DROP\niptables -I OUTPUT -j ACCEPT",
            "permissive",
        ),
        ("iptables -A OUTPUT -j DROP\niptables -F", "permissive"),
        (
            "iptables -P INPUT DROP\niptables -A OUTPUT -o lo -j ACCEPT",
            "permissive",
        ),
        ("iptables -F\nexit 0\niptables -P OUTPUT DROP", "permissive"),
        (
            "close() { iptables -P OUTPUT DROP; }\niptables -F",
            "permissive",
        ),
        (
            "for tool in iptables ip6tables; do $tool -w -P OUTPUT DROP; done",
            "strict",
        ),
        (
            "iptables -N OUT\niptables -A OUTPUT -j OUT\niptables -A OUT -j DROP",
            "strict",
        ),
        (
            "iptables-restore <<EOF\n*filter\n:OUTPUT DROP [0:0]\nCOMMIT\nEOF",
            "strict",
        ),
        (
            "for n in 1 2; do r=$(curl x.org) && [ \"$r\" ] && break; r=; done\n[ -z \"$r\" ] && exit 1\niptables -P OUTPUT DROP",
            "strict",
        ),
        (
            "for n in 1 2; do if ping x; then break; fi; [ $n = 2 ] && exit 1; done\niptables -P OUTPUT DROP",
            "strict",
        ),
        (
            "need() { if which $1; then return; fi; exit 1; }\nneed dig\niptables -P OUTPUT DROP",
            "strict",
        ),
        (
            "ok=0\nwhile read -r a; do ok=1; done\n[ $ok = 1 ] || exit 1\niptables -P OUTPUT DROP",
            "strict",
        ),
        (
            "iptables -F\nexit 1\niptables -P OUTPUT DROP",
            "not_analysed",
        ),
        ("echo iptables -P OUTPUT DROP", "none"),
        ("nft -f /etc/nftables.conf", "not_analysed"),
    ] {
        assert_eq!(mode(&audit(script)), expected, "{script}");
    }
}

#[test]
fn sudo_hides_the_containers_variables_unless_told_to_keep_them() {
    let script = "if [ \"$MODE\" = open ]; then iptables -F; exit 0; fi\niptables -P OUTPUT DROP";
    assert_eq!(mode(&audit(script)), "strict");
    assert_eq!(
        mode(&started_by(
            r#""postStartCommand": "sudo -E bash net.sh""#,
            script
        )),
        "permissive"
    );
}

#[test]
fn the_allowlist_has_what_reaches_an_accepting_rule_and_nothing_else() {
    let report = audit(
        r#"allow() { for ip in $(getent hosts "$1" | cut -d' ' -f1); do ipset add "$2" "$ip"; done; }
HOSTS=(api.anthropic.com)
HOSTS+=("docs.example.org")
for host in "${HOSTS[@]}"; do allow "$host" used; done
allow unused.example.org unused
while read -r host; do allow "$host" used; done <<EOF
one.example.org # not.example.org
EOF
iptables -A OUTPUT -m set --match-set used dst -j ACCEPT
iptables -P OUTPUT DROP
curl https://probe.example.org && exit 1
"#,
    );
    assert_eq!(
        allowed(&report),
        ["api.anthropic.com", "docs.example.org", "one.example.org"]
    );
    assert_eq!(report.0["firewalls"][0]["allowed_count"], 3);
    assert_eq!(
        report.0["firewalls"][0]["allowed"][0]["purpose"],
        "a model provider"
    );
}

#[test]
fn failing_open_needs_an_early_end_while_traffic_is_allowed() {
    let fetch = "ranges=$(curl https://example.org/ranges)";
    let close = "iptables -P OUTPUT DROP";
    for (script, expected) in [
        (format!("set -e\n{fetch}\n{close}"), vec!["high net.sh:2"]),
        (
            format!("{fetch}\n[ -n \"$ranges\" ] || exit 1\n{close}"),
            vec!["high net.sh:2"],
        ),
        (
            format!("command -v ipset || exit 0\n{close}"),
            vec!["medium net.sh:1"],
        ),
        (
            format!("if grep -q x /proc/modules; then {close}; fi"),
            vec!["medium net.sh:1"],
        ),
        (format!("{fetch}\n{close}"), vec![]),
        (format!("iptables -S | grep -q DROP || {close}"), vec![]),
        (
            format!("iptables -C OUTPUT -j DROP && exit 0\n{close}"),
            vec![],
        ),
        (format!("set -e\n{close}\n{fetch}"), vec![]),
        (format!("set -e\n{fetch} || true\n{close}"), vec![]),
        (
            format!(
                "set -e\nshut() {{ [ $? = 0 ] || {close}; }}\ntrap shut EXIT\n{fetch}\n{close}"
            ),
            vec![],
        ),
        (
            format!("set -e\n{fetch}\nif grep -q x /y; then {close}; else {close}; fi"),
            vec!["high net.sh:2"],
        ),
    ] {
        assert_eq!(
            audit(&script).of("firewall-fails-open"),
            expected,
            "{script}"
        );
    }
}

#[test]
fn rules_from_a_create_hook_are_gone_after_a_restart() {
    let report = started_by(
        r#""postCreateCommand": "sudo bash net.sh""#,
        "iptables -P OUTPUT DROP",
    );
    assert_eq!(
        report.of("firewall-not-run"),
        [format!("high {DEVCONTAINER}:1")]
    );
}

#[test]
fn a_script_that_is_not_in_the_project_is_not_analysed_rather_than_no_firewall() {
    let report = started_by(
        r#""postStartCommand": "sudo /opt/lockdown.sh", "extensions": ["anthropic.claude-code"]"#,
        "",
    );
    assert_eq!(mode(&report), "not_analysed");
    assert!(report.of("no-firewall").is_empty());
    assert_eq!(report.status(2), "not_checked");
}

#[test]
fn a_sidecars_entrypoint_filters_the_service_that_shares_its_network() {
    let compose = "services:\n  app:\n    image: debian:13\n    network_mode: service:gate\n  gate:\n    build: .\n    cap_add: [NET_ADMIN]\n";
    let report = Project::new(&[
        (
            ".devcontainer.json",
            r#"{ "dockerComposeFile": "compose.yaml", "service": "app" }"#,
        ),
        ("compose.yaml", compose),
        (
            "Dockerfile",
            "FROM debian:13\nCOPY *.sh /\nENTRYPOINT [\"/gate.sh\"]\n",
        ),
        (
            "gate.sh",
            "#!/bin/sh\niptables -P OUTPUT DROP\nip6tables -P OUTPUT DROP\nexec sleep infinity\n",
        ),
    ])
    .json();
    assert_eq!(mode(&report), "strict");
    assert_eq!(report.status(2), "passed");
    assert!(report.of("root-defeats-firewall").is_empty());
}

#[test]
fn a_set_is_filled_by_dnsmasq_or_reported_as_not_analysed() {
    let rules =
        "iptables -P OUTPUT DROP\niptables -A OUTPUT -m set --match-set live dst -j ACCEPT\n";
    let config = "for host in a.example.org b.example.org; do echo \"ipset=/$host/live\"; done > /etc/dnsmasq.d/live.conf";
    assert_eq!(
        allowed(&audit(&format!("{rules}{config}"))),
        ["a.example.org", "b.example.org"]
    );
    assert!(audit(rules).has_gap("what fills this set"));
}

#[test]
fn a_prebuilt_images_script_is_read_from_beside_the_configuration() {
    let config = r#"{ "image": "someone/box:1", "capAdd": ["NET_ADMIN"], "postStartCommand": "sudo /opt/firewall.sh" }"#;
    let report = Project::new(&[
        (DEVCONTAINER, config),
        (".devcontainer/firewall.sh", "iptables -P OUTPUT DROP"),
    ])
    .json();
    assert_eq!(
        report.of("firewall-no-ipv6"),
        ["medium .devcontainer/firewall.sh:1"]
    );
    assert!(report.has_gap("was audited in its place"));
}

#[test]
fn a_request_for_a_permissive_mode_is_reported_even_if_it_is_lost() {
    let report = |mode| {
        started_by(
            &format!(
                r#""postStartCommand": "sudo bash net.sh", "remoteEnv": {{ "FIREWALL_MODE": "{mode}" }}"#
            ),
            "iptables -P OUTPUT DROP",
        )
    };
    assert_eq!(
        report("permissive").of("firewall-permissive"),
        [format!("medium {DEVCONTAINER}:1")]
    );
    assert!(report("strict").of("firewall-permissive").is_empty());
}

#[test]
fn a_container_that_was_not_resolved_has_no_verdict() {
    let report = Project::new(&[(
        DEVCONTAINER,
        r#"{ "dockerComposeFile": "missing.yaml", "service": "app" }"#,
    )])
    .json();
    assert_eq!(mode(&report), "not_analysed");
}

#[test]
fn a_rule_covers_the_traffic_that_its_options_and_its_chain_select() {
    // Each line is an iptables command; then the mode, the allowlist, and the lines with a hole.
    for (rules, expected, hosts, holes) in [
        (
            "-P OUTPUT DROP\n-A WEB -j ACCEPT\n-A OUTPUT -p tcp --dport 443 -j WEB",
            "permissive",
            &[][..],
            &[2][..],
        ),
        (
            "-P OUTPUT DROP\n-A WEB -d a.org -j ACCEPT\n-A OUTPUT -p tcp -j WEB",
            "strict",
            &["a.org"],
            &[],
        ),
        (
            "-P OUTPUT DROP\n-A WEB -p tcp -j ACCEPT\n-A OUTPUT -d a.org -j WEB",
            "strict",
            &["a.org"],
            &[],
        ),
        ("-A OUTPUT ! -d a.org -j REJECT", "strict", &["a.org"], &[]),
        ("-A OUTPUT ! -p udp -j REJECT", "permissive", &[], &[1]),
        (
            "-A OUTPUT -d 10.0.0.0/8 ! -o lo -j REJECT",
            "permissive",
            &[],
            &[],
        ),
        (
            "-A OUTPUT -m owner --uid-owner dev -j REJECT",
            "strict",
            &[],
            &[],
        ),
        (
            "-A OUTPUT -m owner ! --uid-owner dev -j REJECT",
            "permissive",
            &[],
            &[],
        ),
        (
            "-P OUTPUT DROP\n-A OUTPUT -m owner --uid-owner dev -j ACCEPT",
            "permissive",
            &[],
            &[],
        ),
        (
            "-P OUTPUT DROP\n-A OUTPUT -o docker0 -j ACCEPT\n-A OUTPUT -s 127.0.0.1 -j ACCEPT",
            "strict",
            &[],
            &[],
        ),
        (
            "-P OUTPUT DROP\n-A OUTPUT -d 128.0.0.0/1 -j ACCEPT",
            "permissive",
            &[],
            &[],
        ),
        (
            "-P OUTPUT DROP\n-A OUTPUT -p tcp --sport 1024:65535 --dport 443 -j ACCEPT",
            "permissive",
            &[],
            &[2],
        ),
        (
            "-P OUTPUT DROP\n-A OUTPUT -j LOG\n-A OUTPUT -j ACCEPT\n-D OUTPUT 2",
            "strict",
            &[],
            &[],
        ),
        (
            "-P OUTPUT DROP\n-A OUTPUT -d a.org -j ACCEPT\n-I OUTPUT 1 -d b.org -j ACCEPT\n-D OUTPUT -d b.org -j ACCEPT",
            "strict",
            &["a.org"],
            &[],
        ),
    ] {
        let report = audit(&format!("iptables {}", rules.replace('\n', "\niptables ")));
        let holes: Vec<_> = holes
            .iter()
            .map(|line| format!("high net.sh:{line}"))
            .collect();
        assert_eq!(mode(&report), expected, "{rules}");
        assert_eq!(allowed(&report), hosts, "{rules}");
        assert_eq!(report.of("firewall-open-port"), holes, "{rules}");
    }
}

#[test]
fn a_hole_in_the_ipv6_rules_is_a_hole() {
    let report = audit(
        "iptables -P OUTPUT DROP\nip6tables -P OUTPUT DROP\nip6tables -A OUTPUT -p icmpv6 -j ACCEPT\nip6tables -A OUTPUT -p tcp -j ACCEPT",
    );
    assert_eq!(report.of("firewall-open-port"), ["high net.sh:4"]);
}

#[test]
fn a_rule_that_is_not_understood_keeps_the_firewall_from_passing() {
    let closed = "iptables -P OUTPUT DROP\nip6tables -P OUTPUT DROP\n";
    let status = |rule| {
        started_by(r#""workspaceMount": "source=v,target=/w,type=volume", "postStartCommand": "sudo bash net.sh""#, &format!("{closed}{rule}")).status(2).clone()
    };
    assert_eq!(status(""), "passed");
    for rule in [
        "iptables $(cat /etc/rule)",
        "iptables -A OUTPUT -m cgroup --path work -j ACCEPT",
        "iptables -A OUTPUT -p tcp -j OUTPUT",
    ] {
        assert_eq!(status(rule), "not_checked", "{rule}");
    }
}

#[test]
fn a_script_that_sudo_allows_is_tried_with_the_callers_input() {
    let editable = |sudoers: &str, script: &str| {
        let config = r#"{ "build": { "dockerfile": "../Dockerfile", "context": ".." }, "remoteUser": "dev", "capAdd": ["NET_ADMIN"], "postStartCommand": "sudo /opt/net.sh" }"#;
        Project::new(&[
            (DEVCONTAINER, config),
            (
                "Dockerfile",
                "FROM debian:13\nCOPY net.sh /opt/\nCOPY rules /etc/sudoers.d/\n",
            ),
            (
                "rules",
                &format!("dev ALL=(root) NOPASSWD: /opt/net.sh{sudoers}"),
            ),
            ("net.sh", &format!("iptables -P OUTPUT DROP\n{script}")),
        ])
        .json()
        .of("firewall-editable")
    };
    let by_argument = "case $1 in off) iptables -P OUTPUT ACCEPT;; esac";
    assert_eq!(editable("", by_argument), ["high rules:1"]);
    assert!(editable(" \"\"", by_argument).is_empty());
    assert!(editable("", "case $1 in flush) iptables -F;; esac").is_empty());
    let keeps = "\nDefaults env_keep += \"NET\"";
    for by_variable in [
        "[ \"${NET:-strict}\" = strict ] || iptables -P OUTPUT ACCEPT",
        "for host in a.org $NET; do iptables -A OUTPUT -d $host -j ACCEPT; done",
    ] {
        assert_eq!(editable(keeps, by_variable), ["high rules:2"]);
        assert!(editable("", by_variable).is_empty());
    }
}

#[test]
fn an_entry_is_taken_apart_by_pattern_removal() {
    let report = audit(
        r#"iptables -P OUTPUT DROP
for rule in "udp 53"; do iptables -A OUTPUT -p "${rule% *}" --dport "${rule#* }" -j ACCEPT; done
for entry in www.a.org:tcp:443; do host=${entry%%:*}; iptables -A OUTPUT -d ${host#*.} -j ACCEPT; done
"#,
    );
    assert_eq!(report.of("firewall-open-dns"), ["medium net.sh:2"]);
    assert!(report.of("firewall-open-port").is_empty());
    assert_eq!(allowed(&report), ["a.org"]);
}

#[test]
fn a_rule_in_a_loop_is_reported_with_all_its_ports() {
    let report = audit(
        "iptables -P OUTPUT DROP\nfor port in 123 22 443 22; do iptables -A OUTPUT -p tcp --dport $port -j ACCEPT; done",
    );
    let messages: Vec<_> = report
        .findings("firewall-open-port")
        .map(|finding| &finding["message"])
        .collect();
    assert_eq!(
        messages,
        ["the firewall allows port 123, 22, 443 to any address, outside its allowlist"]
    );
}

#[test]
fn a_script_whose_caller_is_not_known_may_fail_open() {
    let script = "#!/bin/sh\nset -e\niptables -F\ncurl https://example.com/ranges\niptables -P OUTPUT DROP\n";
    let image = "FROM node:99\nRUN npm install -g @openai/codex@1\nCOPY firewall.sh /\n";
    let report = Project::new(&[("Dockerfile", image), ("firewall.sh", script)]).json();
    assert_eq!(report.of("firewall-fails-open"), ["high firewall.sh:3"]);
    let started = format!("{image}ENTRYPOINT [\"/start\"]\n");
    let report = Project::new(&[("Dockerfile", &started), ("firewall.sh", script)]).json();
    assert!(report.of("firewall-fails-open").is_empty());
}

#[test]
fn a_script_for_an_engines_hook_is_reported_if_it_leaves_traffic_open() {
    let audit = |rule: &str| {
        Project::new(&[
            (
                "Dockerfile",
                "FROM node:99\nRUN npm install -g @openai/codex@1\n",
            ),
            ("firewall.sh", &format!("#!/bin/sh\niptables {rule}\n")),
            ("run.sh", "podman --hooks-dir hooks run -it box"),
        ])
        .json()
    };
    let open = audit("-A OUTPUT -d 10.0.0.0/8 -j DROP");
    assert_eq!(open.of("firewall-permissive"), ["high firewall.sh:2"]);
    assert_eq!(open.mode(), "not_analysed");
    assert!(audit("-P OUTPUT DROP").of("firewall-permissive").is_empty());
}
