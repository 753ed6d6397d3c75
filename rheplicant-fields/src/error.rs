//! Refusals, each with what to try.

pub(crate) use rheplicant::require;

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error in declaring, calibrating or fitting a prior on a field.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message documents it")]
pub enum Error {
    #[error(transparent)]
    Model(#[from] rheplicant_infer::Error),
    #[error(
        "{0} is not positive definite, as far as float64 can tell; narrow the priors, use fewer \
         nodes, or lower the order"
    )]
    NotPositive(String),
    #[error(
        "no weight leaves residuals of {wanted} times the noise: at a weight of {weight:.1e} they \
         are still {found:.4} times it. {remedy}"
    )]
    NoRoot { wanted: f64, weight: f64, found: f64, remedy: &'static str },
    #[error(
        "the evidence still rises at a weight of {0:.1e}, so the data do not choose one; give the \
         weight yourself"
    )]
    NoBestWeight(f64),
    #[error(
        "the optimiser found no peak at a weight of {0:.3e}; give the weight yourself, or raise \
         `eps` to round the penalty's corners"
    )]
    NoPeak(f64),
    #[error("INLA failed, because {0}; narrow the priors, or sample by NUTS")]
    Inla(String),
    #[error("`{name}`: {error}")]
    Named { name: String, error: Box<Error> },
}

impl From<rheplicant::Error> for Error {
    fn from(error: rheplicant::Error) -> Self {
        Self::Model(error.into())
    }
}

impl From<rheplicant_compile::Error> for Error {
    fn from(error: rheplicant_compile::Error) -> Self {
        Self::Model(error.into())
    }
}

impl Error {
    pub(crate) fn named(self, name: &str) -> Self {
        Self::Named { name: name.into(), error: Box::new(self) }
    }

    /// The error as a model's priors report it.
    pub(crate) fn in_model(self) -> rheplicant::Error {
        match self {
            Self::Model(rheplicant_infer::Error::Twin(error)) => error,
            Self::NotPositive(what) => {
                let expected = "positive definite; use fewer cells, or space them more evenly";
                rheplicant::Error::setting(what, "singular to rounding", expected)
            }
            other => {
                rheplicant::Error::setting("the prior", "unusable", format!("usable: {other}"))
            }
        }
    }
}

/// Past this, rounding changes the variance of a field's smoothest modes by over about 0.2%.
const MAX_CONDITION: f64 = 1e14;

pub(crate) fn require_condition(condition: f64) -> rheplicant::Result<()> {
    let (name, found) = ("the condition number of the precision", format!("{condition:.0e}"));
    let remedy = "shorten the length or range, use fewer cells, or lower the order";
    require(condition < MAX_CONDITION, name, found, format!("under {MAX_CONDITION:e}; {remedy}"))
}

/// The most cells in a field.
const MAX_CELLS: usize = 1 << 24;

pub(crate) fn require_cells(count: usize) -> rheplicant::Result<()> {
    let expected = format!("between 1 and {MAX_CELLS}");
    require((1..=MAX_CELLS).contains(&count), "the number of cells", count, expected)
}
