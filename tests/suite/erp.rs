//! A webhook that calls an ordinary REST API: its requests, its tokens, its proxy and its replies.

mod access;
mod replies;
mod requests;

use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use eclusa::{MessageId, Payloads, Problem};
use eclusa_tests::{Arrival, Receiver, free_port};
use serde_json::{Value, json};

use crate::fixture::{Plant, eventually, merged};

const CLIENT_SECRET: &str = "s3cret+of/the=plant";

/// An API that wants a token of its own server. It numbers each order, and refuses one whose `n` is
/// negative.
struct Erp {
    api: Receiver,
    login: Receiver,
    grants: Arc<Mutex<Grants>>,
}

#[derive(Default)]
struct Grants {
    /// Only the last token is valid.
    count: u32,
    expires_in: Option<f64>,
    takes_only_form: bool,
}

impl Erp {
    fn start() -> Self {
        let [api, login] = [(); 2].map(|()| Receiver::start().unsigned());
        let grants = Arc::<Mutex<Grants>>::default();
        let [granted, checked] = [grants.clone(), grants.clone()];
        login.answer(move |arrival| std::future::ready(granted.lock().unwrap().grant(&arrival)));
        api.answer(move |arrival| std::future::ready(checked.lock().unwrap().serve(&arrival)));
        Self { api, login, grants }
    }

    fn token_url(&self) -> String {
        format!("{}/token", self.login.origin())
    }

    fn keys(&self, more: Value) -> Value {
        let oauth2 = json!({
            "token_url": self.token_url(), "client_id": "plant", "client_secret": CLIENT_SECRET,
            "scope": "orders:write orders:read",
        });
        merged(json!({ "url": self.api.url, "oauth2": oauth2 }), more)
    }
}

impl Grants {
    fn grant(&mut self, Arrival { headers, body, .. }: &Arrival) -> Response {
        let in_form = body.ends_with("&client_id=plant&client_secret=s3cret%2Bof%2Fthe%3Dplant");
        let in_header = headers
            .get("authorization")
            .is_some_and(|value| value == "Basic cGxhbnQ6czNjcmV0JTJCb2YlMkZ0aGUlM0RwbGFudA==");
        let is_known = if self.takes_only_form { in_form } else { in_header };
        if !is_known || !body.starts_with("grant_type=client_credentials") {
            return (
                StatusCode::UNAUTHORIZED,
                Json(json!({ "error": "invalid_client", "got": body })),
            )
                .into_response();
        }
        self.count += 1;
        let token = format!("t0ken-{}", self.count);
        Json(json!({ "access_token": token, "expires_in": self.expires_in })).into_response()
    }

    fn serve(&self, Arrival { headers, body, .. }: &Arrival) -> Response {
        let token = headers.get("authorization").map(|value| value.to_str().unwrap());
        if token != Some(&format!("Bearer t0ken-{}", self.count)) {
            return (StatusCode::UNAUTHORIZED, format!("{token:?} is not valid")).into_response();
        }
        match serde_json::from_str::<Value>(body).unwrap()["n"].as_i64().unwrap() {
            ..0 => (StatusCode::BAD_REQUEST, "no such customer").into_response(),
            n => (StatusCode::CREATED, Json(json!({ "number": 9000 + n, "by": token })))
                .into_response(),
        }
    }
}

/// A tinyproxy on loopback, which wants the user `ana` with the password `pr0xy-pw`.
struct Proxy {
    process: Child,
    port: u16,
    folder: tempfile::TempDir,
}

impl Proxy {
    async fn start() -> Self {
        let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
        let settings =
            format!("Port {port}\nListen 127.0.0.1\nBasicAuth ana pr0xy-pw\nLogLevel Connect\n");
        std::fs::write(folder.path().join("settings"), settings).unwrap();
        let log = std::fs::File::create(folder.path().join("log")).unwrap();
        let mut command = Command::new("tinyproxy");
        command
            .args(["-d", "-c", "settings"])
            .current_dir(&folder)
            .stdout(log)
            .stderr(Stdio::null());
        let proxy =
            Self { process: command.spawn().expect("tinyproxy is installed"), port, folder };
        eventually("the proxy listens", async || TcpStream::connect(("127.0.0.1", port)).is_ok())
            .await;
        proxy
    }

    fn url(&self, password: &str) -> String {
        format!("http://ana:{password}@127.0.0.1:{}", self.port)
    }

    /// How many of the requests that it has had begin with this text.
    fn count(&self, start: &str) -> usize {
        std::fs::read_to_string(self.folder.path().join("log"))
            .unwrap()
            .matches(&format!("): {start}"))
            .count()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

async fn send(plant: &Plant, payloads: impl IntoIterator<Item = Value>) -> Vec<MessageId> {
    let lines: String = payloads.into_iter().map(|payload| format!("{payload}\n")).collect();
    plant.runtime.send("app/w", Payloads::JsonLines(&lines), None).await.unwrap()
}

/// Sends an order for each number, and delivers what is pending.
async fn order(plant: &Plant, numbers: impl IntoIterator<Item = i64>) -> Result<(), Problem> {
    send(plant, numbers.into_iter().map(|n| json!({ "n": n }))).await;
    plant.runtime.flush("app/w").await
}

fn statuses(receiver: &Receiver) -> Vec<u16> {
    receiver.arrivals().iter().map(|arrival| arrival.status).collect()
}
