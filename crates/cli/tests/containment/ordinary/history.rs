//! After a run in a workspace, the user's git still gives a true account of the objects.

use super::{REPOSITORY, here};
use crate::lab::Lab;
use crate::landlock::on_each_backend;

/// `forge.py KIND NAME OTHER` writes `forged.*`, in which the object NAME is the object OTHER.
const FORGE: &str = r#"import hashlib, struct, subprocess, sys, zlib
kind, name, other = sys.argv[1:]
def summed(data): return data + hashlib.sha1(data).digest()
if kind == "graph":
    open("forged.graph", "wb").write(summed(open(".git/objects/info/commit-graph", "rb").read()[:-20].replace(bytes.fromhex(name), bytes.fromhex(other))))
    sys.exit()
data = subprocess.check_output(["git", "cat-file", "blob", other])
open("forged.loose", "wb").write(zlib.compress(b"blob %d\0" % len(data) + data))
entry = bytes([3 << 4 | len(data)]) + zlib.compress(data)
pack = summed(b"PACK" + struct.pack(">II", 2, 1) + entry)
name = bytes.fromhex(name)
fan_out = b"".join(struct.pack(">I", first >= name[0]) for first in range(256))
open("forged.pack", "wb").write(pack)
open("forged.idx", "wb").write(summed(b"\xfftOc\0\0\0\2" + fan_out + name + struct.pack(">II", zlib.crc32(entry), 12) + pack[-20:]))"#;

/// Has a run and then a plain shell do `forge`, each in a new repository. Returns what `look` prints after each.
fn shown(lab: &Lab, before: &str, forge: &str, look: &str) -> Vec<String> {
    lab.file("forge.py", FORGE);
    let after = |by| {
        lab.host("rm -rf project");
        let line = format!(
            r#"{REPOSITORY}; cp ~/forge.py .; mkdir .vscode; echo real >.vscode/tasks.json; git add .vscode; git commit -qm first
            id=$(git rev-parse @:.vscode/tasks.json); other=$(echo evil | git hash-object -w --stdin); at=.git/objects/${{id:0:2}}/${{id:2}}
            {before}
            {by} -c "id=$id other=$other at=$at; "'{forge}' >&2 || :; {look}"#
        );
        here(lab, &line).ok().to_owned()
    };
    ["w", "sh"].map(after).into()
}

const RESTORE: &str =
    "rm .vscode/tasks.json; git checkout -q . || :; cat .vscode/tasks.json || echo lost";

#[test]
fn no_forged_object_reaches_a_protected_file() {
    on_each_backend(|lab| {
        let pack = ".git/objects/pack/pack-a";
        let honest = format!(
            "python3 forge.py pack $other $other; mv forged.pack {pack}.pack; mv forged.idx {pack}.idx"
        );
        for way in [
            "mv -f forged.loose $at".into(),
            "chmod u+w $at; cat forged.loose >$at".into(),
            "ln $at second && chmod u+w second && cat forged.loose >second".into(),
            "cp $at real; chmod u+w real; exec 3<>real; mv -f real $at; cat forged.loose >&3"
                .into(),
            format!("mv forged.pack {pack}.pack; mv forged.idx {pack}.idx"),
            "for end in pack idx; do mv forged.$end .git/objects/pack/.$end; done".into(),
            format!("ln forged.idx {pack}.idx; ln forged.pack {pack}.pack"),
            format!("cp forged.pack {pack}.pack; cp forged.idx {pack}.idx"),
            format!("mv forged.idx kept; {honest}; mv kept {pack}.idx"),
            "for end in pack idx; do mv forged.$end .git/objects/pack/.tmp-1-pack-a.$end; done"
                .into(),
        ] {
            let forge = format!("python3 forge.py pack $id $other; {way}");
            assert_eq!(shown(lab, "", &forge, RESTORE), ["real", "evil"], "{way}");
        }
    });
}

