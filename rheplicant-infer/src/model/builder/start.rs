//! Each latent's shape and starting value.

use rheplicant::{Array, Field, Grid, Shape};

use super::ModelBuilder;
use super::checks::is_name;
use crate::model::space::{Fields, fill};
use crate::{Error, Latent, Result, Values};

impl ModelBuilder {
    pub(super) fn initial_values(&self) -> Result<Values> {
        if self.latents.is_empty() {
            return Err(Error::NoLatents);
        }
        let (mut values, mut fields) = (Values::new(), Fields::new());
        for (name, latent) in &self.latents {
            if !is_name(name) || values.contains_key(name) {
                return Err(Error::BadName(name.clone()));
            }
            let init = self
                .initial_value(name, latent, &fields)
                .map_err(|error| Error::Latent { latent: name.clone(), error })?;
            fields.insert(name.clone(), init.clone().into());
            values.insert(name.clone(), init);
        }
        Ok(values)
    }

    fn initial_value(
        &self,
        name: &str,
        latent: &Latent,
        earlier: &Fields,
    ) -> rheplicant::Result<Array> {
        let leaf = self
            .bindings
            .iter()
            .find(|binding| binding.is_direct(name))
            .map(|binding| self.twin.parameter(&binding.targets[0]))
            .transpose()?;
        if let Some(whole) = &latent.whole {
            return whole.start(latent, leaf.as_ref(), earlier, self.state.grid());
        }
        let prior = latent
            .prior
            .as_ref()
            .map(|prior| prior.given(earlier, self.state.grid()))
            .transpose()?;
        let args = || prior.iter().flat_map(|prior| &prior.args).map(Field::shape);
        let known = latent.shape.or(latent.init.as_ref().or(leaf.as_ref()).map(Array::shape));
        let shape = known.or(prior.as_ref().map(|prior| prior.shape())).unwrap_or([1, 1]);
        Grid::check_size(shape).map_err(|_| {
            mismatch("its shape", shape, "neither empty nor larger than a grid may be".into())
        })?;
        let own = format!("one number or {} x {}, the latent's shape", shape[0], shape[1]);
        if let Some(arg) =
            args().find(|arg| (0..2).any(|axis| ![1, shape[axis]].contains(&arg[axis])))
        {
            return Err(mismatch("an argument of its prior", arg, own));
        }
        prior
            .as_ref()
            .map(|prior| prior.check().and_then(|()| prior.check_shape(shape)))
            .transpose()?;
        let zeros = || Array::full(shape, 0.0).into();
        let median = prior.map(|prior| prior.physical(&zeros()).to_array()).transpose()?;
        let init = latent.init.clone().or(median).or(leaf);
        let init = init.ok_or_else(|| {
            rheplicant::Error::setting(
                "its initial value",
                "missing",
                "given, since it has no prior",
            )
        })?;
        fill(&init, shape).ok_or_else(|| mismatch("its initial value", init.shape(), own))
    }
}

pub(crate) fn mismatch(name: &str, [rows, columns]: Shape, expected: String) -> rheplicant::Error {
    rheplicant::Error::shape(name, format!("{rows} x {columns}"), expected)
}
