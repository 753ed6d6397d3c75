//! The ways to find new points above a contour. Each try has its own key, so the tries may be
//! grouped into batches, threads and ranks in any way without changing a bit.

use std::ops::Range;

use rheplicant::slices::{add_scaled, dot};
use rheplicant::{Key, Stream};
use serde::{Deserialize, Serialize};

use super::region::{Region, is_inside};
use super::surface::Surface;
use crate::Result;

/// The length of a slice's first bracket, in standard deviations. It holds most of a chord, so no
/// calls are spent on stepping out.
const BRACKET: f64 = 10.0;
/// A bracket that has shrunk this often is lost in rounding, and the walker stays where it is.
const MAX_SHRINKS: usize = 100;

/// What some tries found.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Catch {
    pub cubes: Vec<f64>,
    pub heights: Vec<f64>,
    pub clusters: Vec<usize>,
    /// Likelihood calls, and those that gave NaN.
    pub tally: [u64; 2],
    /// Draws from the region, and those that were above the contour.
    pub draws: [usize; 2],
}

pub(super) struct Search<'a, 'b> {
    pub surface: &'a Surface<'b>,
    /// `None` stands for the whole cube.
    pub region: Option<&'a Region>,
    pub floor: f64,
    pub key: Key,
}

/// Where a walker begins: a cube, its height and its cluster.
pub(super) type Origin<'a> = (&'a [f64], f64, usize);

impl Search<'_, '_> {
    /// Draws once for each number in `tries`, and keeps the points above the contour.
    pub fn draw(&self, tries: Range<usize>) -> Result<Catch> {
        let (dim, mut catch) = (self.surface.dim(), Catch::default());
        let (mut cubes, mut clusters, mut cube) = (Vec::new(), Vec::new(), vec![0.0; dim]);
        for number in tries.clone() {
            if let Some(cluster) =
                self.candidate(&mut self.key.child(number as u64).stream(), &mut cube)
            {
                cubes.extend(&cube);
                clusters.push(cluster);
            }
        }
        let heights = self.surface.heights(&cubes, &mut catch.tally)?;
        for (at, height) in heights.into_iter().enumerate().filter(|at| at.1 > self.floor) {
            catch.keep(&cubes[at * dim..][..dim], height, clusters[at]);
        }
        catch.draws = [tries.len(), catch.heights.len()];
        Ok(catch)
    }

    fn candidate(&self, stream: &mut Stream, cube: &mut [f64]) -> Option<usize> {
        let Some(region) = self.region else {
            cube.fill_with(|| stream.uniform());
            return is_inside(cube).then_some(0);
        };
        region.draw(stream, cube)
    }

    /// Moves the numbered walkers together, so that each stage is one batch. They first try `jumps`
    /// independent draws, which can change their mode, and then take `steps` slice steps.
    pub fn walk(
        &self,
        region: &Region,
        (origins, numbers): (&[Origin], Range<usize>),
        [jumps, steps]: [usize; 2],
    ) -> Result<Catch> {
        let walker = |number: usize| {
            let (cube, height, cluster) = origins[number];
            let (stream, zeros) = (self.key.child(number as u64).stream(), vec![0.0; cube.len()]);
            let jumps = if jumps > 0 && region.contains(cube) { jumps } else { 0 };
            let line = Line { direction: zeros, ..Line::default() };
            Walker { cube: cube.to_vec(), height, cluster, stream, jumps, steps, jump: None, line }
        };
        let mut walkers: Vec<_> = numbers.map(walker).collect();
        let (dim, mut catch) = (self.surface.dim(), Catch::default());
        let (mut moving, mut cubes): (Vec<_>, _) = (walkers.iter_mut().collect(), Vec::new());
        let mut cube = vec![0.0; dim];
        while !moving.is_empty() {
            cubes.clear();
            moving.retain_mut(|walker| {
                let goes_on = walker.propose(region, &mut cube, &mut catch.draws[0]);
                cubes.extend(if goes_on { &cube[..] } else { &[] });
                goes_on
            });
            let heights = self.surface.heights(&cubes, &mut catch.tally)?;
            for (walker, (cube, height)) in moving.iter_mut().zip(cubes.chunks(dim).zip(heights)) {
                catch.draws[1] += usize::from(walker.jump.is_some() && height > self.floor);
                walker.settle((height > self.floor).then_some((cube, height)));
            }
        }
        walkers.iter().for_each(|walker| catch.keep(&walker.cube, walker.height, walker.cluster));
        Ok(catch)
    }
}

impl Catch {
    fn keep(&mut self, cube: &[f64], height: f64, cluster: usize) {
        self.cubes.extend(cube);
        self.heights.push(height);
        self.clusters.push(cluster);
    }
}

struct Walker {
    cube: Vec<f64>,
    height: f64,
    cluster: usize,
    stream: Stream,
    /// What is left to do.
    jumps: usize,
    steps: usize,
    /// The cluster of the point that was proposed, if that was a jump.
    jump: Option<usize>,
    line: Line,
}

/// The slice step that is under way (Neal 2003).
#[derive(Default)]
struct Line {
    direction: Vec<f64>,

    bracket: [f64; 2],
    offset: f64,
    shrinks: usize,
}

impl Walker {
    /// Writes the next point that needs a likelihood, or gives `false` at the end of the walk.
    fn propose(&mut self, region: &Region, cube: &mut [f64], draws: &mut usize) -> bool {
        self.jump = None;
        while self.jumps > 0 && self.jump.is_none() {
            (self.jumps, *draws) = (self.jumps - 1, *draws + 1);
            self.jump = region.draw(&mut self.stream, cube);
        }
        while self.jump.is_none() && self.steps > 0 {
            if self.line.shrinks == 0 {
                self.aim(region);
            }
            let [low, high] = self.line.bracket;
            self.line.offset = low + (high - low) * self.stream.uniform();
            cube.copy_from_slice(&self.cube);
            add_scaled(cube, self.line.offset, &self.line.direction);
            region.torus.wrap(cube);
            if is_inside(cube) {
                return true;
            }
            self.settle(None);
        }
        self.jump.is_some()
    }

    /// The direction is random. Sweeps along the axes of the points' own covariance would bias the
    /// evidence, by 4 in 50 dimensions.
    fn aim(&mut self, region: &Region) {
        let direction = &mut self.line.direction;
        self.stream.fill_normal(direction);
        let length = dot(direction, direction).sqrt();
        direction.iter_mut().for_each(|value| *value /= length);
        region.shapes[self.cluster].colour(direction);
        let low = -BRACKET * self.stream.uniform();
        self.line.bracket = [low, low + BRACKET];
    }

    /// Takes the proposed point if it is above the contour, and otherwise shrinks the bracket.
    fn settle(&mut self, accepted: Option<(&[f64], f64)>) {
        if let Some((cube, height)) = accepted {
            self.cube.copy_from_slice(cube);
            (self.height, self.cluster) = (height, self.jump.unwrap_or(self.cluster));
        }
        if self.jump.is_none() {
            let line = &mut self.line;
            line.bracket[usize::from(line.offset > 0.0)] = line.offset;
            line.shrinks += 1;
            if accepted.is_some() || line.shrinks == MAX_SHRINKS {
                (line.shrinks, self.steps) = (0, self.steps - 1);
            }
        }
    }
}
