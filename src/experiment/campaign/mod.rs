//! The `[campaign]` section, and the scopes of the latents.

mod fingerprint;
mod frame;
mod nights;
mod season;

use indexmap::IndexMap;
use rheplicant::{Array, Dimension, Expr};
use rheplicant_campaign::{Bank, Error, Factorization, Limits, Method, Reduction, Transition};
use rheplicant_infer::{Model, NoiseModel, Prior, Values};

pub use nights::Nights;

use super::twin::{unit_of, without};
use super::{Experiment, Item, latents};
use crate::failure::{Failure, Result};

pub const SECTION: &str = "campaign";
pub const KEYS: &[&str] = &[
    "templates",
    "freeze_noise",
    "basis",
    "inputs",
    "represents",
    "floors",
    "modelled",
    "bias_tolerance",
];

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Global,
    PerNight,
    Linked,
}

fn scope(latent: &Item) -> Result<Scope> {
    let names = [
        ("global", Scope::Global),
        ("per_night", Scope::PerNight),
        ("per_epoch", Scope::PerNight),
        ("linked", Scope::Linked),
    ];
    let scope = latent.optional("scope", |item| item.choice(&names))?.unwrap_or(Scope::Global);
    match latent.get("tau").filter(|_| scope != Scope::Linked) {
        Some(tau) => Err(tau.error("only a latent with scope = \"linked\" has a `tau`; add that")),
        None => Ok(scope),
    }
}

/// Whether a latent only sets how fast another drifts. One night says nothing of it.
pub(super) fn is_timescale(section: &Item, name: &str, latent: &Item) -> Result<bool> {
    let reads = |other: &Item| {
        let tau = other.get("tau").and_then(|tau| tau.formula().ok());
        tau.is_some_and(|tau| tau.names().contains(&name))
    };
    let is_bound = latent.get("into").or(latent.get("bind")).is_some();
    scope(latent).and(Ok(!is_bound && section.entries()?.values().any(reads)))
}

/// A setting of `[campaign]`.
fn setting<'a>(document: &'a Item, key: &str) -> Option<&'a Item> {
    document.get(SECTION)?.get(key)
}

/// The entries of one of its tables.
fn table<'a>(document: &'a Item, key: &str) -> Result<Vec<(&'a String, &'a Item)>> {
    Ok(setting(document, key).map(Item::entries).transpose()?.into_iter().flatten().collect())
}

impl Experiment {
    /// Whether any latent is new each night, or drifts.
    fn has_nuisances(&self) -> Result<bool> {
        let section = self.document.optional("latents", Item::entries)?;
        let scopes = section.into_iter().flatten().map(|(_, latent)| scope(latent));
        Ok(scopes.collect::<Result<Vec<_>>>()?.iter().any(|&own| own != Scope::Global))
    }

    /// The instrument and the latents, with no processing, no flags and a noise of 1. It is the same
    /// whatever a night's data are.
    pub fn bare_model(&self) -> Result<Model> {
        let (fit, grid) = (self.document.get("fit"), self.state.grid());
        let mut twin = self.twin.clone();
        for node in fit.and_then(|fit| fit.get("without")).map_or(&[][..], Item::each) {
            twin = node.blame(without(&twin, node.text()?))?;
        }
        let twin = twin.instrument().map_err(|error| self.locate(error.into()))?;
        let builder = Model::builder(twin.clone(), &self.state).execution(self.execution.clone());
        let section = self.document.require("latents")?;
        let builder = latents::declare(builder, section, &rheplicant::Operator::erase(twin), grid)?;
        let builder = super::factors::declare(builder, fit)?;
        let builder =
            builder.observe(Array::full(grid.shape(), 0.0), NoiseModel::homoscedastic(1.0));
        builder.build().map_err(|error| self.locate(error))
    }

    /// The latents of `model` by scope, with any that only set a transition.
    pub fn factorization(&self, model: &Model) -> Result<Factorization> {
        let mut parts = Factorization::of(model).map_err(|error| self.blame(error))?;
        let section = self.document.require("latents")?;
        for (name, item) in section.entries()? {
            if is_timescale(section, name, item)? {
                parts = parts.latent(name, latents::latent(item, None, None, self.state.grid())?);
            }
            parts = match scope(item)? {
                Scope::Global => parts,
                Scope::PerNight => parts.per_night(name),
                Scope::Linked => parts.linked(name, transition(item)?),
            };
        }
        for (product, globals) in table(&self.document, "represents")? {
            parts = parts.represents(product, globals.texts()?);
        }
        parts.build().map_err(|error| self.blame(error))
    }

    /// Refuses a field prior whose weight is left to the data. `run` chooses it from a night's own
    /// residuals, which the stored rows do not have.
    fn require_weights(&self) -> Result<()> {
        self.document
            .require("latents")?
            .entries()?
            .values()
            .try_for_each(super::fields::require_weight)
    }

