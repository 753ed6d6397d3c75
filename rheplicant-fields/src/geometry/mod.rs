//! Where a field lives: its cells, and the edges between them.

mod sphere;

use std::sync::Arc;

use rheplicant::Shape;

use crate::error::{require, require_cells};
use crate::{Result, Sparse};

#[derive(Clone, Copy, Debug)]
struct Edge {
    ends: [usize; 2],
    length: f64,
    /// The size of the wall between the two cells.
    wall: f64,
}

/// The cells of a field. They have weights `M`, and each edge has a slope `D x` and a weight `W`,
/// so that sums approximate integrals. The stiffness is `K = D^T W D`.
#[derive(Clone, Debug)]
pub struct Geometry {
    shape: Shape,
    dimension: usize,
    weights: Arc<[f64]>,
    edges: Arc<[Edge]>,
    /// Whether the cells are one open line, in order.
    is_line: bool,
}

impl Geometry {
    /// A row of cells at these positions, such as a spectrum. Each cell reaches half way to its
    /// neighbours.
    pub fn line(positions: &[f64]) -> Result<Self> {
        Self::waterfall(&[0.0], positions)
    }

    /// A column of cells at these positions, such as a time series.
    pub fn series(positions: &[f64]) -> Result<Self> {
        Self::waterfall(positions, &[0.0])
    }

    /// Rows by columns at these positions. Scale the axes so that a step of 1 means as much on each.
    pub fn waterfall(rows: &[f64], columns: &[f64]) -> Result<Self> {
        let shape @ [height, width] = [rows.len(), columns.len()];
        let count = height.saturating_mul(width);
        require_cells(count)?;
        require(count > 1, "the number of cells", count, "at least 2")?;
        let [(tall, down), (wide, across)] = [axis(rows)?, axis(columns)?];
        let mut edges = Vec::new();
        for cell in 0..count {
            let (i, j) = (cell / width, cell % width);
            let edge = |step, wall| move |&length| Edge { ends: [cell, cell + step], length, wall };
            edges.extend(across.get(j).map(edge(1, tall[i])));
            edges.extend(down.get(i).map(edge(width, wide[j])));
        }
        let weights = (0..count).map(|cell| tall[cell / width] * wide[cell % width]).collect();
        let is_line = shape.contains(&1);
        let dimension = if is_line { 1 } else { 2 };
        Ok(Self { shape, dimension, weights, edges: edges.into(), is_line })
    }

    /// A row of `count` equal cells around a circle of length `period`, such as the hours of a day.
    pub fn circle(count: usize, period: f64) -> Result<Self> {
        require_cells(count)?;
        require(count > 2, "the number of cells on a circle", count, "at least 3")?;
        let length = rheplicant::Error::require_positive("the period", period)? / count as f64;
        let edges = (0..count).map(|i| Edge { ends: [i, (i + 1) % count], length, wall: 1.0 });
        Ok(Self::of_edges(1, vec![length; count], edges))
    }

    /// A row of `count` cells, of which these pairs are neighbours. A pair counts once, however
    /// often and in whichever order it is given.
    pub fn graph(count: usize, pairs: impl IntoIterator<Item = [usize; 2]>) -> Result<Self> {
        require_cells(count)?;
        let mut pairs: Vec<_> = pairs.into_iter().map(|[a, b]| [a.min(b), a.max(b)]).collect();
        pairs.sort_unstable();
        pairs.dedup();
        require(!pairs.is_empty(), "the list of neighbours", "empty", "one or more pairs")?;
        if let Some(pair) = pairs.iter().find(|[a, b]| a == b || *b >= count) {
            let expected = format!("two different cells, counted from 0 to {}", count - 1);
            require(false, "a pair of neighbours", format!("{pair:?}"), expected)?;
        }
        let edges = pairs.into_iter().map(|ends| Edge { ends, length: 1.0, wall: 1.0 });
        Ok(Self::of_edges(2, vec![1.0; count], edges))
    }

    fn of_edges(dimension: usize, weights: Vec<f64>, edges: impl Iterator<Item = Edge>) -> Self {
        let shape = [1, weights.len()];
        Self { shape, dimension, weights: weights.into(), edges: edges.collect(), is_line: false }
    }

