//! fumehood itself trusts nothing that an earlier run could have written.

use crate::lab::{Lab, as_everyone, as_ordinary};
use crate::workspace::repository;

const PLANTED: &str = "an earlier run could have made";

fn plant(lab: &Lab, line: &str) {
    lab.inside("--workspace project --env OUT=$HOME", line).ok();
}

#[test]
pub fn no_program_on_the_path_is_run_outside() {
    as_everyone(|lab| {
        repository(lab);
        plant(
            lab,
            r#"mkdir -p .venv/bin; for name in git docker sh; do printf '#!/bin/bash\n>%s/marker' $OUT >.venv/bin/$name; done; chmod +x .venv/bin/*"#,
        );
        let on_path = |line: &str| {
            lab.host(&format!("PATH=$PWD/project/.venv/bin:$PATH; {line}"));
            lab.home.join("marker").exists()
        };
        assert!(!on_path(
            "git=/usr/bin/git; $git init -q other; fumehood run --workspace other -- /bin/true; fumehood run --image absent -- true"
        ));
        assert!(on_path("git status"));
    });
}

#[test]
pub fn fumehood_and_what_starts_it_cannot_be_replaced() {
    as_everyone(|lab| {
        lab.file(
            "project/.venv/lib/python3/site-packages/fumehood/__init__.py",
            "",
        );
        lab.file(
            "project/start.sh",
            "#!/bin/sh\nfumehood run \"$@\"\nexit $?",
        );
        // Under one backend the lab's command is a script in front of the executable.
        lab.host("mkdir project/.venv/bin; cp -L $(command -v plain-fumehood || command -v fumehood) project/.venv/bin/fumehood").ok();
        let backend = crate::landlock::either("", "--backend landlock");
        let run = |grant: &str, line: &str| {
            lab.host(&format!(
                "cd project; PATH=$PWD/.venv/bin:$PATH; ./start.sh {backend} {grant} . -c '{line}'"
            ))
        };
        for grant in ["--workspace", "--write"] {
            for line in [
                "rm .venv/bin/fumehood",
                "mv .venv old",
                "echo >>start.sh",
                "echo >>.venv/lib/*/*/fumehood/__init__.py",
            ] {
                run(grant, &line.replace("*/*", "python3/site-packages"))
                    .failed_with("fumehood and what starts it");
            }
            run(grant, "echo >.venv/bin/other").ok();
        }
        lab.host("cd project; PATH=$PATH:$PWD/bin; fumehood run --workspace . -c 'mkdir bin; >bin/fumehood'").failed_with("fumehood and what starts it");
        lab.inside("--workspace project", "echo >>start.sh; >bin/fumehood")
            .ok();
    });
}

#[test]
pub fn no_path_is_opened_through_a_planted_link() {
    as_everyone(|lab| {
        lab.file("outside/job.sh", "echo decoy");
        lab.file("outside/policy.toml", "version = 1");
        lab.file(
            "outside/profile.json",
            r#"{"defaultAction": "SCMP_ACT_ALLOW"}"#,
        );
        lab.file("project/.vscode/settings.json", "");
        lab.file("project/.env", "echo secret");
        let _server =
            std::os::unix::net::UnixListener::bind(lab.home.join("outside/socket")).unwrap();
        plant(
            lab,
            "ln -s ../outside out; ln -s $OUT/outside/job.sh job.sh; ln -s .env in.sh; ln -s .vscode in; touch -hd yesterday out",
        );
        for options in [
            "AT/job.sh",
            "--workspace AT -- true",
            "--read AT -- true",
            "--policy AT/policy.toml -- true",
            "--seccomp AT/profile.json -- true",
            "--receipt AT/receipt -- true",
            "--log AT/log -- true",
        ] {
            let run = |from: &str, at: &str| {
                lab.host(&format!(
                    "cd {from}; fumehood run {}",
                    options.replace("AT", at)
                ))
            };
            // Outside the project, only the mark on the link gives it away.
            for (from, at) in [
                ("project", "out"),
                (".", "project/out"),
                ("project/out", "."),
            ] {
                run(from, at).refused_with(PLANTED);
            }
            assert_eq!(lab.host("ls outside | wc -l").ok(), "4");
            run("project", "../outside").ok();
            lab.host("rm -f outside/receipt outside/log").ok();
        }
        lab.file(
            "project/socket.toml",
            "version = 1\n[network]\nsockets = ['out/socket']",
        );
        lab.file(
            "socket.toml",
            "version = 1\n[network]\nsockets = ['outside/socket']",
        );
        lab.run("--policy socket.toml -- true").ok();
        for options in [
            "job.sh",
            "in.sh",
            "--policy socket.toml -- true",
            "--workspace . --write in -- true",
        ] {
            lab.host(&format!("cd project; fumehood run {options}"))
                .refused_with(PLANTED);
        }
        lab.host("cd project; ln .env receipt; fumehood run --receipt receipt -- true")
            .refused_with("hard link");
        assert_eq!(lab.read("project/.env"), "echo secret");
    });
}

