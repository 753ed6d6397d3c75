//! A small square matrix, laid out for quick products.

/// Above this size a triangular solve or a few directions are quicker than a dense product.
pub(super) const MAX_SIZE: usize = 100;
const LANES: usize = 8;

/// Bands of eight rows, each column by column, so that a band's sums stay in registers.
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
        pulp::Arch::new().dispatch(Product { bands: &self.0, x, out });
    }
}

/// The arguments of `apply`. A closure is not reliably compiled for each instruction set.
struct Product<'a> {
    bands: &'a [[f64; LANES]],
    x: &'a [f64],
    out: &'a mut [f64],
}

impl pulp::WithSimd for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: pulp::Simd>(self, _: S) {
        let Self { mut bands, x, out } = self;
        for out in out.chunks_mut(LANES) {
            let mut sums = [0.0; LANES];
            for (column, x) in bands.iter().zip(x) {
                for (sum, entry) in sums.iter_mut().zip(column) {
                    *sum += entry * x;
                }
            }
            bands = &bands[x.len()..];
            match <&mut [f64; LANES]>::try_from(&mut *out) {
                Ok(whole) => *whole = sums,
                // A loop of fixed length, which does not become a call to copy memory.
                Err(_) => (0..LANES - 1)
                    .for_each(|lane| _ = out.get_mut(lane).map(|out| *out = sums[lane])),
            }
        }
    }
}
