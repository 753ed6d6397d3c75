//! The terms of a campaign, and the rules for taking in another. It needs no prior and no twin.

mod admission;
mod contents;
mod seal;
mod store;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::basis::Dictionary;
use crate::form::width;
use crate::{Basis, Digest, Error, Factorization, Form, Layout, Record, Result, Term};

/// The most values in the terms of one archive: 8 GiB.
const MAX_VALUES: usize = 1 << 30;

/// Refusals to waive for one night. The archive records those that were needed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allow {
    /// It may have the identity of an earlier night, unless a latent is linked.
    pub duplicate: bool,
    /// It may share an input that no global represents.
    pub shared_inputs: bool,
}

/// A night in an archive.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// Its term.
    pub term: Term,
    /// Its time, or else its place in the order of adding, from 0.
    pub position: f64,
    /// The refusals that were waived for it.
    pub allowed: Allow,
}

/// The nights of a campaign, as a file holds them.
#[derive(Clone, Debug)]
pub struct Archive {
    /// The settings that the terms depend on, by name. Archives that differ here are not merged.
    pub model: BTreeMap<String, String>,
    /// Anything else to keep with the nights.
    pub notes: BTreeMap<String, String>,
    layout: Layout,
    dictionary: Option<Arc<Dictionary>>,
    entries: Vec<Entry>,
    /// The sums of the rows that involve no nuisance: of exact terms, and of those on the basis.
    running: [Form; 2],
    /// The first night with each identity, input and position.
    ids: HashMap<String, usize>,
    inputs: HashMap<(String, String), usize>,
    positions: HashMap<u64, usize>,
    next_position: f64,
    values: usize,
}

impl Archive {
    /// An archive with no nights.
    pub fn new(layout: &Layout) -> Self {
        Self {
            model: BTreeMap::new(),
            notes: BTreeMap::new(),
            running: [Form::null(layout.globals.clone()), Form::null(Vec::new())],
            layout: layout.clone(),
            dictionary: None,
            entries: Vec::new(),
            ids: HashMap::new(),
            inputs: HashMap::new(),
            positions: HashMap::new(),
            next_position: 0.0,
            values: 0,
        }
    }

    /// The same archive, ready for terms on `basis`. It can hold only one.
    pub fn with_basis(self, basis: &Basis) -> Result<Self> {
        self.layout.require_same(basis.parts().layout())?;
        self.with_dictionary(Some(basis.dictionary()))
    }

    fn with_dictionary(mut self, new: Option<&Arc<Dictionary>>) -> Result<Self> {
        match (&self.dictionary, new) {
            (Some(own), Some(new)) if own.fingerprint != new.fingerprint => {
                let [stored, found] =
                    [own, new].map(|own| own.fingerprint.chars().take(12).collect());
                return Err(Error::OtherModel { what: "the reduced basis".into(), stored, found });
            }
            (None, Some(new)) => {
                (self.running[1], self.dictionary) =
                    (Form::null(vec![new.column()]), Some(new.clone()));
            }
            _ => (),
        }
        Ok(self)
    }

    /// The stored basis, if there is one, for a `model` that makes the predictions that it was built on.
    pub fn basis(
        &self,
        model: &rheplicant_infer::Model,
        parts: &Factorization,
    ) -> Result<Option<Basis>> {
        self.layout.require_same(parts.layout())?;
        self.dictionary.as_ref().map(|own| Basis::attach(own, model, parts)).transpose()
    }

    /// The fingerprint and the size of the stored basis.
    pub fn basis_facts(&self) -> Option<(&str, usize)> {
        self.dictionary.as_ref().map(|own| (&*own.fingerprint, own.size()))
    }

    /// The latents.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The nights, in the order of adding.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The facts about each night, in that order.
    pub fn records(&self) -> impl ExactSizeIterator<Item = &Record> + Clone {
        self.entries.iter().map(|entry| &entry.term.record)
    }

    /// Takes in a night, in a time that does not grow with their number. A refusal changes nothing.
    pub fn add(&mut self, term: Term, allow: Allow) -> Result<()> {
        self.add_at(term.record.time.unwrap_or(self.next_position), term, allow)
    }

    fn add_at(&mut self, position: f64, term: Term, allow: Allow) -> Result<()> {
        let entry = self.admit(position, term, allow)?;
        let (form, first) = (&entry.term.form, width(&self.layout.carried()));
        let running = &mut self.running[usize::from(entry.term.record.approximation.is_some())];
        running.absorb(running.dim(), |i, j| form.root.rows()[first + i][first + j], form.constant);
        self.push(entry);
        Ok(())
    }

