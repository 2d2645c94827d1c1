//! Sandboxes that last, and changes that wait for review.

mod agent;
mod authors;
mod everyday;
mod hostile;
mod lasting;
mod lfs;
mod meanwhile;
mod random;
mod review;
mod stranded;

use crate::lab::{Lab, Ran, as_everyone};

/// Stops what a test has left running, whether it passed or not.
pub struct Tidy<'a>(pub &'a Lab);

impl Drop for Tidy<'_> {
    fn drop(&mut self) {
        self.0.host(
            "for name in $(ls .local/state/fumehood/sandboxes); do fumehood rm -f $name; done",
        );
    }
}

fn with_namespaces(test: impl Fn(&Lab)) {
    as_everyone(|lab| test(Tidy(lab).0));
}

fn on_each_backend(test: impl Fn(&Lab)) {
    crate::landlock::on_each_backend(|lab| test(Tidy(lab).0));
}

const PROJECT: &str = r#"git config --global user.name a; git config --global user.email a@example.com
    git init -q -b main project; cd project; mkdir -p src/deep docs; seq 9 >src/a; echo b >src/deep/b; echo c >docs/c
    printf 'build\n*.log\n.env\n' >.gitignore; echo TOKEN=decoy >.env; git add .; git commit -qm first"#;

/// Runs a line in the project, where `x LINE` runs one in the sandbox `box`. It stops at the first failure.
fn here(lab: &Lab, line: &str) -> Ran {
    let start = r#"set -eo pipefail; x() { fumehood exec "${BOX:-box}" -c "$*"; }; cd project"#;
    lab.host(&format!("{start}\n{line}"))
}

/// Makes a repository with one secret, and a sandbox `box` that reviews it.
fn under_review(lab: &Lab) {
    lab.host(&format!("set -e; {PROJECT}; fumehood create box --review"))
        .ok();
}

/// Prints every path's kind, mode and contents, but for git's folder.
const PICTURE: &str = r#"picture() { (cd "$1"; find . -name .git -prune -o ! -name .env -printf '%p %y %m %l\n' | sort
    find . -name .git -prune -o -type f ! -name .env -print0 | sort -z | xargs -0r cksum); }"#;
