//! Has a release put the code that a start runs in one place. `scripts/layout.py` writes the list.

use std::env::var;
use std::path::PathBuf;
use std::process::Command;

const TARGET: &str = "x86_64-unknown-linux-gnu";

/// The folder of the LLD that rustup's compiler uses for this target. GNU ld is far too slow for the list.
fn own_linker() -> Option<PathBuf> {
    let flags = var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let is_users_choice = var("RUSTC_LINKER").is_ok() || flags.contains("link");
    (var("TARGET").ok()? == TARGET && !is_users_choice).then_some(())?;
    let asked = Command::new(var("RUSTC").ok()?)
        .arg("--print=sysroot")
        .output();
    let sysroot = PathBuf::from(String::from_utf8(asked.ok()?.stdout).ok()?.trim());
    Some(sysroot.join("lib/rustlib").join(TARGET).join("bin/gcc-ld"))
        .filter(|folder| folder.join("ld.lld").exists())
}

fn main() {
    println!("cargo::rerun-if-changed=layout.ld");
    if var("PROFILE").is_ok_and(|profile| profile == "release")
        && let Some((linker, folder)) = own_linker().zip(var("CARGO_MANIFEST_DIR").ok())
    {
        println!("cargo::rustc-link-arg-bins=-B{}", linker.display());
        println!("cargo::rustc-link-arg-bins=-fuse-ld=lld");
        println!("cargo::rustc-link-arg-bins=-T{folder}/layout.ld");
    }
}
