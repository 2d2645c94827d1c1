//! Where a secret's value is, and where it comes from.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::process::Stdio;

use super::api::{API, GET, SECRET, as_a_user, as_each_user};

pub(super) fn family_of(pid: u32) -> Vec<u32> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    let lists =
        String::from_iter(tasks.flat_map(|task| fs::read_to_string(task.path().join("children"))));
    let children = lists.split_whitespace().map(|it| it.parse().unwrap());
    [pid]
        .into_iter()
        .chain(children.flat_map(family_of))
        .collect()
}

pub(super) fn has_in_memory(pid: u32, text: &str) -> bool {
    let (Ok(memory), Ok(maps)) = (
        File::open(format!("/proc/{pid}/mem")),
        fs::read_to_string(format!("/proc/{pid}/maps")),
    ) else {
        return false;
    };
    maps.lines()
        .filter(|line| line.contains(" rw"))
        .any(|line| {
            let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
            let [start, end] = [start, end].map(|it| u64::from_str_radix(it, 16).unwrap());
            let mut bytes = vec![0; (end - start) as usize];
            memory.read_exact_at(&mut bytes, start).is_ok()
                && String::from_utf8_lossy(&bytes).contains(text)
        })
}

#[test]
pub fn a_secret_is_in_the_gates_memory_and_in_no_process_inside_or_record() {
    as_each_user(|user| {
        let file = user.lab.file("key", &user.key);
        for source in [
            String::new(),
            format!("--secret-file KEY={}", file.display()),
        ] {
            let run = format!(
                r#"{} exec fumehood run --receipt $RECEIPT --log log {SECRET} {source} -c "$0""#,
                user.internet.trust()
            );
            let mut command = user.lab.command("bash");
            command.args([
                "-c",
                &run,
                &format!("{GET} get {API}/echo/plain >/dev/null; get {API}; cat"),
            ]);
            command.envs(source.is_empty().then_some(("KEY", &user.key)));
            let mut run = command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            let mut lines = BufReader::new(run.stdout.take().unwrap()).lines();
            assert_eq!(lines.next().unwrap().unwrap(), "welcome in 2.0");

            let family = family_of(run.id());
            // The first is the caller's own process, which was started with the variable.
            let holders = family
                .iter()
                .skip(source.is_empty().into())
                .filter(|pid| has_in_memory(**pid, &user.key));
            let names = Vec::from_iter(
                holders.map(|pid| fs::read_to_string(format!("/proc/{pid}/comm")).unwrap()),
            );
            assert!(
                family.len() >= 4 && names == ["fumehood-gate\n"],
                "{names:?} of {family:?}"
            );
            drop(run.stdin.take());
            assert!(run.wait().unwrap().success());
            let receipt = user.lab.read("../records/receipt.json");
            assert!(
                receipt.contains("api.site.test")
                    && !(receipt + &user.lab.read("log")).contains(&user.key)
            );
        }
    });
}

#[test]
pub fn a_secrets_file_is_read_as_it_was_saved_and_is_never_shown() {
    as_a_user(|user| {
        let options = format!("{SECRET} --secret-file KEY=project/token");
        for text in [user.key.clone(), format!("\u{feff}{}\r\n", user.key)] {
            user.lab.file("project/token", &text);
            let mark = format!("{}-{}", user.lab.name(), text.len());
            user.inside(&options, &format!("get {API}/{mark}")).ok();
            assert_eq!(
                user.requests_with(&mark)[0]["headers"]["authorization"],
                format!("Bearer {}", user.key)
            );
        }
        let line = format!("cat {}/project/token", user.lab.home.display());
        assert!(
            user.inside("--read project", &line)
                .ok()
                .contains(&user.key)
        );
        for grant in ["--read project", "--workspace project"] {
            let ran = user.inside(&format!("{options} {grant}"), &line);
            assert!(
                ran.code != 0 && !format!("{ran:?}").contains(&user.key),
                "{ran:#?}"
            );
        }
        let linked = format!("{SECRET} --secret-file KEY=outside --read project");
        user.lab.host("cp project/token outside").ok();
        user.inside(&linked, "true").ok();
        user.lab.host("ln outside project/notes").ok();
        user.inside(&linked, "true")
            .refused_with("another hard link");
        let from_input =
            format!("fumehood run {SECRET} --secret-file KEY=/dev/stdin -- cat <project/token");
        user.lab.host(&from_input).refused_with("standard input");
        user.lab
            .file("project/token", &format!("{0}\n{0}", user.key));
        let ran = user.inside(&options, "true");
        ran.refused_with("must be one line");
        assert!(!ran.stderr.contains(&user.key));
        user.inside("--secret UNSET@api.site.test", "true")
            .refused_with("UNSET is not set");
        let ran = user.inside(&format!("{SECRET} --env KEY"), "echo $KEY");
        assert!(!format!("{ran:?}").contains(&user.key), "{ran:#?}");
    });
}

#[test]
pub fn a_projects_policy_cannot_name_a_secrets_host() {
    as_a_user(|user| {
        let policy = "version = 1\n[network]\nsecrets = ['KEY@api.site.test:9443']\n";
        user.lab.file("project/policy.toml", policy);
        user.lab.file(".config/fumehood/policy.toml", policy);
        let line = format!("get {API}");
        user.inside("--workspace project --policy project/policy.toml", &line)
            .refused_with("secret");
        assert_eq!(
            user.inside(
                "--workspace project --write .config --policy .config/fumehood/policy.toml",
                &line
            )
            .ok(),
            "welcome in 2.0"
        );
    });
}
