//! A component as a linear map of white noise, in tensor code. Each map acts on every row.

use std::sync::Arc;

use burn::tensor::Tensor;
use faer::{Mat, Side};
use rheplicant::{Array, Field};

use super::{Fixed, Pencil, Structure};
use crate::error::{require, require_condition};
use crate::linear_map::LinearMap;
use crate::sparse::{Gaussian, Null, Pattern};
use crate::{Error, Result, Sparse};

/// The most cells in a field whose eigenvectors are needed.
const MAX_SPECTRAL: usize = 4096;

#[derive(Debug)]
pub(super) enum Colouring {
    White(usize),
    Ar1(usize),
    /// By the sparse factor of a precision that does not change, from this many parameters.
    Factor {
        maps: [LinearMap; 2],
        log_det: f64,
        rank: usize,
        parameters: usize,
    },
    /// By eigenvectors that stay as they are when the parameter changes.
    Spectral {
        maps: [Array; 2],
        spectrum: Array,
        pencil: Option<Arc<Pencil>>,
        log_det: f64,
    },
    /// With the number of values down each column.
    Product(Box<[Colouring; 2]>, usize),
}

impl Colouring {
    pub fn new(structure: &Structure) -> Result<Self> {
        Ok(match structure {
            Structure::Iid(size) => Self::White(*size),
            Structure::Ar1(size, _) => Self::Ar1(*size),
            Structure::Fixed(fixed) => {
                let (maps, log_det) = Self::factor(fixed.matrix.clone(), fixed.null.clone())?;
                let rank = structure.size() - fixed.null.pins.len();
                Self::Factor { maps, log_det, rank, parameters: 0 }
            }
            Structure::Pencil(pencil, parameter) if let Ok(value) = parameter.constant() => {
                Self::power(pencil, value)?
            }
            Structure::Pencil(pencil, _) => {
                let (spectrum, vectors) = eigen(&pencil.stiffness, &pencil.mass)?;
                Self::spectral(spectrum, &vectors, &pencil.mass, Some(pencil.clone()))
            }
            Structure::Bym2(besag, _) => {
                let (spectrum, vectors) = inverse_eigenvalues(besag)?;
                Self::spectral(spectrum, &vectors, &vec![1.0; structure.size()], None)
            }
            Structure::Product(parts) => {
                let both = [Self::new(&parts[0])?, Self::new(&parts[1])?];
                Self::Product(Box::new(both), parts[0].size())
            }
        })
    }

    /// Every order comes from the factor of the first. The whole precision has that one's condition
    /// number to the power of the order, so rounding would ruin the smoothest modes of its own factor.
    fn power(pencil: &Pencil, value: f64) -> Result<Self> {
        pencil.check(value)?;
        require_condition(pencil.condition(value)?)?;
        let (Pencil { order, mass, .. }, size) = (pencil, pencil.mass.len());
        let ([colour, whiten], own) = Self::factor(pencil.first(value)?, Null::none(size))?;
        let weigh = |power| LinearMap::diagonal(mass.iter().map(|m| m.powf(power)).collect());
        // `R^-1 M` raises the order by two, and `M^-1 R` lowers it.
        let raise = weigh(1.0).then(&colour.transpose()).then(&colour);
        let lower = whiten.then(&whiten.transpose()).then(&weigh(-1.0));
        let least = if order % 2 == 1 { [colour, whiten] } else { [weigh(-0.5), weigh(0.5)] };
        let maps = (0..order / 2).fold(least, |[to, from], _| [to.then(&raise), lower.then(&from)]);
        let log_mass: f64 = mass.iter().map(|weight| weight.ln()).sum();
        let log_det = *order as f64 * own + 0.5 * (order - 1) as f64 * log_mass;
        Ok(Self::Factor { maps, log_det, rank: size, parameters: 1 })
    }

