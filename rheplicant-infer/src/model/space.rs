//! The latents of a model: from standard coordinates to physical values, and on to the prediction.

use burn::tensor::{Device, Tensor};
use indexmap::IndexMap;
use rheplicant::slices::largest;
use rheplicant::{AnyOperator, Array, Expr, Field, Operator, State};

use super::binding::Binding;
use crate::field_prior::{self, Whole};
use crate::latent::dimension;
use crate::prior::Family;
use crate::{Error, Prior, Result, Site, Values};

/// Values of the latents in tensor code.
pub(crate) type Fields = IndexMap<String, Field>;

pub(crate) struct Space {
    pub twin: AnyOperator,
    pub state: State,
    pub sites: Vec<Site>,
    pub priors: Vec<Option<Prior>>,
    /// Where there is one of these, `priors` has the prior of its standard coordinates.
    pub wholes: Vec<Option<Whole>>,
    pub declared_linear: Vec<bool>,
    pub regularised: Vec<bool>,
    pub init: Values,
    pub bindings: Vec<Binding>,
    /// Terms of the log density, and values to report. The one target of each is its name.
    pub factors: Vec<Binding>,
    pub records: Vec<Binding>,
}

impl Space {
    pub fn index(&self, name: &str) -> Result<usize> {
        Ok(self
            .init
            .get_index_of(name)
            .ok_or_else(|| rheplicant::Error::unknown("latent", name, self.init.keys()))?)
    }

    /// The formulas that a latent's prior reads.
    pub fn args(&self, index: usize) -> &[Expr] {
        field_prior::args(&self.priors[index], &self.wholes[index])
    }

    /// The inputs of a function, by name.
    pub fn named(&self, inputs: &[Tensor<2>]) -> Fields {
        self.sites
            .iter()
            .zip(inputs)
            .map(|(site, input)| (site.name.clone(), input.clone().into()))
            .collect()
    }

    /// A flat vector of physical values as fields on the host.
    pub fn fields(&self, values: &[f64]) -> Fields {
        self.sites.iter().map(|site| (site.name.clone(), site.array(values).into())).collect()
    }

    /// A flat vector of the values in `at`, and the starting values of the other latents.
    pub fn flatten(&self, at: &Values) -> Result<Vec<f64>> {
        at.keys().try_for_each(|name| self.index(name).map(drop))?;
        let mut flat = Vec::with_capacity(dimension(&self.sites));
        for (name, init) in &self.init {
            let value = at.get(name).unwrap_or(init);
            if value.shape() != init.shape() {
                let [found, expected] = [value.shape(), init.shape()]
                    .map(|[rows, columns]| format!("{rows} x {columns}"));
                return Err(Error::Latent {
                    latent: name.clone(),
                    error: rheplicant::Error::shape("the value", found, expected),
                });
            }
            flat.extend(value.values());
        }
        Ok(flat)
    }

    /// The centre and unit of the standard coordinates of a latent without a prior.
    fn own_scale(&self, index: usize) -> (Field, f64) {
        let size = largest(self.init[index].values());
        (self.init[index].clone().into(), if size > 0.0 { size } else { 1.0 })
    }

    /// Physical values from standard coordinates.
    pub fn physical(&self, standard: &[Tensor<2>]) -> rheplicant::Result<Fields> {
        let mut values = Fields::new();
        for (index, (name, u)) in self.named(standard).into_iter().enumerate() {
            let value = match &self.priors[index] {
                _ if let Some(whole) = &self.wholes[index] => {
                    whole.given(&values, self.state.grid())?.physical(&u)?
                }
                Some(prior) => prior.given(&values, self.state.grid())?.physical(&u),
                None => {
                    let (centre, unit) = self.own_scale(index);
                    centre + u * unit
                }
            };
            values.insert(name, value);
        }
        Ok(values)
    }

