//! What flows between operators.

mod regroup;
mod weights;

use std::sync::Arc;

use burn::tensor::Device;
use indexmap::IndexMap;

use crate::{Array, Error, Field, Grid, Key, Mask, Result, Switch, device};

/// A by-product that travels with the data.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "a tensor is large, and few of these exist")]
pub enum Aux {
    /// Booleans on the grid.
    Mask(Mask),
    /// Differentiable values on the grid.
    Field(Field),
    /// Any other numbers.
    Values(Array),
}

/// A note on a state. It is never differentiated.
#[derive(Clone, Debug, PartialEq)]
pub enum Label {
    /// Text.
    Text(String),
    /// A plain number.
    Number(f64),
}

/// What describes the observation, and so may not change inside a branch.
#[derive(Clone, Debug, Default, PartialEq)]
struct Context {
    /// By selector. The one under `None` serves every selector without its own.
    switches: IndexMap<Option<String>, Switch>,
    coords: IndexMap<String, Array>,
    env: IndexMap<String, Array>,
    meta: IndexMap<String, Label>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Checks {
    /// Shapes only: the state is being traced, or run many times by an engine.
    Shapes,
    Values,
    /// Also that each stage's output is finite.
    Outputs,
}

/// A grid, the data on it, and all else that operators need. Updates return a new state and share
/// what they leave untouched.
#[derive(Clone, Debug)]
pub struct State {
    grid: Grid,
    device: Device,
    pub(crate) data: Option<Field>,
    /// How many times the data have been set, which shows whether a stage changed them.
    pub(crate) data_changes: usize,
    pub(crate) key: Option<Key>,
    context: Arc<Context>,
    pub(crate) aux: IndexMap<String, Arc<Aux>>,
    pub(crate) checks: Checks,
}

impl State {
    /// The name of the mask of bad samples.
    pub const FLAGS: &str = "flags";
    /// The name of the mask of samples that must not be flagged.
    pub const PROTECTED: &str = "protected";

    /// A state on the CPU, with no data and no key.
    pub fn new(grid: &Grid) -> Self {
        Self {
            grid: grid.clone(),
            device: device::cpu(),
            data: None,
            data_changes: 0,
            key: None,
            context: Arc::default(),
            aux: IndexMap::new(),
            checks: Checks::Values,
        }
    }

    /// Gives the state the key of `seed`.
    pub fn seed(self, seed: u64) -> Self {
        self.with_key(Some(Key::new(seed)))
    }

    /// Sets or removes the key.
    pub fn with_key(self, key: Option<Key>) -> Self {
        Self { key, ..self }
    }

    /// Steps the switch through these positions, one sample each, again and again.
    pub fn cycle<S: AsRef<str>>(self, positions: impl IntoIterator<Item = S>) -> Self {
        let positions: Vec<S> = positions.into_iter().collect();
        if positions.is_empty() {
            return self;
        }
        let switch = Switch::new(positions.iter().cycle().take(self.grid.shape()[0]));
        self.edit(|context| _ = context.switches.insert(None, switch))
    }

    /// Sets the switch, sample by sample: for one `selector`, or for all that have none of their own.
    pub fn with_switch(self, selector: Option<&str>, switch: Switch) -> Result<Self> {
        self.check_samples("the switch", switch.index().len(), false)?;
        Ok(self.edit(|context| _ = context.switches.insert(selector.map(Into::into), switch)))
    }

    /// Sets a coordinate with one row for each sample, such as `lst_deg`, or `pointing` (azimuth
    /// and elevation in degrees).
    pub fn with_coord(self, name: &str, values: Array) -> Result<Self> {
        self.check_samples(name, values.shape()[0], false)?;
        Ok(self.edit(|context| _ = context.coords.insert(name.into(), values)))
    }

    /// Sets a reading of the environment, such as `temperature` (K) or `humidity`: one row, or one
    /// for each sample.
    pub fn with_env(self, name: &str, values: impl Into<Array>) -> Result<Self> {
        let values = values.into();
        self.check_samples(name, values.shape()[0], true)?;
        Ok(self.edit(|context| _ = context.env.insert(name.into(), values)))
    }

    /// Sets a note, such as `time_epoch_unix_s`.
    pub fn with_meta(self, name: &str, label: Label) -> Self {
        self.edit(|context| _ = context.meta.insert(name.into(), label))
    }

    /// Sets a by-product, replacing any of that name.
    pub fn with_aux(mut self, name: &str, aux: Aux) -> Result<Self> {
        match &aux {
            Aux::Mask(mask) => mask.check(name, self.grid.shape())?,
            _ if [Self::FLAGS, Self::PROTECTED].contains(&name) => {
                return Err(Error::setting(name, "numeric", "a mask"));
            }
            Aux::Field(field) => field.check(name, self.grid.shape())?,
            Aux::Values(_) => {}
        }
        self.aux.insert(name.into(), Arc::new(aux));
        Ok(self)
    }

    /// Removes a by-product, if there is one of that name.
    pub fn without_aux(mut self, name: &str) -> Self {
        self.aux.shift_remove(name);
        self
    }

    /// This state without its data and snapshots, which hold the memory.
    pub fn bare(&self) -> Self {
        let mut state = Self { data: None, ..self.clone() };
        state.aux.retain(|name, _| !name.starts_with("snapshot/"));
        state
    }

    /// Adds `mask` to the mask of that name, so that what was marked stays marked.
    pub fn mark(self, name: &str, mask: Mask) -> Result<Self> {
        mask.check(name, self.grid.shape())?;
        let both = self.mask(name).map_or_else(|| mask.clone(), |old| old.or(&mask));
        self.with_aux(name, Aux::Mask(both))
    }

