//! Ordinary software finds what it expects. `scripts/compare-software` runs the real programs.

mod etc;
mod hints;
mod history;
mod machine;
mod mounts;
mod next_run;
mod process;
mod secrets;
mod stand_ins;
mod users_own;

use crate::lab::{Lab, Ran};

/// Runs a line in a fresh project, where `w` is a run in that workspace. It stops at the first failure.
fn here(lab: &Lab, line: &str) -> Ran {
    let w = r#"w() { fumehood run --receipt $RECEIPT --workspace . "$@"; }"#;
    lab.host(&format!(
        "set -eo pipefail; {w}; mkdir -p project; cd project\n{line}"
    ))
}

/// `./pnpm` does what pnpm does with a project that was installed from the user's store.
const PNPM: &str = r#"store=~/.local/share/pnpm/store; mkdir -p $store; echo decoy >$store/package
    cat >pnpm <<END
#!/bin/sh
grep -qFx 'store-dir="$store"' ~/.config/pnpm/rc || { echo ERR_PNPM_UNEXPECTED_STORE; exit 1; }
mkdir -p $store/v10 && ls $store
END
    chmod +x pnpm"#;

const REPOSITORY: &str = "git config --global user.name a; git config --global user.email a@example.com; git init -q -b main";
