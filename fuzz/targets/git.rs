//! Git's settings and index, as a command could write them. What is accepted reads the same afterwards.
#![no_main]

use fumehood_plan::rules::git::{Tracked, config, hash_of, index};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let entries = config::parse(bytes);
    if let Ok(accepted) = config::parse_strictly(bytes) {
        assert_eq!(Ok(accepted), entries);
    }
    let sha256 = [
        ("core.repositoryformatversion", "1"),
        ("extensions.objectformat", "sha256"),
    ]
    .map(|(key, value)| config::Entry::new(key, value.as_bytes()).unwrap());
    for settings in [&[], sha256.as_slice()] {
        let tracked = Tracked::in_index(bytes, !settings.is_empty());
        let paths = Vec::from_iter(tracked.stamps().map(|(path, _)| path));
        paths.first().map(|path| tracked.holds(path));
        if let Ok(accepted) = index::read_strictly(bytes, hash_of(settings)) {
            assert_eq!(accepted.entries().len(), paths.len());
            let stored = index::without_caches(bytes, hash_of(settings)).unwrap();
            let again = index::read(&stored, hash_of(settings)).unwrap();
            assert_eq!(again.entries(), accepted.entries());
            let mut names = paths.iter().flat_map(|it| it.split(|byte| *byte == b'/'));
            assert!(names.all(|name| name != b".." && name != b".git"));
        }
    }
});
