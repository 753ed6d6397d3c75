//! Nuisances drawn from their priors, night after night, for simulating a campaign.

use rheplicant::{Key, Stream};
use rheplicant_infer::{Site, Values};

use crate::chain::Law;
use crate::{Factorization, Result, dot};

impl Factorization {
    /// The nuisances of consecutive nights, without end. `at` must give every global.
    pub fn draw_nights(
        &self,
        at: &Values,
        key: Key,
    ) -> Result<impl Iterator<Item = Values> + use<>> {
        crate::form::flatten(&self.layout().globals, at)?;
        let (law, parts) = (self.0.formulas.law(at, self.grid())?, self.clone());
        let (sites, mut stream) = (Site::pack(self.layout().nuisances()), key.stream());
        let first = law.first_departure().iter().zip(law.first_sd());
        let mut departure: Vec<_> = first.map(|(mean, sd)| mean + sd * stream.normal()).collect();
        Ok(std::iter::repeat_with(move || {
            let fixed =
                parts.layout().integrated.iter().flat_map(|own| own.mean.iter().zip(&own.sd));
            let mut all: Vec<_> = fixed.map(|(mean, sd)| mean + sd * stream.normal()).collect();
            all.extend(law.level().iter().zip(&departure).map(|(level, own)| level + own));
            departure = next(&law, &departure, &mut stream);
            sites.iter().map(|site| (site.name.clone(), site.array(&all))).collect()
        }))
    }
}

fn next(law: &Law, now: &[f64], stream: &mut Stream) -> Vec<f64> {
    let (mut matrix, mut noise) = (vec![0.0; law.width * law.width], vec![0.0; law.width]);
    law.step(1.0, &mut matrix, |i, sd| noise[i] = sd * stream.normal());
    (0..law.width).map(|i| dot(&matrix[i * law.width..], now) + noise[i]).collect()
}
