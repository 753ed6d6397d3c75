//! The process given the values: its mean, its covariance and its draws.

use rheplicant::{Array, Error, Field, Key, Result};
use rheplicant_infer::{Posterior, Values};

use crate::cholesky::{self, unwind, whiten};
use crate::points::Side;
use crate::sparse::Projection;
use crate::{Fields, Method, Points, Regression, require_finite, require_size};

/// Predictions are made in runs of points, whose matrices hold about this many values.
const RUN: usize = 1 << 22;

/// The process at some points, with its mean and without the noise.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prediction {
    /// At each point.
    pub mean: Vec<f64>,
    /// At each point.
    pub variance: Vec<f64>,
    /// The largest [jitter](crate::Evidence::jitter) that went into it.
    pub jitter: f64,
}

/// A [`Regression`] at fixed hyperparameters, with its kernel matrix factorised.
#[derive(Clone, Debug)]
pub struct Conditioned {
    pub(crate) gp: Regression,
    pub(crate) values: Fields,
    /// The data's points or the inducing ones, and the factor of their matrix.
    pub(crate) centres: Points,
    pub(crate) outer: Field,
    /// For inducing points, the factor of their whitened posterior's precision.
    pub(crate) inner: Option<Field>,
    /// The mean is the sum of the kernels on the centres, with this row of weights.
    pub(crate) weights: Field,
    jitter: f64,
}

impl Regression {
    /// The mean and variance at `points`.
    pub fn predict(&self, points: &Points, at: &Values) -> Result<Prediction> {
        let (values, data) = self.checked(at)?;
        let Some(((form, times), wanted)) = self.markov(&values)?.zip(points.as_line()) else {
            return self.condition(at)?.predict(points);
        };
        let [residual, variance] = form.predict(times, &data, wanted)?;
        let mean =
            self.mean_at(&points.across().axes, &values)? + Field::from(Array::row(residual));
        let variance = variance.into_iter().map(not_negative).collect();
        Ok(Prediction { mean: mean.to_array()?.into_values(), variance, jitter: 0.0 })
    }

    /// As [`predict`](Self::predict), over up to `count` evenly spaced draws of the hyperparameters,
    /// so that the variance includes their uncertainty.
    pub fn predict_pooled(
        &self,
        points: &Points,
        posterior: &Posterior,
        count: usize,
    ) -> Result<Prediction> {
        let all: usize = posterior.shape().iter().product();
        if count == 0 {
            return Err(Error::setting("the number of draws to pool", count, "at least 1"));
        }
        let (count, zeros) = (count.min(all), vec![0.0; points.count()]);
        let mut pooled = Prediction { mean: zeros.clone(), variance: zeros, jitter: 0.0 };
        for index in 0..count {
            let draw = posterior.draw(index * all / count);
            let at = posterior.sites().iter().map(|site| (site.name.clone(), site.array(draw)));
            let one = self.predict(points, &at.collect())?;
            for (i, (mean, variance)) in
                pooled.mean.iter_mut().zip(&mut pooled.variance).enumerate()
            {
                let step = one.mean[i] - *mean;
                *mean += step / (index + 1) as f64;
                *variance += (one.variance[i] + step * (one.mean[i] - *mean)) / count as f64;
            }
            pooled.jitter = pooled.jitter.max(one.jitter);
        }
        Ok(pooled)
    }

    /// Factorises the kernel matrix, for covariances, draws and paths. That is the dense method's
    /// matrix unless the method is sparse.
    pub fn condition(&self, at: &Values) -> Result<Conditioned> {
        let (values, data) = self.checked(at)?;
        let (centres, matrix) = self.centres(&data, &values)?;
        let (outer, jitter) = cholesky::checked(&matrix)?;
        let (inner, white) = match self.method {
            Method::Sparse(_) => {
                let Projection { inner, summary, bound } = Projection::new(
                    (&self.kernel, &self.points),
                    (centres, &outer),
                    &data,
                    &values,
                )?;
                require_finite(bound.to_array()?.at(0, 0))?;
                let white = unwind(&inner, &summary)?;
                (Some(inner), white)
            }
            _ => (None, whiten(&outer, &data.residual)?),
        };
        let (gp, centres, weights) = (self.clone(), centres.clone(), unwind(&outer, &white)?);
        Ok(Conditioned { gp, values, centres, outer, inner, weights, jitter })
    }
}

impl Conditioned {
    /// The mean and variance at `points`.
    pub fn predict(&self, points: &Points) -> Result<Prediction> {
        points.check_like(&self.centres)?;
        let mut all = Prediction { jitter: self.jitter, ..Prediction::default() };
        for run in points.chunks(RUN.div_ceil(self.centres.count())) {
            let squares = |rows: &Field| Field::from(rows.square().tensor().sum_dim(1)).transpose();
            let prior = self.gp.kernel.between(&run.across(), &run.across(), &self.values)?;
            let (mean, variance) = self.moments(&run, prior, squares)?;
            all.mean.extend(mean.to_array()?.values());
            all.variance.extend(variance.to_array()?.map(not_negative).values());
        }
        let mean = self.gp.mean_at(&points.across().axes, &self.values)?.to_array()?;
        all.mean.iter_mut().enumerate().for_each(|(i, own)| *own += mean.at(0, i));
        Ok(all)
    }

    /// The covariance between each pair of `points`.
    pub fn covariance(&self, points: &Points) -> Result<Array> {
        points.check_like(&self.centres)?;
        require_size(points.count(), points.count(), "fewer points, or paths")?;
        let prior = self.gp.kernel.between(&points.down(), &points.across(), &self.values)?;
        self.moments(points, prior, |rows| rows.matmul(&rows.transpose()))?.1.to_array()
    }

    /// Exact joint draws at `points`, one in each row.
    pub fn draws(&self, points: &Points, count: usize, key: Key) -> Result<Array> {
        require_size(count, points.count(), "fewer draws")?;
        let (n, covariance) = (points.count(), self.covariance(points)?);
        // The data leave it singular to rounding, so it has eigenvalues but no Cholesky factor.
        let eigen = faer::MatRef::from_row_major_slice(covariance.values(), n, n)
            .self_adjoint_eigen(faer::Side::Lower)
            .map_err(|_| Error::setting("the covariance", "not finite", "finite"))?;
        let (spread, mut stream) = (eigen.S().column_vector(), key.stream());
        let white =
            faer::Mat::from_fn(n, count, |i, _| spread[i].max(0.0).sqrt() * stream.normal());
        let (scatter, mean) = (eigen.U() * white, self.predict(points)?.mean);
        Ok(Array::from_fn([count, n], |draw, i| mean[i] + scatter[(i, draw)]))
    }

    /// The kernel between a column of points and the centres.
    pub(crate) fn cross(&self, side: &Side) -> Result<Field> {
        self.gp.kernel.between(side, &self.centres.across(), &self.values)
    }

    /// The mean of the residual process, and `prior` less what the data explain. `squares` takes
    /// rows to their products with each other, in the shape of `prior`.
    fn moments(
        &self,
        points: &Points,
        prior: Field,
        squares: impl Fn(&Field) -> Field,
    ) -> Result<(Field, Field)> {
        let cross = self.cross(&points.down())?;
        let white = whiten(&self.outer, &cross)?;
        let mut left = prior - squares(&white);
        if let Some(inner) = &self.inner {
            left = left + squares(&whiten(inner, &white)?);
        }
        Ok((cross.matmul(&self.weights.transpose()), left))
    }
}

/// Rounding can take a variance below zero. NaN stays.
fn not_negative(variance: f64) -> f64 {
    if variance < 0.0 { 0.0 } else { variance }
}
