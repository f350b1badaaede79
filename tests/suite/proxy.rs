//! Stands between Eclusa and a real server, to lose, delay or alter what passes.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use bson::{Bson, Document, doc};
use serde_json::{Value, json};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned, crypto};

use crate::fixture::{AUTHORITY, Plant, standalone};

pub(crate) enum Action {
    Pass,
    /// The server never sees the command, and the connection closes.
    Cut,
    /// The server does the command, and the connection closes before the reply.
    LoseReply,
    Delay(Duration),
    /// The server does the command at once, and its reply is this late.
    DelayReply(Duration),
    /// The connection closes at once, and the server gets the command this late.
    Outlive(Duration),
    /// The server never sees the command.
    Answer(Document),
    /// Adds these fields to the server's reply.
    Amend(Document),
    /// Changes the server's reply.
    Edit(fn(&mut Document)),
}

type Rule = Box<dyn FnMut(&str, &mut Document) -> Action + Send>;

#[derive(Clone)]
pub(crate) struct Proxy {
    rule: Arc<Mutex<Rule>>,
    connections: Arc<AtomicUsize>,
    outlived: Arc<AtomicUsize>,
    pub(crate) port: u16,
    upstream: u16,
    tls: Option<Arc<ServerConfig>>,
}

impl Proxy {
    /// Points the plant's connection, with these further keys, through a new proxy.
    pub(crate) async fn before(plant: &Plant, mut keys: Value) -> Self {
        // Every managed service requires TLS.
        let has_tls = keys.get("service").is_some();
        let proxy = Self::listen(plant.port, has_tls);
        keys["uri"] = json!(proxy.uri());
        if has_tls {
            keys["ca_certificate"] = AUTHORITY.pem().into();
        }
        plant.connect(keys).await.unwrap();
        proxy
    }

    pub(crate) fn start() -> Self {
        Self::listen(standalone().port, false)
    }

    pub(crate) fn listen(upstream: u16, has_tls: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let rule: Rule = Box::new(|_, _| Action::Pass);
        let proxy = Self {
            rule: Arc::new(Mutex::new(rule)),
            connections: Arc::default(),
            outlived: Arc::default(),
            port: listener.local_addr().unwrap().port(),
            upstream,
            tls: has_tls.then(tls),
        };
        let shared = proxy.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let proxy = shared.clone();
                proxy.connections.fetch_add(1, Ordering::SeqCst);
                thread::spawn(move || match proxy.tls.clone().map(ServerConnection::new) {
                    Some(session) => proxy.relay(StreamOwned::new(session.unwrap(), client)),
                    None => proxy.relay(client),
                });
            }
        });
        proxy
    }

    /// Polling keeps every exchange to one request and one reply.
    pub(crate) fn uri(&self) -> String {
        let host = if self.tls.is_some() { "localhost" } else { "127.0.0.1" };
        format!("mongodb://{host}:{}/?serverMonitoringMode=poll&directConnection=true", self.port)
    }

    /// The rule gets each command's name and the command, which it may change.
    pub(crate) fn rule(&self, rule: impl FnMut(&str, &mut Document) -> Action + Send + 'static) {
        *self.rule.lock().unwrap() = Box::new(rule);
    }

    /// Does something to the next commands that have one of these names, `times` times.
    pub(crate) fn next(
        &self,
        names: &'static [&str],
        mut times: usize,
        action: impl Fn() -> Action + Send + 'static,
    ) {
        self.rule(move |name, _| match times.checked_sub(1).filter(|_| names.contains(&name)) {
            Some(left) => {
                times = left;
                action()
            }
            None => Action::Pass,
        });
    }

    pub(crate) fn heal(&self) {
        self.rule(|_, _| Action::Pass);
    }

    pub(crate) fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }

    /// The commands that the server has done after their connection had closed.
    pub(crate) fn outlived(&self) -> usize {
        self.outlived.load(Ordering::SeqCst)
    }

    fn relay(&self, mut client: impl Read + Write) -> io::Result<()> {
        let mut server = TcpStream::connect(("127.0.0.1", self.upstream))?;
        loop {
            let (id, mut command) = read(&mut client)?;
            let name = command.keys().next().cloned().unwrap_or_default();
            let action = self.rule.lock().unwrap()(&name, &mut command);
            let mut forward =
                || write(&mut server, 0, &command).and_then(|()| Ok(read(&mut server)?.1));
            let reply = match action {
                Action::Pass => forward()?,
                Action::Cut => return Ok(()),
                Action::LoseReply => return forward().map(drop),
                Action::Delay(pause) => {
                    thread::sleep(pause);
                    forward()?
                }
                Action::DelayReply(pause) => forward().inspect(|_| thread::sleep(pause))?,
                Action::Outlive(pause) => {
                    drop(client);
                    thread::sleep(pause);
                    forward()?;
                    self.outlived.fetch_add(1, Ordering::SeqCst);
                    return Ok(());
                }
                Action::Answer(reply) => reply,
                Action::Amend(fields) => forward()?.into_iter().chain(fields).collect(),
                Action::Edit(edit) => {
                    let mut reply = forward()?;
                    edit(&mut reply);
                    reply
                }
            };
            write(&mut client, id, &reply)?;
        }
    }
}

pub(crate) fn error(code: i32, message: &str) -> Action {
    Action::Answer(doc! { "ok": 0, "code": code, "errmsg": message })
}

fn tls() -> Arc<ServerConfig> {
    let identity = AUTHORITY.issue();
    let chain = vec![CertificateDer::from_pem_slice(identity.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(identity.as_bytes()).unwrap();
    let config = ServerConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    config.with_single_cert(chain, key).unwrap().into()
}

/// An OP_MSG's request id and its body, with each document sequence put into it as an array.
fn read(socket: &mut impl Read) -> io::Result<(i32, Document)> {
    let number = |bytes: &[u8]| i32::from_le_bytes(*bytes.first_chunk().unwrap());
    let mut header = [0; 20];
    socket.read_exact(&mut header)?;
    let mut sections = vec![0; number(&header) as usize - header.len()];
    socket.read_exact(&mut sections)?;

    let mut rest = &sections[..];
    let mut body = Document::new();
    let mut sequences = Document::new();
    while let Some(kind) = rest.split_off_first() {
        let mut section = rest.split_off(..number(rest) as usize).unwrap();
        if *kind == 0 {
            body = Document::from_reader(section).unwrap();
            continue;
        }
        let name = std::ffi::CStr::from_bytes_until_nul(&section[4..]).unwrap().to_str().unwrap();
        section = &section[4 + name.len() + 1..];
        let documents = std::iter::from_fn(|| Document::from_reader(&mut section).ok());
        sequences.insert(name, documents.map(Bson::from).collect::<Vec<_>>());
    }
    body.extend(sequences);
    Ok((number(&header[4..]), body))
}

fn write(socket: &mut impl Write, reply_to: i32, body: &Document) -> io::Result<()> {
    let body = body.to_vec().unwrap();
    let header = [body.len() as i32 + 21, 1, reply_to, 2013, 0].map(i32::to_le_bytes);
    socket.write_all(&[header.as_flattened(), &[0], &body].concat())
}
