//! The mirrors that a collector feeds. Its plugin makes a new copy when one of them is new to it.

use eclusa_core::{Result, Role};
use eclusa_sandbox::Capability;
use sha2::{Digest, Sha256};

use crate::application::{Host, Job};

/// The bytes of a digest that are kept. A checkpoint holds one digest for each mirror.
const DIGEST_BYTES: usize = 12;

/// A digest of each mirror in `deliver_to` and of the collection that it writes to. A rename does
/// not change it.
///
/// Fails if a delivery cannot be loaded: to leave it out would cause a new copy once it loads again.
pub(super) async fn destinations(host: &Host, collector: &Job) -> Result<Vec<String>> {
    let mut digests = Vec::new();
    if !collector.step.has(Capability::Copies) {
        return Ok(digests);
    }
    for route in &collector.config.routing.deliver_to {
        let application = host.application(&route.application).await?;
        if !application.job(Role::Delivery, route)?.uses_database() {
            continue;
        }
        let delivery = host.sink(route).await?;
        if delivery.step.has(Capability::Mirror) {
            let address = delivery.database.connection.address();
            let place = format!("{} {address}/{}", delivery.id, delivery.config.collection);
            let digest = Sha256::digest(place);
            digests.push(digest[..DIGEST_BYTES].iter().map(|byte| format!("{byte:02x}")).collect());
        }
    }
    Ok(digests)
}
