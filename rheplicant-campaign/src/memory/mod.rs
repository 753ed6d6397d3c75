//! The posterior of a campaign: its archive, with the priors and the twin that a file does not hold.

mod model;
mod target;

use std::sync::{Arc, OnceLock};

use rheplicant::Array;
use rheplicant_infer::{Driver, Engine, Model, Posterior, Root, Site, Values};

pub(crate) use model::prior_model;

use crate::chain::{Chain, Law};
use crate::factorization::nuisance;
use crate::form::{flatten, width};
use crate::{
    Allow, Archive, Basis, Error, Factorization, Form, Function, Gaussian, Result, SIGNIFICANT,
    Smoothed, Term, add_scaled, dot,
};

/// What the nights so far say about the globals. It is a [`Target`](rheplicant_infer::Target).
///
/// The order of the nights does not matter, unless a latent is linked.
#[derive(Clone)]
pub struct Memory {
    parts: Factorization,
    archive: Archive,
    basis: Option<Basis>,
    built: OnceLock<Result<Arc<Built>>>,
}

/// What engines need, made when it is first needed.
struct Built {
    chain: Chain,
    /// At the globals' starting values, as the model has it.
    law: Law,
    model: Model,
    /// Only if globals set the law.
    inputs: Option<[Function; 2]>,
}

impl Memory {
    /// A memory of no nights.
    pub fn new(parts: &Factorization) -> Self {
        let archive = Archive::new(parts.layout());
        Self { parts: parts.clone(), archive, basis: None, built: OnceLock::new() }
    }

    /// A memory of no nights, which also takes terms on `basis`.
    pub fn with_basis(basis: &Basis) -> Result<Self> {
        let empty = Self::new(basis.parts());
        Ok(Self { archive: empty.archive.with_basis(basis)?, basis: Some(basis.clone()), ..empty })
    }

    /// The memory of stored nights. The priors of the globals, and the transition, may differ from
    /// those that they were compressed under. An archive with a basis needs the `model` of a night.
    pub fn open(archive: Archive, parts: &Factorization, model: Option<&Model>) -> Result<Self> {
        let archive = archive.under(parts.layout())?;
        let basis = model.map(|model| archive.basis(model, parts)).transpose()?.flatten();
        if basis.is_none() && archive.basis_facts().is_some() {
            return Err(Error::Basis(
                "it needs the model that it was built from; give that".into(),
            ));
        }
        Ok(Self { archive, basis, ..Self::new(parts) })
    }

    /// The nights.
    pub fn archive(&self) -> &Archive {
        &self.archive
    }

    /// The latents.
    pub fn factorization(&self) -> &Factorization {
        &self.parts
    }

    /// Takes in a night, in a time that does not grow with their number. A refusal changes nothing.
    pub fn remember(&mut self, term: Term) -> Result<()> {
        self.remember_with(term, Allow::default())
    }

    /// As [`remember`](Self::remember), with some refusals waived.
    pub fn remember_with(&mut self, term: Term, allow: Allow) -> Result<()> {
        self.archive.add(term, allow).map(|()| self.built = OnceLock::new())
    }

    fn built(&self) -> Result<&Built> {
        let build = || {
            let (parts, basis) = (&self.parts, self.basis.as_ref());
            let law = self.law(parts.prior().init())?;
            let chain = Chain::new(&self.archive, &law)?;
            let model = model::posterior_model(parts, basis, &chain.marginal(&law))?;
            let varies = parts.0.formulas.varies && !self.archive.entries().is_empty();
            let inputs = varies.then(|| target::inputs(parts, basis)).transpose()?;
            Ok(Arc::new(Built { chain, law, model, inputs }))
        };
        // Not `get_or_init`: a build may use the thread pool, whose jobs may come back here.
        if self.built.get().is_none() {
            _ = self.built.set(build());
        }
        self.built.wait().as_deref().map_err(Clone::clone)
    }

