use eclusa::KeyRotation;

use crate::access::Caller;
use crate::reply::{ApiResult, Json};

/// Encrypt every stored secret again under a new key, which is added to this host's key file
#[utoipa::path(post, path = "/v1/key/rotate", responses((status = 200, body = KeyRotation)))]
pub(crate) async fn rotate_key(caller: Caller) -> ApiResult<KeyRotation> {
    Ok(Json(caller.runtime.rotate_key().await?))
}
