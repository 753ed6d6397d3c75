//! New models from old: each operation rewrites the declarations and builds them again.

use indexmap::IndexMap;
use rheplicant::{Array, Expr, Field, device, var};
use rheplicant_compile::Port;

use super::binding::{Binding, Source};
use super::space::fill;
use super::{Model, ModelBuilder};
use crate::error::require;
use crate::latent::dimension;
use crate::noise::Level;
use crate::prior::Family;
use crate::rows::{join, split};
use crate::{Error, Function, Latent, Posterior, Prior, Result, Site, Values};

/// A latent, a factor or a record, at one point.
#[derive(Clone, Debug, PartialEq)]
pub struct Traced {
    /// Its value.
    pub value: Array,
    /// What it adds to the log posterior: a latent's log prior, or a factor's sum.
    pub log_density: f64,
}

impl Model {
    /// The model with a latent held at `value`, which is repeated to fill its shape. Its prior is
    /// dropped, so the value says nothing of the latents that the prior depends on.
    pub fn fix(&self, name: &str, value: impl Into<Array>) -> Result<Self> {
        let (index, value) = self.constant(name, value.into())?;
        self.declarations().replace(index, None, value.into())?.build()
    }

    /// The model with a latent measured to be `value`. Its prior at that value becomes a factor of
    /// the same name, which informs the latents that the prior depends on.
    pub fn observe(&self, name: &str, value: impl Into<Array>) -> Result<Self> {
        let (index, value) = self.constant(name, value.into())?;
        self.to_standard(&Values::from([(name.into(), value.clone())]))?;
        let prior = self.movable_prior(index)?;
        let declared = self.declarations().replace(index, None, value.clone().into())?;
        declared.measure(name, value, prior.clone()).build()
    }

    /// The model with another prior on the latent `name`, which keeps its shape and its start.
    pub fn with_prior(&self, name: &str, prior: impl Into<Latent>) -> Result<Self> {
        let (index, mut declared) = (self.joint.space.index(name)?, self.declarations());
        let (own, new) = (&mut declared.latents[index].1, prior.into());
        own.regularised |= new.regularised;
        (own.prior, own.whole) = (new.prior, new.whole);
        declared.build()
    }

    /// The model with one more [factor](ModelBuilder::factor).
    pub fn factor(&self, name: &str, log_density: Expr) -> Result<Self> {
        self.declarations().factor(name, self.expand(&log_density)).build()
    }

    /// The model with one more [record](ModelBuilder::record).
    pub fn record(&self, name: &str, value: Expr) -> Result<Self> {
        self.declarations().record(name, self.expand(&value)).build()
    }

    /// The model with a normal or log-normal latent written through a standard normal one,
    /// `NAME_white`, and itself recorded.
    ///
    /// Samplers work in that form in any case. This changes the density of the physical values, and
    /// gives it a peak where a hierarchical prior's own has a spike at a width of zero.
    pub fn non_centre(&self, name: &str) -> Result<Self> {
        let (index, white) = (self.joint.space.index(name)?, format!("{name}_white"));
        let (prior, site) = (self.movable_prior(index)?, &self.sites()[index]);
        let [mean, sd] = match (prior.family(), prior.args()) {
            (Some(Family::Normal | Family::LogNormal), [mean, sd]) => [mean, sd].map(Expr::clone),
            _ => {
                return Err(refusal(
                    name,
                    "its prior",
                    prior.name().into(),
                    "normal or log-normal to be non-centred",
                ));
            }
        };
        let value = mean + sd * var(&white);
        let value = if prior.is_gaussian() { value } else { value.exp() };
        let start = site.array(&self.to_standard(&Values::new())?);
        let mut latent = Latent::new(Prior::normal(0.0, 1.0)).init(start);
        latent.regularised = self.joint.space.regularised[index];
        let mut declared = self.declarations();
        // A latent that reached the data only through this prior must not now be tested against them.
        for (name, parent) in &mut declared.latents {
            let is_bound =
                declared.bindings.iter().any(|binding| binding.reads().contains(&&**name));
            parent.regularised |= !is_bound && value.names().contains(&&**name);
        }
        declared.replace(index, Some((white, latent)), value.clone())?.record(name, value).build()
    }

    /// Every latent, factor and record at `at`. Their log densities and the
    /// [log-likelihood](Self::density) add up to the log posterior, less any Jeffreys prior.
    pub fn trace(&self, at: &Values) -> Result<IndexMap<String, Traced>> {
        let (space, mut sites) = (&self.joint.space, IndexMap::new());
        let (point, mut earlier) = (space.flatten(at)?, IndexMap::new());
        space.standard(&point)?;
        let mut add = |name: &String, value: &Field, log_density: Field| -> Result<()> {
            let (value, log_density) = (value.to_array()?, log_density.to_array()?.at(0, 0));
            sites.insert(name.clone(), Traced { value, log_density });
            Ok(())
        };
        for (index, (name, value)) in space.fields(&point).into_iter().enumerate() {
            add(&name, &value, space.own_log_prior(index, &value, &earlier)?)?;
            earlier.insert(name, value);
        }
        for (terms, counts) in [(&space.factors, true), (&space.records, false)] {
            for term in terms {
                let value = space.term(term, &earlier, &device::cpu())?;
                add(&term.targets[0], &value, if counts { value.sum() } else { 0.0.into() })?;
            }
        }
        Ok(sites)
    }

