//! Both sides of the rule for /etc, in a mount namespace that has an /etc and a package of its own.

use crate::lab::{Lab, ORDINARY_UID, as_root};
use crate::landlock::without_namespaces;

const HOST: &str = r#"set -e
mount -t tmpfs none /run; mount -t tmpfs none /dev/shm
mkdir -p etc dpkg; cp -a /etc/passwd /etc/group /etc/ld.so.cache /etc/alternatives etc
mount --bind etc /etc; mount --bind dpkg /var/lib/dpkg; cd /etc; mkdir -p app/conf.d mixed
for name in types edited private app/a.ini app/b.ini mixed/a.ini; do echo default >$name; done
(echo 'Package: app'; echo 'Conffiles:'; md5sum types edited private app/?.ini mixed/a.ini | awk '{ print " /etc/" $2, $1 }') >/var/lib/dpkg/status
echo decoy | tee -a edited own mixed/local.ini >/dev/null; chmod 640 private; ln -s ../a.ini app/conf.d/a.ini; ln -s ../own mixed/link
cd /; f() { setpriv --reuid $USER_ID --regid $USER_ID --clear-groups fumehood run "$@"; }
readable() { f "$@" -c 'cd /etc; for name in types edited own private app/*.ini app/conf.d/* mixed/*; do cat $name >/dev/null 2>&1 && printf "%s " $name; done; echo'; }
"#;

fn with_its_own_etc(line: &str, expected: &str) {
    let test = |lab: &Lab| {
        for uid in [0, ORDINARY_UID] {
            let script = format!("mkdir {uid}; cd {uid}; USER_ID={uid}; {HOST}{line}");
            let ran = lab.host_with(r#"unshare -m bash -c "$1""#, &[&script]);
            assert_eq!(ran.ok(), expected, "as {uid}");
        }
    };
    as_root(test);
    without_namespaces(|| as_root(test));
}

#[test]
fn a_packages_default_is_shown_and_nothing_of_the_hosts_own() {
    let defaults = "app/a.ini app/b.ini app/conf.d/a.ini mixed/a.ini";
    with_its_own_etc(
        "readable; readable; readable --read /etc/edited --read /etc/mixed/local.ini",
        &format!("types {defaults} \ntypes {defaults} \ntypes edited {defaults} mixed/local.ini"),
    );
}

#[test]
fn dpkg_can_tell_the_architecture() {
    crate::landlock::on_each_backend(|lab| {
        let line = "dpkg --print-architecture";
        let inside = lab.inside("", line);
        assert_eq!((inside.ok(), &*inside.stderr), (lab.host(line).ok(), ""));
    });
}

#[test]
fn what_is_added_to_a_default_later_is_not_shown() {
    let search = "f -c 'cd /etc; cat types app/* app/conf.d/* 2>/dev/null | sort -u'";
    let change = "echo decoy | tee -a /etc/types /etc/app/b.ini /etc/app/conf.d/new.ini >/dev/null";
    with_its_own_etc(
        &format!("{search}; sleep 0.05; {change}; {search}"),
        "default\ndefault",
    );
}

#[test]
fn no_sandbox_can_change_or_forge_the_copy_that_later_ones_get() {
    // Before Linux 6.3, root can grant a tmpfs only with this waiver.
    let forge = r#"c=$(ls -d /{run,dev/shm}/fumehood-$USER_ID 2>/dev/null || :); top=$(dirname $c)
        f --waive identity --write $top -c "echo twin >$top/twin; cat $top/twin; cd $c/etc-*
            for f in index names files/types; do echo decoy >\$f && echo wrote; done; mv $c $top/aside && echo moved; :" 2>/dev/null
        f -- cat /etc/types; f --write $c -- true 2>&1 | grep -c 'later runs trust it'
        echo decoy >$(ls -d $c/etc-*)/files/types; chmod u-s $c; f -- cat /etc/types"#;
    with_its_own_etc(&format!("f -- true; {forge}"), "twin\ndefault\n1\ndefault");
}
