//! The processes that Markov forms are built from (Hartikainen & Sarkka 2010).
//!
//! Each has unit variance, is seen through its first state, and has states scaled so that it depends
//! on time only through `tau`, the time multiplied by its rate.

/// A matrix of up to 3 rows, in the top left corner.
pub(super) type Small = [[f64; 3]; 3];

const ZERO: [f64; 3] = [0.0; 3];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Atom {
    /// With the number of derivatives that its draws have.
    Matern(usize),
    Rotation,
    White,
}

impl Atom {
    pub fn dim(self) -> usize {
        match self {
            Self::Matern(order) => order + 1,
            Self::Rotation => 2,
            Self::White => 1,
        }
    }

    /// `exp(F tau)`.
    #[inline(always)]
    pub fn transition(self, tau: f64) -> Small {
        let unit = match self {
            Self::White => return [[f64::from(tau == 0.0), 0.0, 0.0], ZERO, ZERO],
            Self::Rotation => {
                let (sin, cos) = tau.sin_cos();
                return [[cos, -sin, 0.0], [sin, cos, 0.0], ZERO];
            }
            Self::Matern(0) => [[1.0, 0.0, 0.0], ZERO, ZERO],
            Self::Matern(1) => [[1.0 + tau, tau, 0.0], [-tau, 1.0 - tau, 0.0], ZERO],
            Self::Matern(_) => {
                let half = 0.5 * tau * tau;
                [
                    [1.0 + tau + half, tau + 2.0 * half, half],
                    [-half, 1.0 + tau - 2.0 * half, tau - half],
                    [half - tau, 2.0 * half - 3.0 * tau, 1.0 - 2.0 * tau + half],
                ]
            }
        };
        let decay = (-tau).exp();
        unit.map(|row| row.map(|entry| entry * decay))
    }

    /// `F`.
    pub fn generator(self) -> Small {
        match self {
            Self::White => [ZERO; 3],
            Self::Rotation => [[0.0, -1.0, 0.0], [1.0, 0.0, 0.0], ZERO],
            Self::Matern(0) => [[-1.0, 0.0, 0.0], ZERO, ZERO],
            Self::Matern(1) => [[0.0, 1.0, 0.0], [-1.0, -2.0, 0.0], ZERO],
            Self::Matern(_) => [[0.0, 1.0, 0.0], [0.0, 0.0, 1.0], [-1.0, -3.0, -3.0]],
        }
    }

    /// The covariance of the state, long after any start.
    pub fn stationary(self) -> Small {
        match self {
            Self::Matern(2) => {
                [[1.0, 0.0, -1.0 / 3.0], [0.0, 1.0 / 3.0, 0.0], [-1.0 / 3.0, 0.0, 1.0]]
            }
            _ => self.transition(0.0),
        }
    }
}

/// A product of atoms, whose state is the Kronecker product of theirs.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Block {
    pub atoms: Vec<Atom>,
    /// Where its states begin.
    pub offset: usize,
    /// Where its variance lies among the parameters. The atoms' rates follow.
    pub first: usize,
}

impl Block {
    pub fn dim(&self) -> usize {
        self.atoms.iter().map(|atom| atom.dim()).product()
    }

    /// Writes `scale` times the Kronecker product of `each` atom's matrix, in its place on the
    /// diagonal of the `n` by `n` matrix `out`.
    #[inline(always)]
    pub fn write(
        &self,
        out: &mut [f64],
        n: usize,
        scale: f64,
        each: impl Fn(usize, Atom) -> Small,
    ) {
        let (out, mut size) = (&mut out[self.offset * (n + 1)..], 1);
        out[0] = scale;
        for (index, &atom) in self.atoms.iter().enumerate() {
            let (small, m) = (each(index, atom), atom.dim());
            // From the far corner, so that no entry is overwritten before it is read.
            for i in (0..size).rev() {
                for j in (0..size).rev() {
                    let entry = out[i * n + j];
                    for (k, row) in small[..m].iter().enumerate() {
                        let place = &mut out[(i * m + k) * n + j * m..][..m];
                        place.iter_mut().zip(row).for_each(|(out, small)| *out = entry * small);
                    }
                }
            }
            size *= m;
        }
    }
}
