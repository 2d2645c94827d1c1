//! A front end's side of an exchange.

use std::sync::Arc;

use async_nats::Client;
use axum::body::{Body, Bytes, HttpBody};
use axum::http::{Request, Response, StatusCode};
use futures_util::{StreamExt, stream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::exchange::{self, Ask, Caller, End, Head, Headers, LEASE, PATIENCE, Step, Told, WAIT};
use super::link::{RETRY, unique_name};
use super::roster::{self, BEAT, Roster};
use super::streams::SANDBOXES;
use crate::sandboxes::{Fault, Id, Kind};

/// The way to every worker.
#[derive(Clone)]
pub struct Workers {
    pub(super) client: Client,
    pub(super) roster: Arc<Roster>,
}

/// The way to one.
#[derive(Clone)]
pub struct Worker {
    all: Workers,
    name: String,
}

#[derive(Clone)]
struct Line {
    worker: Worker,
    exchange: String,
}

/// Dropping it ends the request on the worker.
struct Exchange {
    line: Line,
    reads: u64,
    upkeep: JoinSet<()>,
}

impl Workers {
    async fn find(
        &self,
        is_wanted: impl Fn(&roster::Worker) -> bool,
    ) -> Result<Vec<Worker>, Fault> {
        let found = self.roster.find(is_wanted).await?.into_iter();
        Ok(found
            .map(|it| Worker {
                all: self.clone(),
                name: it.name,
            })
            .collect())
    }

    pub async fn all(&self) -> Result<Vec<Worker>, Fault> {
        self.find(|_| true).await
    }

    /// Those that are not stopping, with the most room first.
    pub async fn for_a_new_sandbox(&self) -> Result<Vec<Worker>, Fault> {
        let found = self.find(|it| it.room.is_some()).await?;
        found.first().inspect(|it| self.roster.take_room(&it.name));
        Ok(found)
    }

    pub async fn of(&self, id: &str) -> Result<Worker, Fault> {
        let id = Id::parse(id).ok_or_else(Fault::no_such_sandbox)?;
        let found = self.find(|it| it.places.contains(id.place())).await?;
        if let [only] = found.as_slice() {
            return Ok(only.clone());
        }
        // Workers that share a store may each have taken some of an earlier one's, and that may still be listed.
        let has = async |worker: Worker| {
            let line = Line {
                worker,
                exchange: String::new(),
            };
            let (told, _) = line.ask(|_| Step::Has(id.reveal().into()), &[]).await?;
            Ok(matches!(told, Told::Yes).then_some(line.worker))
        };
        let mut fault = if found.is_empty() {
            roster::lost()
        } else {
            Fault::no_such_sandbox()
        };
        let mut answers = stream::FuturesUnordered::from_iter(found.into_iter().map(has));
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(Some(worker)) => return Ok(worker),
                Ok(None) => {}
                Err(other) => fault = other,
            }
        }
        Err(fault)
    }
}

impl Line {
    fn subject(&self) -> String {
        format!("{SANDBOXES}.{}", self.worker.name)
    }

    fn message(&self, step: Step, bytes: &[u8]) -> Bytes {
        exchange::encode(
            &Ask {
                exchange: self.exchange.clone(),
                step,
            },
            bytes,
        )
    }

    async fn trouble(&self) -> Fault {
        loop {
            sleep(BEAT / 2).await;
            if let Err(fault) = self.worker.all.roster.check(&self.worker.name) {
                return fault;
            }
        }
    }

    /// Repeats it until it is answered. `step` is given the worker's uptime.
    async fn ask(
        &self,
        step: impl Fn(std::time::Duration) -> Step,
        bytes: &[u8],
    ) -> Result<(Told, Bytes), Fault> {
        let (Workers { client, roster }, began) = (&self.worker.all, Instant::now());
        let asking = async {
            while began.elapsed() < PATIENCE {
                let message = self.message(step(roster.check(&self.worker.name)?), bytes);
                if message.len() > client.server_info().max_payload {
                    return Err(
                        Kind::TooLarge.because("the request's headers are too large for the queue")
                    );
                }
                match tokio::time::timeout(WAIT * 2, client.request(self.subject(), message)).await
                {
                    Ok(Ok(answer)) => {
                        let garbled =
                            || Kind::Failed.because("a worker's answer could not be read");
                        return exchange::decode(answer.payload).ok_or_else(garbled);
                    }
                    _ => sleep(RETRY).await,
                }
            }
            Err(roster::lost())
        };
        tokio::select! {
            answer = asking => answer,
            fault = self.trouble() => Err(fault),
        }
    }

