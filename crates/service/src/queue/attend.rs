//! A worker's side of each exchange, and its heartbeat.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_nats::{Client, Message};
use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::Request;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::exchange::{self, Ask, End, Head, Headers, LEASE, PATIENCE, Step, Told, WAIT};
use super::link::unique_name;
use super::roster::{self, BEAT, Beat};
use super::streams::SANDBOXES;
use crate::sandboxes::Registry;
use crate::stop::Stop;

/// An exchange is remembered until no repeat of its opening could be taken for a new one.
const MEMORY: Duration = PATIENCE.saturating_add(LEASE).saturating_add(WAIT);

/// Each with when it was last asked for, or else when it ended.
type Exchanges = HashMap<String, (Option<Arc<Exchange>>, Instant)>;

pub struct Attendant {
    client: Client,
    registry: Arc<Registry>,
    routes: Router,
    stop: Stop,
    name: String,
    started: Instant,
    exchanges: Mutex<Exchanges>,
}

struct Exchange {
    writing: tokio::sync::Mutex<Writing>,
    reading: tokio::sync::Mutex<Reading>,
}

struct Writing {
    count: u64,
    body: Option<mpsc::Sender<Bytes>>,
}

/// The route makes progress only while this is read, as it would for a client of its own.
struct Reading {
    parts: BoxStream<'static, Part>,
    left_over: Bytes,
    count: u64,
    /// In case it was lost.
    last: Bytes,
}

enum Part {
    Head(u16, Headers),
    Data(Bytes),
    End(End),
}

fn plain(told: &Told) -> Bytes {
    exchange::encode(told, &[])
}

impl Exchange {
    fn open(routes: &Router, head: Head, whole: Option<Bytes>) -> Option<Self> {
        let (sender, pieces) = mpsc::channel::<Bytes>(2);
        let pieces = stream::try_unfold(pieces, async |mut pieces| match pieces.recv().await {
            Some(piece) => Ok((!piece.is_empty()).then_some((piece, pieces))),
            None => Err("the request's body was cut short"),
        });
        let request = Request::builder()
            .method(&*head.method)
            .uri(head.uri)
            .extension(head.caller);
        let mut request = request
            .body(whole.map_or_else(|| Body::from_stream(pieces), Body::from))
            .ok()?;
        *request.headers_mut() = head.headers.into_map();
        let response = TowerToHyperService::new(routes.clone()).call(request);
        let parts = stream::once(response).flat_map(|Ok(response)| {
            let head = Part::Head(response.status().as_u16(), Headers::of(response.headers()));
            let body = response.into_body().into_data_stream();
            stream::iter([head]).chain(body.map(|it| it.map_or(Part::End(End::Broken), Part::Data)))
        });
        let reading = Reading {
            parts: parts
                .chain(stream::repeat_with(|| Part::End(End::Whole)))
                .boxed(),
            left_over: Bytes::new(),
            count: 0,
            last: Bytes::new(),
        };
        Some(Self {
            writing: Writing {
                count: 0,
                body: Some(sender),
            }
            .into(),
            reading: reading.into(),
        })
    }

    async fn write(&self, number: u64, bytes: Bytes) -> Told {
        let mut writing = self.writing.lock().await;
        if number > writing.count {
            writing.body = None;
        } else if number < writing.count {
            return Told::Yes;
        }
        let Some(body) = &writing.body else {
            return Told::No;
        };
        match timeout(WAIT, body.send(bytes)).await {
            Ok(Ok(())) => writing.count += 1,
            Ok(Err(_)) => return Told::No,
            Err(_) => return Told::NotYet,
        }
        Told::Yes
    }

    async fn read(&self, number: u64, most: usize) -> Bytes {
        let mut reading = self.reading.lock().await;
        if number != reading.count {
            return reading.last.clone();
        }
        let mut next = match std::mem::take(&mut reading.left_over) {
            bytes if !bytes.is_empty() => Some(Part::Data(bytes)),
            _ => match timeout(WAIT, reading.parts.next()).await {
                Ok(part) => part,
                Err(_) => return plain(&Told::NotYet),
            },
        };
        let (mut head, mut bytes, mut end) = (None, Vec::new(), None);
        while let Some(part) = next {
            match part {
                Part::Head(status, headers) => head = Some((status, headers)),
                Part::End(how) => end = Some(how),
                Part::Data(mut data) => {
                    bytes.extend_from_slice(&data.split_to(data.len().min(most - bytes.len())));
                    reading.left_over = data;
                }
            }
            let has_room = end.is_none() && bytes.len() < most;
            next = has_room
                .then(|| reading.parts.next().now_or_never())
                .flatten()
                .flatten();
        }
        reading.count += 1;
        reading.last = exchange::encode(&Told::Piece { head, end }, &bytes);
        reading.last.clone()
    }
}

