//! A plugin's life cycle. The API cannot change which signing keys are trusted.

use std::num::NonZero;

use axum::extract::Request;
use axum::http::StatusCode;
use eclusa::{PluginDetails, PluginSummary, Swap, Trial};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::access::Caller;
use crate::configuration::{Application, Mode};
use crate::reply::{ApiError, ApiResult, Json};
use crate::request::{self, Object, Path, Query};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct Label {
    /// `NAME@VERSION`
    #[param(example = "mongodb")]
    plugin: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Trying {
    /// `NAME@VERSION`
    #[schema(example = "mongodb")]
    pub(crate) plugin: String,
    /// Each delivery's last so many messages; by default 1,000, or all with `since`.
    #[schema(value_type = Option<u64>, minimum = 1)]
    pub(crate) last: Option<NonZero<u64>>,
    /// Each delivery's messages since a time, or since a span of time ago, such as `24h`.
    pub(crate) since: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Label)]
pub(crate) struct Using {
    /// `NAME@VERSION`
    pub(crate) plugin: String,
    /// Try it first, and swap only if something was compared and nothing differs.
    #[serde(default)]
    pub(crate) if_same: bool,
    /// For `if_same`, as in a trial.
    #[schema(value_type = Option<u64>, minimum = 1)]
    pub(crate) last: Option<NonZero<u64>>,
    /// For `if_same`, as in a trial.
    pub(crate) since: Option<String>,
    /// False never undoes the swap by itself.
    pub(crate) probation: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rollback {
    /// The name of the plugin; by default the one that was swapped last. As `NAME@VERSION` it is
    /// refused unless that version is in use.
    plugin: Option<String>,
    /// Go back to the last checkpoint that the former version can read. Messages will repeat.
    #[serde(default)]
    rewind: bool,
}

#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
#[expect(dead_code, reason = "it only describes a body")]
struct Component(Vec<u8>);

#[derive(Serialize, ToSchema)]
pub(crate) struct Plugins {
    plugins: Vec<PluginSummary>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Swapped {
    /// Null if the version was in use already.
    swap: Option<Swap>,
}

/// List every version of every plugin
#[utoipa::path(get, path = "/v1/plugins", responses((status = 200, body = Plugins)))]
pub(crate) async fn list_plugins(caller: Caller) -> ApiResult<Plugins> {
    let mut plugins = caller.runtime.plugins().await?;
    plugins.iter_mut().for_each(|row| row.applications.retain(|name| caller.scope.touches(name)));
    Ok(Json(Plugins { plugins }))
}

/// Add a plugin; the body is its component
#[utoipa::path(
    post, path = "/v1/plugins",
    request_body(content = inline(Component), content_type = "application/octet-stream"),
    responses((status = 201, body = PluginDetails)),
)]
pub(crate) async fn add(
    caller: Caller,
    request: Request,
) -> Result<(StatusCode, Json<PluginDetails>), ApiError> {
    let file = crate::body::read(request, caller.runtime.plugin_limit()).await?;
    Ok((StatusCode::CREATED, Json(caller.runtime.add_plugin(file.bytes).await?)))
}

/// A plugin's roles, imports, digest and settings
#[utoipa::path(
    get, path = "/v1/plugins/{plugin}",
    params(Label),
    responses((status = 200, body = PluginDetails)),
)]
pub(crate) async fn inspect(caller: Caller, label: Path<Label>) -> ApiResult<PluginDetails> {
    let mut plugin = caller.runtime.plugin(&label.plugin).await?;
    plugin.summary.applications.retain(|name| caller.scope.touches(name));
    Ok(Json(plugin))
}

/// Remove a version that no application uses or could roll back to
#[utoipa::path(
    delete, path = "/v1/plugins/{plugin}",
    params(Label),
    responses((status = 204, description = "Removed")),
)]
pub(crate) async fn remove(caller: Caller, label: Path<Label>) -> Result<StatusCode, ApiError> {
    Ok(caller.runtime.remove_plugin(&label.plugin).await.map(|()| StatusCode::NO_CONTENT)?)
}

/// Run a version beside the one in use, on real traffic; nothing changes
#[utoipa::path(
    post, path = "/v1/applications/{application}/plugin/try",
    params(Application),
    request_body = Trying,
    responses((status = 200, body = Trial)),
)]
pub(crate) async fn try_plugin(
    caller: Caller,
    path: Path<Application>,
    Object(request): Object<Trying>,
) -> ApiResult<Trial> {
    let candidate = caller.runtime.candidate(&path.application, &request.plugin);
    let since = request::parse_time("since", request.since)?;
    Ok(Json(candidate.last(request.last.map(u64::from)).since(since).compare().await?))
}

/// Swap an application to another version of a plugin
#[utoipa::path(
    put, path = "/v1/applications/{application}/plugin",
    params(Application, Mode),
    request_body = Using,
    responses((status = 200, body = Swapped)),
)]
pub(crate) async fn use_plugin(
    caller: Caller,
    path: Path<Application>,
    Query(mode): Query<Mode>,
    Object(Using { plugin, if_same, last, since, probation }): Object<Using>,
) -> ApiResult<Swapped> {
    let candidate =
        caller.runtime.candidate(&path.application, &plugin).if_same(if_same).dry_run(mode.dry_run);
    let candidate = candidate.last(last.map(u64::from)).since(request::parse_time("since", since)?);
    Ok(Json(Swapped { swap: candidate.probation(probation.unwrap_or(true)).swap().await? }))
}

/// Undo an application's last swap
#[utoipa::path(
    post, path = "/v1/applications/{application}/plugin/rollback",
    params(Application, Mode),
    request_body = Option<Rollback>,
    responses((status = 200, body = Swapped)),
)]
pub(crate) async fn roll_back(
    caller: Caller,
    path: Path<Application>,
    Query(mode): Query<Mode>,
    Object(Rollback { plugin, rewind }): Object<Rollback>,
) -> ApiResult<Swapped> {
    let runtime = &caller.runtime;
    let plugin = plugin.as_deref();
    let swap = match mode.dry_run {
        true => runtime.check_roll_back(&path.application, plugin, rewind).await?,
        false => runtime.roll_back(&path.application, plugin, rewind).await?,
    };
    Ok(Json(Swapped { swap: Some(swap) }))
}
