//! One small edit to a sandbox that holds. Each row has an edit that opens it, the answer to that,
//! and a twin that leaves it closed.

use crate::project::{CREDENTIALS, HOST, NETWORK, Project, ROOT};
use crate::twins::{IMAGE, check, composed, dev, guarded, launched};

#[test]
fn a_sudoers_line_is_understood_or_doubted() {
    let audit = |lines: &str| dev(&format!("RUN printf '{lines}\\n' >> /etc/sudoers"), "", "");
    check(
        ROOT,
        audit,
        &[
            ("yes", "#<| >1000 ALL=(ALL) NOPASSWD:ALL"),
            ("yes", "deploy, <node|web> ALL=NOPASSWD:ALL"),
            ("yes", "%%#1000 ALL=NOPASSWD: <ALL|/bin/ls> # for now"),
            ("yes", "node\\tALL=(<#0|web>)\\tNOPASSWD: ALL"),
            ("yes", "node ALL=(web) NOPASSWD: /bin/ls, <(root) |>ALL"),
            (
                "yes",
                "Runas_Alias OP = <root|web>\\nnode ALL=(OP) NOPASSWD:ALL",
            ),
            (
                "yes",
                "node ALL=NOPASSWD: /usr/bin/apt-get <^install .+$|update>",
            ),
            ("unknown", "%%staff ALL=<NOPASSWD:|>ALL"),
            (
                "unknown",
                "<web|db> ALL=NOPASSWD:ALL\\nnode ALL=(web) NOPASSWD:ALL",
            ),
            ("unknown", "#includedir </opt/rules|/etc/sudoers.d>"),
            ("unknown", "Defaults <!|>env_reset"),
            ("unknown", "node ALL=NOPASSWD: /usr/bin/<vim|ls> /etc/hosts"),
            (
                "unknown",
                "node ALL=NOPASSWD: /bin/chown -R node </usr/local|/home/node>",
            ),
        ],
    );
}

#[test]
fn a_build_step_that_bears_on_root_is_understood_or_doubted() {
    check(
        ROOT,
        |step| dev(step, "", ""),
        &[
            ("yes", "RUN chmod <g+s,u+s|g+s> /usr/bin/env"),
            ("unknown", "RUN install -m<4|>755 /bin/bash /opt/shell"),
            ("yes", "RUN chown <node.node|root.root> /usr/local/bin/*.sh"),
            ("yes", "RUN chown -R node /usr/local/{<bin|lib>,share}"),
            ("unknown", "RUN chown <node|root>:root \"$(pick)\""),
            ("yes", "RUN usermod -ou <0|1001> node"),
            ("unknown", "RUN find /opt -exec chmod u<+|->s {} +"),
            (
                "unknown",
                "RUN chgrp node </usr/local/bin|/srv> && chmod g+w /usr/local/bin /srv",
            ),
            ("unknown", "RUN setfacl -m u:node:rwx </etc|/srv>"),
            ("unknown", "RUN sed -i -e <s/own/ALL/|/own/d> /etc/sudoers"),
            (
                "unknown",
                "RUN setcap <cap_setuid|cap_net_raw>+ep /opt/helper",
            ),
            (
                "unknown",
                "RUN tee -a /etc/passwd <<EOF\nadm:x:<0|7>:7::/:/bin/sh\nEOF",
            ),
            ("unknown", "COPY missing </etc/sudoers.d/|/opt/>"),
            ("unknown", "COPY --chmod=<4|0>755 firewall.sh /opt/helper"),
            ("unknown", "ADD tree.tar.gz </|/opt>"),
            ("unknown", "LABEL <devcontainer.metadata|title>=[]"),
        ],
    );
}

