//! Policy files and srt settings. Whatever loads must be shown as a file that loads the same.
#![no_main]

use std::path::Path;

use fumehood_policy::{Policy, srt};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let resolve = |written: &str| Ok(Path::new("/project").join(written));
    if let Ok(policy) = Policy::from_toml(text, &resolve) {
        let _ = policy.check();
        let shown = policy.to_toml().unwrap();
        let again = Policy::from_toml(&shown, &resolve).unwrap();
        assert_eq!(again.to_toml().unwrap(), shown);
    }
    let _ = srt::import(text, Path::new("/project"), &resolve);
});
