//! Real software runs, from wherever people keep it.

use crate::lab::{as_everyone, as_ordinary, cannot_run};
use crate::landlock::{unreadable, unwritable};

#[test]
pub fn python_runs_threads_asyncio_and_multiprocessing() {
    as_everyone(|lab| {
        lab.file(
            "busy.py",
            "import asyncio, concurrent.futures as futures, getpass, multiprocessing, socket, sqlite3, ssl
async def main():
    server = await asyncio.start_server(lambda _, writer: writer.write(b'a'), '127.0.0.1', 0)
    reader, _ = await asyncio.open_connection('localhost', server.sockets[0].getsockname()[1])
    child = await asyncio.create_subprocess_exec('true')
    return await reader.read(1), await child.wait(), await asyncio.to_thread(getpass.getuser)
if __name__ == '__main__':
    with multiprocessing.get_context('spawn').Pool(2) as pool, futures.ThreadPoolExecutor() as threads:
        print(*pool.map(abs, [-1, -2]), threads.submit(abs, -3).result(), *asyncio.run(main()))
    assert socket.gethostbyname(socket.gethostname()) and ssl.create_default_context().get_ca_certs()
",
        );
        assert_eq!(lab.run("busy.py").ok(), "1 2 3 b'a' 0 sandbox");
    });
}

#[test]
pub fn native_only_node_java_make_and_gcc_run() {
    as_everyone(|lab| {
        lab.file("app.js", "require('fs').promises.readdir('.').then(() => console.log(require('child_process').execSync('echo js') + ''))");
        lab.file(
            "App.java",
            "class App { public static void main(String[] a) { System.out.println(\"java\"); } }",
        );
        lab.file(
            "c.sh",
            "echo 'int main() { __builtin_puts(\"c\"); }' >a.c && make -s a && ./a",
        );
        for (tool, script, expected) in [
            ("node", "app.js", "js"),
            ("javac", "App.java", "java"),
            ("make", "c.sh", "c"),
        ] {
            if lab.host(&format!("command -v {tool}")).code == 0 {
                assert_eq!(lab.run(script).ok(), expected);
            } else {
                cannot_run(&format!("{tool} is not installed"));
            }
        }
    });
}

#[test]
pub fn native_only_cargo_builds_with_the_testers_own_toolchain() {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_fumehood"));
    let output = command
        .args(["run", "-c", "cargo new -q a && cd a && cargo run -q"])
        .output()
        .unwrap();
    assert_eq!(output.stdout, b"Hello, world!\n", "{output:?}");
}

#[test]
pub fn a_virtualenv_works_read_only_without_the_project_around_it() {
    as_everyone(|lab| {
        lab.host("python3 -m venv --without-pip project/.venv && cd project && echo decoy | tee .env >.venv/pip.conf \
                  && echo 'print(7)' >$(echo .venv/lib/*/site-packages)/installed.py && ln -s ../.env .venv/share").ok();
        let active = |words: &str| {
            lab.host(&format!(
                ". project/.venv/bin/activate; fumehood run {words}"
            ))
        };
        assert_eq!(active("-- python -m installed").ok(), "7");
        assert_eq!(
            lab.run("-- ~/project/.venv/bin/python -m installed").ok(),
            "7"
        );
        active("-c 'touch $VIRTUAL_ENV/bin/x'").failed_with(unwritable());
        for file in ["../.env", "pip.conf", "share"] {
            let cat = format!("-c 'cat $VIRTUAL_ENV/{file}'");
            active(&cat).failed_with(unreadable());
            assert_eq!(active(&format!("--read project {cat}")).ok(), "decoy");
        }
    });
}

#[test]
pub fn each_managers_layout_runs_without_the_credentials_beside_it() {
    // The folder on PATH, the tool there, what it needs, and a credential file.
    let layouts = [
        (
            ".pyenv/shims",
            "python",
            ".pyenv/versions/3.12.0/lib/os.py",
            ".pyenv/versions/3.12.0/pip.conf",
        ),
        (
            ".asdf/shims",
            "node",
            ".asdf/installs/nodejs/22/lib/a",
            ".asdf/installs/nodejs/22/etc/npmrc",
        ),
        (
            ".local/share/mise/shims",
            "go",
            ".local/share/mise/installs/go/1/a",
            ".config/mise/config.toml",
        ),
        (
            ".nvm/versions/node/v22/bin",
            "npm",
            ".nvm/versions/node/v22/lib/node_modules/a",
            ".nvm/versions/node/v22/etc/npmrc",
        ),
        (
            "miniforge/bin",
            "conda",
            "miniforge/lib/a",
            "miniforge/conda-meta/state",
        ),
        (
            ".cargo/bin",
            "rustup",
            ".rustup/toolchains/stable/a",
            ".cargo/credentials.toml",
        ),
        (
            ".local/bin",
            "uv",
            ".local/share/uv/python/cpython/a",
            ".local/share/uv/credentials/credentials.toml",
        ),
    ];
    for (folder, tool, needed, credential) in layouts {
        as_everyone(|lab| {
            let needed = lab.file(needed, "works");
            let credential = lab.file(credential, "[env]\ntoken = 'decoy'");
            lab.file(
                &format!("{folder}/{tool}"),
                &format!("#!/bin/sh\ncat {}", needed.display()),
            );
            let line = format!(
                "{tool} && cat {} ~/.config/mise/config.toml; :",
                credential.display()
            );
            let with = |options: &str| {
                lab.host_with(
                    &format!(
                        r#"chmod 700 ~; PATH=~/{folder}:$PATH fumehood run {options} -c "$1""#
                    ),
                    &[&line],
                )
            };
            assert_eq!(with("").ok(), "works", "{folder}");
            assert!(
                with(&format!("--read {}", credential.display()))
                    .ok()
                    .contains("decoy")
            );
        });
    }
}

#[test]
pub fn a_nix_profile_brings_the_store_but_not_the_daemon() {
    as_ordinary(|lab| {
        lab.file("nix/store/hash-tool/bin/tool", "#!/bin/sh\nls /nix");
        lab.file("nix/var/daemon-socket", "");
        let line = "mkdir root && cd root && for name in usr bin sbin lib lib64 etc proc dev var tmp $(realpath $(which fumehood) | cut -d/ -f2); do \
                    [ -e /$name -a ! -e $name ] && mkdir $name && mount --rbind /$name $name; done; mkdir nix old && mount --bind ../nix nix \
                    && mount --rbind . . && cd ~/root && pivot_root . old && cd ~ && ln -s /nix/store/hash-tool .nix-profile \
                    && PATH=~/.nix-profile/bin:$PATH && tool && fumehood run -c tool";
        assert_eq!(
            lab.host_with(
                r#"unshare --user --map-root-user --mount bash -c "$1""#,
                &[line]
            )
            .ok(),
            "store\nvar\nstore"
        );
    });
}

#[test]
pub fn other_folders_on_path_show_only_the_program_that_was_named() {
    as_everyone(|lab| {
        lab.file(
            "bin/named",
            "#!/bin/sh\necho named; cat ${0%/*}/deploy || :",
        );
        lab.file("bin/deploy", "#!/bin/sh\nTOKEN=decoy");
        assert_eq!(
            lab.host("PATH=~/bin:$PATH fumehood run -- named").ok(),
            "named"
        );
        assert_eq!(
            lab.host("PATH=~/bin:$PATH fumehood run --read bin -- named")
                .ok(),
            "named\n#!/bin/sh\nTOKEN=decoy"
        );
    });
}
