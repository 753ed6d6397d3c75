//! A table of the `[twin]` section, read with the units, defaults and ranges of its keys.

use rheplicant::{Axis, Field, Grid};

use super::beam::View;
use super::{Item, Key, MODEL};
use crate::data::{read_array, read_column};
use crate::failure::Result;

/// The one profile that is in decibels.
const ENR: &str = "enr";

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    /// The whole of `[twin]`.
    pub section: &'a Item,
    pub grid: &'a Grid,
    /// The user's name for a load, and otherwise empty.
    pub name: &'a str,
    pub item: &'a Item,
    /// The beam, if the twin has one.
    pub view: Option<&'a View<'a>>,
    keys: &'static [Key],
    /// Whether the item is the first key's value, and not a table.
    is_bare: bool,
}

impl<'a> Entry<'a> {
    pub fn new(section: &'a Item, grid: &'a Grid, name: &'a str, item: &'a Item) -> Self {
        Self { section, grid, name, item, view: None, keys: &[], is_bare: false }
    }

    pub fn seeing(self, view: Option<&'a View<'a>>) -> Self {
        Self { view, ..self }
    }

    /// The entry with these keys. Where only the first is required, its value may stand alone.
    pub fn shorthand(self, keys: &'static [Key]) -> Self {
        let has = |name| self.item.get(name).is_some();
        let is_value =
            self.item.entries().is_err() || ((has("values") || has("file")) && !has(MODEL));
        let required = keys.iter().enumerate().filter(|(_, key)| key.is_required);
        Self { keys, is_bare: is_value && required.map(|(index, _)| index).eq([0]), ..self }
    }

    pub fn is_bare(&self) -> bool {
        self.is_bare
    }

    /// Refuses any key but the entry's own and `others`.
    pub fn checked(self, others: &[&'static str]) -> Result<Self> {
        if !self.is_bare {
            let known = self.keys.iter().map(|key| key.name).chain(others.iter().copied());
            self.item.keys(&known.collect::<Vec<_>>())?;
        }
        Ok(self)
    }

    /// Another table, with these keys.
    pub fn at(&self, item: &'a Item, keys: &'static [Key]) -> Result<Self> {
        Self { item, keys, is_bare: false, ..*self }.checked(&[])
    }

    /// The table that `name` holds.
    pub fn table(&self, name: &str) -> Result<Self> {
        self.at(self.require(name)?, self.key(name).inner)
    }

    pub fn get(&self, name: &str) -> Option<&'a Item> {
        let name = self.key(name).name;
        if self.is_bare {
            (name == self.keys[0].name).then_some(self.item)
        } else {
            self.item.get(name)
        }
    }

    pub fn require(&self, name: &str) -> Result<&'a Item> {
        self.get(name).map_or_else(|| self.item.require(name), Ok)
    }

    /// The value of `name` as `read` takes it, if it is given.
    pub fn optional<T>(&self, name: &str, read: fn(&Self, &str) -> Result<T>) -> Result<Option<T>> {
        self.get(name).map(|_| read(self, name)).transpose()
    }

    pub fn number(&self, name: &str) -> Result<f64> {
        self.read(name, |item, key| {
            let value = item.quantity(key.unit)?;
            key.check(item, &[value]).map(|()| value)
        })
    }

    /// A profile whose lists lie along frequency.
    pub fn spectrum(&self, name: &str) -> Result<Field> {
        self.profile(name, Axis::Freq)
    }

    /// A profile whose lists lie along time.
    pub fn series(&self, name: &str) -> Result<Field> {
        self.profile(name, Axis::Time)
    }

    /// Numbers that need not fit the grid: one, a list, or `{ file, column }`.
    pub fn list(&self, name: &str) -> Result<Vec<f64>> {
        let (item, key) = (self.require(name)?, self.key(name));
        let values = match item.get("file") {
            Some(file) => {
                let column = item.keys(&["file", "column"])?.optional("column", Item::text)?;
                let array = read_array(&file.file()?, column, key.unit)?;
                if !array.shape().contains(&1) || !array.values().iter().all(|x| x.is_finite()) {
                    return Err(
                        item.expected("one column of finite numbers; name it with `column`")
                    );
                }
                array.into_values()
            }
            None => item.list(key.unit)?,
        };
        key.check(item, &values).map(|()| values)
    }

    /// As `list`, where a column's heading may state one of `units`.
    pub fn list_in(&self, name: &str, units: &[(&str, f64)]) -> Result<Vec<f64>> {
        let item = self.require(name)?;
        let (Some(file), Some(column)) = (item.get("file"), item.get("column")) else {
            return self.list(name);
        };
        item.keys(&["file", "column"])?;
        let values = read_column(&file.file()?, column.text()?, units)?;
        self.key(name).check(item, &values).map(|()| values)
    }

    fn profile(&self, name: &str, axis: Axis) -> Result<Field> {
        self.read(name, |item, key| {
            let field = item.field(self.grid, key.unit, axis)?;
            if key.unit.is_none() && name != ENR {
                item.refuse_units(&["dB", "%"], "linear, and not in decibels or per cent")?;
            }
            key.check(item, item.blame(field.to_array())?.values()).map(|()| field)
        })
    }

    fn read<T: From<f64>>(&self, name: &str, read: impl Fn(&Item, &Key) -> Result<T>) -> Result<T> {
        match (self.get(name), self.key(name).default) {
            (None, Some(default)) => Ok(default.into()),
            _ => read(self.require(name)?, self.key(name)),
        }
    }

    fn key(&self, name: &str) -> &'static Key {
        self.keys
            .iter()
            .find(|key| key.name == name)
            .expect("a reader asks only for its form's keys")
    }
}
