//! The plugins that are embedded in the library.

use semver::Version;

pub struct BuiltIn {
    pub name: &'static str,
    pub digest: &'static str,
    pub file: &'static [u8],
}

macro_rules! embed {
    ($name:literal) => {
        BuiltIn {
            name: $name,
            digest: include_str!(concat!(env!("OUT_DIR"), "/", $name, ".sha256")),
            file: include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".wasm")),
        }
    };
}

/// A constant would be copied into the binary for each place that uses it.
pub static BUILT_INS: [BuiltIn; 5] = [
    embed!("mongodb"),
    embed!("jq"),
    embed!("json-schema"),
    embed!("deadband"),
    embed!("webhook-request"),
];

/// Distinguishes builds of the same version, by their plugin for MongoDB.
pub const BUILD: &str = concat!(
    env!("CARGO_PKG_VERSION"),
    "+",
    include_str!(concat!(env!("OUT_DIR"), "/mongodb.sha256"))
);

impl BuiltIn {
    pub fn named(name: &str) -> Option<&'static Self> {
        BUILT_INS.iter().find(|plugin| plugin.name == name)
    }

    /// This build's plugin, if it has this name and version.
    pub fn find(name: &str, version: &Version) -> Option<&'static Self> {
        Self::named(name).filter(|plugin| plugin.version() == *version)
    }

    pub fn with_digest(digest: &str) -> Option<&'static Self> {
        BUILT_INS.iter().find(|plugin| plugin.digest == digest)
    }

    /// Each build has a different version, because a version must always name the same digest.
    pub fn version(&self) -> Version {
        let version = format!("{}+{}", env!("CARGO_PKG_VERSION"), &self.digest[..8]);
        version.parse().expect("cargo's version and a digest make a version")
    }
}
