//! Validates a connection string. It is listed and exported, so it may not hold a secret. No
//! problem here quotes the string, in case it does hold one.

use eclusa_core::{Problem, Result, problem};
use mongodb::options::{AuthMechanism, ConnectionString, HostInfo, ServerAddress, WriteConcern};
use percent_encoding::percent_decode_str;

const COMPRESSORS: [&str; 3] = ["zstd", "snappy", "zlib"];

/// A checked connection string. Options that have a configuration key are kept in separate fields.
#[derive(Clone, Debug, Default)]
pub struct Uri {
    /// The connection string for the driver.
    pub text: String,
    pub is_srv: bool,
    /// Sorted, so that a different order does not look like a different server.
    pub hosts: Vec<String>,
    pub(crate) tls: Option<bool>,
    pub(crate) auth_source: Option<String>,
    pub auth_mechanism: Option<AuthMechanism>,
    pub(crate) pool_size: Option<u32>,
    pub write_concern: Option<WriteConcern>,
}

impl Uri {
    pub(crate) fn parse(text: &str, warnings: &mut Vec<Problem>) -> Result<Self> {
        let (address, query) = text.split_once('?').unwrap_or((text, ""));
        let options = query.split('&').filter(|option| !option.is_empty());
        let options: Vec<_> =
            options.map(|option| option.split_once('=').unwrap_or((option, ""))).collect();
        // If a password has an unescaped `?`, the `@` after it lands among the options. Cosmos DB's
        // `appName` also contains `@`, and is allowed.
        let is_stray = |(name, value): &(&str, &str)| {
            name.contains('@') || (value.contains('@') && !name.eq_ignore_ascii_case("appName"))
        };
        if address.contains('@')
            || options.iter().any(|option| is_stray(option) || is_secret(option.0))
        {
            return Err(problem!("uri_has_credentials"));
        }

        let mut uri = Self::default();
        let mut forwarded = Vec::new();
        for (name, value) in options {
            let value = uri.read_option(name, value, warnings)?;
            forwarded.extend(value.map(|value| format!("{name}={value}")));
        }
        let has_path = address.split_once("://").is_some_and(|(_, rest)| rest.contains('/'));
        uri.text = format!("{address}{}?{}", if has_path { "" } else { "/" }, forwarded.join("&"));
        uri.text.truncate(uri.text.trim_end_matches('?').len());

        let parsed =
            ConnectionString::parse(&uri.text).map_err(|_| problem!("config_invalid-uri"))?;
        uri.pool_size = parsed.max_pool_size.filter(|size| *size > 0);
        uri.write_concern = parsed.write_concern;
        uri.is_srv = matches!(parsed.host_info, HostInfo::DnsRecord(_));
        uri.hosts = match parsed.host_info {
            HostInfo::DnsRecord(name) => vec![name.to_lowercase()],
            HostInfo::HostIdentifiers(hosts)
                if hosts.iter().all(|h| matches!(h, ServerAddress::Tcp { .. })) =>
            {
                hosts.iter().map(|host| host.to_string().to_lowercase()).collect()
            }
            _ => return Err(problem!("config_invalid-uri_socket")),
        };
        uri.hosts.sort();
        Ok(uri)
    }

    /// Returns the value to pass to the driver, if any.
    fn read_option(
        &mut self,
        name: &str,
        value: &str,
        warnings: &mut Vec<Problem>,
    ) -> Result<Option<String>> {
        let decoded = percent_decode_str(value).decode_utf8_lossy();
        let unknown = || problem!("config_invalid-uri_option", name = name);
        let instead =
            |key: &str| Err(problem!("config_invalid-uri_instead", name = name, key = key));
        let unsupported = || Err(problem!("config_invalid-uri_unsupported", name = name));
        let replaced_by = |key: &str| problem!("setting_ignored-uri", name = name, key = key);
        let mut ignore = |warning: Problem| warnings.push(warning.under("uri"));
        let lower = name.to_lowercase();
        match lower.strip_prefix("ssl").map_or(lower.clone(), |rest| format!("tls{rest}")).as_str()
        {
            "tls" => self.tls = Some(decoded.to_lowercase().parse().map_err(|_| unknown())?),
            "tlscafile" | "tls_ca_certs" => return instead("ca_certificate"),
            "tlscertificatekeyfile" | "tls_certfile" | "tls_keyfile" => {
                return instead("client_certificate");
            }
            "tlsdisablecertificaterevocationcheck" | "tlsdisableocspendpointcheck" => {
                ignore(problem!("setting_ignored-revocation", name = name));
            }
            weakens if weakens.starts_with("tls") && decoded.eq_ignore_ascii_case("false") => {}
            weakens if weakens.starts_with("tls") => return instead("verify_certificate"),
            "w" if decoded.parse::<i64>().is_ok_and(|nodes| nodes < 1) => {
                return Err(problem!("config_invalid-uri_unacknowledged"));
            }
            "authsource" => self.auth_source = Some(decoded.into_owned()),
            "authmechanism" => {
                self.auth_mechanism = match decoded.to_uppercase().as_str() {
                    "DEFAULT" => None,
                    "SCRAM-SHA-1" => Some(AuthMechanism::ScramSha1),
                    "SCRAM-SHA-256" => Some(AuthMechanism::ScramSha256),
                    "PLAIN" => Some(AuthMechanism::Plain),
                    "MONGODB-X509" => Some(AuthMechanism::MongoDbX509),
                    _ => return unsupported(),
                }
            }
            "sockettimeoutms"
            | "connecttimeoutms"
            | "serverselectiontimeoutms"
            | "waitqueuetimeoutms"
            | "serverselectiontryonce"
            | "timeoutms" => ignore(replaced_by("timeout_ms")),
            "waitqueuemultiple" | "waitqueuesize" => ignore(replaced_by("pool_size")),
            // In the connection string specification, 0 means no limit.
            "maxpoolsize" if decoded == "0" => ignore(replaced_by("pool_size")),
            "uuidrepresentation" => ignore(problem!("setting_ignored-uuid", name = name)),
            "gssapiservicename" => return unsupported(),
            "proxyhost" | "proxyport" => {
                return Err(problem!("config_invalid-uri_proxy", name = name));
            }
            "compressors" => {
                let listed = decoded.to_lowercase();
                let listed = listed.split(',').map(str::trim).filter(|name| !name.is_empty());
                let (known, others): (Vec<_>, Vec<_>) =
                    listed.partition(|name| COMPRESSORS.contains(name));
                if others.iter().any(|name| !matches!(*name, "none" | "disabled" | "noop")) {
                    ignore(problem!("setting_ignored-compressor"));
                }
                return Ok((!known.is_empty()).then(|| known.join(",")));
            }
            _ => {
                // Parse it alone, so the problem can name it. These two need a read preference.
                let needs_mode =
                    matches!(lower.as_str(), "readpreferencetags" | "maxstalenessseconds");
                let scheme = if lower.starts_with("srv") { "mongodb+srv" } else { "mongodb" };
                if !needs_mode {
                    ConnectionString::parse(format!("{scheme}://a.b.c/?{name}={value}"))
                        .map_err(|_| unknown())?;
                }
                return Ok(Some(value.to_owned()));
            }
        }
        Ok(None)
    }
}

fn is_secret(option: &str) -> bool {
    let option = percent_decode_str(option).decode_utf8_lossy().to_lowercase();
    let words = ["password", "pwd", "secret", "token", "username", "authmechanismproperties"];
    words.iter().any(|word| option.contains(word))
}
