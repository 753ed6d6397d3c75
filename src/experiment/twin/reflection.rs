//! A reflection: a termination or a measurement, and the cables before it.

use rheplicant::Dimension::{Impedance, Length, Temperature};
use rheplicant_radio::{Cable, Coax, Gamma, Touchstone, TwoPort};

use super::form::{FRACTION, NOT_NEGATIVE, POSITIVE};
use super::sky::REF_FREQ;
use super::{Entry, Item, Key, Value, reflection_file};
use crate::data::notice;
use crate::failure::Result;

const LENGTH: Key = Key::parameter("length", "from end to end").unit(Length);
const VELOCITY: Key =
    Key::parameter("velocity_factor", "speed over that of light").or(1.0).within(POSITIVE);
const T_CABLE: Key = Key::parameter("t_cable", "physical temperature; may vary in time")
    .unit(Temperature)
    .within(NOT_NEGATIVE);
const CABLE: &[Key] = &[
    LENGTH,
    Key::parameter("loss", "one-way amplitude transmission; may vary in frequency")
        .or(1.0)
        .within(FRACTION),
    VELOCITY,
];
const COAX: &[Key] = &[
    LENGTH.within(NOT_NEGATIVE),
    VELOCITY.within(FRACTION),
    Key::parameter("conductor_loss", "dB/m at ref_freq; rises as sqrt(freq)").within(NOT_NEGATIVE),
    Key::parameter("dielectric_loss", "dB/m at ref_freq; rises as freq")
        .or(0.0)
        .within(NOT_NEGATIVE),
    REF_FREQ,
    Key::parameter("impedance", "characteristic").unit(Impedance).or(50.0).within(POSITIVE),
    T_CABLE,
];
const TWO_PORT: &[Key] =
    &[Key::setting("file", "a Touchstone two-port whose port 2 faces the receiver"), T_CABLE];

pub(super) const KEYS: &[Key] = &[
    Key::setting("end", "\"open\", \"short\" or \"matched\"").optional(),
    Key::parameter("impedance", "or a resistor").unit(Impedance).optional(),
    Key::setting("z0", "the resistor's reference").unit(Impedance).or(50.0),
    Key::parameter("re", "or a real part; may vary in frequency").or(0.0),
    Key::parameter("im", "with an imaginary part").or(0.0),
    Key::setting("file", "or a Touchstone or RHINO file").optional(),
    Key::setting("port", "of a Touchstone file").or(1.0),
    Key::setting("dataset", "of a RHINO file that has several reflections").optional(),
    Key::setting("tuning", "of a RHINO file that has several tunings").optional(),
    Key::table("cable", "a matched line that emits nothing, or a list of them", CABLE).optional(),
    Key::table("coax", "then a lossy cable that emits", COAX).optional(),
    Key::table("two_port", "then a measured network that emits", TWO_PORT).optional(),
];

pub(super) fn gamma(entry: &Entry) -> Result<Gamma> {
    let mut gamma = termination(entry)?;
    for (key, owner) in
        [("z0", "impedance"), ("port", "file"), ("dataset", "file"), ("tuning", "file")]
    {
        if let (Some(item), None) = (entry.get(key), entry.get(owner)) {
            return Err(item.error(format!("this applies only with `{owner}`; remove it")));
        }
    }
    for cable in entry.get("cable").map_or(&[][..], Item::each) {
        let e = entry.at(cable, CABLE)?;
        gamma = gamma.behind(Cable::new(
            e.number("length")?,
            e.spectrum("loss")?,
            e.number("velocity_factor")?,
        ));
    }
    if let Some(e) = entry.optional("coax", Entry::table)? {
        let coax =
            Coax::new(e.number("length")?, e.number("velocity_factor")?, e.series("t_cable")?)
                .loss(
                    e.number("conductor_loss")?,
                    e.number("dielectric_loss")?,
                    e.number("ref_freq")?,
                );
        gamma = gamma.coax(coax.impedance(e.number("impedance")?));
    }
    if let Some(e) = entry.optional("two_port", Entry::table)? {
        let (file, t_cable) = (e.require("file")?, e.series("t_cable")?);
        let network = TwoPort::measured(&two_port(file)?, e.grid.freq(), t_cable);
        gamma = gamma.two_port(file.blame(network)?);
    }
    Ok(gamma)
}

/// The sweep in a Touchstone file, which must have two ports.
pub(super) fn two_port(file: &Item) -> Result<Touchstone> {
    let path = file.file()?;
    let sweep = file.blame(Touchstone::read_converted(&path))?;
    sweep.notices().into_iter().for_each(|text| notice(&path, text));
    match sweep.ports() {
        2 => Ok(sweep),
        ports => Err(file.error(format!("this file has {ports} port(s); give a two-port"))),
    }
}

fn termination(e: &Entry) -> Result<Gamma> {
    match [e.get("end"), e.get("impedance"), e.get("re").or(e.get("im")), e.get("file")] {
        [Some(end), None, None, None] => end.choice(&[
            ("open", Gamma::open()),
            ("short", Gamma::short()),
            ("matched", Gamma::matched()),
        ]),
        [None, Some(_), None, None] => {
            Ok(Gamma::resistive(e.number("impedance")?).reference_impedance(e.number("z0")?))
        }
        [None, None, Some(_), None] => {
            // A measured open or short can come out a little over 1.
            const SIZE: Key = Key::setting("", "")
                .within(&(0.0..=1.1, "a reflection coefficient of magnitude at most 1.1"));
            let (re, im) = (e.spectrum("re")?, e.spectrum("im")?);
            SIZE.check(
                e.item,
                e.item.blame((re.square() + im.square()).sqrt().to_array())?.values(),
            )?;
            Ok(Gamma::new(re, im))
        }
        [None, None, None, Some(_)] => {
            let mut own = e.item.clone();
            if let Value::Table(entries) = &mut own.value {
                entries.retain(|key, _| !["coax", "two_port"].contains(&&**key));
            }
            reflection_file::gamma(&own, e.grid)
        }
        _ => Err(e.item.expected("exactly one of `end`, `impedance`, `file`, or `re` with `im`")),
    }
}
