//! Every error says what was found, where, and what to do.

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error in building or running a twin.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message documents it")]
pub enum Error {
    #[error("at `{node}`: {error}")]
    At { node: String, error: Box<Error> },
    #[error("{name} is {found}, but must be {expected}")]
    Shape { name: String, found: String, expected: String },
    #[error("{name} is {found}, but must be {expected}")]
    Setting { name: String, found: String, expected: String },
    #[error("there is no {what} `{name}`; {hint}")]
    Unknown { what: &'static str, name: String, hint: String },
    #[error("there is no data to act on; add a source before this stage, or give the state data")]
    MissingData,
    #[error(
        "this twin makes its own data and would discard the state's; pass a state without data"
    )]
    UnusedData,
    #[error("random numbers are needed, but the state has no key; give it one with `seed`")]
    MissingKey,
    #[error("the state has no switch to choose among {}; give it one with `cycle` or `switch`", quoted(.0))]
    MissingSwitch(Vec<String>),
    #[error("switch position `{position}` has no {what}; add one of that name, or use only {}", quoted(.known))]
    SwitchPosition { position: String, what: &'static str, known: Vec<String> },
    #[error(
        "the output is {value} at sample {sample}, channel {channel}; check this stage's \
         parameters"
    )]
    NotFinite { value: f64, sample: usize, channel: usize },
    #[error("cannot read `{text}` at character {}: {problem}", .position + 1)]
    Syntax { text: String, position: usize, problem: String },
    #[error(transparent)]
    Composite(#[from] CompositeError),
    #[error(transparent)]
    Assembly(#[from] AssemblyError),
    #[error(transparent)]
    Compile(#[from] rheplicant_compile::Error),
}

/// A pipeline, sum or selection that would give a wrong answer.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message documents it")]
pub enum CompositeError {
    #[error("a composite needs at least one member")]
    Empty,
    #[error("the name `{0}` is used twice; give each member its own")]
    RepeatedName(String),
    #[error("`{stage}` must come before `{target}`, but follows it; move it earlier. {because}")]
    Order { stage: String, target: String, because: String },
    #[error("branch `{0}` yields no data; start it with a source")]
    NoData(String),
    #[error(
        "branch `{branch}` changes {what}, which would be lost where branches meet; move that \
         stage after the junction"
    )]
    LostWrite { branch: String, what: String },
}

/// A bad template, or operators that do not fit it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message documents it")]
pub enum AssemblyError {
    #[error("the template declares {0} twice; remove one")]
    Repeated(String),
    #[error("the template has no node `{name}`; {hint}")]
    UnknownNode { name: String, hint: String },
    #[error("the template has a cycle through `{0}`; remove an edge")]
    Cycle(String),
    #[error("a template needs exactly one sink, but this has {}", quoted(.0))]
    Sinks(Vec<String>),
    #[error("node `{node}` has {found} inputs, but its kind takes {expected}")]
    InDegree { node: String, found: usize, expected: &'static str },
    #[error("there are no operators to assemble; give at least one")]
    Empty,
    #[error("`{0}` names no home node; place it with `At`")]
    Homeless(String),
    #[error(
        "`{0}` is a junction or selector, which holds no operator; use a node before or after it"
    )]
    NotASlot(String),
    #[error(
        "`{0}` is claimed by two operators, and one would be lost or applied twice; remove one, \
         or join them in a Pipeline or Sum"
    )]
    Occupied(String),
    #[error("a region must follow the template's edges, and `{from}` does not feed `{to}`")]
    RegionGap { from: String, to: String },
    #[error(
        "`{node}` also feeds `{consumer}`, outside the region, which would lose its signal; end \
         the region at `{node}`"
    )]
    RegionLeak { node: String, consumer: String },
    #[error(
        "the signal from `{from}` enters the region at `{node}` and would vanish; remove it, or \
         start the region after `{node}`"
    )]
    RegionEntry { from: String, node: String },
    #[error(
        "an operator made for `{home}` cannot stand at `{node}`, since one creates data and the \
         other changes it; place it on a node of its own kind"
    )]
    WrongKind { home: String, node: String },
    #[error(
        "the operator at `{node}` must come before `{target}`, but its output never reaches it; \
         place it earlier. {because}"
    )]
    Order { node: String, target: String, because: String },
    #[error(
        "`{transform}` has nothing to act on before its branch meets others at `{junction}`; add \
         a source before it, or remove it"
    )]
    Sourceless { transform: String, junction: String },
    #[error(
        "`{0}` reaches the sink by several paths, so it can hold only one operator; join them in \
         a Sum or Pipeline"
    )]
    ForkedInstances(String),
    #[error("the name `{0}` would stand for two things; rename one")]
    NameClash(String),
    #[error("`{node}` holds several operators; name one of {}", quoted(.instances))]
    Ambiguous { node: String, instances: Vec<String> },
    #[error("`{name}` holds no operator; {hint}")]
    Vacant { name: String, hint: String },
}

