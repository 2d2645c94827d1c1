//! Sandboxes whose user, image or credentials are not where one would first look.

use crate::launchers::{IMAGE, launched};
use crate::project::{CREDENTIALS, DEVCONTAINER, Json, NETWORK, Project, RESTRICTIONS, ROOT};

fn behind_gate(gate: &str, script: &str) -> Json {
    let compose = format!(
        "services:\n  codex:\n    image: node:99\n    user: node\n    networks: [inner]\n  gate:\n    image: python:3\n    command: mitmdump -s /rules.py\n    networks: [inner, default]\n    {gate}\nnetworks:\n  inner: {{ internal: true }}\n"
    );
    Project::new(&[("compose.yaml", &compose), ("login.sh", script)]).json()
}

#[test]
fn credentials_in_a_neighbour_that_was_not_read_may_come_out() {
    assert_eq!(behind_gate("", "").verdict(CREDENTIALS), "no");
    for gate in ["environment: [GH_TOKEN]", "volumes: ['~/.aws:/a:ro']"] {
        assert_eq!(
            behind_gate(gate, "").answer(CREDENTIALS),
            "unknown compose.yaml:10"
        );
    }
}

#[test]
fn a_script_may_hand_credentials_to_a_running_container() {
    let script = "t=$(gh auth token)\necho \"$t\" | docker compose exec -T gate tee /token";
    assert_eq!(
        behind_gate("", script).answer(CREDENTIALS),
        "unknown login.sh:1 login.sh:2"
    );
    let script = "gh auth token | docker login --password-stdin\ndocker build .";
    assert_eq!(behind_gate("", script).verdict(CREDENTIALS), "no");
}

#[test]
fn a_switch_that_is_not_known_does_not_hide_the_options_after_it() {
    let report = launched("run.sh", "docker run -it --novel -v ~/.aws:/a box");
    assert_eq!(report.verdict(CREDENTIALS), "yes");
    let report = launched("run.sh", "container run -it --ssh box");
    assert_eq!(report.of("host-socket"), ["high run.sh:1"]);
}

#[test]
fn work_over_ssh_is_done_as_the_account_with_the_key() {
    let root = |home: &str, last: &str| {
        let compose = format!(
            "services:\n  codex:\n    image: node:99\n    volumes: ['./key.pub:{home}/.ssh/authorized_keys:ro']\n    command: {last}\n"
        );
        Project::new(&[("compose.yaml", &compose)])
            .json()
            .verdict(ROOT)
            .to_owned()
    };
    assert_eq!(root("/home/node", "/usr/sbin/sshd -D"), "no");
    assert_eq!(root("/root", "/usr/sbin/sshd -D"), "yes");
    assert_eq!(root("/home/node", "sh -c 'sshd; codex'"), "yes");
}

#[test]
fn a_dev_container_may_get_its_project_through_a_variable() {
    let restrictions = |volumes: &str| {
        let compose = format!(
            "services:\n  codex:\n    image: node:99\n    user: node\n    volumes: [{volumes}]\n"
        );
        let files = [
            (
                DEVCONTAINER,
                r#"{ "dockerComposeFile": "compose.yaml", "service": "codex" }"#,
            ),
            (".devcontainer/compose.yaml", &compose),
        ];
        Project::new(&files).json().verdict(RESTRICTIONS).to_owned()
    };
    assert_eq!(restrictions("'${TOP}:${TOP}'"), "yes");
    assert_eq!(restrictions("'${TOP}:${TOP}', '..:/own:ro'"), "unknown");
}

const PROGRAM: &str = "#!/usr/bin/env python3
base = Path(os.environ.get('XDG_CONFIG_HOME') or Path.home() / '.config')
own = base / 'hut'
recipe = own / 'Dockerfile.in'
call(['podman', 'build', '-'])
call(['podman', 'run', '-v', f'{own}:/home/dev/.codex'])
";
const TEMPLATE: (&str, &str) = (
    "Dockerfile.in",
    "FROM {base}\nRUN echo 'dev ALL=(ALL) NOPASSWD:ALL' >> /etc/sudoers\nUSER dev\n",
);

