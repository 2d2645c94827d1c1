//! The addresses that names have inside a sandbox. A connection to one tells the gate the name.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fumehood_policy::{Host, Name};

/// The sandbox's own address, in a range that is set aside for benchmarks. Stand-ins follow it.
pub const OWN_V4: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
/// The like in a unique local range.
pub const OWN_V6: Ipv6Addr = Ipv6Addr::new(0xfd66, 0x756d, 0x6500, 0, 0, 0, 0, 1);

/// An address is never given to a second name, since a client may remember it for any time.
pub const MAX_NAMES: u32 = 100_000;

#[derive(Default)]
pub struct StandIns {
    names: Vec<Name>,
    /// Counted from 1.
    numbers: HashMap<Name, u32>,
}

impl StandIns {
    pub fn of(&mut self, name: &Name) -> Option<(Ipv4Addr, Ipv6Addr)> {
        let number = match self.numbers.get(name) {
            Some(number) => *number,
            None => {
                let next = u32::try_from(self.names.len() + 1).ok();
                let next = next.filter(|next| *next <= MAX_NAMES)?;
                self.names.push(name.clone());
                self.numbers.insert(name.clone(), next);
                next
            }
        };
        Some((
            (OWN_V4.to_bits() + number).into(),
            (OWN_V6.to_bits() + u128::from(number)).into(),
        ))
    }

    /// The name that `address` stands for, or else the address.
    pub fn host_at(&self, address: IpAddr) -> Host {
        let address = address.to_canonical();
        let number = match address {
            IpAddr::V4(address) => address.to_bits().wrapping_sub(OWN_V4.to_bits()).into(),
            IpAddr::V6(address) => address.to_bits().wrapping_sub(OWN_V6.to_bits()),
        };
        let name = usize::try_from(number)
            .ok()
            .and_then(|number| self.names.get(number.checked_sub(1)?));
        name.cloned().map_or(Host::Address(address), Host::Name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_keeps_its_addresses_until_they_run_out() {
        let name = |number: u32| Name::new(&format!("n{number}")).unwrap();
        let mut table = StandIns::default();
        let first = table.of(&name(1)).unwrap();
        let last = (2..=MAX_NAMES)
            .filter_map(|number| table.of(&name(number)))
            .last();
        let (last_v4, last_v6) = last.unwrap();
        assert_eq!(table.of(&name(0)), None);
        assert_eq!(table.of(&name(1)), Some(first));
        assert_eq!(last_v4.octets()[..2], [198, 19]);
        for address in [
            last_v4.into(),
            last_v6.into(),
            last_v4.to_ipv6_mapped().into(),
        ] {
            assert_eq!(table.host_at(address), Host::Name(name(MAX_NAMES)));
        }
        for other in [OWN_V4.into(), OWN_V6.into(), IpAddr::from([192, 0, 2, 1])] {
            assert_eq!(table.host_at(other), Host::Address(other));
        }
    }
}
