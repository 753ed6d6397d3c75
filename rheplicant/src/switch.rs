//! Which source is connected at each time.

use std::sync::Arc;

use indexmap::IndexSet;

use crate::{Error, Result};

/// The name of the switch position at each sample. Sources and reflections are matched to
/// positions by name, so their order never matters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Switch {
    names: Arc<IndexSet<String>>,
    index: Arc<[usize]>,
}

impl Switch {
    /// A switch from the position's name at each sample.
    pub fn new<S: AsRef<str>>(positions: impl IntoIterator<Item = S>) -> Self {
        let mut names = IndexSet::<String>::new();
        let index = positions.into_iter().map(|name| {
            names
                .get_index_of(name.as_ref())
                .unwrap_or_else(|| names.insert_full(name.as_ref().into()).0)
        });
        Self { index: index.collect(), names: Arc::new(names) }
    }

    /// The positions in use, in order of first use.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }

    /// For each sample, its position's place in [`names`](Self::names).
    pub fn index(&self) -> &[usize] {
        &self.index
    }

    /// For each sample, its position's place in `known`. `what` says what a position is missing.
    pub fn resolve<S: AsRef<str>>(&self, known: &[S], what: &'static str) -> Result<Vec<usize>> {
        let place = |position: &str| {
            known.iter().position(|name| name.as_ref() == position).ok_or_else(|| {
                Error::SwitchPosition {
                    position: position.into(),
                    what,
                    known: known.iter().map(|name| name.as_ref().into()).collect(),
                }
            })
        };
        let places = self.names().map(place).collect::<Result<Vec<_>>>()?;
        Ok(self.index.iter().map(|&position| places[position]).collect())
    }
}
