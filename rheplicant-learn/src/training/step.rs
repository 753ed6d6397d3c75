//! A step of Adam as one compiled function, whose outputs are its next inputs.

use burn::tensor::Tensor;
use rheplicant::{Array, Batch, Field, Key, Shape, Stream};
use rheplicant_compile::Port;
use rheplicant_infer::{Adam, Site};

use super::objective::take;
use super::{Check, Minibatches, Objective, shuffle};
use crate::{Function, Result};

type Runner = rheplicant_compile::Runner<rheplicant::Error>;

/// The weights as one row, Adam's two moments, and the count of steps.
const STATE: usize = 4;

/// What a checkpoint holds of a `Stepper`.
pub(super) type Saved = (Vec<Array>, Vec<usize>, Stream);

pub(super) struct Stepper<'a> {
    minibatches: &'a Minibatches,
    steps: Vec<Runner>,
    scores: Vec<Runner>,
    state: Vec<Batch>,
    /// What is left of this pass: the numbers of fixed minibatches, or else rows.
    waiting: Vec<usize>,
    stream: Stream,
}

impl<'a> Stepper<'a> {
    pub fn new(objective: &'a Objective, start: &[Array], adam: Adam, key: Key) -> Result<Self> {
        let sites = sites(start);
        let flat = Array::row(start.iter().map(Array::values).collect::<Vec<_>>().concat());
        let (shape, zeros) = (flat.shape(), flat.map(|_| 0.0));
        let losses = match &objective.minibatches {
            Minibatches::Fixed(losses) => losses,
            Minibatches::Drawn { loss, .. } => std::slice::from_ref(loss),
        };
        let steps = losses.iter().map(|loss| Ok(step(loss, &sites, shape, adam)?.runner()));
        let score = |loss| Ok(on_row(loss, &sites, &[shape], |outputs, _| outputs)?.runner());
        Ok(Self {
            minibatches: &objective.minibatches,
            steps: steps.collect::<Result<_>>()?,
            scores: objective.scores.iter().map(score).collect::<Result<_>>()?,
            state: [flat, zeros.clone(), zeros, 0.0.into()].map(Batch::from).into(),
            waiting: Vec::new(),
            stream: key.stream(),
        })
    }

    pub fn save(&self) -> rheplicant_infer::Result<Saved> {
        let state = self.state.iter().map(Batch::read).collect::<Result<_, _>>()?;
        Ok((state, self.waiting.clone(), self.stream.clone()))
    }

    pub fn restore(&mut self, (state, waiting, stream): Saved) {
        self.state = state.into_iter().map(Batch::from).collect();
        (self.waiting, self.stream) = (waiting, stream);
    }

    pub fn weights(&self) -> Batch {
        self.state[0].clone()
    }

    /// The losses now, with `step` steps taken. Nothing else is read back during training.
    pub fn check(&mut self, step: usize) -> Result<Check> {
        let score = |runner: &mut Runner| Ok(runner.map(&self.state[..1])?[0].read()?.at(0, 0));
        let scores = self.scores.iter_mut().map(score).collect::<Result<Vec<_>>>()?;
        Ok(Check { step, training: scores[0], validation: scores[scores.len() - 1] })
    }

    pub fn advance(&mut self, count: usize) -> Result<()> {
        if matches!(self.minibatches, Minibatches::Fixed(losses) if losses.len() == 1) {
            self.state = self.steps[0].iterate(&self.state, count)?;
        } else {
            for _ in 0..count {
                let next = self.next_minibatch()?;
                self.state = self.steps[next].iterate(&self.state, 1)?;
            }
        }
        Ok(())
    }

    /// Readies a runner, and returns its number. Each pass has an order of its own.
    fn next_minibatch(&mut self) -> Result<usize> {
        let mut draw = |size: usize, all: &dyn Fn() -> Vec<usize>| {
            if self.waiting.len() < size {
                self.waiting = all();
                shuffle(&mut self.waiting, &mut self.stream);
            }
            self.waiting.split_off(self.waiting.len() - size)
        };
        match self.minibatches {
            Minibatches::Fixed(losses) => Ok(draw(1, &|| (0..losses.len()).collect())[0]),
            Minibatches::Drawn { tables, rows, size, .. } => {
                let rows = draw(*size, &|| rows.clone());
                for (port, table) in (STATE..).zip(tables) {
                    self.steps[0].set(port, take(table, &rows))?;
                }
                Ok(0)
            }
        }
    }
}

fn sites(weights: &[Array]) -> Vec<Site> {
    Site::pack(weights.iter().map(|array| ("", array.shape())))
}

/// The row `flat` as arrays shaped as those of `like`.
pub(super) fn unpack(flat: &Array, like: &[Array]) -> Vec<Array> {
    sites(like).iter().map(|site| site.array(flat.values())).collect()
}

fn step(loss: &Function, sites: &[Site], row: Shape, adam: Adam) -> Result<Function> {
    let gradient = loss.gradient(&(0..sites.len()).collect::<Vec<_>>())?;
    on_row(&gradient, sites, &[row, row, row, [1, 1]], move |outputs, state| {
        let [weights, mean, square, taken] =
            std::array::from_fn(|index| Field::from(state[index].clone()));
        // The loss itself is left out, and the work on it with it. One pass over all the weights is
        // quicker than one for each array.
        let parts = outputs.into_iter().skip(1).map(|part| part.reshape([1, -1]));
        let gradient = Tensor::cat(parts.collect(), 1).into();
        let (weights, [mean, square]) = adam.step(&weights, &gradient, [mean, square], &taken);
        [weights, mean, square, taken + 1.0].iter().map(Field::tensor).collect()
    })
}

/// A function of `hot` inputs, the first of which holds all the weights, and then of the slow inputs
/// of `inner`. It gives `finish` the outputs of `inner`, and its own inputs.
fn on_row(
    inner: &Function,
    sites: &[Site],
    hot: &[Shape],
    finish: impl Fn(Vec<Tensor<2>>, &[Tensor<2>]) -> Vec<Tensor<2>> + Send + Sync + 'static,
) -> Result<Function> {
    let slow = inner.ports()[sites.len()..].iter().cloned();
    let ports = hot.iter().copied().map(Port::hot).chain(slow).collect();
    let (called, sites, first_slow) = (inner.clone(), sites.to_vec(), hot.len());
    Ok(Function::new(ports, &inner.execution(), move |inputs, device| {
        let given = [&Site::split(&inputs[0], &sites), &inputs[first_slow..]].concat();
        Ok(finish(called.call(&given, device)?, inputs))
    })?)
}
