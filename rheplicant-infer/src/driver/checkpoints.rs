//! A folder of saved states, one file for each long loop of a run.
//!
//! A run is a pure function of its key, so it resumes by starting again and letting each loop pick
//! up its own state. The files need not agree with each other, and each is replaced atomically.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rheplicant::Key;
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

use super::fingerprint::Fingerprint;
use super::{decode, encode};
use crate::{Error, Result, Target};

const FINGERPRINT: &str = "run.state";

/// Where a run saves its progress, and finds what an earlier attempt saved.
pub struct Checkpoints {
    folder: PathBuf,
    fingerprint: Fingerprint,
    /// Whether the folder and its fingerprint exist. A short run never makes them.
    is_made: Mutex<bool>,
    /// How many loops have had each key.
    uses: Mutex<HashMap<[u32; 2], u64>>,
    pub(super) every: Duration,
    pub(super) opened: Instant,
}

impl Checkpoints {
    /// Checkpoints in `folder`, which only this run may use, for `engine` on `target` from `key`.
    /// If the folder holds checkpoints the run continues from them, unless any of those has changed.
    pub fn open(
        folder: impl Into<PathBuf>,
        target: &dyn Target,
        engine: &impl Serialize,
        key: Key,
    ) -> Result<Self> {
        Self::of(folder.into(), Fingerprint::new(target, engine, key)?)
    }

    /// The same for training a network, which itself refuses to continue if its task has changed.
    pub fn for_training(folder: impl Into<PathBuf>, key: Key) -> Result<Self> {
        Self::of(folder.into(), Fingerprint::of_key(key))
    }

    fn of(folder: PathBuf, fingerprint: Fingerprint) -> Result<Self> {
        let earlier: Option<Fingerprint> = read(&folder.join(FINGERPRINT))?;
        if let Some(what) = earlier.as_ref().and_then(|earlier| fingerprint.change(earlier)) {
            return Err(Error::Changed { folder: folder.display().to_string(), what });
        }
        let (is_made, every) = (Mutex::new(earlier.is_some()), Duration::from_secs(60));
        Ok(Self {
            folder,
            fingerprint,
            is_made,
            uses: Mutex::default(),
            every,
            opened: Instant::now(),
        })
    }

    /// Saves this often, in place of once a minute.
    pub fn every(self, every: Duration) -> Self {
        Self { every, ..self }
    }

    /// Whether `folder` holds checkpoints.
    pub fn exist(folder: &Path) -> bool {
        folder.join(FINGERPRINT).exists()
    }

    /// Removes the checkpoints in `folder`, and the folder if they were all that it held.
    pub fn remove(folder: &Path) -> io::Result<()> {
        if !folder.is_dir() {
            return Ok(());
        }
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name.ends_with(".state") || name.contains(".state-partial-") {
                fs::remove_file(&path)?;
            }
        }
        _ = fs::remove_dir(folder);
        Ok(())
    }

    /// Text that is the same only for the same run.
    pub fn fingerprint(&self) -> String {
        format!("{:?}", self.fingerprint)
    }

    /// A name of its own for a loop, even if an engine that starts over gives it an earlier one's key.
    pub(super) fn name(&self, key: Key) -> Key {
        let mut uses = self.uses.lock().unwrap_or_else(PoisonError::into_inner);
        key.child(*uses.entry(key.words()).and_modify(|count| *count += 1).or_default())
    }

    pub(super) fn changed(&self, what: &'static str) -> Error {
        Error::Changed { folder: self.folder.display().to_string(), what }
    }

    pub(super) fn load<S: DeserializeOwned>(&self, key: Key) -> Result<Option<S>> {
        let saved: Option<(Fingerprint, S)> = read(&self.path(key))?;
        // A state that another run left behind is not ours to continue.
        Ok(saved.filter(|(owner, _)| *owner == self.fingerprint).map(|(_, state)| state))
    }

    pub(super) fn save(&self, key: Key, state: &impl Serialize) -> Result<()> {
        let mut is_made = self.is_made.lock().unwrap_or_else(PoisonError::into_inner);
        if !*is_made {
            fs::create_dir_all(&self.folder).map_err(|error| unwritable(&self.folder, &error))?;
            write(&self.folder.join(FINGERPRINT), &self.fingerprint)?;
            *is_made = true;
        }
        drop(is_made);
        write(&self.path(key), &(&self.fingerprint, state))
    }

    fn path(&self, key: Key) -> PathBuf {
        let [high, low] = key.words();
        self.folder.join(format!("{high:08x}{low:08x}.state"))
    }
}

/// A file is CBOR, and then its checksum.
fn write(path: &Path, value: &impl Serialize) -> Result<()> {
    let bytes = encode(value)?;
    let partial = path.with_extension(format!("state-partial-{}", std::process::id()));
    let replace = || {
        let mut file = File::create(&partial)?;
        file.write_all(&bytes)?;
        file.write_all(&xxh3_64(&bytes).to_le_bytes())?;
        file.sync_all()?;
        fs::rename(&partial, path)
    };
    replace().map_err(|error| {
        _ = fs::remove_file(&partial);
        unwritable(path, &error)
    })
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let refuse = |reason: String| Error::Checkpoint { path: path.display().to_string(), reason };
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes.map_err(|error| refuse(error.to_string()))?,
    };
    match bytes.split_last_chunk() {
        Some((body, sum)) if xxh3_64(body).to_le_bytes() == *sum => {
            decode(body).map(Some).map_err(|_| refuse("another version wrote it".into()))
        }
        _ => Err(refuse("it is damaged".into())),
    }
}

fn unwritable(path: &Path, error: &io::Error) -> Error {
    Error::Write {
        path: path.display().to_string(),
        reason: format!("{error}; the earlier checkpoints are intact, so make room and resume"),
    }
}