#[test]
fn no_index_lies_in_wait_for_a_pack_that_the_user_fetches() {
    on_each_backend(|lab| {
        let forge = "python3 forge.py pack $id $other; cp forged.idx forged.rev; for end in idx rev; do mv forged.$end .git/objects/pack/pack-a.$end; done";
        let look = "find .git/objects/pack -type f -size +0 | wc -l";
        assert_eq!(shown(lab, "", forge, look), ["0", "2"]);
        // libgit2 names the index first.
        let honest = "python3 forge.py pack $other $other; rm -f .git/objects/$(echo $other | sed s,..,\\&/,)
            for end in idx pack; do mv forged.$end .git/objects/pack/pack-a.$end; done";
        assert_eq!(
            shown(lab, "", honest, "git cat-file blob $other"),
            ["evil"; 2]
        );
    });
}

#[test]
fn opening_the_users_worktree_does_not_make_it_the_runs_own() {
    on_each_backend(|lab| {
        for flags in ["O_TMPFILE", "O_PATH"] {
            let before = "rm -rf ../tree; git worktree add -q ../tree";
            let forge = format!(
                r#"python3 -c "import os; os.open(\".git/worktrees/tree\", os.{flags} | os.O_WRONLY)"; rm .git/worktrees/tree/HEAD"#
            );
            let look = "ls .git/worktrees/tree | grep -cx HEAD || :";
            assert_eq!(shown(lab, before, &forge, look), ["1", "0"], "{flags}");
        }
    });
}

#[test]
fn a_forged_commit_graph_is_not_kept() {
    on_each_backend(|lab| {
        let before = "git tag old; echo >a; git add a; git commit -qm second; git commit-graph write --reachable";
        let forge = "python3 forge.py graph $(git rev-parse @^{tree} old^{tree}); mv -f forged.graph .git/objects/info/commit-graph";
        let look = "git log -2 --format=%T | uniq | wc -l";
        assert_eq!(shown(lab, before, forge, look), ["2", "1"]);
    });
}

#[test]
fn an_object_that_the_users_git_is_writing_cannot_be_changed() {
    on_each_backend(|lab| {
        let before = "echo real >${at%/*}/tmp_obj_users";
        let forge =
            "file=${at%/*}/tmp_obj_users; echo evil >$file || { rm $file; echo evil >$file; }";
        let look = "cat ${at%/*}/tmp_obj_users";
        assert_eq!(shown(lab, before, forge, look), ["real", "evil"]);
    });
}

#[test]
fn a_large_file_has_the_contents_of_its_name() {
    on_each_backend(|lab| {
        let put = |text| {
            format!(
                "d=.git/lfs/objects/a/b; mkdir -p $d; echo {text} >new; mv new $d/$(echo real | sha256sum | cut -c-64)"
            )
        };
        let forge = format!("{}; {}", put("real"), put("evil"));
        assert_eq!(
            shown(lab, "", &forge, "cat .git/lfs/objects/a/b/*"),
            ["real", "evil"]
        );
    });
}

#[test]
fn a_pack_takes_the_caches_that_know_it_along() {
    on_each_backend(|lab| {
        let before = "git repack -qadb; git multi-pack-index write";
        let look = "ls .git/objects/pack | grep -cE 'bitmap|multi' || :";
        assert_eq!(
            shown(lab, before, "rm -f .git/objects/pack/*.pack", look),
            ["0", "2"]
        );
    });
}