    async fn tell(&self, step: Step) {
        let _ = self
            .worker
            .all
            .client
            .publish(self.subject(), self.message(step, &[]))
            .await;
    }

    /// `None` unless all of it was taken.
    async fn upload(&self, body: Body) -> Option<()> {
        let (mut pieces, mut writes) = (body.into_data_stream(), 0);
        let mut write = async |bytes: &[u8]| loop {
            match self.ask(|_| Step::Write(writes), bytes).await.ok()?.0 {
                Told::NotYet => {}
                told => {
                    writes += 1;
                    return matches!(told, Told::Yes).then_some(());
                }
            }
        };
        while let Some(piece) = pieces.next().await {
            for bytes in piece
                .ok()?
                .chunks(exchange::piece_bytes(&self.worker.all.client))
            {
                write(bytes).await?;
            }
        }
        write(&[]).await
    }
}

type Piece = (Option<(u16, Headers)>, Bytes, Option<End>);

impl Exchange {
    /// Starts with an answer that has come already.
    async fn read(&mut self, mut answer: (Told, Bytes)) -> Result<Piece, Fault> {
        loop {
            match answer {
                (Told::Piece { head, end }, bytes) => {
                    self.reads += 1;
                    return Ok((head, bytes, end));
                }
                (Told::No, _) => {
                    let why = "the worker was out of reach, and has given the request up. It may have done a part";
                    return Err(Kind::Unavailable.because(why));
                }
                (Told::Yes | Told::NotYet, _) => {
                    answer = self.line.ask(|_| Step::Read(self.reads), &[]).await?
                }
            }
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let line = self.line.clone();
            runtime.spawn(async move { line.tell(Step::Close).await });
        }
    }
}

impl Worker {
    /// If the response's body fails, its error holds a [`Fault`].
    pub async fn forward(
        &self,
        request: Request<Body>,
        caller: Caller,
    ) -> Result<Response<Body>, Fault> {
        let (parts, body) = request.into_parts();
        let head = Box::new(Head {
            method: parts.method.to_string(),
            uri: parts.uri.to_string(),
            headers: Headers::of(&parts.headers),
            caller,
        });
        let most = exchange::piece_bytes(&self.all.client);
        let (whole, rest) = match body.size_hint().exact().is_some_and(|it| it <= most as u64) {
            true => (axum::body::to_bytes(body, most).await, None),
            false => (Ok(Bytes::new()), Some(body)),
        };
        let whole = whole.map_err(|_| Kind::Invalid.because("the request's body was cut short"))?;
        let line = Line {
            worker: self.clone(),
            exchange: unique_name(),
        };
        let mut exchange = Exchange {
            line: line.clone(),
            reads: 0,
            upkeep: JoinSet::new(),
        };
        let is_whole = rest.is_none();
        let opened = line
            .ask(
                |uptime| Step::Open {
                    head: head.clone(),
                    is_whole,
                    uptime,
                },
                &whole,
            )
            .await?;
        if let Some(body) = rest {
            let line = line.clone();
            exchange.upkeep.spawn(async move {
                if line.upload(body).await.is_none() {
                    // A number out of turn breaks the body, and the route can still say why it stopped reading.
                    let _ = line.ask(|_| Step::Write(u64::MAX), &[]).await;
                }
            });
        }
        exchange.upkeep.spawn(async move {
            loop {
                sleep(LEASE / 5).await;
                line.tell(Step::Renew).await;
            }
        });
        let (head, first, end) = exchange.read(opened).await?;
        let (status, headers) =
            head.ok_or_else(|| Kind::Failed.because("a worker's answer had no status"))?;
        let rest = stream::try_unfold((exchange, end), async |(mut exchange, end)| match end {
            Some(End::Whole) => Ok(None),
            Some(End::Broken) => Err(Kind::Stopped.because("the reply broke off")),
            None => {
                let (_, bytes, end) = exchange.read((Told::NotYet, Bytes::new())).await?;
                Ok(Some((bytes, (exchange, end))))
            }
        });
        let mut response = Response::new(match end {
            Some(End::Whole) => first.into(),
            _ => Body::from_stream(stream::iter([Ok(first)]).chain(rest)),
        });
        *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
        *response.headers_mut() = headers.into_map();
        Ok(response)
    }
}
