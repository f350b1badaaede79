//! An application's revisions: trying a new one, listing them, and going back to an earlier one.

use std::num::NonZero;

use eclusa::{Revision, RolledBack, Tried};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::access::Caller;
use crate::configuration::{Application, Keys, Mode};
use crate::redact;
use crate::reply::{ApiResult, Json};
use crate::request::{ConfigurationFile, Object, Path, Query, parse_time};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Traffic {
    /// Each delivery's last so many messages; by default 1,000, or all with `since`.
    #[param(value_type = Option<u64>, minimum = 1)]
    last: Option<NonZero<u64>>,
    /// Each delivery's messages since a time, or since a span of time ago, such as `24h`.
    since: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RollingBack {
    /// The revision to go back to; by default the one before.
    to: Option<u64>,
    /// Refuse the rollback unless this revision is in use.
    from: Option<u64>,
    /// Go back to the last checkpoint that the former version can read. Messages will repeat.
    #[serde(default)]
    rewind: bool,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct History {
    /// Newest first.
    revisions: Vec<Revision>,
}

/// Run a whole configuration beside what is saved, on real traffic; nothing changes
#[utoipa::path(
    post, path = "/v1/apply/try", params(Traffic),
    request_body(content((Keys = "application/json"), (String = "application/toml"))),
    responses((status = 200, body = Tried)),
)]
pub(crate) async fn try_configuration(
    caller: Caller,
    Query(Traffic { last, since }): Query<Traffic>,
    ConfigurationFile(configuration): ConfigurationFile,
) -> ApiResult<Tried> {
    let proposal = caller.runtime.trying(&configuration).last(last.map(u64::from));
    Ok(Json(proposal.since(parse_time("since", since)?).compare().await?))
}

/// An application's revisions, with who made each and what differs
///
/// The role `view` gets an empty `who`, and the keys that differ without their values.
#[utoipa::path(
    get, path = "/v1/applications/{application}/history",
    params(Application), responses((status = 200, body = History)),
)]
pub(crate) async fn list_revisions(caller: Caller, path: Path<Application>) -> ApiResult<History> {
    let mut revisions = caller.runtime.history(&path.application).await?;
    revisions.iter_mut().for_each(|revision| redact::revision(&caller, revision));
    Ok(Json(History { revisions }))
}

/// Bring back the settings and the plugins' versions of an earlier revision
#[utoipa::path(
    post, path = "/v1/applications/{application}/rollback",
    params(Application, Mode),
    request_body = Option<RollingBack>,
    responses((status = 200, body = RolledBack)),
)]
pub(crate) async fn roll_back_application(
    caller: Caller,
    path: Path<Application>,
    Query(Mode { dry_run }): Query<Mode>,
    Object(RollingBack { to, from, rewind }): Object<RollingBack>,
) -> ApiResult<RolledBack> {
    let rollback = caller.runtime.rolling_back(&path.application).to(to).from(from);
    Ok(Json(rollback.rewind(rewind).dry_run(dry_run).save().await?))
}
