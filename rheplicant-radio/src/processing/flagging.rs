//! Flaggers. Each adds to the state's flags, never clears one, and flags what is not finite. A
//! protected cell is flagged for nothing else. None can be differentiated.

use burn::module::Module;
use rayon::prelude::*;
use rheplicant::{Error, Mask, Operator, Result, Shape, State};

use super::bins::{Groups, flag_non_finite};
use super::surface::Residuals;

const MAX_DEGREE: usize = 30;
const MAX_ITERATIONS: usize = 15;
/// The fit ends when fewer than this share of the flags change, or too few cells are left.
const SETTLED: f64 = 1e-5;
const LEAST_GOOD: f64 = 0.5;

fn is_marked(state: &State, name: &str) -> impl Fn(usize, usize) -> bool + Sync + use<> {
    let mask = state.mask(name).cloned();
    move |t, n| mask.as_ref().is_some_and(|mask| mask.at(t, n))
}

/// Flags the cells above a level.
#[derive(Module, Debug)]
pub struct ThresholdFlagger {
    threshold: f64,
}

impl ThresholdFlagger {
    /// From the level, in the units of the data.
    pub fn new(threshold: f64) -> Self {
        Self { threshold }
    }
}

impl Operator for ThresholdFlagger {
    fn forward(&self, state: &State) -> Result<State> {
        if self.threshold.is_nan() {
            return Err(Error::setting("threshold", self.threshold, "a number"));
        }
        let (data, protected) = (state.data()?.to_array()?, is_marked(state, State::PROTECTED));
        let is_bad = |t, n| {
            !data.at(t, n).is_finite() || (data.at(t, n) > self.threshold && !protected(t, n))
        };
        state.clone().mark(State::FLAGS, Mask::from_fn(state.grid().shape(), is_bad))
    }

    fn node(&self) -> Option<&str> {
        Some("flagging")
    }

    fn keeps_fractional_noise(&self) -> bool {
        true
    }
}

/// Flags outliers from a smooth surface under the logarithm of the power, as MomentRFI does. Each
/// switch position has its own surface. Power that is not above zero is flagged.
#[derive(Module, Debug)]
pub struct SurfaceFlagger {
    threshold: f64,
    degrees: [usize; 2],
    #[module(skip)]
    boxes: Vec<Shape>,
    longest_run: usize,
}

impl SurfaceFlagger {
    /// Flags cells more than `threshold` robust standard deviations from the surface. 4 is usual.
    pub fn new(threshold: f64) -> Self {
        Self { threshold, degrees: [5, 10], boxes: Vec::new(), longest_run: 1 }
    }

    /// SumThreshold (Offringa et al. 2010) on the same residuals. Along each axis, a run of `m` =
    /// 2, 4, ... `longest` cells is flagged if its mean passes `threshold / 1.5^log2(m)`. A
    /// threshold of 6 is usual.
    pub fn sum_threshold(threshold: f64, longest: usize) -> Self {
        Self { longest_run: longest, ..Self::new(threshold) }
    }

    /// The surface's degrees in time and in frequency, in place of 5 and 10.
    pub fn degrees(self, time: usize, freq: usize) -> Self {
        Self { degrees: [time, freq], ..self }
    }

    /// Also flags each box of samples by channels whose mean residual is too high, which finds
    /// faint, broad interference.
    pub fn with_box(mut self, shape: Shape) -> Self {
        self.boxes.push(shape);
        self
    }

    fn check(&self) -> Result<()> {
        Error::require_positive("threshold", self.threshold)?;
        if let Some(degree) = self.degrees.iter().find(|&&degree| degree > MAX_DEGREE) {
            return Err(Error::setting("a degree", degree, format!("at most {MAX_DEGREE}")));
        }
        let sides = self.boxes.iter().flatten().chain([&self.longest_run]);
        sides
            .map(|&side| Error::require_positive("the length of a box or run", side as f64))
            .try_for_each(|side| side.map(drop))
    }

    fn find(&self, surface: &mut Residuals) {
        let cells = surface.flags.len() as f64;
        for _ in 0..MAX_ITERATIONS {
            let changed = surface.refit(self.threshold) as f64;
            let [good, usable] = [&surface.flags, &surface.excluded]
                .map(|flags| flags.iter().filter(|&&flag| !flag).count() as f64);
            if changed < SETTLED * cells || good < LEAST_GOOD * usable {
                break;
            }
        }
        self.boxes.iter().for_each(|&shape| flag_boxes(surface, shape, self.threshold));
        let longest = self.longest_run.min(surface.width.max(surface.flags.len() / surface.width));
        for level in 1..=longest.ilog2() {
            flag_runs(surface, 1 << level, self.threshold / 1.5f64.powi(level as i32));
        }
    }
}