    /// Fits the globals with `engine`. The notes say if the best fit [misses](Self::misfit) the
    /// nights, or if the draws leave the support of a basis.
    pub fn sample(&self, engine: &dyn Engine, driver: impl Into<Driver>) -> Result<Posterior> {
        let built = self.built()?;
        if built.inputs.is_some() {
            built.model.check_identifiable()?;
        }
        let mut posterior = engine.fit(self, &driver.into())?;
        // An engine takes the stored rows for data, so its chi-squared is not that of the nights.
        posterior.fit = None;
        posterior.notes.retain(|note| !note.to_lowercase().contains("chi-squared"));
        let misfit = self.misfit(&posterior.best())?;
        if misfit > SIGNIFICANT {
            posterior.notes.push(format!("The best fit misses the nights by {misfit:.0} sigma."));
        }
        for (latent, share) in self.outside_support(&posterior)? {
            posterior.notes.push(format!(
                "{:.1}% of the draws of `{latent}` lie outside the support of the reduced basis.",
                100.0 * share
            ));
        }
        Ok(posterior)
    }

    /// The share of the draws of each global that leave the support of the basis, where any do.
    pub fn outside_support(&self, posterior: &Posterior) -> Result<Vec<(String, f64)>> {
        let mut shares = Vec::new();
        for (name, &[low, high]) in self.basis.iter().flat_map(Basis::support) {
            let draws = posterior.draws(name)?;
            let is_outside = |draw: &&[f64]| !draw.iter().all(|value| (low..=high).contains(value));
            let count = draws.values().chunks(draws.shape()[1]).filter(is_outside).count();
            shares.extend(
                (count > 0).then(|| (name.clone(), count as f64 / draws.shape()[0] as f64)),
            );
        }
        Ok(shares)
    }

    /// About how many standard deviations of the whole campaign the basis loses of the prediction
    /// `at` a point. It bounds the bias there, and is zero without a basis.
    pub fn truncation(&self, at: &Values) -> Result<f64> {
        let Some(basis) = &self.basis else { return Ok(0.0) };
        let (form, dictionary) = (self.marginal(at)?, basis.dictionary());
        let first = width(&self.parts.layout().globals);
        let weight = (first..form.dim()).map(|column| form.root.norm(column)).fold(0.0, f64::max);
        Ok(weight * dictionary.norm(&dictionary.loss(&basis.predict(&self.complete(at)?)?)))
    }

    /// `at`, with the others at the basis's reference point or else at their starting values.
    pub(crate) fn complete(&self, at: &Values) -> Result<Values> {
        let mut all =
            self.basis.as_ref().map_or_else(|| self.parts.prior().init().clone(), Basis::reference);
        if let Some(name) = at.keys().find(|&name| !all.contains_key(name)) {
            return Err(rheplicant::Error::unknown("global", name, all.keys()).into());
        }
        all.extend(at.clone());
        flatten(&self.parts.layout().globals, &all).map(|_| all)
    }

    pub(crate) fn law(&self, at: &Values) -> Result<Law> {
        self.parts.0.formulas.law(at, self.parts.grid())
    }

    /// The globals, and then the coefficients of any basis.
    pub(crate) fn coordinates(&self, at: &Values) -> Result<Vec<f64>> {
        let globals = flatten(&self.parts.layout().globals, at)?;
        let steps = self.basis.as_ref().map(|basis| basis.steps(at)).transpose()?;
        Ok([globals, steps.unwrap_or_default()].concat())
    }

    /// The likelihood with every nuisance integrated out, over the globals and then the coefficients
    /// of any basis. `at` must give the globals that set a nuisance's prior.
    pub fn marginal(&self, at: &Values) -> Result<Form> {
        let formulas = &self.parts.0.formulas;
        if let Some(name) = formulas
            .reads()
            .find(|&name| self.parts.prior().init().contains_key(name) && !at.contains_key(name))
        {
            return Err(Error::scope(
                name,
                "sets the prior of a nuisance, so it needs a value; give one",
            ));
        }
        let law = self.law(&self.complete(at)?)?;
        Ok(Chain::new(&self.archive, &law)?.marginal(&law))
    }

    /// The log-likelihood of all the nights, with every constant. `at` must give every global.
    pub fn log_likelihood(&self, at: &Values) -> Result<f64> {
        Ok(self.marginal(at)?.value(&self.coordinates(at)?))
    }

    /// That, plus the log prior of the globals.
    pub fn log_posterior(&self, at: &Values) -> Result<f64> {
        Ok(self.log_likelihood(at)? + self.parts.prior().density(at)?.log_posterior)
    }

