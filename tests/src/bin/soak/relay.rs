//! One host's network. All its connections pass through here, where they can be made to fail.

use std::io;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{oneshot, watch};

pub(crate) struct Relay {
    /// Where the host's connections are diverted to.
    pub(crate) address: Ipv4Addr,
    /// Meanwhile nothing passes, and a connection that anything was sent on is lost.
    pub(crate) is_partitioned: watch::Sender<bool>,
    traps: Mutex<Vec<Trap>>,
}

/// What befalls a request. The server does it in each case.
#[derive(Clone, Copy)]
pub(crate) enum Mishap {
    /// Its reply is lost, or comes this late.
    Lost,
    Late(Duration),
    /// The connection drops, and the request reaches the server this long after.
    Outlives(Duration),
}

struct Trap {
    signs: &'static [&'static str],
    mishap: Mishap,
    sprung: oneshot::Sender<()>,
}

impl Relay {
    /// Listens on each of these ports, for the server that has it on 127.0.0.1.
    pub(crate) async fn start(address: Ipv4Addr, ports: &[u16]) -> io::Result<Arc<Self>> {
        let is_partitioned = watch::Sender::new(false);
        let relay = Arc::new(Self { address, is_partitioned, traps: Mutex::default() });
        for &port in ports {
            let listener = TcpListener::bind((address, port)).await?;
            let relay = relay.clone();
            tokio::spawn(async move {
                while let Ok((client, _)) = listener.accept().await {
                    tokio::spawn(relay.clone().carry(client, port));
                }
            });
        }
        Ok(relay)
    }

    /// Waits until the mishap has befallen a request that holds one of these signs.
    pub(crate) async fn trap(&self, signs: &'static [&'static str], mishap: Mishap) -> bool {
        let (sprung, has_sprung) = oneshot::channel();
        self.traps.lock().unwrap().push(Trap { signs, mishap, sprung });
        has_sprung.await.is_ok()
    }

    async fn carry(self: Arc<Self>, mut client: TcpStream, port: u16) -> io::Result<()> {
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let mut request = vec![0; 64 << 10];
        let mut reply = vec![0; 64 << 10];
        let mut caught = None::<Trap>;
        loop {
            let (count, is_request) = tokio::select! {
                count = client.read(&mut request) => (count?, true),
                count = server.read(&mut reply) => (count?, false),
            };
            if *self.is_partitioned.borrow() {
                self.is_partitioned.subscribe().wait_for(|is_so| !is_so).await.ok();
                return Ok(());
            }
            if count == 0 {
                return Ok(());
            }
            if is_request {
                caught = caught.or_else(|| self.spring(&request[..count]));
                if let Some(Trap { mishap: Mishap::Outlives(delay), sprung, .. }) = caught {
                    drop(client);
                    sprung.send(()).ok();
                    tokio::time::sleep(delay).await;
                    server.write_all(&request[..count]).await?;
                    return server.read_u8().await.map(drop);
                }
                server.write_all(&request[..count]).await?;
                continue;
            }
            if let Some(Trap { mishap, sprung, .. }) = caught.take()
                && sprung.send(()).is_ok()
            {
                let Mishap::Late(delay) = mishap else { return Ok(()) };
                tokio::time::sleep(delay).await;
            }
            client.write_all(&reply[..count]).await?;
        }
    }

    fn spring(&self, request: &[u8]) -> Option<Trap> {
        let mut traps = self.traps.lock().unwrap();
        traps.retain(|trap| !trap.sprung.is_closed());
        let is_in = |sign: &&str| memchr::memmem::find(request, sign.as_bytes()).is_some();
        let at = traps.iter().position(|trap| trap.signs.iter().any(is_in))?;
        Some(traps.remove(at))
    }
}
