use utoipa::openapi::{RefOr, Schema};

/// A failure or a warning.
#[derive(utoipa::ToSchema)]
#[expect(dead_code, reason = "it only describes how `Problem` serialises")]
struct Shape {
    /// A stable name in snake case.
    code: String,
    /// What happened.
    message: String,
    /// What to do about it.
    hint: Option<String>,
    /// The configuration key at fault.
    field: Option<String>,
    /// The facts behind the message.
    #[schema(value_type = Object)]
    details: serde_json::Value,
    /// The operations that the hint recommends. It is left out if there is none.
    #[schema(inline, required = false)]
    remedies: Vec<super::Remedy>,
}

impl utoipa::PartialSchema for super::Problem {
    fn schema() -> RefOr<Schema> {
        Shape::schema()
    }
}

impl utoipa::ToSchema for super::Problem {}
