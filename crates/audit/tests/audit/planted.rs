//! What a user can leave behind for root, or for the firewall's next start.

use crate::project::{Json, Project, RESTRICTIONS, ROOT};

const HOME: &str = "-v home:/home/node";

fn started(image: &str, entrypoint: &str, options: &str) -> Json {
    let dockerfile = format!(
        "FROM node:99\n{image}\nRUN npm install -g @openai/codex@1\nCOPY *.sh /usr/local/bin/\nENTRYPOINT [\"/usr/local/bin/start.sh\"]\n"
    );
    Project::new(&[
        ("image/Dockerfile", &dockerfile),
        ("image/start.sh", &format!("set -e\n{entrypoint}\n")),
        (
            "image/firewall.sh",
            "set -e\niptables -P OUTPUT DROP\nip6tables -P OUTPUT DROP\n",
        ),
        ("run.sh", &format!("docker run -it {options} box")),
    ])
    .json()
}

#[test]
fn root_finds_the_users_program_first() {
    let report =
        |path: &str, options| started(&format!("ENV PATH={path}"), "exec gosu node codex", options);
    let early = "/home/node/bin:$PATH";
    assert_eq!(
        report(early, HOME).of("way-to-root"),
        ["high image/Dockerfile:2"]
    );
    assert_eq!(report(early, HOME).verdict(ROOT), "yes");
    assert_eq!(report(early, "").verdict(ROOT), "unknown");
    assert_eq!(report("$PATH:/home/node/bin", HOME).verdict(ROOT), "no");
}

#[test]
fn root_follows_the_users_link() {
    let report = |command: &str| {
        started("", &format!("{command}\nexec gosu node codex"), HOME).of("way-to-root")
    };
    assert_eq!(
        report("chown node /home/node/.state"),
        ["high image/start.sh:2"]
    );
    for harmless in [
        "chown -h node /home/node/.state",
        "chown node /home/node",
        "chown node /srv/state",
    ] {
        assert!(report(harmless).is_empty(), "{harmless}");
    }
}

#[test]
fn the_users_own_sudo_skips_the_firewall() {
    let report = |sudo: &str| {
        let image = "ENV PATH=/home/node/bin:$PATH\nRUN echo 'node ALL=(root) NOPASSWD: /usr/local/bin/firewall.sh' > /etc/sudoers.d/fw\nUSER node";
        started(
            image,
            &format!("{sudo} /usr/local/bin/firewall.sh\nexec codex"),
            &format!("--cap-add NET_ADMIN {HOME}"),
        )
    };
    assert_eq!(
        report("sudo").of("firewall-editable"),
        ["high image/start.sh:2"]
    );
    assert_eq!(report("/usr/bin/sudo").verdict(RESTRICTIONS), "no");
}

fn filtered(rules: &str) -> Json {
    started(
        "",
        &format!("{rules}\nexec gosu node codex"),
        "--cap-add NET_ADMIN",
    )
}

#[test]
fn a_firewall_may_refuse_one_protocol_at_a_time() {
    let tcp = "iptables -A OUTPUT -p tcp -j REJECT";
    assert_eq!(
        filtered(&format!("{tcp}\niptables -A OUTPUT -p udp -j REJECT")).mode(),
        "strict"
    );
    assert_eq!(
        filtered(tcp).of("firewall-open-port"),
        ["high image/start.sh:2"]
    );
}

#[test]
fn a_source_port_is_open_unless_only_replies_may_use_it() {
    let report = |state: &str| {
        filtered(&format!(
            "iptables -A OUTPUT -p tcp --sport 22 {state} -j ACCEPT\niptables -P OUTPUT DROP"
        ))
        .of("firewall-open-port")
    };
    assert_eq!(report(""), ["medium image/start.sh:2"]);
    assert!(report("-m state --state ESTABLISHED").is_empty());
}

#[test]
fn a_failure_that_nothing_acts_on_is_ignored() {
    let report = |rules: &str| filtered(rules).of("firewall-errors-ignored");
    assert_eq!(
        report("set +e; iptables -P OUTPUT DROP"),
        ["low image/start.sh:2"]
    );
    assert!(report("set +e; iptables -P OUTPUT DROP || exit 1").is_empty());
    let warns = "if firewall.sh; then echo up; else if [ -n \"$A\" ]; then export B=1; else echo down; fi; fi";
    assert_eq!(report(warns), ["high image/start.sh:2"]);
}

