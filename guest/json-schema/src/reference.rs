//! Places in a schema's document, and the place that a `$ref` names.

use eclusa_sdk::serde_json::Value;
use eclusa_sdk::{Problem, json, problem};
use percent_encoding::percent_decode_str;

/// A value in the document.
#[derive(Clone)]
pub(crate) struct Place<'d> {
    pub(crate) value: &'d Value,
    /// A JSON pointer from the document's root.
    pub(crate) pointer: String,
}

/// A name, as one step of a JSON pointer.
pub(crate) fn step(name: &str) -> String {
    format!("/{}", name.replace('~', "~0").replace('/', "~1"))
}

impl<'d> Place<'d> {
    pub(crate) fn root(value: &'d Value) -> Self {
        Self { value, pointer: String::new() }
    }

    pub(crate) fn get(&self, name: &str) -> Option<Self> {
        Some(self.child(name, self.value.get(name)?))
    }

    pub(crate) fn items(&self) -> Option<Vec<Self>> {
        let items = self.value.as_array()?.iter().enumerate();
        Some(items.map(|(position, item)| self.child(&position.to_string(), item)).collect())
    }

    pub(crate) fn fields(&self) -> Option<Vec<(&'d str, Self)>> {
        let fields = self.value.as_object()?.iter();
        Some(fields.map(|(name, value)| (name.as_str(), self.child(name, value))).collect())
    }

    /// A problem with the value here.
    pub(crate) fn fault(&self, problem: Problem) -> Problem {
        let found = json::excerpt(&self.value.to_string());
        problem.with("path", format!("#{}", self.pointer)).with("found", found)
    }

    /// The target of the reference that is here. A name before its `#` must be written exactly as
    /// an `$id` of the document.
    pub(crate) fn follow(&self, root: &Self) -> Result<Self, Problem> {
        let missing = || self.fault(problem!("config_invalid-schema_reference"));
        let reference = self.value.as_str().ok_or_else(missing)?;
        let (name, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let resource = match name {
            "" => self.resource(root),
            _ => (root.find(&|schema| id(schema.value) == Some(name)))
                .ok_or_else(|| self.fault(problem!("config_invalid-schema_remote")))?,
        };
        let fragment = percent_decode_str(fragment).decode_utf8_lossy();
        let target = if fragment.is_empty() || fragment.starts_with('/') {
            resource.at(&fragment)
        } else {
            let old_form = format!("#{fragment}");
            resource.find(&|schema| {
                let anchor = schema.get("$anchor").filter(|anchor| *anchor.value == *fragment);
                let anchor =
                    anchor.or_else(|| schema.get("$id").filter(|id| *id.value == old_form));
                anchor.is_some_and(|anchor| anchor.resource(root).pointer == resource.pointer)
            })
        };
        target.ok_or_else(missing)
    }

    /// The nearest enclosing schema that has an `$id`, or else the root.
    fn resource(&self, root: &Self) -> Self {
        let ancestors = self.pointer.rmatch_indices('/').map(|(end, _)| &self.pointer[..end]);
        let mut ancestors = ancestors.filter_map(|pointer| root.at(pointer));
        ancestors.find(|ancestor| id(ancestor.value).is_some()).unwrap_or_else(|| root.clone())
    }

    fn at(&self, pointer: &str) -> Option<Self> {
        Some(Self { value: self.value.pointer(pointer)?, pointer: self.pointer.clone() + pointer })
    }

    fn find(&self, is_wanted: &dyn Fn(&Self) -> bool) -> Option<Self> {
        if is_wanted(self) {
            return Some(self.clone());
        }
        let fields = self.fields().into_iter().flatten().map(|(_, field)| field);
        fields.chain(self.items().into_iter().flatten()).find_map(|child| child.find(is_wanted))
    }

    fn child(&self, name: &str, value: &'d Value) -> Self {
        Self { value, pointer: self.pointer.clone() + &step(name) }
    }
}

/// In older drafts, an `$id` that is only a fragment is an anchor.
fn id(schema: &Value) -> Option<&str> {
    schema["$id"].as_str()?.split('#').next().filter(|name| !name.is_empty())
}
