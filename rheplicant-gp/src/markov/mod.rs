//! Kernels on a line as state-space models, whose evidence and predictions cost O(N).

mod atom;
mod chain;

use std::f64::consts::TAU;
use std::sync::{Arc, Mutex, PoisonError};

use burn::tensor::Tensor;
use rheplicant::{Error, Field, Result, Shape};
use rheplicant_compile::{Error as OpError, HostOp, Operand};
use rheplicant_infer::kalman::Kalman;

use crate::dense::no_second_derivative;
use crate::kernel::{Leaf, Profile, harmonics, positive, scales};
use crate::regression::Given;
use crate::{Fields, Kernel, Points};
use atom::{Atom, Block};
use chain::{Inputs, MAX_DIM, Steps};

/// The share of a periodic kernel's variance that its series may leave out.
const TRUNCATION: f64 = 1e-10;
/// The harmonics kept where the smoothness is a latent, and the least smoothness that they serve.
const HARMONICS: usize = 18;
const LEAST_SMOOTHNESS: f64 = 0.5;
/// The most values that the filter may keep for its way back: 8 GiB.
const MAX_TAPE: usize = 1 << 30;

/// A kernel in its Markov form.
pub(crate) struct Form {
    blocks: Vec<Block>,
    /// A row with each block's variance and rates.
    parameters: Field,
    /// Whether a periodic kernel was cut short.
    pub is_series: bool,
}

/// A variance, and atoms with their rates.
type Product = (Field, Vec<(Atom, Field)>);

fn unsuited(found: impl ToString) -> Error {
    let expected = "sums and products of Matern, cosine, periodic, white and constant kernels, on \
                    one axis; or use the dense or sparse method";
    Error::setting("the kernel for the Markov method", found, expected)
}

impl Form {
    pub fn new(kernel: &Kernel, points: &Points, values: &Fields) -> Result<Self> {
        points.as_line().ok_or_else(|| unsuited(format!("on {} axes", points.axes())))?;
        let terms = kernel.terms().ok_or_else(|| unsuited("not stationary, or very long"))?;
        let (mut blocks, mut parameters, mut dim) = (Vec::new(), Vec::new(), 0);
        let (too_long, mut is_series) = (|| unsuited(format!("of over {MAX_DIM} states")), false);
        for term in terms {
            let mut products: Vec<Product> = vec![(Field::scalar(1.0), Vec::new())];
            for variance in term.variances {
                products[0].0 = &products[0].0 * positive("variance", variance, values)?;
            }
            for leaf in term.leaves {
                let parts = expand(leaf, values)?;
                is_series |= matches!(leaf, Leaf::Stationary(Profile::Periodic(_), ..));
                if products.len() * parts.len() > MAX_DIM {
                    return Err(too_long());
                }
                let pairs = products.iter().flat_map(|a| parts.iter().map(move |b| (a, b)));
                products = pairs.map(|(a, b)| (&a.0 * &b.0, [&a.1[..], &b.1].concat())).collect();
            }
            for (variance, factors) in products {
                let (atoms, rates): (Vec<_>, Vec<_>) = factors.into_iter().unzip();
                let size =
                    atoms.iter().fold(1, |size: usize, atom| size.saturating_mul(atom.dim()));
                blocks.push(Block { atoms, offset: dim, first: parameters.len() });
                parameters.extend(std::iter::once(variance).chain(rates));
                dim = Some(dim.saturating_add(size))
                    .filter(|&d| d <= MAX_DIM)
                    .ok_or_else(too_long)?;
            }
        }
        let form = Self { blocks, parameters: Field::stack(&parameters).transpose(), is_series };
        form.check_size(points.count()).map(|()| form)
    }

    /// The length of the state.
    pub fn dim(&self) -> usize {
        self.blocks.iter().map(Block::dim).sum()
    }

    fn check_size(&self, count: usize) -> Result<()> {
        let most = MAX_TAPE / ((self.dim() + 1).pow(2) + 1);
        let expected =
            format!("at most {most} for a kernel of {} states, to fit 8 GiB", self.dim());
        if count <= most {
            Ok(())
        } else {
            Err(Error::setting("the number of points", count, expected))
        }
    }

    pub fn log_evidence(&self, times: &[f64], data: &Given) -> Result<Field> {
        let line =
            Line { blocks: self.blocks.clone(), steps: Steps::new(times), spare: Mutex::default() };
        let inputs = [&self.parameters, &data.residual, &data.sd.square()].map(Field::tensor);
        Ok(Filter { line: Arc::new(line), is_gradient: false }.apply(&inputs)?.into())
    }

