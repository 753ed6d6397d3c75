//! Peaks under a penalty with corners, whose curvature the Fisher information does not know.

use super::{Map, Optimum, distance, lbfgs};
use crate::annealed::Tempering;
use crate::model::View;
use crate::target::{Point, no_start};
use crate::{Driver, Evaluator, Model, Result, Target, Values};

/// L-BFGS goes on for up to so many rounds of so many steps.
const ROUNDS: usize = 20;
const STEPS: usize = 1000;

impl Map {
    /// As [`optimise`](Self::optimise), with more patience for corners. A score has one start.
    pub(crate) fn search(
        &self,
        target: &dyn Target,
        model: Option<&Model>,
        driver: &Driver,
    ) -> Result<Vec<Optimum>> {
        if let Some(model) = model.filter(|model| model.scored().is_some()) {
            return Ok(vec![Tempering::new(model)?.climb(self, driver)?]);
        }
        let Some(model) = model.filter(|model| model.unnormalised().is_some()) else {
            return self.optimise(target, driver);
        };
        // Corners make every start slow.
        let starts = self.starts.or_else(|| model.has_one_peak().then_some(1));
        let mut ends = Self { starts, ..self.clone() }.optimise(target, driver)?;
        ends[0] = self.persist(&mut *target.evaluator()?, ends[0].clone())?;
        Ok(ends)
    }

    /// `end`, carried further by L-BFGS until it converges or stops rising.
    fn persist(&self, evaluator: &mut dyn Evaluator, end: Optimum) -> Result<Optimum> {
        let (mut point, factor) = (Point::new(evaluator, end.point)?, end.factor);
        for _ in 0..ROUNDS {
            let before = point.value;
            if distance(&point, factor.as_ref()) > self.tolerance {
                point = lbfgs::climb(evaluator, point, factor.as_ref(), STEPS)?;
            }
            if point.value <= before {
                break;
            }
        }
        let distance = distance(&point, factor.as_ref());
        let (log_density, converged) = (point.value, distance <= self.tolerance);
        Ok(Optimum { point: point.x, log_density, distance, converged, factor })
    }
}

impl Model {
    /// The peak of the posterior that lies uphill of `start`, if the optimiser comes within
    /// `tolerance` standard deviations of it. [`Map`] searches more widely.
    pub fn peak(&self, start: &Values, tolerance: f64) -> Result<Option<Values>> {
        let (view, map) = (View { model: self, jacobian: false }, Map::default());
        let (map, mut evaluator) = (Map { tolerance, max_steps: 50, ..map }, view.evaluator()?);
        let start = Point::new(&mut *evaluator, self.to_standard(start)?)?;
        if !start.value.is_finite() {
            return Err(no_start(self, &start.x));
        }
        let end = map.climb(&mut *evaluator, start, &view.prior_precision())?;
        let end = map.persist(&mut *evaluator, end)?;
        end.converged.then(|| self.to_physical(&end.point)).transpose()
    }
}
