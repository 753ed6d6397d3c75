//! A RHINO recording as data to fit.

use std::path::Path;

use rheplicant_radio::{RhinoFile, RhinoOptions};

use super::{Recording, Request, Role, notice};
use crate::failure::{Failure, Result};

/// How to read a RHINO recording.
#[derive(Clone, Default)]
pub struct RhinoRequest {
    pub options: RhinoOptions,
    pub tuning: Option<usize>,
}

pub fn read(path: &Path, request: &Request) -> Result<Recording> {
    let RhinoRequest { mut options, tuning } = request.rhino.clone().unwrap_or_default();
    options.freq_unit = request.unit(Role::Freq);
    let file = RhinoFile::open(path, tuning).map_err(Failure::new)?;
    if let (None, Some((unit, _))) = (options.freq_unit, file.fitting_unit()) {
        let remedy = format!("state it under [data], as in units.freq = \"{unit}\"");
        return Err(Failure::in_file(path, format!("its frequencies have no unit; {remedy}")));
    }
    let night = file.observation(&options).map_err(Failure::new)?;
    let unsettled = night.settled.iter().filter(|&&settled| !settled).count();
    if unsettled == night.settled.len() {
        let problem = "the switch never settles between transitions; shorten data.rhino.settle";
        return Err(Failure::in_file(path, problem));
    }
    if night.dropped + unsettled > 0 {
        let dropped = format!("{} samples before the first transition are left out", night.dropped);
        notice(path, format!("{dropped}, and {unsettled} are flagged while the switch settles"));
    }
    Ok(Recording {
        path: path.into(),
        time: Some(night.elapsed()),
        flags: vec![night.flags()],
        epoch: night.unix_epoch(),
        values: request.scaled(night.waterfall),
        freq: Some(night.freq),
        switch: Some(night.switch),
        thermistors: night.thermistors,
        ..Recording::default()
    })
}