    /// This state with other data, which must fit the grid.
    pub fn with_data(&self, data: impl Into<Field>) -> Result<Self> {
        let data = data.into();
        data.check("the data", self.grid.shape())?;
        let data = Some(data.to_device(&self.device));
        Ok(Self { data, data_changes: self.data_changes + 1, ..self.clone() })
    }

    /// Keeps the data, uncopied, as the by-product `snapshot/<name>`.
    pub fn checkpoint(&self, name: &str) -> Result<Self> {
        self.clone().with_aux(&format!("snapshot/{name}"), Aux::Field(self.data()?.clone()))
    }

    /// A key to draw from, and the state to carry on with. No key is ever used twice.
    pub fn next_key(&self) -> Result<(Key, Self)> {
        let (subkey, carried) = self.key.ok_or(Error::MissingKey)?.split();
        Ok((subkey, self.clone().with_key(Some(carried))))
    }

    /// A standard normal draw for each cell, and the state to carry on with.
    pub fn normal(&self) -> Result<(Field, Self)> {
        let (key, state) = self.next_key()?;
        Ok((key.normal(self.grid.shape(), &self.device).into(), state))
    }

    /// The same state on another device.
    pub fn to_device(&self, device: &Device) -> Self {
        let mut moved = Self { device: device.clone(), ..self.clone() };
        moved.data = self.data.as_ref().map(|data| data.to_device(device));
        for aux in moved.aux.values_mut() {
            if let Aux::Field(field) = &**aux {
                *aux = Arc::new(Aux::Field(field.to_device(device)));
            }
        }
        moved
    }

    /// The state as an engine runs it: on `device`, without a key, and with no value read back.
    pub fn for_engine(&self, device: &Device) -> Self {
        Self { key: None, checks: Checks::Shapes, ..self.to_device(device) }
    }

    /// Whether an operator may read values back to check them. It may not under an engine, where a
    /// bad value must only reject the point.
    pub fn checks_values(&self) -> bool {
        self.checks != Checks::Shapes
    }

    /// The grid.
    pub fn grid(&self) -> &Grid {
        &self.grid
    }

    /// Where operators make their tensors.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The sample times, in seconds.
    pub fn time(&self) -> Field {
        Field::per_sample(self.grid.time()).to_device(&self.device)
    }

    /// The channel frequencies, in hertz.
    pub fn freq(&self) -> Field {
        Field::per_channel(self.grid.freq()).to_device(&self.device)
    }

    /// The data, or an error if there is none.
    pub fn data(&self) -> Result<&Field> {
        self.data.as_ref().ok_or(Error::MissingData)
    }

    /// The data on the host, with a row for each sample and a column for each channel.
    pub fn into_data(self) -> Result<Array> {
        self.data()?.expand(self.grid.shape()).to_array()
    }

    /// The random key.
    pub fn key(&self) -> Option<Key> {
        self.key
    }

    /// The switch that drives `selector`.
    pub fn switch(&self, selector: &str) -> Option<&Switch> {
        let switches = &self.context.switches;
        switches.get(&Some(selector.to_owned())).or(switches.get(&None))
    }

    /// The switch of every selector that has none of its own, or else the first that was set.
    pub fn main_switch(&self) -> Option<&Switch> {
        self.context.switches.get(&None).or(self.context.switches.values().next())
    }

    /// A per-sample coordinate.
    pub fn coord(&self, name: &str) -> Option<&Array> {
        self.context.coords.get(name)
    }

    /// A reading of the environment.
    pub fn env(&self, name: &str) -> Option<&Array> {
        self.context.env.get(name)
    }

    /// A note.
    pub fn meta(&self, name: &str) -> Option<&Label> {
        self.context.meta.get(name)
    }

    /// A by-product.
    pub fn aux(&self, name: &str) -> Option<&Aux> {
        self.aux.get(name).map(|aux| &**aux)
    }

    /// A by-product that is a mask.
    pub fn mask(&self, name: &str) -> Option<&Mask> {
        match self.aux(name)? {
            Aux::Mask(mask) => Some(mask),
            _ => None,
        }
    }

    /// Names something, other than data, key and the two standard masks, that differs in `after`.
    pub(crate) fn first_change(&self, after: &Self) -> Option<String> {
        if self.grid != after.grid {
            return Some("the grid".into());
        }
        if !Arc::ptr_eq(&self.context, &after.context) && self.context != after.context {
            return Some("the coordinates, the switch, the environment or the notes".into());
        }
        let names = after.aux.keys().chain(self.aux.keys());
        let mut names =
            names.filter(|name| ![Self::FLAGS, Self::PROTECTED].contains(&name.as_str()));
        let changed = |name: &&String| {
            self.aux.get(*name).map(Arc::as_ptr) != after.aux.get(*name).map(Arc::as_ptr)
        };
        names.find(changed).map(|name| format!("`{name}`"))
    }

    fn edit(mut self, change: impl FnOnce(&mut Context)) -> Self {
        change(Arc::make_mut(&mut self.context));
        self
    }

    fn check_samples(&self, name: &str, found: usize, or_one: bool) -> Result<()> {
        let samples = self.grid.shape()[0];
        if found == samples || (or_one && found == 1) {
            return Ok(());
        }
        Err(Error::shape(
            name,
            format!("{found} long"),
            format!("{samples} long, as the time axis is"),
        ))
    }
}