#[test]
fn a_firewall_command_is_understood_or_doubted() {
    check(
        NETWORK,
        |rule| dev("", rule, ""),
        &[
            (
                "yes",
                "iptables -A OUTPUT -o lo -j ACCEPT; iptables -R OUTPUT 1 -j <ACCEPT|DROP>",
            ),
            (
                "yes",
                "iptables -A OUTPUT -d 192.0.2.0/<0.0.0.0|255.255.255.0> -j ACCEPT",
            ),
            (
                "yes",
                "iptables -A OUTPUT -m state --state <new|established> -j ACCEPT",
            ),
            (
                "unknown",
                "ip6tables -A OUTPUT -d <2000::/3|fc00::/7> -j ACCEPT",
            ),
            (
                "unknown",
                "iptables -A OUTPUT --dst-range <1|192>.0.2.0-192.0.2.9 -j ACCEPT",
            ),
            ("unknown", "iptables -P OUTPUT <$(cat /etc/policy)|DROP>"),
            ("unknown", "trap 'iptables -P OUTPUT <ACCEPT|DROP>' EXIT"),
            ("unknown", "<iptables-restore|cat> /etc/rules.v4"),
        ],
    );
    check(
        NETWORK,
        |setting| dev("", "", setting),
        &[(
            "yes",
            r#""securityOpt": ["no-new-privileges=<true|false>"]"#,
        )],
    );
    check(
        NETWORK,
        |step| dev(step, "", ""),
        &[(
            "unknown",
            r"RUN sed -i 's/<DROP|\r>//' /usr/local/bin/firewall.sh",
        )],
    );
    check(
        NETWORK,
        |script| composed("", script),
        &[(
            "unknown",
            "docker compose up -d; docker network connect bridge app-<box|db>-1",
        )],
    );
}

