//! Which latents hold for a campaign, which are new each night, and which drift.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexMap;
use rheplicant::{Expr, Field, Grid};
use rheplicant_infer::{Latent, Model, Site, Values};

use crate::chain::Formulas;
use crate::error::require;
use crate::form::{check_normal, width};
use crate::memory::prior_model;
use crate::{Column, Error, Layout, Nuisance, Result, Transition};

/// The most unknowns in a night. Its term then takes 128 MiB.
pub(crate) const MAX_WIDTH: usize = 4096;

/// The latents of a campaign, split by scope. Clones share it.
#[derive(Clone)]
pub struct Factorization(pub(crate) Arc<Parts>);

pub(crate) struct Parts {
    pub layout: Layout,
    pub globals: Vec<(String, Latent)>,
    /// The globals' prior, as a model with no data.
    pub prior: Model,
    /// The prior of the nuisances that terms carry.
    pub formulas: Formulas,
    /// The globals that set some prior or transition.
    pub parents: Vec<String>,
}

/// The declarations of a [`Factorization`]. A latent is global unless it is given another scope.
#[derive(Clone, Default)]
pub struct FactorizationBuilder {
    grid: Option<Grid>,
    latents: Vec<(String, Latent)>,
    scopes: Vec<(String, Option<Transition>)>,
    represents: BTreeMap<String, Vec<String>>,
}

impl Factorization {
    /// Starts with no latents. It needs no twin.
    pub fn builder() -> FactorizationBuilder {
        FactorizationBuilder::default()
    }

    /// Starts with the latents of the model of one night.
    pub fn of(model: &Model) -> Result<FactorizationBuilder> {
        let grid = Some(model.state().grid().clone());
        Ok(FactorizationBuilder { grid, latents: model.latents()?, ..Default::default() })
    }

    /// The names and shapes of the latents, by scope.
    pub fn layout(&self) -> &Layout {
        &self.0.layout
    }

    /// The prior of the globals, as a model with no data.
    pub fn prior(&self) -> &Model {
        &self.0.prior
    }

    /// The grid that priors are written on.
    pub(crate) fn grid(&self) -> &Grid {
        self.0.prior.state().grid()
    }

    /// Refuses columns that are not those of a night. Only a parent may be missing.
    pub(crate) fn check_night(&self, columns: &[Column]) -> Result<()> {
        let all = [self.layout().nuisances(), self.layout().globals.clone()].concat();
        if let Some((name, _)) = columns.iter().find(|column| !all.contains(column)) {
            return Err(Error::scope(name, "is not in the campaign with that shape; declare it"));
        }
        match all.iter().find(|own| !columns.contains(own) && !self.0.parents.contains(&own.0)) {
            Some((name, _)) => Err(Error::scope(name, "has no part in a night; give it one")),
            None => Ok(()),
        }
    }
}

pub(crate) fn columns(sites: &[Site]) -> Vec<Column> {
    sites.iter().map(|site| (site.name.clone(), site.shape)).collect()
}

pub(crate) fn fields(values: &Values) -> IndexMap<String, Field> {
    values.iter().map(|(name, value)| (name.clone(), value.clone().into())).collect()
}

impl FactorizationBuilder {
    /// Declares a latent.
    pub fn latent(mut self, name: &str, latent: impl Into<Latent>) -> Self {
        self.latents.push((name.into(), latent.into()));
        self
    }

    /// Makes a latent new each night. Its prior must be normal, and may depend on globals.
    ///
    /// A quantity that drifts must be [linked](Self::linked), or the error bars come out too small.
    pub fn per_night(mut self, name: &str) -> Self {
        self.scopes.push((name.into(), None));
        self
    }

    /// Makes a latent drift from night to night. The transition takes the place of its prior.
    pub fn linked(mut self, name: &str, transition: Transition) -> Self {
        self.scopes.push((name.into(), Some(transition)));
        self
    }

    /// Says that these globals model the error of an input product, which nights may then share.
    pub fn represents<S: Into<String>>(
        mut self,
        product: &str,
        globals: impl IntoIterator<Item = S>,
    ) -> Self {
        self.represents.insert(product.into(), globals.into_iter().map(Into::into).collect());
        self
    }

