//! How far normal priors move the posterior's peak.

use faer::linalg::solvers::Solve;
use faer::{Col, Mat, Side};
use rheplicant::slices::{add_scaled, dot};

use crate::latent::{by_name, label};
use crate::optimise::{MAX_HESSIAN, white_hessian};
use crate::target::Point;
use crate::{Error, Evaluator, Factor, Identifiability, Map, Model, Result, Site, Target, Values};

/// The pull of the priors on the posterior's peak. Shifts are in posterior standard deviations.
#[derive(Clone, Debug)]
pub struct Sensitivity {
    /// The peak.
    pub mode: Values,
    /// The posterior standard deviation, from the curvature at the peak.
    pub sigma_post: Values,
    /// How far the priors moved the peak, to first order.
    pub shift_sigma: Values,
    /// The same, from a second fit without priors, if that fit succeeds.
    pub shift_sigma_refit: Option<Values>,
    /// Whether the two agree to 0.3%.
    pub verified: bool,
    /// The prior width that would move the peak by a tenth of a standard deviation.
    pub criterion_std: Values,
    sites: Vec<Site>,
    prior_sd: Col<f64>,
    /// The rest is in standard coordinates: the map from white ones, the likelihood's curvature in
    /// white ones, the peak without priors, and the posterior's widths.
    colour: Mat<f64>,
    curvature: Mat<f64>,
    unpulled: Col<f64>,
    widths: Col<f64>,
}

impl Sensitivity {
    /// The element that the priors move furthest, and its signed shift.
    pub fn worst(&self) -> (String, f64) {
        let shifts =
            self.shift_sigma.values().flat_map(|shift| shift.values().iter().copied()).enumerate();
        let (at, shift) = shifts.max_by(|a, b| a.1.abs().total_cmp(&b.1.abs())).unwrap_or_default();
        (label(&self.sites, at), shift)
    }

    /// The shifts if the prior of `name` had the standard deviation `sd`.
    pub fn shift_at(&self, name: &str, sd: f64) -> Result<Values> {
        let site = self.sites.iter().find(|site| site.name == name);
        let site =
            site.ok_or_else(|| rheplicant::Error::unknown("latent", name, self.mode.keys()))?;
        let sd = rheplicant::Error::require_positive("the prior's sd", sd)?;
        let precision = Col::from_fn(self.widths.nrows(), |i| {
            if site.range.contains(&i) { (self.prior_sd[i] / sd).powi(2) } else { 1.0 }
        });
        let pull = self.colour.transpose() * precision.as_diagonal();
        let shift = &self.colour
            * (&self.curvature + &pull * &self.colour)
                .partial_piv_lu()
                .solve(pull * -&self.unpulled);
        Ok(named(&self.sites, |i| shift[i] / self.widths[i]))
    }
}

fn named(sites: &[Site], entry: impl Fn(usize) -> f64) -> Values {
    by_name(sites, &(0..crate::latent::dimension(sites)).map(entry).collect::<Vec<_>>())
}

/// The likelihood alone, over standard coordinates whose prior is a standard normal.
struct WithoutPrior<'a>(&'a mut dyn Evaluator);

impl Evaluator for WithoutPrior<'_> {
    fn evaluate(&mut self, point: &[f64], gradient: &mut [f64]) -> Result<f64> {
        let value = self.0.evaluate(point, gradient)?;
        add_scaled(gradient, 1.0, point);
        Ok(value + 0.5 * dot(point, point))
    }

    fn curvature(&mut self, point: &[f64]) -> Result<Option<Factor>> {
        self.0.curvature(point)
    }
}

