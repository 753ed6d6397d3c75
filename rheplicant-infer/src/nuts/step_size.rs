//! Tunes the step size by dual averaging (Hoffman & Gelman 2014).

const SHRINKAGE: f64 = 0.05;
const DELAY: f64 = 10.0;
const FORGETTING: f64 = 0.75;

#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct DualAverage {
    centre: f64,
    count: f64,
    shortfall: f64,
    log_step: f64,
    log_average: f64,
}

impl DualAverage {
    pub fn new(step: f64) -> Self {
        Self {
            centre: (10.0 * step).ln(),
            count: 0.0,
            shortfall: 0.0,
            log_step: step.ln(),
            log_average: step.ln(),
        }
    }

    /// `shortfall` is the target acceptance less that of the last trajectory.
    pub fn update(&mut self, shortfall: f64) {
        self.count += 1.0;
        self.shortfall += (shortfall - self.shortfall) / (self.count + DELAY);
        // Bounded, so that a density that is flat or a cliff cannot send the step to infinity or zero.
        self.log_step =
            (self.centre - self.count.sqrt() / SHRINKAGE * self.shortfall).clamp(-200.0, 20.0);
        self.log_average += (self.log_step - self.log_average) * self.count.powf(-FORGETTING);
    }

    pub fn current(&self) -> f64 {
        self.log_step.exp()
    }

    pub fn average(&self) -> f64 {
        self.log_average.exp()
    }
}
