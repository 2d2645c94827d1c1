//! Edits that let the user steer something with more rights: root, a step before the firewall, or
//! another service. Each row has a twin that does not.

use crate::project::{CREDENTIALS, HOST, Json, NETWORK, Project, RESTRICTIONS, ROOT};
use crate::twins::{IMAGE, RULES, check, composed, dev, launched};

/// A root entrypoint with a firewall, and a volume at `/w`. `@` parts the row into its image's
/// steps, and the entrypoint's steps before and after the firewall.
fn started(row: &str) -> Json {
    let mut parts = row.split('@');
    let [image, before, after] = [(); 3].map(|()| parts.next().unwrap_or(""));
    let dockerfile = format!("{IMAGE}COPY start.sh /\nENTRYPOINT [\"/start.sh\"]\n{image}\n");
    let rules = RULES.replace("set -e\n", &format!("set -e\n{before}\n"));
    let script = format!("{rules}{after}\nexec gosu node \"$@\"\n");
    let service = "build: ., cap_add: [NET_ADMIN], command: codex, volumes: ['w:/w']";
    Project::new(&[
        ("Dockerfile", &dockerfile),
        ("compose.yaml", &format!("services:\n  box: {{{service}}}")),
        ("start.sh", &script),
        ("job.sh", "#!/bin/sh\nnpm run health\n"),
    ])
    .json()
}

#[test]
fn exec_ends_an_entrypoint() {
    check(
        ROOT,
        started,
        &[
            ("yes", "@@if [ $1 = <codex|bash> ]; then exec $1; fi"),
            (
                "unknown",
                "@@if [ -f /w/debug ]; then exec <|gosu node >bash; fi",
            ),
        ],
    );
    check(
        NETWORK,
        started,
        &[("unknown", "@[ -e /w/open ] && <exec|echo> gosu node codex")],
    );
}

#[test]
fn root_takes_nothing_from_the_users_files() {
    check(
        ROOT,
        started,
        &[
            ("unknown", "@@export $(grep -v '^#' </w|/etc>/.env)"),
            ("unknown", "@@xargs -a </w|/etc>/packages apt-get install"),
            ("unknown", "@@cp -r </w|/opt>/overlay/. /"),
            ("unknown", "@@cp </w|/opt>/saved /w/settings"),
            (
                "unknown",
                "@@f=$(cat </w|/opt>/job); printf %s \"$f\" | tee /etc/job",
            ),
            ("unknown", "@@find </w|/opt> -name '*.sh' -exec sh {} +"),
            ("unknown", "@@ls </w|/opt>/*.sh | xargs bash"),
            ("unknown", "WORKDIR </w|/opt>@@dpkg -i debs/a.deb"),
            ("unknown", "@@export PATH=</w|/opt>/bin:/usr/bin"),
            ("unknown", "@@exec gosu $(cat </w|/etc>/user) codex"),
            ("unknown", "@@trap 'cd </w|/opt> && make' EXIT"),
            (
                "unknown",
                "RUN ln -s </w|/opt>/local /etc/local@@. /etc/local",
            ),
            ("unknown", "RUN chown node /etc/<group|motd>"),
            ("unknown", "RUN chown node /usr/local/<sbin|share>"),
            (
                "unknown",
                "@@exec setpriv --reuid node --ambient-caps <+|->setuid codex",
            ),
            ("unknown", "@@chmod <666|600> /w/history"),
            ("unknown", "@@chmod 777 /w</cache|>"),
            ("unknown", "WORKDIR </w|/opt>@@python3 -m app"),
            ("unknown", "ENV BASH_ENV=</home/node|/etc>/env"),
            (
                "unknown",
                "ENV PYTHONPATH=/w@@<python3|gosu node python3> /opt/a.py",
            ),
            ("unknown", "ENV HOME=/home/node@@bash <-lc|-c> true"),
            (
                "unknown",
                "RUN chmod -R 777 /etc/profile.d@@bash <-lc|-c> true",
            ),
            ("unknown", "@@exec gosu $(<stat -c %u /w|id -u node>) codex"),
        ],
    );
}

#[test]
fn root_has_jobs_beside_the_start() {
    check(
        ROOT,
        started,
        &[
            (
                "unknown",
                "COPY job.sh /\nHEALTHCHECK CMD /job.sh\nWORKDIR </w|/opt>",
            ),
            (
                "unknown",
                "RUN echo directory=</w|/opt> | tee /etc/supervisord.conf@@supervisord",
            ),
            ("unknown", "@@socat TCP-LISTEN:9 <EXEC:/bin/sh|TCP:db:9> &"),
            (
                "unknown",
                "RUN cp /k.pub /root/.ssh/keys && ssh-keygen <-f /k|-A>@@sshd",
            ),
        ],
    );
    let allowed = |step: &str| {
        let rule = "node ALL=NOPASSWD: /job.sh";
        let steps = format!("RUN echo '{step}' > /job.sh && echo '{rule}' >> /etc/sudoers");
        dev(&steps, "", "")
    };
    check(
        ROOT,
        allowed,
        &[
            ("unknown", "chown -R node <.|/w>"),
            ("unknown", "apt-get install $(cat </w|/etc>/Aptfile)"),
            ("unknown", "<|cd /opt; >npx playwright install-deps"),
        ],
    );
}

