# Cargo makes a crate with a build script, then builds, tests and runs it.
# needs: cargo rustc cc
# packages: cargo rustc

# --- run
cargo new --quiet app
cd app
echo 'fn main() { println!("cargo:rustc-env=ANSWER=42"); }' >build.rs
echo 'fn main() { println!("{}", env!("ANSWER")); }
#[test] fn answers() { assert_eq!(env!("ANSWER"), "42"); }' >src/main.rs
cargo build --quiet --offline
target/debug/app
cargo test --quiet --offline >test.log
grep -o '[0-9]* passed; [0-9]* failed' test.log
