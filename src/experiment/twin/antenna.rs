//! The nodes from the beam to the receiver's input.

use rheplicant::Dimension::Temperature;
use rheplicant::{AnyOperator, Array, Basis, Operator, SeparableBasis};
use rheplicant_radio::{
    AntennaLoss, AtmosphericEmission, BasisTemperature, BeamSpill, CalLoad, GroundPickup,
};

use super::form::FRACTION;
use super::{Entry, Form, Item, Key, LOADS, Value, reflection};
use crate::failure::Result;

const BASES: &str = "\"legendre\" (the default), \"polynomial\" or \"fourier\"";

pub(super) const FORMS: &[Form] = &[
    Form {
        node: "ground_pickup",
        model: "coupling",
        about: "coupling t_ground",
        keys: &[
            Key::parameter("coupling", "may vary in frequency").within(FRACTION),
            Key::parameter("t_ground", "the environment's temperature, if given, replaces it")
                .unit(Temperature),
        ],
        read: |e| Ok(GroundPickup::new(e.spectrum("coupling")?, e.number("t_ground")?).erase()),
    },
    Form {
        node: "t_sys_extra",
        model: "basis",
        about: "the sum of coeff[k][j] times function k of time and function j of frequency",
        keys: &[
            Key::parameter("coeff", "a list for each function of time, or one list alone")
                .unit(Temperature),
            Key::setting("time_basis", BASES).optional(),
            Key::setting("freq_basis", BASES).optional(),
        ],
        read: basis,
    },
    Form {
        node: "atmosphere",
        model: "emission",
        about: "t_atm",
        keys: &[Key::parameter("t_atm", "what the antenna collects; may vary in frequency")
            .unit(Temperature)],
        read: |e| Ok(AtmosphericEmission::new(e.spectrum("t_atm")?).erase()),
    },
    Form {
        node: "beam_spill",
        model: "fraction",
        about: "sky_fraction d + (1 - sky_fraction) t_ground",
        keys: &[
            Key::parameter("sky_fraction", "may vary in frequency").within(FRACTION),
            Key::parameter("t_ground", "may vary in frequency").unit(Temperature),
        ],
        read: |e| Ok(BeamSpill::new(e.spectrum("sky_fraction")?, e.spectrum("t_ground")?).erase()),
    },
    Form {
        node: "antenna_loss",
        model: "ohmic",
        about: "efficiency d + (1 - efficiency) t_physical",
        keys: &[
            Key::parameter("efficiency", "may vary in frequency").within(FRACTION),
            Key::parameter("t_physical", "may vary in frequency").unit(Temperature),
        ],
        read: |e| Ok(AntennaLoss::new(e.spectrum("efficiency")?, e.spectrum("t_physical")?).erase()),
    },
    Form {
        node: LOADS,
        model: "load",
        about: "t_load + 290 K 10^(enr / 10), under the name of each switch position",
        keys: &[
            Key::parameter("t_load", "may vary in time or in frequency").unit(Temperature),
            Key::parameter("enr", "a noise diode's excess noise ratio, in decibels").optional(),
            Key::table(
                "gamma",
                "the load's reflection, in place of noise_wave.gamma_src.NAME",
                reflection::KEYS,
            )
            .optional(),
        ],
        read: |e| {
            if let (Some(gamma), None) = (e.get("gamma"), e.section.get("noise_wave")) {
                return Err(gamma.error("a reflection acts at `noise_wave`; add that stage"));
            }
            let load = CalLoad::new(e.name, e.spectrum("t_load")?);
            Ok(e.optional("enr", Entry::spectrum)?.into_iter().fold(load, CalLoad::diode).erase())
        },
    },
];

fn basis(entry: &Entry) -> Result<AnyOperator> {
    let item = entry.require("coeff")?;
    let is_nested = item.each().iter().any(|row| matches!(row.value, Value::List(_)));
    let rows = if is_nested { item.each() } else { std::slice::from_ref(item) };
    let rows = rows.iter().map(|row| row.list(Some(Temperature))).collect::<Result<Vec<_>>>()?;
    let shape = [rows.len(), rows[0].len()];
    if rows.iter().any(|row| row.len() != shape[1]) {
        return Err(item.expected("lists of one length"));
    }
    let matrix = |name, points, count| {
        let family = |kind: &Item| kind.blame(kind.text()?.parse());
        item.blame(entry.get(name).map_or(Ok(Basis::Legendre), family)?.matrix_at(points, count))
    };
    let time = matrix("time_basis", entry.grid.time(), shape[0])?;
    let basis = SeparableBasis::new(time, matrix("freq_basis", entry.grid.freq(), shape[1])?);
    Ok(BasisTemperature::new(item.blame(basis)?, item.blame(Array::new(shape, rows.concat()))?)
        .erase())
}
