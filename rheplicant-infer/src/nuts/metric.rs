//! The metric: the sampler's picture of the posterior's shape.
//!
//! It minimises the Fisher divergence to a standard normal (Seyboldt, Carlson & Carpenter 2026):
//! with `Cx` and `Cg` the covariances of draws and gradients, the inverse mass solves `S Cg S = Cx`.

use faer::{Mat, MatRef, Side};
use rheplicant::Stream;
use rheplicant::slices::{add_scaled, dot};

use super::square::{MAX_SIZE, Square};
use crate::target::Point;

/// Added to both scatter matrices, so that a short window still gives a metric.
const REGULARISER: f64 = 1e-5;

/// The form of the inverse mass matrix.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    /// Dense up to 100 dimensions, and low rank above.
    #[default]
    Auto,
    /// A scale for each coordinate.
    Diagonal,
    /// Scales, and every correlation.
    Dense,
    /// Scales, and the few directions that are still much wider or narrower than 1.
    LowRank,
    /// Not tuned. After a start at the peak this is the Laplace covariance.
    Fixed,
}

impl Metric {
    pub(crate) fn resolved(self, dim: usize) -> Self {
        match self {
            Self::Auto if dim <= 100 => Self::Dense,
            Self::Auto => Self::LowRank,
            chosen => chosen,
        }
    }

    pub(crate) fn warmup(self) -> usize {
        match self {
            Self::Fixed => 200,
            Self::Diagonal => 400,
            _ => 800,
        }
    }
}

/// The inverse mass `D (I + U (L - I) U^T) D`, for scales `D`, directions `U` and stretches `L`.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub(crate) struct InverseMass {
    scales: Vec<f64>,
    directions: Vec<(Vec<f64>, f64)>,
    scratch: Vec<f64>,
    /// The whole matrix, and the root that colours a momentum, where that is quicker.
    dense: Option<[Square; 2]>,
}

impl InverseMass {
    pub fn diagonal(variances: impl Iterator<Item = f64>) -> Self {
        let scales: Vec<f64> =
            variances.map(|variance| variance.clamp(1e-20, 1e20).sqrt()).collect();
        Self { scratch: scales.clone(), scales, directions: Vec::new(), dense: None }
    }

    pub fn scales(&self) -> &[f64] {
        &self.scales
    }

    /// Drops all but the `rank` most stretched or squeezed directions, and gives those.
    pub fn strongest(&mut self, rank: usize) -> &[(Vec<f64>, f64)] {
        self.directions.sort_by(|a, b| b.1.ln().abs().total_cmp(&a.1.ln().abs()));
        self.dense = self.dense.take().filter(|_| self.directions.len() <= rank);
        self.directions.truncate(rank);
        &self.directions
    }

    /// A displacement in the coordinates in which this metric is the identity.
    pub fn whiten(&mut self, x: &mut [f64]) {
        (0..x.len()).for_each(|i| self.scratch[i] = x[i] / self.scales[i]);
        self.stretch(x, |stretch| stretch.sqrt().recip());
    }

    /// `out = S x`.
    pub fn apply(&mut self, x: &[f64], out: &mut [f64]) {
        if let Some([whole, _]) = &self.dense {
            return whole.apply(x, out);
        }
        self.scratch
            .iter_mut()
            .zip(x.iter().zip(&self.scales))
            .for_each(|(out, (x, scale))| *out = x * scale);
        self.stretch(out, |stretch| stretch);
        out.iter_mut().zip(&self.scales).for_each(|(out, scale)| *out *= scale);
    }

    /// A draw with covariance `S^-1`.
    pub fn draw_momentum(&mut self, stream: &mut Stream, out: &mut [f64]) {
        stream.fill_normal(&mut self.scratch);
        match &self.dense {
            Some([_, root]) => root.apply(&self.scratch, out),
            None => self.colour(out),
        }
    }

    /// From white noise in `scratch` to a momentum.
    fn colour(&self, out: &mut [f64]) {
        self.stretch(out, |stretch| stretch.sqrt().recip());
        out.iter_mut().zip(&self.scales).for_each(|(out, scale)| *out /= scale);
    }

    fn stretch(&self, out: &mut [f64], power: impl Fn(f64) -> f64) {
        out.copy_from_slice(&self.scratch);
        for (direction, stretch) in &self.directions {
            add_scaled(out, (power(*stretch) - 1.0) * dot(direction, &self.scratch), direction);
        }
    }

    /// Takes new scales from `moments`. A coordinate that did not vary keeps its old one.
    pub fn rescale(&mut self, moments: &Moments) {
        self.dense = None;
        for (scale, [x, g]) in self.scales.iter_mut().zip(&moments.sums) {
            let variance = (x.1 / g.1).sqrt();
            if variance > 0.0 && variance.is_finite() {
                *scale = variance.clamp(1e-20, 1e20).sqrt();
            }
        }
    }

