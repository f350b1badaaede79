//! Every route, with who may call it. The router and the OpenAPI document both come from here.

use std::sync::Arc;

use axum::middleware::from_fn_with_state;
use eclusa::TokenRole::{Admin, Collect, Configure, Operate, Send, View};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};
use utoipa_axum::routes;

use crate::access::{self, Rule};
use crate::{
    Api, audit, checkpoint, collection, configuration, delivery, key, messages, mirrors, openapi,
    plugins, preview, revisions, rollout, search, state, status, tokens, verification,
};

type Router = OpenApiRouter<Arc<Api>>;
type Route = UtoipaMethodRouter<Arc<Api>>;

/// A router of the handlers, each behind its rule.
macro_rules! table {
    ($($rule:expr => $($module:ident::$handler:ident),+;)*) => {
        OpenApiRouter::with_openapi(openapi::base())$($(.routes(guard($rule, tag(stringify!($module), routes!($module::$handler)))))+)*
    };
}

/// The routes that need no token.
pub(crate) fn open() -> Router {
    let all = [routes!(status::health), routes!(status::readiness)];
    all.into_iter().fold(Router::default(), |router, route| router.routes(tag("status", route)))
}

pub(crate) fn guarded() -> Router {
    table! {
        Rule::covering(Send) => delivery::send, delivery::send_to_webhook;
        Rule::filtered(Send) => messages::show;

        Rule::covering(Collect) =>
            collection::run, collection::receive, collection::acknowledge,
            collection::give_back, collection::refuse;

        Rule::covering(View) =>
            configuration::get_application, configuration::get_collector, configuration::get_delivery,
            configuration::get_webhook, checkpoint::show_checkpoint, verification::show_verification,
            revisions::list_revisions, configuration::get_mirror, verification::show_mirror_verification;
        Rule::filtered(View) =>
            configuration::list_connections, configuration::get_connection, configuration::list_applications,
            configuration::list_collectors, configuration::list_deliveries, configuration::list_webhooks,
            configuration::list_mirrors, configuration::export,
            status::all, status::application_status, status::examine_all, status::examine, status::metrics,
            plugins::list_plugins, plugins::inspect, tokens::show_caller;

        Rule::covering(Operate) =>
            configuration::pause_application, configuration::resume_application,
            configuration::pause_mirror, configuration::resume_mirror,
            verification::start_mirror_verification, mirrors::reset_collection,
            configuration::pause_collector, configuration::resume_collector,
            configuration::pause_delivery, configuration::resume_delivery,
            configuration::pause_webhook, configuration::resume_webhook, messages::replay_webhook,
            checkpoint::reset_checkpoint, checkpoint::keep_checkpoint,
            checkpoint::retry_owed, checkpoint::discard_owed,
            checkpoint::list_set_aside, checkpoint::retry_set_aside, checkpoint::discard_set_aside,
            state::show_collector_state, state::show_delivery_state, state::show_webhook_state,
            state::clear_collector_state, state::clear_delivery_state, state::clear_webhook_state,
            verification::start_verification, messages::replay, plugins::use_plugin, plugins::roll_back,
            rollout::roll_out, rollout::roll_back_all, search::export_cases;
        Rule::covering(Operate).read_only() => plugins::try_plugin, rollout::try_rollout;
        Rule::filtered(Operate) =>
            messages::retry, messages::fail, messages::discard,
            search::list_messages, search::search_messages, search::count_causes,
            search::retry_messages, search::discard_messages, audit::list_audit;
        Rule::filtered(Operate).read_only() => status::test_connection;

        Rule::covering(Configure) =>
            configuration::put_collector, configuration::delete_collector,
            configuration::put_delivery, configuration::delete_delivery,
            configuration::put_webhook, configuration::delete_webhook;
        Rule::covering(Configure).read_only() =>
            preview::preview_collector, preview::preview_delivery, preview::preview_webhook;

        Rule::covering(Admin) =>
            configuration::apply, configuration::put_connection, configuration::delete_connection,
            configuration::set_password, configuration::list_collections,
            configuration::put_application, configuration::delete_application,
            configuration::put_mirror, configuration::delete_mirror, configuration::rename_mirror,
            configuration::rename_application, configuration::rename_collector,
            configuration::rename_delivery, configuration::rename_webhook, revisions::roll_back_application,
            plugins::add, plugins::remove, tokens::list_tokens, tokens::create_token,
            tokens::confirm_token, tokens::revoke_token, key::rotate_key;
        Rule::covering(Admin).read_only() => status::test_definition, revisions::try_configuration;
    }
}

/// Generated clients group methods by tag, so a route must keep the tag that it was released with.
fn tag(module: &str, mut route: Route) -> Route {
    let tag = if module == "search" { "messages" } else { module };
    for operation in route.1.paths.values_mut().flat_map(openapi::operations) {
        operation.tags = Some(vec![tag.to_owned()]);
    }
    route
}

fn guard(mut rule: Rule, (schemas, mut paths, handler): Route) -> Route {
    for operation in paths.paths.values_mut().flat_map(openapi::operations) {
        let mut parameters = operation.parameters.iter().flatten();
        rule.takes_dry_run |= parameters.any(|param| serde_json::json!(param)["name"] == "dry_run");
        let extensions = operation.extensions.get_or_insert_default();
        extensions.insert("x-role".into(), rule.role.as_str().into());
    }
    (schemas, paths, handler.route_layer(from_fn_with_state(rule, access::authorize)))
}
