//! Runs the twin's processing on the data, with no fit.

use rheplicant::Processed;
use rheplicant_infer::NoiseModel;

use super::Experiment;
use crate::failure::Result;

impl Experiment {
    /// The processed data, and whether their weights are absolute.
    pub fn process(&self) -> Result<(Processed, bool)> {
        if !self.twin.has_processing() {
            return Err(self.document.nearest(&["twin"]).error(
                "the twin does no processing; add `flagging`, `averaging`, `apply_cal` or `filters`",
            ));
        }
        let fit = |key| self.document.get("fit").and_then(|fit| fit.get(key)).is_some();
        let is_stated = fit("sigma")
            || fit("radiometer")
            || self.recording.as_ref().is_some_and(|data| data.sigma.is_some());
        let noise = match (is_stated, self.twin.get("noise")) {
            (true, _) => Some(self.likelihood()?.1),
            (false, Ok(_)) => Some(self.weighed(NoiseModel::of_stage("noise"))),
            (false, Err(_)) => None,
        };
        let is_absolute = noise.as_ref().is_some_and(NoiseModel::is_known);
        let noise = noise.unwrap_or_else(|| self.weighed(NoiseModel::homoscedastic(1.0)));
        let state =
            noise.resolve(&self.twin, &self.state).and_then(|noise| noise.weigh(&self.state));
        let processed =
            self.twin.process(&state.map_err(|error| self.locate(error))?, self.data()?);
        Ok((processed.map_err(|error| self.locate(error.into()))?, is_absolute))
    }
}
