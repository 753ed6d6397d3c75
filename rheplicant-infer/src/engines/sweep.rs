//! One chain of a sampling plan.

use rheplicant::{Array, Key, Stream};

use crate::likelihood::Scale;
use crate::linear::{Conditional, Jacobian};
use crate::nuts::{Chain, Frame, Origin};
use crate::target::{Point, value_and_gradient};
use crate::{Evaluator, LinearBlock, Model, Plan, Result, Runner, Target};

/// What all chains share of one block's update.
#[expect(clippy::large_enum_variant, reason = "there is one for each block")]
pub(super) enum Update {
    Conjugate(LinearBlock),
    /// The origin whitens the block by its curvature with the other latents held.
    Gradient {
        positions: Vec<usize>,
        origin: Origin,
        steps: usize,
    },
}

impl Update {
    pub fn gradient(model: &Model, block: &[usize], centre: &[f64], steps: usize) -> Result<Self> {
        let mut jacobian =
            Jacobian::new(model, &model.joint.misfit(true, true)?.pushforward(block)?, block);
        jacobian.move_to(centre, model.precision(&model.physical_flat(centre)?)?)?;
        let (positions, ridge) = (model.positions(block), model.target().prior_precision());
        let factor = jacobian.factor()?.map(|factor| {
            factor.with_ridge(&positions.iter().map(|&at| ridge[at]).collect::<Vec<_>>())
        });
        Ok(Self::Gradient {
            origin: Origin::at(positions.iter().map(|&at| centre[at]).collect(), factor),
            positions,
            steps,
        })
    }
}

pub(super) struct Sweep {
    /// Physical values.
    pub values: Vec<f64>,
    pub log_density: f64,
    pub diverged: bool,
    /// For each block.
    pub acceptance: Vec<f64>,
}

impl Sweep {
    /// This sweep, answering also for one before it that is not kept.
    pub fn after(self, earlier: &Self) -> Self {
        Self { diverged: self.diverged || earlier.diverged, ..self }
    }
}

enum State<'a> {
    Conjugate {
        conditional: Box<Conditional<'a>>,
        /// The precision for proposals, where the true one depends on the block. It must not follow
        /// the block's own value, or the proposal's density would not cancel.
        frozen: Option<Array>,
    },
    Gradient {
        chain: Box<Chain>,
        positions: &'a [usize],
        origin: &'a Origin,
        steps: usize,
    },
}

pub(super) struct Walker<'a> {
    model: &'a Model,
    states: Vec<State<'a>>,
    joint: Joint,
    physical: Runner,
    stream: Stream,
    key: Key,
}

/// The model's density, and the chain's place in it.
struct Joint {
    density: Runner,
    point: Vec<f64>,
    gradient: Vec<f64>,
}

impl Joint {
    fn value(&mut self) -> Result<f64> {
        value_and_gradient(&mut self.density, &[&self.point], &mut self.gradient)
    }
}

/// The density of the unknowns at some positions, given the rest.
struct Given<'a>(&'a mut Joint, &'a [usize]);

impl Evaluator for Given<'_> {
    fn evaluate(&mut self, own: &[f64], gradient: &mut [f64]) -> Result<f64> {
        self.1.iter().zip(own).for_each(|(&at, &value)| self.0.point[at] = value);
        let value = self.0.value()?;
        self.1.iter().zip(gradient).for_each(|(&at, own)| *own = self.0.gradient[at]);
        Ok(value)
    }
}