impl Error {
    /// A setting or value outside what is allowed.
    pub fn setting(name: impl ToString, found: impl ToString, expected: impl ToString) -> Self {
        let (name, found, expected) = (name.to_string(), found.to_string(), expected.to_string());
        Self::Setting { name, found, expected }
    }

    /// An array of the wrong shape.
    pub fn shape(name: impl ToString, found: impl ToString, expected: impl ToString) -> Self {
        let (name, found, expected) = (name.to_string(), found.to_string(), expected.to_string());
        Self::Shape { name, found, expected }
    }

    /// A name that is not among `known`.
    pub fn unknown<S: AsRef<str>>(
        what: &'static str,
        name: &str,
        known: impl IntoIterator<Item = S>,
    ) -> Self {
        Self::Unknown { what, name: name.into(), hint: suggest(name, known) }
    }

    /// Refuses a setting that is not a finite number above zero.
    pub fn require_positive(name: &str, value: f64) -> Result<f64> {
        if value > 0.0 && value.is_finite() {
            Ok(value)
        } else {
            Err(Self::setting(name, value, "a finite number above zero"))
        }
    }

    /// The innermost stage in which the error arose.
    pub fn node(&self) -> Option<&str> {
        match self {
            Self::At { node, .. } => Some(node),
            _ => None,
        }
    }

    /// The error itself, without its place.
    pub fn cause(&self) -> &Self {
        match self {
            Self::At { error, .. } => error,
            _ => self,
        }
    }

    pub(crate) fn at(self, node: &str) -> Self {
        match self {
            Self::At { .. } => self,
            error => Self::At { node: node.into(), error: Box::new(error) },
        }
    }
}

/// The remedy for an unknown name: the nearest known one, or else all of them.
pub fn suggest<S: AsRef<str>>(name: &str, known: impl IntoIterator<Item = S>) -> String {
    let known: Vec<S> = known.into_iter().collect();
    let likeness = |other: &S| {
        strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &other.as_ref().to_lowercase())
    };
    match known
        .iter()
        .map(|other| (likeness(other), other.as_ref()))
        .max_by(|a, b| a.0.total_cmp(&b.0))
    {
        Some((likeness, nearest)) if likeness >= 0.6 => format!("did you mean `{nearest}`?"),
        Some(_) => format!("choose from {}", quoted(&known)),
        None => "there are none to choose from".into(),
    }
}

/// Refuses a setting unless `valid`. Write the test so that NaN fails it.
pub fn require(
    valid: bool,
    name: &str,
    found: impl ToString,
    expected: impl ToString,
) -> Result<()> {
    if valid { Ok(()) } else { Err(Error::setting(name, found, expected)) }
}

/// Names as a message lists them: each in backticks, with commas between.
pub fn quoted<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect::<Vec<_>>().join(", ")
}
