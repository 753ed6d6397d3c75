//! Penalised-complexity priors (Simpson et al. 2017): exponentials on the distance from a simpler model.

use rheplicant::{Array, Field, Shape};
use rheplicant_infer::{FieldPrior, Latent, Prior};

use crate::component::{Fixed, inverse_eigenvalues};
use crate::error::require;
use crate::root::root;
use crate::{Geometry, Result};

#[derive(Clone, Debug)]
enum Kind {
    Sd,
    Correlation,
    Persistence,
    /// With the Besag field's variance along each eigenvector, less 1.
    Mixing(Array),
    /// With half the dimension.
    Range(f64),
}

enum Support {
    /// With the logarithm of a typical value.
    Positive(f64),
    /// With the least value.
    UpToOne(f64),
}

use Support::{Positive, UpToOne};

/// A prior on a hyperparameter, stated as the chance that it lies past a bound. It converts into a
/// [`Latent`].
#[derive(Clone, Debug)]
pub struct Pc {
    kind: Kind,
    rate: f64,
    /// The exponential's mass within the distances that occur, counted once for each branch.
    mass: f64,
}

impl Default for Pc {
    /// A standard deviation with `P(sd > 1) = 0.01`.
    fn default() -> Self {
        Self { kind: Kind::Sd, rate: -(0.01f64).ln(), mass: 1.0 }
    }
}

impl Pc {
    /// A standard deviation with `P(sd > bound) = chance`. It shrinks towards no effect.
    pub fn sd(bound: f64, chance: f64) -> Result<Self> {
        Self::beyond(Kind::Sd, rheplicant::Error::require_positive("the bound", bound)?, chance)
    }

    /// A Matérn range with `P(range < bound) = chance`, in 1 or 2 dimensions. It shrinks towards a
    /// constant field. Give the sd a prior from [`sd`](Self::sd) (Fuglstad et al. 2019).
    pub fn range(bound: f64, chance: f64, dimension: usize) -> Result<Self> {
        require((1..=2).contains(&dimension), "the dimension", dimension, "1 or 2")?;
        rheplicant::Error::require_positive("the bound", bound)?;
        Self::beyond(Kind::Range(0.5 * dimension as f64), bound, chance)
    }

    /// A correlation with `P(|rho| > bound) = chance`. It shrinks towards independence (Sørbye & Rue
    /// 2017).
    pub fn correlation(bound: f64, chance: f64) -> Result<Self> {
        require(bound > 0.0 && bound < 1.0, "the bound", bound, "between 0 and 1")?;
        Ok(Self { mass: 2.0, ..Self::beyond(Kind::Correlation, bound, chance)? })
    }

    /// A correlation with `P(rho > bound) = chance`. It shrinks towards 1: a series that never changes.
    pub fn persistence(bound: f64, chance: f64) -> Result<Self> {
        require(bound.abs() < 1.0, "the bound", bound, "between -1 and 1")?;
        Self::within(Kind::Persistence, [bound, -1.0], chance)
    }

    /// The mixing of a BYM2 field on `geometry`, with `P(mixing < bound) = chance`. It shrinks
    /// towards independent values (Riebler et al. 2016).
    pub fn mixing(geometry: &Geometry, bound: f64, chance: f64) -> Result<Self> {
        require(bound > 0.0 && bound < 1.0, "the bound", bound, "between 0 and 1")?;
        let (variances, _) = inverse_eigenvalues(&Fixed::walk(geometry, 1)?)?;
        let excess: Vec<_> = variances.iter().filter(|&&v| v > 0.0).map(|v| v - 1.0).collect();
        let differs = excess.iter().any(|excess| excess.abs() > 1e-6);
        require(differs, "the geometry", "too small", "one on which the mixing has an effect")?;
        Self::within(Kind::Mixing(Array::row(excess)), [bound, 1.0], chance)
    }

    /// With this chance of being further from the simpler model than `bound` is.
    fn beyond(kind: Kind, bound: f64, chance: f64) -> Result<Self> {
        require(chance > 0.0 && chance < 1.0, "the chance", chance, "between 0 and 1")?;
        Ok(Self { rate: -chance.ln() / kind.distance_at(bound)?, kind, mass: 1.0 })
    }

