//! Gives one long loop its checkpoints, and stops it when asked to.

use std::time::Instant;

use rheplicant::Key;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Driver;
use crate::{Error, Result};

/// A loop that ends with less unsaved work than this share of the interval is not worth a file.
const NEGLIGIBLE: u32 = 200;

/// For a loop whose state has to be gathered before it can be saved. Others use [`Driver::iterate`].
pub struct Keeper<'a> {
    driver: &'a Driver,
    key: Key,
    saved: Instant,
}

impl Driver {
    /// Runs `step` until it gives `false`, on the state that `start` makes or that an earlier
    /// attempt saved. The state must hold all that changes, its generator included. `key` names the
    /// loop, and no loop that runs beside it may have the same.
    pub fn iterate<S: Serialize + DeserializeOwned>(
        &self,
        key: Key,
        start: impl FnOnce() -> Result<S>,
        mut step: impl FnMut(&mut S) -> Result<bool>,
    ) -> Result<S> {
        let mut keeper = self.keeper(key);
        let (mut state, mut is_running) = match keeper.load()? {
            Some(saved) => saved,
            None => (start()?, true),
        };
        while is_running {
            is_running = step(&mut state)?;
            keeper.after_step(!is_running, || Ok((&state, is_running)))?;
        }
        Ok(state)
    }

    /// The keeper of the loop that `key` names.
    pub fn keeper(&self, key: Key) -> Keeper<'_> {
        let key = self.checkpoints.as_ref().map_or(key, |saved| saved.name(key));
        Keeper { driver: self, key, saved: Instant::now() }
    }
}

impl Keeper<'_> {
    /// The state that an earlier attempt saved.
    pub fn load<S: DeserializeOwned>(&self) -> Result<Option<S>> {
        self.driver.checkpoints.as_ref().map_or(Ok(None), |saved| saved.load(self.key))
    }

    /// The refusal of a saved state because `what` has changed since.
    pub fn changed(&self, what: &'static str) -> Error {
        self.driver.checkpoints.as_ref().map_or(Error::Stopped, |saved| saved.changed(what))
    }

    /// Saves `state` if that is due. Gives [`Error::Stopped`] if the run should stop here.
    pub fn after_step<S: Serialize>(
        &mut self,
        is_last: bool,
        state: impl FnOnce() -> Result<S>,
    ) -> Result<()> {
        let stop = self.driver.agree(self.driver.should_stop())?;
        if let Some(checkpoints) = &self.driver.checkpoints {
            let (unsaved, every) = (self.saved.elapsed(), checkpoints.every);
            let matters = || unsaved > every / NEGLIGIBLE || checkpoints.opened.elapsed() > every;
            if (stop || unsaved >= every || (is_last && matters())) && self.driver.owns_work() {
                checkpoints.save(self.key, &state()?)?;
                self.saved = Instant::now();
            }
        }
        if stop { Err(Error::Stopped) } else { Ok(()) }
    }
}