    /// The Fisher information of the globals, without their prior. It holds none on those that only
    /// set a nuisance's prior. With a basis, `at` must give the globals that move the prediction.
    pub fn fisher(&self, at: &Values) -> Result<Array> {
        self.basis.iter().try_for_each(|basis| basis.twin().point(at).map(drop))?;
        Ok(self.linearised(at)?.expanded().0)
    }

    /// The likelihood of the globals, to first order about `at`.
    pub(crate) fn linearised(&self, at: &Values) -> Result<Form> {
        let form = self.marginal(at)?;
        let root = self.tangent(&self.complete(at)?)?.apply(form.root.rows(), 0);
        Ok(Form::of_root(self.parts.layout().globals.clone(), root, form.constant))
    }

    pub(crate) fn tangent(&self, at: &Values) -> Result<Tangent> {
        let globals = flatten(&self.parts.layout().globals, at)?;
        let (mut slopes, mut origin) = (vec![Vec::new(); globals.len()], Vec::new());
        if let Some(basis) = &self.basis {
            origin = basis.steps(at)?;
            let scores = basis.twin().scores(&basis.twin().point(at)?)?;
            for (position, score) in basis.positions().into_iter().zip(scores) {
                slopes[position] = basis.dictionary().project(&score);
                add_scaled(&mut origin, -globals[position], &slopes[position]);
            }
        }
        Ok(Tangent { slopes, origin })
    }

    /// The exact posterior and evidence, if every term is exact and every prior is a fixed normal.
    pub fn gaussian(&self) -> Result<Gaussian> {
        if self.basis.is_some() {
            return Err(Error::Basis("its posterior has no closed form; sample the memory".into()));
        }
        let not_normal = |name: &String| rheplicant_infer::Error::NotGaussian(name.clone());
        if let Some(name) = self.parts.0.parents.first() {
            return Err(Error::scope(
                name,
                "sets a prior, so there is no closed form; sample the memory",
            ));
        }
        let mut form = self.marginal(&Values::new())?;
        for ((name, latent), column) in
            self.parts.0.globals.iter().zip(&self.parts.layout().globals)
        {
            let normal = latent.as_normal().ok_or_else(|| not_normal(name))?;
            let prior = nuisance(column.clone(), normal, self.parts.grid())?;
            form = form.with_prior(name, &prior.mean, &prior.sd)?;
        }
        Ok(form.gaussian())
    }

    /// A linked latent, or a per-night one whose prior depends on globals, on every night. The globals
    /// are held `at` values that must give them all, so their own errors are left out.
    pub fn smooth(&self, latent: &str, at: &Values) -> Result<Smoothed> {
        let sites = Site::pack(self.parts.layout().carried());
        let unknown = || {
            rheplicant::Error::unknown(
                "stored nuisance",
                latent,
                sites.iter().map(|site| &site.name),
            )
        };
        let site = sites.iter().find(|site| site.name == latent).ok_or_else(unknown)?;
        let (coordinates, law) = (self.coordinates(at)?, self.law(at)?);
        Ok(Chain::new(&self.archive, &law)?.smooth(&law, &coordinates, site.range.clone()))
    }
}

/// The coefficients of a basis, to first order in the globals.
pub(crate) struct Tangent {
    /// By each element of the globals. It is empty for one that has no effect.
    slopes: Vec<Vec<f64>>,
    /// With the globals at zero.
    origin: Vec<f64>,
}

impl Tangent {
    /// From rows over `first` nuisances, the globals, the coefficients and the target, to a triangle
    /// without the coefficients.
    pub fn apply(&self, rows: &[Vec<f64>], first: usize) -> Root {
        let (count, mut root) =
            (first + self.slopes.len(), Root::zero(first + self.slopes.len() + 1));
        root.absorb(rows.len(), |i, j| {
            let (own, rest) = rows[i].split_at(count);
            match j.checked_sub(first) {
                None => own[j],
                Some(k) if j < count => own[j] + dot(rest, &self.slopes[k]),
                Some(_) => rest[self.origin.len()] - dot(rest, &self.origin),
            }
        });
        root
    }
}
