//! The families of one variable: their names, their arguments, and a constructor for each.

use rheplicant::Expr;

use super::{Distribution, Prior};

/// Declares each family, and its constructors of a [`Prior`] and of a [`Distribution`].
macro_rules! families {
    ($($(#[$doc:meta])* $Family:ident $name:ident($($arg:ident),*);)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(crate) enum Family {
            $($Family,)*
            /// A density of 1, with or without each bound.
            Flat { low: bool, high: bool },
        }

        pub(super) const FAMILIES: &[(&str, Family, &[&str])] = &[
            $((stringify!($name), Family::$Family, &[$(stringify!($arg)),*]),)*
            ("flat", Family::Flat { low: true, high: true }, &["low", "high"]),
        ];

        impl Prior {
            $($(#[$doc])*
            pub fn $name($($arg: impl Into<Expr>),*) -> Self {
                Self::new(Family::$Family, vec![$($arg.into()),*])
            })*
        }

        impl Distribution {
            $($(#[$doc])*
            #[inline]
            pub fn $name($($arg: f64),*) -> Self {
                Self::new(Family::$Family, &[$($arg),*])
            })*
        }
    };
}

families! {
    /// A Gaussian.
    Normal normal(mean, sd);
    /// Positive, with a natural logarithm of this mean and standard deviation.
    LogNormal log_normal(mean, sd);
    /// The absolute value of a Gaussian about zero.
    HalfNormal half_normal(scale);
    /// The part of a Gaussian between two bounds, either of which may be infinite.
    TruncatedNormal truncated_normal(mean, sd, low, high);
    /// Positive, with a mean of `1 / rate`.
    Exponential exponential(rate);
    /// Flat between two bounds.
    Uniform uniform(low, high);
    /// Flat in the logarithm, between two positive bounds.
    LogUniform log_uniform(low, high);
    /// Positive, with a mean of `shape / rate`.
    Gamma gamma(shape, rate);
    /// One over a gamma variable whose rate is `scale`.
    InverseGamma inverse_gamma(shape, scale);
    /// Between 0 and 1, with a mean of `alpha / (alpha + beta)`.
    Beta beta(alpha, beta);
    /// Student's t with `df` degrees of freedom.
    StudentT student_t(df, centre, scale);
    /// A Lorentzian whose half width at half height is `scale`.
    Cauchy cauchy(centre, scale);
    /// The absolute value of a Cauchy variable about zero.
    HalfCauchy half_cauchy(scale);
    /// An exponential on each side of `centre`, with a mean distance of `scale`.
    Laplace laplace(centre, scale);
    /// Counts with a mean of `rate`.
    Poisson poisson(rate);
    /// 1 with the probability `sigmoid(logit)`, and otherwise 0.
    BernoulliLogit bernoulli_logit(logit);
    /// The successes in `trials`, each with the probability `p`.
    Binomial binomial(trials, p);
    /// Counts with a variance of `mean + mean^2 / concentration`.
    NegativeBinomial negative_binomial(mean, concentration);
}

use Family::*;

impl Family {
    /// Flat over all numbers.
    pub const FREE: Self = Flat { low: false, high: false };

    /// Its name, and those of its arguments.
    pub fn signature(self) -> (&'static str, &'static [&'static str]) {
        let found = FAMILIES.iter().find(|entry| entry.1 == self);
        let (name, _, args) = found.unwrap_or(&FAMILIES[FAMILIES.len() - 1]);
        (name, args)
    }

    pub fn is_discrete(self) -> bool {
        matches!(self, Poisson | BernoulliLogit | Binomial | NegativeBinomial)
    }

    pub fn is_proper(self) -> bool {
        !matches!(self, Flat { .. })
    }

    /// How many of the first arguments the density of the standard coordinate depends on.
    pub fn shape_args(self) -> usize {
        match self {
            Gamma | InverseGamma | StudentT => 1,
            Beta | Flat { low: true, high: true } => 2,
            TruncatedNormal => 4,
            _ => 0,
        }
    }

    /// How many of the first arguments are not in the units of the variable.
    pub fn plain_args(self) -> usize {
        match self {
            InverseGamma | StudentT => 1,
            LogNormal | Exponential | Gamma | Beta => 2,
            _ => 2 * usize::from(self.is_discrete()),
        }
    }

    /// Whether an argument is a bound that may be infinite.
    pub fn may_be_infinite(self, arg: usize) -> bool {
        match self {
            TruncatedNormal => arg >= 2,
            Flat { low, high } => ![low, high, true, true][arg],
            _ => false,
        }
    }
}
