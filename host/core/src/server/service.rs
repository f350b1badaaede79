//! What a connection's `service` setting implies before the server has replied.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    SelfHosted,
    Atlas,
    CosmosDb,
    DocumentDb,
}

impl Service {
    pub const ALL: [(&str, Self); 4] = [
        ("self-hosted", Self::SelfHosted),
        ("atlas", Self::Atlas),
        ("cosmos-db", Self::CosmosDb),
        ("documentdb", Self::DocumentDb),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].0
    }

    /// Whether a vendor runs it. The vendor requires TLS, and sets replica set and retry options.
    pub fn is_managed(self) -> bool {
        self != Self::SelfHosted
    }

    /// Whether the server is another product that emulates MongoDB's protocol.
    pub fn is_emulated(self) -> bool {
        matches!(self, Self::CosmosDb | Self::DocumentDb)
    }

    pub fn needs_srv(self) -> bool {
        self == Self::Atlas
    }

    /// Whether its certificates come from a CA that is not among the public roots.
    pub fn needs_ca(self) -> bool {
        self == Self::DocumentDb
    }
}
