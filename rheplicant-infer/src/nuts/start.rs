//! Where chains begin, and the coordinates in which they move.

use rheplicant::Stream;
use rheplicant::slices::add_scaled;

use super::square::Square;
use crate::error::require;
use crate::optimise::Tally;
use crate::target::{Point, no_start};
use crate::{Driver, Evaluator, Factor, Map, Optimum, Posterior, Problem, Result, Target};

/// A peak with less than this fraction of the best one's mass gets no chain.
const RIVAL: f64 = 0.01;

/// Up to this size, a product with the inverse of a factor is quicker than a solve.
const MAX_INVERTED: usize = 24;

/// Where the chains begin. Given a point, the first chain starts on it and the others nearby, so
/// that R-hat keeps its meaning.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Start {
    /// At the peak that this optimiser finds. The chains then move in coordinates whitened by the
    /// curvature there, which no warm-up could learn for a posterior 1e8 times narrower than its prior.
    Map(Map),
    /// At each latent's starting value.
    Declared,
    /// At the prior's median.
    Median,
    /// At draws from the prior.
    Prior,
    /// Uniformly within 2 of the median, in standard coordinates.
    Uniform,
    /// At a point in standard coordinates, such as [`Model::to_standard`](crate::Model::to_standard) gives.
    At(Vec<f64>),
}

impl Default for Start {
    fn default() -> Self {
        Self::Map(Map { jacobian: true, ..Map::default() })
    }
}

pub(crate) struct Origin {
    pub centre: Vec<f64>,
    pub factor: Option<Factor>,
    /// Why the search for this origin may have missed the best peak.
    pub doubt: Option<Problem>,
    spread: Spread,
    /// The inverse of a small factor, and its transpose.
    inverse: Option<[Square; 2]>,
}

#[derive(Clone, Copy)]
enum Spread {
    Jitter(f64),
    Prior,
    Uniform,
}

impl Start {
    /// One origin, or one for each peak that matters.
    pub(crate) fn origins(
        &self,
        target: &dyn Target,
        chains: usize,
        driver: &Driver,
    ) -> Result<Vec<Origin>> {
        let median = vec![0.0; target.dim()];
        let (centre, spread) = match self {
            Self::Map(map) => {
                let ends = map.for_start(target).optimise(target, driver)?;
                let doubt = Tally::new(&ends).doubt();
                let origin = |peak: Optimum| Origin {
                    doubt: doubt.clone(),
                    ..Origin::at(peak.point, peak.factor)
                };
                return Ok(peaks(ends).into_iter().take(chains).map(origin).collect());
            }
            Self::Declared => (target.start(), Spread::Jitter(0.1)),
            Self::Median => (median, Spread::Jitter(0.1)),
            Self::Prior => (median, Spread::Prior),
            Self::Uniform => (median, Spread::Uniform),
            Self::At(point) => (point.clone(), Spread::Jitter(0.1)),
        };
        require(
            centre.len() == target.dim(),
            "the length of the start",
            centre.len(),
            &target.dim().to_string(),
        )?;
        Ok(vec![Origin { centre, factor: None, doubt: None, spread, inverse: None }])
    }

    /// Records what the search for a start found.
    pub(crate) fn note(
        &self,
        target: &dyn Target,
        origins: &[Origin],
        posterior: &mut Posterior,
    ) -> Result<()> {
        if let Self::Map(_) = self {
            target.evaluator()?.physical(&origins[0].centre, &mut posterior.best)?;
        }
        posterior.problems.extend(origins[0].doubt.clone());
        let count = origins.len();
        posterior.notes.extend((count > 1).then(|| {
            format!(
                "The optimiser found {count} separate peaks of similar weight, and chains began \
                 on each."
            )
        }));
        Ok(())
    }
}

/// The best end, and the other distinct peaks with a real share of the mass by Laplace's estimate.
/// Starting chains on them lets R-hat show a posterior that one peak does not describe.
pub(crate) fn peaks(ends: Vec<Optimum>) -> Vec<Optimum> {
    let mass = |end: &Optimum| end.log_density - end.factor.as_ref().map_or(0.0, Factor::log_det);
    ends.into_iter().fold(Vec::new(), |mut peaks, end| {
        let rivals = |best| {
            end.converged
                && mass(&end) > mass(best) + RIVAL.ln()
                && peaks.iter().all(|peak| peak.is_apart(&end))
        };
        if peaks.first().is_none_or(rivals) {
            peaks.push(end);
        }
        peaks
    })
}

/// `count` finite points around each origin in turn, all in the coordinates of the first origin.
pub(crate) fn first_points(
    target: &dyn Target,
    origins: &[Origin],
    count: usize,
    driver: &Driver,
) -> Result<Vec<Point>> {
    driver.batches(
        "starting",
        count,
        || target.evaluator(),
        |evaluator, index, key| {
            let (origin, evaluator) = (&origins[index % origins.len()], &mut **evaluator);
            let own = origin.first_point(target, evaluator, index > 0, &mut key.stream())?;
            if index.is_multiple_of(origins.len()) {
                return Ok(own);
            }
            let mut point = own.x.clone();
            origin.locate(&own.x, &mut point);
            Point::new(&mut Frame::new(evaluator, &origins[0]), origins[0].whiten(point))
        },
    )
}