    fn push(&mut self, entry: Entry) {
        let (record, index) = (&entry.term.record, self.entries.len());
        self.ids.entry(record.id.clone()).or_insert(index);
        record
            .inputs
            .clone()
            .into_iter()
            .for_each(|input| _ = self.inputs.entry(input).or_insert(index));
        self.positions.entry((entry.position + 0.0).to_bits()).or_insert(index);
        self.next_position = self.next_position.max(entry.position + 1.0);
        self.values += size(&entry.term);
        self.entries.push(entry);
    }

    /// A hash of the nights' identities, in any order.
    pub fn data_fingerprint(&self) -> String {
        let mut ids: Vec<_> = self.records().map(|record| &*record.id).collect();
        ids.sort_unstable();
        Digest::default().bytes(ids.join("\n").as_bytes()).to_string()
    }

    /// These nights, and then those of `other`. Nights with no time follow on from the last.
    pub fn merge(self, other: Self, allow: Allow) -> Result<Self> {
        self.check_joins(&other)?;
        let mut all = self.with_dictionary(other.dictionary.as_ref())?;
        // A later declaration stands, as it would if the nights were added one by one.
        all.layout.represents.extend(other.layout.represents);
        other.notes.into_iter().for_each(|(key, note)| _ = all.notes.entry(key).or_insert(note));
        let start = all.next_position;
        for Entry { term, position, allowed } in other.entries {
            let duplicate = allow.duplicate || allowed.duplicate;
            let shared_inputs = allow.shared_inputs || allowed.shared_inputs;
            let position = term.record.time.unwrap_or(start + position);
            all.add_at(position, term, Allow { duplicate, shared_inputs })?;
        }
        Ok(all)
    }

    /// The archive without the nights at these places. A linked latent still drifts through them.
    pub fn without(self, nights: &[usize]) -> Result<Self> {
        let last = nights.iter().max().copied();
        let is_known = last.is_none_or(|last| last < self.entries.len());
        crate::error::require(
            is_known,
            "a night to leave out",
            last.unwrap_or(0),
            "in the archive",
        )?;
        let empty = Self { model: self.model, notes: self.notes, ..Self::new(&self.layout) };
        let mut rest = empty.with_dictionary(self.dictionary.as_ref())?;
        let nights: HashSet<_> = nights.iter().collect();
        for (_, entry) in
            self.entries.into_iter().enumerate().filter(|(at, _)| !nights.contains(at))
        {
            rest.add_at(entry.position, entry.term, entry.allowed)?;
        }
        Ok(Self { next_position: self.next_position, ..rest })
    }

    /// The same nights under `layout`, which may differ only in what it says is represented.
    pub(crate) fn under(mut self, layout: &Layout) -> Result<Self> {
        self.layout.require_same(layout)?;
        if self.layout.represents == layout.represents {
            return Ok(self);
        }
        self.layout.represents = layout.represents.clone();
        self.without(&[])
    }

    /// The running forms of the exact terms, and of those on the basis.
    pub(crate) fn running_parts(&self) -> &[Form; 2] {
        &self.running
    }

    /// Both together, over the globals and then the coefficients.
    pub(crate) fn running(&self) -> Form {
        if self.dictionary.is_none() {
            return self.running[0].clone();
        }
        let mut both =
            Form::null(self.running.iter().flat_map(|own| own.columns.clone()).collect());
        for (form, is_reduced) in self.running.iter().zip([false, true]) {
            let rows: Vec<_> =
                form.root.rows().iter().map(|row| self.spread(row, 0, is_reduced)).collect();
            both.absorb(rows.len(), |i, j| rows[i][j], form.constant);
        }
        both
    }

    /// A term's row, after its `first` columns, over both the globals and the coefficients.
    pub(crate) fn spread(&self, row: &[f64], first: usize, is_reduced: bool) -> Vec<f64> {
        let at = if is_reduced { first } else { row.len() - 1 };
        [&row[..at], &vec![0.0; self.running[usize::from(!is_reduced)].dim()], &row[at..]].concat()
    }
}

impl Term {
    fn forms(&self) -> impl Iterator<Item = &Form> {
        std::iter::once(&self.form).chain(&self.joint)
    }
}

fn size(term: &Term) -> usize {
    term.forms().map(|form| form.root.dim().pow(2)).sum()
}
