//! What the stateful transformers of a job remember.

use eclusa::StepState;
use serde::Serialize;
use utoipa::ToSchema;

use crate::access::Caller;
use crate::reply::{ApiResult, Json};
use crate::request::{Job, Path};

#[derive(Serialize, ToSchema)]
pub(crate) struct ClearedState {
    /// How many keys were removed.
    count: u64,
}

/// The two routes of one kind of job.
macro_rules! routes {
    ($path:literal, $show:ident, $clear:ident) => {
        /// The state of a job's transformers: its size, and its first 1,000 entries
        #[utoipa::path(get, path = $path, params(Job), responses((status = 200, body = StepState)))]
        pub(crate) async fn $show(caller: Caller, job: Path<Job>) -> ApiResult<StepState> {
            Ok(Json(caller.runtime.step_state(&job.name()).await?))
        }

        /// Clear the state of a job's transformers; a deadband then passes the next reading of each key
        #[utoipa::path(delete, path = $path, params(Job), responses((status = 200, body = ClearedState)))]
        pub(crate) async fn $clear(caller: Caller, job: Path<Job>) -> ApiResult<ClearedState> {
            Ok(Json(ClearedState { count: caller.runtime.clear_step_state(&job.name()).await? }))
        }
    };
}

routes!(
    "/v1/applications/{application}/collectors/{job}/state",
    show_collector_state,
    clear_collector_state
);
routes!(
    "/v1/applications/{application}/deliveries/{job}/state",
    show_delivery_state,
    clear_delivery_state
);
routes!(
    "/v1/applications/{application}/webhooks/{job}/state",
    show_webhook_state,
    clear_webhook_state
);
