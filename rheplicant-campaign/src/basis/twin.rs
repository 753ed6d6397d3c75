//! The prediction of a night as a function of the globals, with the nuisances held still.

use rheplicant::{Field, Key};
use rheplicant_compile::Linearity;
use rheplicant_infer::{Model, Site, Values};

use super::dictionary::inner;
use crate::error::quoted;
use crate::factorization::columns;
use crate::form::flatten;
use crate::{Error, Factorization, Function, Result, Support};

#[derive(Clone)]
pub(crate) struct Twin {
    predict: Function,
    derivative: Function,
    sites: Vec<Site>,
    /// The reference point, over all the model's latents.
    anchor: Vec<f64>,
    /// The globals that move the prediction, in the campaign's order.
    pub globals: Vec<Site>,
    nuisances: Vec<Site>,
}

impl Twin {
    /// A latent left out of `reference` has its starting value.
    pub fn new(model: &Model, parts: &Factorization, reference: &Values) -> Result<Self> {
        let (sites, predict) = (model.sites().to_vec(), model.prediction().clone());
        parts.check_night(&columns(&sites))?;
        if let Some(name) = reference.keys().find(|&name| !model.init().contains_key(name)) {
            return Err(rheplicant::Error::unknown("latent", name, model.init().keys()).into());
        }
        let mut at = model.init().clone();
        at.extend(reference.clone());
        let index = |name: &String| model.init().get_index_of(name);
        let moves = |&index: &usize| match predict.linearity(0, &[index]) {
            None | Some(Linearity::Constant) => !parts.0.parents.contains(&sites[index].name),
            Some(_) => true,
        };
        let globals = parts.layout().globals.iter().filter_map(|own| index(&own.0)).filter(moves);
        let nuisances = parts.layout().nuisances();
        let nuisances = nuisances.iter().filter_map(|own| index(&own.0));
        Ok(Self {
            globals: globals.map(|index| sites[index].clone()).collect(),
            nuisances: nuisances.map(|index| sites[index].clone()).collect(),
            anchor: flatten(&columns(&sites), &at)?,
            derivative: predict.pushforward(&(0..sites.len()).collect::<Vec<_>>())?,
            predict,
            sites,
        })
    }

    pub fn anchor(&self) -> &[f64] {
        &self.anchor
    }

    /// The reference values of the latents that move the prediction.
    pub fn reference(&self) -> Values {
        let moving = self.globals.iter().chain(&self.nuisances);
        moving.map(|site| (site.name.clone(), site.array(&self.anchor))).collect()
    }

    pub fn nuisance_values(&self) -> impl Iterator<Item = f64> {
        self.nuisances.iter().flat_map(|site| site.range.clone()).map(|at| self.anchor[at])
    }

    /// The reference point, with the globals moved to `at`.
    pub fn point(&self, at: &Values) -> Result<Vec<f64>> {
        let (mut point, values) = (self.anchor.clone(), flatten(&columns(&self.globals), at)?);
        let places = self.globals.iter().flat_map(|site| site.range.clone());
        places.zip(values).for_each(|(place, value)| point[place] = value);
        Ok(point)
    }

    pub fn predict(&self, points: &[Vec<f64>]) -> Result<Vec<Vec<f64>>> {
        let mut runner = self.predict.runner();
        points
            .iter()
            .map(|point| Ok(runner.evaluate(&[point])?.swap_remove(0).into_values()))
            .collect()
    }

    /// The prediction in tensor code, from the value of each of the `globals`.
    pub fn trace(&self, globals: &[Field]) -> rheplicant::Result<Field> {
        let device = globals[0].tensor().device();
        let input = |site: &Site| match self.globals.iter().position(|own| own == site) {
            Some(index) => globals[index].tensor(),
            None => site.array(&self.anchor).to_tensor(&device),
        };
        let inputs: Vec<_> = self.sites.iter().map(input).collect();
        Ok(self.predict.call(&inputs, &device)?.swap_remove(0).into())
    }

    /// The reference point, and each global moved wholly to each end of its support.
    fn probe_points(&self, support: &Support) -> Vec<Vec<f64>> {
        let ends = self.globals.iter().flat_map(|site| {
            support.get(&site.name).into_iter().flatten().map(|&end| {
                let mut point = self.anchor.clone();
                point[site.range.clone()].fill(end);
                point
            })
        });
        std::iter::once(self.anchor.clone()).chain(ends).collect()
    }

    /// The prediction at each probe.
    pub fn probes(&self, support: &Support) -> Result<Vec<Vec<f64>>> {
        self.predict(&self.probe_points(support))
    }

    /// The derivative by each element of the globals.
    pub fn scores(&self, point: &[f64]) -> Result<Vec<Vec<f64>>> {
        self.slopes(point, self.units(&self.globals))
    }

    pub fn nuisance_columns(&self) -> Result<Vec<Vec<f64>>> {
        self.slopes(&self.anchor, self.units(&self.nuisances))
    }

    fn units(&self, sites: &[Site]) -> impl Iterator<Item = Vec<f64>> {
        let places = sites.iter().flat_map(|site| site.range.clone());
        places.map(|at| (0..self.anchor.len()).map(|i| f64::from(i == at)).collect())
    }

    fn slopes(
        &self,
        point: &[f64],
        tangents: impl IntoIterator<Item = Vec<f64>>,
    ) -> Result<Vec<Vec<f64>>> {
        let mut runner = self.derivative.runner();
        for (index, site) in self.sites.iter().enumerate() {
            runner.set(index, site.array(point))?;
        }
        let slope =
            |tangent: Vec<f64>| Ok(runner.evaluate(&[&tangent])?.swap_remove(0).into_values());
        tangents.into_iter().map(slope).collect()
    }

    /// Refuses nuisances that do not add the same patterns, whatever the other latents are.
    pub fn require_additive(
        &self,
        model: &Model,
        support: &Support,
        weights: &[f64],
    ) -> Result<()> {
        let names: Vec<_> = self.nuisances.iter().map(|site| &*site.name).collect();
        if !names.is_empty() && !model.is_linear(&names)? {
            let problem =
                format!("the prediction is not linear in {}; make them global", quoted(names));
            return Err(Error::Basis(problem));
        }
        // Op by op the derivative is a finite difference.
        let tolerance = if self.predict.linearity(0, &[]).is_some() { 1e-9 } else { 1e-5 };
        let mut stream = Key::new(0).stream();
        for site in &self.nuisances {
            let mut tangent = vec![0.0; self.anchor.len()];
            tangent[site.range.clone()].fill_with(|| 1.0 + stream.uniform());
            let own = self.slopes(&self.anchor, [tangent.clone()])?.swap_remove(0);
            for point in &self.probe_points(support)[1..] {
                let mut change = self.slopes(point, [tangent.clone()])?.swap_remove(0);
                crate::add_scaled(&mut change, -1.0, &own);
                if inner(weights, &change, &change).sqrt()
                    > tolerance * inner(weights, &own, &own).sqrt()
                {
                    let problem = "changes the prediction by a pattern that depends on the globals, \
                                   so it cannot be integrated out; bind it so that it adds a fixed \
                                   pattern, or make it global";
                    return Err(Error::scope(&site.name, problem));
                }
            }
        }
        Ok(())
    }
}