    /// The records at each draw of `posterior`, as a posterior of their own with the same chains.
    pub fn recorded(&self, posterior: &Posterior) -> Result<Posterior> {
        let (space, dim) = (self.joint.space.clone(), dimension(self.sites()));
        require(
            !space.records.is_empty(),
            "the list of records",
            "empty",
            "one or more; add them with `record`",
        )?;
        self.require_own(posterior)?;
        let traced = self.trace(&Values::new())?;
        let names = space.records.iter().map(|record| &record.targets[0]);
        let sites = Site::pack(names.map(|name| (name, traced[name].value.shape())));
        let [chains, draws] = posterior.shape();
        crate::posterior::check_draws(chains, draws.max(4), dimension(&sites))?;
        let function =
            Function::new(vec![Port::hot([1, dim])], &self.joint.execution, move |row, device| {
                let values = space.named(&split(&row[0], &space.sites));
                let each = space
                    .records
                    .iter()
                    .map(|record| Ok(space.term(record, &values, device)?.tensor()));
                Ok(vec![join(each.collect::<rheplicant::Result<Vec<_>>>()?)])
            })?;
        // The best point goes last.
        let row =
            |index| if index < chains * draws { posterior.draw(index) } else { &posterior.best };
        let points = Array::from_fn([chains * draws + 1, dim], |index, i| row(index)[i]);
        let mut values = function.runner().map(&[points.into()])?[0].read()?.into_values();
        let best = values.split_off(chains * draws * dimension(&sites));
        let mut recorded = posterior.clone().with_draws(&posterior.engine, &sites, values);
        (recorded.best, recorded.exact) = (best, None);
        Ok(recorded)
    }

    fn declarations(&self) -> ModelBuilder {
        let mut declared = (*self.declared).clone();
        declared.observed.iter_mut().for_each(|(data, _)| *data = self.data().clone());
        // The rule that infers a shape looks at bindings, which an operation may rewrite.
        let sites = declared.latents.iter_mut().zip(self.sites());
        sites.for_each(|((_, latent), site)| latent.shape = Some(site.shape));
        declared
    }

    /// `formula`, with the records that it names written out.
    fn expand(&self, formula: &Expr) -> Expr {
        formula.substitute(&|name| match &self
            .joint
            .space
            .records
            .iter()
            .find(|record| record.targets[0] == name)?
            .source
        {
            Source::Formula(value) => Some(value.clone()),
            Source::Closure(..) => None,
        })
    }

    fn constant(&self, name: &str, value: Array) -> Result<(usize, Array)> {
        let index = self.joint.space.index(name)?;
        let [shape, found] = [self.sites()[index].shape, value.shape()];
        if let Some(bad) = value.values().iter().find(|value| !value.is_finite()) {
            return Err(refusal(name, "the value", bad.to_string(), "finite"));
        }
        let expected = format!("one number or {} x {}, the latent's shape", shape[0], shape[1]);
        let mismatch =
            || refusal(name, "the value", format!("{} x {}", found[0], found[1]), &expected);
        Ok((index, fill(&value, shape).ok_or_else(mismatch)?))
    }

    /// A latent's prior, if its arguments mean the same in a formula that sees all latents.
    fn movable_prior(&self, index: usize) -> Result<&Prior> {
        let name = &self.sites()[index].name;
        if self.joint.space.wholes[index].is_some() {
            let found = "on the whole field".into();
            return Err(refusal(
                name,
                "its prior",
                found,
                "on each element for this; or use `fix`",
            ));
        }
        let prior = self.joint.space.priors[index].as_ref();
        let prior = prior
            .ok_or_else(|| refusal(name, "its prior", "missing".into(), "given; or use `fix`"))?;
        let is_later = |used: &&str| self.sites()[index..].iter().any(|site| site.name == *used);
        match prior.args().iter().flat_map(Expr::names).find(is_later) {
            Some(used) => Err(refusal(
                name,
                "a name in its prior",
                used.into(),
                "either the grid's or a latent's; rename that latent",
            )),
            None => Ok(prior),
        }
    }
}

fn refusal(latent: &str, name: &str, found: String, expected: &str) -> Error {
    Error::Latent {
        latent: latent.into(),
        error: rheplicant::Error::setting(name, found, expected),
    }
}

impl ModelBuilder {
    /// Puts `value` wherever the latent at `index` is read, and `heir` in its place among the latents.
    fn replace(
        mut self,
        index: usize,
        heir: Option<(String, Latent)>,
        value: Expr,
    ) -> Result<Self> {
        let name = self.latents[index].0.clone();
        let rewrite =
            |formula: &Expr| formula.substitute(&|used| (used == name).then(|| value.clone()));
        for (_, latent) in &mut self.latents[index + 1..] {
            // It had a parent, and its prior is still meant to constrain it.
            latent.regularised |= latent.args().iter().any(|arg| arg.names().contains(&&*name));
            latent.rewrite_args(rewrite);
        }
        self.latents.splice(index..=index, heir);
        let terms = self.bindings.iter_mut().chain(&mut self.factors).chain(&mut self.records);
        terms.flat_map(Binding::formulas).for_each(|formula| *formula = rewrite(formula));
        if let Some((_, noise)) = &mut self.observed
            && let Level::Inferred(sigma) = &noise.level
        {
            let sigma = rewrite(sigma);
            noise.level =
                match self.latents.iter().any(|(name, _)| sigma.names().contains(&&**name)) {
                    true => Level::Inferred(sigma),
                    false => Level::Fixed(sigma.eval(&IndexMap::new(), Some(self.state.grid()))?),
                };
        }
        Ok(self)
    }
}
