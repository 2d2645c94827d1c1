//! No test here opens a socket: the addresses are only judged.

use std::net::{IpAddr, Ipv4Addr};

use proptest::prelude::*;

use super::*;
use crate::Policy;

fn network(allow: &[&str], deny: &[&str]) -> Network {
    let mut network = Network::default();
    network.allow(allow.iter().copied()).unwrap();
    network.deny(deny.iter().copied()).unwrap();
    network
}

fn host(text: &str) -> Host {
    (text.parse().map(Host::Address)).unwrap_or_else(|_| Host::Name(Name::new(text).unwrap()))
}

/// The realm for which `a.example.org` would be refused, if it had this address.
fn refused_realm(network: &Network, address: &str) -> Option<Realm> {
    let own: [IpAddr; 2] = ["203.0.113.9", "2001:db8::9"].map(|own| own.parse().unwrap());
    match network.vet(&host("a.example.org"), 443, address.parse().unwrap(), &own) {
        Ok(()) => None,
        Err(Objection::Address(_, realm)) => Some(realm),
        Err(other) => panic!("{other:?}"),
    }
}

fn load(table: &str) -> Result<Policy, String> {
    let text = format!("version = 1\n[network]\n{table}");
    Policy::from_toml(&text, &|path| Ok(path.into())).map_err(|error| error.to_string())
}

#[test]
fn rules_are_normalised() {
    for (typed, expected) in [
        (" API.Example.COM. ", "api.example.com"),
        ("*.Bücher.example:8443", "*.xn--bcher-kva.example:8443"),
        ("例え。テスト", "xn--r8jz45g.xn--zckzah"),
        ("r3---sn_x.example.com.:22", "r3---sn_x.example.com:22"),
        ("192.0.2.7/32", "192.0.2.7"),
        ("10.0.0.0/8:5432", "10.0.0.0/8:5432"),
        ("2001:DB8::0:1", "2001:db8::1"),
        ("[2001:db8::1]", "2001:db8::1"),
        ("[2001:db8::1]:22", "[2001:db8::1]:22"),
        ("2001:db8::/32:22", "[2001:db8::/32]:22"),
        ("::ffff:192.0.2.0/120", "192.0.2.0/24"),
    ] {
        assert_eq!(typed.parse::<HostRule>().unwrap().to_string(), expected);
    }
}

#[test]
fn a_mistaken_rule_is_told_what_to_type() {
    for (typed, expected) in [
        ("https://API.example.com/v1?x=1", "write api.example.com"),
        (
            "https://me:secret@example.com:8443/",
            "write example.com:8443",
        ),
        ("example.com/simple/", "write example.com"),
        ("http://[2001:db8::1]:81/", "write [2001:db8::1]:81"),
        ("git@example.com:team/repo.git", "write example.com:22"),
        ("git+ssh://git@example.com/repo", "write example.com:22"),
        (
            ".example.com",
            "*.example.com for the names under example.com",
        ),
        ("*", "use --network open"),
        (
            "10.1.2.3/8",
            "write 10.0.0.0/8 for the range, or 10.1.2.3 alone",
        ),
        ("example.com:0", "from 1 to 65535"),
        ("example.com:", "from 1 to 65535"),
        ("localhost:5432", "use --host-port 5432"),
        ("[::1]:5432", "use --host-port 5432"),
        ("169.254.0.0/16", "which no rule can allow"),
        ("@githb", "did you mean @github?"),
    ] {
        let message = Network::default().allow([typed]).unwrap_err().to_string();
        assert!(message.ends_with(expected), "{typed}: {message}");
        assert!(!message.contains("secret"));
    }
    for typed in [
        "",
        "a..b",
        "a.*.b",
        "a b",
        "127.1",
        "0x7f000001",
        "10.0.0.0/33",
        "[::2]x",
    ] {
        assert!(typed.parse::<HostRule>().is_err(), "{typed}");
    }
}

#[test]
fn a_rule_matches_what_it_names_and_no_more() {
    let allow = [
        "api.example.com",
        "*.example.org",
        "db.example.com:5432",
        "192.0.2.0/24",
    ];
    let network = network(
        &allow,
        &["*.no.example.org", "b.example.org:80", "192.0.2.9"],
    );
    for (name, port, allowed) in [
        ("api.example.com", 80, true),
        ("api.example.com", 443, true),
        ("api.example.com", 22, false),
        ("x.api.example.com", 443, false),
        ("api.example.com.example.net", 443, false),
        ("a.b.c.example.org", 443, true),
        ("example.org", 443, false),
        ("notexample.org", 443, false),
        ("db.example.com", 5432, true),
        ("db.example.com", 443, false),
        ("a.no.example.org", 443, false),
        ("b.example.org", 80, false),
        ("b.example.org", 443, true),
        ("192.0.2.8", 80, true),
        ("192.0.2.9", 80, false),
        ("198.51.100.1", 80, false),
    ] {
        assert_eq!(
            network.judge(&host(name), port).is_ok(),
            allowed,
            "{name}:{port}"
        );
        assert!(Network::default().judge(&host(name), port).is_err());
    }
    let may_look_up = |name| network.judge_name(&Name::new(name).unwrap()).is_ok();
    assert!(may_look_up("db.example.com") && may_look_up("b.example.org"));
    assert!(!may_look_up("example.com") && !may_look_up("a.no.example.org"));
}

