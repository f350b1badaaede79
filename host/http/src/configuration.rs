//! Connections, applications, mirrors and jobs.

use axum::http::HeaderMap;
use axum::http::header::{ETAG, IF_MATCH, IF_NONE_MATCH};
use axum::response::{IntoResponse, Response};
use eclusa::{Applied, ConnectionSummary, Edit, Item};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::{IntoParams, ToSchema};

use crate::access::Caller;
use crate::redact::{self, application, connections, exported};
use crate::reply::{ApiError, ApiResult, Json};
use crate::request::{ConfigurationFile, Job, Object, Path, Query};

/// The keys of a connection, an application, a mirror or a job, as in a configuration file.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(value_type = Object)]
pub(crate) struct Keys(pub(crate) Map<String, Value>);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Mode {
    /// Make every check, and change nothing.
    #[serde(default)]
    pub(crate) dry_run: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct Connection {
    #[param(example = "plant-db")]
    pub(crate) connection: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct Application {
    #[param(example = "plant")]
    pub(crate) application: String,
}

/// A mirror is an application to a token's scope, which is checked by this parameter's name.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct Mirror {
    /// The mirror's name.
    #[param(example = "site7")]
    pub(crate) application: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Password {
    password: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Renaming {
    /// The new name. A job stays in its application.
    name: String,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Connections {
    connections: Vec<ConnectionSummary>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Collections {
    /// In order of name, with views and time series.
    collections: Vec<String>,
}

/// The routes that read, put and delete each kind of item.
macro_rules! items {
    ($($route:literal => $get:ident, $put:ident, $delete:ident: |$path:ident: $kind:ty| $item:expr;)*) => {$(
        /// Read it, without any secret
        #[utoipa::path(
            get, path = $route, params($kind),
            responses((status = 200, body = Keys, headers(("ETag" = String)))),
        )]
        pub(crate) async fn $get(caller: Caller, Path($path): Path<$kind>) -> Result<Response, ApiError> {
            let found = redact::item(&caller, &$item).await?;
            Ok(([(ETAG, format!("\"{}\"", found.revision))], Json(found.value)).into_response())
        }

        /// Create or replace it
        ///
        /// An application keeps each table of jobs that the body leaves out.
        #[utoipa::path(
            put, path = $route,
            params(
                $kind, Mode, ("If-Match" = Option<String>, Header),
                ("If-None-Match" = Option<String>, Header, description = "`*` creates it only if it is absent."),
            ),
            request_body = Keys, responses((status = 200, body = Applied)),
        )]
        pub(crate) async fn $put(
            caller: Caller,
            Path($path): Path<$kind>,
            Query(mode): Query<Mode>,
            headers: HeaderMap,
            Object(Keys(keys)): Object<Keys>,
        ) -> ApiResult<Applied> {
            Ok(Json(edit(&caller, $item, &mode, &headers).put(keys.into()).await?))
        }

        /// Remove it
        #[utoipa::path(
            delete, path = $route, params($kind, Mode, ("If-Match" = Option<String>, Header)),
            responses((status = 200, body = Applied)),
        )]
        pub(crate) async fn $delete(
            caller: Caller,
            Path($path): Path<$kind>,
            Query(mode): Query<Mode>,
            headers: HeaderMap,
        ) -> ApiResult<Applied> {
            Ok(Json(edit(&caller, $item, &mode, &headers).delete().await?))
        }
    )*};
}

items! {
    "/v1/connections/{connection}" => get_connection, put_connection, delete_connection:
        |path: Connection| Item::Connection(path.connection);
    "/v1/applications/{application}" => get_application, put_application, delete_application:
        |path: Application| Item::Application(path.application);
    "/v1/mirrors/{application}" => get_mirror, put_mirror, delete_mirror:
        |path: Mirror| Item::Mirror(path.application);
    "/v1/applications/{application}/collectors/{job}" => get_collector, put_collector, delete_collector:
        |path: Job| Item::Collector(path.name());
    "/v1/applications/{application}/deliveries/{job}" => get_delivery, put_delivery, delete_delivery:
        |path: Job| Item::Delivery(path.name());
    "/v1/applications/{application}/webhooks/{job}" => get_webhook, put_webhook, delete_webhook:
        |path: Job| Item::Webhook(path.name());
}

