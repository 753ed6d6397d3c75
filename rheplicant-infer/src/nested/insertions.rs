//! The test of insertion ranks (Fowlie, Handley & Su 2020): a point that is truly uniform within the
//! contour is equally likely to take any place among the live ones.

use rheplicant::Stream;
use serde::{Deserialize, Serialize};

use super::guide::Live;

const BINS: usize = 32;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Insertions([u64; BINS]);

impl Insertions {
    /// Ranks `fresh` among `live`, which is sorted, and the fresh ones before it. Ranks that are
    /// taken in turn like this are independent.
    pub fn add(&mut self, live: &[Live], fresh: &[Live], stream: &mut Stream) {
        let mut earlier = Vec::<f64>::with_capacity(fresh.len());
        for &Live { height, .. } in fresh {
            let count = |is_under: &dyn Fn(f64) -> bool| {
                live.partition_point(|point| is_under(point.height))
                    + earlier.partition_point(|&other| is_under(other))
            };
            let (below, up_to) = (count(&|other| other < height), count(&|other| other <= height));
            let rank = below as f64 + stream.uniform() * (up_to - below + 1) as f64;
            let level = rank / (live.len() + earlier.len() + 1) as f64;
            self.0[((level * BINS as f64) as usize).min(BINS - 1)] += 1;
            earlier.insert(earlier.partition_point(|&other| other <= height), height);
        }
    }

    /// The chance of ranks this far from uniform, by Kolmogorov's test. It errs on the high side.
    pub fn p_value(&self) -> f64 {
        let total = self.0.iter().sum::<u64>().max(1) as f64;
        let gaps = self.0.iter().scan(0.0, |gap, &count| {
            *gap += count as f64 - total / BINS as f64;
            Some(*gap * *gap)
        });
        let widest = if total > 1.0 { gaps.fold(0.0, f64::max) } else { 0.0 };
        (2.0 * (-2.0 * widest / total).exp()).min(1.0)
    }
}
