//! The proxies whose word about a request's origin is believed.

use std::{net::IpAddr, str::FromStr};

/// Addresses and CIDR ranges, parsed from a list with commas.
#[derive(Clone, Debug, Default)]
pub struct TrustedProxies(Vec<Range>);

#[derive(Clone, Copy, Debug)]
struct Range {
    network: IpAddr,
    prefix: u32,
}

impl TrustedProxies {
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|range| {
            let shared_bits = match (range.network, address) {
                (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
                (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
                _ => return false,
            };
            shared_bits >= range.prefix
        })
    }
}

impl FromStr for TrustedProxies {
    type Err = &'static str;

    fn from_str(list: &str) -> Result<Self, Self::Err> {
        let range = |text: &str| {
            let mut parts = text.trim().splitn(2, '/');
            let network: IpAddr = parts.next()?.parse().ok()?;
            let bits = if network.is_ipv4() { 32 } else { 128 };
            let prefix = parts.next().map_or(Ok(bits), str::parse).ok()?;
            (prefix <= bits).then_some(Range { network, prefix })
        };
        let ranges: Option<_> = list.split(',').map(range).collect();
        let expected = "expected addresses or ranges, such as 127.0.0.1,10.0.0.0/8";
        ranges.map(Self).ok_or(expected)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_and_ranges_of_both_families_are_matched() {
        let proxies: TrustedProxies = "127.0.0.1, 10.0.0.0/9,fd00::/8".parse().unwrap();
        let trusts = |address: &str| proxies.contains(address.parse().unwrap());
        assert!(
            ["127.0.0.1", "10.127.0.9", "fd12::1"]
                .into_iter()
                .all(trusts)
        );
        assert!(!["127.0.0.2", "10.128.0.0", "::1"].into_iter().any(trusts));
        for bad in ["proxy", "10.0.0.0/33", "10.0.0.0/", "::1,"] {
            assert!(bad.parse::<TrustedProxies>().is_err(), "{bad}");
        }
    }
}
