//! Host rules. One reads back from its own text, and a denial beats the same rule allowed.
#![no_main]

use fumehood_policy::{Host, HostRule, Name, Network};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (written, asked) = text.split_once('\n').unwrap_or((text, text));
    if let Ok(rule) = written.parse::<HostRule>() {
        assert_eq!(rule.to_string().parse(), Ok(rule));
    }
    let mut network = Network::default();
    let host = (asked.parse().ok().map(Host::Address)).or(Name::new(asked).map(Host::Name));
    if let Some(host) = host.filter(|_| network.allow([written]).is_ok()) {
        network.deny([written]).unwrap();
        assert!(network.judge(&host, 443).is_err());
    }
});
