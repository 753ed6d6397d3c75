//! One chain of a sampling plan.

use rheplicant::{Array, Key, Stream};
use serde::{Deserialize, Serialize};

use super::update::{Given, Update};
use super::{BlockEngine, Plan};
use crate::likelihood::Scale;
use crate::linear::Conditional;
use crate::metropolis::{Archive, Kernel, Place};
use crate::nuts::{Chain, Frame, Origin};
use crate::target::Point;
use crate::{Evaluator, Model, Result, Target};

/// All of a chain that changes from sweep to sweep.
#[derive(Serialize, Deserialize)]
pub(super) struct State {
    point: Vec<f64>,
    stream: Stream,
    key: Key,
    /// For each block.
    tuned: Vec<Tuned>,
    pub sweeps: usize,
    /// Whether a trajectory has diverged since the last draw.
    diverged: bool,
    pub record: Record,
}

#[derive(Serialize, Deserialize)]
enum Tuned {
    Nothing,
    Nuts(Box<Chain>),
    Walk(Box<Kernel>, Archive),
}

/// What a chain keeps of its sweeps after the warm-up.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Record {
    /// Physical values.
    pub values: Vec<f64>,
    pub log_density: Vec<f64>,
    pub diverged: Vec<bool>,
    /// For each block, summed over the sweeps.
    pub acceptance: Vec<f64>,
}

/// A chain's working memory.
pub(super) struct Walker<'a> {
    plan: &'a Plan,
    target: &'a dyn Target,
    updates: &'a [Update<'a>],
    origin: &'a Origin,
    evaluator: Box<dyn Evaluator + 'a>,
    /// The density of the physical values, for closures.
    physical: Box<dyn Evaluator + 'a>,
    gradient: Vec<f64>,
    solvers: Vec<Option<Solver<'a>>>,
}

/// What a conjugate block proposes from.
struct Solver<'a> {
    model: &'a Model,
    conditional: Conditional<'a>,
    /// The precision for proposals, where the true one depends on the block. It must not follow the
    /// block's own value, or the proposal's density would not cancel.
    frozen: Option<Array>,
}

