//! The latents of a model, their priors, and how they reach the twin's parameters.

use std::sync::Arc;

use burn::tensor::{Device, Tensor};
use indexmap::IndexMap;
use rheplicant::{AnyOperator, Array, Expr, Field, Operator, State};

use crate::field_prior::{self, Whole};
use crate::latent::dimension;
use crate::prior::{Applied, Family};
use crate::{Error, Prior, Result, Site, Values};

/// A latent without a prior still gets this much curvature, so that a solve is always defined.
const NO_PRIOR: f64 = 1e-12;

/// Values of the latents in tensor code.
pub(crate) type Fields = IndexMap<String, Field>;
pub(crate) type Closure = dyn Fn(&[Field]) -> rheplicant::Result<Vec<Field>> + Send + Sync;

#[derive(Clone)]
pub(crate) enum Source {
    /// One value, for every target.
    Formula(Expr),
    /// A value for each target, from these latents, or from what has taken their places.
    Closure(Vec<Expr>, Arc<Closure>),
}

#[derive(Clone)]
pub(crate) struct Binding {
    pub targets: Vec<String>,
    pub source: Source,
}

impl Binding {
    pub fn is_direct(&self, latent: &str) -> bool {
        matches!(&self.source, Source::Formula(formula) if formula.as_name() == Some(latent))
    }

    pub fn reads(&self) -> Vec<&str> {
        match &self.source {
            Source::Formula(formula) => formula.names(),
            Source::Closure(latents, _) => latents.iter().flat_map(Expr::names).collect(),
        }
    }

    pub fn formulas(&mut self) -> &mut [Expr] {
        match &mut self.source {
            Source::Formula(formula) => std::slice::from_mut(formula),
            Source::Closure(latents, _) => latents,
        }
    }

    pub fn values(
        &self,
        latents: &Fields,
        state: &State,
    ) -> rheplicant::Result<IndexMap<String, Tensor<2>>> {
        let values = match &self.source {
            Source::Formula(formula) => {
                vec![formula.eval(latents, Some(state.grid()))?; self.targets.len()]
            }
            Source::Closure(names, closure) => {
                let find = |arg: &Expr| match arg.as_name() {
                    Some(name) if !latents.contains_key(name) => {
                        Err(rheplicant::Error::unknown("latent", name, latents.keys()))
                    }
                    _ => arg.eval(latents, Some(state.grid())),
                };
                let args = names.iter().map(find).collect::<rheplicant::Result<Vec<_>>>()?;
                rheplicant_compile::stage(&self.targets.join(", "), || closure(&args))??
            }
        };
        if values.len() != self.targets.len() {
            return Err(rheplicant::Error::setting(
                "the number of values",
                values.len(),
                format!("{}, one for each target", self.targets.len()),
            ));
        }
        Ok(self
            .targets
            .iter()
            .cloned()
            .zip(values.iter().map(|value| value.to_device(state.device()).tensor()))
            .collect())
    }
}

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
        let size = crate::target::largest(self.init[index].values());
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

    /// The log prior, as a density over physical values.
    pub fn log_prior(&self, values: &Fields) -> rheplicant::Result<Field> {
        let (mut earlier, mut total) = (Fields::new(), Field::scalar(0.0));
        for (index, (name, value)) in values.iter().enumerate() {
            total = total + self.own_log_prior(index, value, &earlier)?;
            earlier.insert(name.clone(), value.clone());
        }
        Ok(total)
    }

    /// One latent's term of that.
    pub fn own_log_prior(
        &self,
        index: usize,
        value: &Field,
        earlier: &Fields,
    ) -> rheplicant::Result<Field> {
        match (&self.wholes[index], &self.priors[index]) {
            (Some(whole), _) => whole.given(earlier, self.state.grid())?.density(value),
            (_, Some(prior)) => Ok(prior.given(earlier, self.state.grid())?.density(value)),
            _ => Ok(Field::scalar(0.0)),
        }
    }

    /// The log prior, as a density over standard coordinates, less any [penalties](Self::penalties).
    pub fn standard_log_prior(&self, standard: &[Tensor<2>]) -> rheplicant::Result<Field> {
        let is_shaped = |prior: &Prior| !prior.shape_args().is_empty();
        let values = self.priors.iter().flatten().any(is_shaped).then(|| self.physical(standard));
        let (values, mut total) = (values.transpose()?.unwrap_or_default(), Field::scalar(0.0));
        for (index, (prior, u)) in self.priors.iter().zip(standard).enumerate() {
            let prior = match prior {
                Some(prior) if is_shaped(prior) => self.given(prior, &values, index)?,
                Some(prior) => prior.applied(Vec::new()),
                None => continue,
            };
            total = total + prior.standard_density(&u.clone().into());
        }
        Ok(total)
    }

    /// The prior of the latent at `index`, which sees only the `values` before it.
    pub fn given(
        &self,
        prior: &Prior,
        values: &Fields,
        index: usize,
    ) -> rheplicant::Result<Applied> {
        prior.given(&super::before(values, index), self.state.grid())
    }

    /// How many of `values` are not strictly inside the support of their priors.
    pub fn strays(&self, values: &Fields) -> rheplicant::Result<Field> {
        let mut priors =
            self.priors.iter().enumerate().filter_map(|(at, prior)| Some((at, prior.as_ref()?)));
        priors.try_fold(Field::scalar(0.0), |total, (index, prior)| {
            Ok(total + self.given(prior, values, index)?.strays(&values[index]))
        })
    }

    /// A latent's family and its arguments, if its elements are independent of each other and of
    /// all other latents.
    pub fn fixed_prior(&self, index: usize) -> Result<Option<(Family, Vec<Array>)>> {
        let prior = self.priors[index].as_ref().filter(|_| self.wholes[index].is_none());
        let Some(prior) = prior else { return Ok(None) };
        let is_fixed =
            prior.args().iter().flat_map(Expr::names).all(|name| self.index(name).is_err());
        let Some(family) = prior.family().filter(|_| is_fixed) else { return Ok(None) };
        let args = prior.given(&Fields::new(), self.state.grid())?.args;
        Ok(Some((family, args.iter().map(Field::to_array).collect::<Result<_, _>>()?)))
    }

    /// Refuses a flat prior.
    pub fn require_proper(&self) -> Result<()> {
        let is_flat = |prior: &Option<Prior>| prior.as_ref().is_some_and(|p| !p.base.is_proper());
        self.priors.iter().position(is_flat).map_or(Ok(()), |index| {
            let name = &self.sites[index].name;
            Err(Error::ImproperPrior(format!(
                "that of `{name}` is `flat`; use `uniform` or another"
            )))
        })
    }

    /// Roughly the curvature that the priors, times `weight`, give each standard coordinate.
    pub fn prior_precision(&self, weight: f64) -> Vec<f64> {
        let each = |(index, site): (usize, &Site)| {
            let has_width = self.is_penalised(index)
                || self.priors[index].as_ref().is_some_and(|prior| prior.base != Family::FREE);
            vec![if has_width { weight.max(NO_PRIOR) } else { NO_PRIOR }; site.range.len()]
        };
        self.sites.iter().enumerate().flat_map(each).collect()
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
