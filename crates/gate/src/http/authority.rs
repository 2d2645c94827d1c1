//! A certificate authority for one sandbox and its intercepted hosts. Its key is dropped once each has a
//! certificate.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use fumehood_policy::{Host, Name};
use rcgen::{
    BasicConstraints, CertificateParams, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    NameConstraints, PKCS_ECDSA_P256_SHA256,
};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::CertifiedKey;

use crate::dial::LOOPBACK;

pub struct Issued {
    /// The authority's, as DER.
    pub certificate: Vec<u8>,
    pub by_host: BTreeMap<Host, Arc<CertifiedKey>>,
}

fn spellings(host: &Host) -> Vec<Host> {
    let others = LOOPBACK.map(Host::Address).into_iter();
    let others = others.filter(|_| *host == Host::Name(Name::localhost()));
    others.chain([host.clone()]).collect()
}

fn constraints(hosts: &BTreeSet<&Host>) -> NameConstraints {
    let range = |address: IpAddr, bits| {
        GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(address, bits))
    };
    let all = Vec::from_iter(hosts.iter().flat_map(|host| spellings(host)));
    let subtree = |host: &Host| match host {
        Host::Name(name) => GeneralSubtree::DnsName(name.as_str().into()),
        Host::Address(address) => range(*address, if address.is_ipv4() { 32 } else { 128 }),
    };
    // A kind of name that is not mentioned would not be limited at all.
    let no_name = GeneralSubtree::DnsName("invalid".into());
    let has_address = all.iter().any(|host| matches!(host, Host::Address(_)));
    let every_address =
        [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()].map(|it| range(it, 0));
    NameConstraints {
        permitted_subtrees: all.iter().map(subtree).chain([no_name]).collect(),
        excluded_subtrees: every_address.into_iter().filter(|_| !has_address).collect(),
    }
}

fn named(name: &str) -> DistinguishedName {
    let mut distinguished = DistinguishedName::new();
    distinguished.push(DnType::CommonName, name);
    distinguished
}

/// As strong as TLS's usual key exchange. The library's default, P-384, adds milliseconds to each start.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
}

pub fn issue(hosts: &BTreeSet<&Host>) -> Result<Issued, Box<dyn std::error::Error + Send + Sync>> {
    let (mut own, key) = (CertificateParams::default(), new_key()?);
    own.distinguished_name = named("fumehood sandbox authority");
    own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    own.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    own.name_constraints = Some(constraints(hosts));
    let certificate = own.self_signed(&key)?.der().to_vec();
    let (issuer, mut by_host) = (Issuer::new(own, key), BTreeMap::new());
    for &host in hosts {
        let mut leaf =
            CertificateParams::new(Vec::from_iter(spellings(host).iter().map(Host::to_string)))?;
        leaf.distinguished_name = named("fumehood gate");
        leaf.is_ca = IsCa::ExplicitNoCa;
        leaf.use_authority_key_identifier_extension = true;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = new_key()?;
        let chain = vec![leaf.signed_by(&key, &issuer)?.der().clone()];
        let signer = rustls::crypto::ring::sign::any_ecdsa_type(&PrivateKeyDer::Pkcs8(
            key.serialize_der().into(),
        ))?;
        by_host.insert(host.clone(), Arc::new(CertifiedKey::new(chain, signer)));
    }
    Ok(Issued {
        certificate,
        by_host,
    })
}