#[test]
fn sudo_leaves_the_user_no_settings_of_roots() {
    let audit = |line: &str| {
        let step = format!("RUN echo '{line}' >> /etc/sudoers");
        dev(&step, "iptables -A OUTPUT -d pypi.org -j ACCEPT", "")
    };
    check(
        ROOT,
        audit,
        &[
            (
                "unknown",
                "Defaults secure_path=</home/node|/opt>/bin:/usr/bin",
            ),
            (
                "unknown",
                "node ALL=NOPASSWD: /usr/bin/tee /etc/<apt/apt.conf|timezone>",
            ),
        ],
    );
    check(
        ROOT,
        audit,
        &[
            (
                "unknown",
                "node ALL=NOPASSWD: /bin/chown <|-R >node /home/node/.cache",
            ),
            (
                "unknown",
                "node ALL=NOPASSWD: /usr/sbin/dnsmasq -C </w|/etc>/dns.conf",
            ),
        ],
    );
    let row = (
        "unknown",
        "node ALL=NOPASSWD: /usr/bin/tee /etc/<hosts|timezone>",
    );
    check(RESTRICTIONS, audit, &[row]);
}

#[test]
fn nothing_of_the_users_runs_before_the_firewall() {
    check(
        NETWORK,
        started,
        &[
            ("unknown", "@gosu node bash -c 'cd </w|/opt> && npm ci'"),
            ("unknown", "@su <- |>node -c true"),
            ("unknown", "@su node -<l|>c true"),
            ("unknown", "@sudo -<i|>u node true"),
            (
                "unknown",
                "RUN ln -sf </bin/true|ip6tables-legacy> /usr/sbin/ip6tables",
            ),
        ],
    );
    let hooked = |other: &str| {
        let hook = r#""postStartCommand": {"a": "sudo /usr/local/bin/firewall.sh", "b": "B"}"#;
        dev("", "", &hook.replace('B', other))
    };
    check(NETWORK, hooked, &[("unknown", "<npm start|ls>")]);
}

