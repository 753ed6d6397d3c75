//! How a nuisance moves from night to night.

use indexmap::IndexMap;
use rheplicant::{Array, Expr, Field, Grid, Shape};
use rheplicant_infer::Values;

use crate::factorization::fields;
use crate::form::check_normal;
use crate::{Column, Error, Result};

/// The prior of a linked latent: a Markov chain over nights.
///
/// Each argument is a number, an array, or a formula in the globals, which are then inferred with
/// the rest. One number stands for every element.
#[derive(Clone, Debug)]
pub struct Transition {
    level: Expr,
    initial_mean: Option<Expr>,
    initial_sd: Expr,
    motion: Motion,
}

#[derive(Clone, Debug)]
enum Motion {
    Decay { tau: Expr },
    Matrix { phi: Expr, process_sd: Expr },
}

impl Transition {
    /// `next = phi now + Normal(0, process_sd)`, from `Normal(0, initial_sd)`. `phi` is a square
    /// matrix over the latent's elements. Nights must lie a whole number of steps apart.
    pub fn new(
        phi: impl Into<Expr>,
        process_sd: impl Into<Expr>,
        initial_sd: impl Into<Expr>,
    ) -> Self {
        let motion = Motion::Matrix { phi: phi.into(), process_sd: process_sd.into() };
        Self { level: 0.0.into(), initial_mean: None, initial_sd: initial_sd.into(), motion }
    }

    /// Each element wanders with the spread `sigma`, and forgets as `exp(-nights / tau)`. Nights may
    /// lie any time apart.
    pub fn ornstein_uhlenbeck(tau: impl Into<Expr>, sigma: impl Into<Expr>) -> Self {
        let motion = Motion::Decay { tau: tau.into() };
        Self { level: 0.0.into(), initial_mean: None, initial_sd: sigma.into(), motion }
    }

    /// The same motion about `level`, in place of zero.
    pub fn about(self, level: impl Into<Expr>) -> Self {
        Self { level: level.into(), ..self }
    }

    /// Sets the mean of the first night, which is otherwise the level.
    pub fn initial_mean(self, mean: impl Into<Expr>) -> Self {
        Self { initial_mean: Some(mean.into()), ..self }
    }

    pub(crate) fn formulas(&self) -> Vec<&Expr> {
        let motion = match &self.motion {
            Motion::Decay { tau } => vec![tau],
            Motion::Matrix { phi, process_sd } => vec![phi, process_sd],
        };
        [&self.level, &self.initial_sd]
            .into_iter()
            .chain(&self.initial_mean)
            .chain(motion)
            .collect()
    }
}

/// The prior of the nuisances that terms carry: the linked one, and then the pooled ones. A pooled
/// latent is a chain with no memory.
#[derive(Clone, Default)]
pub(crate) struct Formulas {
    pub linked: Option<(Column, Transition)>,
    pub pooled: Vec<(Column, [Expr; 2])>,
    /// Whether they read a global.
    pub varies: bool,
}

impl Formulas {
    /// Every name in them.
    pub fn reads(&self) -> impl Iterator<Item = &str> {
        let linked = self.linked.iter().flat_map(|own| own.1.formulas());
        linked.chain(self.pooled.iter().flat_map(|own| &own.1)).flat_map(Expr::names)
    }

    /// The parts of a law's values, in tensor code.
    pub fn trace(
        &self,
        globals: &IndexMap<String, Field>,
        grid: &Grid,
    ) -> rheplicant::Result<Vec<Field>> {
        let value = |formula: &Expr, name: &str, shape: Shape, may_repeat: bool| {
            let field = formula.eval(globals, Some(grid))?;
            let fits = |axis: usize| {
                field.shape()[axis] == shape[axis] || (may_repeat && field.shape()[axis] == 1)
            };
            if fits(0) && fits(1) {
                return Ok(field.expand(shape));
            }
            let [found, expected] =
                [field.shape(), shape].map(|[rows, columns]| format!("{rows} x {columns}"));
            Err(rheplicant::Error::shape(
                format!("an argument of the transition of `{name}`"),
                found,
                expected,
            ))
        };
        let (mut parts, zero): ([Vec<Field>; 4], _) = (Default::default(), Expr::from(0.0));
        if let Some(((name, shape), own)) = &self.linked {
            let start =
                own.initial_mean.clone().map_or(zero.clone(), |mean| mean - own.level.clone());
            for (part, formula) in parts.iter_mut().zip([&own.level, &own.initial_sd, &start]) {
                part.push(value(formula, name, *shape, true)?);
            }
            parts[3] = match &own.motion {
                Motion::Decay { tau } => vec![value(tau, name, *shape, true)?],
                Motion::Matrix { phi, process_sd } => vec![
                    value(process_sd, name, *shape, true)?,
                    value(phi, name, [shape[0] * shape[1]; 2], false)?,
                ],
            };
        }
        for ((name, shape), [mean, sd]) in &self.pooled {
            for (part, formula) in parts.iter_mut().zip([mean, sd, &zero]) {
                part.push(value(formula, name, *shape, true)?);
            }
        }
        Ok(parts.concat())
    }