    /// Checks the declarations.
    pub fn build(self) -> Result<Factorization> {
        let grid = self.grid.clone().map_or_else(|| Grid::new([0.0], [1.0]), Ok)?;
        self.check_scopes()?;
        let is_global = |name: &str| self.scopes.iter().all(|scope| scope.0 != name);
        let globals: Vec<_> =
            self.latents.iter().filter(|own| is_global(&own.0)).cloned().collect();
        if globals.is_empty() {
            return Err(Error::NoGlobals);
        }
        let all = prior_model(&grid, &self.latents)?;
        let unknowns = width(&columns(all.sites()));
        let most = format!("at most {MAX_WIDTH}");
        require(unknowns <= MAX_WIDTH, "the number of unknowns in a night", unknowns, &most)?;

        let (mut parents, init) = (Vec::new(), fields(all.init()));
        // Whether the formulas read a global. They may read no other latent.
        let mut read = |owner: &str, formulas: &[&Expr]| {
            let names = formulas.iter().flat_map(|formula| formula.names());
            let names: Vec<_> = names.filter(|&name| init.contains_key(name)).collect();
            parents.extend(names.iter().map(|&name| name.to_owned()));
            match names.iter().find(|name| !is_global(name)) {
                Some(other) => Err(Error::scope(
                    owner,
                    format!("depends on `{other}`, which is not global; make that one global"),
                )),
                None => Ok(!names.is_empty()),
            }
        };
        let mut layout = Layout {
            globals: Vec::new(),
            linked: Vec::new(),
            pooled: Vec::new(),
            integrated: Vec::new(),
            represents: self.represents.clone(),
        };
        let mut formulas = Formulas::default();
        for ((name, latent), column) in self.latents.iter().zip(columns(all.sites())) {
            match self.scopes.iter().find(|scope| scope.0 == *name).map(|scope| &scope.1) {
                None => {
                    read(name, &latent.formulas().iter().collect::<Vec<_>>())?;
                    layout.globals.push(column);
                }
                Some(Some(transition)) => {
                    formulas.varies |= read(name, &transition.formulas())?;
                    formulas.linked = Some((column.clone(), transition.clone()));
                    layout.linked.push(column);
                }
                Some(None) => {
                    let problem =
                        "is integrated out each night, so it needs a normal prior on each element";
                    let normal = latent.as_normal().ok_or_else(|| Error::scope(name, problem))?;
                    if read(name, &normal)? {
                        formulas.varies = true;
                        formulas.pooled.push((column.clone(), normal.map(Expr::clone)));
                        layout.pooled.push(column);
                    } else {
                        layout.integrated.push(nuisance(column, normal, &grid)?);
                    }
                }
            }
        }
        let prior = prior_model(&grid, &globals)?;
        if let Err(error @ rheplicant_infer::Error::NoPrior(_)) =
            rheplicant_infer::Target::check_prior(&prior)
        {
            return Err(error.into());
        }
        for name in self.represents.values().flatten() {
            if !prior.init().contains_key(name) {
                return Err(Error::scope(name, "must be a global to represent an input"));
            }
        }
        formulas.law(prior.init(), &grid)?;
        Ok(Factorization(Arc::new(Parts { layout, globals, prior, formulas, parents })))
    }

    fn check_scopes(&self) -> Result<()> {
        let names = || self.latents.iter().map(|latent| &latent.0);
        for (index, (name, transition)) in self.scopes.iter().enumerate() {
            let earlier = &self.scopes[..index];
            if !names().any(|own| own == name) {
                return Err(rheplicant::Error::unknown("latent", name, names()).into());
            } else if earlier.iter().any(|scope| scope.0 == *name) {
                return Err(Error::scope(name, "is given two scopes; keep one"));
            } else if transition.is_some() && earlier.iter().any(|scope| scope.1.is_some()) {
                return Err(Error::scope(name, "is a second linked latent; join both in one list"));
            }
        }
        Ok(())
    }
}

/// A normal prior whose arguments read no latent.
pub(crate) fn nuisance(column: Column, normal: [&Expr; 2], grid: &Grid) -> Result<Nuisance> {
    let [mean, sd] = normal.map(|formula| {
        let field = formula.eval(&IndexMap::new(), Some(grid))?.expand(column.1);
        Ok::<_, Error>(field.to_array()?.into_values())
    });
    let (mean, sd) = (mean?, sd?);
    check_normal(&column.0, &mean, &sd).map(|()| Nuisance { column, mean, sd })
}
