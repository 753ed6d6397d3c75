//! Posterior draws as functions: a prior draw from random Fourier features, moved onto the data by
//! Matheron's rule (Wilson et al. 2020).

use std::f64::consts::TAU;

use rheplicant::{Array, Error, Field, Key, Result, Stream};

use crate::cholesky::{unwind, whiten};
use crate::kernel::{Leaf, Profile, harmonics, positive, scales};
use crate::points::Side;
use crate::{Conditioned, Fields, Points, require_size};

/// The most harmonics of a periodic kernel that a feature can have.
const MAX_HARMONICS: usize = 512;

/// One draw of the process, which can be evaluated anywhere and differentiated.
#[derive(Clone, Debug)]
pub struct Path {
    /// With the weights that move the waves onto the data.
    update: Conditioned,
    waves: Waves,
}

/// A sum of `amplitude cos(x . frequency + phase)`.
#[derive(Clone, Debug)]
struct Waves {
    /// A row for each axis.
    frequencies: Vec<Field>,
    phases: Field,
    amplitudes: Field,
}

impl Conditioned {
    /// A path with [`Path::FEATURES`] features of its own for each term of the kernel, which must
    /// be stationary and have no white term.
    pub fn path(&self, key: Key) -> Result<Path> {
        self.path_with(Path::FEATURES, key)
    }

    /// As [`path`](Self::path), with this many features.
    pub fn path_with(&self, features: usize, key: Key) -> Result<Path> {
        let mut stream = key.stream();
        let waves = Waves::new(self, features, &mut stream)?;
        let prior = waves.at(&self.centres.down().axes)?.transpose();
        let white = Field::from(Array::from_fn(prior.shape(), |_, _| stream.normal()));
        let shift = match &self.inner {
            Some(inner) => unwind(inner, &white)? - whiten(&self.outer, &prior)?,
            None => whiten(&self.outer, &(white * self.gp.given(&self.values)?.sd - prior))?,
        };
        let mut update = self.clone();
        update.weights = &self.weights + unwind(&self.outer, &shift)?;
        Ok(Path { update, waves })
    }
}

impl Path {
    /// The number of features that suits most kernels.
    pub const FEATURES: usize = 1024;

    /// The values at `points`.
    pub fn at(&self, points: &Points) -> Result<Vec<f64>> {
        let mut values = Vec::with_capacity(points.count());
        for run in points.chunks(1024) {
            values.extend(self.eval(&run.across().axes)?.to_array()?.values());
        }
        Ok(values)
    }

    /// The values in tensor code, at points with these coordinates on each axis, and in their
    /// shape. An operator can pass `state.freq()`.
    pub fn eval(&self, coordinates: &[Field]) -> Result<Field> {
        let (axes, shape) = (self.waves.frequencies.len(), coordinates.first().map(Field::shape));
        let is_even = coordinates.iter().all(|axis| Some(axis.shape()) == shape);
        let Some(shape) = shape.filter(|_| is_even && coordinates.len() == axes) else {
            let found = format!("{:?}", coordinates.iter().map(Field::shape).collect::<Vec<_>>());
            return Err(Error::shape("the coordinates", found, format!("{axes} of one shape")));
        };
        let (count, update) = (shape[0] * shape[1], &self.update);
        require_size(count, update.centres.count(), "fewer points at a time")?;
        let flat = |shape: [usize; 2]| -> Vec<Field> {
            coordinates.iter().map(|axis| axis.tensor().reshape(shape).into()).collect()
        };
        let side = Side { axes: flat([count, 1]), outputs: None };
        let process =
            self.waves.at(&side.axes)? + update.cross(&side)?.matmul(&update.weights.transpose());
        let whole = process.transpose() + update.gp.mean_at(&flat([1, count]), &update.values)?;
        Ok(whole.tensor().reshape(shape).into())
    }
}

fn unsuited() -> Error {
    let expected = "stationary and without a white term for a path; take `draws` at points instead";
    Error::setting("the kernel", "of another kind", expected)
}

