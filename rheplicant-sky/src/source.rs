//! The operator that looks at a sky through a projector.

use burn::module::Module;
use rheplicant::{Operator, Precedence, Result, State};

use crate::{Projector, SkyModel};

/// A sky, weighted by a beam. Its parameters lie under `sky` and `projector`.
#[derive(Module, Debug)]
pub struct SkySource<S, P> {
    sky: S,
    projector: P,
    is_above_ionosphere: bool,
}

impl<S: SkyModel, P: Projector> SkySource<S, P> {
    /// A source at the node `observed_astro_sky`.
    pub fn new(sky: S, projector: P) -> Self {
        Self { sky, projector, is_above_ionosphere: false }
    }

    /// Moves the source to the node `foregrounds`, so that it passes through the ionosphere and the
    /// atmosphere. That is exact for a normalised beam and layers that are alike in all directions.
    pub fn above_ionosphere(self) -> Self {
        Self { is_above_ionosphere: true, ..self }
    }
}

impl<S: SkyModel, P: Projector> Operator for SkySource<S, P> {
    fn forward(&self, state: &State) -> Result<State> {
        state.with_data(self.sky.sky(state)?.through(&self.projector, state)?)
    }

    fn node(&self) -> Option<&str> {
        Some(if self.is_above_ionosphere { "foregrounds" } else { "observed_astro_sky" })
    }

    fn must_precede(&self) -> Precedence {
        Precedence {
            nodes: vec!["ionosphere".into(), "atmosphere_field".into()],
            because: "A sky that stands there would miss that layer, so use `above_ionosphere`."
                .into(),
        }
    }
}
