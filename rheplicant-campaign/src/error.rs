//! Every refusal names the night, latent or file at fault, and the remedy.

pub(crate) use rheplicant::quoted;

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error in compressing, combining, checking or storing nights.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message documents it")]
pub enum Error {
    #[error(transparent)]
    Model(#[from] rheplicant_infer::Error),
    #[error("latent `{latent}` {problem}")]
    Scope { latent: String, problem: String },
    #[error("a campaign needs a global latent; leave at least one without another scope")]
    NoGlobals,
    #[error("the columns are {found}, but must be {expected}, in that order")]
    Columns { found: String, expected: String },
    #[error("the integral over `{0}` diverges, since nothing constrains it; give it a prior first")]
    Divergent(String),
    #[error(
        "the prediction is not linear in {0} together, so a night has no exact summary; compress \
         it on a reduced basis"
    )]
    NotLinear(String),
    #[error(
        "the noise depends on the prediction, so a night has no exact summary; freeze the noise at \
         a reference point"
    )]
    VaryingNoise,
    #[error("the reduced basis cannot be used: {0}")]
    Basis(String),
    #[error("night {night}: {problem}")]
    Night { night: String, problem: String },
    #[error(
        "night {night} has the fingerprint of {first}, which is already in the campaign, and would \
         count twice; leave it out"
    )]
    Repeated { night: String, first: String },
    #[error(
        "night {night} was reduced with the same `{product}` as {first}, so they share its error; \
         give that error a global latent under `represents`, or allow shared inputs"
    )]
    SharedInput { night: String, first: String, product: String },
    #[error(
        "the campaign was compressed under another model, by its fingerprint: {what} was {stored}, \
         and is now {found}; undo the change, or start another archive"
    )]
    OtherModel { what: String, stored: String, found: String },
    #[error("the campaign has no nights; add some")]
    Empty,
    #[error("{0} cannot be computed, since a value is not finite; check the point that it is for")]
    NotFinite(&'static str),
    #[error("without night {0}, the others and the prior leave a direction free; add nights")]
    Indispensable(String),
    #[error(
        "truncation biases `{latent}` by {ratio:.3} standard deviations, where {tolerance} is \
         allowed; compress the nights on a larger basis"
    )]
    Biased { latent: String, ratio: f64, tolerance: f64 },
    #[error(
        "the error of `{latent}` is {sigma:.3e}, which is not above its systematic floor of \
         {floor:.3e}; quote the floor, or model that systematic"
    )]
    BelowFloor { latent: String, sigma: f64, floor: f64 },
    #[error("{path}: {problem}")]
    File { path: String, problem: String },
    #[error("{path}: the archive is damaged, because {cause}; restore it from a copy")]
    Damaged { path: String, cause: String },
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
    pub(crate) fn scope(latent: &str, problem: impl ToString) -> Self {
        Self::Scope { latent: latent.into(), problem: problem.to_string() }
    }
}

/// [`rheplicant::require`], with this crate's error.
pub(crate) fn require(valid: bool, name: &str, found: impl ToString, expected: &str) -> Result<()> {
    Ok(rheplicant::require(valid, name, found, expected)?)
}
