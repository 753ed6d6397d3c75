//! The solution, from a few linear solves. Each learns the noise from the one before.

use faer::{Col, ColRef, Mat, Side};
use rheplicant::Array;
use rheplicant_infer::{Cg, Driver, Exact, Fit, Model, Posterior, Values};

use crate::equation::{PRIOR_SD, Row, model};
use crate::order::evidences;
use crate::polynomial::dot;
use crate::scatter::{mean, widening};
use crate::source::Channel;
use crate::{Calibration, Error, Load, LoadFit, Problem, Result, SPECTRA, Terms, Weighting};

const MAX_PASSES: usize = 16;
/// A pass that moves no coefficient by this many standard deviations is the last.
const SETTLED: f64 = 0.05;
/// The widening has thresholds, so it is held after this many passes.
const WIDENED_PASSES: usize = 3;

/// A receiver's five spectra, and how far to trust them.
#[derive(Clone)]
pub struct Solution {
    /// The number of terms in each spectrum.
    pub terms: Terms,
    /// If the evidence chose them, each choice with its log evidence, best first.
    pub evidences: Vec<(Terms, f64)>,
    /// How well each load is described.
    pub loads: Vec<LoadFit>,
    /// Why the solution should not be trusted.
    pub problems: Vec<Problem>,
    /// What else a reader should know.
    pub notes: Vec<String>,
    pub(crate) calibration: Calibration,
    pub(crate) pass: Pass,
    /// A square root of the covariance, and then a column for each uncertain thermometer: how the
    /// coefficients move when it errs by its standard deviation.
    pub(crate) modes: Mat<f64>,
}

/// One linear solve.
#[derive(Clone)]
pub(crate) struct Pass {
    pub terms: Terms,
    pub mean: Vec<f64>,
    pub covariance: Mat<f64>,
    pub log_evidence: f64,
    /// In each channel.
    pub spectra: Vec<[f64; 5]>,
    model: Model,
    rows: Vec<Row>,
}

impl Calibration {
    /// Finds the five spectra.
    pub fn solve(&self) -> Result<Solution> {
        let mut pass = self.pass(self.most, None)?;
        let (mut found, mut notes) = (Vec::new(), Vec::new());
        if self.settings.choose_terms {
            // Every choice is judged under the noise that the largest leaves.
            pass = self.pass(self.most, Some((&pass, &self.widenings(&pass))))?;
            found = evidences(&pass);
            let terms = found.first().ok_or(Error::Undetermined)?.0;
            if terms.scale == self.most.scale || terms.waves == self.most.waves {
                notes.push("The evidence chose the most terms that were tried. Try more.".into());
            }
            pass = self.pass(terms, Some((&pass, &self.widenings(&pass))))?;
        }
        let (mut widenings, mut problems) = (Vec::new(), Vec::new());
        for count in 1..=MAX_PASSES {
            if count <= WIDENED_PASSES {
                widenings = self.widenings(&pass);
            }
            let next = self.pass(pass.terms, Some((&pass, &widenings)))?;
            let settled = (0..next.mean.len())
                .all(|at| (next.mean[at] - pass.mean[at]).abs() < SETTLED * next.sd(at));
            pass = next;
            if settled {
                break;
            }
            problems.extend((count == MAX_PASSES).then_some(Problem::Unsettled { passes: count }));
        }
        let mut solution = Solution {
            terms: pass.terms,
            evidences: found,
            loads: self.load_fits(&pass, &widenings),
            problems,
            notes,
            modes: self.modes(&pass)?,
            calibration: self.clone(),
            pass,
        };
        solution.judge();
        Ok(solution)
    }

    /// Solves once. The `last` pass and its widenings give the noise; the first has the nominal scale.
    fn pass(&self, terms: Terms, last: Option<(&Pass, &[f64])>) -> Result<Pass> {
        let (t_noise, by_noise) =
            (self.settings.t_noise, self.settings.weighting == Weighting::Noise);
        let (mut rows, mut worst) = (Vec::new(), 0.0_f64);
        for (index, (load, channels)) in self.loads.iter().enumerate() {
            let first = rows.len();
            for channel in channels {
                let (weights, value) = (channel.weights(t_noise), self.known(load, channel));
                let sigma = t_noise * channel.sigma;
                let mut row = Row { load: index, channel: channel.index, weights, value, sigma };
                if let Some((last, widenings)) = last {
                    let (residual, noise) = self.residual(last, load, channel);
                    row.sigma = noise * widenings[index];
                    if by_noise {
                        // A noisy ratio among the weights would pull the scale down. With its
                        // prediction there, this is a Gauss-Newton step in the ratio itself.
                        row.weights[0] -= residual / last.spectra[channel.index][0];
                        row.value -= residual;
                    }
                }
                rows.push(row);
            }
            worst = worst.max(mean(rows[first..].iter().map(|row| row.sigma.powi(2))).sqrt());
        }
        if !by_noise {
            rows.iter_mut().for_each(|row| row.sigma = worst);
        }
        let model = model(&self.grid, &rows, terms, &self.settings.execution)?;
        let gaussian = model.linear_block(&SPECTRA)?.solve(&Values::new(), &Cg::default())?;
        let mean: Vec<_> = gaussian.mean()?.into_values().flat_map(Array::into_values).collect();
        let (covariance, log_evidence) =
            gaussian.covariance()?.zip(gaussian.log_evidence()?).ok_or(Error::Undetermined)?;
        let covariance = Mat::from_fn(mean.len(), mean.len(), |i, j| covariance.at(i, j));
        let spectra = |at: usize| terms.spectra(&mean, self.basis.row_values(at));
        let spectra = (0..self.freq().len()).map(spectra).collect();
        Ok(Pass { terms, mean, covariance, log_evidence, spectra, model, rows })
    }

