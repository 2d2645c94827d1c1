//! Seccomp profiles, as far as a compiled filter, which is never installed.
#![no_main]

use fumehood_plan::seccomp::Profile;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    if let Ok(profile) = Profile::load(file.path()) {
        assert!(profile.program().len() <= 4096);
    }
});
