//! Whether a finished fit can be trusted.

use crate::equation::PRIOR_SD;
use crate::scatter::mean;
use crate::solve::Pass;
use crate::{Calibration, Problem, SPECTRA, Solution, Weighting};

impl Solution {
    /// Adds the problems and notes that the finished fit shows.
    pub(crate) fn judge(&mut self) {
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
        if !calibration.settings.choose_terms && self.loads.iter().any(|load| load.widening > 3.0) {
            self.notes.push(
                "The spectra may have more structure than these terms allow, and the error bars \
                 cover only part of that. Let the evidence choose the terms."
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

impl Calibration {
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