    /// The side of the equation that has no unknowns.
    fn known(&self, load: &Load, channel: &Channel) -> f64 {
        channel.coupling * load.temperature[channel.index] + channel.emission - self.settings.t_load
    }

    /// How far the measured side of the equation exceeds the known one, and its noise, in kelvin.
    fn residual(&self, pass: &Pass, load: &Load, channel: &Channel) -> (f64, f64) {
        let (spectra, t_noise) = (&pass.spectra[channel.index], self.settings.t_noise);
        let residual = dot(&channel.weights(t_noise), spectra) - self.known(load, channel);
        (residual, spectra[0].abs() * t_noise * channel.sigma)
    }

    fn pulls(&self, pass: &Pass, (load, channels): &(Load, Vec<Channel>)) -> Vec<f64> {
        let residuals = channels.iter().map(|channel| self.residual(pass, load, channel));
        residuals.map(|(residual, noise)| residual / noise).collect()
    }

    fn widenings(&self, pass: &Pass) -> Vec<f64> {
        self.loads
            .iter()
            .map(|load| widening(&self.pulls(pass, load), pass.share(&load.1)))
            .collect()
    }

    fn load_fits(&self, pass: &Pass, widenings: &[f64]) -> Vec<LoadFit> {
        let fit = |(both @ (load, channels), &widening): (&(Load, Vec<Channel>), _)| {
            let (pulls, mut residuals) =
                (self.pulls(pass, both), vec![f64::NAN; self.freq().len()]);
            for channel in channels {
                residuals[channel.index] = self.residual(pass, load, channel).0 / channel.coupling;
            }
            LoadFit {
                name: load.name.clone(),
                residuals,
                chi2: dot(&pulls, &pulls),
                dof: channels.len() as f64 - pass.share(channels),
                worst: pulls.iter().fold(0.0, |worst, pull| pull.abs().max(worst)),
                widening,
            }
        };
        self.loads.iter().zip(widenings).map(fit).collect()
    }

    /// Each row of a pass with its load and channel.
    fn cells<'a>(
        &'a self,
        pass: &'a Pass,
    ) -> impl Iterator<Item = (&'a Row, &'a Load, &'a Channel)> {
        let channels = self.loads.iter().flat_map(|(_, channels)| channels);
        pass.rows.iter().zip(channels).map(|(row, channel)| (row, &self.loads[row.load].0, channel))
    }

    /// The sum over rows of the gradient of their `weights`, each over its variance.
    fn project<'a>(
        &self,
        pass: &Pass,
        rows: impl Iterator<Item = (&'a Row, [f64; 5])>,
    ) -> Col<f64> {
        let mut sum = Col::zeros(pass.mean.len());
        for (row, weights) in rows {
            let gradient = pass.terms.gradient(weights, self.basis.row_values(row.channel));
            gradient.enumerate().for_each(|(at, part)| sum[at] += part / row.sigma.powi(2));
        }
        sum
    }

    fn modes(&self, pass: &Pass) -> Result<Mat<f64>> {
        let root = pass.covariance.llt(Side::Lower).map_err(|_| Error::Undetermined)?;
        let uncertain = (0..self.loads.len()).filter(|&at| self.loads[at].0.temperature_sd > 0.0);
        let shift = |index: usize| {
            let own = self.cells(pass).filter(|(row, ..)| row.load == index);
            let pushes = own.map(|(row, load, channel)| {
                (row, row.weights.map(|weight| weight * channel.coupling * load.temperature_sd))
            });
            &pass.covariance * self.project(pass, pushes)
        };
        let (shifts, size) = (uncertain.map(shift).collect::<Vec<_>>(), pass.mean.len());
        Ok(Mat::from_fn(size, size + shifts.len(), |i, j| {
            j.checked_sub(size).map_or_else(|| root.L()[(i, j)], |load| shifts[load][i])
        }))
    }

    /// The step that [`Weighting::Noise`] takes against noise in the ratios, in standard deviations.
    fn dilution(&self, pass: &Pass) -> f64 {
        let pushes = self.cells(pass).map(|(row, load, channel)| {
            let residual = self.residual(pass, load, channel).0;
            (row, [residual * residual / pass.spectra[row.channel][0], 0.0, 0.0, 0.0, 0.0])
        });
        let gradient = self.project(pass, pushes);
        (gradient.transpose() * &pass.covariance * &gradient).sqrt()
    }
}

