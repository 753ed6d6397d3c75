//! Self-normalised importance sampling, with Pareto smoothing (Vehtari et al. 2024).

mod student;

pub(crate) use student::Student;

use rheplicant::slices::{highest, log_sum_exp};
use rheplicant::{Array, Key};
use serde::{Deserialize, Serialize};

use crate::diagnostics::{MAX_PARETO_K, moments, pareto_smooth};
use crate::error::require;
use crate::nuts::Origin;
use crate::posterior::check_size;
use crate::prior::Cholesky;
use crate::{Driver, Engine, Error, Factor, Map, Posterior, Problem, Result, Start, Target};

/// The points between two chances to save or stop, and those of them that one thread takes at a time.
const ROUND: usize = 4096;
const SHARE: usize = 256;
/// The most peaks that a proposal covers.
const PEAKS: usize = 32;

/// What importance sampling draws its points from.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Proposal {
    /// The prior, which serves only where the data say little.
    Prior,
    /// Student's t with 5 degrees of freedom around each peak that this optimiser finds, with 2.5 times
    /// the covariance there as its scale matrix.
    Laplace(Map),
    /// The same around a given mean and covariance, in standard coordinates.
    Around {
        /// The centre.
        mean: Vec<f64>,
        /// The covariance, before it is widened.
        covariance: Array,
    },
}

impl Proposal {
    /// The proposal around up to 4000 draws of an earlier fit of `target`, such as a variational one.
    pub fn around(target: &dyn Target, posterior: &Posterior) -> Result<Self> {
        let ([chains, draws], dim) = (posterior.shape(), target.dim());
        let same = posterior.sites() == target.sites();
        require(same, "the posterior's list of latents", "another", "that of the target")?;
        require(dim <= 1000, "the number of unknowns", dim, "at most 1000 for this proposal")?;
        let some = (0..chains * draws).step_by((chains * draws).div_ceil(4000));
        let mut stream = Key::new(0).stream();
        let point = |at| {
            let mut point = target.standard(posterior.draw(at))?;
            target.redraw(&mut point, &mut stream);
            Ok(point)
        };
        let points = some.map(point).collect::<Result<Vec<_>>>()?;
        let count = points.len();
        require(count > dim, "the number of draws", count, "more than that of the unknowns")?;
        let mean: Vec<_> =
            (0..dim).map(|i| points.iter().map(|x| x[i]).sum::<f64>() / count as f64).collect();
        let centred = faer::Mat::from_fn(count, dim, |row, i| points[row][i] - mean[i]);
        let scatter = centred.transpose() * &centred;
        let covariance = Array::from_fn([dim; 2], |i, j| scatter[(i, j)] / (count - 1) as f64);
        Ok(Self::Around { mean, covariance })
    }
}

/// Independent points from a proposal, weighted by the posterior. It gives the evidence with its error.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Importance {
    /// What the points are drawn from.
    pub proposal: Proposal,
    /// The number of weighted points.
    pub points: usize,
    /// The number of draws of equal weight that are resampled from them.
    pub draws: usize,
}

impl Default for Importance {
    fn default() -> Self {
        Self { proposal: Proposal::Laplace(Map::default()), points: 100_000, draws: 10_000 }
    }
}

/// The points so far: their physical values, log densities and log weights. A density may be NaN.
#[derive(Default, Serialize, Deserialize)]
struct Sample([Vec<f64>; 3]);

impl Importance {
    /// What the proposal lies around. The prior has no origin.
    fn origins(&self, target: &dyn Target, driver: &Driver) -> Result<Vec<Origin>> {
        match &self.proposal {
            Proposal::Prior => Ok(Vec::new()),
            Proposal::Laplace(map) => {
                let origins = Start::Map(map.clone()).origins(target, PEAKS, driver)?;
                let latents = crate::error::quoted(target.sites().iter().map(|site| &site.name));
                let too_large = Error::TooLarge { task: "a Laplace proposal", latents };
                origins[0].factor.is_some().then_some(origins).ok_or(too_large)
            }
            Proposal::Around { mean, covariance } => {
                let inverse = Cholesky::new(covariance)?.inverse;
                let factor = Factor::from_rows(mean.len(), |i, j| inverse.at(i, j));
                Ok(vec![Origin::at(mean.clone(), Some(factor))])
            }
        }
    }

    fn sample(
        &self,
        target: &dyn Target,
        student: Option<&Student>,
        driver: &Driver,
    ) -> Result<Sample> {
        let share = if target.prefers_batches() { ROUND } else { SHARE };
        let (jobs, quiet) = (self.points.div_ceil(share), driver.inner());
        driver.begin("sampling", self.points.div_ceil(ROUND));
        driver.iterate(
            driver.key(),
            || Ok(Sample::default()),
            |Sample(all): &mut Sample| {
                let first = all[1].len() / share;
                let parts =
                    quiet.share("", first..jobs.min(first + ROUND / share), 0, |job, _| {
                        let points = job * share..self.points.min((job + 1) * share);
                        weigh(target, student, points.map(|index| driver.key().child(index as u64)))
                    })?;
                for Sample(part) in parts {
                    all.iter_mut().zip(part).for_each(|(all, part)| all.extend(part));
                }
                driver.advance();
                Ok(all[1].len() < self.points)
            },
        )
    }
}

