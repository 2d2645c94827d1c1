//! The sandbox's DNS server. It passes no query on: it looks an allowed name up itself, and
//! answers with a stand-in address.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::rc::Rc;
use std::sync::Arc;

use fumehood_policy::{Denial, Host, Name, Objection};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, OPCODE, Packet, PacketFlag, QTYPE, Question, RCODE, ResourceRecord, TYPE};
use tokio::net::{UdpSocket, UnixDatagram};
use tokio::sync::Semaphore;

use crate::admission::Admission;
use crate::lookup::Failure;
use crate::stand_in::MAX_NAMES;

/// One question and its options fit. More would be cut, and then not parse.
const MAX_QUERY_BYTES: usize = 512;
/// Past this many unanswered, a query is dropped, and its client asks again.
const MAX_WAITING: usize = 1024;
const TTL_SECONDS: u32 = 300;

pub async fn serve(admission: Rc<Admission>, socket: UdpSocket, has_v6: bool) {
    let (socket, waiting) = (Rc::new(socket), Arc::new(Semaphore::new(MAX_WAITING)));
    let mut query = [0; MAX_QUERY_BYTES];
    while let Ok((length, client)) = socket.recv_from(&mut query).await {
        let parsed = query.get(..length).and_then(parse);
        let (Some((id, question)), Ok(place)) = (parsed, waiting.clone().try_acquire_owned())
        else {
            continue;
        };
        let (admission, socket) = (admission.clone(), socket.clone());
        tokio::task::spawn_local(async move {
            let answer = answer(&admission, &question, has_v6, None).await;
            if let Some(reply) = reply(id, question, answer) {
                let _ = socket.send_to(&reply, client).await;
            }
            drop(place);
        });
    }
}

/// Answers in turn, until the client closes its end.
pub async fn serve_one_client(admission: &Admission, socket: &UnixDatagram) {
    // With no namespace the sandbox has the host's name, which programs look up as their own.
    let own_name = Name::new(&rustix::system::uname().nodename().to_string_lossy());
    let mut query = [0; MAX_QUERY_BYTES];
    while let Ok(length @ 1..) = socket.recv(&mut query).await {
        let Some((id, question)) = query.get(..length).and_then(parse) else {
            continue;
        };
        let answer = answer(admission, &question, true, own_name.as_ref()).await;
        if let Some(reply) = reply(id, question, answer) {
            let _ = socket.send(&reply).await;
        }
    }
}

pub fn parse(query: &[u8]) -> Option<(u16, Question<'static>)> {
    let mut packet = Packet::parse(query).ok()?;
    let is_query =
        packet.opcode() == OPCODE::StandardQuery && !packet.has_flags(PacketFlag::RESPONSE);
    let question = packet.questions.pop().filter(|_| is_query)?;
    Some((packet.id(), question.into_owned()))
}

pub fn reply(
    id: u16,
    question: Question<'_>,
    answer: Result<Option<RData<'_>>, RCODE>,
) -> Option<Vec<u8>> {
    let mut packet = Packet::new_reply(id);
    packet.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    match answer {
        Ok(data) => {
            packet.answers.extend(data.map(|data| {
                ResourceRecord::new(question.qname.clone(), CLASS::IN, TTL_SECONDS, data)
            }))
        }
        Err(code) => *packet.rcode_mut() = code,
    }
    packet.questions.push(question);
    packet.build_bytes_vec_compressed().ok()
}

async fn answer(
    admission: &Admission,
    question: &Question<'_>,
    has_v6: bool,
    own_name: Option<&Name>,
) -> Result<Option<RData<'static>>, RCODE> {
    let labels = Vec::from_iter(question.qname.as_bytes().map(String::from_utf8_lossy));
    let text = labels.join(".");
    let (is_v4, is_v6) = (
        question.qtype == QTYPE::TYPE(TYPE::A),
        question.qtype == QTYPE::TYPE(TYPE::AAAA),
    );
    // Libraries ask these by themselves, and do without.
    let is_aside =
        question.qtype == QTYPE::TYPE(TYPE::PTR) || (text.starts_with('_') && !is_v4 && !is_v6);
    if is_aside || text.is_empty() {
        return Err(RCODE::NameError);
    }
    let refuse = |denial, code| {
        admission.ledger.deny_either_version(denial, is_v6);
        code
    };
    let Some(name) = Name::new(&text) else {
        let denial = Denial::new(
            "resolve",
            text,
            "it is not a host's name",
            "correct the name",
        );
        return Err(refuse(denial, RCODE::NameError));
    };
    if name.is_localhost() || own_name == Some(&name) {
        let address = if is_v4 {
            RData::A(Ipv4Addr::LOCALHOST.into())
        } else {
            RData::AAAA(Ipv6Addr::LOCALHOST.into())
        };
        return Ok((is_v4 || (is_v6 && has_v6)).then_some(address));
    }
    let host = Host::Name(name.clone());
    let (judged, is_learning) = {
        let network = admission.network.borrow();
        (network.judge_name(&name), network.learning)
    };
    let to_be_looked_up = match judged {
        Ok(()) => admission.proxy_for(&host, None).is_none(),
        Err(Objection::NotAllowed) if is_learning => false,
        Err(why) => return Err(refuse(why.denial(&host, None), RCODE::NameError)),
    };
    if !(is_v4 || (is_v6 && has_v6)) {
        return Ok(None);
    }
    if to_be_looked_up {
        let found = admission.lookups.exactly(&name).answer().await;
        found.map_err(|failure| match failure {
            Failure::NoSuchName => RCODE::NameError,
            Failure::NoAnswer => RCODE::ServerFailure,
        })?;
    }
    let Some((v4, v6)) = admission.stand_ins.borrow_mut().of(&name) else {
        let rule = format!("the limit of {MAX_NAMES} names in a run");
        let denial = Denial::new(
            "resolve",
            "any further name",
            rule,
            "split the work into several runs",
        );
        return Err(refuse(denial, RCODE::ServerFailure));
    };
    Ok(Some(if is_v4 {
        RData::A(v4.into())
    } else {
        RData::AAAA(v6.into())
    }))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const QUERY: &[u8] = b"\x12\x34\x01\0\0\x01\0\0\0\0\0\x01\x01a\x07example\0\0\x01\0\x01\0\0\x29\x04\xd0\0\0\0\0\0\0";

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(5),
            cases: 20_000,
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_damaged_query_is_dropped_or_answered_under_its_id(
            damage in prop::collection::vec((0..QUERY.len(), prop_oneof![0..66u8, any::<u8>()]), 0..5),
            cut in 0..4usize,
        ) {
            let mut query = QUERY.to_vec();
            for (place, byte) in &damage {
                query[*place] = *byte;
            }
            let replied = parse(&query[..QUERY.len() - cut]).and_then(|(id, question)| reply(id, question, Ok(None)));
            prop_assert!(replied.is_some() || !damage.is_empty() || cut > 0);
            prop_assert!(replied.is_none_or(|reply| reply[..2] == query[..2]));
        }
    }
}
