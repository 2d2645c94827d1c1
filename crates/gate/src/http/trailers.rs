//! A request's body, without the trailers that a server could take for headers that were judged.
//!
//! They come after the request has been passed on, when it is too late to refuse it. HTTP allows none of them there.

use std::pin::Pin;
use std::task::{Context, Poll};

use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use tokio::sync::oneshot;

use super::request::is_judged;

pub struct Filtered {
    /// `None` only once it is dropped.
    body: Option<Incoming>,
    /// Takes what the server has not read.
    rest: Option<oneshot::Sender<Incoming>>,
}

impl Filtered {
    pub fn new(body: Incoming, rest: Option<oneshot::Sender<Incoming>>) -> Self {
        let body = Some(body);
        Self { body, rest }
    }
}

impl Drop for Filtered {
    fn drop(&mut self) {
        if let Some((rest, body)) = self.rest.take().zip(self.body.take()) {
            let _ = rest.send(body);
        }
    }
}

fn filter(mut frame: Frame<Bytes>) -> Frame<Bytes> {
    if let Some(trailers) = frame.trailers_mut() {
        for name in Vec::from_iter(trailers.keys().filter(|it| is_judged(it)).cloned()) {
            trailers.remove(name);
        }
    }
    frame
}

impl Body for Filtered {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        match &mut self.body {
            Some(body) => Pin::new(body).poll_frame(context).map_ok(filter),
            None => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}