/// A point for each key.
fn weigh(
    target: &dyn Target,
    student: Option<&Student>,
    keys: impl Iterator<Item = Key>,
) -> Result<Sample> {
    let (dim, mut evaluator) = (target.dim(), target.evaluator()?);
    let draw = |key: Key| match student {
        Some(student) => student.draw(&mut key.stream()),
        None => target.draw_prior(&mut key.stream()),
    };
    let points: Vec<_> = keys.flat_map(draw).collect();
    let (mut values, mut weights) = (points.clone(), vec![0.0; points.len() / dim]);
    evaluator.log_likelihoods(&points, &mut weights)?;
    let mut densities = Vec::with_capacity(weights.len());
    for ((point, values), weight) in
        points.chunks(dim).zip(values.chunks_mut(dim)).zip(&mut weights)
    {
        evaluator.physical(point, values)?;
        let density = *weight + target.log_prior(point);
        let expected = "finite or minus infinity over the whole prior; narrow the priors";
        require(density != f64::INFINITY, "the log-likelihood", "infinite", expected)?;
        let rejected = if weight.is_nan() { f64::NAN } else { f64::NEG_INFINITY };
        let own = student.map_or(*weight, |student| density - student.log_density(point));
        *weight = if own.is_finite() { own } else { f64::NEG_INFINITY };
        densities.push(if own.is_finite() { density } else { rejected });
    }
    Ok(Sample([values, densities, weights]))
}

impl Engine for Importance {
    fn check(&self, target: &dyn Target) -> Result<()> {
        let dim = target.dim();
        check_size(1, self.draws, dim)?;
        let most = (1 << 29) / (dim + 4);
        let expected = format!("between 100 and {most} for this model");
        require(
            (100..=most).contains(&self.points),
            "the number of points",
            self.points,
            &expected,
        )?;
        match &self.proposal {
            Proposal::Prior => target.check_prior()?,
            Proposal::Laplace(map) => map.check_settings(target)?,
            Proposal::Around { mean, covariance } => {
                let fits = mean.len() == dim && Cholesky::new(covariance)?.len() == dim;
                let fits = fits && mean.iter().all(|value| value.is_finite());
                require(
                    fits,
                    "the proposal",
                    "not so",
                    &format!("finite, and over {dim} unknowns"),
                )?;
            }
        }
        target.check_posterior()
    }

    fn fit(&self, target: &dyn Target, driver: &Driver) -> Result<Posterior> {
        self.check(target)?;
        let origins = self.origins(target, &driver.child(0))?;
        let student = (!origins.is_empty()).then(|| Student::new(&origins));
        let Sample([values, mut densities, mut weights]) =
            self.sample(target, student.as_ref(), &driver.child(1))?;
        let undefined = densities.iter().filter(|density| density.is_nan()).count();
        // `max` drops a NaN.
        densities.iter_mut().for_each(|density| *density = density.max(f64::NEG_INFINITY));
        // The evidence comes from the raw weights, which have no bias.
        let (count, total) = (self.points as f64, log_sum_exp(&weights));
        let relative: Vec<_> = weights.iter().map(|log| (log - total).exp() * count).collect();
        let pareto_k = pareto_smooth(&mut weights);
        let best = values[highest(&densities) * target.dim()..][..target.dim()].to_vec();
        let (points, key) =
            (Array::new([self.points, target.dim()], values)?, driver.key().child(2));
        let mut posterior = Posterior::from_weighted(
            "importance",
            target.sites(),
            points,
            &weights,
            self.draws,
            key,
        )?;
        posterior.best = best;
        if target.check_prior().is_ok() {
            posterior.log_evidence = Some(total - count.ln());
            posterior.log_evidence_error = Some((moments(&relative).1 / count).sqrt());
        }
        posterior.pareto_k = Some(pareto_k);
        let is_poor = pareto_k.is_nan() || pareto_k > MAX_PARETO_K;
        posterior.problems.extend(is_poor.then_some(Problem::PoorProposal { pareto_k }));
        posterior.problems.extend(origins.first().and_then(|origin| origin.doubt.clone()));
        let ess = posterior.weighted.as_ref().map_or(0.0, |weighted| weighted.ess);
        let tail = match pareto_k.is_finite() {
            true => format!(" Their Pareto k is {pareto_k:.2}, where over 0.7 is poor."),
            false => String::new(),
        };
        posterior
            .notes
            .push(format!("The {count} weighted points are worth {ess:.0} draws.{tail}"));
        posterior.note_undefined(undefined as u64);
        posterior.assess(target)
    }
}
