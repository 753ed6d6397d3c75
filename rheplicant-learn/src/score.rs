//! The score of a distribution of fields, learnt from examples by denoising (Remy et al. 2020).

use std::path::Path;
use std::sync::Arc;

use burn::tensor::Tensor;
use faer::{Mat, Side};
use rheplicant::{Array, Execution, Field, device};
use rheplicant_infer::Driver;
use serde::{Deserialize, Serialize};

use crate::emulator::MAX_VALUES;
use crate::error::{require, require_count};
use crate::scaling::Moments;
use crate::store::{self, Contents};
use crate::training::Objective;
use crate::{Architecture, Mlp, Outcome, Result, Training};

/// The most cells in a field, whose covariance is stored.
const MAX_CELLS: usize = 1024;

/// How a [`ScoreNetwork`] is trained.
#[derive(Clone, Debug, Serialize)]
pub struct ScoreMatching {
    /// Whether the network learns only what the Gaussian with the examples' covariance lacks.
    pub gaussian_base: bool,
    /// The least noise that it learns to remove, over the examples' widest standard deviation. The
    /// most is twice that deviation.
    pub least_blur: f64,
    /// How many noisy copies of the examples are made in all.
    pub copies: usize,
    /// The hidden layers.
    pub architecture: Architecture,
    /// The loss is the mean squared error in the noise, over its variance. Whole examples are held out.
    pub training: Training,
    /// How the training runs.
    #[serde(skip)]
    pub execution: Execution,
}

impl Default for ScoreMatching {
    fn default() -> Self {
        let training = Training {
            steps: 10_000,
            rate: 3e-3,
            batch: Some(128),
            validation: 0.05,
            check_every: 250,
            ..Training::default()
        };
        Self {
            gaussian_base: true,
            least_blur: 0.02,
            copies: 100_000,
            architecture: Architecture { width: 64, ..Architecture::default() },
            training,
            execution: Execution::default(),
        }
    }
}

/// All of a score but its network.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Domain {
    mean: Vec<f64>,
    /// The examples' standard deviation along their widest direction, and in a typical cell.
    spread: f64,
    typical: f64,
    least_blur: f64,
    /// The variances of the Gaussian base along its axes, and those axes as columns.
    base: Option<(Vec<f64>, Vec<f64>)>,
}

impl Domain {
    /// The network's inputs and outputs.
    pub fn sizes(&self) -> rheplicant::Result<[usize; 2]> {
        let size = self.mean.len();
        require_count("the number of cells", size, MAX_CELLS)?;
        let fits = |(variances, axes): &(Vec<f64>, Vec<f64>)| {
            [variances.len(), axes.len()] == [size, size * size]
                && variances.iter().all(|v| *v >= 0.0)
        };
        let sound = self.base.as_ref().is_none_or(fits)
            && [self.spread, self.typical, self.least_blur].iter().all(|&scale| scale > 0.0);
        require(sound, "the scales of the score", "damaged", "those that training wrote")?;
        Ok([size + 1, size])
    }

    fn of(examples: &Array, settings: &ScoreMatching) -> Result<Self> {
        let ([count, size], mean) = (examples.shape(), Moments::of(examples).mean);
        let centred = Mat::from_fn(count, size, |row, i| examples.at(row, i) - mean[i]);
        let eigen = (centred.transpose() * &centred).self_adjoint_eigen(Side::Lower).ok();
        let variances: Vec<f64> = eigen
            .iter()
            .flat_map(|eigen| eigen.S().column_vector().iter())
            .map(|sum| sum.max(0.0) / (count - 1) as f64)
            .collect();
        let spread = variances.last().map_or(f64::NAN, |widest| widest.sqrt());
        let varies = spread > 0.0 && spread.is_finite();
        require(varies, "the examples' spread", spread, "finite and above zero")?;
        let typical = (variances.iter().sum::<f64>() / size as f64).sqrt();
        let base = eigen.filter(|_| settings.gaussian_base).map(|eigen| {
            (variances, Array::from_fn([size; 2], |i, j| eigen.U()[(i, j)]).into_values())
        });
        Ok(Self { mean, spread, typical, least_blur: settings.least_blur * spread, base })
    }

