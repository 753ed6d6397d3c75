//! The work of `peers/time_vi.py`.

use std::time::Instant;

use rheplicant::Key;
use rheplicant_infer::{Guide, Vi};
use serde_json::Value;

use super::{Result, Tour, clock};

/// 2000 steps of 8 particles, on the model of `joint`. Unlike the peer's, every run also compiles
/// its step, finds the peak to start from, and ends with 2000 draws and their Pareto k.
pub fn time(size: [usize; 2], full_rank: bool) -> Result<Value> {
    let tour = Tour::new(size, 7)?;
    let (observed, start) = (tour.observe()?, Instant::now());
    let (model, mut loss) = (tour.model(&observed, true, true)?, f64::NAN);
    let vi =
        Vi { guide: if full_rank { Guide::FullRank } else { Guide::MeanField }, ..Vi::default() };
    let mut times = clock(start, 1, || {
        loss = model.sample(vi.clone(), Key::new(3))?.losses[0].last;
        Ok(())
    })?;
    times["loss"] = loss.into();
    Ok(times)
}