    /// The law `at` some values of all the globals.
    pub fn law(&self, at: &Values, grid: &Grid) -> Result<Law> {
        let parts = self.trace(&fields(at), grid)?;
        let arrays = parts.iter().map(Field::to_array).collect::<rheplicant::Result<Vec<_>>>()?;
        let size = |(_, [rows, columns]): &Column| rows * columns;
        let linked = self.linked.as_ref().map_or(0, |own| size(&own.0));
        let law = Law {
            linked,
            width: linked + self.pooled.iter().map(|own| size(&own.0)).sum::<usize>(),
            decays: !matches!(
                self.linked,
                Some((_, Transition { motion: Motion::Matrix { .. }, .. }))
            ),
            values: arrays.iter().flat_map(Array::values).copied().collect(),
        };
        let mut first = 0;
        for column in
            self.linked.iter().map(|own| &own.0).chain(self.pooled.iter().map(|own| &own.0))
        {
            let range = first..first + size(column);
            check_normal(
                &column.0,
                &law.first_mean()[range.clone()],
                &law.first_sd()[range.clone()],
            )?;
            first = range.end;
        }
        match &self.linked {
            Some(((name, _), _)) if !law.is_valid() => Err(Error::scope(
                name,
                "needs a finite transition, whose tau or process_sd is above zero; correct it",
            )),
            _ => Ok(law),
        }
    }
}

/// That prior in numbers, for the nuisances' departures from their levels.
#[derive(Clone, Debug, Default)]
pub(crate) struct Law {
    /// The elements of the linked latent, and of all.
    pub linked: usize,
    pub width: usize,
    /// Whether a step can be of any length.
    pub decays: bool,
    /// Each element's level; first spread; and first departure. Then for the linked ones either tau,
    /// or the spread of a step and the matrix.
    pub values: Vec<f64>,
}

impl Law {
    pub fn level(&self) -> &[f64] {
        &self.values[..self.width]
    }

    pub fn first_sd(&self) -> &[f64] {
        &self.values[self.width..2 * self.width]
    }

    pub fn first_departure(&self) -> &[f64] {
        &self.values[2 * self.width..3 * self.width]
    }

    pub fn first_mean(&self) -> Vec<f64> {
        self.level().iter().zip(self.first_departure()).map(|(a, b)| a + b).collect()
    }

    pub fn is_valid(&self) -> bool {
        let mut spreads =
            self.first_sd().iter().chain(&self.values[3 * self.width..][..self.linked]);
        spreads.all(|&value| value > 0.0) && self.values.iter().all(|value| value.is_finite())
    }

    /// Writes the entries of a step's matrix that can be other than zero, and gives `spread` the
    /// standard deviation that the step adds to each element.
    pub fn step(&self, gap: f64, matrix: &mut [f64], mut spread: impl FnMut(usize, f64)) {
        let Self { linked, width, .. } = *self;
        let (own, phi) = self.values[3 * width..].split_at(linked);
        for (i, &sd) in self.first_sd().iter().enumerate() {
            if i >= linked {
                spread(i, sd);
            } else if self.decays {
                let lost = -(-gap / own[i]).exp_m1();
                matrix[i * width + i] = 1.0 - lost;
                spread(i, sd * (lost * (2.0 - lost)).sqrt());
            } else {
                matrix[i * width..][..linked].copy_from_slice(&phi[i * linked..][..linked]);
                spread(i, own[i]);
            }
        }
    }

    /// Adds to `by`, which is laid out as the values are, the derivatives through one step. They are
    /// given by its `matrix`, and by the covariance that it adds.
    pub fn pull(
        &self,
        gap: f64,
        matrix: &[f64],
        by_matrix: &[f64],
        by_added: &[f64],
        by: &mut [f64],
    ) {
        let Self { linked, width, .. } = *self;
        let own = &self.values[3 * width..];
        for (i, &sd) in self.first_sd().iter().enumerate() {
            let (kept, by_variance) = (matrix[i * width + i], by_added[i * width + i]);
            if i >= linked {
                by[width + i] += 2.0 * sd * by_variance;
            } else if self.decays {
                by[width + i] += 2.0 * sd * (1.0 - kept * kept) * by_variance;
                let by_kept = by_matrix[i * width + i] - 2.0 * sd * sd * kept * by_variance;
                by[3 * width + i] += by_kept * kept * gap / (own[i] * own[i]);
            } else {
                by[3 * width + i] += 2.0 * own[i] * by_variance;
                let row = &mut by[3 * width + linked + i * linked..][..linked];
                crate::add_scaled(row, 1.0, &by_matrix[i * width..]);
            }
        }
    }
}