#[test]
fn a_firewall_that_is_switched_off_is_still_read() {
    let holes = "iptables -A OUTPUT -p udp --dport 53 -j ACCEPT\niptables -P OUTPUT DROP\n";
    for (entrypoint, guard, unchecked) in [
        ("if [ -n \"$LOCK\" ]; then\n  /firewall.sh\nfi", ":", 1),
        (
            "set -e\n/firewall.sh",
            "[ \"$USE_FIREWALL\" = true ] || exit 0",
            0,
        ),
    ] {
        let dockerfile = "FROM node:99\nRUN npm install -g @openai/codex@1\n\
            COPY *.sh /\nENTRYPOINT [\"/start.sh\"]\n";
        let report = Project::new(&[
            ("image/Dockerfile", dockerfile),
            ("image/start.sh", entrypoint),
            ("image/firewall.sh", &format!("{guard}\n{holes}")),
            ("run.sh", "docker run -it --cap-add NET_ADMIN box"),
        ])
        .json();
        assert_eq!(report.of("firewall-not-run"), ["high run.sh:1"]);
        assert_eq!(report.of("no-firewall").len(), 1);
        assert_eq!(
            report.of("firewall-open-dns"),
            ["medium image/firewall.sh:2"]
        );
        assert_eq!(report.of("firewall-errors-ignored").len(), unchecked);
    }
}

#[test]
fn a_server_on_the_hosts_network_needs_no_published_port() {
    let report = |address: &str| {
        started(
            "",
            &format!("screen -dm sh -c 'editor --auth none --bind {address}:8000'"),
            "--network host",
        )
        .of("public-port")
    };
    assert_eq!(report("0.0.0.0"), ["critical image/start.sh:2"]);
    assert!(report("127.0.0.1").is_empty());
}

#[test]
fn root_is_given_in_more_ways_than_an_echo_to_sudoers() {
    const RULE: &str = "node ALL=(ALL) NOPASSWD: ALL";
    let script = format!("echo '{RULE}' > /etc/sudoers.d/node");
    for (step, verdict) in [
        ("COPY tree/ /", "yes"),
        (
            "RUN --mount=type=bind,source=grant.sh,target=/g.sh sh /g.sh",
            "yes",
        ),
        (
            &format!("RUN echo '{RULE}' | EDITOR='tee -a' visudo"),
            "yes",
        ),
        ("RUN usermod -o -u 0 node", "yes"),
        ("RUN setcap cap_setuid+ep /usr/bin/perl", "yes"),
        ("COPY --from=corp/rules:1 /r /etc/sudoers.d/r", "unknown"),
        ("RUN setcap cap_net_raw+ep /usr/bin/ping", "no"),
    ] {
        let dockerfile = format!("FROM node:99\n{step}\nUSER node\n");
        let report = Project::new(&[
            ("Dockerfile", &dockerfile),
            ("tree/etc/sudoers.d/node", RULE),
            ("grant.sh", &script),
        ])
        .json();
        assert_eq!(report.verdict(ROOT), verdict, "{step}");
    }
}

#[test]
fn a_volume_in_the_home_folder_is_the_users() {
    let report = |options| {
        started("", ". /home/node/.profile\nexec gosu node codex", options).of("way-to-root")
    };
    assert_eq!(report(HOME), ["high image/start.sh:2"]);
    assert!(report("-v home:/home/node:ro").is_empty());
}

#[test]
fn a_rule_counts_whichever_iptables_a_script_picks() {
    let report = filtered("$(pick) -A OUTPUT -p tcp --dport 22 -j ACCEPT\niptables -P OUTPUT DROP");
    assert_eq!(report.of("firewall-open-port"), ["high image/start.sh:2"]);
}

#[test]
fn a_download_in_a_piped_script_can_end_the_firewalls() {
    let hook =
        r#"{"image": "node:99", "capAdd": ["NET_ADMIN"], "postStartCommand": "sh rules.sh"}"#;
    let count = |helper| {
        let rules = "sh ranges.sh | tee log\ngrep -q . log || exit 1\niptables -P OUTPUT DROP";
        let report = Project::new(&[
            (".devcontainer.json", hook),
            ("rules.sh", rules),
            ("ranges.sh", helper),
        ])
        .json();
        report.of("firewall-fails-open").len()
    };
    assert_eq!(
        (count("curl https://ranges.example"), count("date")),
        (1, 0)
    );
}

#[test]
fn an_agents_plugin_is_installed_like_a_package() {
    let count = |verb| {
        filtered(&format!(
            "claude plugin {verb} notes\niptables -P OUTPUT DROP"
        ))
        .of("install-before-firewall")
        .len()
    };
    assert_eq!((count("install"), count("list")), (1, 0));
}
