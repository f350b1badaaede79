//! The API's description, made from its handlers and their types.

use axum::http::StatusCode;
use eclusa::Problem;
use serde_json::{Value, json};
use utoipa::OpenApi as _;
use utoipa::openapi::path::{Operation, PathItem};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, RefOr, Response, ResponseBuilder};

#[derive(utoipa::OpenApi)]
#[openapi(
    info(
        title = "Eclusa",
        description = "Collect from and deliver to MongoDB, through sandboxed plugins. \
            Each route's `x-role` is the least role that may call it. \
            Any request body may be compressed, with `Content-Encoding: gzip`.",
    ),
    components(schemas(Problem)),
    security(("token" = [])),
)]
struct Description;

/// The document without its routes.
pub(crate) fn base() -> OpenApi {
    Description::openapi()
}

/// Adds what all routes have in common: the token, and the shape of a failure.
pub(crate) fn finish(mut api: OpenApi) -> Value {
    let token = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    api.components.get_or_insert_default().add_security_scheme("token", token);
    let problem = ResponseBuilder::new()
        .description("A problem, in the language of Accept-Language")
        .content("application/json", Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    for operation in api.paths.paths.values_mut().flat_map(operations) {
        operation.responses.responses.iter_mut().for_each(describe);
        let failures = ["4XX", "5XX"].map(|class| (class.into(), problem.clone().into()));
        operation.responses.responses.extend(failures);
    }
    let mut document = json!(api);
    open_objects(&mut document);
    document
}

/// OpenAPI requires a description of each response. The name of its status says enough for most.
fn describe((status, response): (&String, &mut RefOr<Response>)) {
    if let RefOr::T(Response { description, .. }) = response
        && description.is_empty()
        && let Some(name) =
            status.parse().ok().and_then(|status: StatusCode| status.canonical_reason())
    {
        *description = name.into();
    }
}

/// Sets `additionalProperties` on objects without `properties`, or type generators make them empty.
fn open_objects(part: &mut Value) {
    match part {
        Value::Array(items) => items.iter_mut().for_each(open_objects),
        Value::Object(keys) => {
            keys.values_mut().for_each(open_objects);
            let is_object =
                keys.get("type").is_some_and(|kind| kind == "object" || kind[0] == "object");
            if is_object && !keys.contains_key("properties") {
                keys.entry("additionalProperties").or_insert(true.into());
            }
        }
        _ => {}
    }
}

pub(crate) fn operations(route: &mut PathItem) -> impl Iterator<Item = &mut Operation> {
    [&mut route.get, &mut route.put, &mut route.post, &mut route.delete].into_iter().flatten()
}
