//! A step of Adam as one compiled function, whose outputs are its next inputs.

use burn::tensor::Tensor;
use rheplicant::{Array, Batch, Field, Key, Shape, Stream};
use rheplicant_compile::Port;
use rheplicant_infer::{Adam, Site};

use super::objective::take;
use super::{Minibatches, Objective, shuffle};
use crate::{Function, Result};

type Runner = rheplicant_compile::Runner<rheplicant::Error>;

/// The weights as one row, Adam's two moments, the count of steps, and the sum of their losses.
const STATE: usize = 5;

pub(super) struct Stepper<'a> {
    minibatches: &'a Minibatches,
    steps: Vec<Runner>,
    score: Runner,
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
        let score = on_row(&objective.score, &sites, &[shape], |outputs, _| outputs)?;
        Ok(Self {
            minibatches: &objective.minibatches,
            steps: steps.collect::<Result<_>>()?,
            score: score.runner(),
            state: [flat, zeros.clone(), zeros, 0.0.into(), 0.0.into()].map(Batch::from).into(),
            waiting: Vec::new(),
            stream: key.stream(),
        })
    }

    pub fn weights(&self) -> Batch {
        self.state[0].clone()
    }

    pub fn score(&mut self) -> Result<f64> {
        Ok(self.score.map(&self.state[..1])?[0].read()?.at(0, 0))
    }

    /// Takes `count` steps, and returns their mean loss. Nothing else is read back.
    pub fn advance(&mut self, count: usize) -> Result<f64> {
        self.state[STATE - 1] = Array::scalar(0.0).into();
        if matches!(self.minibatches, Minibatches::Fixed(losses) if losses.len() == 1) {
            self.state = self.steps[0].iterate(&self.state, count)?;
        } else {
            for _ in 0..count {
                let next = self.next_minibatch()?;
                self.state = self.steps[next].iterate(&self.state, 1)?;
            }
        }
        Ok(self.state[STATE - 1].read()?.at(0, 0) / count as f64)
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
    on_row(&gradient, sites, &[row, row, row, [1, 1], [1, 1]], move |mut outputs, state| {
        let [weights, mean, square, taken, total] =
            std::array::from_fn(|index| Field::from(state[index].clone()));
        let loss = Field::from(outputs.remove(0));
        // One pass over all the weights is quicker than one for each array.
        let gradient = Tensor::cat(outputs.into_iter().map(|g| g.reshape([1, -1])).collect(), 1);
        let (weights, [mean, square]) =
            adam.step(&weights, &gradient.into(), [mean, square], &taken);
        [weights, mean, square, taken + 1.0, total + loss].iter().map(Field::tensor).collect()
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
        let part = |site: &Site| {
            inputs[0].clone().narrow(1, site.range.start, site.range.len()).reshape(site.shape)
        };
        let given: Vec<_> = sites.iter().map(part).chain(inputs[first_slow..].to_vec()).collect();
        Ok(finish(called.call(&given, device)?, inputs))
    })?)
}