    /// The map to a field of this precision and the map back, and the first one's log-determinant.
    fn factor(matrix: Sparse, null: Null) -> Result<([LinearMap; 2], f64)> {
        let (pattern, [count, size]) = (Pattern::of(&matrix)?, null.rows.shape());
        let sizes: f64 = (0..count).map(|part| (null.rows.row(part).len() as f64).ln()).sum();
        let log_det = Gaussian::new(&pattern, pattern.values(&matrix), &null)?.log_det - sizes;
        let factor = null.pinned(&pattern, pattern.values(&matrix))?;
        // A pin only adds a constant to each connected part, and this takes it away.
        let centre = move |mut x: Vec<f64>| {
            for part in (0..count).map(|part| null.rows.row(part)) {
                let mean = part.clone().map(|(i, _)| x[i]).sum::<f64>() / part.len() as f64;
                part.for_each(|(i, _)| x[i] -= mean);
            }
            x
        };
        let shared = Arc::new((factor, centre, matrix));
        let [a, b, c, d] = [(); 4].map(|()| shared.clone());
        let colour = LinearMap::new(
            size,
            move |z| (a.1)(a.0.colour(z.to_vec())),
            move |x| b.0.reduce(&(b.1)(x.to_vec())),
        );
        let whiten = LinearMap::new(
            size,
            move |x| c.0.reduce(&(c.1)(c.2.apply(x))),
            move |z| d.2.apply(&(d.1)(d.0.colour(z.to_vec()))),
        );
        Ok(([colour, whiten], -0.5 * log_det))
    }

    fn spectral(
        spectrum: Vec<f64>,
        vectors: &Mat<f64>,
        mass: &[f64],
        pencil: Option<Arc<Pencil>>,
    ) -> Self {
        let maps = [
            Array::from_fn([mass.len(); 2], |mode, i| vectors[(i, mode)] / mass[i].sqrt()),
            Array::from_fn([mass.len(); 2], |i, mode| vectors[(i, mode)] * mass[i].sqrt()),
        ];
        let log_det = mass.iter().map(|weight| -0.5 * weight.ln()).sum();
        Self::Spectral { maps, spectrum: Array::row(spectrum), pencil, log_det }
    }

    fn parameters(&self) -> usize {
        match self {
            Self::White(_) => 0,
            Self::Ar1(_) | Self::Spectral { .. } => 1,
            Self::Factor { parameters, .. } => *parameters,
            Self::Product(parts, _) => parts[0].parameters() + parts[1].parameters(),
        }
    }

    /// The number of directions in which the field varies.
    pub fn rank(&self) -> usize {
        match self {
            Self::White(rank) | Self::Ar1(rank) | Self::Factor { rank, .. } => *rank,
            Self::Spectral { spectrum, .. } => spectrum.shape()[1],
            Self::Product(parts, _) => parts[0].rank() * parts[1].rank(),
        }
    }

    /// From white noise to the field, or `back`.
    pub fn apply(&self, rows: &Field, args: &[Field], back: bool) -> rheplicant::Result<Field> {
        Ok(match self {
            Self::White(_) => rows.clone(),
            &Self::Ar1(size) => {
                let later = Array::from_fn([1, size], |_, i| f64::from(i > 0));
                let sd = (log_innovation(&args[0]) * Field::from(later)).exp();
                if back {
                    return Ok((rows - delayed(rows, 1) * &args[0]) / sd);
                }
                // Each pass doubles the number of earlier terms in every sum.
                let (mut sums, mut power) = (rows * sd, args[0].clone());
                for pass in 0..size.next_power_of_two().ilog2() {
                    (sums, power) = (&sums + delayed(&sums, 1 << pass) * &power, power.square());
                }
                sums
            }
            Self::Factor { maps, .. } => maps[usize::from(back)].of_rows(rows)?,
            Self::Spectral { maps, .. } => {
                let (sd, map) = (self.log_sd(args).exp(), maps[usize::from(back)].clone().into());
                if back { rows.matmul(&map) / sd } else { (rows * sd).matmul(&map) }
            }
            Self::Product(parts, height) => {
                let [count, size] = rows.shape();
                let (width, (first, second)) =
                    (size / height, args.split_at(parts[0].parameters()));
                let swap = |field: Field, [rows, columns]: [usize; 2]| -> Field {
                    let blocks = field.tensor().reshape([count, rows, columns]).swap_dims(1, 2);
                    blocks.reshape([count * columns, rows]).into()
                };
                let lines = rows.tensor().reshape([count * height, width]).into();
                let turned = swap(parts[1].apply(&lines, second, back)?, [*height, width]);
                let both = swap(parts[0].apply(&turned, first, back)?, [width, *height]);
                both.tensor().reshape([count, size]).into()
            }
        })
    }

