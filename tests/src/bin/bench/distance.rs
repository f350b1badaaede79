//! A server that seems far away: a relay on loopback that delays all bytes, and limits no bandwidth.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

/// What the relay adds to a request and its reply together.
const ROUND_TRIP: Duration = Duration::from_millis(50);

/// The most that one read takes.
const CHUNK: usize = 256 << 10;

pub(crate) struct Distant {
    port: u16,
    carried: Arc<AtomicUsize>,
}

impl Distant {
    /// Starts a relay to the server that has this port on 127.0.0.1.
    pub(crate) async fn start(server: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let distant = Self { port: listener.local_addr()?.port(), carried: Arc::default() };
        let carried = distant.carried.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(connect(client, server, carried.clone()));
            }
        });
        Ok(distant)
    }

    /// The connection is direct, or a driver would go on to the replica set's own address.
    pub(crate) fn uri(&self) -> String {
        format!("mongodb://127.0.0.1:{}/?directConnection=true", self.port)
    }

    /// The bytes that have passed since the last call.
    pub(crate) fn take_carried(&self) -> usize {
        self.carried.swap(0, Ordering::Relaxed)
    }
}

async fn connect(client: TcpStream, port: u16, carried: Arc<AtomicUsize>) -> io::Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let (from_client, to_client) = client.into_split();
    let (from_server, to_server) = server.into_split();
    let requests = delay(from_client, to_server, &carried);
    tokio::try_join!(requests, delay(from_server, to_client, &carried)).map(drop)
}

/// It goes on reading while earlier bytes wait, as a long wire does.
async fn delay(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    carried: &AtomicUsize,
) -> io::Result<()> {
    let (wire, mut arrivals) = mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; CHUNK];
        while let count @ 1.. = from.read(&mut buffer).await? {
            carried.fetch_add(count, Ordering::Relaxed);
            wire.send((Instant::now() + ROUND_TRIP / 2, buffer[..count].to_vec())).ok();
        }
        io::Result::Ok(())
    };
    let write = async move {
        while let Some((due, bytes)) = arrivals.recv().await {
            sleep_until(due).await;
            to.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::try_join!(read, write).map(drop)
}