    /// Standard coordinates from physical values, which must lie inside their priors.
    pub fn standard(&self, values: &[f64]) -> Result<Vec<f64>> {
        let (mut earlier, mut flat) = (Fields::new(), Vec::<f64>::with_capacity(values.len()));
        for (index, (name, value)) in self.fields(values).into_iter().enumerate() {
            let u = match &self.priors[index] {
                _ if let Some(whole) = &self.wholes[index] => {
                    whole.given(&earlier, self.state.grid())?.standard(&value)?
                }
                Some(prior) => prior.given(&earlier, self.state.grid())?.standard(&value),
                None => {
                    let (centre, unit) = self.own_scale(index);
                    (&value - centre) / unit
                }
            };
            flat.extend(u.to_array()?.values());
            if let Some(at) = self.sites[index].range.clone().find(|&at| !flat[at].is_finite()) {
                let error = rheplicant::Error::setting(
                    "the value",
                    values[at],
                    "finite and strictly inside the prior's range",
                );
                return Err(Error::Latent { latent: name, error });
            }
            earlier.insert(name, value);
        }
        Ok(flat)
    }

    /// The width of each element's prior at physical `values`, if that prior is normal and depends on
    /// none of the latents `moving`.
    pub fn normal_sd(
        &self,
        index: usize,
        values: &[f64],
        moving: &[usize],
    ) -> Result<Option<Vec<f64>>> {
        let is_still = |prior: &Prior| {
            !prior.args().iter().flat_map(Expr::names).any(|name| {
                moving.iter().any(|&other| other < index && self.sites[other].name == name)
            })
        };
        let Some(prior) = self.priors[index]
            .as_ref()
            .filter(|prior| prior.family() == Some(Family::Normal) && is_still(prior))
            .filter(|_| self.wholes[index].is_none())
        else {
            return Ok(None);
        };
        let earlier = self.fields(values).into_iter().take(index).collect();
        Ok(Some(
            prior.given(&earlier, self.state.grid())?.args[1]
                .expand(self.sites[index].shape)
                .to_array()?
                .into_values(),
        ))
    }

    /// The value of a factor or a record.
    pub fn term(
        &self,
        term: &Binding,
        values: &Fields,
        device: &Device,
    ) -> rheplicant::Result<Field> {
        Ok(term.values(values, &self.state.for_engine(device))?[0].clone().into())
    }

    /// The sum of the factors.
    pub fn log_factor(&self, values: &Fields, device: &Device) -> rheplicant::Result<Field> {
        let add = |total: Field, factor: &Binding| {
            let blame = |error| rheplicant::Error::At {
                node: factor.targets[0].clone(),
                error: Box::new(error),
            };
            Ok(total + self.term(factor, values, device).map_err(blame)?.sum())
        };
        self.factors.iter().try_fold(Field::scalar(0.0), add)
    }

    /// Whether a factor or a penalty depends on a latent, directly or through the priors of others.
    pub fn is_factored(&self, index: usize) -> bool {
        let mut read: Vec<&str> = self.factors.iter().flat_map(Binding::reads).collect();
        // The density of standard coordinates depends on these, just as a factor would.
        read.extend(self.priors.iter().flatten().flat_map(Prior::shape_args).flat_map(Expr::names));
        for (later, site) in self.sites.iter().enumerate().skip(index + 1).rev() {
            if read.contains(&&*site.name) || self.is_penalised(later) {
                read.extend(self.args(later).iter().flat_map(Expr::names));
            }
        }
        read.contains(&&*self.sites[index].name)
    }

    /// The twin with these values bound into it, on the device of `state`.
    pub fn bound(&self, values: &Fields, state: &State) -> rheplicant::Result<AnyOperator> {
        let mut parameters = IndexMap::new();
        for binding in &self.bindings {
            parameters.extend(binding.values(values, state)?);
        }
        self.twin.bind(state.device(), &parameters)
    }

    /// The twin's output on its whole grid.
    pub fn predict(&self, values: &Fields, device: &Device) -> rheplicant::Result<Field> {
        let start = self.state.for_engine(device);
        let end = self.bound(values, &start)?.forward(&start)?;
        if end.mask(State::FLAGS) != start.mask(State::FLAGS) {
            let expected = "left alone by the twin of a model; flag the observations once, and \
                            give those flags to the noise model";
            return Err(rheplicant::Error::setting(
                "the mask of flags",
                "changed by a stage",
                expected,
            ));
        }
        Ok(end.data()?.expand(end.grid().shape()))
    }
}

/// `array` repeated to fill `shape`, if it can be.
pub(super) fn fill(array: &Array, shape: [usize; 2]) -> Option<Array> {
    let fits = (0..2).all(|axis| [1, shape[axis]].contains(&array.shape()[axis]));
    fits.then(|| Array::from_fn(shape, |row, column| array.at(row, column)))
}
