//! What the live points have taught a run about the contour: its clusters, their volumes and a region.

use rheplicant::{Key, Stream};
use serde::{Deserialize, Serialize};

use super::cluster::{clusters, groups};
use super::ledger::Points;
use super::region::Region;
use super::torus::Torus;

/// The falls in log volume after which the region is fitted again, and the clusters found again.
const REFIT: f64 = 0.25;
const REGROUP: f64 = 1.0;
/// A little over mutual, so that a point on a cluster's edge does not become a cluster.
const REACH: f64 = 1.25;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Live {
    pub index: usize,
    pub height: f64,
    pub cluster: usize,
    /// Its part of its cluster's volume. Points carry the volumes, so clusters may split and merge.
    pub share: f64,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Guide {
    pub region: Option<Region>,
    /// The log volumes at the last fit and at the last grouping.
    fitted: f64,
    grouped: f64,
}

impl Guide {
    /// Learns from `live`, which are uniform in the volume, if that has shrunk enough to matter.
    pub fn update(
        &mut self,
        (points, live): (&Points, &mut [Live]),
        periodic: &[usize],
        log_volume: f64,
        key: Key,
    ) {
        if self.region.is_some() && log_volume > self.fitted - REFIT {
            return;
        }
        let cubes: Vec<_> = live.iter().map(|point| points.cube(point.index)).collect();
        let torus = Torus::new(periodic, &cubes);
        let turned: Vec<_> = cubes.iter().map(|cube| torus.turned(cube)).collect();
        let turned: Vec<_> = turned.iter().map(Vec::as_slice).collect();
        if self.region.is_none() || log_volume < self.grouped - REGROUP {
            live.iter_mut()
                .zip(clusters(&turned, REACH))
                .for_each(|(point, to)| point.cluster = to);
            self.grouped = log_volume;
        }
        self.region = Some(Region::new(torus, &turned, &labels(live), log_volume, key));
        self.fitted = log_volume;
    }
}

fn labels(live: &[Live]) -> Vec<usize> {
    live.iter().map(|point| point.cluster).collect()
}

/// Spreads each cluster's volume evenly over its points, and makes the whole 1. Deaths then shrink
/// the cluster they happen in, while births change no volume (Handley, Hobson & Lasenby 2015).
pub(super) fn even_out(live: &mut [Live]) {
    let total: f64 = live.iter().map(|point| point.share).sum();
    let least = 0.1 / live.len() as f64;
    for members in groups(&labels(live)) {
        let volume = members.iter().map(|&at| live[at].share).sum::<f64>() / total;
        // A cluster that only newcomers have reached has no volume on record.
        members.iter().for_each(|&at| live[at].share = (volume / members.len() as f64).max(least));
    }
}

/// `count` of the points, each as likely as its share, so that a cluster's population follows its
/// volume and does not drift.
pub(super) fn pick<'a>(live: &'a [Live], count: usize, stream: &mut Stream) -> Vec<&'a Live> {
    let running = live.iter().scan(0.0, |sum, point| {
        *sum += point.share;
        Some(*sum)
    });
    let totals: Vec<f64> = running.collect();
    let one = |_| {
        let level = stream.uniform() * totals[live.len() - 1];
        &live[totals.partition_point(|&total| total < level)]
    };
    (0..count).map(one).collect()
}
