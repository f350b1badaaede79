use bson::{Bson, Document, Regex, doc};
use wildmatch::WildMatchPattern;

/// No name holds a NUL, so `*` is the only wildcard.
type Pattern = WildMatchPattern<'*', '\0'>;

/// The collections that a database mirror copies.
#[derive(Clone, Debug)]
pub struct Selection {
    included: Vec<Pattern>,
    excluded: Vec<Pattern>,
}

/// Prefixes that belong to the server and to Eclusa itself.
pub(crate) const RESERVED: [&str; 2] = ["system.", "eclusa."];

impl Selection {
    /// Selects each collection that matches one of `included` and none of `excluded`. In a pattern,
    /// `*` stands for any text. Reserved names are never selected.
    pub fn new(included: &[String], excluded: &[String]) -> Self {
        let reserved = RESERVED.map(|prefix| format!("{prefix}*"));
        Self {
            included: included.iter().map(|text| Pattern::new(text)).collect(),
            excluded: excluded.iter().chain(&reserved).map(|text| Pattern::new(text)).collect(),
        }
    }

    /// Whether this collection is selected.
    pub fn contains(&self, collection: &str) -> bool {
        let any = |patterns: &[Pattern]| patterns.iter().any(|one| one.matches(collection));
        any(&self.included) && !any(&self.excluded)
    }

    /// Some names that both select. There are none if the two cannot meet.
    #[doc(hidden)]
    pub fn shared_with(&self, other: &Self) -> Vec<String> {
        let pairs = self.included.iter().flat_map(|a| other.included.iter().map(move |b| (a, b)));
        let names = pairs.map(|(a, b)| common_name(&a.to_string(), &b.to_string()));
        names.filter(|name| self.contains(name) && other.contains(name)).collect()
    }

    /// Matches a document that has a selected name at `path`.
    pub(crate) fn filter(&self, path: &str) -> Document {
        let [included, excluded] = [&self.included, &self.excluded]
            .map(|all| Vec::from_iter(all.iter().filter_map(regex)));
        doc! { path: { "$in": included, "$nin": excluded } }
    }
}

fn regex(pattern: &Pattern) -> Option<Bson> {
    let translate = |c: char| match c {
        '*' => ".*".into(),
        c if c.is_ascii_punctuation() => format!("\\{c}"),
        c => c.to_string(),
    };
    let body = String::from_iter(pattern.to_string().chars().map(translate));
    let pattern = format!("^{body}\\z").try_into().ok()?;
    Some(Regex { pattern, options: bson::raw::cstr!("s").into() }.into())
}

/// A name that matches both patterns, if any name does. It keeps a `*` where any text would do.
fn common_name(a: &str, b: &str) -> String {
    let ends = |pattern: &str| {
        let (first, last) = (pattern.find('*')?, pattern.rfind('*')?);
        Some([&pattern[..first], &pattern[first..=last], &pattern[last + 1..]].map(String::from))
    };
    let longer = |a: String, b: String| if a.len() < b.len() { b } else { a };
    match (ends(a), ends(b)) {
        (None, _) => a.into(),
        (_, None) => b.into(),
        (Some([start, middle, end]), Some([other_start, other_middle, other_end])) => {
            let middle = (middle + &other_middle).replace("**", "*");
            longer(start, other_start) + &middle + &longer(end, other_end)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(eclusa_testing::seeded(4000))]

        #[test]
        fn two_patterns_that_match_one_name_are_found_to_meet(
            a in "[ab*]{1,4}", b in "[ab*]{1,4}", name in "[ab]{1,5}",
        ) {
            let [a, b] = [a, b].map(|pattern| Selection::new(&[pattern], &[]));
            if a.contains(&name) && b.contains(&name) {
                prop_assert!(!a.shared_with(&b).is_empty());
            }
        }
    }
}
