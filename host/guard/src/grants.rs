use crate::selection::RESERVED;
use crate::{Selection, Violation};

/// The collections that a guest may read. The default is the whole database.
#[derive(Clone, Debug, Default)]
pub struct Grants(Granted);

#[derive(Clone, Debug, Default)]
enum Granted {
    #[default]
    All,
    Listed(Vec<String>),
    Selected(Selection),
}

impl Grants {
    /// Grants the listed collections, or all of them for `None`.
    pub fn new(collections: Option<Vec<String>>) -> Self {
        Self(collections.map_or(Granted::All, Granted::Listed))
    }

    /// Grants the collections of a database mirror, which may also list and watch them together.
    pub fn of_mirror(selection: Selection) -> Self {
        Self(Granted::Selected(selection))
    }

    /// Whether `collection` is granted. Reserved and impossible names never are.
    pub fn allows(&self, collection: &str) -> bool {
        let is_granted = match &self.0 {
            Granted::All => true,
            Granted::Listed(names) => names.iter().any(|name| name == collection),
            Granted::Selected(selection) => selection.contains(collection),
        };
        is_granted
            && !collection.is_empty()
            && !collection.contains(['$', '\0'])
            && !RESERVED.iter().any(|prefix| collection.starts_with(prefix))
    }

    /// The collections of a database mirror.
    ///
    /// # Errors
    ///
    /// `plugin_denied` if these are the grants of another kind of job.
    pub fn selection(&self) -> Result<&Selection, Violation> {
        match &self.0 {
            Granted::Selected(selection) => Ok(selection),
            Granted::All | Granted::Listed(_) => Err(Violation::new("plugin_denied-database", "")),
        }
    }

    pub(crate) fn check(&self, collection: &str, entry: &'static str) -> Result<(), Violation> {
        if self.allows(collection) { Ok(()) } else { Err(Violation::new(entry, collection)) }
    }
}
