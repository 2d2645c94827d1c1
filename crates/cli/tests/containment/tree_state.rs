//! The rules hold whatever state the tree is in, and whoever else is at work in it.

use crate::lab::{as_everyone, as_ordinary};

#[test]
pub fn a_folder_that_cannot_be_searched_or_named_is_hidden() {
    as_everyone(|lab| {
        lab.file("svc/deep/.env", "secret");
        lab.file("open", "open");
        for mode in ["600", "400", "100", "0"] {
            for (options, expected) in [("--workspace .", "open"), ("--write .", "opensecret")] {
                lab.host(&format!("chmod {mode} svc")).ok();
                let ran = lab.inside(options, "chmod 700 svc; cat open svc/deep/.env");
                assert_eq!(ran.stdout, expected, "{mode} {ran:#?}");
            }
        }
        let descend = "name=$(printf %0250d 0); for _ in $(seq 20); do mkdir -p $name; cd -P $name || exit; done";
        lab.host(&format!("{descend}; echo secret >.env")).ok();
        let read = |options| {
            lab.host_with(
                &format!("fumehood run {options} -- bash -c \"$1\""),
                &[&format!("cat open; {descend}; cat .env")],
            )
            .stdout
        };
        assert_eq!(
            [read("--workspace ."), read("--write .")],
            ["open", "opensecret\n"]
        );
    });
}

#[test]
pub fn a_file_that_is_linked_from_a_cache_is_copied_before_it_changes() {
    as_everyone(|lab| {
        let package = "project/node_modules/a";
        for line in [
            "echo new >>a; cat a",
            "echo new >a; echo old; cat a",
            "truncate -s 0 a; echo old; echo new",
            "chmod 755 a; cat a; echo new",
            "ln a b; echo new >>b; cat b",
            "exec 3<a; rm a; echo new >>/proc/self/fd/3; echo old; echo new",
            "exec 3<a; echo new >>a; ln -L /proc/self/fd/3 b; echo new >>b; cat a",
        ] {
            for (options, is_kept) in [("--workspace", true), ("--write", false)] {
                lab.host(&format!("rm -rf project cache; mkdir -p {package}; echo old >cache; chmod 644 cache; ln cache {package}/a")).ok();
                let ran = lab.inside(
                    &format!("{options} project"),
                    &format!("cd {}/{package}; {line}", lab.home.display()),
                );
                assert!(!is_kept || ran.stdout == "old\nnew\n", "{line}: {ran:#?}");
                assert_eq!(
                    lab.host("stat -c %a cache; cat cache").stdout == "644\nold\n",
                    is_kept,
                    "{line}"
                );
            }
        }
        assert_eq!(
            lab.inside(
                "--workspace project",
                "echo a >own; ln own too; echo b >>too; cat own"
            )
            .ok(),
            "a\nb"
        );
    });
}

#[test]
pub fn a_write_through_a_mapping_leaves_no_set_user_id_file() {
    as_ordinary(|lab| {
        let write = "python3 -c 'import mmap; file = open(\"program\", \"r+b\"); mmap.mmap(file.fileno(), 0)[:3] = b\"new\"'";
        let mode = |line: &str| {
            lab.host(&format!(
                "echo old >program; chmod 6755 program; {line}; stat -c %a program; cat program"
            ))
            .stdout
        };
        lab.file("write.sh", write);
        assert_eq!(mode("sh write.sh"), "6755\nnew\n");
        assert_eq!(mode("fumehood run --workspace . write.sh"), "755\nnew\n");
    });
}

#[test]
pub fn a_fifo_in_a_read_grant_cannot_be_written() {
    as_everyone(|lab| {
        for (place, around) in [
            ("$(mktemp -d -p /tmp)", ""),
            ("$(mktemp -d -p $PWD)", "--write ."),
        ] {
            let heard = |grant: &str| {
                let line = format!("top={place}; mkfifo $top/fifo; exec 3<>$top/fifo
                    fumehood run {around} {grant} $top -c \"echo inside >$top/fifo\"; echo outside >&3; head -1 <&3; rm -r $top");
                lab.host(&line).ok().to_owned()
            };
            assert_eq!([heard("--read"), heard("--write")], ["outside", "inside"]);
        }
    });
}

#[test]
pub fn two_runs_cannot_race_each_other_to_a_protected_path() {
    as_ordinary(|lab| {
        lab.file("race.py", include_str!("race.py"));
        // The second grant is the first, or is inside it, and either run may start first.
        for (grant, first, second, is_won) in [
            ("--write", ". move", ". write", true),
            ("--workspace", ". move", ". write", false),
            ("--workspace", ". move", "inner write", false),
            ("--workspace", "inner move", ". write", false),
        ] {
            let line = format!(
                r#"rm -rf top; mkdir -p top/inner; cd top; inner=$PWD/inner
                run() {{ fumehood run {grant} $1 ../race.py $2 $inner 2>/dev/null; }}
                exec 3< <(run {first}); read <&3; run {second} >/dev/null; touch inner/stop; cat <&3"#
            );
            assert_eq!(
                lab.host(&line).ok(),
                if is_won { "won" } else { "lost" },
                "{first}, {second}"
            );
        }
    });
}

#[test]
pub fn a_pattern_that_nearly_matches_gets_a_warning() {
    as_ordinary(|lab| {
        for name in ["secrets/a", "conf/[id].json", "cafe\u{301}/a", "Data/a"] {
            lab.file(name, "");
        }
        for (typed, meant) in [
            ("secrets ", "secrets"),
            ("conf/[id].json", "conf/[[]id[]].json"),
            ("caf\u{e9}", "cafe\u{301}"),
            ("/secrets/a", "./secrets/a"),
            ("@secret", "@secrets"),
            ("./data", &lab.home.join("Data").to_string_lossy()),
        ] {
            let said = |pattern: &str| {
                lab.run(&format!("--read . --hide '{pattern}' -- true"))
                    .stderr
            };
            let warning = said(typed);
            assert!(
                warning.contains("warning") && warning.contains(&format!("write {meant:?}")),
                "{warning}"
            );
            assert_eq!(said(meant), "");
        }
        let listed = lab.run("--read . --hide Data,secrets -- true").stderr;
        assert!(listed.contains("one pattern for each name"), "{listed}");
        assert_eq!(
            lab.run("--read . --hide 'absent ' --protect '*.[ch]' -- true")
                .stderr,
            ""
        );
    });
}