impl Operator for SurfaceFlagger {
    fn forward(&self, state: &State) -> Result<State> {
        self.check()?;
        let (state, shape) = (flag_non_finite(state)?, state.grid().shape());
        let (weight, protected) = (state.weigher(), is_marked(&state, State::PROTECTED));
        let mut rows = vec![Vec::new(); shape[0]];
        for samples in Groups::by(&state, |_| 0, false).samples {
            let data = state.data()?.expand(shape).rows(&samples).to_array()?;
            let mut surface = Residuals::new(data, &samples, self.degrees, |t, n| {
                weight(t, n) == 0.0 || protected(t, n)
            })?;
            self.find(&mut surface);
            samples
                .iter()
                .zip(surface.flags.chunks(shape[1]))
                .for_each(|(&t, flags)| rows[t] = flags.to_vec());
        }
        state.mark(State::FLAGS, Mask::from_fn(shape, |t, n| rows[t][n] && !protected(t, n)))
    }

    fn node(&self) -> Option<&str> {
        Some("flagging")
    }

    fn keeps_fractional_noise(&self) -> bool {
        true
    }
}

/// For each cell, the sum of `term` over the window along `axis` that starts `lead` cells before it
/// and is `len` long, as far as the window lies on the grid.
fn window_sums(
    shape: Shape,
    axis: usize,
    lead: usize,
    len: usize,
    term: impl Fn(usize) -> f64 + Sync,
) -> Vec<f64> {
    let ([height, width], mut sums) = (shape, vec![0.0; shape[0] * shape[1]]);
    // What enters the window, and what leaves it, as it moves to `at`.
    let ends = |at: usize| {
        [Some(at + len - lead - 1).filter(|&at| at < shape[axis]), at.checked_sub(lead + 1)]
    };
    let head = (len - lead - 1).min(shape[axis]);
    if axis == 1 {
        sums.par_chunks_mut(width).enumerate().for_each(|(t, sums)| {
            let mut sum: f64 = (0..head).map(|n| term(t * width + n)).sum();
            for (n, out) in sums.iter_mut().enumerate() {
                let [enters, leaves] = ends(n).map(|n| n.map_or(0.0, |n| term(t * width + n)));
                sum += enters - leaves;
                *out = sum;
            }
        });
        return sums;
    }
    let mut running = vec![0.0; width];
    let add = |row: Option<usize>, sign: f64, running: &mut [f64]| {
        row.iter().for_each(|t| {
            running.iter_mut().enumerate().for_each(|(n, sum)| *sum += sign * term(t * width + n))
        });
    };
    (0..head).for_each(|t| add(Some(t), 1.0, &mut running));
    for t in 0..height {
        ends(t).into_iter().zip([1.0, -1.0]).for_each(|(row, sign)| add(row, sign, &mut running));
        sums[t * width..][..width].copy_from_slice(&running);
    }
    sums
}

/// Flags each box whose mean over its good cells is more than `threshold` of such means' widths.
fn flag_boxes(surface: &mut Residuals, sides: Shape, threshold: f64) {
    let shape = [surface.flags.len() / surface.width, surface.width];
    let sides = [0, 1].map(|axis| sides[axis].min(shape[axis]));
    let sum = |leads: Shape, term: &(dyn Fn(usize) -> f64 + Sync)| {
        let rows = window_sums(shape, 1, leads[1], sides[1], term);
        window_sums(shape, 0, leads[0], sides[0], |cell| rows[cell])
    };
    let (leads, good) = (sides.map(|side| side / 2), |cell: usize| f64::from(!surface.flags[cell]));
    // Over the root of the count, so that a box at an edge or among flags has the same width.
    let mut scores = sum(leads, &|cell| good(cell) * surface.values[cell]);
    scores
        .iter_mut()
        .zip(sum(leads, &good))
        .for_each(|(score, count)| *score /= count.max(1.0).sqrt());
    let limit = threshold * surface.robust_width(&scores);
    let hits = sum([0, 1].map(|axis| sides[axis] - 1 - leads[axis]), &|cell| {
        good(cell) * f64::from(scores[cell] > limit)
    });
    surface.flags.iter_mut().zip(hits).for_each(|(flag, hits)| *flag |= hits > 0.5);
}

/// Flags each run of `len` cells, along either axis, whose good cells have a mean beyond `threshold`
/// widths. Runs that are too low count too, or the noise that is left would be biased.
fn flag_runs(surface: &mut Residuals, len: usize, threshold: f64) {
    let (shape, limit) =
        ([surface.flags.len() / surface.width, surface.width], threshold * surface.sigma);
    for axis in (0..2).filter(|&axis| len <= shape[axis]) {
        let good = |cell: usize| f64::from(!surface.flags[cell]);
        let mut hits = window_sums(shape, axis, 0, len, |cell| good(cell) * surface.values[cell]);
        for (cell, (hit, count)) in
            hits.iter_mut().zip(window_sums(shape, axis, 0, len, good)).enumerate()
        {
            let is_whole = [cell / shape[1], cell % shape[1]][axis] + len <= shape[axis];
            *hit = f64::from(is_whole && count > 0.5 && hit.abs() > limit * count);
        }
        let covered = window_sums(shape, axis, len - 1, len, |cell| hits[cell]);
        surface.flags.iter_mut().zip(covered).for_each(|(flag, hits)| *flag |= hits > 0.5);
    }
}