#[test]
fn a_template_stands_in_for_an_image_that_a_program_builds() {
    let report = Project::new(&[TEMPLATE, ("hut", PROGRAM)]).json();
    assert_eq!(report.answer(ROOT), "yes Dockerfile.in:2");
    assert!(report.of("unpinned-image").is_empty());
    assert!(report.has_gap("template"));
    let report =
        Project::new(&[("Dockerfile.j2", "{% if a %}\nFROM b\n"), ("hut", PROGRAM)]).json();
    assert!(report.errors().is_empty());
    assert_eq!(report.verdict(ROOT), "unknown");
}

#[test]
fn a_program_may_build_from_a_folder_that_it_mounts() {
    let restrictions = |program: &str| {
        Project::new(&[TEMPLATE, ("hut", program)])
            .json()
            .answer(RESTRICTIONS)
    };
    assert_eq!(restrictions(PROGRAM), "yes hut:4 hut:6");
    let rewrites = PROGRAM.replace(".in'\n", ".in'\nrecipe.write_text(text)\n");
    assert!(restrictions(&rewrites).starts_with("unknown"));
}

#[test]
fn a_lone_program_that_never_names_the_network_leaves_it_open() {
    let network = |more: &str, beside: &str| {
        let files = [
            IMAGE,
            ("hut", &format!("{PROGRAM}{more}")),
            (beside, "FLAGS = '--net=none'"),
        ];
        Project::new(&files).json().verdict(NETWORK).to_owned()
    };
    assert_eq!(network("", "notes.txt"), "yes");
    assert_eq!(network("add(network_options())", "notes.txt"), "unknown");
    assert_eq!(network("", "helpers.py"), "unknown");
}

#[test]
fn a_tools_own_folder_may_hold_its_login() {
    for (name, expected) in [
        (".tracker", 1),
        (".inputrc", 0),
        (".npm", 0),
        (".opencode", 0),
        (".claude/skills", 0),
    ] {
        let report = launched(
            "run.sh",
            &format!("docker run -it -v ~/{name}:/home/node/{name} box"),
        );
        assert_eq!(report.of("host-credentials").len(), expected, "{name}");
    }
    let report = launched(
        "run.sh",
        "docker run -it -v /run/user/1/gnupg:/home/node/.gnupg box",
    );
    assert!(report.of("shared-credential-volume").is_empty());
}

#[test]
fn an_agents_settings_are_found_deep_in_a_dev_containers_folder() {
    let report = Project::new(&[
        (DEVCONTAINER, r#"{ "name": "claude", "image": "node:99" }"#),
        (
            ".devcontainer/files/home/.claude/settings.json",
            r#"{ "defaultMode": "bypassPermissions" }"#,
        ),
    ]);
    assert_eq!(report.json().of("agent-skips-permissions").len(), 1);
}

#[test]
fn an_install_before_the_firewall_is_high_if_an_agent_chooses_the_packages() {
    for (install, mode, expected) in [
        ("npm ci", "", "high"),
        ("npm ci", ":ro", "medium"),
        ("npm i -g a@1", "", "medium"),
    ] {
        let compose = format!(
            "services:\n  codex:\n    image: node:99\n    cap_add: [NET_ADMIN]\n    volumes: ['.:/w{mode}']\n    command: sh -c 'cd /w; {install}; iptables -P OUTPUT DROP'\n"
        );
        let report = Project::new(&[("compose.yaml", &compose)]).json();
        assert_eq!(
            report.of("install-before-firewall"),
            [format!("{expected} compose.yaml:6")]
        );
    }
}

#[test]
fn a_folder_that_is_named_after_the_project_is_not_shared() {
    let shared = |name: &str| {
        let program = format!(
            "n = {name}\nown = Path.home() / f'.hut/{{n}}'\ncall(['docker', 'run', '-v', f'{{own}}:/home/node/.codex'])"
        );
        launched("run.py", &program)
            .of("shared-credential-volume")
            .len()
    };
    assert_eq!(shared("'/all'"), 1);
    assert_eq!(shared("short_hash(Path.cwd())"), 0);
}
