//! What an archive refuses to take in.

use std::collections::BTreeMap;

use super::{Allow, Archive, Entry, MAX_VALUES, size};
use crate::error::quoted;
use crate::form::{require_columns, width};
use crate::{Column, Error, Form, Record, Result, Term};

impl Archive {
    /// Refuses a night whose identity is here already.
    pub fn check_new(&self, id: &str, label: &str) -> Result<()> {
        let Some(&first) = self.ids.get(id) else { return Ok(()) };
        Err(Error::Repeated { night: crate::term::name(label, id), first: self.name(first) })
    }

    fn name(&self, index: usize) -> String {
        self.entries[index].term.record.name()
    }

    /// Every check, before anything is folded in, since a QR cannot be undone.
    pub(super) fn admit(&self, position: f64, mut term: Term, allow: Allow) -> Result<Entry> {
        let (record, is_chain) = (&term.record, !self.layout.linked.is_empty());
        let expected = [self.layout.carried(), self.coordinates(record)?].concat();
        let refuse = |error: Error| record.refuse(error);
        match is_chain && term.form.columns != expected {
            true => term.form = term.form.reordered(expected).map_err(refuse)?,
            false => require_columns(&term.form.columns, &expected).map_err(refuse)?,
        }
        if let Some(joint) = &term.joint {
            require_columns(&joint.columns, &self.joint_columns()).map_err(refuse)?;
        }
        let first = self.records().next().unwrap_or(record);
        let problem = if !(term.forms().all(Form::is_finite)
            && record.is_finite()
            && position.is_finite())
        {
            Some("a value of its term, or its time, is not finite; compress it again".into())
        } else if [record.id.as_str(), &record.label].iter().any(|text| text.len() > 4096) {
            Some("its identity or label is over 4096 bytes long; shorten it".into())
        } else if record.prior_share[0] != 0 {
            Some(
                "it holds a share of the prior, which would count twice; compress it without"
                    .into(),
            )
        } else if record.estimator != first.estimator {
            Some(format!(
                "it has {:?}, and {} has {:?}; compress every night in one way",
                record.estimator,
                first.name(),
                first.estimator
            ))
        } else if self.values + size(&term) > MAX_VALUES {
            Some("the archive would pass 8 GiB; use fewer global unknowns".into())
        } else if is_chain && record.time.is_some() != first.time.is_some() {
            Some("a latent is linked, so every night or none must have a time; correct it".into())
        } else {
            None
        };
        problem.map_or(Ok(()), |problem: String| Err(record.refuse(problem)))?;
        let repeated = self.check_new(&record.id, &record.label).err();
        let is_shared = |(product, id): (&String, &String)| {
            let first = self.inputs.get(&(product.clone(), id.clone()))?;
            (!self.layout.represents.contains_key(product)).then(|| Error::SharedInput {
                night: record.name(),
                first: self.name(*first),
                product: product.clone(),
            })
        };
        let shared = record.inputs.iter().find_map(is_shared);
        let allowed = Allow { duplicate: repeated.is_some(), shared_inputs: shared.is_some() };
        let repeated = repeated.filter(|_| is_chain || !allow.duplicate);
        repeated.or(shared.filter(|_| !allow.shared_inputs)).map_or(Ok(()), Err)?;
        if let Some(&other) = self.positions.get(&(position + 0.0).to_bits()).filter(|_| is_chain) {
            let problem = "and a linked latent needs them apart; give each night its own time";
            return Err(
                record.refuse(format!("it has the time of {}, {problem}", self.name(other)))
            );
        }
        Ok(Entry { term, position, allowed })
    }

    /// The columns of a term, after its nuisances.
    fn coordinates(&self, record: &Record) -> Result<Vec<Column>> {
        let Some(own) = &record.approximation else { return Ok(self.layout.globals.clone()) };
        let fits = own.truncation_gradient.len() == width(&self.layout.globals);
        match self.dictionary.as_ref().filter(|basis| fits && basis.fingerprint == own.basis) {
            Some(basis) => Ok(vec![basis.column()]),
            None => Err(record.refuse(
                "it is on another reduced basis than the campaign's; compress it on that one",
            )),
        }
    }

    pub(super) fn joint_columns(&self) -> Vec<Column> {
        [self.layout.nuisances(), self.running[1].columns.clone()].concat()
    }

    /// Refuses settings other than those of [`model`](Self::model).
    pub fn check_model(&self, model: &BTreeMap<String, String>) -> Result<()> {
        let mut keys = self.model.keys().chain(model.keys());
        let Some(key) = keys.find(|&key| self.model.get(key) != model.get(key)) else {
            return Ok(());
        };
        let show = |all: &BTreeMap<_, String>| {
            all.get(key).map_or("not given".into(), |value| value.replace(char::is_control, " "))
        };
        Err(Error::OtherModel {
            what: quoted([key]),
            stored: show(&self.model),
            found: show(model),
        })
    }

    /// Refuses an archive whose terms would not mean what these do.
    pub fn check_joins(&self, other: &Self) -> Result<()> {
        self.check_model(&other.model)?;
        self.layout.require_same(&other.layout)
    }
}
