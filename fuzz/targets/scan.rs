//! The scanner, in each language.
#![no_main]

use fumehood_policy::Scan;
use fumehood_scan::Language;

libfuzzer_sys::fuzz_target!(|text: &str| {
    for language in [Language::Python, Language::JavaScript, Language::Shell] {
        fumehood_scan::text("code", text, language, &mut Scan::default());
    }
});
