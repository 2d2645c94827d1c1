//! Ways to become root.

use crate::project::{Json, Project, ROOT};

fn built(steps: &str, script: &str, settings: &str) -> Json {
    Project::new(&[
        (
            "compose.yaml",
            &format!("services:\n  claude:\n    build: .\n    {settings}\n"),
        ),
        (
            "Dockerfile",
            &format!("FROM debian:13\n{steps}\nCOPY tool.sh /opt/\nUSER dev\n"),
        ),
        ("tool.sh", script),
    ])
    .json()
}

fn sudo(rule: &str, script: &str) -> Json {
    built(
        &format!("RUN printf '{rule}\\n' > /etc/sudoers.d/dev"),
        script,
        "",
    )
}

#[test]
fn a_sudo_rule_is_judged_by_what_its_program_can_do() {
    for (command, expected) in [
        ("/usr/bin/tee", "yes"),
        ("/usr/sbin/sshd", "yes"),
        ("/usr/sbin/openvpn *", "yes"),
        ("/usr/bin/python3.11", "yes"),
        ("/bin/cp /tmp/* /etc/list", "yes"),
        ("/usr/bin/tee -a /etc/passwd", "yes"),
        ("/bin/sh /tmp/setup", "yes"),
        ("/usr/local/bin/", "yes"),
        ("/bin/true, SETENV: /bin/id", "yes"),
        ("/usr/bin/tee -a /etc/list", "no"),
        ("/usr/sbin/sshd \"\"", "no"),
        ("/bin/true, PASSWD: /bin/sh", "no"),
        ("/usr/bin/rarely-seen", "unknown"),
    ] {
        let report = sudo(&format!("dev ALL=(root) NOPASSWD: {command}"), "");
        assert_eq!(report.verdict(ROOT), expected, "{command}");
        assert_eq!(
            report.of("sudo-escalation").is_empty(),
            expected == "no",
            "{command}"
        );
        assert_eq!(
            report.0["good_practices"]
                .to_string()
                .contains("limits sudo"),
            expected == "no",
            "{command}"
        );
    }
}

#[test]
fn sudoers_is_read_with_its_aliases_accounts_and_defaults() {
    for (rules, expected) in [
        (
            "Cmnd_Alias NET = /bin/id, /bin/mv\\ndev ALL=NOPASSWD: NET",
            "yes",
        ),
        (
            "User_Alias US = me, dev\\nUS ALL=(ALL:ALL) NOPASSWD: ALL",
            "yes",
        ),
        ("Defaults !authenticate\\ndev ALL=(ALL) ALL", "yes"),
        (
            "Defaults env_keep += BASH_ENV\\ndev ALL=NOPASSWD: /opt/tool.sh",
            "yes",
        ),
        ("dev ALL=(ALL) ALL", "no"),
        ("dev ALL=(postgres) NOPASSWD: ALL", "no"),
        ("other ALL=(ALL) NOPASSWD: ALL", "no"),
    ] {
        assert_eq!(sudo(rules, "").verdict(ROOT), expected, "{rules}");
    }
}

#[test]
fn a_script_that_sudo_allows_is_tried_with_the_callers_arguments() {
    for (script, expected) in [
        ("chown -R dev \"$1\"", "yes Dockerfile:2 tool.sh:1"),
        ("exec \"$@\"", "yes Dockerfile:2 tool.sh:1"),
        ("dig \"$1\"", "no Dockerfile:4 Dockerfile:2"),
    ] {
        assert_eq!(
            sudo("dev ALL=NOPASSWD: /opt/tool.sh", script).answer(ROOT),
            expected,
            "{script}"
        );
    }
}

#[test]
fn files_and_passwords_give_root_unless_privileges_cannot_be_gained() {
    for step in [
        "RUN chmod g=u /etc/passwd",
        "RUN chown -R dev /etc",
        "RUN chmod u+s /bin/bash",
        "RUN echo root:toor | chpasswd",
        "RUN usermod -aG sudo dev && passwd -d dev",
        "RUN echo 'permit nopass dev' > /etc/doas.conf",
        "RUN usermod -aG sudo dev && sed -i 's/^%sudo.*/%sudo ALL=(ALL) NOPASSWD:ALL/' /etc/sudoers",
    ] {
        assert_eq!(
            built(step, "", "").answer(ROOT),
            "yes Dockerfile:2",
            "{step}"
        );
        assert_eq!(
            built(step, "", "security_opt: ['no-new-privileges:true']").verdict(ROOT),
            "no",
            "{step}"
        );
    }
    assert_eq!(
        built("RUN echo dev:secret | chpasswd", "", "").verdict(ROOT),
        "no"
    );
}

#[test]
fn a_password_in_the_dockerfile_opens_a_sudo_rule_that_asks_for_it() {
    let root = |password: &str| {
        let dockerfile = format!(
            "FROM debian:13\nRUN echo 'dev ALL=(ALL) ALL' >> /etc/sudoers\nRUN {password}\nUSER dev\n"
        );
        Project::new(&[("Dockerfile", &dockerfile)])
            .json()
            .verdict(ROOT)
            .to_owned()
    };
    assert_eq!(
        [root("echo dev:dev | chpasswd"), root("true")],
        ["yes", "no"]
    );
}