impl<'a> Walker<'a> {
    /// `start` is the chain's origin, and whether to jitter it.
    pub fn new(
        plan: &'a Plan,
        model: &'a Model,
        updates: &'a [Update],
        start: (&Origin, bool),
        warmup: usize,
        key: Key,
    ) -> Result<Self> {
        let (mut stream, target) = (key.child(0).stream(), model.target());
        let white =
            start.0.first_point(&target, &mut *target.evaluator()?, start.1, &mut stream)?.x;
        let mut point = white.clone();
        start.0.locate(&white, &mut point);
        let mut joint = Joint {
            density: model.standard_density(true)?.runner(),
            gradient: point.clone(),
            point,
        };
        let mut states = Vec::new();
        for (update, index) in updates.iter().zip(1..) {
            states.push(match update {
                Update::Conjugate(block) => {
                    let follows = !matches!(model.joint.likelihood.scale, Scale::One)
                        && model.require_fixed_noise(&block.members).is_err();
                    let frozen = follows
                        .then(|| model.precision(&model.physical_flat(&start.0.centre)?))
                        .transpose()?;
                    let mut conditional = Box::new(block.conditional(&plan.cg)?);
                    if let Some(precision) = &frozen {
                        value_and_gradient(
                            &mut joint.density,
                            &[&start.0.centre],
                            &mut joint.gradient,
                        )?;
                        conditional.match_gradient(&start.0.centre, precision, &joint.gradient)?;
                    }
                    State::Conjugate { conditional, frozen }
                }
                Update::Gradient { positions, origin, steps } => {
                    let white =
                        origin.whiten(positions.iter().map(|&at| joint.point[at]).collect());
                    let mut given = Given(&mut joint, positions);
                    let mut frame = Frame::new(&mut given, origin);
                    let first = Point::new(&mut frame, white)?;
                    let chain = Chain::new(
                        &plan.nuts,
                        warmup * steps,
                        &mut frame,
                        first,
                        key.child(index).stream(),
                    )?;
                    // Finding a step size moved the joint point, and this puts it back.
                    Point::new(&mut frame, chain.point.x.clone())?;
                    State::Gradient { chain: Box::new(chain), positions, origin, steps: *steps }
                }
            });
        }
        Ok(Self {
            model,
            states,
            joint,
            physical: model.physical()?.runner(),
            stream,
            key: key.child(u64::MAX),
        })
    }

    pub fn sweep(&mut self) -> Result<Sweep> {
        let (mut acceptance, mut diverged, mut values) =
            (Vec::new(), false, vec![0.0; self.joint.point.len()]);
        for state in &mut self.states {
            acceptance.push(match state {
                State::Conjugate { conditional, frozen } => {
                    self.physical.run(&[&self.joint.point], &mut [&mut values])?;
                    let precision =
                        frozen.clone().map_or_else(|| self.model.precision(&values), Ok)?;
                    let (key, current) = (self.key.child(0), self.joint.point.clone());
                    self.key = self.key.child(1);
                    let proposal = conditional.propose(&current, precision, key)?;
                    let mut excess = |point: &[f64]| {
                        self.joint.point.copy_from_slice(point);
                        Ok::<_, crate::Error>(self.joint.value()? - conditional.log_density(point)?)
                    };
                    let log_ratio = -excess(&current)? + excess(&proposal)?;
                    let accepted = self.stream.uniform().ln() < log_ratio;
                    self.joint.point = if accepted { proposal } else { current };
                    f64::from(accepted)
                }
                State::Gradient { chain, positions, origin, steps } => {
                    let mut given = Given(&mut self.joint, positions);
                    let mut frame = Frame::new(&mut given, origin);
                    // The other blocks have moved, and with them the density and its gradient.
                    chain.point.update(&mut frame)?;
                    let transitions =
                        (0..*steps).map(|_| chain.step(&mut frame)).collect::<Result<Vec<_>>>()?;
                    chain.point.update(&mut frame)?;
                    diverged |= transitions.iter().any(|transition| transition.diverged);
                    transitions.iter().map(|transition| transition.acceptance).sum::<f64>()
                        / *steps as f64
                }
            });
        }
        self.physical.run(&[&self.joint.point], &mut [&mut values])?;
        Ok(Sweep { values, log_density: self.joint.value()?, diverged, acceptance })
    }
}
