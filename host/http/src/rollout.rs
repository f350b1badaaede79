//! A plugin's version in every application that uses the plugin. A scoped token cannot call these.

use eclusa::{RolledOut, Trial};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::access::Caller;
use crate::configuration::Mode;
use crate::plugins::{Trying, Using};
use crate::reply::{ApiResult, Json};
use crate::request::{Object, Query, parse_time};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RollingBackAll {
    /// The name of the plugin or, as `NAME@VERSION`, the version to leave.
    #[schema(example = "mongodb")]
    plugin: String,
    /// Go back to the last checkpoint that the former version can read. Messages will repeat.
    #[serde(default)]
    rewind: bool,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Trials {
    /// One for each application.
    trials: Vec<Trial>,
}

/// Run a version beside the one in use in every application; nothing changes
#[utoipa::path(
    post, path = "/v1/rollout/try",
    request_body = Trying, responses((status = 200, body = Trials)),
)]
pub(crate) async fn try_rollout(
    caller: Caller,
    Object(Trying { plugin, last, since }): Object<Trying>,
) -> ApiResult<Trials> {
    let rollout = caller.runtime.rollout(&plugin).last(last.map(u64::from));
    Ok(Json(Trials { trials: rollout.since(parse_time("since", since)?).compare().await? }))
}

/// Swap every application to another version of a plugin, one at a time
///
/// A failure changes nothing. A rollout that stops on its way answers 200, with `stopped`.
#[utoipa::path(
    post, path = "/v1/rollout", params(Mode),
    request_body = Using, responses((status = 200, body = RolledOut)),
)]
pub(crate) async fn roll_out(
    caller: Caller,
    Query(Mode { dry_run }): Query<Mode>,
    Object(Using { plugin, if_same, last, since, probation }): Object<Using>,
) -> ApiResult<RolledOut> {
    let rollout = caller.runtime.rollout(&plugin).if_same(if_same).dry_run(dry_run);
    let rollout = rollout.last(last.map(u64::from)).since(parse_time("since", since)?);
    Ok(Json(rollout.probation(probation.unwrap_or(true)).swap().await?))
}

/// Undo the last swap of a plugin in every application, one at a time
#[utoipa::path(
    post, path = "/v1/rollout/rollback", params(Mode),
    request_body = RollingBackAll, responses((status = 200, body = RolledOut)),
)]
pub(crate) async fn roll_back_all(
    caller: Caller,
    Query(Mode { dry_run }): Query<Mode>,
    Object(RollingBackAll { plugin, rewind }): Object<RollingBackAll>,
) -> ApiResult<RolledOut> {
    Ok(Json(caller.runtime.rollout(&plugin).rewind(rewind).dry_run(dry_run).roll_back().await?))
}