impl Attendant {
    pub fn new(client: Client, registry: Arc<Registry>, routes: Router, stop: Stop) -> Arc<Self> {
        Arc::new(Self {
            client,
            registry,
            routes,
            stop,
            name: unique_name(),
            started: Instant::now(),
            exchanges: Mutex::default(),
        })
    }

    fn exchanges(&self) -> MutexGuard<'_, Exchanges> {
        self.exchanges
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn attend(self: &Arc<Self>) -> Infallible {
        let subject = format!("{SANDBOXES}.{}", self.name);
        let answering = async {
            loop {
                let mut asks = stream::iter(self.client.subscribe(subject.clone()).await).flatten();
                while let Some(message) = asks.next().await {
                    tokio::spawn(self.clone().reply(message));
                }
                sleep(BEAT).await;
            }
        };
        tokio::select! { biased; never = answering => never, never = self.beat() => never }
    }

    async fn beat(&self) -> Infallible {
        let places = self.registry.all_places();
        loop {
            let sandboxes = self.registry.places.in_use();
            let room = self.registry.settings.most.saturating_sub(sandboxes);
            let worker = roster::Worker {
                name: self.name.clone(),
                places: places.clone(),
                sandboxes,
                room: (!self.stop.is_asked()).then_some(room),
                uptime: self.started.elapsed(),
            };
            roster::send(&self.client, &Beat::Worker(worker)).await;
            self.exchanges().retain(|_, (exchange, since)| {
                if since.elapsed() > LEASE && exchange.take().is_some() {
                    *since = Instant::now();
                }
                since.elapsed() < MEMORY
            });
            sleep(BEAT).await;
        }
    }

    /// Returns once no exchange is open.
    pub async fn drained(&self) {
        while self
            .exchanges()
            .values()
            .any(|(exchange, _)| exchange.is_some())
        {
            sleep(BEAT / 10).await;
        }
    }

    pub async fn leave(&self) {
        roster::send(&self.client, &Beat::Gone(self.name.clone())).await;
    }

    async fn reply(self: Arc<Self>, message: Message) {
        if let Some((ask, bytes)) = exchange::decode(message.payload)
            && let (answer, Some(asker)) = (self.answer(ask, bytes).await, message.reply)
        {
            let _ = self.client.publish(asker, answer).await;
        }
    }

    fn renew(&self, name: &str) -> Option<Arc<Exchange>> {
        let mut exchanges = self.exchanges();
        let (exchange, since) = exchanges.get_mut(name)?;
        exchange.clone().inspect(|_| *since = Instant::now())
    }

    async fn answer(
        &self,
        Ask {
            exchange: name,
            step,
        }: Ask,
        bytes: Bytes,
    ) -> Bytes {
        let step = match step {
            Step::Has(id) => {
                return plain(if self.registry.has(&id) {
                    &Told::Yes
                } else {
                    &Told::No
                });
            }
            Step::Close => {
                self.exchanges().insert(name, (None, Instant::now()));
                return plain(&Told::Yes);
            }
            Step::Open {
                head,
                is_whole,
                uptime,
            } => {
                if self.started.elapsed().saturating_sub(uptime) < LEASE {
                    let open =
                        || Exchange::open(&self.routes, *head, is_whole.then(|| bytes.clone()));
                    self.exchanges()
                        .entry(name.clone())
                        .or_insert_with(|| (open().map(Arc::new), Instant::now()));
                }
                if is_whole { Step::Read(0) } else { Step::Renew }
            }
            step => step,
        };
        match (self.renew(&name), step) {
            (Some(it), Step::Read(number)) => {
                it.read(number, exchange::piece_bytes(&self.client)).await
            }
            (Some(it), Step::Write(number)) => plain(&it.write(number, bytes).await),
            (Some(_), _) => plain(&Told::Yes),
            (None, _) => plain(&Told::No),
        }
    }
}