impl Origin {
    pub fn at(centre: Vec<f64>, factor: Option<Factor>) -> Self {
        let invert = |factor: &Factor| {
            [Factor::solve, Factor::solve_transposed]
                .map(|solve| Square::of(centre.len(), |x| solve(factor, x)))
        };
        Self {
            inverse: factor.as_ref().filter(|_| centre.len() <= MAX_INVERTED).map(invert),
            spread: Spread::Jitter(if factor.is_some() { 2.0 } else { 0.1 }),
            centre,
            factor,
            doubt: None,
        }
    }

    /// The origin of the unknowns at `positions`, with the others integrated out.
    pub fn marginal(&self, positions: &[usize]) -> Self {
        let centre = positions.iter().map(|&at| self.centre[at]).collect();
        let origin = match &self.factor {
            Some(factor) => Self::at(centre, factor.marginal(positions)),
            None => Self { spread: self.spread, ..Self::at(centre, None) },
        };
        Self { doubt: self.doubt.clone(), ..origin }
    }

    /// A finite first point for a chain, in this origin's coordinates.
    pub fn first_point(
        &self,
        target: &dyn Target,
        evaluator: &mut dyn Evaluator,
        jitter: bool,
        stream: &mut Stream,
    ) -> Result<Point> {
        let dim = self.centre.len();
        let propose = |attempt: usize| match self.spread {
            Spread::Jitter(_) if attempt == 0 && !jitter => vec![0.0; dim],
            Spread::Jitter(width) => (0..dim).map(|_| width * stream.normal()).collect(),
            Spread::Prior => target.draw_prior(stream),
            Spread::Uniform => (0..dim).map(|_| 4.0 * stream.uniform() - 2.0).collect(),
        };
        Point::first_finite(&mut Frame::new(evaluator, self), propose)?
            .ok_or_else(|| no_start(target, &self.centre))
    }

    /// The same in the target's coordinates, and its log density. Its `gradient` need not be finite
    /// unless that is asked for.
    pub fn first_place(
        &self,
        target: &dyn Target,
        gradient: bool,
        jitter: bool,
        stream: &mut Stream,
    ) -> Result<(Vec<f64>, f64)> {
        let mut blind = Blind(target.evaluator()?);
        let evaluator: &mut dyn Evaluator = if gradient { &mut *blind.0 } else { &mut blind };
        let first = self.first_point(target, evaluator, jitter, stream)?;
        let mut point = first.x.clone();
        self.locate(&first.x, &mut point);
        Ok((point, first.value))
    }

    /// From this origin's coordinates to the target's.
    pub fn locate(&self, white: &[f64], point: &mut [f64]) {
        if let Some([inverse, _]) = &self.inverse {
            inverse.apply(white, point);
        } else {
            point.copy_from_slice(white);
            self.factor.iter().for_each(|factor| factor.solve(point));
        }
        add_scaled(point, 1.0, &self.centre);
    }

    /// The inverse of `locate`.
    pub fn whiten(&self, mut point: Vec<f64>) -> Vec<f64> {
        add_scaled(&mut point, -1.0, &self.centre);
        self.factor.as_ref().map_or(point.clone(), |factor| factor.apply(&point))
    }
}

/// A target with a gradient of zero in place of its own.
struct Blind<'a>(Box<dyn Evaluator + 'a>);

impl Evaluator for Blind<'_> {
    fn evaluate(&mut self, point: &[f64], gradient: &mut [f64]) -> Result<f64> {
        gradient.fill(0.0);
        self.0.value(point)
    }
}

/// A target in coordinates that are zero at an origin, and white there if it has a factor.
pub(crate) struct Frame<'a> {
    inner: &'a mut dyn Evaluator,
    origin: &'a Origin,
    point: Vec<f64>,
    gradient: Vec<f64>,
}

impl<'a> Frame<'a> {
    pub fn new(inner: &'a mut dyn Evaluator, origin: &'a Origin) -> Self {
        Self { inner, origin, point: origin.centre.clone(), gradient: origin.centre.clone() }
    }

    pub fn is_white(&self) -> bool {
        self.origin.factor.is_some()
    }
}

impl Evaluator for Frame<'_> {
    fn evaluate(&mut self, white: &[f64], gradient: &mut [f64]) -> Result<f64> {
        self.origin.locate(white, &mut self.point);
        if let Some([_, transpose]) = &self.origin.inverse {
            let value = self.inner.evaluate(&self.point, &mut self.gradient)?;
            transpose.apply(&self.gradient, gradient);
            return Ok(value);
        }
        let value = self.inner.evaluate(&self.point, gradient)?;
        self.origin.factor.iter().for_each(|factor| factor.solve_transposed(gradient));
        Ok(value)
    }

    fn physical(&mut self, white: &[f64], values: &mut [f64]) -> Result<()> {
        self.origin.locate(white, &mut self.point);
        self.inner.physical(&self.point, values)
    }
}