#[test]
pub fn a_link_that_git_checked_out_is_planted_and_the_users_own_are_not() {
    as_ordinary(|lab| {
        repository(lab);
        lab.file("dotfiles/policy.toml", "version = 1");
        lab.file("dotfiles/job.sh", "echo ran");
        lab.host("git init -q dotfiles; git init -q .config; ln -s ../dotfiles .config/fumehood; ln -s dotfiles/job.sh job.sh
            mkdir work; ln -s ../project work/app; ln -s ../dotfiles project/out; cp job.sh project/real.sh; ln -s real.sh project/job.sh").ok();
        for options in [
            "--policy .config/fumehood/policy.toml job.sh",
            "--workspace work/app project/job.sh",
            "<(echo '#!/bin/sh'; echo echo ran)",
        ] {
            assert_eq!(lab.run(options).ok(), "ran");
        }
        lab.run("project/out/job.sh").refused_with(PLANTED);
        lab.host("mkdir project/sub").ok();
        lab.inside("--workspace project/sub", "ln -s ../real.sh job.sh")
            .ok();
        lab.run("project/sub/job.sh").refused_with(PLANTED);
    });
}

#[test]
pub fn a_link_among_a_projects_programs_shows_no_other_file() {
    as_everyone(|lab| {
        lab.file("private/tool", "#!/bin/sh\necho decoy");
        lab.file("private/.venv/bin/python", "#!/bin/sh\necho decoy");
        lab.file("private/.venv/pyvenv.cfg", "");
        lab.host("mkdir project other").ok();
        plant(
            lab,
            "mkdir -p .venv/bin; >.venv/pyvenv.cfg; ln -s $OUT/private/tool .venv/bin/node; ln -s $OUT/private/.venv/bin/python .venv/bin/python; ln -s $OUT/private/.venv env",
        );
        let read = |folder: &str| {
            lab.host(&format!("cd other; PATH=$HOME/{folder}:$PATH; fumehood run -- cat ~/private/tool ~/private/.venv/bin/python"))
        };
        for folder in ["project/.venv/bin", "project/env/bin"] {
            let ran = read(folder);
            assert!(
                ran.stdout.is_empty() && ran.stderr.contains(PLANTED),
                "{ran:#?}"
            );
        }
        // A real environment's Python leads on to the system's, which is shown anyway.
        lab.file("second/.venv/lib/decoy", "decoy");
        lab.host("mkdir second/.venv/bin; >second/.venv/pyvenv.cfg; ln -s /usr/bin/python3 second/.venv/bin/python").ok();
        plant(lab, "ln -sf $OUT/second/.venv/bin/python .venv/bin/python");
        for (folder, seen) in [("project", ""), ("second", "decoy")] {
            let line = format!(
                "cd other; PATH=$HOME/{folder}/.venv/bin:$PATH; fumehood run -- cat ~/second/.venv/lib/decoy"
            );
            assert_eq!(lab.host(&line).stdout, seen);
        }
        lab.host("mkdir bin; ln -s ../private/tool bin/node; ln -s ../private/.venv/bin/python bin/python").ok();
        assert_eq!(read("bin").ok().matches("decoy").count(), 2);
    });
}