impl<'a> Walker<'a> {
    /// The second target is the first without its Jacobian.
    pub fn new(
        plan: &'a Plan,
        [target, physical]: [&'a dyn Target; 2],
        updates: &'a [Update<'a>],
        origin: &'a Origin,
    ) -> Result<Self> {
        let (mut evaluator, mut gradient) = (target.evaluator()?, origin.centre.clone());
        let solver = |update: &'a Update| {
            let Some((block, model)) = update.linear.as_ref().zip(target.model()) else {
                return Ok(None);
            };
            let follows = !matches!(model.joint.likelihood.scale, Scale::One)
                && model.require_fixed_noise(&block.members).is_err();
            let frozen = follows.then(|| model.precision(&model.physical_flat(&origin.centre)?));
            let (frozen, mut conditional) = (frozen.transpose()?, block.conditional(&plan.cg)?);
            if let Some(precision) = &frozen {
                evaluator.evaluate(&origin.centre, &mut gradient)?;
                conditional.match_gradient(&origin.centre, precision, &gradient)?;
            }
            Ok(Some(Solver { model, conditional, frozen }))
        };
        let (solvers, physical) =
            (updates.iter().map(solver).collect::<Result<_>>()?, physical.evaluator()?);
        Ok(Self { plan, target, updates, origin, evaluator, physical, gradient, solvers })
    }

    pub fn start(&mut self, jitter: bool, key: Key) -> Result<State> {
        let &mut Self { plan, target, updates, .. } = self;
        let (mut stream, warmup) = (key.child(0).stream(), plan.warmup());
        let gradient = updates.iter().any(|update| update.engine == BlockEngine::Gradient);
        let mut point = self.origin.first_place(target, gradient, jitter, &mut stream)?.0;
        let tuned = |(update, index): (&Update, u64)| {
            let (origin, own) = (&update.origin, update.own(&point));
            let (warmup, mut stream) = (warmup * update.steps, key.child(index).stream());
            Ok(match update.engine {
                BlockEngine::Gradient => {
                    let mut given = self.given(update, &mut point);
                    let mut frame = Frame::new(&mut given, origin);
                    let first = Point::new(&mut frame, origin.whiten(own.clone()))?;
                    let chain = Chain::new(&plan.nuts, warmup, &mut frame, first, stream)?;
                    given.set(&own);
                    Tuned::Nuts(Box::new(chain))
                }
                BlockEngine::Metropolis(moves) => {
                    let kernel =
                        Kernel::new(moves, own.len(), warmup, origin.factor.is_some(), true);
                    let draw = |stream: &mut Stream| update.own(&target.draw_prior(stream));
                    let seeded = || Archive::new(std::slice::from_ref(origin), draw, &mut stream);
                    Tuned::Walk(
                        Box::new(kernel),
                        moves.has_archive().then(seeded).unwrap_or_default(),
                    )
                }
                _ => Tuned::Nothing,
            })
        };
        let tuned = updates.iter().zip(1..).map(tuned).collect::<Result<Vec<_>>>()?;
        let record = Record { acceptance: vec![0.0; tuned.len()], ..Record::default() };
        Ok(State {
            point,
            stream,
            key: key.child(u64::MAX),
            tuned,
            sweeps: 0,
            diverged: false,
            record,
        })
    }

    fn given<'b>(&'b mut self, update: &'b Update, point: &'b mut [f64]) -> Given<'b> {
        let (evaluator, gradient) = (&mut *self.evaluator, &mut self.gradient[..]);
        Given { evaluator, point, gradient, positions: &update.positions }
    }

    pub fn sweep(&mut self, state: &mut State) -> Result<()> {
        let count = state.sweeps.checked_sub(self.plan.warmup());
        for index in 0..self.updates.len() {
            let acceptance = self.update(index, state)?;
            state.record.acceptance[index] += if count.is_some() { acceptance } else { 0.0 };
        }
        state.sweeps += 1;
        state.diverged &= count.is_some();
        if count.is_some_and(|count| (count + 1).is_multiple_of(self.plan.nuts.thin)) {
            let (at, record) = (state.record.values.len(), &mut state.record);
            record.values.extend_from_slice(&state.point);
            self.evaluator.physical(&state.point, &mut record.values[at..])?;
            record.log_density.push(self.evaluator.value(&state.point)?);
            record.diverged.push(std::mem::take(&mut state.diverged));
        }
        Ok(())
    }

    /// Moves one block, and returns the share of its steps that were accepted.
    fn update(&mut self, index: usize, state: &mut State) -> Result<f64> {
        let (update, ends_warmup) = (&self.updates[index], state.sweeps + 1 == self.plan.warmup());
        if let Some(solver) = &mut self.solvers[index] {
            return solver.update(&mut *self.evaluator, state).map(f64::from);
        }
        let State { point, stream, tuned, diverged, .. } = state;
        if let Some(gibbs) = &update.block.closure {
            let block = (&update.block.latents[..], &update.positions[..]);
            return gibbs
                .update((self.target, &mut *self.physical), block, point, stream)
                .map(f64::from);
        }
        let (own, mut accepted) = (update.own(point), 0.0);
        let mut given = self.given(update, point);
        match &mut tuned[index] {
            Tuned::Nothing => return update.resample(&mut given, stream).map(f64::from),
            Tuned::Nuts(chain) => {
                let mut frame = Frame::new(&mut given, &update.origin);
                // The other blocks have moved the density, and a closure may have moved this one.
                chain.point = Point::new(&mut frame, update.origin.whiten(own.clone()))?;
                for _ in 0..update.steps {
                    let transition = chain.step(&mut frame)?;
                    *diverged |= transition.diverged;
                    accepted += transition.acceptance;
                }
                let mut end = own;
                update.origin.locate(&chain.point.x, &mut end);
                given.set(&end);
            }
            Tuned::Walk(kernel, archive) => {
                let mut place = Place { value: given.value(&own)?, x: own };
                for _ in 0..update.steps {
                    let shape = (update.origin.factor.as_ref(), &*archive);
                    accepted += f64::from(kernel.step(&mut place, shape, &mut given, stream)?);
                }
                given.set(&place.x);
                archive.add([&place.x[..]], ends_warmup);
            }
        }
        Ok(accepted / update.steps as f64)
    }
}

impl Solver<'_> {
    fn update(&mut self, evaluator: &mut dyn Evaluator, state: &mut State) -> Result<bool> {
        let precision = match &self.frozen {
            Some(frozen) => frozen.clone(),
            None => {
                let mut values = state.point.clone();
                evaluator.physical(&state.point, &mut values)?;
                self.model.precision(&values)?
            }
        };
        let key;
        (key, state.key) = state.key.split();
        let proposal = self.conditional.propose(&state.point, precision, key)?;
        let mut excess = |point: &[f64]| -> Result<f64> {
            Ok(evaluator.value(point)? - self.conditional.log_density(point)?)
        };
        let log_ratio = -excess(&state.point)? + excess(&proposal)?;
        let accepted = state.stream.uniform().ln() < log_ratio;
        if accepted {
            state.point = proposal;
        }
        Ok(accepted)
    }
}
