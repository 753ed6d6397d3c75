//! What all chains share of a block's update, and the density that the update sees.

use faer::Side;
use rheplicant::Stream;

use super::block::Resolved;
use super::{Block, BlockEngine};
use crate::importance::Student;
use crate::linear::Jacobian;
use crate::nuts::Origin;
use crate::{Evaluator, Factor, LinearBlock, Model, Result, Target};

pub(super) struct Update<'a> {
    pub block: &'a Block,
    pub engine: BlockEngine,
    pub positions: Vec<usize>,
    pub steps: usize,
    /// It whitens the block by its curvature with the other latents held. An importance proposal
    /// must cover every such conditional, and has the marginal widths.
    pub origin: Origin,
    pub linear: Option<LinearBlock>,
}

impl<'a> Update<'a> {
    pub fn new(
        block: &'a Block,
        resolved: Resolved,
        target: &dyn Target,
        whole: &Origin,
    ) -> Result<Self> {
        let Resolved { members, positions, engine, steps } = resolved;
        let own =
            |factor| Origin::at(positions.iter().map(|&at| whole.centre[at]).collect(), factor);
        let origin = match (engine, target.model()) {
            (BlockEngine::Conjugate | BlockEngine::Gibbs, _) => own(None),
            (BlockEngine::Gradient, Some(model)) => own(curvature(model, &members, &whole.centre)?),
            (BlockEngine::Importance, _) => whole.marginal(&positions),
            _ => own(whole.factor.as_ref().and_then(|factor| factor.given_rest(&positions))),
        };
        let model = target.model().filter(|_| engine == BlockEngine::Conjugate);
        let linear = model.map(|model| LinearBlock::new(model, &members)).transpose()?;
        Ok(Self { block, engine, positions, steps, origin, linear })
    }

    pub fn own(&self, point: &[f64]) -> Vec<f64> {
        self.positions.iter().map(|&at| point[at]).collect()
    }

    /// Chooses among the block's value and fresh points by their importance weights, which keeps the
    /// posterior exactly (Andrieu, Doucet & Holenstein 2010). Returns whether it took a fresh one.
    pub fn resample(&self, given: &mut Given, stream: &mut Stream) -> Result<bool> {
        let student = Student::new(std::slice::from_ref(&self.origin));
        let (mut chosen, mut highest, mut moved) =
            (self.own(given.point), f64::NEG_INFINITY, false);
        for step in 0..=self.steps {
            let own = if step == 0 { chosen.clone() } else { student.draw(stream) };
            // The highest of log weights with Gumbel noise is a draw in proportion to the weights.
            let noise = -(-crate::prior::open_uniform(stream).ln()).ln();
            let score = given.value(&own)? - student.log_density(&own) + noise;
            if score.is_finite() && score > highest {
                (chosen, highest, moved) = (own, score, step > 0);
            }
        }
        given.set(&chosen);
        Ok(moved)
    }

    /// The largest canonical correlation between a small block and all the other latents. Sweeps forget
    /// their past at the rate of its square.
    pub fn coupling(&self, whole: &Factor) -> Option<f64> {
        let is_known = self.positions.len() <= 200 && self.engine != BlockEngine::Importance;
        let given_rest = self.origin.factor.as_ref().filter(|_| is_known)?.to_matrix();
        let widening = &given_rest * whole.covariance_of(&self.positions) * given_rest.transpose();
        let widest = *widening.self_adjoint_eigenvalues(Side::Lower).ok()?.last()?;
        Some((1.0 - widest.recip()).max(0.0).sqrt())
    }
}

fn curvature(model: &Model, block: &[usize], centre: &[f64]) -> Result<Option<Factor>> {
    let derivative = model.joint.misfit(true, true)?.pushforward(block)?;
    let (mut jacobian, ridge) = (Jacobian::new(model, &derivative, block), model.prior_precision());
    jacobian.move_to(centre, model.precision(&model.physical_flat(centre)?)?)?;
    let ridge: Vec<_> = model.positions(block).iter().map(|&at| ridge[at]).collect();
    Ok(jacobian.factor()?.map(|factor| factor.with_ridge(&ridge)))
}

/// The density of the unknowns at some positions, given the rest of a point. Each call moves that point.
pub(super) struct Given<'a> {
    pub evaluator: &'a mut dyn Evaluator,
    pub point: &'a mut [f64],
    /// Room for the whole gradient.
    pub gradient: &'a mut [f64],
    pub positions: &'a [usize],
}

impl Given<'_> {
    pub fn set(&mut self, own: &[f64]) {
        self.positions.iter().zip(own).for_each(|(&at, &value)| self.point[at] = value);
    }
}

impl Evaluator for Given<'_> {
    fn evaluate(&mut self, own: &[f64], gradient: &mut [f64]) -> Result<f64> {
        self.set(own);
        let value = self.evaluator.evaluate(self.point, self.gradient)?;
        self.positions.iter().zip(gradient).for_each(|(&at, own)| *own = self.gradient[at]);
        Ok(value)
    }

    fn value(&mut self, own: &[f64]) -> Result<f64> {
        self.set(own);
        self.evaluator.value(self.point)
    }
}
