//! A request's body, without the trailers that a server could take for headers that were judged.
//!
//! They come after the request has been passed on, when it is too late to refuse it. HTTP allows none of them there.

use std::pin::Pin;
use std::task::{Context, Poll};

use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};

use super::request::is_judged;

pub struct Filtered(pub Incoming);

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
        Pin::new(&mut self.0).poll_frame(context).map_ok(filter)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
