//! How a query makes a payload from a stored document, as one shape for each step.

use eclusa_bson::references;
use eclusa_sdk::bson::{Bson, Document};

use super::query::{Query, flag};
use crate::shape::{Origin, Shape, WHOLE, unchanged};
use crate::template::is_known;

/// A field name that no projection has, which shows what one does with the fields it leaves out.
const UNNAMED: &str = "_eclusa_unnamed";

pub(super) fn of_query(query: &Query) -> Vec<Shape> {
    let stages = Vec::from_iter(query.pipeline());
    stages.iter().flatten().filter_map(|(name, body)| of_stage(name, body)).collect()
}

pub(super) fn of_watch(query: &Query) -> Vec<Shape> {
    let event = Shape::from([
        ("fullDocument".into(), Origin::field(WHOLE)),
        ("documentKey._id".into(), Origin::field("_id")),
    ]);
    let mut steps = vec![event];
    steps.extend(of_query(query));
    // Whatever the stages leave out, a message keeps its key.
    for step in &mut steps[1..] {
        step.insert("documentKey".into(), Origin::field("documentKey"));
    }
    steps.push(Shape::from([
        ("operation".into(), Origin::Computed(Vec::new())),
        ("key".into(), Origin::field("documentKey")),
        ("document".into(), Origin::field("fullDocument")),
        ("before".into(), Origin::unknown()),
        ("time".into(), Origin::New),
    ]));
    steps
}

/// `None` for a stage that changes no document.
fn of_stage(name: &str, body: &Bson) -> Option<Shape> {
    let fields = || body.as_document().into_iter().flatten();
    let option = |key| body.as_document().and_then(|options| options.get_str(key).ok());
    let mut shape = unchanged();
    match name {
        "$match" | "$sort" | "$limit" | "$skip" | "$sample" => return None,
        "$project" => return body.as_document().map(of_projection),
        "$set" | "$addFields" => {
            shape.extend(fields().map(|(path, value)| (path.clone(), of_expression(path, value))));
        }
        "$unset" => {
            let paths = body.as_array().map_or(std::slice::from_ref(body), Vec::as_slice);
            shape.extend(paths.iter().filter_map(Bson::as_str).map(|p| (p.into(), Origin::Absent)));
        }
        "$lookup" | "$graphLookup" if let Some(path) = option("as") => {
            shape.insert(path.into(), Origin::unknown());
        }
        "$unwind" if let Some(path) = body.as_str().and_then(|path| path.strip_prefix('$')) => {
            shape.insert(path.into(), Origin::Computed(vec![path.into()]));
        }
        "$group" => shape = fields().map(|(path, _)| (path.clone(), Origin::unknown())).collect(),
        _ => shape = Shape::from([(WHOLE.into(), Origin::unknown())]),
    }
    Some(shape)
}

fn of_projection(projection: &Document) -> Shape {
    let mut query = Query::find(Document::new(), projection.clone(), Document::new());
    let kept = if query.trace([UNNAMED]).is_in_place(UNNAMED) { WHOLE } else { "_id" };
    let origin = |path: &str, value| match flag(value) {
        Some(true) => Origin::field(path),
        Some(false) => Origin::Absent,
        None => of_expression(path, value),
    };
    let named = projection.iter().map(|(path, value)| (path.clone(), origin(path, value)));
    [(kept.into(), Origin::field(kept))].into_iter().chain(named).collect()
}

/// The origin of the value that an expression gives to `path`.
fn of_expression(path: &str, expression: &Bson) -> Origin {
    match expression {
        _ if !is_known(expression) => Origin::unknown(),
        Bson::String(text) if text == "$$NOW" => Origin::New,
        Bson::String(text) if text.starts_with("$$") => Origin::unknown(),
        Bson::String(text) if let Some(path) = text.strip_prefix('$') => Origin::field(path),
        Bson::Document(fields) if let Some(value) = fields.get("$literal") => {
            Origin::constant(value)
        }
        Bson::Document(_) | Bson::Array(_) => match references(expression) {
            _ if ["$$", "$rand"].iter().any(|name| expression.to_string().contains(name)) => {
                Origin::unknown()
            }
            // A nested projection names no field, and takes parts of the value that is there.
            inputs if inputs.is_empty() => Origin::Computed(vec![path.into()]),
            inputs => Origin::Computed(inputs.into_iter().map(Into::into).collect()),
        },
        constant => Origin::constant(constant),
    }
}
