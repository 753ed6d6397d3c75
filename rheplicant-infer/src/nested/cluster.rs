//! Groups points into separate clusters, by their nearest neighbours.

use rayon::prelude::*;

use super::ellipsoid::Ellipsoid;

const NEIGHBOURS: usize = 12;
/// Only this many points are linked, and the others join the nearest, so the cost stays linear.
const MAX_ANCHORS: usize = 2048;

/// The cluster of each point, numbered from 0. A point is linked to a near neighbour that has it
/// within `reach` times the distance of its own nearest ones; at 1 they must be mutual.
///
/// Whitening hides a gap between distant clusters among the other axes, and the cube hides one that
/// is narrow. So the points are split in the cube, and each part again in its own white coordinates.
pub(super) fn clusters(points: &[&[f64]], reach: f64) -> Vec<usize> {
    let (mut labels, mut count) = (vec![0; points.len()], 0);
    for members in groups(&components(&points.concat(), points[0].len(), reach)) {
        let own: Vec<_> = members.iter().map(|&at| points[at]).collect();
        let parts = if own.len() > 2 * NEIGHBOURS.max(own[0].len()) {
            let shape = Ellipsoid::of_covariance(&own);
            let white: Vec<_> = own.iter().flat_map(|point| shape.whiten(point)).collect();
            components(&white, own[0].len(), reach)
        } else {
            vec![0; own.len()]
        };
        members.iter().zip(&parts).for_each(|(&at, part)| labels[at] = count + part);
        count += parts.iter().max().map_or(0, |last| last + 1);
    }
    labels
}

/// The positions that have each label. Some may be empty.
pub(super) fn groups(labels: &[usize]) -> Vec<Vec<usize>> {
    let mut groups = vec![Vec::new(); labels.iter().max().map_or(0, |last| last + 1)];
    labels.iter().enumerate().for_each(|(at, &label)| groups[label].push(at));
    groups
}

fn components(points: &[f64], dim: usize, reach: f64) -> Vec<usize> {
    let stride = (points.len() / dim).div_ceil(MAX_ANCHORS);
    let anchors: Vec<_> = points.chunks(dim).step_by(stride).collect();
    let finder = Finder::new(&anchors);
    let near = finder.nearest(&anchors, (NEIGHBOURS + 1).min(anchors.len()));
    let mut parents: Vec<_> = (0..anchors.len()).collect();
    for (at, list) in near.iter().enumerate() {
        for &(gap, other) in list {
            if near[other].last().is_some_and(|last| gap / (reach * reach) <= last.0) {
                let [a, b] = [at, other].map(|at| root(&mut parents, at));
                parents[a.max(b)] = a.min(b);
            }
        }
    }
    let (mut labels, mut count) = (Vec::<usize>::with_capacity(anchors.len()), 0);
    for at in 0..anchors.len() {
        let root = root(&mut parents, at);
        labels.push(if root == at { count } else { labels[root] });
        count += usize::from(root == at);
    }
    match (stride, count) {
        (1, _) => labels,
        (_, 1) => vec![0; points.len() / dim],
        _ => {
            let all: Vec<_> = points.chunks(dim).collect();
            finder.nearest(&all, 1).iter().map(|list| labels[list[0].1]).collect()
        }
    }
}

fn root(parents: &mut [usize], mut at: usize) -> usize {
    while parents[at] != at {
        parents[at] = parents[parents[at]];
        at = parents[at];
    }
    at
}

/// Points by coordinate, so that the distances to all of them vectorise.
pub(super) struct Finder(Vec<Vec<f64>>);

impl Finder {
    pub fn new(points: &[&[f64]]) -> Self {
        Self((0..points[0].len()).map(|i| points.iter().map(|point| point[i]).collect()).collect())
    }

    /// For each query, the squared distances and numbers of its `count` nearest points, in order.
    pub fn nearest(&self, queries: &[&[f64]], count: usize) -> Vec<Vec<(f64, usize)>> {
        let one = |gaps: &mut Vec<f64>, query: &&[f64]| {
            gaps.fill(0.0);
            for (column, x) in self.0.iter().zip(*query) {
                gaps.iter_mut().zip(column).for_each(|(gap, y)| *gap += (x - y) * (x - y));
            }
            let mut best = vec![(f64::INFINITY, 0); count];
            for (at, &gap) in gaps.iter().enumerate() {
                if gap < best[count - 1].0 {
                    let mut place = count - 1;
                    while place > 0 && best[place - 1].0 > gap {
                        best[place] = best[place - 1];
                        place -= 1;
                    }
                    best[place] = (gap, at);
                }
            }
            best
        };
        queries.par_iter().with_min_len(64).map_init(|| vec![0.0; self.0[0].len()], one).collect()
    }
}
