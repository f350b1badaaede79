use eclusa::{Audit, AuditFilter, TokenRole};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::access::Caller;
use crate::reply::{ApiResult, Json};
use crate::request::{Query, parse_time};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Filter {
    /// Only the changes of this token or user.
    who: Option<String>,
    /// Only this action, such as `message.retry`, or those with this noun.
    action: Option<String>,
    /// Only the changes to this, or to a job of this application.
    subject: Option<String>,
    /// Only those since a time, or since a span of time ago, such as `24h`.
    since: Option<String>,
    /// Only those from before a time.
    until: Option<String>,
    /// The `next` of the page before.
    before: Option<String>,
    /// How many at most, up to 1,000; by default 50.
    limit: Option<u32>,
}

/// Who changed what, newest first
#[utoipa::path(get, path = "/v1/audit", params(Filter), responses((status = 200, body = Audit)))]
pub(crate) async fn list_audit(caller: Caller, Query(query): Query<Filter>) -> ApiResult<Audit> {
    let Filter { who, action, subject, since, until, before, limit } = query;
    let mut filter = AuditFilter::default();
    filter.who = who;
    filter.action = action;
    filter.subject = subject;
    filter.since = parse_time("since", since)?;
    filter.until = parse_time("until", until)?;
    filter.before = before;
    filter.limit = limit.map(|limit| limit.min(1000) as usize);
    filter.scope = caller.scope.clone();
    filter.without_tokens = !caller.may(TokenRole::Admin);
    Ok(Json(caller.runtime.audit(filter).await?))
}
