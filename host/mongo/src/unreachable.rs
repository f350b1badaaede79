//! Explains why no node could be used. The driver reports each node's error only as text.

use eclusa_core::{Problem, excerpt, problem};

use crate::Database;

impl Database {
    /// `topology` is the driver's description of all the nodes that it knows.
    pub(crate) fn unreachable(&self, topology: &str) -> Problem {
        if topology.contains("reports wire version") {
            return too_old(topology);
        }
        let cause = excerpt(quoted_error(topology).unwrap_or(topology));
        let says = |signs: &[&str]| signs.iter().any(|sign| cause.to_lowercase().contains(sign));
        // After one refusal the driver avoids the node, and waiting operations see only this text.
        if refuses_credential(&cause) {
            return self.note_refusal();
        }
        let tls = self.connection.tls.as_ref();
        let has_identity = tls.is_some_and(|tls| tls.certificate.is_some());
        let was_cut = says(&["end of file", "eof", "reset by peer", "corrupt message"]);
        // A server that does not trust the client's certificate may hang up after the handshake.
        let is_client_rejected = says(&["fatal alert"])
            && says(&["certificate", "unknownca", "decrypt"])
            || has_identity && says(&["close_notify"]);
        let entry = if says(&["not valid for name", "notvalidforname"]) {
            "certificate_invalid-name"
        } else if says(&["unknownissuer", "badsignature"]) {
            "certificate_invalid-issuer"
        } else if is_client_rejected {
            if has_identity { "certificate_invalid-client" } else { "certificate_invalid-wanted" }
        } else if says(&["certificate"]) {
            "certificate_invalid-other"
        } else if self.known().has_access_list() {
            "server_unreachable-atlas"
        } else if was_cut {
            if tls.is_none() { "server_unreachable-tls_off" } else { "server_unreachable-tls_on" }
        } else if self.has_reached_member(topology) {
            "server_unreachable-replica_set"
        } else if says(&["refused"]) {
            "server_unreachable-refused"
        } else if says(&["failed to lookup", "no dns results"]) {
            "server_unreachable-name"
        } else {
            "server_unreachable-silent"
        };
        problem!(entry, cause = cause, hosts = self.connection.uri.hosts.join(", "))
    }

    /// Whether a node has answered. The driver then lists the node with a type, drops it as part of
    /// another set, or lists the members that it named. If not, the replica set is not the cause.
    fn has_reached_member(&self, topology: &str) -> bool {
        let uri = &self.connection.uri;
        let mut nodes = topology.split("{ Address: ").skip(1).peekable();
        let is_silent_seed = |node: &str| {
            let (address, rest) = node.split_once(", ").unwrap_or_default();
            (uri.is_srv || uri.hosts.contains(&address.to_lowercase()))
                && rest.starts_with("Type: Unknown")
        };
        nodes.peek().is_none() || !nodes.all(is_silent_seed) || topology.contains("set name")
    }
}

/// The first error that a driver message quotes, without its labels.
pub(crate) fn quoted_error(message: &str) -> Option<&str> {
    message.split_once(": Kind: ")?.1.split(", labels:").next()
}

pub(crate) fn refuses_credential(cause: &str) -> bool {
    ["SCRAM failure", "PLAIN failure", "X509 failure"].iter().any(|sign| cause.contains(sign))
}

pub(crate) fn too_old(message: &str) -> Problem {
    let reported = message.split_once("reports wire version ").map_or("", |(_, rest)| rest);
    let release = match reported.split(|c: char| !c.is_ascii_digit()).next() {
        Some("8") => "4.2",
        Some("7") => "4.0",
        Some("6") => "3.6",
        _ => "≤ 3.4",
    };
    problem!("server_too_old", found = release, needed = "4.4")
}