macro_rules! switch {
    (|$path:ident: $kind:ty| $item:expr, $($route:literal => $name:ident($is_enabled:literal)),*) => {$(
        /// Set its key `enabled`
        #[utoipa::path(post, path = $route, params($kind, Mode), responses((status = 200, body = Applied)))]
        pub(crate) async fn $name(
            caller: Caller,
            Path($path): Path<$kind>,
            Query(mode): Query<Mode>,
        ) -> ApiResult<Applied> {
            Ok(Json(caller.runtime.edit($item).dry_run(mode.dry_run).enable($is_enabled).await?))
        }
    )*};
}

switch!(
    |path: Application| Item::Application(path.application),
    "/v1/applications/{application}/pause" => pause_application(false),
    "/v1/applications/{application}/resume" => resume_application(true)
);
switch!(
    |path: Mirror| Item::Mirror(path.application),
    "/v1/mirrors/{application}/pause" => pause_mirror(false),
    "/v1/mirrors/{application}/resume" => resume_mirror(true)
);
switch!(
    |path: Job| Item::Collector(path.name()),
    "/v1/applications/{application}/collectors/{job}/pause" => pause_collector(false),
    "/v1/applications/{application}/collectors/{job}/resume" => resume_collector(true)
);
switch!(
    |path: Job| Item::Delivery(path.name()),
    "/v1/applications/{application}/deliveries/{job}/pause" => pause_delivery(false),
    "/v1/applications/{application}/deliveries/{job}/resume" => resume_delivery(true)
);
switch!(
    |path: Job| Item::Webhook(path.name()),
    "/v1/applications/{application}/webhooks/{job}/pause" => pause_webhook(false),
    "/v1/applications/{application}/webhooks/{job}/resume" => resume_webhook(true)
);

macro_rules! renames {
    ($($route:literal => $name:ident: |$path:ident: $kind:ty| $item:expr;)*) => {$(
        /// Give it another name
        ///
        /// Its messages and checkpoints follow it, and so does its name in `deliver_to` and in scopes.
        #[utoipa::path(
            post, path = $route, params($kind, Mode, ("If-Match" = Option<String>, Header)),
            request_body = Renaming, responses((status = 200, body = Applied)),
        )]
        pub(crate) async fn $name(
            caller: Caller,
            Path($path): Path<$kind>,
            Query(mode): Query<Mode>,
            headers: HeaderMap,
            Object(Renaming { name }): Object<Renaming>,
        ) -> ApiResult<Applied> {
            Ok(Json(edit(&caller, $item, &mode, &headers).rename(&name).await?))
        }
    )*};
}

renames! {
    "/v1/applications/{application}/rename" => rename_application:
        |path: Application| Item::Application(path.application);
    "/v1/mirrors/{application}/rename" => rename_mirror:
        |path: Mirror| Item::Mirror(path.application);
    "/v1/applications/{application}/collectors/{job}/rename" => rename_collector:
        |path: Job| Item::Collector(path.name());
    "/v1/applications/{application}/deliveries/{job}/rename" => rename_delivery:
        |path: Job| Item::Delivery(path.name());
    "/v1/applications/{application}/webhooks/{job}/rename" => rename_webhook:
        |path: Job| Item::Webhook(path.name());
}

fn edit<'a>(caller: &'a Caller, item: Item, mode: &Mode, headers: &HeaderMap) -> Edit<'a> {
    let mut edit = caller.runtime.edit(item).dry_run(mode.dry_run);
    if let Some(tag) = headers.get(IF_MATCH) {
        edit = edit.if_revision(String::from_utf8_lossy(tag.as_bytes()).trim_matches('"'));
    }
    if headers.get(IF_NONE_MATCH).is_some_and(|tag| tag == "*") { edit.if_absent() } else { edit }
}

