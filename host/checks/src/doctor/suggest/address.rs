//! Splits a standard connection string into Eclusa's separate connection keys.

use eclusa_core::server::Service;
use eclusa_core::{Result, problem};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

const DOMAINS: [(&str, Service); 4] = [
    (".mongodb.net", Service::Atlas),
    (".cosmos.azure.com", Service::CosmosDb),
    (".docdb.amazonaws.com", Service::DocumentDb),
    (".docdb-elastic.amazonaws.com", Service::DocumentDb),
];

#[derive(Debug, Default, PartialEq)]
pub(super) struct Address {
    /// The URI without the credential and the database.
    uri: String,
    service: Option<Service>,
    database: Option<String>,
    username: Option<String>,
    password: Option<String>,
    /// By the standard, the path names the user's database unless `authSource` is given.
    auth_database: Option<String>,
}

impl Address {
    /// An error never quotes the text, since it may hold a password.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let invalid = || problem!("config_invalid-uri").under("uri");
        let (scheme, rest) = text.trim().split_once("://").ok_or_else(invalid)?;
        let (rest, options) = rest.split_once('?').unwrap_or((rest, ""));
        let (credential, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (username, password) = credential.split_once(':').unwrap_or((credential, ""));

        let decoded = |part: &str| {
            (!part.is_empty()).then(|| percent_decode_str(part).decode_utf8_lossy().into_owned())
        };
        let host = hosts.split([',', ':']).next().unwrap_or_default().to_lowercase();
        let is_srv = scheme.ends_with("+srv");
        let service = DOMAINS.iter().find(|(domain, _)| host.ends_with(domain));
        let service =
            service.map(|(_, service)| *service).filter(|service| is_srv || !service.needs_srv());
        // A managed service keeps its users in a fixed database, whatever the path says.
        let has_source = service.is_some() || options.to_lowercase().contains("authsource=");
        let query = if options.is_empty() { String::new() } else { format!("/?{options}") };
        Ok(Self {
            uri: format!("{scheme}://{hosts}{query}"),
            service,
            database: decoded(path),
            username: decoded(username),
            password: decoded(password),
            auth_database: decoded(path).filter(|_| !username.is_empty() && !has_source),
        })
    }

    /// Puts each part under its key, unless that key is already set.
    pub(super) fn complete(self, keys: &mut Map<String, Value>) {
        keys.insert("uri".into(), self.uri.into());
        let parts = [
            ("service", self.service.map(|service| service.name().to_owned())),
            ("database", self.database),
            ("username", self.username),
            ("password", self.password),
            ("auth_database", self.auth_database),
        ];
        for (key, part) in parts {
            if let Some(part) = part {
                keys.entry(key).or_insert(part.into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_managed_service_is_known_by_its_host() {
        let atlas = Address::parse("mongodb+srv://ana:x@c0.ab.mongodb.net/plant?w=1").unwrap();
        assert_eq!(atlas.uri, "mongodb+srv://c0.ab.mongodb.net/?w=1");
        assert_eq!((atlas.service, atlas.auth_database), (Some(Service::Atlas), None));
        let cosmos = "mongodb://a:b==@a.mongo.cosmos.azure.com:10255/?appName=@a@";
        let cosmos = Address::parse(cosmos).unwrap();
        assert_eq!(
            (cosmos.service, cosmos.password),
            (Some(Service::CosmosDb), Some("b==".into()))
        );
    }

    proptest! {
        #![proptest_config(eclusa_testing::seeded(256))]

        #[test]
        fn the_credential_leaves_the_uri(username in ".+", password in ".+") {
            let [user, secret] = [&username, &password].map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC));
            let expected = Address {
                uri: "mongodb://db:1".into(),
                service: None,
                database: Some("plant".into()),
                username: Some(username.clone()),
                password: Some(password.clone()),
                auth_database: Some("plant".into()),
            };
            prop_assert_eq!(Address::parse(&format!("mongodb://{user}:{secret}@db:1/plant")), Ok(expected));
        }
    }
}
