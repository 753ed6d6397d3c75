//! A union of ellipsoids that holds the likelihood's contour (Feroz, Hobson & Bridges 2009).

use rheplicant::slices::dot;
use rheplicant::{Key, Stream};
use serde::{Deserialize, Serialize};

use super::cluster::groups;
use super::ellipsoid::{Ellipsoid, mean};
use super::torus::Torus;

/// A split must save this share of the volume, since two ellipsoids can leave a gap between them.
const SAVING: f64 = 0.7;
/// Draws that may miss the cube before a candidate is given up.
const TRIES: usize = 50;

#[derive(Serialize, Deserialize)]
pub(super) struct Region {
    pub torus: Torus,
    /// The covariance of each cluster, which gives a slice its directions.
    pub shapes: Vec<Ellipsoid>,
    /// Each with its cluster.
    pieces: Vec<(Ellipsoid, usize)>,
    /// The running total of their volumes, which ends at 1.
    shares: Vec<f64>,
    /// Whether they are larger than the cube, so that it is quicker to draw from that.
    is_loose: bool,
}

impl Region {
    /// `points` are already turned by `torus`, and are uniform in a volume of `exp(log_volume)`.
    pub fn new(
        torus: Torus,
        points: &[&[f64]],
        labels: &[usize],
        log_volume: f64,
        key: Key,
    ) -> Self {
        let members = |group: &Vec<usize>| group.iter().map(|&at| points[at]).collect();
        let clusters: Vec<Vec<_>> = groups(labels).iter().map(members).collect();
        let (least, stream) = (2 * points[0].len() + 4, &mut key.stream());
        let largest = clusters.iter().max_by_key(|own| own.len()).filter(|own| own.len() >= least);
        let usual = Ellipsoid::of_covariance(largest.map_or(points, Vec::as_slice));
        let log_each = log_volume - (points.len() as f64).ln();
        let (mut shapes, mut pieces) = (Vec::new(), Vec::new());
        for (label, own) in clusters.iter().enumerate() {
            let is_small = own.len() < least;
            shapes.push(if is_small { usual.clone() } else { Ellipsoid::of_covariance(own) });
            let cover = match own.len() {
                0 => Vec::new(),
                // A mode with few points may be far larger than they show.
                count if is_small => {
                    vec![usual.moved_to(own).at_least(log_each + (8.0 * (count + 2) as f64).ln())]
                }
                _ => cover(own, log_each, stream),
            };
            pieces.extend(cover.into_iter().map(|piece| (piece, label)));
        }
        let total = log_total(pieces.iter().map(|piece| &piece.0));
        let shares = pieces.iter().scan(0.0, |sum, piece| {
            *sum += (piece.0.log_volume() - total).exp();
            Some(*sum)
        });
        Self { torus, shapes, shares: shares.collect(), pieces, is_loose: total > 0.0 }
    }

    /// Writes a uniform draw from the part of the region that is inside the cube, and gives its
    /// cluster. It may fail.
    pub fn draw(&self, stream: &mut Stream, cube: &mut [f64]) -> Option<usize> {
        let label = (0..TRIES).find_map(|_| {
            if self.is_loose {
                cube.fill_with(|| stream.uniform());
                return self.cluster_of(cube);
            }
            let level = stream.uniform();
            let at = self.shares.partition_point(|&share| share < level).min(self.pieces.len() - 1);
            self.pieces[at].0.draw(stream, cube);
            // Where pieces overlap only the first counts, so that no place is drawn twice as often.
            let is_new = || !self.pieces[..at].iter().any(|piece| piece.0.contains(cube));
            (is_inside(cube) && is_new()).then_some(self.pieces[at].1)
        })?;
        self.torus.turn_back(cube);
        is_inside(cube).then_some(label)
    }

    pub fn contains(&self, cube: &[f64]) -> bool {
        self.cluster_of(&self.torus.turned(cube)).is_some()
    }

    fn cluster_of(&self, turned: &[f64]) -> Option<usize> {
        self.pieces.iter().find(|piece| piece.0.contains(turned)).map(|piece| piece.1)
    }
}

/// The cube is open, since its faces may map to infinity.
pub(super) fn is_inside(cube: &[f64]) -> bool {
    cube.iter().all(|&u| u > 0.0 && u < 1.0)
}

/// Ellipsoids over one cluster, halved while that saves volume. Each point stands for `exp(log_each)`.
fn cover(points: &[&[f64]], log_each: f64, stream: &mut Stream) -> Vec<Ellipsoid> {
    let log_needed = log_each + (points.len() as f64).ln();
    let whole = Ellipsoid::bounding(points, stream).at_least(log_needed);
    let least = 5 * (points[0].len() + 2);
    if points.len() < 2 * least || whole.log_volume() < log_needed + 3f64.ln() {
        return vec![whole];
    }
    let halves = halve(points, &whole);
    if halves.iter().any(|half| half.len() < least) {
        return vec![whole];
    }
    let pieces: Vec<_> = halves.iter().flat_map(|half| cover(half, log_each, stream)).collect();
    if log_total(&pieces) < whole.log_volume() + SAVING.ln() { pieces } else { vec![whole] }
}

/// Two-means in the cube, whose long axes are the ones to cut, from the outermost point and its mirror.
fn halve<'a>(points: &[&'a [f64]], whole: &Ellipsoid) -> [Vec<&'a [f64]>; 2] {
    let between = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a - b).collect::<Vec<_>>();
    let far =
        |point: &[f64]| point.iter().zip(&whole.centre).map(|(x, c)| (x - c).powi(2)).sum::<f64>();
    let outermost = points.iter().max_by(|a, b| far(a).total_cmp(&far(b))).unwrap_or(&points[0]);
    let mut axis = between(outermost, &whole.centre);
    let (mut cut, mut halves) = (dot(&axis, &whole.centre), [Vec::new(), Vec::new()]);
    for _ in 0..6 {
        halves = <(Vec<_>, Vec<_>)>::into(points.iter().partition(|point| dot(point, &axis) > cut));
        if halves.iter().any(Vec::is_empty) {
            break;
        }
        let [a, b] = halves.each_ref().map(|half| mean(half));
        axis = between(&a, &b);
        cut = 0.5 * (dot(&axis, &a) + dot(&axis, &b));
    }
    halves
}

fn log_total<'a>(pieces: impl IntoIterator<Item = &'a Ellipsoid>) -> f64 {
    pieces.into_iter().map(Ellipsoid::log_volume).fold(f64::NEG_INFINITY, super::log_add)
}
