use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use bytesize::ByteSize;
use eclusa::{Builder, Result, Runtime};
use eclusa_core::secret::read_or_generate;
use eclusa_core::time::duration;
use eclusa_core::{Code, problem};
use eclusa_http as http;
use secrecy::ExposeSecret;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::options::{Options, With, given_or_in_file};

/// Run the schedules, the keep-alives, the outbox and the HTTP API
///
/// Every route but /healthz and /readyz needs a bearer token: one from "eclusa token", or the
/// service's own, which is ECLUSA_TOKEN, or is in the file that ECLUSA_TOKEN_FILE names, or else is
/// made in the file "token" of the data folder.
/// SIGTERM or Ctrl-C ends it gracefully.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  eclusa serve
  eclusa serve --json --listen 0.0.0.0:7878 --tls-certificate chain.pem --tls-key key.pem")]
pub(crate) struct Serve {
    /// The address to listen on
    #[arg(long, env = "ECLUSA_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7878")]
    listen: String,
    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, env = "ECLUSA_TLS_CERTIFICATE", value_name = "FILE", requires = "tls_key")]
    tls_certificate: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, env = "ECLUSA_TLS_KEY", value_name = "FILE", requires = "tls_certificate")]
    tls_key: Option<PathBuf>,
    /// The largest request that carries messages
    #[arg(long, env = "ECLUSA_BODY_LIMIT", value_name = "SIZE", default_value = "64MiB")]
    body_limit: ByteSize,
    /// How long delivered messages are kept [default: 7d]
    #[arg(long, env = "ECLUSA_RETENTION", value_name = "TIME", value_parser = duration)]
    retention: Option<Duration>,
    /// The size of delivered messages past which the oldest go early [default: 1GiB]
    #[arg(long, env = "ECLUSA_RETENTION_LIMIT", value_name = "SIZE")]
    retention_limit: Option<ByteSize>,
    /// How long the audit log keeps an entry [default: 400d]
    #[arg(long, env = "ECLUSA_AUDIT_RETENTION", value_name = "TIME", value_parser = duration)]
    audit_retention: Option<Duration>,
}

impl Serve {
    pub(super) fn configure(&self, builder: Builder) -> Builder {
        builder
            .with(self.retention, Builder::retention)
            .with(self.retention_limit.map(|size| size.0), Builder::retention_limit)
            .with(self.audit_retention, Builder::audit_retention)
    }

    pub(super) async fn run(self, runtime: &Runtime, options: &Options) -> Result<ExitCode> {
        // The service must start on a full disk or without its key, so that it can report that and
        // be mended.
        if let Err(problem) = runtime.ready().await {
            let is_full = problem.details().get("reason").is_some_and(|why| why == "full");
            if problem.is(Code::StoreFailed) && !is_full {
                return Err(problem);
            }
            tracing::error!(%problem, hint = problem.hint(options.language()), "not ready");
        }
        let tls = self.tls_certificate.zip(self.tls_key);
        let tls = tls.map(|(chain, key)| http::acceptor(&chain, &key)).transpose()?;
        let (token, token_in) = token(options)?;
        let stop = stop_on_signal()?;
        let refused = |error: std::io::Error| {
            problem!("io_failed-listen", address = self.listen, cause = error)
        };
        let listener = TcpListener::bind(&self.listen).await.map_err(refused)?;
        let address = listener.local_addr().map_err(refused)?;
        if tls.is_none() && !address.ip().is_loopback() {
            tracing::warn!(
                "without TLS, the token and any password cross the network in the clear"
            );
        }
        let scheme = if tls.is_some() { "https" } else { "http" };
        tracing::info!(url = format!("{scheme}://{address}"), token_in, "listening");

        let api = http::Api {
            runtime: runtime.clone(),
            token,
            language: options.language(),
            body_limit: self.body_limit.0,
            stop: stop.clone(),
        };
        tokio::join!(http::serve(api, listener, tls), runtime.serve(stop.cancelled()));
        tracing::info!("stopped");
        Ok(ExitCode::SUCCESS)
    }
}

/// The bearer token, and where an operator finds it.
fn token(options: &Options) -> Result<(String, String)> {
    let file = options.data()?.join("token");
    match given_or_in_file(std::env::var("ECLUSA_TOKEN").ok().as_deref(), "ECLUSA_TOKEN_FILE")? {
        None => {
            Ok((read_or_generate(&file)?.expose_secret().to_owned(), file.display().to_string()))
        }
        Some(given) => Ok((given, "ECLUSA_TOKEN".into())),
    }
}

/// A second signal exits at once. That loses no data either.
fn stop_on_signal() -> Result<CancellationToken> {
    #[cfg(unix)]
    let signals = {
        use tokio::signal::unix::{SignalKind, signal};
        signal(SignalKind::interrupt())
            .and_then(|interrupt| Ok((interrupt, signal(SignalKind::terminate())?)))
    };
    #[cfg(windows)]
    let signals = tokio::signal::windows::ctrl_c()
        .and_then(|interrupt| Ok((interrupt, tokio::signal::windows::ctrl_close()?)));

    let (mut interrupt, mut terminate) =
        signals.map_err(|error| problem!("internal", cause = error))?;
    let stop = CancellationToken::new();
    let stopping = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            if stopping.is_cancelled() {
                std::process::exit(1);
            }
            tracing::info!("stopping");
            stopping.cancel();
        }
    });
    Ok(stop)
}
