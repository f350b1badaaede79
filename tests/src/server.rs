//! A throwaway `mongod` or `mongos` on loopback.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, iter, thread};

use bson::{Bson, Document, doc};
use mongodb::Client;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// Runs its arguments until its standard input closes, which happens however the parent
/// ends. It then removes the folder `$0`, unless it was sent a line first.
const WATCHDOG: &str = r#""$@" & read -r keep; kill -9 $!; wait; [ -n "$keep" ] || rm -rf "$0""#;

/// A server that ends, and is removed, when it is dropped or this process ends.
pub struct Server {
    /// Its port on 127.0.0.1.
    pub port: u16,
    program: Program,
    folder: PathBuf,
    arguments: Vec<String>,
    watchdog: Child,
}

#[derive(Clone, Copy, PartialEq)]
enum Program {
    Mongod,
    Mongos,
}

/// A certificate authority.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Server {
    /// Starts a server with these further arguments, and waits until it listens.
    pub fn start(arguments: &[&str]) -> Self {
        Self::start_on(free_port(), arguments)
    }

    /// As [`start`](Self::start), on a port of the caller's.
    pub fn start_on(port: u16, arguments: &[&str]) -> Self {
        Self::launch(Program::Mongod, tempfile::tempdir().unwrap().keep(), port, arguments)
    }

    /// Starts a `mongos` for the config servers `SET/HOST:PORT`.
    pub(crate) fn start_router(config: &str) -> Self {
        let folder = tempfile::tempdir().unwrap().keep();
        Self::launch(Program::Mongos, folder, free_port(), &["--configdb", config])
    }

    /// As [`start`](Self::start), with a certificate for `localhost` and this `--tlsMode`.
    pub fn start_with_tls(authority: &Authority, mode: &str, arguments: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap().keep();
        let identity = folder.join("server.pem");
        let ca = folder.join("ca.pem");
        fs::write(&identity, authority.issue()).unwrap();
        fs::write(&ca, authority.pem()).unwrap();
        let tls = [
            "--tlsMode",
            mode,
            "--tlsAllowConnectionsWithoutCertificates",
            "--tlsCertificateKeyFile",
        ];
        let files = [identity.to_str().unwrap(), "--tlsCAFile", ca.to_str().unwrap()];
        Self::launch(Program::Mongod, folder, free_port(), &[&tls, &files[..], arguments].concat())
    }

    fn launch(program: Program, folder: PathBuf, port: u16, arguments: &[&str]) -> Self {
        let arguments: Vec<_> = arguments.iter().map(ToString::to_string).collect();
        let watchdog = spawn(program, &folder, port, &arguments);
        let mut server = Self { port, program, folder, arguments, watchdog };
        server.wait_until_listening();
        server
    }

    /// Kills the server with SIGKILL, and starts it again on the same data and port.
    pub fn restart(&mut self, downtime: Duration) {
        self.kill();
        thread::sleep(downtime);
        self.revive();
    }

    /// Kills the server with SIGKILL. Its data stays for [`revive`](Self::revive).
    pub fn kill(&mut self) {
        self.watchdog.stdin.as_mut().unwrap().write_all(b"keep\n").unwrap();
        self.watchdog.wait().unwrap();
    }

    /// Starts a killed server again, on the same data and port.
    pub fn revive(&mut self) {
        self.watchdog = spawn(self.program, &self.folder, self.port, &self.arguments);
        self.wait_until_listening();
    }

    /// Copies the data of a killed server into an empty folder.
    pub fn copy_data_to(&self, folder: &Path) {
        copy_folder(&self.folder, folder);
    }

    /// Puts such a copy in the place of a killed server's data.
    pub fn restore_data_from(&self, folder: &Path) {
        fs::remove_dir_all(&self.folder).unwrap();
        copy_folder(folder, &self.folder);
    }

    /// The seconds of processor time that its process has used.
    pub fn processor_seconds(&self) -> f64 {
        let process = fs::read_to_string(self.folder.join("mongod.lock")).unwrap();
        crate::processor_seconds(process.trim().parse().unwrap())
    }

    /// Its address, as a URI.
    pub fn uri(&self) -> String {
        format!("mongodb://127.0.0.1:{}", self.port)
    }

    /// A driver's client for this one server.
    pub async fn client(&self) -> Client {
        Client::with_uri_str(format!("{}/?directConnection=true", self.uri())).await.unwrap()
    }

    /// Runs a command on the database `admin`.
    pub async fn administer(&self, command: Document) -> mongodb::error::Result<Document> {
        self.client().await.database("admin").run_command(command).await
    }

    /// Sets a fail point, and returns how often it has been entered before.
    pub async fn fail_point(&self, name: &str, mode: impl Into<Bson>, data: Document) -> i64 {
        let command = doc! { "configureFailPoint": name, "mode": mode.into(), "data": data };
        let count = self.administer(command).await.unwrap().remove("count").unwrap();
        count.as_i64().or(count.as_i32().map(i64::from)).unwrap()
    }

    /// Its address in a replica set's configuration.
    pub fn host(&self) -> String {
        format!("localhost:{}", self.port)
    }

    /// The replica set that `--replSet` named.
    pub(crate) fn set_name(&self) -> &str {
        self.arguments.iter().skip_while(|argument| *argument != "--replSet").nth(1).unwrap()
    }

    /// Joins servers that were started with `--replSet`, and waits for the first to be primary.
    pub async fn initiate(members: &[&Self]) {
        Self::initiate_with_arbiter(members, None).await;
    }

    /// As [`initiate`](Self::initiate), with one more that only votes.
    pub async fn initiate_with_arbiter(members: &[&Self], arbiter: Option<&Self>) {
        let member = |(id, server): (usize, &&Self)| {
            doc! { "_id": id as i32, "host": server.host(), "arbiterOnly": id == members.len() }
        };
        let listed: Vec<_> = members.iter().chain(&arbiter).enumerate().map(member).collect();
        let settings = doc! { "electionTimeoutMillis": 2000, "heartbeatIntervalMillis": 500 };
        let set = doc! { "_id": members[0].set_name(), "members": listed, "settings": settings };
        members[0].administer(doc! { "replSetInitiate": set }).await.unwrap();
        while !members[0].is_primary().await {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Whether it takes writes.
    pub async fn is_primary(&self) -> bool {
        self.administer(doc! { "hello": 1 })
            .await
            .is_ok_and(|hello| hello.get_bool("isWritablePrimary").unwrap())
    }

    fn wait_until_listening(&mut self) {
        let deadline = Instant::now() + Duration::from_secs(90);
        while TcpStream::connect(("127.0.0.1", self.port)).is_err() {
            let log = || fs::read_to_string(self.folder.join("mongod.log")).unwrap_or_default();
            assert!(Instant::now() < deadline, "mongod did not start:\n{}", log());
            thread::sleep(Duration::from_millis(50));
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.watchdog.wait().ok();
        // The watchdog of a killed server has left it.
        fs::remove_dir_all(&self.folder).ok();
    }
}

fn copy_folder(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-RT").args([from, to]).status().unwrap().success());
}

fn spawn(program: Program, folder: &Path, port: u16, arguments: &[String]) -> Child {
    let mongod = PathBuf::from(env::var_os("ECLUSA_MONGOD").unwrap_or("mongod".into()));
    let path = if program == Program::Mongos { mongod.with_file_name("mongos") } else { mongod };
    let found = Command::new(&path).arg("--version").output().is_ok();
    assert!(found, "there is no {path:?}: use ./x, which installs one, or set ECLUSA_MONGOD");
    let mut command = Command::new("sh");
    command.args(["-c", WATCHDOG]).arg(folder).arg(path).args(arguments);
    command.args(["--bind_ip", "127.0.0.1", "--port", &port.to_string()]);
    command.args(["--nounixsocket", "--logappend", "--setParameter", "enableTestCommands=1"]);
    command.args(["--setParameter", "diagnosticDataCollectionEnabled=false"]);
    command.arg("--logpath").arg(folder.join("mongod.log"));
    if program == Program::Mongod {
        command.arg("--dbpath").arg(folder);
    }
    // In a group of its own, so that Ctrl-C leaves the watchdog to clean up.
    command.process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

/// A port on loopback that nothing listens on. It is below the range that the system
/// hands out by itself, so no outgoing connection takes it meanwhile.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || 10_000 + (process::id() * 97 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 15_000;
    let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
    iter::repeat_with(|| next() as u16).find(is_free).unwrap()
}

impl Authority {
    /// A new one, with this name.
    pub fn new(name: &str) -> Self {
        let mut certificate = CertificateParams::default();
        certificate.distinguished_name.push(DnType::CommonName, name);
        certificate.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(certificate, KeyPair::generate().unwrap()).unwrap())
    }

    /// Its own certificate.
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate for `localhost` and `node.eclusa.test`, then its private key.
    pub fn issue(&self) -> String {
        self.sign(CertificateParams::new(["localhost".into(), "node.eclusa.test".into()]).unwrap())
    }

    /// The same for a client, whose subject is `CN=user`.
    pub fn issue_to(&self, user: &str) -> String {
        let mut certificate = CertificateParams::default();
        certificate.distinguished_name.push(DnType::CommonName, user);
        self.sign(certificate)
    }

    fn sign(&self, certificate: CertificateParams) -> String {
        let key = KeyPair::generate().unwrap();
        certificate.signed_by(&key, &self.0).unwrap().pem() + &key.serialize_pem()
    }
}