impl Model {
    /// How far the priors, which must all be normal and fixed, move the posterior's peak. It is
    /// deterministic, and takes up to 500 unknowns.
    pub fn prior_sensitivity(&self) -> Result<Sensitivity> {
        let all = self.all();
        let (dim, init) = (self.dim(), self.joint.space.flatten(&Values::new())?);
        let widths = |&index: &usize| {
            self.joint
                .space
                .normal_sd(index, &init, &all)?
                .ok_or_else(|| Error::NotGaussian(self.sites()[index].name.clone()))
        };
        let prior_sd = all.iter().map(widths).collect::<Result<Vec<_>>>()?.concat();
        let too_large = || Error::TooLarge { task: "prior sensitivity", latents: self.names(&all) };
        if dim > MAX_HESSIAN {
            return Err(too_large());
        }
        let (map, mut evaluator) = (Map::default(), self.evaluator()?);
        let peak = map.optimise(self, &rheplicant::Key::new(0).into())?.swap_remove(0);
        let factor = peak.factor.ok_or_else(too_large)?;
        let names: Vec<_> = self.sites().iter().map(|site| &*site.name).collect();
        let report =
            self.identifiability(&names, &self.to_physical(&peak.point)?, Identifiability::RTOL)?;
        if report.rank() < dim {
            return Err(Error::Degenerate(report.to_string()));
        }
        let colour = factor.inverse_matrix();
        let hessian = white_hessian(&mut *evaluator, &peak.point, &factor)?;
        let curvature = &hessian - colour.transpose() * &colour;
        let inverse = |white: &Mat<f64>| {
            white
                .llt(Side::Lower)
                .map(|root| &colour * root.solve(colour.transpose()))
                .ok()
                .filter(|_| peak.converged)
        };
        let (covariance, unpulled_covariance) =
            inverse(&hessian).zip(inverse(&curvature)).ok_or(Error::NoPeak)?;
        // Newton steps with the true curvature take either peak to the limit of float64.
        let polish = |evaluator: &mut dyn Evaluator, start: Vec<f64>, covariance: &Mat<f64>| {
            let newton = |point: Point, _| {
                let step: Vec<_> = (covariance * faer::ColRef::from_slice(&point.gradient))
                    .iter()
                    .copied()
                    .collect();
                point.moved(evaluator, &step, 1.0)
            };
            let first = Point { gradient: vec![0.0; dim], x: start, value: 0.0 };
            (0..4).try_fold(first, newton).map(|point| Col::from_iter(point.x))
        };
        let mode = polish(&mut *evaluator, peak.point.clone(), &covariance)?;
        let mut bare = WithoutPrior(&mut *evaluator);
        let start = Point::new(&mut bare, peak.point)?;
        let refit =
            Some(map.climb(&mut bare, start, &vec![1e-12; dim])?).filter(|refit| refit.converged);
        let refit = refit
            .map(|refit| polish(&mut bare, refit.point, &unpulled_covariance))
            .transpose()?
            .filter(|refit| refit.is_all_finite());

        let (sites, widths) = (self.sites(), Col::from_fn(dim, |i| covariance[(i, i)].sqrt()));
        let shift = unpulled_covariance * -&mode;
        let agrees = |refit: &Col<f64>| {
            (0..dim).all(|i| {
                (shift[i] - mode[i] + refit[i]).abs()
                    <= 3e-3 * (mode[i] - refit[i]).abs() + 1e-6 * widths[i]
            })
        };
        Ok(Sensitivity {
            mode: self.to_physical(&mode.iter().copied().collect::<Vec<_>>())?,
            sigma_post: named(sites, |i| widths[i] * prior_sd[i]),
            shift_sigma: named(sites, |i| shift[i] / widths[i]),
            shift_sigma_refit: refit
                .as_ref()
                .map(|refit| named(sites, |i| (mode[i] - refit[i]) / widths[i])),
            verified: refit.as_ref().is_some_and(agrees),
            criterion_std: named(sites, |i| prior_sd[i] * (widths[i] * mode[i].abs() / 0.1).sqrt()),
            sites: sites.to_vec(),
            prior_sd: Col::from_iter(prior_sd),
            unpulled: mode - shift,
            colour,
            curvature,
            widths,
        })
    }
}
