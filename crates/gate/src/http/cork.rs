//! Gathers what a connection writes in one turn. HTTP/2 flushes after each frame of 16 KiB, and each
//! flush would be a system call here and a wake-up for the command.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};

const BUFFER_BYTES: usize = 128 << 10;

/// A stream that is flushed only by [`Corked::drive`].
pub struct Corked<S>(Rc<RefCell<BufWriter<S>>>);

impl<S: AsyncWrite + Unpin> Corked<S> {
    /// Runs what `user` makes of the stream, and flushes whenever that waits or ends. `None` if a flush fails.
    pub async fn drive<T>(stream: S, user: impl AsyncFnOnce(Self) -> T) -> Option<T> {
        let stream = Rc::new(RefCell::new(BufWriter::with_capacity(BUFFER_BYTES, stream)));
        let flush =
            |context: &mut Context<'_>| Pin::new(&mut *stream.borrow_mut()).poll_flush(context);
        let mut user = pin!(user(Self(stream.clone())));
        let done = poll_fn(|context| match user.as_mut().poll(context) {
            Poll::Pending if matches!(flush(context), Poll::Ready(Err(_))) => Poll::Ready(None),
            polled => polled.map(Some),
        });
        let done = done.await?;
        poll_fn(flush).await.ok().map(|()| done)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Corked<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.borrow_mut()).poll_read(context, into)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Corked<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.borrow_mut()).poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.borrow_mut()).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[test]
    fn what_is_written_arrives_before_the_writer_waits_and_when_it_ends() {
        let (near, mut far) = tokio::io::duplex(100);
        let writer = Corked::drive(near, async |mut stream| {
            stream.write_all(b"?").await.unwrap();
            let answer = stream.read_u8().await.unwrap();
            stream.write_all(&[answer; 1000]).await.unwrap();
        });
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap();
        let reader = runtime.spawn(async move {
            assert_eq!(far.read_u8().await.unwrap(), b'?');
            far.write_all(b"!").await.unwrap();
            let mut rest = Vec::new();
            far.read_to_end(&mut rest).await.map(|_| rest).unwrap()
        });
        assert_eq!(runtime.block_on(writer), Some(()));
        assert_eq!(runtime.block_on(reader).unwrap(), [b'!'; 1000]);
    }
}
