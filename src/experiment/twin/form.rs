//! The description of a stock operator, from which it is both read and listed.

use std::ops::RangeInclusive;

use rheplicant::{AnyOperator, Dimension};

use super::{Entry, Item};
use crate::failure::Result;

/// One way to fill a node.
pub struct Form {
    pub node: &'static str,
    /// The value of `model` that chooses it.
    pub model: &'static str,
    /// What it gives, where `d` is the incoming data.
    pub about: &'static str,
    pub keys: &'static [Key],
    pub(super) read: fn(&Entry) -> Result<AnyOperator>,
}

/// The values that a key may have, and their description.
pub(super) type Range = &'static (RangeInclusive<f64>, &'static str);

pub(super) const FRACTION: Range =
    &(0.0..=1.0, "a fraction between 0 and 1, not a percentage or decibels");
pub(super) const NOT_NEGATIVE: Range = &(0.0..=f64::MAX, "a value that is not negative");
pub(super) const POSITIVE: Range = &(f64::MIN_POSITIVE..=f64::MAX, "above zero");
pub(super) const AMBIENT: Range =
    &(150.0..=400.0, "between 150 and 400 K; add 273.15 to degrees Celsius");

/// A key of a form, or of a table inside one.
#[derive(Clone, Copy)]
pub struct Key {
    pub name: &'static str,
    pub about: &'static str,
    pub unit: Option<Dimension>,
    /// Whether a latent can take its place.
    pub is_parameter: bool,
    pub is_required: bool,
    pub default: Option<f64>,
    /// The keys of the table that it holds, if it holds one.
    pub inner: &'static [Key],
    range: Option<Range>,
}

impl Key {
    pub(super) const fn setting(name: &'static str, about: &'static str) -> Self {
        Self {
            name,
            about,
            unit: None,
            is_parameter: false,
            is_required: true,
            default: None,
            inner: &[],
            range: None,
        }
    }

    pub(super) const fn parameter(name: &'static str, about: &'static str) -> Self {
        Self { is_parameter: true, ..Self::setting(name, about) }
    }

    pub(super) const fn table(
        name: &'static str,
        about: &'static str,
        inner: &'static [Key],
    ) -> Self {
        Self { inner, ..Self::setting(name, about) }
    }

    pub(super) const fn unit(self, unit: Dimension) -> Self {
        Self { unit: Some(unit), ..self }
    }

    pub(super) const fn optional(self) -> Self {
        Self { is_required: false, ..self }
    }

    pub(super) const fn or(self, default: f64) -> Self {
        Self { default: Some(default), ..self.optional() }
    }

    pub(super) const fn within(self, range: Range) -> Self {
        Self { range: Some(range), ..self }
    }

    /// The first key of this name, at any depth.
    pub(super) fn find(keys: &'static [Key], name: &str) -> Option<&'static Key> {
        keys.iter()
            .find_map(|key| if key.name == name { Some(key) } else { Self::find(key.inner, name) })
    }

    /// Refuses values outside the key's range.
    pub(super) fn check(&self, item: &Item, values: &[f64]) -> Result<()> {
        let Some((range, expected)) = self.range else { return Ok(()) };
        match values.iter().find(|value| !range.contains(value)) {
            Some(value) => Err(item.error(format!("this gives {value}, but must be {expected}"))),
            None => Ok(()),
        }
    }
}
