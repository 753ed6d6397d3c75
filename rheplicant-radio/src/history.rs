//! The 21 cm signal of a thermal and ionisation history.

use burn::module::Module;
use rheplicant::{Error, Field, Operator, Parameter, Result, State, Varies};

use crate::UniformSky;
use crate::axis::log_ratios;

/// The rest frequency of the line, in hertz.
const REST_FREQ: f64 = 1_420_405_752.0;
/// The line's energy in kelvin, over its rate of spontaneous decay in 1/s.
const T_STAR_OVER_A10: f64 = 0.0682 / 2.85e-15;
/// Hydrogen atoms in a cubic centimetre today if `omega_b_h2` were 1, with 24.5% of the mass in helium.
const HYDROGEN_DENSITY: f64 = 1.1224e-5 * 0.755;
/// `x_alpha (1 + z)` for a flux of 1e-21 erg/s/cm^2/Hz/sr, in photons of 1.634e-11 erg.
const COUPLING: f64 = 1.81e11 * 1e-21 / 1.634e-11;

/// A quantity that rises as the universe ages: `height (1 + tanh((z_half - z) / dz)) / 2`.
#[derive(Module, Debug)]
pub struct TanhStep {
    height: Parameter,
    z_half: Parameter,
    dz: Parameter,
}

impl TanhStep {
    /// A step that is half way up at redshift `z_half`.
    pub fn new(height: f64, z_half: f64, dz: f64) -> Self {
        Self { height: height.into(), z_half: z_half.into(), dz: dz.into() }
    }

    fn at(&self, z: &Field, state: &State) -> Result<Field> {
        let number = |name, parameter: &Parameter| parameter.on(state, name, Varies::Never);
        let rise = ((number("z_half", &self.z_half)? - z) / number("dz", &self.dz)?).tanh();
        Ok(number("height", &self.height)? * 0.5 * (1.0 + rise))
    }
}

/// The tanh model, in which the Lyman-alpha flux, the heating and the ionised fraction are steps:
///
/// ```text
/// T = 27 mK (1 - x_i) (1 - T_cmb / T_s) (omega_b_h2 / 0.023) sqrt(0.15 / omega_m_h2 (1 + z) / 10)
/// 1 / T_s = (1 / T_cmb + (x_alpha + x_c) / T_k) / (1 + x_alpha + x_c)
/// ```
///
/// `T_k` is the heating plus the temperature of unheated gas. `x_alpha = 11.08 J / (1 + z)` leaves
/// out the correction for the line's profile, and `x_c` counts collisions between atoms only.
#[derive(Module, Debug)]
pub struct TanhSignal {
    lyman_alpha: TanhStep,
    heating: TanhStep,
    ionisation: TanhStep,
    omega_b_h2: f64,
    omega_m_h2: f64,
}

impl TanhSignal {
    /// The steps' heights are a flux in 1e-21 erg/s/cm^2/Hz/sr, a temperature in kelvin, and a fraction.
    pub fn new(lyman_alpha: TanhStep, heating: TanhStep, ionisation: TanhStep) -> Self {
        Self { lyman_alpha, heating, ionisation, omega_b_h2: 0.0224, omega_m_h2: 0.143 }
    }

    /// Sets the densities of baryons and of all matter, which are otherwise 0.0224 and 0.143.
    pub fn cosmology(self, omega_b_h2: f64, omega_m_h2: f64) -> Self {
        Self { omega_b_h2, omega_m_h2, ..self }
    }
}

impl Operator for TanhSignal {
    fn forward(&self, state: &State) -> Result<State> {
        let baryons = Error::require_positive("omega_b_h2", self.omega_b_h2)?;
        let matter = Error::require_positive("omega_m_h2", self.omega_m_h2)?;
        let stretch = (-Field::per_channel(log_ratios(state, REST_FREQ)?)).exp();
        let (z, t_cmb) = (&stretch - 1.0, &stretch * UniformSky::CMB);
        // The fit of Tseliakhovich & Hirata (2010) to gas that decouples from the CMB and then cools.
        let unheated = &t_cmb / (1.0 + 119.0 / &stretch / (1.0 + (&stretch / 115.0).pow(1.5)));
        let t_gas = unheated + self.heating.at(&z, state)?;
        let neutral = 1.0 - self.ionisation.at(&z, state)?;
        // The rate of spin exchange in cm^3/s, as fitted in Pritchard & Loeb (2012).
        let rate = 3.1e-11 * (0.357 * t_gas.ln() - 32.0 / &t_gas).exp();
        let atoms = &neutral * stretch.pow(3.0) * (HYDROGEN_DENSITY * baryons);
        let coupling = self.lyman_alpha.at(&z, state)? * COUPLING / &stretch
            + atoms * rate * T_STAR_OVER_A10 / &t_cmb;
        let contrast = &coupling / (1.0 + &coupling) * (1.0 - t_cmb / t_gas);
        let saturated = (stretch * (0.015 / matter)).sqrt() * (0.027 * baryons / 0.023);
        state.with_data(saturated * neutral * contrast)
    }

    fn node(&self) -> Option<&str> {
        Some("global_signal")
    }
}