    /// Where a basis is built or the noise is frozen: at a latent's `init`, or else the twin's own
    /// value, or else the prior's median.
    fn reference(&self, model: &Model) -> Result<Values> {
        let (section, mut values) = (self.document.require("latents")?, model.init().clone());
        let own = self.twin_values()?.into_iter();
        values.extend(own.filter(|(name, _)| section.nearest(&[name]).get("init").is_none()));
        Ok(values)
    }

    /// The unit of the parameter that a latent goes straight into, or else the one that `item` has.
    fn unit(&self, latent: &str, item: &Item) -> Result<Option<Dimension>> {
        let path = self.document.nearest(&["latents", latent]).optional("into", Item::texts)?;
        let own = path.and_then(|paths| unit_of(paths.first()?.rsplit('.').next()?));
        Ok(own.or(item.formula()?.dimension()))
    }

    fn reduction(&self, basis: &Item, model: &Model) -> Result<Reduction> {
        basis.keys(&["support", "size", "method", "bank", "frozen_tolerance"])?;
        let mut support = Vec::new();
        for (name, ends) in basis.require("support")?.entries()? {
            let [low, high] = ends.each() else { return Err(ends.expected("[least, greatest]")) };
            let [low, high] = [low, high].map(|end| end.quantity(self.unit(name, end)?));
            support.push((name, [low?, high?]));
        }
        let (usual, methods) =
            (Reduction::new(support), [("svd", Method::Svd), ("greedy", Method::Greedy)]);
        Ok(Reduction {
            reference: self.reference(model)?,
            size: basis.optional("size", Item::whole)?,
            method: basis.optional("method", |item| item.choice(&methods))?.unwrap_or(usual.method),
            bank: basis.optional("bank", Item::whole)?.map_or(usual.bank.clone(), Bank::Draws),
            ..usual
        })
    }

    /// What an audit `at` a point refuses.
    pub fn limits(&self, at: Values) -> Result<Limits> {
        let floor = |(name, item): (&String, &Item)| {
            Ok((name.clone(), item.quantity(self.unit(name, item)?)?))
        };
        let floors: Result<IndexMap<_, _>> =
            table(&self.document, "floors")?.into_iter().map(floor).collect();
        let modelled = setting(&self.document, "modelled").map(Item::texts).transpose()?;
        Ok(Limits {
            at,
            bias_tolerance: setting(&self.document, "bias_tolerance")
                .map(Item::number)
                .transpose()?,
            floors: floors?,
            modelled: modelled.into_iter().flatten().map(String::from).collect(),
        })
    }

    /// What `campaign add` would do, if the file is written for a campaign.
    pub fn describe_campaign(&self, model: &Model) -> Result<Option<String>> {
        if self.document.get(SECTION).is_none() && !self.has_nuisances()? {
            return Ok(None);
        }
        self.require_weights()?;
        let plan = nights::Plan::new(self, model.clone(), None)?;
        let term =
            plan.compressor.compress(&self.night(model)?).map_err(|error| self.blame(error))?;
        let how = match &plan.basis {
            Some(basis) => format!("on a reduced basis of {} rows", basis.rows().shape()[0]),
            None => "exactly".into(),
        };
        self.limits(Values::new())?;
        let size = term.form.dim();
        Ok(Some(format!("`campaign add` would compress each night {how}, to {size} x {size}.")))
    }

    /// Points an error of the campaign at the part of the experiment that it is about.
    pub fn blame(&self, error: Error) -> Failure {
        let place = |keys: &[&str]| self.document.nearest(keys);
        match error {
            Error::Model(rheplicant_infer::Error::Twin(own)) if own.node().is_none() => {
                place(&[SECTION]).error(own)
            }
            Error::Model(error) => self.locate(error),
            Error::Scope { ref latent, .. } => place(&["latents", latent]).error(&error),
            Error::NoGlobals => place(&["latents"]).error(error),
            Error::NotLinear(_) => place(&["latents"])
                .error(format!("{error}: add [campaign.basis], with the `support` of each global")),
            Error::VaryingNoise => {
                place(&["fit"]).error(format!("{error}: add freeze_noise = true under [campaign]"))
            }
            Error::Basis(_) => place(&[SECTION, "basis"]).error(error),
            error => Failure::new(error),
        }
    }
}

/// A linked latent's prior is what it has on any one night.
fn transition(latent: &Item) -> Result<Transition> {
    let text = latent.require("prior")?;
    let not_normal = || text.expected("normal(mean, sd), for a linked latent");
    let prior: Prior = text.blame(text.text().map_err(|_| not_normal())?.parse())?;
    let normal = prior.as_normal().ok_or_else(not_normal)?;
    let [mean, sd] = normal.map(Expr::clone);
    let tau = latent.require("tau")?;
    if tau.formula()?.dimension().is_some() {
        return Err(tau.expected("a plain number of nights"));
    }
    Ok(Transition::ornstein_uhlenbeck(tau.formula()?, sd).about(mean))
}
