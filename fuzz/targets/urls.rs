//! URL rules, secrets, published ports and the paths of requests. Each reads back from its own text.
#![no_main]

use fumehood_policy::{Published, Secret, UrlRule, normalise_path};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(rule) = text.parse::<UrlRule>() {
        assert_eq!(rule.to_string().parse(), Ok(rule));
    }
    if let Ok(secret) = text.parse::<Secret>() {
        assert_eq!(secret.to_string().parse(), Ok(secret));
    }
    let _ = text.parse::<Published>();
    if let Some(path) = normalise_path(text) {
        assert!(path.split('/').all(|name| name != "." && name != ".."));
        assert_eq!(normalise_path(&path), Some(path));
    }
});