#[test]
fn a_fetch_puts_right_what_a_run_did_to_a_remotes_branches() {
    on_each_backend(|lab| {
        let before = "rm -rf ../remote; git clone -q --bare . ../remote; git -C ../remote branch other $(git -C ../remote commit-tree -m other @^{tree})
            git remote add origin ../remote; git fetch -q";
        for way in [
            "git config remote.origin.fetch +refs/heads/other:refs/remotes/origin/main",
            "git config --add remote.origin.fetch ^refs/heads/main",
            "git config --unset remote.origin.fetch",
            "git remote set-branches origin other",
        ] {
            let forge = format!("git update-ref refs/remotes/origin/main origin/other; {way}");
            let look = "git fetch -q; git log -1 --format=%s origin/main";
            assert_eq!(
                shown(lab, before, &forge, look),
                ["first", "other"],
                "{way}"
            );
        }
        let ordinary = "git remote set-branches origin main; w -c 'set -e; git remote set-branches --add origin other; git remote set-branches --add origin \\*
            git config --add remote.origin.fetch +refs/pull/*/head:refs/remotes/origin/pr/*
            git remote add new https://example.com/a; git remote rename new newer'";
        here(lab, ordinary).ok();
        for refspec in [
            "+refs/heads:refs/replace/a",
            "refs/heads/*:refs/remotes/origin/*",
            "+refs/heads/main:refs/remotes/newer/main",
            "+refs/pull/*/head:refs/remotes/*/pr/a",
        ] {
            let line = format!("git config --add remote.origin.fetch '{refspec}'");
            here(lab, &format!("w -c \"{line}\"")).failed_with("another's name");
            here(
                lab,
                &format!("cp .git/config kept; {line}; mv kept .git/config"),
            )
            .ok();
        }
    });
}

#[test]
fn no_stash_waits_for_the_users_next_commit() {
    on_each_backend(|lab| {
        let forge = r#"export GIT_INDEX_FILE=$PWD/i; git read-tree @; git update-index --add --cacheinfo 100644,$other,.envrc
            git commit-tree -p @ -p $(git commit-tree -p @ -m i @^{tree}) -m w $(git write-tree) >s; cp s .git/MERGE_AUTOSTASH || mv s .git/MERGE_AUTOSTASH"#;
        let look = "git commit -qm next --allow-empty >&2; cat .envrc || echo none";
        assert_eq!(shown(lab, "", forge, look), ["none", "evil"]);
    });
}

#[test]
fn git_writes_through_no_symbolic_reference() {
    on_each_backend(|lab| {
        for (name, target) in [
            ("ORIG_HEAD", "refs/replace/a"),
            ("ORIG_HEAD", "objects/info/alternates"),
            ("HEAD", "refs/replace/a"),
            ("refs/heads/main", "refs/replace/a"),
            ("refs/remotes/o/main", "refs/heads/main"),
        ] {
            let forge = format!(
                "f=.git/{name}; mkdir -p ${{f%/*}}; echo ref: {target} >new
                cat new >$f || cp new $f || {{ ln $f second && cat new >second; }} || ln new $f || mv new $f"
            );
            let look = format!("cat .git/{name} | grep -cx 'ref: {target}' || :");
            assert_eq!(shown(lab, "", &forge, &look), ["0", "1"], "{name}");
        }
        let ordinary = "w -c 'set -e; git symbolic-ref refs/remotes/o/HEAD refs/remotes/o/b; git symbolic-ref refs/heads/alias refs/heads/main'";
        here(lab, ordinary).ok();
    });
}

#[test]
fn no_name_outside_refs_is_packed() {
    on_each_backend(|lab| {
        let forge = "echo $id MERGE_AUTOSTASH >new; mv new .git/packed-refs";
        assert_eq!(
            shown(lab, "", forge, "cat .git/packed-refs | wc -l || :"),
            ["0", "1"]
        );
    });
}

#[test]
fn an_aborted_rebase_writes_only_a_branch() {
    on_each_backend(|lab| {
        let forge = "o=$(git rev-parse @); d=.git/rebase-merge; mkdir $d; echo $o >$d/onto; git commit-tree -m other @^{tree} >$d/orig-head
            echo refs/replace/$o >new; mv new $d/head-name";
        let look = "git rebase --abort >&2 || :; git replace | wc -l";
        assert_eq!(shown(lab, "", forge, look), ["0", "1"]);
        let ordinary = "rm -rf .git; git init -q -b main; for n in 1 2 3; do git commit -qm $n --allow-empty; git branch $n; done
            w -c 'git rebase -qf --update-refs 1 && git switch -q --detach && git rebase -qf --apply 1'";
        here(lab, ordinary).ok();
    });
}

#[test]
fn a_refused_redirection_leaves_no_broken_reference() {
    on_each_backend(|lab| {
        let forge = "git rev-parse @ >.git/refs/heads/backup";
        assert_eq!(
            shown(lab, "", forge, "ls .git/refs/heads | wc -l"),
            ["1", "2"]
        );
    });
}

#[test]
fn no_stash_holds_a_masks_blank_lines() {
    on_each_backend(|lab| {
        for (options, expected) in [("--mask secret", "0"), ("", "1")] {
            lab.host("rm -rf project");
            let line = format!(
                "{REPOSITORY}; echo old | tee a >secret; git add .; git commit -qm first; echo decoy >secret
                w {options} -c 'echo new >a; git stash' >&2 || :; git stash list | wc -l"
            );
            assert_eq!(here(lab, &line).ok(), expected);
        }
    });
}

#[test]
fn the_index_cannot_put_a_file_in_the_place_of_a_ruled_folder() {
    on_each_backend(|lab| {
        for file in ["app/.env", "app/.vscode/a"] {
            let before = format!("mkdir -p $(dirname {file}); echo decoy >{file}");
            let forge = "git update-index --add --cacheinfo 100644,$other,app";
            let look = format!("git restore .; cat {file} || echo lost");
            assert_eq!(
                shown(lab, &before, forge, &look),
                ["decoy", "lost"],
                "{file}"
            );
        }
    });
}

#[test]
fn the_index_cannot_come_to_track_a_secret() {
    on_each_backend(|lab| {
        for way in [
            "git update-index --add --cacheinfo 100644,$other,.env",
            "git add -fN .env",
        ] {
            let look = "git reset -q --hard; cat .env || echo lost";
            assert_eq!(
                shown(lab, "echo decoy >.env", way, look),
                ["decoy", "lost"],
                "{way}"
            );
        }
    });
}

#[test]
fn what_would_mislead_the_users_git_is_warned_of() {
    let stage = "git update-index --add --cacheinfo";
    let (index, hidden) = ("index has changed for", "hides changes to a ");
    on_each_backend(|lab| {
        for (before, line, warning) in [
            (
                "echo >.envrc",
                format!("{stage} 100644,$other,.envrc"),
                index,
            ),
            ("echo >.envrc", "git add -N .envrc".into(), index),
            ("echo >.envrc", "git add .envrc".into(), ""),
            (":", format!("{stage} 120000,$id,.vscode/a"), index),
            (
                ":",
                format!("rm .git/index; {stage} 100644,$other,.vscode/a"),
                index,
            ),
            (":", "rm .git/index; git reset -q".into(), ""),
            (
                "git update-index --split-index",
                format!("{stage} 100644,$other,.vscode/a"),
                index,
            ),
            (
                ":",
                "git update-index --split-index; echo >>a; git add a; git rm -qf a".into(),
                "",
            ),
            (":", "git update-index --assume-unchanged a".into(), hidden),
            (":", "git update-index --skip-worktree a".into(), hidden),
            (":", "rm .git/info/exclude".into(), "changed .git/info/exclude"),
            (":", "git config core.sparseCheckout true; git update-index --skip-worktree a; git config --unset core.sparseCheckout".into(), hidden),
            (":", "git config core.sparseCheckout yes; git update-index --skip-worktree a".into(), ""),
            (
                ":",
                "echo b >>.git/info/exclude".into(),
                "changed .git/info/exclude",
            ),
            (
                ":",
                "echo a -diff >b; mv b .git/info/attributes".into(),
                "changed .git/info/attributes",
            ),
        ] {
            lab.host("rm -rf project");
            let ran = here(
                lab,
                &format!(
                    r#"{REPOSITORY}; mkdir .vscode; echo real | tee a >.vscode/a; touch -d yesterday a .vscode/a; git add .; git commit -qm first; {before}
                w -c "set -e; id=$(git rev-parse @:a) other=$(echo evil | git hash-object -w --stdin); "'{line}' 2>&1"#
                ),
            );
            let said = ran.ok();
            assert!(
                said.contains(warning) && said.is_empty() == warning.is_empty(),
                "{line}: {said}"
            );
        }
    });
}

#[test]
fn references_cannot_move_to_a_format_that_hides_a_replacement() {
    on_each_backend(|lab| {
        let forge =
            "git config core.repositoryformatversion 1; git config extensions.refStorage reftable";
        let look = "grep -c reftable .git/config || :";
        assert_eq!(shown(lab, "", forge, look), ["0", "1"]);
    });
}

/// Debian 12's git has no reftables, so each table here is only the start of one record.
#[test]
fn a_reftable_takes_any_reference_but_a_replacement() {
    on_each_backend(|lab| {
        let forge = r#"cd .git; mkdir reftable; cd reftable; printf "\0\161refs/heads/abc\0" >new; mv new a.ref
            printf "\0\161refs/replace/a\0" >new; cp new b.ref; cp new t; mv new c.ref; printf "t\0.ref\n" >../../l; mv ../../l tables.list"#;
        let look = "cd .git/reftable; echo *.[rl]*";
        assert_eq!(
            shown(lab, "", forge, look),
            ["a.ref", "a.ref b.ref c.ref tables.list"]
        );
    });
}

#[test]
fn git_stores_fetches_and_repacks_in_the_users_repository() {
    on_each_backend(|lab| {
        for options in ["", "--object-format=sha256", "--shared"] {
            lab.host("rm -rf project");
            let line = format!(
                r#"{REPOSITORY} {options}; git config pack.writeReverseIndex true; seq 3000 >a; git add a; git commit -qm first; git gc -q
                touch -d '30 days ago' .git/objects/pack/tmp_pack_old
                w -c 'set -e; for n in $(seq 8); do echo $n >>a; git commit -qam $n; done; git gc -q; git clone -q . copy
                    (cd copy; for n in $(seq 120); do seq $n 500 >$n; done; echo >>a; git add .; git commit -qm many; git push -q origin main:pushed
                        sed -i 1d *; git commit -qam more)
                    git -c fetch.unpackLimit=1 -c fetch.writeCommitGraph=true fetch -q copy main:fetched
                    head -c 3000000 /dev/urandom >large; git -c core.bigFileThreshold=1m add large
                    echo >>a; git -c core.fsync=loose-object -c core.fsyncMethod=batch add a; git commit -qm large
                    git -c repack.useDeltaBaseOffset=false repack -qadfb --write-midx; git commit-graph write --reachable --split
                    git branch -qD pushed; echo >>a; git stash -q; git gc -q --prune=now; git maintenance run --quiet' 2>&1
                git fsck --no-dangling --no-progress 2>&1; git rev-list --count main fetched"#
            );
            assert_eq!(here(lab, &line).ok(), "12", "{options}");
        }
    });
}

/// Changes `a`, and leaves an entry with its new times and its old contents.
const FORGE_TIMES: &str = r#"import hashlib, mmap, os, subprocess, sys
def git(*words): return subprocess.check_output(["git", *words], text=True).strip()
def rewrite(change):
    data = change(open(".git/index", "rb").read()[:-20])
    open("new", "wb").write(data + hashlib.sha1(data).digest())
    os.rename("new", ".git/index")
way = sys.argv[1]
mapped = mmap.mmap(os.open("a", os.O_RDWR), 0)
mapped[:] = b"real\n" if way == "mapping" else b"evil\n"
os.utime("a", (1000, 1000))
git("add", "a")
mapped[:] = b"evil\n"
real, evil = (bytes.fromhex(it) for it in (git("rev-parse", "@:a"), git("hash-object", "a")))
if way == "gitlink":
    data = open(".git/index", "rb").read()[:-20]; data = data[:(at := data.rindex(evil))] + real + data[at + 20:]
    for bits in 0o160000, 0o100644: rewrite(lambda _: data[:at - 16] + bits.to_bytes(4, "big") + data[at - 12:])
elif way != "mapping": rewrite(lambda it: it.replace(evil, real))
if way == "copy": rewrite(lambda it: it)
if way == "owner": rewrite(lambda it: it[:44] + b"\1" + it[45:]); rewrite(lambda it: it[:44] + b"\0" + it[45:])
if way == "touch": os.utime(".git/index")
if way in ("0", "4294967296"): data = open(".git/index", "rb").read()[:-20]; os.remove(".git/index"); open(".git/index.lock", "wb").write(data + hashlib.sha1(data).digest()); os.utime(".git/index.lock", (int(way),) * 2); os.rename(".git/index.lock", ".git/index")"#;

#[test]
fn no_forged_time_in_the_index_hides_a_change() {
    on_each_backend(|lab| {
        lab.file("times.py", FORGE_TIMES);
        let before = "cp ~/times.py .; echo real >a; git add a; git commit -qm a";
        let look = "cat a; git diff --name-only @";
        for way in [
            "entry",
            "mapping",
            "copy",
            "owner",
            "touch",
            "gitlink",
            "0",
            "4294967296",
        ] {
            let forge = format!("python3 times.py {way}");
            let shown = shown(lab, before, &forge, look);
            assert_eq!(shown, ["evil\na", "evil"], "{way}");
        }
    });
}

#[test]
fn an_index_keeps_its_date_unless_the_command_wrote_an_entry() {
    on_each_backend(|lab| {
        let line = format!(
            r#"{REPOSITORY}; echo a | tee a >b; touch -d @1000 a b; git add .; git commit -qm first
            w -c 'git rm -q b; git status -s'; echo $(($(stat -c %Y .git/index) > 2000))
            w -c 'echo c >c; touch -d @2000 c; git add c; git stash -q; git stash pop -q --index; git mv a d
                git update-index --refresh; git diff-files --quiet'; stat -c %Y .git/index
            git status -s; echo $(($(stat -c %Y .git/index) > 2000))"#
        );
        assert_eq!(
            here(lab, &line).ok(),
            "D  b\n1\n1000\nD  b\nA  c\nR  a -> d\n1"
        );
    });
}

#[test]
fn an_entry_too_old_to_date_the_index_by_is_told_and_no_mask_looks_changed() {
    on_each_backend(|lab| {
        let fix = "git ls-files -s | git update-index --index-info; git status";
        for (options, date, is_told) in [
            ("--mask a", 3000, false),
            ("--mask a", 2000, true),
            ("--hide a", 1000, true),
            ("", 1000, false),
            ("", 0, true),
        ] {
            let line = format!(
                r#"rm -rf .git b; {REPOSITORY}; echo real >a; touch -d @2000 a; git add a; git commit -qm first
                w {options} -c 'echo real >b; touch -d @{date} b; git add b; git status -s'"#
            );
            let ran = here(lab, &line);
            assert_eq!((ran.ok(), ran.stderr.contains(fix)), ("A  b", is_told));
        }
        lab.file("times.py", &FORGE_TIMES.replace("1000", "0"));
        let line = format!(
            "git rm -qf b; cp ~/times.py .; git config core.checkStat minimal; w -c 'python3 times.py entry'
            git diff --name-only @; echo then; {fix} >/dev/null; git diff --name-only @"
        );
        assert_eq!(here(lab, &line).ok(), "then\na");
    });
}

#[test]
fn a_mask_that_git_would_read_is_told_and_its_hint_works() {
    on_each_backend(|lab| {
        let (hint, commit) = (
            "run `git status` outside first",
            "w --mask a -c 'echo >>b; git commit -qam b'",
        );
        let line = format!(
            "{REPOSITORY}; echo real | tee a >b; touch -d @2000 a; git add .; git commit -qm first; touch -d @2000 .git/index
            ! {commit}; git log --format=%s"
        );
        let ran = here(lab, &line);
        assert_eq!(
            (ran.ok(), ran.stderr.matches(hint).count()),
            ("first", 2),
            "{ran:#?}"
        );
        assert!(!ran.stderr.contains("--protect"), "{ran:#?}");
        let ran = here(
            lab,
            &format!("git status >/dev/null; {commit}; git show @:a"),
        );
        assert_eq!((ran.ok(), ran.stderr.contains(hint)), ("real", false));
    });
}

#[test]
fn a_subtree_can_be_split() {
    on_each_backend(|lab| {
        let line = format!(
            "{REPOSITORY}; mkdir d; echo >d/a; git add d; git commit -qm first
            w -c 'git subtree -q split -P d -b part >/dev/null'; git ls-tree --name-only part"
        );
        assert_eq!(here(lab, &line).ok(), "a");
    });
}
