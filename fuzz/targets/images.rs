//! An image's index, manifest and configuration.
#![no_main]
#![allow(dead_code)]

#[path = "../../crates/image/src/config.rs"]
mod config;
#[path = "../../crates/image/src/digest.rs"]
mod digest;
#[path = "../../crates/image/src/manifest.rs"]
mod manifest;
#[path = "../../crates/image/src/source.rs"]
mod source;

use std::io::{self, Write};

use source::{Blob, Description, Source};

/// Answers every request with the same bytes.
struct Echo<'a>(&'a [u8]);

impl Source for Echo<'_> {
    fn describe(&self) -> io::Result<Description> {
        manifest::describe(self, (self.0.into(), None), None, |_| Ok(self.0.into()))
    }

    fn copy(&self, _: &Blob, to: &mut dyn Write) -> io::Result<()> {
        to.write_all(self.0)
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // No document holds its own digest.
    assert!(Echo(bytes).describe().is_err());
    for config in (0..3).flat_map(|layers| config::Config::parse(bytes, layers)) {
        let startup = config.startup("root:x:0:0::/root:/bin/sh\nodd:x:1:1::/a/../..:");
        for path in startup.home.iter().chain([&startup.directory]) {
            assert!(path.is_absolute() && path.iter().all(|name| name != ".."));
        }
    }
});
