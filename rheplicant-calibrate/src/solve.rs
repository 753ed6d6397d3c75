//! The solution, from a few linear solves. Each learns the noise from the one before.

use faer::{Col, Mat, Side};
use rheplicant::Array;
use rheplicant::slices::dot;
use rheplicant_infer::{Cg, Model, Values};

use crate::equation::{Row, model};
use crate::order::evidences;
use crate::scatter::{mean, widening};
use crate::source::Channel;
use crate::{
    Calibration, Error, Load, LoadFit, Problem, Result, SPECTRA, Settings, Solution, Terms,
    Weighting,
};

/// The evidence drops terms of up to about five standard deviations. Fitting this many beyond its
/// choice keeps what is left out within the error bars.
const SPARE: usize = 2;
/// The terms of the first pass. With many, noise in the ratios could pull its scale far down.
const FIRST: usize = 5;
const MAX_PASSES: usize = 16;
const MAX_ROUNDS: usize = 6;
/// A pass that moves no coefficient by this many standard deviations is the last.
const SETTLED: f64 = 0.05;
/// The widening has thresholds, so it is held after this many passes.
const WIDENED_PASSES: usize = 4;

/// One linear solve.
#[derive(Clone)]
pub(crate) struct Pass {
    pub terms: Terms,
    pub mean: Vec<f64>,
    pub covariance: Mat<f64>,
    pub log_evidence: f64,
    /// In each channel.
    pub spectra: Vec<[f64; 5]>,
    pub model: Model,
    rows: Vec<Row>,
}

impl Calibration {
    /// Finds the five spectra.
    pub fn solve(&self) -> Result<Solution> {
        let (Settings { choose_terms, weighting, .. }, most) = (self.settings.clone(), self.most);
        let few = Terms { scale: most.scale.min(FIRST), waves: most.waves.min(FIRST) };
        let mut pass = match weighting {
            Weighting::Equal if !choose_terms => self.pass(most, weighting, None)?,
            _ => self.pass(few, Weighting::Noise, None)?,
        };
        let (mut terms, mut found, mut notes) = (most, Vec::new(), Vec::new());
        if choose_terms {
            (pass, found) = self.search(pass)?;
            let (scale, waves) = (pass.terms.scale + SPARE, pass.terms.waves + SPARE);
            terms = Terms { scale: scale.min(most.scale), waves: waves.min(most.waves) };
            if terms != (Terms { scale, waves }) {
                notes.push(
                    "The evidence asks for about as many terms as were tried. Raise that limit."
                        .into(),
                );
            }
        }
        let (mut widenings, mut problems) = (Vec::new(), Vec::new());
        for count in 1..=MAX_PASSES {
            if count <= WIDENED_PASSES {
                widenings = self.widenings(&pass);
            }
            let next = self.pass(terms, weighting, Some((&pass, &widenings)))?;
            let still = |at: usize| (next.mean[at] - pass.mean[at]).abs() < SETTLED * next.sd(at);
            let settled = pass.terms == terms && (0..next.mean.len()).all(still);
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

    /// The fit that the evidence prefers, and the evidence for each choice.
    ///
    /// All choices are judged under the noise that the largest leaves. The loads may say little about
    /// the largest's scale, so it is linearised about the best choice so far.
    fn search(&self, mut best: Pass) -> Result<(Pass, Vec<(Terms, f64)>)> {
        let (mut widenings, mut found) = (vec![1.0; self.loads.len()], Vec::new());
        for round in 0..MAX_ROUNDS {
            let full = self.pass(self.most, Weighting::Noise, Some((&best, &widenings)))?;
            found = evidences(&full);
            let terms = found.first().ok_or(Error::Undetermined)?.0;
            if round > 0 && terms == best.terms {
                break;
            }
            best = self.pass(terms, Weighting::Noise, Some((&best, &widenings)))?;
            widenings = self.widenings(&full);
        }
        Ok((best, found))
    }

    /// Solves once. The `last` pass and its widenings give the noise; the first has the nominal scale.
    fn pass(
        &self,
        terms: Terms,
        weighting: Weighting,
        last: Option<(&Pass, &[f64])>,
    ) -> Result<Pass> {
        let (t_noise, by_noise) = (self.settings.t_noise, weighting == Weighting::Noise);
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
    pub(crate) fn residual(&self, pass: &Pass, load: &Load, channel: &Channel) -> (f64, f64) {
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
    pub(crate) fn cells<'a>(
        &'a self,
        pass: &'a Pass,
    ) -> impl Iterator<Item = (&'a Row, &'a Load, &'a Channel)> {
        let channels = self.loads.iter().flat_map(|(_, channels)| channels);
        pass.rows.iter().zip(channels).map(|(row, channel)| (row, &self.loads[row.load].0, channel))
    }

    /// The sum over rows of the gradient of their `weights`, each over its variance.
    pub(crate) fn project<'a>(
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
}

impl Pass {
    pub(crate) fn sd(&self, at: usize) -> f64 {
        self.covariance[(at, at)].sqrt()
    }

    /// The unknowns that fall to a load with these channels.
    fn share(&self, channels: &[Channel]) -> f64 {
        (self.mean.len() * channels.len()) as f64 / self.rows.len() as f64
    }
}
