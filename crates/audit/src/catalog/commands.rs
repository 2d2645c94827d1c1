//! What well-known programs mean for a container.

use crate::model::Invocation;
use crate::syntax::words::is_listed;

/// A version at the end of the name does not count.
pub fn is_among(program: &str, names: &str) -> bool {
    let program = program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    is_listed(program, names)
}

/// These run a command or a file that their arguments name.
pub fn starts_others(program: &str) -> bool {
    const PROGRAMS: &str = "sh bash zsh dash ash fish su sudo env python node perl ruby php lua apt apt-get aptitude \
dpkg apk dnf yum rpm pacman pip npm npx yarn pnpm uv gem cargo go make git find awk \
xargs docker podman dockerd chroot unshare nsenter setpriv gosu runuser timeout nice \
nohup strace gdb tmux screen script service systemctl supervisord supervisorctl crontab \
ssh sshd openvpn wg-quick tailscale tailscaled socat tcpdump ip squid tinyproxy dnsmasq nginx \
ulogd brew conda snap mitmdump mitmproxy";
    is_among(program, PROGRAMS)
}

/// These write, or hand over, a file that their arguments name.
pub fn writes_files(program: &str) -> bool {
    const PROGRAMS: &str = "vi vim nvim nano ed emacs less more sed tee cp mv ln dd tar zip unzip rsync scp install \
chmod chown chgrp setfacl setcap mount curl wget openssl sort truncate usermod useradd \
groupmod passwd chpasswd visudo update-alternatives sysctl";
    is_among(program, PROGRAMS)
}

/// Whatever their arguments, these neither write a file's contents nor start a program.
pub fn is_inert(program: &str) -> bool {
    is_among(
        program,
        "true false id whoami ls stat pwd ps pgrep pkill kill killall mkdir sleep df du uptime",
    )
}

pub fn changes_firewall(program: &str) -> bool {
    program.starts_with("iptables")
        || program.starts_with("ip6tables")
        || matches!(program, "ipset" | "nft" | "ufw" | "firewall-cmd")
}

pub fn names_firewall(name: &str) -> bool {
    ["firewall", "iptables", "nftables", "egress"]
        .iter()
        .any(|word| name.contains(word))
}

pub fn checks_integrity(run: &Invocation) -> bool {
    match run.name.as_str() {
        "sha1sum" | "b2sum" | "sha256sum" | "sha512sum" | "sha384sum" | "shasum" | "gpgv"
        | "cosign" | "minisign" => true,
        "gpg" => run.has("--verify"),
        _ => false,
    }
}

/// A package manager's call that installs something.
pub struct Install<'a> {
    /// Empty when the project's own manifest is installed.
    pub packages: Vec<&'a str>,
    /// Installed as a tool, where no lockfile records the version.
    pub unlocked: bool,
}

pub fn install(run: &Invocation) -> Option<Install<'_>> {
    const VALUED: &str = "-r --requirement -c --constraint -e --editable -t --target --prefix \
        --root --python -i --index-url --extra-index-url -f --find-links --features --registry \
        --cache --cache-dir --timeout --with --from --only-binary --no-binary --trusted-host \
        --upgrade-strategy -m";
    let mut words = Vec::new();
    let mut arguments = run.words();
    while let Some(word) = arguments.next() {
        if is_listed(word, VALUED) {
            arguments.next();
        } else if !word.starts_with('-') {
            words.push(word);
        }
    }
    let tool = if run.name.starts_with("pip") && run.name != "pipx" && run.name != "pipenv"
        || run.name.starts_with("python") && run.has("pip")
    {
        "pip"
    } else {
        &run.name
    };
    let pinned_by_option = ["--version", "--vers", "-v", "--rev", "--tag", "--path"]
        .iter()
        .any(|option| run.option(&[option]).is_some());
    let (packages, unlocked) = match (tool, words.as_slice()) {
        ("npm" | "pnpm" | "bun", ["install" | "i" | "ci" | "add", rest @ ..]) => (
            rest,
            run.has("-g")
                || run.has("--global")
                || rest.iter().any(|package| package.ends_with("@latest")),
        ),
        ("yarn", ["global", "add", rest @ ..])
        | ("uv", ["tool" | "pip", "install", rest @ ..])
        | ("pip" | "pipx" | "go", ["install", rest @ ..]) => (rest, true),
        ("corepack", ["prepare", rest @ ..]) => (rest, true),
        ("mise", ["use" | "install", rest @ ..]) => (rest, true),
        ("uvx", [package, ..]) => (
            std::slice::from_ref(package),
            run.option(&["--from"]).is_none(),
        ),
        ("npx" | "bunx", [package, ..])
            if run.has("-y") || run.has("--yes") || package.ends_with("@latest") =>
        {
            (std::slice::from_ref(package), true)
        }
        ("cargo" | "gem", ["install" | "binstall", rest @ ..]) => (rest, !pinned_by_option),
        ("mvn" | "mvnw" | "gradle" | "gradlew", [_, ..]) => (&[][..], false),
        ("yarn" | "bundle", rest @ []) if !run.has("--version") => (rest, false),
        (
            "yarn" | "bundle" | "poetry" | "pipenv" | "composer" | "pdm" | "uv",
            ["install" | "sync" | "add", rest @ ..],
        ) => (rest, false),
        _ => return None,
    };
    Some(Install {
        packages: packages.to_vec(),
        unlocked,
    })
}

/// Whether a `chmod` mode gives others write access.
pub fn lets_anyone_write(mode: &str) -> bool {
    match u32::from_str_radix(mode, 8) {
        Ok(bits) => bits & 0o002 != 0 && bits & 0o1000 == 0,
        Err(_) => mode
            .split(',')
            .filter_map(|clause| clause.split_once(['+', '=']))
            .any(|(who, rights)| who.contains(['a', 'o']) && rights.contains('w')),
    }
}

pub fn lets_group_write(mode: &str) -> bool {
    u32::from_str_radix(mode, 8).map_or(
        mode.starts_with("g=u") || mode.contains('g') && mode.contains('w') && !mode.contains('-'),
        |bits| bits & 0o020 != 0,
    )
}

pub fn sets_user_id(mode: &str) -> bool {
    let by_letter = mode
        .split(',')
        .filter_map(|clause| clause.split_once(['+', '=']))
        .any(|(who, rights)| rights.contains('s') && who != "g");
    u32::from_str_radix(mode, 8).map_or(by_letter, |bits| bits & 0o4000 != 0)
}
