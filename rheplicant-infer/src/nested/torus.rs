//! Periodic coordinates of the cube, turned so that their seam falls where there are no points.

use serde::{Deserialize, Serialize};

/// Each periodic coordinate, with the value at which it is cut open.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Torus(Vec<(usize, f64)>);

impl Torus {
    pub fn new(periodic: &[usize], points: &[&[f64]]) -> Self {
        let seam = |&axis: &usize| {
            let mut values: Vec<_> = points.iter().map(|point| point[axis]).collect();
            values.sort_by(f64::total_cmp);
            values.push(values[0] + 1.0);
            let gaps = values.windows(2).map(|pair| (pair[1] - pair[0], 0.5 * (pair[0] + pair[1])));
            (axis, gaps.max_by(|a, b| a.0.total_cmp(&b.0)).map_or(0.0, |widest| widest.1))
        };
        Self(periodic.iter().map(seam).collect())
    }

    pub fn turned(&self, cube: &[f64]) -> Vec<f64> {
        let mut cube = cube.to_vec();
        self.0.iter().for_each(|&(axis, seam)| cube[axis] = (cube[axis] - seam).rem_euclid(1.0));
        cube
    }

    pub fn turn_back(&self, cube: &mut [f64]) {
        self.0.iter().for_each(|&(axis, seam)| cube[axis] = (cube[axis] + seam).rem_euclid(1.0));
    }

    /// Brings a point that has crossed a periodic face back into the cube.
    pub fn wrap(&self, cube: &mut [f64]) {
        self.0.iter().for_each(|&(axis, _)| cube[axis] = cube[axis].rem_euclid(1.0));
    }
}
