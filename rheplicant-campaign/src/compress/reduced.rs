//! Compression on a reduced basis, with a measure of each error that it makes.

use rheplicant_infer::Root;

use super::Compressor;
use super::summary::Summary;
use crate::form::{append_prior, width};
use crate::{Approximation, Basis, Night, Result, Term, add_scaled, dot};

pub(super) struct Reduced {
    basis: Basis,
    nuisances: Vec<Vec<f64>>,
    /// What the basis holds of the reference prediction, and that with the nuisances at zero.
    centre: Vec<f64>,
    offset: Vec<f64>,
    /// At each probe.
    predictions: Vec<Vec<f64>>,
    /// What the basis loses of the prediction at each probe, and then of each score.
    losses: Vec<Vec<f64>>,
    /// The coefficients of each score.
    slopes: Vec<Vec<f64>>,
    /// The mean and width of the nuisances that terms carry, at the reference point.
    carried: [Vec<f64>; 2],
}

impl Reduced {
    pub fn new(basis: &Basis) -> Result<Self> {
        let (dictionary, twin) = (basis.dictionary(), basis.twin());
        let (nuisances, scores) = (twin.nuisance_columns()?, twin.scores(twin.anchor())?);
        let predictions = twin.probes(&dictionary.support)?;
        let centre = dictionary.expand(dictionary.reference_coefficients());
        let mut offset = centre.clone();
        for (column, value) in nuisances.iter().zip(twin.nuisance_values()) {
            add_scaled(&mut offset, -value, column);
        }
        let law = basis.parts().0.formulas.law(&basis.reference(), basis.parts().grid())?;
        Ok(Self {
            losses: predictions.iter().chain(&scores).map(|row| dictionary.loss(row)).collect(),
            slopes: scores.iter().map(|score| dictionary.project(score)).collect(),
            carried: [law.first_mean(), law.first_sd().to_vec()],
            basis: basis.clone(),
            nuisances,
            centre,
            offset,
            predictions,
        })
    }

    pub fn compress(&self, compressor: &Compressor, night: &Night) -> Result<Term> {
        let (layout, dictionary) = (compressor.parts.layout(), self.basis.dictionary());
        let ([rows, columns], [samples, channels]) =
            (night.measured.data().shape(), dictionary.shape);
        if [rows, columns] != dictionary.shape {
            let problem = format!("it is {rows} x {columns}, and the basis {samples} x {channels}");
            return Err(night.refuse(problem));
        }
        let measured = night.measured.frozen_at(&self.centre)?;
        let unknowns: Vec<_> =
            self.nuisances.iter().map(Vec::as_slice).chain(dictionary.each_row()).collect();
        let losses: Vec<_> = self.losses.iter().map(Vec::as_slice).collect();
        let mut summary =
            Summary::new(night, &measured, None, &unknowns, Some(&self.offset), &losses)?;
        let (mut record, _) = summary.record();
        let with = |first: Vec<_>| [first, vec![dictionary.column()]].concat();
        let joint = (!self.nuisances.is_empty()).then(|| summary.joint(with(layout.nuisances())));
        let form = summary.integrate(layout, with(layout.carried()));

        let [mean, sd] = &self.carried;
        let first = self.nuisances.len() - sd.len();
        append_prior(&mut summary.root, first, summary.target, mean, sd);
        let (truncation_error, by_score) =
            self.truncation(&summary.root.block(self.nuisances.len()..summary.root.dim()));
        let mut truncation_gradient = vec![0.0; width(&layout.globals)];
        for (position, value) in self.basis.positions().into_iter().zip(by_score) {
            truncation_gradient[position] = value;
        }
        let mut frozen_error = 0.0;
        for prediction in self.predictions.iter().filter(|_| night.measured.varies()) {
            let change =
                measured.log_likelihood(prediction)? - night.measured.log_likelihood(prediction)?;
            frozen_error = change.abs().max(frozen_error);
        }
        if frozen_error > compressor.frozen_tolerance {
            return Err(night.refuse(format!(
                "freezing the noise changes its log-likelihood by {frozen_error:.3e}, where \
                 frozen_tolerance is {}; narrow the support, or move the reference point",
                compressor.frozen_tolerance
            )));
        }
        record.approximation = Some(Approximation {
            basis: dictionary.fingerprint.clone(),
            support: dictionary.support.clone(),
            truncation_gradient,
            truncation_error,
            frozen_error,
        });
        Ok(Term { record, form, joint })
    }

    /// The largest error of the log-likelihood at the probes, and its gradient by each score at the
    /// first. The nuisances are gone from `root`. Each is written through what the basis loses, so
    /// that no large numbers cancel.
    fn truncation(&self, root: &Root) -> (f64, Vec<f64>) {
        let dictionary = self.basis.dictionary();
        let column = |j: usize| root.rows().iter().map(|row| row[j]).collect::<Vec<_>>();
        let spanned = |c: &[f64]| root.rows().iter().map(|row| dot(row, c)).collect::<Vec<_>>();
        let (data, first) = (column(dictionary.size()), root.dim() - self.losses.len());
        let error = |probe: usize| {
            let (mut step, lost) =
                (dictionary.probes.row_values(probe).to_vec(), column(first + probe));
            add_scaled(&mut step, -1.0, dictionary.reference_coefficients());
            (0.5 * dot(&lost, &lost) - dot(&data, &lost) + dot(&spanned(&step), &lost)).abs()
        };
        let (probes, lost) = (self.predictions.len(), column(first));
        let slope = |(slope, j): (&Vec<f64>, usize)| {
            let missed = column(j);
            dot(&spanned(slope), &lost) - dot(&missed, &data) + dot(&missed, &lost)
        };
        let gradient = self.slopes.iter().zip(first + probes..).map(slope).collect();
        ((0..probes).map(error).fold(0.0, f64::max), gradient)
    }
}