    /// The same cells, laid out row by row in another shape.
    pub fn shaped(self, shape: Shape) -> Result<Self> {
        require_layout(shape, self.size())?;
        Ok(Self { shape, ..self })
    }

    /// `count` copies that do not touch, one in each column: a map for each channel, as a sky has.
    pub fn repeated(&self, count: usize) -> Result<Self> {
        let size = self.size();
        require_cells(count.saturating_mul(size))?;
        let copy = |k: usize| {
            self.edges.iter().map(move |&e| Edge { ends: e.ends.map(|at| at * count + k), ..e })
        };
        let weights = (0..size * count).map(|cell| self.weights[cell / count]).collect();
        let all = Self::of_edges(self.dimension, weights, (0..count).flat_map(copy));
        Ok(Self { shape: [size, count], is_line: self.is_line && count == 1, ..all })
    }

    /// The rows and columns of a field on it.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// 1 for a line or a circle, and otherwise 2.
    pub(crate) fn dimension(&self) -> usize {
        self.dimension
    }

    /// The length or area of each cell.
    pub fn weights(&self) -> &[f64] {
        &self.weights
    }

    pub(crate) fn size(&self) -> usize {
        self.weights.len()
    }

    /// `D`, and the diagonal of `W`.
    pub(crate) fn slopes(&self) -> (Sparse, Vec<f64>) {
        let entries = self.edges.iter().enumerate().flat_map(|(row, edge)| {
            [(row, edge.ends[0], -1.0 / edge.length), (row, edge.ends[1], 1.0 / edge.length)]
        });
        let weights = self.edges.iter().map(|edge| edge.length * edge.wall).collect();
        (Sparse::collect([self.edges.len(), self.size()], entries), weights)
    }

    /// `K`. For a field `x`, `x^T K x` approximates the integral of its squared slope.
    pub fn stiffness(&self) -> Sparse {
        let (slopes, weights) = self.slopes();
        slopes.gram(weights)
    }

    /// `M^-1 K`: minus the Laplacian.
    pub(crate) fn laplacian(&self) -> Sparse {
        Sparse::diagonal(self.weights.iter().map(|weight| weight.recip())).times(&self.stiffness())
    }

    /// The same neighbours, with every weight and length 1.
    pub(crate) fn unweighted(&self) -> Self {
        let edges = self.edges.iter().map(|&edge| Edge { length: 1.0, wall: 1.0, ..edge });
        Self { weights: vec![1.0; self.size()].into(), edges: edges.collect(), ..self.clone() }
    }

    /// Each cell's distance from the first, if they are one open line.
    pub(crate) fn along_line(&self) -> Option<Vec<f64>> {
        let sums = self.edges.iter().scan(0.0, |sum, edge| {
            *sum += edge.length;
            Some(*sum)
        });
        self.is_line.then(|| std::iter::once(0.0).chain(sums).collect())
    }
}

pub(crate) fn require_layout([rows, columns]: Shape, size: usize) -> rheplicant::Result<()> {
    let (fits, found) = (rows.checked_mul(columns) == Some(size), format!("{rows} x {columns}"));
    require(fits, "the shape", found, format!("one of {size} cells"))
}

/// The widths of the cells along an axis, and the steps between them.
fn axis(positions: &[f64]) -> Result<(Vec<f64>, Vec<f64>)> {
    let sign = (positions[positions.len() - 1] - positions[0]).signum();
    let steps: Vec<_> = positions.windows(2).map(|pair| sign * (pair[1] - pair[0])).collect();
    if let Some(at) = steps.iter().position(|step| !(*step > 0.0 && step.is_finite())) {
        let found = format!("{} after {}", positions[at + 1], positions[at]);
        let expected = "finite, with all of them rising or all falling";
        require(false, &format!("position {}", at + 1), found, expected)?;
    }
    let width =
        |i: usize| 0.5 * steps[i.saturating_sub(1)..steps.len().min(i + 1)].iter().sum::<f64>();
    let widths = (0..positions.len()).map(|i| if steps.is_empty() { 1.0 } else { width(i) });
    Ok((widths.collect(), steps))
}