    /// The logarithm of the sd of each eigenvector.
    fn log_sd(&self, args: &[Field]) -> Field {
        let Self::Spectral { spectrum, pencil, .. } = self else { return Field::scalar(0.0) };
        let spectrum = Field::from(spectrum.clone());
        match pencil {
            None => (&args[0] * (spectrum - 1.0)).ln1p() * 0.5,
            Some(pencil) => {
                let [a, b] = pencil.coefficients(&args[0]);
                (a + b * spectrum).ln() * (-0.5 * pencil.order as f64)
            }
        }
    }

    /// The log-determinant of the map, within the directions in which the field varies.
    pub fn log_det(&self, args: &[Field]) -> Field {
        match self {
            Self::White(_) => Field::scalar(0.0),
            Self::Ar1(size) => log_innovation(&args[0]) * (size - 1) as f64,
            Self::Factor { log_det, .. } => Field::scalar(*log_det),
            Self::Spectral { log_det, .. } => self.log_sd(args).sum() + *log_det,
            Self::Product(parts, _) => {
                let (first, second) = args.split_at(parts[0].parameters());
                parts[0].log_det(first) * parts[1].rank() as f64
                    + parts[1].log_det(second) * parts[0].rank() as f64
            }
        }
    }
}

/// The logarithm of the sd of each new part of an AR(1) series.
fn log_innovation(rho: &Field) -> Field {
    (-rho.square()).ln1p() * 0.5
}

/// Each row moved `steps` places on, with zeros before it.
fn delayed(rows: &Field, steps: usize) -> Field {
    let (x, [height, width]) = (rows.tensor(), rows.shape());
    let zeros = Array::full([height, steps], 0.0).to_tensor(&x.device());
    Tensor::cat(vec![zeros, x], 1).narrow(1, 0, width).into()
}

/// The rising eigenvalues, and the eigenvectors, of `M^-1/2 K M^-1/2`.
fn eigen(stiffness: &Sparse, mass: &[f64]) -> Result<(Vec<f64>, Mat<f64>)> {
    let (size, name) = (mass.len(), "the number of cells");
    let expected = format!("at most {MAX_SPECTRAL} for BYM2, or if a latent sets the correlation");
    require(size <= MAX_SPECTRAL, name, size, expected)?;
    let mut dense = Mat::zeros(size, size);
    stiffness.entries().for_each(|(i, j, k)| dense[(i, j)] = k / (mass[i] * mass[j]).sqrt());
    let eigen = dense.self_adjoint_eigen(Side::Lower);
    let eigen = eigen.map_err(|_| Error::NotPositive("the stiffness matrix".into()))?;
    let values = eigen.S().column_vector().iter().map(|value: &f64| value.max(0.0));
    Ok((values.collect(), eigen.U().to_owned()))
}

/// The variances of an intrinsic field along its eigenvectors, and those. The first are zero.
pub(crate) fn inverse_eigenvalues(field: &Fixed) -> Result<(Vec<f64>, Mat<f64>)> {
    let [count, size] = field.null.rows.shape();
    let (values, vectors) = eigen(&field.matrix, &vec![1.0; size])?;
    let variance = |(k, value): (usize, f64)| if k < count { 0.0 } else { value.recip() };
    Ok((values.into_iter().enumerate().map(variance).collect(), vectors))
}