impl Pass {
    fn sd(&self, at: usize) -> f64 {
        self.covariance[(at, at)].sqrt()
    }

    /// The unknowns that fall to a load with these channels.
    fn share(&self, channels: &[Channel]) -> f64 {
        (self.mean.len() * channels.len()) as f64 / self.rows.len() as f64
    }
}

impl Solution {
    /// The measurements and settings that it came from.
    pub fn calibration(&self) -> &Calibration {
        &self.calibration
    }

    /// The Legendre coefficients over the band, laid out as [`Terms::ranges`] says.
    pub fn coefficients(&self) -> &[f64] {
        &self.pass.mean
    }

    /// Their covariance, for exact temperatures and reflections.
    pub fn covariance(&self) -> Array {
        Array::from_fn([self.pass.mean.len(); 2], |i, j| self.pass.covariance[(i, j)])
    }

    /// For each of the [`SPECTRA`], its mean and its standard deviation in each channel.
    pub fn spectra(&self) -> [[Vec<f64>; 2]; 5] {
        let (basis, ranges) = (&self.calibration.basis, self.terms.ranges());
        std::array::from_fn(|k| {
            let covariance = self.pass.covariance.get(ranges[k].clone(), ranges[k].clone());
            let sd = |at: usize| {
                let row = ColRef::from_slice(&basis.row_values(at)[..ranges[k].len()]);
                let terms = covariance.col_iter().zip(row.iter());
                terms.map(|(column, p)| p * (column.transpose() * row)).sum::<f64>().sqrt()
            };
            let channels = self.pass.spectra.iter().enumerate();
            channels.map(|(at, spectra)| (spectra[k], sd(at))).unzip().into()
        })
    }

    /// The linear model of the last pass, with the widened noise. It has a sample for each load.
    pub fn model(&self) -> &Model {
        &self.pass.model
    }

    /// Exact draws of the coefficients. Its chi-squared is for the noise before any widening.
    pub fn posterior(&self, driver: impl Into<Driver>) -> Result<Posterior> {
        let mut posterior = self.model().sample(Exact::default(), driver)?;
        let chi2 = self.loads.iter().map(|load| load.chi2).sum();
        posterior.fit = posterior.fit.map(|fit| Fit { chi2, ..fit });
        let slow = |reason| format!("The model ran op by op, which is slow, because {reason}.");
        posterior.notes =
            self.notes.iter().cloned().chain(self.model().fallback().map(slow)).collect();
        Ok(posterior)
    }

    /// Adds the problems and notes that the finished fit shows.
    fn judge(&mut self) {
        let ([[scale, sd], ..], calibration, pass) =
            (self.spectra(), &self.calibration, &self.pass);
        let low = (0..scale.len()).find(|&at| scale[at] < 5.0 * sd[at]);
        self.problems.extend(low.map(|at| Problem::Scale { freq: calibration.freq()[at] }));
        for ((spectrum, prior), mut range) in
            SPECTRA.into_iter().zip(PRIOR_SD).zip(pass.terms.ranges())
        {
            // The prior moves a coefficient by about this many of its standard deviations.
            let pulled = |at| pass.sd(at) * pass.mean[at].abs().max(prior) > 0.1 * prior * prior;
            self.problems.extend(range.any(pulled).then_some(Problem::Prior { spectrum }));
        }
        for (index, fit) in self.loads.iter().enumerate() {
            let own = calibration.cells(pass).filter(|(row, ..)| row.load == index);
            let squares = own.map(|(_, load, at)| calibration.residual(pass, load, at).0.powi(2));
            if fit.chi2 > 25.0 * fit.dof && mean(squares) > 1.0 {
                self.problems
                    .push(Problem::Misfit { load: fit.name.clone(), rms: fit.moments()[1] });
            } else if fit.worst > 6.0 * (fit.chi2 / fit.dof).sqrt().max(1.0) {
                self.notes.push(format!(
                    "A channel of `{}` is {:.0} times its noise from the fit. Flag any interference.",
                    fit.name, fit.worst
                ));
            }
        }
        if self.loads.iter().any(|load| load.widening > 1.0) {
            self.notes.push(
                "Some residuals are larger or smoother than the noise, so the error bars are \
                 widened to match."
                    .into(),
            );
        }
        if calibration.settings.weighting == Weighting::Equal {
            match calibration.dilution(pass) {
                distance @ 3.0.. => self.problems.push(Problem::Diluted { distance }),
                distance @ 0.5.. => self.notes.push(Problem::Diluted { distance }.to_string()),
                _ => {}
            }
        }
    }
}
