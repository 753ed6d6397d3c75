//! The HEALPix sphere.
//!
//! Its pixels are skewed, so differences across their own sides would not give the Laplacian. The
//! walls used here are those of the Voronoi cells of their centres, which cross each edge squarely.

use std::f64::consts::PI;

use super::{Edge, Geometry};
use crate::Result;
use crate::error::require;
use crate::sparse::dot;

type Vector = [f64; 3];

impl Geometry {
    /// A row of the `12 nside^2` pixels of a HEALPix map, in RING order. Lengths are in radians.
    pub fn sphere(nside: usize) -> Result<Self> {
        let valid = nside.is_power_of_two() && nside <= 1024;
        require(valid, "nside", nside, "a power of two, at most 1024")?;
        let (layer, count) = (cdshealpix::nested::get(nside.ilog2() as u8), 12 * nside * nside);
        let centre = |pixel: usize| {
            let (longitude, latitude) = layer.center(layer.from_ring(pixel as u64));
            [latitude.cos() * longitude.cos(), latitude.cos() * longitude.sin(), latitude.sin()]
        };
        let centres: Vec<Vector> = (0..count).map(centre).collect();
        let mut edges = Vec::new();
        for pixel in 0..count {
            let near = layer.neighbours(layer.from_ring(pixel as u64), false).sorted_values_vec();
            let near: Vec<_> = near.into_iter().map(|at| layer.to_ring(at) as usize).collect();
            for &other in near.iter().filter(|&&other| other > pixel) {
                let rivals = near.iter().filter(|&&at| at != other).map(|&at| centres[at]);
                let (length, wall) = wall(centres[pixel], centres[other], rivals);
                if wall > 1e-9 * length {
                    edges.push(Edge { ends: [pixel, other], length, wall });
                }
            }
        }
        Ok(Self::of_edges(2, vec![4.0 * PI / count as f64; count], edges.into_iter()))
    }
}

/// The angle between two centres, and that along the arc which is as near to both as to any rival.
fn wall(a: Vector, b: Vector, rivals: impl Iterator<Item = Vector>) -> (f64, f64) {
    let normalised = |v: Vector| (v.map(|x| x / dot(&v, &v).sqrt()), dot(&v, &v).sqrt());
    let (middle, _) = normalised([0, 1, 2].map(|i| a[i] + b[i]));
    let (along, sine) =
        normalised([(1, 2), (2, 0), (0, 1)].map(|(i, j)| a[i] * b[j] - a[j] * b[i]));
    // The arc is `middle + t along`, and each rival bounds `t` on one side.
    let (mut low, mut high) = (f64::NEG_INFINITY, f64::INFINITY);
    for rival in rivals {
        let away = [0, 1, 2].map(|i| a[i] - rival[i]);
        let (level, slope) = (dot(&middle, &away), dot(&along, &away));
        match slope.is_sign_positive() {
            true => low = low.max(-level / slope),
            false => high = high.min(-level / slope),
        }
    }
    (sine.atan2(dot(&a, &b)), high.atan() - low.atan())
}