    /// On the host: the mean of the residual process at the `wanted` times, and its variance.
    pub fn predict(&self, times: &[f64], data: &Given, wanted: &[f64]) -> Result<[Vec<f64>; 2]> {
        self.check_size(times.len() + wanted.len())?;
        let [parameters, residual, noise] =
            [self.parameters.to_array()?, data.residual.to_array()?, data.sd.square().to_array()?];
        let inputs = Inputs {
            blocks: &self.blocks,
            steps: &Steps::new(&[times, wanted].concat()),
            parameters: parameters.values(),
            residual: residual.values(),
            noise: noise.values(),
        };
        let [mut means, mut variances] = [(); 2].map(|()| vec![0.0; wanted.len()]);
        let log_evidence = inputs.smooth(&mut |point, mean, variance| {
            if let Some(place) = point.checked_sub(times.len()) {
                (means[place], variances[place]) = (mean, variance);
            }
        });
        crate::require_finite(log_evidence).map(|()| [means, variances])
    }
}

/// A leaf as a sum of products.
fn expand(leaf: Leaf, values: &Fields) -> Result<Vec<Product>> {
    let one = |atom, rate| Ok(vec![(Field::scalar(1.0), vec![(atom, rate)])]);
    let Leaf::Stationary(profile, length, axis) = leaf else { return one(Atom::White, 1.0.into()) };
    if let Some(axis @ 1..) = axis {
        return Err(Error::setting("the kernel's axis", axis, "under 1"));
    }
    let length = scales(length, values, 1)?.swap_remove(0);
    match profile {
        Profile::Matern(order) => {
            one(Atom::Matern(*order), (2.0 * *order as f64 + 1.0).sqrt() / length)
        }
        Profile::Cosine => one(Atom::Rotation, TAU / length),
        Profile::Periodic(smoothness) => {
            let (value, count) = (positive("smoothness", smoothness, values)?, series(smoothness)?);
            // A point that the series would misrepresent is rejected.
            let least = if smoothness.constant().is_ok() { 0.0 } else { LEAST_SMOOTHNESS };
            let rough = (&value - least).abs() - (&value - least);
            let weights = harmonics(&value.replace(&rough, &f64::NAN.into()), count);
            let harmonic = |j: usize| {
                let wave = (j > 0).then(|| (Atom::Rotation, TAU * j as f64 / &length));
                (weights.element(j), wave.into_iter().collect())
            };
            Ok((0..count).map(harmonic).collect())
        }
        Profile::Rbf | Profile::RationalQuadratic(_) => Err(unsuited("infinitely smooth")),
    }
}

/// How many harmonics a periodic kernel needs.
fn series(smoothness: &rheplicant::Expr) -> Result<usize> {
    let Ok(smoothness) = smoothness.constant() else { return Ok(HARMONICS) };
    let (weights, mut left) = (harmonics(&smoothness.into(), MAX_DIM).to_array()?, 1.0);
    let enough = weights.values().iter().position(|weight| {
        left -= weight;
        left < TRUNCATION
    });
    Ok(enough.map_or(MAX_DIM, |last| last + 1))
}

#[derive(Debug)]
struct Line {
    blocks: Vec<Block>,
    steps: Steps,
    /// Filters whose memory is ready for the next gradient.
    spare: Mutex<Vec<Kalman>>,
}

/// From the parameters, the residuals and the noise's variance: the evidence, or its gradient by all
/// three in one row.
#[derive(Debug)]
struct Filter {
    line: Arc<Line>,
    is_gradient: bool,
}

impl PartialEq for Filter {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.line, &other.line) && self.is_gradient == other.is_gradient
    }
}

impl HostOp for Filter {
    fn name(&self) -> &'static str {
        "the Kalman filter of a Gaussian process"
    }

    fn shape(&self, inputs: &[Shape]) -> Result<Shape, String> {
        Ok([1, if self.is_gradient { inputs.iter().map(|shape| shape[1]).sum() } else { 1 }])
    }

    fn compute(&self, inputs: &[Operand], out: &mut [f64]) {
        let (line, [parameters, residual, noise]) =
            (&self.line, [0, 1, 2].map(|i| inputs[i].values));
        let inputs =
            Inputs { blocks: &line.blocks, steps: &line.steps, parameters, residual, noise };
        if !self.is_gradient {
            out[0] = inputs.log_evidence();
            return;
        }
        let spare = || line.spare.lock().unwrap_or_else(PoisonError::into_inner);
        let mut kalman = spare().pop().unwrap_or_default();
        inputs.gradient(&mut kalman, out);
        spare().push(kalman);
    }

    fn backward(
        &self,
        index: usize,
        inputs: &[Tensor<2>],
        _: Tensor<2>,
        cotangent: Tensor<2>,
    ) -> Result<Tensor<2>, OpError> {
        if self.is_gradient {
            return Err(no_second_derivative());
        }
        let all = Self { line: self.line.clone(), is_gradient: true }.apply(inputs)?;
        let start: usize = inputs[..index].iter().map(|input| input.dims()[1]).sum();
        Ok(all.narrow(1, start, inputs[index].dims()[1]) * cotangent)
    }
}