    /// With this chance of being nearer than `bound`, where the furthest value is `end`.
    fn within(kind: Kind, [bound, end]: [f64; 2], chance: f64) -> Result<Self> {
        let (near, far) = (kind.distance_at(bound)?, kind.distance_at(end)?);
        let least = near / far;
        let expected = format!("between {least:.3} and 1 for this bound");
        require(chance > least && chance < 1.0, "the chance", chance, expected)?;
        let excess = |rate: f64| (-rate * near).exp_m1() / (-rate * far).exp_m1() - chance;
        let most = -2.0 * (-chance).ln_1p() / near;
        let ends = [(0.0, least - chance), (most, excess(most))];
        let rate = root(|rate| Ok(excess(rate)), ends, 1e-13 * most)?.max(1e-13 * most);
        Ok(Self { kind, rate, mass: -(-rate * far).exp_m1() })
    }

    fn support(&self) -> Support {
        match self.kind {
            Kind::Sd => Positive(-self.rate.ln()),
            Kind::Range(half) => Positive(self.rate.ln() / half),
            Kind::Mixing(_) => UpToOne(0.0),
            Kind::Correlation | Kind::Persistence => UpToOne(-1.0),
        }
    }
}

impl Kind {
    /// The distance from the simpler model, and the size of its slope.
    fn distance(&self, x: &Field) -> [Field; 2] {
        match self {
            Self::Sd => [x.clone(), Field::scalar(1.0)],
            Self::Range(half) => [x.pow(-half), x.pow(-half - 1.0) * *half],
            Self::Persistence => [(1.0 - x).sqrt(), (1.0 - x).pow(-0.5) * 0.5],
            Self::Correlation => {
                // The slope is 0/0 at zero itself.
                let square = x.square() + 1e-30;
                let distance = (-(-&square).ln1p()).sqrt();
                [distance.clone(), square.sqrt() / ((1.0 - square) * distance)]
            }
            Self::Mixing(excess) => {
                let excess = Field::from(excess.clone());
                let scaled = x * &excess;
                let distance = (&scaled - scaled.ln1p()).sum().sqrt();
                [distance.clone(), (excess * &scaled / (&scaled + 1.0)).sum() * 0.5 / distance]
            }
        }
    }

    fn distance_at(&self, value: f64) -> Result<f64> {
        Ok(self.distance(&Field::scalar(value))[0].to_array()?.at(0, 0))
    }
}

impl FieldPrior for Pc {
    fn shape(&self) -> Shape {
        [1, 1]
    }

    fn colour(&self, u: &Field, _: &[Field]) -> rheplicant::Result<Field> {
        Ok(match self.support() {
            Positive(centre) => (u + centre).exp(),
            UpToOne(low) => u.sigmoid() * (1.0 - low) + low,
        })
    }

    fn whiten(&self, x: &Field, _: &[Field]) -> rheplicant::Result<Field> {
        Ok(match self.support() {
            Positive(centre) => x.ln() - centre,
            UpToOne(low) => ((x - low) / (1.0 - x)).ln(),
        })
    }

    fn log_det(&self, u: &Field, _: &[Field]) -> rheplicant::Result<Field> {
        Ok(match self.support() {
            Positive(centre) => u + centre,
            UpToOne(low) => (1.0 - low).ln() - u.softplus() - (-u).softplus(),
        })
    }

    fn is_penalty(&self) -> bool {
        true
    }

    fn is_normalised(&self) -> bool {
        true
    }

    fn penalty(&self, x: &Field, _: &[Field]) -> rheplicant::Result<Field> {
        let [distance, slope] = self.kind.distance(x);
        Ok(distance * self.rate - slope.ln() - (self.rate / self.mass).ln())
    }
}

impl From<Pc> for Latent {
    fn from(prior: Pc) -> Self {
        match prior.kind {
            Kind::Sd => Prior::exponential(prior.rate).into(),
            _ => Self::field(prior),
        }
    }
}
