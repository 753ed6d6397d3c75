//! A step of Adam for the spectral surrogate on the tour's `bandpass` node, over the whole waterfall.

use std::time::Instant;

use rheplicant::Key;
use rheplicant_infer::NoiseModel;
use rheplicant_learn::{Surrogate, Training, train_only};
use serde_json::Value;

use crate::{Result, Tour, clock};

/// Each run is a whole `fit`, so a step's time includes its share of the compiling and the checks.
pub fn step(size: [usize; 2]) -> Result<Value> {
    let tour = Tour::new(size, 4)?;
    let (observed, start) = (tour.observe()?, Instant::now());
    let network = Surrogate::spectral(60e6, 85e6, Key::new(2))?;
    let twin = tour.twin.without("noise")?.replace_node("bandpass", network)?;
    let noise = NoiseModel::homoscedastic(0.5);
    let trainee = train_only(&twin, "bandpass")?.execution(tour.execution.clone());
    let task = trainee.on_data(&tour.state, observed, noise)?;
    let steps = ((1 << 29) / (size[0] * size[1])).clamp(200, 100_000);
    let (training, mut loss) = (Training { steps, validation: 0.0, ..Training::default() }, 0.0);
    let mut times = clock(start, steps, || {
        loss = task.fit(&training, Key::new(3))?.history.best.validation;
        Ok(())
    })?;
    times["steps"] = steps.into();
    times["loss"] = loss.into();
    Ok(times)
}