impl Waves {
    fn new(gp: &Conditioned, features: usize, stream: &mut Stream) -> Result<Self> {
        if !(1..=1 << 20).contains(&features) {
            return Err(Error::setting("the number of features", features, "from 1 to 1048576"));
        }
        let (axes, values) = (gp.centres.axes(), &gp.values);
        let (mut frequencies, mut amplitudes) = (vec![Vec::new(); axes], Vec::new());
        for term in gp.gp.kernel.terms().ok_or_else(unsuited)? {
            let mut variance = 2.0 / features as f64;
            for factor in term.variances {
                variance *= number(&positive("variance", factor, values)?)?;
            }
            // The spectrum of a product is that of the sum of its factors' frequencies.
            let mut own = vec![vec![0.0; features]; axes];
            for leaf in term.leaves {
                let Leaf::Stationary(profile, length, axis) = leaf else { return Err(unsuited()) };
                let rows = &mut own[axis.map_or(0..axes, |axis| axis..axis + 1)];
                let lengths = scales(length, values, rows.len())?;
                let lengths = lengths.iter().map(number).collect::<Result<Vec<_>>>()?;
                let spectrum = Spectrum::new(profile, values)?;
                for feature in 0..features {
                    let shared = spectrum.shared(stream);
                    for (row, length) in rows.iter_mut().zip(&lengths) {
                        row[feature] += shared * spectrum.own(stream) / length;
                    }
                }
            }
            frequencies.iter_mut().zip(own).for_each(|(all, own)| all.extend(own));
            amplitudes.extend((0..features).map(|_| variance.sqrt() * stream.normal()));
        }
        Ok(Self {
            frequencies: frequencies.into_iter().map(|row| Array::row(row).into()).collect(),
            phases: Array::from_fn([1, amplitudes.len()], |_, _| TAU * stream.uniform()).into(),
            amplitudes: Array::column(amplitudes).into(),
        })
    }

    /// From columns of coordinates to a column.
    fn at(&self, axes: &[Field]) -> Result<Field> {
        require_size(axes[0].shape()[0], self.phases.shape()[1], "fewer points or features")?;
        let each = axes.iter().zip(&self.frequencies);
        let angles = each.fold(self.phases.clone(), |sum, (x, frequency)| sum + x * frequency);
        Ok(angles.cos().matmul(&self.amplitudes))
    }
}

fn number(field: &Field) -> Result<f64> {
    Ok(field.to_array()?.at(0, 0))
}

/// The distribution of a frequency times its length: a factor that the axes share, times their own.
enum Spectrum {
    Normal,
    /// Normal, with a variance that is gamma of this shape and of mean 1, to this power.
    Mixture(f64, f64),
    /// The weight of each harmonic.
    Harmonics(Vec<f64>),
    Line,
}

impl Spectrum {
    fn new(profile: &Profile, values: &Fields) -> Result<Self> {
        Ok(match profile {
            Profile::Rbf => Self::Normal,
            Profile::Matern(order) => Self::Mixture(*order as f64 + 0.5, -1.0),
            Profile::RationalQuadratic(alpha) => {
                Self::Mixture(number(&positive("alpha", alpha, values)?)?, 1.0)
            }
            Profile::Periodic(smoothness) => {
                let smoothness = positive("smoothness", smoothness, values)?;
                // The harmonic's standard deviation is one over the smoothness.
                let count = 10.0 + 7.0 / number(&smoothness)?;
                if count > MAX_HARMONICS as f64 {
                    let found = number(&smoothness)?;
                    return Err(Error::setting("the smoothness", found, "over 0.014 for a path"));
                }
                Self::Harmonics(harmonics(&smoothness, count as usize).to_array()?.into_values())
            }
            Profile::Cosine => Self::Line,
        })
    }

    fn shared(&self, stream: &mut Stream) -> f64 {
        match *self {
            Self::Mixture(shape, power) => (gamma(shape, stream) / shape).powf(0.5 * power),
            Self::Line if stream.uniform() < 0.5 => -1.0,
            _ => 1.0,
        }
    }

    fn own(&self, stream: &mut Stream) -> f64 {
        match self {
            Self::Normal | Self::Mixture(..) => stream.normal(),
            Self::Harmonics(weights) => {
                let signed = 2.0 * stream.uniform() - 1.0;
                let mut left = signed.abs();
                let harmonic = weights.iter().position(|weight| {
                    left -= weight;
                    left < 0.0
                });
                (TAU * harmonic.unwrap_or(0) as f64).copysign(signed)
            }
            Self::Line => TAU,
        }
    }
}

/// A draw of unit scale (Marsaglia & Tsang 2000), through one of the next shape up.
fn gamma(shape: f64, stream: &mut Stream) -> f64 {
    let d = shape + 2.0 / 3.0;
    loop {
        let x = stream.normal();
        let v = (1.0 + x / (9.0 * d).sqrt()).powi(3);
        if v > 0.0 && stream.uniform().ln() < 0.5 * x * x + d * (1.0 - v + v.ln()) {
            return d * v * (1.0 - stream.uniform()).powf(shape.recip());
        }
    }
}