    /// Finds the directions in the span of `window`, keeping the stretches that `keep` accepts.
    pub fn reshape(&mut self, window: &[Point], keep: impl Fn(f64) -> bool) {
        (self.directions, self.dense) = (self.solve(window, None, keep).unwrap_or_default(), None);
        let dim = self.scales.len();
        if dim <= MAX_SIZE && 3 * self.directions.len() >= dim {
            let whole = Square::of(dim, |x| self.apply(&Vec::from(&*x), x));
            let root = Square::of(dim, |x| {
                self.scratch.copy_from_slice(x);
                self.colour(x);
            });
            self.dense = Some([whole, root]);
        }
    }

    /// For many draws in many dimensions: each coordinate's scale given all the others, and up to
    /// `rank` directions along which the draws spread furthest beyond that.
    pub fn principal(window: &[Point], moments: &Moments, rank: usize) -> Self {
        let count = moments.count as f64;
        let mut mass =
            Self::diagonal(moments.sums.iter().map(|[x, g]| (count / g.1).min(x.1 / count)));
        mass.directions = mass.solve(window, Some(rank), |_| true).unwrap_or_default();
        mass
    }

    fn solve(
        &self,
        window: &[Point],
        principal: Option<usize>,
        keep: impl Fn(f64) -> bool,
    ) -> Option<Vec<(Vec<f64>, f64)>> {
        let (dim, count) = (self.scales.len(), window.len());
        let centred = |value: &dyn Fn(&Point, usize) -> f64| {
            let means: Vec<f64> = (0..dim)
                .map(|i| window.iter().map(|point| value(point, i)).sum::<f64>() / count as f64)
                .collect();
            Mat::from_fn(dim, count, |i, j| value(&window[j], i) - means[i])
        };
        let mut draws = centred(&|point, i| point.x[i] / self.scales[i]);
        let mut gradients = centred(&|point, i| point.gradient[i] * self.scales[i]);
        let span = match principal {
            Some(rank) => {
                let first = draws.subcols(0, rank.min(count / 4).min(dim)).to_owned();
                let power =
                    |axes: Mat<f64>, _| (&draws * (draws.transpose() * axes)).qr().compute_thin_Q();
                Some((0..2).fold(first, power))
            }
            None => {
                (dim > 2 * count).then(|| faer::concat![[draws, gradients]].qr().compute_thin_Q())
            }
        };
        if let Some(span) = &span {
            (draws, gradients) = (span.transpose() * draws, span.transpose() * gradients);
        }
        let scatter = |m: &Mat<f64>| {
            m * m.transpose() + Mat::<f64>::identity(m.nrows(), m.nrows()) * REGULARISER
        };
        let (cx, cg) = (scatter(&draws), scatter(&gradients));
        let [root, inverse_root] = powers(cg.as_ref(), [0.5, -0.5])?;
        let [middle] = powers((&root * cx * &root).as_ref(), [0.5])?;
        let mean = &inverse_root * middle * &inverse_root;
        let eigen = mean.self_adjoint_eigen(Side::Lower).ok()?;
        let vectors = span.map_or(eigen.U().to_owned(), |span| span * eigen.U());
        let pairs = vectors.col_iter().zip(eigen.S().column_vector().iter().copied());
        let pairs: Vec<_> = pairs
            .filter(|&(_, stretch)| keep(stretch))
            .map(|(u, stretch)| (u.iter().copied().collect(), stretch))
            .collect();
        pairs.iter().all(|(_, stretch)| *stretch > 0.0 && stretch.is_finite()).then_some(pairs)
    }
}

/// Powers of a symmetric matrix whose eigenvalues are positive but for rounding.
fn powers<const N: usize>(matrix: MatRef<f64>, exponents: [f64; N]) -> Option<[Mat<f64>; N]> {
    let eigen = matrix.self_adjoint_eigen(Side::Lower).ok()?;
    let (vectors, values) = (eigen.U(), eigen.S().column_vector());
    Some(exponents.map(|exponent| {
        let power = |value: &f64| value.max(REGULARISER * REGULARISER).powf(exponent);
        let powers: Vec<_> = values.iter().map(power).collect();
        Mat::from_fn(matrix.nrows(), matrix.ncols(), |i, j| vectors[(i, j)] * powers[j])
            * vectors.transpose()
    }))
}

/// Running means and sums of squared deviations of each coordinate and of its gradient.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub(crate) struct Moments {
    pub count: usize,
    sums: Vec<[(f64, f64); 2]>,
}

impl Moments {
    pub fn new(dim: usize) -> Self {
        Self { count: 0, sums: vec![[(0.0, 0.0); 2]; dim] }
    }

    pub fn add(&mut self, point: &Point) {
        self.count += 1;
        for (sums, (&x, &g)) in self.sums.iter_mut().zip(point.x.iter().zip(&point.gradient)) {
            for ((mean, squares), value) in sums.iter_mut().zip([x, g]) {
                let deviation = value - *mean;
                *mean += deviation / self.count as f64;
                *squares += deviation * (value - *mean);
            }
        }
    }
}