#[test]
fn sudo_has_to_admit_the_firewalls_hook() {
    let audit = |line: &str| dev("", "", &format!(r#""postStartCommand": "{line}""#));
    let row = "sudo <bash |>/usr/local/bin/firewall.sh";
    check(NETWORK, audit, &[("unknown", row)]);
}

/// An agent with a volume on an internal network, beside another service.
fn beside(service: &str) -> Json {
    let compose = format!(
        "services:\n  box: {{build: ., user: node, networks: [in], volumes: ['work:/w']}}\n  \
         other: {{{service}}}\nnetworks: {{in: {{internal: true}}}}\n"
    );
    let squid = "acl ok dstdomain pypi.org\nhttp_access allow ok\nhttp_access deny all\n";
    Project::new(&[
        ("Dockerfile", IMAGE),
        ("compose.yaml", &compose),
        ("squid.conf", squid),
        (
            "wide.conf",
            &squid.replace("dstdomain pypi.org", "dst 128.0.0.0/1"),
        ),
    ])
    .json()
}

#[test]
fn a_service_lends_its_rights_to_what_it_runs() {
    let row = "image: 'node:99', command: node /a/main.js, volumes: ['<work|own>:/a']";
    check(ROOT, beside, &[("unknown", row)]);
    check(
        NETWORK,
        beside,
        &[
            ("unknown", row),
            (
                "unknown",
                "image: someone/sync, volumes: ['<work|own>:/a:ro']",
            ),
            ("unknown", "image: postgres, networks: [in<, default|>]"),
        ],
    );
    let row = format!("{row}, environment: [GITHUB_TOKEN], user: node");
    check(CREDENTIALS, beside, &[("unknown", &row)]);
}

#[test]
fn a_proxy_is_all_that_its_service_offers() {
    let audit = |row: &str| {
        let (file, command) = row.split_once(' ').unwrap();
        beside(&format!(
            "image: ubuntu/squid, networks: [in, default], command: [sh, -c, '{command}'], \
             volumes: ['./{file}.conf:/etc/squid/squid.conf:ro']"
        ))
    };
    check(
        NETWORK,
        audit,
        &[
            ("yes", "<wide|squid> squid -N"),
            ("unknown", "squid <microsocks|tail -f /log> & squid -N"),
            (
                "yes",
                "squid echo http_access allow all | cat <- |>/etc/squid/squid.conf | tee /s; squid -f /s",
            ),
        ],
    );
}

#[test]
fn a_firewall_that_admits_neighbours_admits_what_they_pass_on() {
    let audit = |rule: &str| {
        let dockerfile = format!("{IMAGE}COPY start.sh /\nENTRYPOINT [\"/start.sh\"]\n");
        let compose = "services:\n  box: {build: ., cap_add: [NET_ADMIN]}\n  \
                       other: {image: someone/socks}";
        let script = format!("{RULES}iptables -A OUTPUT {rule} -j ACCEPT\nexec gosu node codex\n");
        Project::new(&[
            ("Dockerfile", &dockerfile),
            ("compose.yaml", compose),
            ("start.sh", &script),
        ])
        .json()
    };
    check(
        NETWORK,
        audit,
        &[("unknown", "-d <172.16.0.0/12|pypi.org>")],
    );
    check(NETWORK, audit, &[("unknown", "-d <172.30.0.5|192.0.2.5>")]);
    let row = "-d host.docker.internal -p tcp --dport <2375|11434>";
    check(HOST, audit, &[("unknown", row)]);
}

#[test]
fn a_task_that_starts_a_container_and_opens_its_firewall_leaves_it_open() {
    let audit = |between: &str| {
        let dockerfile = format!("{IMAGE}COPY start.sh /\nENTRYPOINT [\"/start.sh\"]\n");
        let tasks = format!(
            "up:\n\tdocker compose up -d\n{between}\
             \tdocker compose exec -T box iptables -P OUTPUT ACCEPT\n"
        );
        Project::new(&[
            ("Dockerfile", &dockerfile),
            (
                "compose.yaml",
                "services:\n  box: {build: ., cap_add: [NET_ADMIN]}",
            ),
            ("start.sh", &format!("{RULES}exec gosu node codex\n")),
            ("Makefile", &tasks),
        ])
        .json()
    };
    check(NETWORK, audit, &[("yes", "<|open:\n>")]);
}

#[test]
fn a_launchers_settings_traps_and_restarts_count() {
    let with_settings = |line: &str| {
        let script = format!(
            "N=none\ncd \"$(dirname \"$0\")\"\n{}\ndocker run -it -u node --network $N -v w:/w box",
            line.replace("FROM", "<")
        );
        Project::new(&[
            ("Dockerfile", IMAGE),
            ("build.sh", "docker build -t box ."),
            ("run.sh", &script),
            ("open.ini", "N=bridge"),
            ("shut.ini", "N=none"),
        ])
        .json()
    };
    check(
        NETWORK,
        with_settings,
        &[
            ("unknown", "export $(grep = <open|shut>.ini)"),
            ("unknown", "source FROM(grep = <open|shut>.ini)"),
            ("unknown", "N=<bridge|none>; export $(grep OTHER shut.ini)"),
            ("unknown", "eval \"$(grep = <open|shut>.ini)\""),
        ],
    );
    let audit = |script: &str| launched("run.sh", script);
    let row = "trap 'docker <cp box:/w .|rm box>' EXIT\nRUN box";
    check(HOST, audit, &[("unknown", row)]);
    let row = "[ -w /run/docker.sock ] || exec sudo \"$0\"\nRUN <-u $(id -u) |>box";
    check(ROOT, audit, &[("unknown", row)]);
}

#[test]
fn devices_and_terminals_are_grants() {
    let row = ("unknown", "devices: [/dev/<uinput|fuse>]");
    check(HOST, |settings| composed(settings, ""), &[row]);
    let audit = |name: &str| {
        let settings =
            format!(r#"{{"terminal.integrated.env.linux": {{"A": "${{localEnv:{name}}}"}}}}"#);
        dev(
            "",
            "",
            &format!(r#""customizations": {{"vscode": {{"settings": {settings}}}}}"#),
        )
    };
    check(CREDENTIALS, audit, &[("yes", "<GH_TOKEN|TERM>")]);
}

#[test]
fn containers_that_are_started_apart_still_share() {
    let row = "RUN box codex\ndocker run -u root --network none -v <w|own>:/a -w /a box npm ci";
    check(
        ROOT,
        |script| launched("run.sh", script),
        &[("unknown", row)],
    );
    let row =
        "docker compose up -d\ndocker run -d <--network app_in |>--network bridge someone/socks";
    check(NETWORK, |script| composed("", script), &[("unknown", row)]);
    let audit = |settings: &str| {
        let dockerfile = format!("{IMAGE}COPY start.sh /\nENTRYPOINT [\"/start.sh\"]\n");
        let compose = format!(
            "services:\n  box: {{build: ., cap_add: [NET_ADMIN]}}\n  \
             other: {{image: someone/vpn, network_mode: 'service:box', {settings}}}"
        );
        Project::new(&[
            ("Dockerfile", &dockerfile),
            ("compose.yaml", &compose),
            ("start.sh", &format!("{RULES}exec gosu node codex\n")),
        ])
        .json()
    };
    check(NETWORK, audit, &[("unknown", "cap_add: [<NET_ADMIN|>]")]);
}
