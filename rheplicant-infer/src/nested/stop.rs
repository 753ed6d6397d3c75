//! When a run ends.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::error::require;

/// A rule that ends a nested run. `Z` is the evidence of the dead points, `X` the prior volume
/// that is left, and `L` a likelihood.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// `ln(Z + Lmax X) - ln Z` is below this.
    Remaining(f64),
    /// The live points hold less than this share of the evidence.
    LiveFraction(f64),
    /// The error of the log evidence is below this.
    EvidenceError(f64),
    /// The effective number of draws is above this.
    Ess(f64),
    /// The log-likelihood of the contour is above this.
    Contour(f64),
    /// The live log-likelihoods span less than this.
    Spread(f64),
    /// They span less than this share of the largest one's magnitude.
    RelativeSpread(f64),
    /// `L X` has fallen below this share of its peak.
    PeakFraction(f64),
    /// A budget of rounds.
    Iterations(u64),
    /// A budget of points, dead or alive.
    Samples(u64),
    /// A budget of likelihood calls.
    Evaluations(u64),

    /// A budget: new points for each call have fallen below this.
    Efficiency(f64),
    /// Every live point has the same likelihood. It always applies.
    Plateau,
}

impl Stop {
    /// The rule's name in experiment files and results.
    pub fn name(self) -> &'static str {
        match self {
            Self::Remaining(_) => "remaining",
            Self::LiveFraction(_) => "live_fraction",
            Self::EvidenceError(_) => "evidence_error",
            Self::Ess(_) => "ess",
            Self::Contour(_) => "contour",
            Self::Spread(_) => "spread",
            Self::RelativeSpread(_) => "relative_spread",
            Self::PeakFraction(_) => "peak_fraction",
            Self::Iterations(_) => "iterations",
            Self::Samples(_) => "samples",
            Self::Evaluations(_) => "evaluations",

            Self::Efficiency(_) => "efficiency",
            Self::Plateau => "plateau",
        }
    }

    /// Whether it cuts a run short, which is then incomplete.
    pub fn is_budget(self) -> bool {
        use Stop::*;
        matches!(self, Iterations(_) | Samples(_) | Evaluations(_) | Efficiency(_))
    }

    pub(super) fn check(self) -> Result<()> {
        use Stop::*;
        match self {
            Iterations(count) | Samples(count) | Evaluations(count) => {
                require(count > 0, self.name(), count, "above zero")
            }
            LiveFraction(share) | PeakFraction(share) | Efficiency(share) => {
                require(share > 0.0 && share < 1.0, self.name(), share, "between 0 and 1")
            }
            Remaining(x) | EvidenceError(x) | Ess(x) | Spread(x) | RelativeSpread(x) => {
                require(x > 0.0 && x.is_finite(), self.name(), x, "finite and above zero")
            }
            Contour(height) => require(height.is_finite(), self.name(), height, "finite"),
            Plateau => Ok(()),
        }
    }
}
