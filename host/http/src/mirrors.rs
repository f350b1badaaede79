//! The collections of a database mirror.

use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::ToSchema;

use crate::access::Caller;
use crate::configuration::Mirror;
use crate::reply::ApiError;
use crate::request::{Object, Path};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CollectionReset {
    /// The name of a collection or a view.
    collection: String,
}

/// Drop a collection from the copy, and copy it again if the source has it
///
/// What only the copy holds is lost for good. A mirror with an `origin` deletes only the documents
/// of that origin. It takes effect at the mirror's next run.
#[utoipa::path(
    post, path = "/v1/mirrors/{application}/reset",
    params(Mirror), request_body = CollectionReset, responses((status = 204)),
)]
pub(crate) async fn reset_collection(
    caller: Caller,
    path: Path<Mirror>,
    Object(CollectionReset { collection }): Object<CollectionReset>,
) -> Result<StatusCode, ApiError> {
    caller.runtime.reset_collection(&path.application, &collection).await?;
    Ok(StatusCode::NO_CONTENT)
}
