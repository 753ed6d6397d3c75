//! A reflection that was measured: `gamma_rec = { file = "lna.s1p" }`.

use rheplicant::Grid;
use rheplicant_radio::{Gamma, RhinoFile, Touchstone};

use super::Item;
use crate::data::{Kind, notice};
use crate::failure::Result;

/// A measured open or short can come out a little over 1.
const LARGEST: f64 = 1.1;

/// The file's reflection at 50 ohms, on the grid's channels.
pub fn gamma(item: &Item, grid: &Grid) -> Result<Gamma> {
    let file = item.require("file")?;
    let path = file.file()?;
    let sweep = match Kind::of(&path)? {
        Kind::Touchstone | Kind::Table => {
            item.keys(&["file", "port", "cable"])?;
            file.blame(Touchstone::read_converted(&path))?
        }
        Kind::Hdf5 => {
            item.keys(&["file", "dataset", "tuning", "cable"])?;
            let rhino =
                file.blame(RhinoFile::open(&path, item.optional("tuning", Item::whole)?))?;
            let names = file.blame(rhino.reflections())?;
            let name = match (item.optional("dataset", Item::text)?, &names[..]) {
                (Some(name), _) => name,
                (None, [only]) => only,
                (None, []) => return Err(file.error("this file holds no reflections")),
                _ => return Err(item.expected(&format!("a `dataset`: {}", names.join(", ")))),
            };
            item.blame(rhino.reflection(name))?
        }
        other => return Err(other.misplaced(&path, "a Touchstone or RHINO reflection file")),
    };
    let port = item.optional("port", Item::whole)?.unwrap_or(1);
    let values = item.blame(sweep.reflection(port, grid.freq()))?;
    if let Some((value, freq)) = values.iter().zip(grid.freq()).find(|(s, _)| s.norm() > LARGEST) {
        return Err(file.error(format!(
            "the magnitude is {:.3} at {} MHz, but must be at most {LARGEST}; check the file's \
             format and the analyser's calibration",
            value.norm(),
            freq / 1e6
        )));
    }
    for text in sweep.notices().into_iter().chain(sweep.coarseness(port, grid.freq())) {
        notice(&path, text);
    }
    item.blame(sweep.gamma(port, grid.freq()))
}