/// List the connections
#[utoipa::path(get, path = "/v1/connections", responses((status = 200, body = Connections)))]
pub(crate) async fn list_connections(caller: Caller) -> ApiResult<Connections> {
    Ok(Json(Connections { connections: connections(&caller).await? }))
}

/// Ask the server for the collections of a connection's database
#[utoipa::path(
    get, path = "/v1/connections/{connection}/collections",
    params(Connection), responses((status = 200, body = Collections)),
)]
pub(crate) async fn list_collections(
    caller: Caller,
    path: Path<Connection>,
) -> ApiResult<Collections> {
    Ok(Json(Collections { collections: caller.runtime.collections(&path.connection).await? }))
}

/// Every application's keys, by name, under `applications`
#[utoipa::path(get, path = "/v1/applications", responses((status = 200, body = Keys)))]
pub(crate) async fn list_applications(caller: Caller) -> ApiResult<Keys> {
    Ok(section(exported(&caller).await?, "applications"))
}

/// Every mirror's keys, by name, under `mirrors`
#[utoipa::path(get, path = "/v1/mirrors", responses((status = 200, body = Keys)))]
pub(crate) async fn list_mirrors(caller: Caller) -> ApiResult<Keys> {
    Ok(section(exported(&caller).await?, "mirrors"))
}

/// Every collector's keys, by name, under `collectors`
#[utoipa::path(
    get, path = "/v1/applications/{application}/collectors",
    params(Application),
    responses((status = 200, body = Keys)),
)]
pub(crate) async fn list_collectors(caller: Caller, path: Path<Application>) -> ApiResult<Keys> {
    Ok(section(application(&caller, &path.application).await?, "collectors"))
}

/// Every delivery's keys, by name, under `deliveries`
#[utoipa::path(
    get, path = "/v1/applications/{application}/deliveries",
    params(Application),
    responses((status = 200, body = Keys)),
)]
pub(crate) async fn list_deliveries(caller: Caller, path: Path<Application>) -> ApiResult<Keys> {
    Ok(section(application(&caller, &path.application).await?, "deliveries"))
}

/// Every webhook's keys, by name, under `webhooks`
#[utoipa::path(
    get, path = "/v1/applications/{application}/webhooks",
    params(Application),
    responses((status = 200, body = Keys)),
)]
pub(crate) async fn list_webhooks(caller: Caller, path: Path<Application>) -> ApiResult<Keys> {
    Ok(section(application(&caller, &path.application).await?, "webhooks"))
}

/// The whole configuration without its passwords, in a form that `eclusa apply` takes
#[utoipa::path(get, path = "/v1/export", responses((status = 200, body = Keys)))]
pub(crate) async fn export(caller: Caller) -> ApiResult<Value> {
    Ok(Json(exported(&caller).await?))
}

/// Save a whole configuration, in JSON or TOML, as `eclusa apply` does
#[utoipa::path(
    post, path = "/v1/apply", params(Mode),
    request_body(content((Keys = "application/json"), (String = "application/toml"))),
    responses((status = 200, body = Applied)),
)]
pub(crate) async fn apply(
    caller: Caller,
    Query(mode): Query<Mode>,
    ConfigurationFile(configuration): ConfigurationFile,
) -> ApiResult<Applied> {
    let runtime = &caller.runtime;
    Ok(Json(match mode.dry_run {
        true => runtime.check(&configuration).await?,
        false => runtime.apply(&configuration).await?,
    }))
}

/// Store a connection's password
#[utoipa::path(
    put, path = "/v1/connections/{connection}/password",
    params(Connection), request_body = Password, responses((status = 200, body = Applied)),
)]
pub(crate) async fn set_password(
    caller: Caller,
    path: Path<Connection>,
    Object(Password { password }): Object<Password>,
) -> ApiResult<Applied> {
    Ok(Json(caller.runtime.set_password(&path.connection, &password).await?))
}

fn section(whole: Value, name: &str) -> Json<Keys> {
    let items = whole[name].as_object().cloned().unwrap_or_default();
    Json(Keys(Map::from_iter([(name.to_owned(), items.into())])))
}
