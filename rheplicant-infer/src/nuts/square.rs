//! A small square matrix, laid out for quick products.

/// Above this size a triangular solve or a few directions are quicker than a dense product.
pub(super) const MAX_SIZE: usize = 100;
const LANES: usize = 4;

/// Bands of four rows, each column by column, so that a band's sums stay in registers.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub(super) struct Square(Vec<[f64; LANES]>);

impl Square {
    /// The matrix of the linear `map`, which works in place.
    pub fn of(size: usize, mut map: impl FnMut(&mut [f64])) -> Self {
        let mut bands = vec![[0.0; LANES]; size.div_ceil(LANES) * size];
        for at in 0..size {
            let mut column: Vec<_> = (0..size).map(|row| f64::from(row == at)).collect();
            map(&mut column);
            for (row, value) in column.into_iter().enumerate() {
                bands[row / LANES * size + at][row % LANES] = value;
            }
        }
        Self(bands)
    }

    pub fn apply(&self, x: &[f64], out: &mut [f64]) {
        for (band, out) in self.0.chunks_exact(x.len()).zip(out.chunks_mut(LANES)) {
            let add = |sums: [f64; LANES], (column, x): (&[f64; LANES], &f64)| {
                std::array::from_fn(|lane| sums[lane] + column[lane] * x)
            };
            let sums = band.iter().zip(x).fold([0.0; LANES], add);
            out.iter_mut().enumerate().for_each(|(lane, out)| *out = sums[lane % LANES]);
        }
    }
}
