//! Every refusal names the latent or stage at fault, and the remedy.

pub(crate) use rheplicant::quoted;

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error in declaring or fitting a model.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message documents it")]
pub enum Error {
    #[error(transparent)]
    Twin(#[from] rheplicant::Error),
    #[error("{0}")]
    Processing(String),
    #[error("latent `{latent}`: {error}")]
    Latent { latent: String, error: rheplicant::Error },
    #[error("the binding into `{target}`: {error}")]
    Binding { target: String, error: rheplicant::Error },
    #[error("the {kind} `{name}`: {error}")]
    Term { kind: &'static str, name: String, error: rheplicant::Error },
    #[error("the model has no latents; declare at least one")]
    NoLatents,
    #[error("the model has no data; give it some with `observe`")]
    NoData,
    #[error(
        "`{0}` cannot name a latent: a name must be new, printable, not empty, and not `chain` or \
         `draw`"
    )]
    BadName(String),
    #[error(
        "latent `{0}` has no effect on the prediction or the noise, so its posterior would be its \
         prior; bind it to a parameter, or remove it"
    )]
    Unused(String),
    #[error("`{0}` is bound twice, and one value would be lost; remove one binding")]
    BoundTwice(String),
    #[error(
        "`{0}` draws random numbers, and one frozen draw would shift every prediction; remove \
         that stage, and give its noise to the likelihood"
    )]
    Stochastic(String),
    #[error(
        "the noise of `{node}` cannot be carried to the data, because {reason}; state the noise \
         model yourself"
    )]
    StageNoise { node: String, reason: String },
    #[error(
        "the data is {value} at sample {sample}, channel {channel}, and is not flagged there; \
         flag it or give it a weight of zero"
    )]
    BadData { value: f64, sample: usize, channel: usize },
    #[error("latent `{0}` has no prior, so it can be optimised but not sampled; give it one")]
    NoPrior(String),
    #[error(
        "latent `{0}` has no fixed normal prior, which this method needs; give it one, or sample \
         by NUTS"
    )]
    NotGaussian(String),
    #[error(
        "a factor depends on latent `{0}`, and this method cannot take that in; sample by NUTS"
    )]
    Factored(String),
    #[error(
        "the prior of `{0}` has only a score, and this method needs its value; use the engine \
         `annealed_hmc`, `langevin` or `map`"
    )]
    NoValue(String),
    #[error("{0}")]
    Engine(String),
    #[error("the noise depends on {0}, so there is no exact linear solve; sample by NUTS")]
    VaryingNoise(String),
    #[error(
        "the prediction is not linear in {latents}{evidence}; sample by NUTS, and do not declare \
         it `linear`"
    )]
    NotLinear { latents: String, evidence: String },
    #[error(
        "the prediction is linear in {latents} only until it saturates, and it does so {place}; \
         flag the saturated samples, or sample by NUTS"
    )]
    Saturated { latents: String, place: String },
    #[error(
        "conjugate gradients for {latents} stopped after {iterations} iterations, with an error \
         of up to {error:.1e} posterior sd where {required:.0e} is required; {remedy}"
    )]
    NotConverged {
        latents: String,
        iterations: usize,
        error: f64,
        required: f64,
        remedy: &'static str,
    },
    #[error(
        "no start with a finite density and gradient was found: {cause}; change the initial \
         values or narrow the priors"
    )]
    NoStart { cause: String },
    #[error(
        "the data cannot separate the latents: {0}\nFix some of them, add data that tells them \
         apart, such as more switch positions, or mark one `regularised` if its prior is meant to \
         decide"
    )]
    Degenerate(String),
    #[error(
        "{task} needs the Jacobian by {latents}, which is too large to factorise or is not finite \
         here; use fewer unknowns, or another point"
    )]
    TooLarge { task: &'static str, latents: String },
    #[error("the posterior has no well-defined peak; sample it by NUTS")]
    NoPeak,
    #[error(
        "the block of {block} mixes latents that are linear with normal priors ({linear}) and \
         others; split it, or set its engine to gradient"
    )]
    MixedBlock { block: String, linear: String },
    #[error(
        "collapsing needs latents that are linear with normal priors and cheap to integrate out, \
         and others that are not; use the engine `auto`"
    )]
    NothingToCollapse,
    #[error(
        "the engine `{0}` needs the model of a twin; sample this target by `auto`, `nuts`, `de_mczs` or `nested`"
    )]
    NeedsModel(&'static str),
    #[error(
        "{0} needs a gradient, and this posterior has none; give it one, or use `de_mczs`, `de_mcz`, \
         `adaptive_metropolis`, `metropolis`, `importance`, `nested` or `map`"
    )]
    NoGradient(String),
    #[error("this method needs a proper prior that it can draw from, and {0}")]
    ImproperPrior(String),
    #[error("the run was stopped before it finished")]
    Stopped,
    #[error(
        "the checkpoints in {folder} cannot be continued, because {what} has changed; undo the \
         change, or start anew in another folder"
    )]
    Changed { folder: String, what: &'static str },
    #[error(
        "cannot read the checkpoint {path}: {reason}; remove that file, and its part of the run \
         is done again"
    )]
    Checkpoint { path: String, reason: String },
    #[error("a state cannot be saved or sent: {0}")]
    Encoding(String),
    #[error("cannot read the posterior in {path}: {reason}")]
    Read { path: String, reason: String },
    #[error("cannot write {path}: {reason}")]
    Write { path: String, reason: String },
}

impl From<rheplicant_compile::Error> for Error {
    fn from(error: rheplicant_compile::Error) -> Self {
        Self::Twin(error.into())
    }
}

/// [`rheplicant::require`], with this crate's error.
pub(crate) fn require(valid: bool, name: &str, found: impl ToString, expected: &str) -> Result<()> {
    Ok(rheplicant::require(valid, name, found, expected)?)
}