    /// For fields in rows: the network's inputs, the score of the base, and the blur by which the
    /// network's output is divided.
    fn parts(&self, x: &Field, blur: &Field) -> rheplicant::Result<[Field; 3]> {
        let ([rows, size], x) = (x.shape(), x - Field::from(Array::row(&self.mean[..])));
        let known = blur.clamp(self.least_blur, 2.0 * self.spread);
        let middle = (2.0 * self.spread * self.least_blur).sqrt();
        let scaled = &x / (blur.square() + self.typical.powi(2)).sqrt();
        let level = (&known / middle).ln().expand([rows, 1]);
        let inputs = scaled.zip(&level, |scaled, level| Tensor::cat(vec![scaled, level], 1));
        let Some((variances, axes)) = &self.base else { return Ok([inputs, 0.0.into(), known]) };
        let axes = Field::from(Array::new([size; 2], axes.clone())?);
        let along = x.matmul(&axes) / (Field::from(Array::row(&variances[..])) + blur.square());
        Ok([inputs, -along.matmul(&axes.transpose()), known])
    }
}

impl ScoreMatching {
    /// Learns from `examples`, one field in each row.
    pub fn fit(&self, examples: &Array, driver: impl Into<Driver>) -> Outcome<ScoreNetwork> {
        let ([count, size], driver) = (examples.shape(), driver.into());
        require_count("the number of cells", size, MAX_CELLS)?;
        require(count >= 20, "the number of examples", count, "at least 20")?;
        let bad = examples.values().iter().position(|value| !value.is_finite());
        require(
            bad.is_none(),
            &format!("example {}", bad.unwrap_or(0) / size),
            "not finite",
            "finite",
        )?;
        let least = self.least_blur;
        require((1e-6..1.0).contains(&least), "least_blur", least, "from 1e-6 to under 1")?;
        require_count("copies", self.copies, MAX_VALUES)?;
        let rows = count * (self.copies.min(MAX_VALUES / (8 * size)) / count).max(1);
        require_count("the number of values in the examples", rows * size, MAX_VALUES)?;
        let split = self.training.split((0..count).collect(), driver.key().child(0))?;
        let split = split.map(|some| {
            (0..rows).step_by(count).flat_map(|first| some.iter().map(move |i| first + i)).collect()
        });

        let (domain, mut stream) = (Domain::of(examples, self)?, driver.key().child(1).stream());
        let blurs = Array::from_fn([rows, 1], |_, _| {
            domain.least_blur * (2.0 / least).powf(stream.uniform())
        });
        let noise = Field::from(driver.key().child(2).normal([rows, size], &device::cpu()));
        let clean = Field::from(Array::from_fn([rows, size], |row, i| examples.at(row % count, i)));
        let blurs = Field::from(blurs);
        let [inputs, base, _] = domain.parts(&(clean + &noise * &blurs), &blurs)?;
        let tables = [inputs.to_array()?, (-noise - base * blurs).to_array()?];
        let squares = move |output: Tensor<2>, target: Tensor<2>| {
            ((output - target).square().sum() * (1.0 / size as f64)).reshape([1, 1])
        };
        let network = self.architecture.init(size + 1, size, driver.key().child(3))?;
        let objective =
            Objective::of_rows(&network, tables, squares, &self.training, &self.execution, split)?;
        self.training.run(&objective, &network.weights()?, &driver.child(4), |weights| {
            Ok(ScoreNetwork(Arc::new((domain, Mlp::new(self.architecture.activation, &weights)?))))
        })
    }
}

/// The gradient of the log density of a distribution of fields, blurred by white noise.
#[derive(Clone, Debug)]
pub struct ScoreNetwork(Arc<(Domain, Mlp)>);

impl ScoreNetwork {
    /// The score at each row of `x`, under noise of standard deviation `blur`. It is tensor code.
    /// Below the least blur of its training, the network's own part stays as it is there.
    pub fn score(&self, x: &Field, blur: &Field) -> rheplicant::Result<Field> {
        let ((domain, network), [rows, size]) = (&*self.0, x.shape());
        let cells = domain.mean.len();
        require(size == cells, "the length of a field", size, format!("{cells}, as in training"))?;
        let fits = [[1, 1], [rows, 1]].contains(&blur.shape());
        require(fits, "the blur", blur.describe(), "one number, or one for each row")?;
        let [inputs, base, known] = domain.parts(x, blur)?;
        Ok(base + Field::from(network.forward_frozen(inputs.tensor())) / known)
    }

    /// The mean of the examples.
    pub fn mean(&self) -> &[f64] {
        &self.0.0.mean
    }

    /// Their standard deviation along the direction in which it is greatest.
    pub fn spread(&self) -> f64 {
        self.0.0.spread
    }

    /// Writes a new file for [`load`](Self::load).
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        store::save(path.as_ref(), &self.0.1, Contents::Score(self.0.0.clone()))
    }

    /// Reads a file that [`save`](Self::save) wrote.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        store::load(path.as_ref(), |contents, network| match contents {
            Contents::Score(domain) => Ok(Self(Arc::new((domain, network)))),
            _ => Err("they are another kind of network's, and not a score's".into()),
        })
    }
}