#[test]
fn no_rule_opens_loopback_metadata_or_this_host_in_any_form() {
    let mut widest = network(&["a.example.org", "0.0.0.0/0", "::/0"], &[]);
    widest.open = true;
    for (address, realm) in [
        ("127.0.0.1", Realm::Loopback),
        ("127.255.0.9", Realm::Loopback),
        ("::1", Realm::Loopback),
        ("169.254.169.254", Realm::Metadata),
        ("169.254.170.2", Realm::Metadata),
        ("100.100.100.200", Realm::Metadata),
        ("168.63.129.16", Realm::Metadata),
        ("192.0.0.192", Realm::Metadata),
        ("fe80::a9fe:a9fe", Realm::Metadata),
        ("fd00:ec2::254", Realm::Metadata),
        ("fd20:ce::254", Realm::Metadata),
        ("fd00:a9fe:a9fe::1", Realm::Metadata),
        ("fd00:c1::a9fe:a9fe", Realm::Metadata),
        ("fd00:42::42", Realm::Metadata),
        ("0.0.0.0", Realm::Nowhere),
        ("::", Realm::Nowhere),
        ("224.0.0.1", Realm::Nowhere),
        ("255.255.255.255", Realm::Nowhere),
        ("ff02::1", Realm::Nowhere),
        ("203.0.113.9", Realm::ThisHost),
        ("2001:db8::9", Realm::ThisHost),
    ] {
        let mut forms = vec![address.to_owned()];
        if let Ok(bits) = address.parse().map(Ipv4Addr::to_bits) {
            let inner = format!("{:x}:{:x}", bits >> 16, bits & 0xffff);
            let outers = ["::ffff:X", "::X", "::ffff:0:X", "64:ff9b::X", "2002:X::1"];
            forms.extend(outers.map(|outer| outer.replace('X', &inner)));
        }
        for form in forms {
            assert_eq!(refused_realm(&widest, &form), Some(realm), "{form}");
        }
    }
    for public in ["203.0.113.10", "2001:db8::a", "64:ff9b::203.0.113.10"] {
        assert_eq!(refused_realm(&widest, public), None);
    }
}

#[test]
fn a_private_address_needs_an_exact_name_or_a_range() {
    let mut vague = network(&["*.example.org", "a.example.org:22", "10.0.0.0/8:22"], &[]);
    vague.open = true;
    let by_name = network(&["a.example.org"], &[]);
    for address in [
        "10.1.2.3",
        "172.31.0.1",
        "192.168.1.1",
        "100.64.0.1",
        "fd12::1",
        "::ffff:10.1.2.3",
    ] {
        assert_eq!(
            refused_realm(&vague, address),
            Some(Realm::Private),
            "{address}"
        );
        assert_eq!(refused_realm(&by_name, address), None);
    }
    let by_range = network(&["*.example.org", "10.1.0.0/16"], &[]);
    assert_eq!(refused_realm(&by_range, "10.1.2.3"), None);
    assert_eq!(refused_realm(&by_range, "10.2.2.3"), Some(Realm::Private));
}

#[test]
fn a_denied_range_holds_against_an_allowed_name() {
    let network = network(&["a.example.org"], &["192.0.2.0/24"]);
    let vet =
        |address: &str| network.vet(&host("a.example.org"), 443, address.parse().unwrap(), &[]);
    for address in ["192.0.2.1", "::ffff:192.0.2.1", "64:ff9b::192.0.2.1"] {
        assert!(matches!(vet(address), Err(Objection::Denied(_))));
    }
    assert_eq!(vet("198.51.100.1"), Ok(()));
}

#[test]
fn a_stored_version_1_table_loads_with_its_groups_and_is_shown_as_it_is() {
    let policy = load(
        r#"allow = ["@work", "@openai"]
        deny = ["@bad"]
        host_ports = [5432]
        publish = [3000, "8080:80"]
        sockets = ["/run/db.sock"]
        [network.groups]
        work = ["a.example.com", "@more"]
        more = ["*.example.org:22", "@work"]
        bad = ["x.example.org"]"#,
    )
    .unwrap();
    let allow = ["a.example.com", "*.example.org:22", "api.openai.com:443"];
    let expected = Network {
        host_ports: [5432.try_into().unwrap()].into(),
        publish: ["3000".parse().unwrap(), "8080:80".parse().unwrap()].into(),
        sockets: vec!["/run/db.sock".into()],
        groups: policy.network.groups.clone(),
        ..network(&allow, &["x.example.org"])
    };
    assert_eq!(policy.network, expected);
    let shown = policy.to_toml().unwrap();
    assert_eq!(
        Policy::from_toml(&shown, &|path| Ok(path.into())),
        Ok(policy)
    );
    assert!(!load("allow = []").unwrap().network.needs_gate());
}

#[test]
fn a_fault_in_the_table_has_its_position() {
    for (table, expected) in [
        (
            r#"allow = ["a.example", "http://b.example/"]"#,
            "3:23: that is a URL",
        ),
        (r#"deny = ["@nothing"]"#, "3:9: no group is named"),
        (r#"groups.mine = ["a b"]"#, "3:16: \"a b\" is not a host"),
        (
            r#"allow = ["localhost"]"#,
            "3:10: localhost is the sandbox's own",
        ),
        ("publish = [0]", "3:12: invalid value"),
        ("publish = [\"1:2:3\"]", "3:12: invalid value"),
        ("publish = [80, \"81:80\"]", "2:1: 81:80 shares a port"),
        (
            "publish = [80]\nhost_ports = [80]",
            "2:1: port 80 cannot be both",
        ),
    ] {
        let error = load(table).unwrap_err();
        assert!(error.starts_with(expected), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(5),
        cases: 2000,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_is_refused_or_is_shown_as_the_same_rule(text in r"(\*\.|\[|::|[.:/\]@]|[a-fA-F]|[0-9]{1,2}|ü|。|xn--){0,9}") {
        if let Ok(rule) = text.parse::<HostRule>() {
            prop_assert_eq!(rule.to_string().parse(), Ok(rule));
        }
    }
}
