//! What kind of place an address is.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// From the most freely reached to the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Realm {
    Public,
    Private,
    /// No single machine: unspecified, multicast or broadcast.
    Nowhere,
    ThisHost,
    Loopback,
    /// Link-local, or another address at which a cloud hands out credentials.
    Metadata,
}

impl Realm {
    /// `own` holds the addresses of this host's interfaces.
    pub(super) fn of(address: IpAddr, own: &[IpAddr]) -> Self {
        let realm = |form| match form {
            IpAddr::V4(form) => of_v4(form),
            IpAddr::V6(form) => of_v6(form),
        };
        let is_own = forms(address).any(|form| own.contains(&form));
        (forms(address).map(realm))
            .chain(is_own.then_some(Self::ThisHost))
            .fold(Self::Public, Self::max)
    }

    pub(super) fn description(self) -> &'static str {
        match self {
            Self::Public => "a public address",
            Self::Private => "a private address",
            Self::Nowhere => "the address of no single machine",
            Self::ThisHost => "one of this host's own addresses",
            Self::Loopback => "a loopback address",
            Self::Metadata => "a link-local or cloud metadata address",
        }
    }
}

/// An address, and the IPv4 address inside it that the kernel or a router could deliver it to.
pub fn forms(address: IpAddr) -> impl Iterator<Item = IpAddr> {
    let inner = match address {
        IpAddr::V6(outer) if !outer.is_loopback() => match outer.segments() {
            // Mapped, compatible, translated, NAT64 and 6to4.
            [0, 0, 0, 0, 0, 0xffff | 0, high, low]
            | [0, 0, 0, 0, 0xffff, 0, high, low]
            | [0x64, 0xff9b, 0 | 1, 0, 0, 0, high, low]
            | [0x2002, high, low, ..] => Some(u32::from(high) << 16 | u32::from(low)),
            _ => None,
        },
        _ => None,
    };
    std::iter::once(address).chain(inner.map(|bits| Ipv4Addr::from(bits).into()))
}

fn of_v4(address: Ipv4Addr) -> Realm {
    match address.octets() {
        [127, ..] => Realm::Loopback,
        // After the link-local range: Alibaba's, Azure's and Oracle's.
        [169, 254, ..] | [100, 100, 100, 200] | [168, 63, 129, 16] | [192, 0, 0, 192] => {
            Realm::Metadata
        }
        [0 | 224..=239, ..] | [255, 255, 255, 255] => Realm::Nowhere,
        [10, ..] | [172, 16..=31, ..] | [192, 168, ..] => Realm::Private,
        // Not routed on the internet either, and used inside VPNs and clusters.
        [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18 | 19, ..] | [240..=255, ..] => {
            Realm::Private
        }
        _ => Realm::Public,
    }
}

fn of_v6(address: Ipv6Addr) -> Realm {
    match address.segments() {
        [0, 0, 0, 0, 0, 0, 0, 1] => Realm::Loopback,
        // After the link-local range: Amazon's and Google's.
        [0xfe80..=0xfebf, ..] | [0xfd00, 0xec2, ..] | [0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254] => {
            Realm::Metadata
        }
        // Akamai's, Oracle's and Scaleway's.
        [0xfd00, 0xa9fe, 0xa9fe, 0, 0, 0, 0, 1]
        | [0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe]
        | [0xfd00, 0x42, 0, 0, 0, 0, 0, 0x42] => Realm::Metadata,
        [0xff00..=0xffff, ..] => Realm::Nowhere,
        // A Teredo tunnel can end anywhere.
        [0x2001, 0, ..] => Realm::Private,
        // The last two are judged by the IPv4 address inside.
        [0x2000..=0x3fff, ..] | [0, 0, 0, 0, 0, 0xffff, ..] | [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
            Realm::Public
        }
        _ => Realm::Private,
    }
}