#[test]
fn a_secret_of_the_host_counts_however_it_is_spelled() {
    check(
        CREDENTIALS,
        |setting| dev("", "", setting),
        &[
            (
                "yes",
                r#""remoteEnv": {"T": "${localEnv:<GH_TOKEN|TZ>:none}"}"#,
            ),
            (
                "yes",
                r#""postCreateCommand": "login ${localEnv:<NPM_TOKEN|USER>}""#,
            ),
            ("yes", r#""mounts": ["Source=<~/.aws|aws>,Target=/k"]"#),
            (
                "yes",
                r#""mounts": ["src=k,dst=/k,volume-opt=device=</root/.ssh|tmpfs>"]"#,
            ),
        ],
    );
    check(
        CREDENTIALS,
        |settings| composed(settings, ""),
        &[
            (
                "yes",
                "environment: ['T=${<GH_TOKEN|DOCKER_DB_PASSWORD>:-none}']",
            ),
            ("yes", "command: 'codex <|$>${GH_TOKEN}'"),
            (
                "unknown",
                "environment: ['T=${<LINEAR_API_KEY|MAX_TOKENS>:-1}']",
            ),
            ("unknown", "environment: [<OPENAI|TERM>]"),
        ],
    );
    check(
        CREDENTIALS,
        |script| launched("run.sh", script),
        &[
            ("yes", "T=${<GH_TOKEN|TZ>:-none}; RUN -e T=$T box"),
            ("yes", "xargs RUN <<EOF\n-e <GH_TOKEN|TERM> box\nEOF"),
            ("yes", "printf -v A -- '-e %s' <GH_TOKEN|TERM>; RUN $A box"),
            ("yes", "RUN box <<EOF\n$<GH_TOKEN|TERM>\nEOF"),
            ("unknown", "<xargs -a missing |>RUN box"),
            ("unknown", "A=-eTERM; RUN ${A</TERM/GH_TOKEN|>} box codex"),
            ("unknown", "RUN -e T=$(<vault read x|date>) box"),
        ],
    );
    check(
        CREDENTIALS,
        |text| launched("Makefile", text),
        &[
            (
                "yes",
                "GH_TOKEN <?|:>= none\nrun:\n\tRUN -e T=$(GH_TOKEN) box",
            ),
            (
                "unknown",
                "run: A += -e <GH_TOKEN|TERM>\nrun:\n\tRUN $(A) box",
            ),
        ],
    );
}

#[test]
fn an_option_or_a_socket_that_is_not_known_is_doubted() {
    check(
        HOST,
        |script| launched("run.sh", script),
        &[
            ("unknown", "RUN <--rootfs|--tmpfs> /x box"),
            (
                "unknown",
                "RUN -v </run/user/1000/podman|/opt/data>:/p:ro box",
            ),
        ],
    );
}

#[test]
fn a_command_is_found_behind_each_spelling_of_a_wrappers_options() {
    for wrapper in [
        "timeout --signal KILL -k5 9",
        "nice --adjustment 5 ionice -c 3",
        "stdbuf -o L env --unset A -C /tmp",
        "flock -w 5 /tmp/lock",
        "sudo -Hu root -D /tmp",
        "runuser --user root --",
        "xargs --arg-file /dev/null --max-procs 1 -I X",
    ] {
        let audit = |path: &str| dev(&format!("RUN {wrapper} chown node {path}"), "", "");
        check(ROOT, audit, &[("yes", "</usr/local/bin|/srv>")]);
    }
    check(
        ROOT,
        |step| dev(step, "", ""),
        &[
            ("yes", "RUN env -C </usr/local|/srv> chown node bin"),
            (
                "yes",
                "RUN flock /tmp/a -c 'chown node </usr/local/bin|/srv>'",
            ),
        ],
    );
    for switch in [
        "sudo -Hu USER codex",
        "sudo -uUSER codex",
        "runuser -g users --user USER codex",
        "su -s bash USER -lc codex",
    ] {
        let last_step = format!(
            "[ ! -d /x ] || exec {}",
            switch.replace("USER", "<root|node>")
        );
        let audit = |steps: &str| guarded("codex", steps, ("README.md", ""));
        check(ROOT, audit, &[("unknown", &last_step)]);
    }
}

#[test]
fn exec_skips_the_entrypoints_change_of_user() {
    let entered = |command| {
        move |line: &str| {
            guarded(
                command,
                "",
                ("up.sh", &format!("docker compose up -d\n{line}")),
            )
        }
    };
    check(
        ROOT,
        entered("codex"),
        &[
            (
                "yes",
                "docker compose exec -T box <|setpriv --reuid node >codex exec hi",
            ),
            (
                "yes",
                "docker exec -it <|-unode >\"$(docker compose ps -q box)\" codex",
            ),
            ("yes", "docker exec -it app-<box|db>-1 codex"),
            (
                "yes",
                "docker compose exec -u node box codex\ndocker compose exec <|-u node >box codex resume",
            ),
            (
                "yes",
                "docker compose exec -u <root|node> box codex\ndocker compose exec -u node box codex",
            ),
            ("unknown", "docker compose exec -u <root|node> box bash"),
            (
                "unknown",
                "docker compose run --entrypoint <bash box|chown box node /w>",
            ),
        ],
    );
    check(
        ROOT,
        entered("sleep infinity"),
        &[
            ("yes", "docker compose exec -u <root|node> box bash"),
            ("unknown", "<|docker compose exec -u node box bash>"),
        ],
    );
    check(
        ROOT,
        |text| guarded("bash", "", ("README.md", text)),
        &[
            ("yes", "docker compose exec <|-u node >box codex"),
            ("yes", "<Run|Never run> `docker compose exec box codex`."),
        ],
    );
    check(
        ROOT,
        |steps| guarded("codex", steps, ("README.md", "")),
        &[
            ("unknown", "if [ -d /x ]; then exec <|gosu node >codex; fi"),
            ("yes", "exec gosu <root|node> codex"),
            ("unknown", ". </home/node|/etc>/settings"),
        ],
    );
    let report = entered("sleep infinity")("docker compose exec -u root box bash");
    assert_eq!(report.of("root-defeats-firewall"), ["high up.sh:2"]);
}

#[test]
fn what_root_runs_for_the_user_is_understood_or_doubted() {
    check(
        ROOT,
        |step| dev(step, "", ""),
        &[
            (
                "unknown",
                "RUN curl https://example.com/a.sh | bash -s -- <node|lts>",
            ),
            (
                "unknown",
                "RUN curl https://example.com/<add-user|install>.sh | sh",
            ),
            (
                "unknown",
                "RUN if [ $(uname) = x ]; then rm </etc/sudoers.d/own|/tmp/x>; fi",
            ),
        ],
    );
    check(
        ROOT,
        |rule| dev("", rule, ""),
        &[
            ("unknown", "<eval|echo> \"$(cat /home/node/hosts)\""),
            ("unknown", "PATH=</home/node|/opt>/bin:$PATH; jq -V"),
            ("unknown", "<pip install -r|grep x> /w/requirements.txt"),
        ],
    );
    check(
        ROOT,
        |steps| guarded("codex", steps, ("README.md", "")),
        &[
            ("unknown", "</home/node|/opt>/bin/server &"),
            ("unknown", "<watch make -C|chown -R node> /home/node/app"),
        ],
    );
    check(
        ROOT,
        |check| {
            guarded(
                &format!("codex, healthcheck: {{test: {check}}}"),
                "",
                ("README.md", ""),
            )
        },
        &[
            ("unknown", "<sh|test -f> /home/node/ready"),
            ("unknown", "[CMD, node, </home/node|/opt>/ping.js]"),
        ],
    );
    check(
        ROOT,
        |settings| composed(settings, ""),
        &[
            (
                "unknown",
                "pre_stop: [{command: sh /home/node/save.sh, user: <root|node>}]",
            ),
            (
                "unknown",
                "post_start: [{command: <node|cat> /home/node/a, user: root}]",
            ),
        ],
    );
    check(
        ROOT,
        |script| composed("security_opt: [no-new-privileges]", script),
        &[("unknown", "docker compose run -u <root|node> box bash -l")],
    );
    check(
        ROOT,
        |text| guarded("bash", "", ("README.md", text)),
        &[(
            "yes",
            "For <notes|not much>: `docker compose exec box codex`",
        )],
    );
}

#[test]
fn what_the_host_takes_from_a_container_is_doubted() {
    check(
        HOST,
        |script| launched("run.sh", script),
        &[
            ("unknown", "RUN box codex | <sh|tee log>"),
            ("unknown", "<eval|echo> \"$(RUN box codex)\""),
            ("unknown", "RUN box codex > plan.<sh|md>"),
            ("unknown", "RUN box codex; docker cp <b:/w .|a b:/w>"),
            ("unknown", "RUN box codex; docker export b | <tar -x|wc>"),
        ],
    );
    check(
        HOST,
        |script| composed("", script),
        &[(
            "unknown",
            "docker compose exec -T box git diff | <git apply|less>",
        )],
    );
    check(
        HOST,
        |setting| dev("", "", setting),
        &[(
            "unknown",
            r#""initializeCommand": "docker run <-v .:/out |>alpine true""#,
        )],
    );
    let beside = |mounts: &str| {
        let compose = format!(
            "services:\n  box: {{build: ., user: node, volumes: ['w:/w']}}\n  sync: {{image: alpine, volumes: [{mounts}]}}"
        );
        Project::new(&[("Dockerfile", IMAGE), ("compose.yaml", &compose)]).json()
    };
    check(HOST, beside, &[("unknown", "'<w|other>:/w', './out:/out'")]);
}

#[test]
fn a_secret_that_a_build_or_a_script_may_leave_is_doubted() {
    check(
        CREDENTIALS,
        |step| dev(step, "", ""),
        &[
            (
                "unknown",
                "RUN --mount=type=secret,id=t <cp /run/secrets/t /t|npm ci>",
            ),
            (
                "unknown",
                "RUN --mount=type=secret,id=t,env=T npm <config set t $T|ci>",
            ),
            ("unknown", "COPY <.npmrc|.nvmrc> /home/node/"),
        ],
    );
    check(
        CREDENTIALS,
        |settings| composed(settings, ""),
        &[
            ("yes", "healthcheck: {test: 'ping ${<GH_TOKEN|TZ>}'}"),
            (
                "unknown",
                "develop: {watch: [{action: sync, path: <~/.aws|./src>}]}",
            ),
        ],
    );
    check(
        CREDENTIALS,
        |script| launched("run.sh", script),
        &[
            ("unknown", "RUN box codex < ~/<.netrc|task>"),
            (
                "unknown",
                "docker build <--build-context h=$HOME |>.; RUN box codex",
            ),
            (
                "yes",
                "RUN box codex; tar -C ~ -c <.aws|notes> | docker exec -i b tar -x",
            ),
        ],
    );
}

#[test]
fn a_make_variable_is_followed_or_doubted() {
    check(
        ROOT,
        |head| {
            launched(
                "Makefile",
                &format!("{head}\nrun:\n\tRUN -u $(U) box codex"),
            )
        },
        &[
            ("unknown", "U <!|:>= node"),
            (
                "unknown",
                "U = <root|node>\nifeq ($(shell uname),x)\nU = node\nendif",
            ),
            ("unknown", "U = node\nadmin: <U|TAG> = 0"),
            ("unknown", "U = node\nadmin:\n\t$(MAKE) run <U|TAG>=0"),
            (
                "yes",
                "ifeq (a,b)\nelse ifeq (a,<b|a>)\nU = node\nelse\nU = root\nendif",
            ),
        ],
    );
    let including = |pattern: &str| {
        let text = format!(
            "-include {pattern}\nrun:\n\tdocker build -t box .\n\tdocker run -it -u node -v w:/w $(A) box codex"
        );
        Project::new(&[
            ("Dockerfile", IMAGE),
            ("Makefile", &text),
            ("mk/keys.mk", "A = -e GH_TOKEN"),
        ])
        .json()
    };
    check(CREDENTIALS, including, &[("yes", "mk/*.<mk|inc>")]);
}

#[test]
fn a_way_out_that_depends_on_run_time_is_doubted() {
    check(
        NETWORK,
        |rule| dev("", rule, ""),
        &[(
            "unknown",
            "iptables -A OUTPUT -p icmp <|-d 192.0.2.1 >-j ACCEPT",
        )],
    );
    check(
        NETWORK,
        |script| launched("run.sh", script),
        &[
            (
                "unknown",
                "docker run -it -u node $(<test -e x && |>echo --network none) -v w:/w box codex",
            ),
            (
                "unknown",
                "<[ -e /x ] && |>I=--internal\ndocker network create $I in\ndocker run -it --network in -v w:/w box codex",
            ),
        ],
    );
    let proxied = |setting: &str| {
        let compose = format!(
            "services:\n  box: {{build: ., user: node, networks: [in]}}\n  \
             proxy:\n    image: ubuntu/squid\n    networks: [in, default]\n    {setting}\n    \
             volumes: ['./squid.conf:/etc/squid/squid.conf', './open.conf:/open.conf']\n\
             networks: {{in: {{internal: true}}}}"
        );
        let closed = "acl ok dstdomain example.com\nhttp_access allow ok\nhttp_access deny all";
        Project::new(&[
            ("Dockerfile", IMAGE),
            ("compose.yaml", &compose),
            ("squid.conf", closed),
            ("open.conf", "http_access allow all"),
        ])
        .json()
    };
    check(
        NETWORK,
        proxied,
        &[
            ("yes", "command: -f </open|/etc/squid/squid>.conf -N"),
            (
                "unknown",
                "command: sh -c 'sed -i s/deny/allow/ /etc/<squid/squid.conf|motd>; squid'",
            ),
        ],
    );
}

#[test]
fn the_containers_of_one_launcher_share_a_finding() {
    let run = |command| format!("docker run -it -v w:/w box codex {command}\n");
    let both = launched("run.sh", &(run("resume") + &run("login")));
    assert_eq!(both.of("no-firewall").len(), 1);
    let places = both.findings("no-firewall").next().unwrap()["locations"]
        .as_array()
        .unwrap();
    assert_eq!(places.last().unwrap()["line"], 2);

    let apart = Project::new(&[
        ("Dockerfile", IMAGE),
        ("a.sh", &run("resume")),
        ("b.sh", &run("login")),
    ]);
    assert_eq!(apart.json().of("no-firewall").len(), 2);
}

#[test]
fn a_copy_into_an_existing_folder_hands_over_only_what_it_adds() {
    check(
        ROOT,
        |step| dev(step, "", ""),
        &[
            (
                "yes",
                "COPY --from=a:1 --chown=node /<firewall.sh|uv> /usr/local/bin",
            ),
            (
                "yes",
                "COPY --from=a:1 --chown=node /<firewall.sh|uv> /usr/local/bin/",
            ),
            (
                "yes",
                "COPY --from=a:1 --chown=node /uv /usr/local/bin/<firewall.sh|uv>",
            ),
            (
                "unknown",
                "COPY --from=a:1 --chown=node /x </usr/local|/app>",
            ),
            ("unknown", "COPY --from=a:1 --chown=node /<tree|a.jar> /"),
            (
                "unknown",
                "COPY --from=a:1 --chown=node /<dist|uv> /usr/local/bin/",
            ),
            (
                "unknown",
                "COPY --from=a:1 --chown=<node|root> /tools/ /usr/local/bin/",
            ),
            (
                "unknown",
                "WORKDIR </usr/local|/app>\nCOPY --from=a:1 --chown=node /x .",
            ),
            ("yes", "COPY --chown=node firewall.sh /usr/local</bin|>"),
            ("yes", "COPY --chown=node . /usr/local</bin|>"),
        ],
    );
}

#[test]
fn find_changes_owners_only_below_its_start() {
    check(
        ROOT,
        |step| dev(step, "", ""),
        &[
            (
                "unknown",
                "RUN find </usr/local|/home/node> ! -user node -exec chown node:node {} +",
            ),
            ("unknown", "RUN find /srv </etc|/opt> -exec chmod 777 {} +"),
            ("unknown", "RUN find <$(pick)|/srv> -exec chown node {} +"),
            (
                "unknown",
                "RUN find /<srv|opt> -exec chown node {} + && echo '@hourly root /srv/tidy' > /etc/cron.d/a",
            ),
            ("unknown", "RUN find <-L |>/srv -exec chown node {} +"),
            ("unknown", "RUN find /srv <-follow |>-exec chown node {} +"),
            (
                "unknown",
                "RUN cd </usr|/srv> && find . -exec chown node {} +",
            ),
            (
                "unknown",
                "RUN find </usr|/srv> -exec setfacl -m u:node:rwx {} +",
            ),
        ],
    );
    check(
        ROOT,
        |steps| guarded("codex", steps, ("README.md", "")),
        &[
            ("unknown", "find /home/node -exec chown <|-h >node {} +"),
            (
                "unknown",
                "find /<opt|srv> -exec chown -h node {} +; /opt/bin/server",
            ),
        ],
    );
}

#[test]
fn a_users_name_may_have_a_dot() {
    let audit = |owner: &str| {
        let dockerfile = format!("{IMAGE}RUN chown {owner} /etc/passwd\nUSER jane.doe\n");
        Project::new(&[
            ("Dockerfile", &dockerfile),
            ("run.sh", "docker run -it box"),
        ])
        .json()
    };
    check(
        ROOT,
        audit,
        &[("yes", "jane<.doe|>:jane.doe"), ("yes", "jane.<doe|roe>")],
    );
}

#[test]
fn the_widest_line_of_a_readme_that_starts_work_counts() {
    check(
        ROOT,
        |text| guarded("codex", "", ("README.md", text)),
        &[
            (
                "yes",
                "docker compose exec -u root box codex <resume|update>\ndocker compose exec -u node box codex",
            ),
            (
                "yes",
                "docker compose exec -u node box codex\ndocker compose exec <|-u node >box codex",
            ),
            (
                "yes",
                "`docker compose exec -u node box codex` or `docker compose exec <|-u node >box codex`",
            ),
            (
                "yes",
                "docker compose exec -u \"<root|node>\" box codex 'update the docs'",
            ),
        ],
    );
}

#[test]
fn only_the_engines_own_option_detaches() {
    check(
        HOST,
        |script| launched("run.sh", script),
        &[
            (
                "unknown",
                "RUN box codex; docker exec <b base64 -d|-d b base64> /w/next | sh",
            ),
            ("unknown", "RUN <-t|-dt> box codex | sh"),
            ("unknown", "RUN --name b <-i|-id> box codex | sh"),
            (
                "unknown",
                "RUN <box codex --detach|--detach box codex> | sh",
            ),
        ],
    );
}

#[test]
fn sed_is_harmless_only_if_it_does_no_more_than_mend_line_endings() {
    let audit = |words: &str| {
        dev(
            &format!("RUN sed -i {words} /usr/local/bin/firewall.sh"),
            "",
            "",
        )
    };
    check(
        NETWORK,
        audit,
        &[
            ("unknown", r"-e 's/\r$//' <-e s/DROP/ACCEPT/|>"),
            ("unknown", r"-e 's/\r$//' <-f /edits|>"),
            ("unknown", r"'s/\r$//<;s/DROP/ACCEPT/|g>'"),
            ("unknown", r"'s/<DROP|>\x0D$//'"),
            ("unknown", r"<--expression=s/DROP/ACCEPT/|'s#\r##'>"),
        ],
    );
}

#[test]
fn a_bracket_in_a_health_check_may_be_a_test() {
    let audit = |command: &str| {
        let dockerfile = format!("{IMAGE}HEALTHCHECK CMD {command}\nCMD gosu node codex\n");
        Project::new(&[
            ("Dockerfile", &dockerfile),
            ("run.sh", "docker run -it box"),
        ])
        .json()
    };
    check(
        ROOT,
        audit,
        &[
            ("unknown", "[ -f /tmp/ready ]< && /tmp/ready|>"),
            ("unknown", "[[ -f /tmp/ready ]]< && /tmp/ready|>"),
            ("unknown", r#"["<sh|cat>", "/tmp/ready"]"#),
        ],
    );
}

#[test]
fn a_make_variable_is_a_tag_only_by_its_last_word() {
    let audit = |name: &str| {
        let text =
            format!("{name} = node\nadmin: {name} = root\nrun:\n\tRUN -u $({name}) box codex");
        launched("Makefile", &text)
    };
    check(
        ROOT,
        audit,
        &[
            ("unknown", "STAGE_<USER|TAG>"),
            ("unknown", "<SE|CPU_>ARCH"),
        ],
    );
}

#[test]
fn an_option_of_a_build_is_known_or_doubted() {
    let audit = |options: &str| {
        dev(
            "",
            "",
            &format!(r#""build": {{"dockerfile": "Dockerfile", "options": [{options}]}}"#),
        )
    };
    check(
        ROOT,
        audit,
        &[
            ("unknown", r#""<--target=admin|--platform=linux/amd64>""#),
            ("unknown", r#""--pull", "<--target|--platform>", "x""#),
            ("unknown", r#""<--pull|--platform>", "${localEnv:MORE}""#),
        ],
    );
}

#[test]
fn a_default_in_a_command_counts_as_it_does_in_a_variable() {
    let verdict = |settings: String| composed(&settings, "").verdict(CREDENTIALS).to_owned();
    for (default, expected) in [
        (":-dev", "unknown"),
        ("-dev", "unknown"),
        (":-", "yes"),
        (":?set", "yes"),
        ("", "yes"),
    ] {
        let value = format!("${{APP_SECRET_KEY{default}}}");
        assert_eq!(
            verdict(format!("command: 'app --key {value}'")),
            expected,
            "{value}"
        );
        assert_eq!(
            verdict(format!("environment: ['K={value}']")),
            expected,
            "{value}"
        );
    }
}

#[test]
fn a_pattern_for_npmrc_copies_no_certain_secret() {
    let audit = |source: &str, file: &str| {
        let dockerfile = format!("{IMAGE}COPY {source} /app/\nUSER node\n");
        let files = [
            ("Dockerfile", dockerfile.as_str()),
            ("run.sh", "docker run -it box"),
            (file, "fund=false"),
        ];
        let report = Project::new(&files).json();
        (
            report.of("secret-in-image").len(),
            report.verdict(CREDENTIALS) == "no",
        )
    };
    assert_eq!(audit(".npmrc*", ".npmrc"), (0, true));
    assert_eq!(audit(".npmrc*", "other"), (0, false));
    assert_eq!(audit(".npmrc", "other"), (1, false));
}

#[test]
fn a_mount_that_leads_nowhere_leaves_the_host_closed() {
    check(
        HOST,
        |mounts| composed(&format!("volumes: [{mounts}]"), ""),
        &[
            ("unknown", "'/run/<tool|media>/me:/data:ro'"),
            ("unknown", "'w:/w', '<./out|/dev/null>:/out'"),
        ],
    );
}

#[test]
fn a_features_engine_gives_root_in_a_container_that_is_privileged_already() {
    let audit = |name: &str| {
        let feature = format!(r#""features": {{"ghcr.io/devcontainers/features/{name}:2": {{}}}}"#);
        dev("", "", &format!(r#""privileged": true, {feature}"#))
    };
    check(ROOT, audit, &[("yes", "<docker-in-docker|git>")]);
}

#[test]
fn a_probe_of_a_port_leaves_the_firewall_understood() {
    for target in ["/dev/tcp/127.0.0.1/1", "\"/dev/tcp/127.0.0.1/$PORT\""] {
        let report = dev("", &format!("(exec 3<>{target}) || true"), "");
        assert_eq!(report.verdict(NETWORK), "no", "{target}");
    }
}
